"""Times a training step on each rung from yolov5n to yolo26n, and writes `results/ladder_steps.csv`.

    python -m benchmarks.ladder_steps

The step is that of `optimizer_share.py`, at the study's image size. The rungs take turns, and the median round counts.
"""

import argparse
import statistics
from pathlib import Path

import torch

from benchmarks.measure import write_results
from benchmarks.optimizer_share import measure_share
from yolov5_lit import hardware
from yolov5_lit.files import read_yaml

STUDY = Path(__file__).parent / "studies/ladder.yaml"
ROUNDS, STEPS = 3, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/bccd"))
    data, study = parser.parse_args().data, read_yaml(STUDY)
    torch.set_num_threads(1)
    hardware.keep_freed_memory()
    switches = [each for each in study["variants"] if each != "no_nms"]  # That one trains nothing.
    times: dict[str, list[float]] = {name: [] for name in ["yolov5n", *switches]}
    for _ in range(ROUNDS):
        for count, name in enumerate(times):
            rung = [*study["settings"], f"ablation=[{','.join(switches[:count])}]"]
            times[name].append(measure_share("yolov5n", "blocks", data, STEPS, *rung)["step_ms"])
    write_results(
        [{"step": name, "training_step_ms": statistics.median(own)} for name, own in times.items()], "ladder_steps"
    )


if __name__ == "__main__":
    main()
