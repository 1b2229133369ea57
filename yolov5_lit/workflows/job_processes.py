"""Trains runs in other processes than the command's own."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

from yolov5_lit.config.overrides import quoted
from yolov5_lit.errors import RunFailedError
from yolov5_lit.training.processes import STARTER
from yolov5_lit.training.run_folder import RunFolder
from yolov5_lit.training.tracking import take_agent_run

LOG_FILE = "train.log"
JOB_IS_OVER = b"The job is over.\n"


def train_in_own_process(run: RunFolder) -> None:
    """Trains a run by the command `train resume=FOLDER`, which Lightning can repeat to start further ranks."""
    command = [sys.executable, "-m", "yolov5_lit", "train", f"resume={quoted(run.path)}"]
    if code := subprocess.run(command, env=_environment({})).returncode:
        raise RunFailedError(run.record().get("error") or f"Exit code {code}.")


class JobProcess:
    """A job process trains one run after another, so that only the first waits for Python to import PyTorch.

    The other end is `cli/job_process.py`. After a failure the next run gets a new process, because an error may leave
    a GPU unusable in the old one.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._variables: Mapping[str, str] = {}

    def train(self, run: RunFolder, variables: Mapping[str, str]) -> None:
        """Trains a run under these environment variables, with its output in the run's `train.log`."""
        if variables != self._variables:
            self.close()
        if self._process is None:
            command, pipe = [sys.executable, "-m", "yolov5_lit.cli.job_process"], subprocess.PIPE
            self._process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, env=_environment(variables))
            self._variables = variables
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):  # The process has died, which the missing answer shows too.
            self._process.stdin.write(f"{json.dumps(str(run.path))}\n".encode())
        # A library may print a line while it is imported, so the answer need not be the first.
        is_alive = any(line.endswith(JOB_IS_OVER) for line in self._process.stdout)
        if not is_alive or run.status == "failed":
            code = self.close()
            raise RunFailedError(run.record().get("error") or f"Exit code {code}. See {run.path / LOG_FILE}.")

    def close(self) -> int | None:
        """Ends the process once it is done with its run, and returns its exit code."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.communicate()  # This closes its input, at which it ends.
        return process.returncode


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    return take_agent_run() | os.environ | {STARTER: str(os.getpid())} | dict(variables)
