"""What several test files need."""

import csv
import json
import subprocess
import sys

import pytest
import torch

from yolov5_lit.cli.main import main
from yolov5_lit.models.build import build_detector
from yolov5_lit.models.spec import ModelSpec

NAMES = ("circle", "square", "triangle")
# A real YOLOv5, as small as one can be.
TINY = ["model=yolov5n", "model.width=0.0625", "model.depth=0.1", "data.image_size=64", "data.batch_size=4"]


def tiny_detector(names=NAMES, seed=0, **changes):
    return build_detector(ModelSpec(**{"width": 0.0625, "depth": 0.1} | changes), names, seed=seed)


def cli(*words):
    """Runs the command line in this process, and gives its exit code."""
    try:
        main([str(word) for word in words])
    except SystemExit as stop:
        return stop.code
    return 0


def command(*words):
    return [sys.executable, "-m", "yolov5_lit", *map(str, words)]


def run_process(words, **options):
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_json(path):
    return json.loads(path.read_text())


def read_csv(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def checkpoint_state(run):
    return torch.load(run / "last.ckpt", weights_only=True)["state_dict"]


def with_logits(output, logits):
    """The same predictions with other [B, N, 5 + C] values, of which the named outputs are views."""
    return output._replace(box_logits=logits[..., :4], objectness_logits=logits[..., 4], class_logits=logits[..., 5:])


def quick_or_exhaustive(names, quick):
    """Gives parameters of which only the `quick` ones run in every test run. The others run in the exhaustive one."""
    return [pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in quick.split())) for name in names]
