"""Imports Darknet's `.weights`: bare numbers, layer after layer, with no names or shapes.

So a file is known by its size alone, and is read into the built-in model of exactly that size.
"""

import logging
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from yolov5_lit.blocks.conv import ConvBlock
from yolov5_lit.data.readers.disk import Disk
from yolov5_lit.data.readers.limits import MAX_CLASSES, MAX_LABEL_BYTES
from yolov5_lit.data.readers.tree import read_tree
from yolov5_lit.errors import UserError, require_range
from yolov5_lit.models.build import build_detector
from yolov5_lit.models.detector import Detector
from yolov5_lit.models.heads import level_name
from yolov5_lit.models.layer_list import LayerList
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.weights.catalogue import built_in_spec, names_for
from yolov5_lit.weights.format import Weights

log = logging.getLogger(__name__)

_COCO = "yolov2 yolov2_tiny yolov3 yolov3_spp yolov3_tiny yolov4 yolov4_tiny yolov4_csp yolov4_p5 yolov4_p6 yolov4_p7"
RELEASED = dict.fromkeys(_COCO.split(), 80) | {"yolov2_voc": 20, "yolov2_tiny_voc": 20, "yolo9000": 9418}  # classes
_BACKBONES = {"darknet19": "yolov2", "darknet19_448": "yolov2", "darknet53": "yolov3", "csdarknet53_omega": "yolov4"}
_FIRST_LAYERS = re.compile(r"(.+)\.conv\.\d+")  # such as darknet53.conv.74


def is_darknet(path: Path) -> bool:
    return path.suffix.lower() == ".weights" or bool(_FIRST_LAYERS.fullmatch(path.name))


def import_darknet(path: Path) -> Weights:
    header, partial = _header_bytes(path), _FIRST_LAYERS.fullmatch(path.name)
    stem = (partial[1] if partial else path.stem).lower().replace("-", "_")
    named = _BACKBONES.get(stem, stem) if partial else stem
    if partial and named not in RELEASED:
        raise UserError(f"{path}: its name must start with its model's, such as darknet53 or yolov4-tiny.")
    size, cfg, expected = path.stat().st_size, _Cfg(path.with_suffix(".cfg")), {}
    for name in [named] if named in RELEASED else RELEASED:
        classes = cfg.classes or RELEASED[name]
        with torch.device("meta"):
            detector = build_detector(built_in_spec(name), [""] * classes)
        ends = [
            header + 4 * count
            for count in accumulate(sum(each.numel() for each in layer.values()) for layer in _layers(detector))
        ]
        expected[name] = ends[-1]
        if size == ends[-1] or (partial and size in ends):
            if named not in RELEASED and not cfg.text:
                log.warning(
                    "%s is taken for %s, by its size alone. With its .cfg beside it, that is checked.", path.name, name
                )
            return _read(path, header, detector, cfg, layers=ends.index(size) + 1, is_partial=size < ends[-1])
    nearest = min(expected, key=lambda name: abs(expected[name] - size))
    which = "" if named in RELEASED else "the nearest model, "
    raise UserError(
        f"{path}: has {size:,} bytes, but {which}{nearest} with {cfg.classes or RELEASED[nearest]} classes has "
        f"{expected[nearest]:,}. It is cut short or of another model. For classes of your own, put its .cfg beside it."
    )


def _header_bytes(path: Path) -> int:
    with path.open("rb") as file:
        major, minor = struct.unpack("<ii", file.read(8).ljust(8, b"\xff"))
    if not (0 <= major < 1000 and 0 <= minor < 1000):
        raise UserError(f"{path}: does not start as a Darknet weights file does.")
    return 20 if 10 * major + minor >= 2 else 16  # the count of images seen grew to 64 bits


def _layers(detector: Detector) -> Iterator[dict[str, Tensor]]:
    """Each convolution's tensors by name, in the file's order. A level's prediction follows the row that feeds it."""
    paths, neck = {module: name for name, module in detector.named_modules()}, detector.neck
    assert isinstance(neck, LayerList) and isinstance(detector.backbone, LayerList)
    predictions = {
        row: f"head.convs.{level_name(stride)}" for row, stride in zip(neck.outputs, detector.strides, strict=True)
    }
    state = detector.state_dict()
    for row, layer in [*detector.backbone.layers.items(), *neck.layers.items()]:
        for block in [module for module in layer.modules() if isinstance(module, ConvBlock)]:
            fields = ("norm.bias", "norm.weight", "norm.running_mean", "norm.running_var", "conv.weight")
            yield {f"{paths[block]}.{field}": state[f"{paths[block]}.{field}"] for field in fields}
        if name := predictions.get(int(row)):
            yield {f"{name}.{field}": state[f"{name}.{field}"] for field in ("bias", "weight")}


