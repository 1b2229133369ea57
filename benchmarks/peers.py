"""Runs the reference (`yolov5` 7.0.14) and Ultralytics as black boxes, from an environment of their own.

    python -m venv PEERS && PEERS/bin/pip install yolov5==7.0.14 "setuptools<80" "numpy<2.3"

Give that environment the same torch as ours. Both programs try to reach the internet, so they run with no network.
"""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import matplotlib

from benchmarks.convert import write_yolo
from benchmarks.measure import Measurement, measure
from yolov5_lit.data.readers import open_dataset


@dataclass(frozen=True)
class Peers:
    environment: Path
    scratch: Path

    def run(self, *words: object) -> Measurement:
        """`words` start with a program of the peers' environment."""
        settings = self.scratch / "peer-settings"
        font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        for folder in (settings, settings / "Ultralytics"):  # or they try to download one
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(font, folder / "Arial.ttf")
        variables = {
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
            "WANDB_MODE": "disabled",
            "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
            "YOLOV5_CONFIG_DIR": str(settings),
            "YOLO_CONFIG_DIR": str(settings),
        }
        no_network = ["unshare", "--net"] + ["--map-root-user"] * (os.geteuid() != 0)
        return measure([*no_network, self.environment / "bin" / str(words[0]), *words[1:]], self.scratch, variables)

    def copy_of(self, dataset: Path) -> Path:
        """A `data.yaml`. They read only that layout, and write into it."""
        folder = self.scratch / f"{dataset.name}-yolo"
        return folder / "data.yaml" if folder.exists() else write_yolo(open_dataset(dataset), folder)

    def train_reference(
        self, dataset: Path, model: str, image_size: int, epochs: int, output: Path, weights: Path | None = None
    ) -> Measurement:
        """Its default recipe is our `hyp=scratch_low`. Its plots are off, which is to its advantage."""
        start = ["--weights", weights] if weights else ["--weights", "", "--cfg", f"{model}.yaml"]
        return self.run(
            *("yolov5", "train", "--data", self.copy_of(dataset), *start, "--imgsz", image_size, "--batch_size", 16),
            *("--epochs", epochs, "--device", "cpu", "--noplots", "True", "--project", output.parent),
            *("--name", output.name),
        )
