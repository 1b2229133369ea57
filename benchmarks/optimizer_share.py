"""Measures the optimiser's share of a `hyp=fast` step at 320 pixels, and writes `results/optimizer_share.csv`.

    python -m benchmarks.optimizer_share [--only yolov5s yolov5l] [--steps 5]

Each model trains for a few steps on one CPU thread, through the real Trainer. The clock is the process's CPU time, and
the figures are medians over the steps. A step runs from the loaded batch to the updated EMA. The optimiser's part is
gradient clipping, Muon and AdamW. Muon is timed with the recipe's blocks, and on whole matrices.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from benchmarks.measure import update_results
from yolov5_lit import compose, hardware
from yolov5_lit.workflows.training import Training

MODELS = ["yolov5n", "yolov5s", "yolov5l", "yolov3_tiny", "yolov1_fast"]
MUONS = {"blocks": [], "whole": ["hyp.muon_block_rows=null"]}
UNTIMED_STEPS = 2  # The first steps allocate memory and choose kernels.


class Stopwatch(Callback):
    """Times every step, and the optimiser within it."""

    def __init__(self) -> None:
        self.steps: list[float] = []
        self.optimizer_steps: list[float] = []

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        step = trainer.strategy.optimizer_step  # It calls the module's hook that clips, and then the optimiser.

        def timed_step(*args: Any, **kwargs: Any) -> Any:
            start = time.process_time()
            result = step(*args, **kwargs)
            self.optimizer_steps.append(time.process_time() - start)
            return result

        trainer.strategy.optimizer_step = timed_step  # type: ignore[method-assign]

    def on_train_batch_start(self, *_: Any) -> None:  # type: ignore[override]
        self._start = time.process_time()

    def on_train_batch_end(self, *_: Any) -> None:  # type: ignore[override]
        self.steps.append(time.process_time() - self._start)


def measure_share(model: str, muon: str, data: Path, steps: int, *more: str) -> dict[str, Any]:
    settings = [f"model={model}", "hyp=fast", *MUONS[muon], f"data.path={data}", "data.image_size=320", *more]
    training = Training(compose(*settings, "data.workers=0", "hyp.autoanchor=never", "hyp.batch_norm_images=0"))
    stopwatch = Stopwatch()
    trainer = Trainer(
        accelerator="cpu",
        precision=hardware.choose_precision("auto", torch.device("cpu")),  # type: ignore[arg-type]
        max_epochs=1,
        limit_train_batches=UNTIMED_STEPS + steps,
        limit_val_batches=0,
        callbacks=stopwatch,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(training.module, datamodule=training.data)
    step, optimizer = (statistics.median(each[UNTIMED_STEPS:]) for each in (stopwatch.steps, stopwatch.optimizer_steps))
    return {
        "work": f"{model}:{muon}",
        "step_ms": round(1000 * step, 1),
        "optimizer_ms": round(1000 * optimizer, 1),
        "share": optimizer / step,
        "steps": steps,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/bccd"))
    parser.add_argument("--only", nargs="*", default=MODELS)
    parser.add_argument("--muon", nargs="*", default=list(MUONS), choices=list(MUONS))
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    hardware.keep_freed_memory()
    rows = [measure_share(model, muon, options.data, options.steps) for model in options.only for muon in options.muon]
    update_results(rows, "optimizer_share", f"{hardware.describe(torch.device('cpu'))}, one thread")


if __name__ == "__main__":
    main()
