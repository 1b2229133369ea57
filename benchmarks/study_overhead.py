"""Measures the share of a study's time that goes to neither training steps nor evaluation.

    python -m benchmarks.study_overhead --data ../shared/data [--parallel 2] [ablate's own overrides]

The study's processes import this file for its callback, and note how long each epoch and each evaluation takes. All
the rest is overhead: start-up, checks, checkpoints, plots, parameter counts, the latency measurement and the report.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning import Callback

from benchmarks.measure import measure, update_results
from yolov5_lit import hardware
from yolov5_lit.studies import comparing
from yolov5_lit.workflows.training import Training

_SPANS = "STUDY_OVERHEAD_SPANS"  # This environment variable names the file that all processes append to.
_STUDY = "model=yolov5n hyp=fast data.image_size=320 trainer.max_epochs=10 variants=[no_mosaic] seeds=[0,1]"


@contextmanager
def _noted(work: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    with Path(os.environ[_SPANS]).open("a") as file:
        print(work, time.perf_counter() - wall, time.process_time() - cpu, sep=",", file=file)


class EpochClock(Callback):
    """Times each epoch with its validation. Lightning calls the run's recorder later, so saving is left out."""

    def on_train_epoch_start(self, *_: Any) -> None:
        self._epoch = ExitStack()
        self._epoch.enter_context(_noted("job"))

    def on_train_epoch_end(self, *_: Any) -> None:
        self._epoch.close()


if _SPANS in os.environ:
    Training._evaluate_in_fp32 = _noted("job")(Training._evaluate_in_fp32)
    comparing._evaluate_views = _noted("comparison")(comparing._evaluate_views)
    comparing.analyse = _noted("comparison")(comparing.analyse)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--parallel", type=int, default=1)
    options, overrides = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [sys.executable, "-m", "yolov5_lit", "ablate", *_STUDY.split(), *overrides, "output_dir=study"]
        command += [f"data.path={options.data.resolve() / 'bccd'}", f"parallel={options.parallel}"]
        command += ["+callbacks.clock._target_=benchmarks.study_overhead.EpochClock"]
        variables = {_SPANS: str(folder / "spans.csv"), "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
        wall = measure(command, folder, variables).seconds
        spans = pd.read_csv(folder / "spans.csv", names=["work", "wall", "cpu"]).groupby("work").sum()
        runs = len(pd.read_csv(folder / "study" / "runs.csv"))
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    row = {
        "work": " ".join([f"{runs} runs", f"parallel={options.parallel}", *overrides]),
        "wall_seconds": wall,
        "wall_overhead": 1 - (spans.wall["job"] / options.parallel + spans.wall["comparison"]) / wall,
        "cpu_seconds": cpu,
        "cpu_overhead": 1 - spans.cpu.sum() / cpu,
    }
    update_results([row], "study_overhead", hardware.describe(torch.device("cpu")))


if __name__ == "__main__":
    main()
