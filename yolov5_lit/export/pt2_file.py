"""PyTorch's own exported program."""

from pathlib import Path

import torch

from yolov5_lit.export.description import KEY, Description
from yolov5_lit.export.graph import Job, Runner, as_input


def write(job: Job, path: Path) -> None:
    program = torch.export.export(job.graph, (job.example,), dynamic_shapes=job.dynamic_shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # with the paths of this machine
    torch.export.save(program, path, extra_files={KEY: job.description.text()})


def read(path: Path, precision: str) -> Runner:
    extras = {KEY: ""}
    module = torch.export.load(path, extra_files=extras).module(check_guards=False)  # they refuse a map of one row
    return Runner(Description.parse(path, extras[KEY]), lambda images: module(as_input(images)))
