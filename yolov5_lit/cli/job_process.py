"""One of the processes of `parallel=N`. It trains each run whose folder arrives on its input, as a line of JSON."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from yolov5_lit.cli.main import load_command, prepare_process


def main() -> None:
    prepare_process()
    load_command("train")
    from yolov5_lit.training.processes import end_with_parent
    from yolov5_lit.workflows.job_processes import JOB_IS_OVER, LOG_FILE
    from yolov5_lit.workflows.jobs import attempt

    end_with_parent()
    # The pipes move to descriptors of their own, so that a run can neither read from one nor print into the other.
    with os.fdopen(os.dup(0)) as folders, os.fdopen(os.dup(1), "wb", buffering=0) as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for line in folders:
            folder = Path(json.loads(line))
            with (folder / LOG_FILE).open("ab") as log_file:
                for stream in (sys.stdout, sys.stderr):
                    stream.flush()
                    os.dup2(log_file.fileno(), stream.fileno())
            attempt(folder)
            answers.write(JOB_IS_OVER)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):  # The command that started this process tells the user.
        main()