def _read(path: Path, header: int, detector: Detector, cfg: "_Cfg", layers: int, is_partial: bool) -> Weights:
    values = torch.from_numpy(np.fromfile(path, "<f4", offset=header))
    if not values.isfinite().all():
        raise UserError(f"{path}: holds values that are not numbers.")
    wanted = {name: tensor for layer in list(_layers(detector))[:layers] for name, tensor in layer.items()}
    parts = values.split([tensor.numel() for tensor in wanted.values()])
    state = {name: part.view(tensor.shape) for (name, tensor), part in zip(wanted.items(), parts, strict=True)}
    state |= {
        name.replace("running_var", "num_batches_tracked"): torch.tensor(0)
        for name in state
        if name.endswith("running_var")
    }
    spec = cfg.applied_to(detector.spec)
    state["head.anchors"] = torch.tensor(spec.anchors, dtype=torch.float32).view(len(spec.anchors), -1, 2)
    names = names_for(path, len(detector.names))
    if spec.assigner == "joint":  # its classes are a tree, which the file does not hold
        tree = read_tree(path.with_name("9k.tree"))
        spec, names = replace(spec, readout={"_target_": "softmax", "parents": tree.parents}), tree.distinct_names({})
    return Weights(spec, names, spec.image_size, state, is_partial)


class _Cfg:
    """What users change in a model's `.cfg`, if one lies beside the weights: classes, anchors and size."""

    def __init__(self, path: Path) -> None:
        self.path, self.text = path, Disk().read_text(str(path), MAX_LABEL_BYTES) if path.exists() else ""
        self.classes = int(next(iter(self._values("classes")), [0])[0])
        require_range(f"{path}: classes", self.classes, 0, MAX_CLASSES)

    def _values(self, key: str) -> list[list[float]]:
        lines = re.findall(rf"^[ \t]*{key}[ \t]*=([^#;\n]*)", self.text, re.MULTILINE)
        try:
            return [[float(each) for each in line.strip().strip(",").split(",")] for line in lines]
        except ValueError:
            raise UserError(f"{self.path}: {key} must be numbers.") from None

    def applied_to(self, spec: ModelSpec) -> ModelSpec:
        if not self.text:
            return spec
        anchors, masks = self._values("anchors"), self._values("mask")
        try:
            if masks:
                levels = sorted(zip(masks, anchors, strict=True))
                rows = [[row[2 * int(each) + side] for each in mask for side in (0, 1)] for mask, row in levels]
            else:  # YOLOv2 counts its anchors in cells
                rows = [[32 * side for side in anchors[0]]]
            size = max(self._values("width")[0] + self._values("height")[0])
        except (IndexError, ValueError):
            raise UserError(
                f"{self.path}: its width, height, anchors or masks are missing or do not fit together."
            ) from None
        if list(map(len, rows)) != list(map(len, spec.anchors)):
            raise UserError(f"{self.path}: does not have the levels and anchors of {spec.name}.")
        activations = set(re.findall(r"^[ \t]*activation[ \t]*=[ \t]*(\w+)", self.text, re.MULTILINE)) - {
            "linear",
            "logistic",
        }
        coder = spec.coder if isinstance(spec.coder, dict) else {}
        ranges = {value for (value,) in self._values("scale_x_y")} or {1.0}
        if (
            activations != {spec.activation, spec.layers.get("backbone_activation", spec.activation)}
            or ranges != set(np.atleast_1d(coder.get("centre_range", 2.0)).tolist())
            or ([1] in self._values("new_coords")) == (coder.get("size") == "exp")
        ):
            raise UserError(f"{self.path}: its activation, scale_x_y or new_coords are not those of {spec.name}.")
        return replace(spec, anchors=rows, image_size=int(size))
