"""TorchScript, by tracing."""

from pathlib import Path

import torch

from yolov5_lit.export.description import KEY, Description
from yolov5_lit.export.graph import Job, Runner, as_input


def write(job: Job, path: Path) -> None:
    torch.jit.save(torch.jit.trace(job.graph, job.example, check_trace=False), path, {KEY: job.description.text()})


def read(path: Path, precision: str) -> Runner:
    extras = {KEY: ""}
    module = torch.jit.load(path, map_location="cpu", _extra_files=extras)
    return Runner(Description.parse(path, extras[KEY]), lambda images: module(as_input(images)))
