"""Images a second of whole training epochs on a GPU, loading and validation included, on generated 640-pixel images.

    python -m benchmarks.gpu_speed [--peers PEERS] [--only default device ...]

`make gpu` runs the GPU tests and then this. It makes two comparisons, each with rendering on the device and
`compile=true` on one side. yolov5s at batch 64 is compared with the reference or, without --peers, with our trainer set
up as the reference is: eager, fp16 autocast, the default memory format, augmentation in workers. yolov5n with
`hyp=fast` is compared with its own eager run.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Callback

from benchmarks.measure import update_results
from benchmarks.peers import Peers
from yolov5_lit import compose, hardware
from yolov5_lit.data.generated import write_shapes
from yolov5_lit.workflows.messages import show_messages
from yolov5_lit.workflows.training import Training

EPOCHS = 2  # The first pays for caching and compiling, and the last is timed.
DEVICE = ["data.render_on_device=true", "nms.whole_batch=true"]
LARGE, FAST = ["model=yolov5s", "data.batch_size=64"], ["model=yolov5n", "hyp=fast"]


class Work(NamedTuple):
    settings: list[str]
    against: str | None = None  # Its speed is given as a ratio to this work's.
    fraction: float = 1.0  # A slow work trains on this share of the images.


WORKS = {
    "baseline": Work([*LARGE, "trainer.precision=16-mixed"]),
    "device_compiled": Work([*LARGE, *DEVICE, "compile=true"], "baseline"),
    "fast_eager": Work(FAST, fraction=0.25),
    "fast_device_compiled": Work([*FAST, *DEVICE, "compile=true"], "fast_eager"),
    "default": Work(LARGE, "baseline"),
    "device": Work([*LARGE, *DEVICE], "baseline"),
    "compiled": Work([*LARGE, "compile=true"], "baseline"),
}


class Busy(Callback):
    """Samples how busy the GPU is during the last epoch."""

    def __init__(self) -> None:
        self.samples: list[float] = []
        self.done = threading.Event()

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if trainer.current_epoch == EPOCHS - 1 and module.device.type == "cuda" and shutil.which("nvidia-smi"):
            threading.Thread(target=self._sample, daemon=True).start()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.done.set()

    def _sample(self) -> None:
        query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
        while not self.done.wait(0.1):
            self.samples.append(float(subprocess.check_output(query, text=True).split()[0]))


def use_default_memory_format(detector: torch.nn.Module) -> None:
    detector.to(memory_format=torch.contiguous_format)
    detector.backbone.register_forward_pre_hook(lambda _, images: images[0].contiguous())


def timed(name: str, settings: list[str]) -> tuple[dict[str, Any], torch.device]:
    """Trains once, and gives the row of results and the device."""
    start, busy = time.perf_counter(), Busy()
    training = Training(compose(*settings), callbacks=[busy])
    if name == "baseline":
        use_default_memory_format(training.module.detector)
    training.run()
    row = {
        "work": name,
        "images_a_second": len(training.data.training_split) / training.recorder.seconds[-1],
        "seconds": time.perf_counter() - start,
        "percent_busy": np.mean(busy.samples) if busy.samples else None,
    }
    return row, training.trainer.strategy.root_device


def measured(options: argparse.Namespace, scratch: Path) -> Iterator[tuple[dict[str, Any], torch.device]]:
    data = write_shapes(scratch / "data", scale=4, train=options.images, val=min(options.images, 64))
    common = [f"data.path={data}", "data.image_size=640", f"trainer.max_epochs={EPOCHS}", "trainer.accelerator=gpu"]
    if options.peers:
        peers = Peers(options.peers.resolve(), scratch)
        run = peers.train_reference(data, "yolov5s", 640, EPOCHS, batch_size=64, device="0")
        speed = options.images / np.diff(run.epoch_ends)[-1]
        yield {"work": "reference", "images_a_second": speed, "seconds": run.seconds}, torch.device("cuda")
    for name in options.only:
        own = [*WORKS[name].settings, f"data.fraction={WORKS[name].fraction}", f"output_dir={scratch / name}"]
        yield timed(name, [*common, *own, *options.settings])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--only", nargs="*", choices=WORKS, default=list(WORKS)[:4])
    parser.add_argument("--images", type=int, default=6400)
    parser.add_argument("--name", default="gpu_speed", help="of the CSV file")
    parser.add_argument("settings", nargs="*", help="further overrides for train")
    options, speeds = parser.parse_args(arguments), {}
    show_messages()
    hardware.keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["YOLOV5_LIT_CACHE"] = f"{scratch}/cache"  # The user's own cache is left alone.
        for row, device in measured(options, Path(scratch)):
            speeds[row["work"]] = row["images_a_second"]
            against = WORKS[row["work"]].against if row["work"] in WORKS else None
            against = "reference" if against == "baseline" and options.peers else against
            if against in speeds:
                row |= {"ratio": row["images_a_second"] / speeds[against], "against": against}
            # Each row is written at once, so that a time limit loses only the last.
            update_results([row], options.name, hardware.describe(device))


if __name__ == "__main__":
    main()
