"""Runs the reference (`yolov5` 7.0.14) and Ultralytics as black boxes, from an environment of their own.

`docs/benchmarks.md` says how to set it up. Both programs try to reach the internet, so they run with no network.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib

from benchmarks.convert import write_yolo
from benchmarks.measure import Measurement, measure
from yolov5_lit.data.readers import open_dataset

IN_PROCESS = Path(__file__).with_name("in_process.py")


@dataclass(frozen=True)
class Peers:
    environment: Path
    scratch: Path

    def run(self, *words: object, history: Path | None = None) -> Measurement:
        """`words` start with a program of the peers' environment."""
        settings = self.scratch / "peer-settings"
        font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        for folder in (settings, settings / "Ultralytics"):  # or they try to download one
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(font, folder / "Arial.ttf")
        variables = {
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
            "ORT_DISABLE_TELEMETRY": "1",
            "WANDB_MODE": "disabled",
            "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
            "YOLOV5_CONFIG_DIR": str(settings),
            "YOLO_CONFIG_DIR": str(settings),
        }
        no_network = ["unshare", "--net"] + ["--map-root-user"] * (os.geteuid() != 0)
        return measure(
            [*no_network, self.environment / "bin" / str(words[0]), *words[1:]], self.scratch, variables, history
        )

    def copy_of(self, dataset: Path) -> Path:
        """A `data.yaml`. They read only that layout, and write into it."""
        folder = self.scratch / f"{dataset.name}-yolo"
        return folder / "data.yaml" if folder.exists() else write_yolo(open_dataset(dataset), folder)

    def train_reference(
        self,
        dataset: Path,
        start: str | Path,
        image_size: int,
        epochs: int,
        output: Path | None = None,
        **options: object,
    ) -> Measurement:
        """From a model's name or a file, with its plots off. Its default recipe is our `hyp=scratch_low`."""
        weights = ["--weights", start] if isinstance(start, Path) else ["--weights", "", "--cfg", f"{start}.yaml"]
        options = {"batch_size": 16, "device": "cpu", "noplots": True} | options
        output = output or Path(tempfile.mkdtemp(dir=self.scratch), "run")
        return self.run(
            *("yolov5", "train", "--data", self.copy_of(dataset), *weights, "--imgsz", image_size, "--epochs", epochs),
            *(word for name, value in options.items() for word in (f"--{name}", value)),
            *("--project", output.parent, "--name", output.name),
            history=output / "results.csv",
        )

    def train_ultralytics(self, dataset: Path, model: str, image_size: int, epochs: int) -> Measurement:
        output = Path(tempfile.mkdtemp(dir=self.scratch), "run")
        settings = {"model": f"{model}.yaml", "data": self.copy_of(dataset), "imgsz": image_size, "epochs": epochs}
        settings |= {"batch": 16, "device": "cpu", "plots": False, "project": output.parent, "name": output.name}
        return self.run(
            "yolo", "train", *(f"{key}={value}" for key, value in settings.items()), history=output / "results.csv"
        )

    def call(self, task: str, *arguments: object) -> Any:
        """One of `in_process.py`'s timings, of the reference."""
        return json.loads(self.run("python", IN_PROCESS, "reference", task, *arguments).output.splitlines()[-1])


def call_ours(scratch: Path, task: str, *arguments: object) -> Any:
    """The same timing, of ours."""
    command, cache = (
        [sys.executable, IN_PROCESS, "ours", task, *arguments],
        {"YOLOV5_LIT_CACHE": str(scratch / "cache")},
    )
    return json.loads(measure(command, scratch, cache).output.splitlines()[-1])


def parser_with_peers(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, required=True, help="the peers' environment; see docs/benchmarks.md")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the datasets' folder (%(default)s)")
    return parser
