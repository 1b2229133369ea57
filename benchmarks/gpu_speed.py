"""Images a second of whole training epochs on a GPU, loading and validation included, on generated 640-pixel images.

    python -m benchmarks.gpu_speed [--peers PEERS] [--only default device ...]

`make gpu` runs the GPU tests and then this. Without --peers, the baseline is our trainer set up as the reference is:
eager, fp16 autocast, the default memory format, augmentation in workers.
"""

import argparse
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback

from benchmarks.measure import update_results
from benchmarks.peers import Peers
from yolov5_lit import compose, hardware
from yolov5_lit.data.generated import write_shapes
from yolov5_lit.running.messages import show_messages
from yolov5_lit.running.training import Training

BATCH, EPOCHS = 64, 2
DEVICE = ["data.render_on_device=true", "nms.whole_batch=true"]
SETTINGS = {
    "baseline": ["trainer.precision=16-mixed"],
    "default": [],
    "device": DEVICE,
    "device_compiled": [*DEVICE, "compile=true"],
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
        while not self.done.wait(0.3):
            self.samples.append(float(subprocess.check_output(query, text=True).split()[0]))


def use_default_memory_format(detector: torch.nn.Module) -> None:
    detector.to(memory_format=torch.contiguous_format)
    detector.backbone.register_forward_pre_hook(lambda _, images: images[0].contiguous())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--only", nargs="*", default=SETTINGS)
    parser.add_argument("--images", type=int, default=6400)
    parser.add_argument("--name", default="gpu_speed", help="of the CSV file")
    parser.add_argument("settings", nargs="*", help="further words for train")
    options, rows = parser.parse_args(), []
    show_messages()
    hardware.keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        data = write_shapes(Path(scratch, "data"), scale=4, train=options.images, val=BATCH)
        common = ["model=yolov5s", "data.image_size=640", f"data.batch_size={BATCH}", "trainer.accelerator=gpu"]
        common += [f"data.path={data}", f"trainer.max_epochs={EPOCHS}"]
        if options.peers:
            run = Peers(options.peers.resolve(), Path(scratch)).train_reference(
                data, "yolov5s", 640, EPOCHS, BATCH, "0"
            )
            rows.append(
                {
                    "work": "reference",
                    "images_a_second": options.images / np.diff(run.epoch_ends)[-1],
                    "seconds": run.seconds,
                }
            )
        for name in options.only:
            start, busy = time.perf_counter(), Busy()
            training = Training(
                compose(*common, *SETTINGS[name], *options.settings, f"output_dir={scratch}/{name}"), callbacks=[busy]
            )
            if name == "baseline":
                use_default_memory_format(training.module.detector)
            training.run()
            row = {
                "work": name,
                "images_a_second": options.images / training.recorder.seconds[-1],
                "seconds": time.perf_counter() - start,
            }
            rows.append(row | {"percent_busy": np.mean(busy.samples) if busy.samples else None})
            print(rows[-1], flush=True)
    if rows[0]["work"] in ("reference", "baseline"):
        rows = [
            row | {"ratio": row["images_a_second"] / rows[0]["images_a_second"], "against": rows[0]["work"]}
            for row in rows
        ]
    update_results(rows, options.name, hardware.describe(training.trainer.strategy.root_device))


if __name__ == "__main__":
    main()
