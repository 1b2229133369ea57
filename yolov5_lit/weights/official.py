"""Imports the reference's checkpoints, releases v5.0 to v7.0, from the tree of stand-ins that `read_pickle` gives.

A network that users have changed in other ways than depth, width, activation or anchors is refused, never guessed at.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolov5_lit.blocks.conv import ConvBlock
from yolov5_lit.blocks.csp import Bottleneck
from yolov5_lit.errors import UserError
from yolov5_lit.models.build import build_detector
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.parts import target_of
from yolov5_lit.weights.format import Weights
from yolov5_lit.weights.pickles import StandIn

IMAGE_SIZE = 640
_CONV_SETTINGS = ("kernel_size", "stride", "padding", "dilation")
_SIZES = {(0.33, 0.25): "n", (0.33, 0.5): "s", (0.67, 0.75): "m", (1.0, 1.0): "l", (1.33, 1.25): "x"}
_ACTIVATIONS = {"SiLU": "silu", "ReLU": "relu", "LeakyReLU": "leaky", "Hardswish": "hardswish", "Mish": "mish"}
# Their names for a layer's children, and ours; applied in this order.
_RENAMES = {
    "Focus": {r"^conv\.": "mix."},
    "SPP": {r"^cv1\.": "reduce.", r"^cv2\.": "join."},
    "C3": {
        r"^cv1\.": "entry.",
        r"^cv2\.": "bypass.",
        r"^cv3\.": "join.",
        r"^m\.(\d+)\.cv1\.": r"bottlenecks.\1.pointwise.",
        r"^m\.(\d+)\.cv2\.": r"bottlenecks.\1.spatial.",
    },
}
_RENAMES["SPPF"] = _RENAMES["SPP"]


def import_official(path: Path, checkpoint: Any) -> Weights:
    model = (checkpoint.get("ema") or checkpoint.get("model")) if isinstance(checkpoint, dict) else checkpoint
    if not isinstance(model, StandIn) or model.kind not in ("Model", "DetectionModel"):
        raise UserError(f"{path}: holds no YOLOv5 detection model.")
    try:
        return _import(model)
    except (KeyError, IndexError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise UserError(f"{path}: its network is not one of YOLOv5 v5.0 to v7.0 ({error}).") from error


def _import(model: StandIn) -> Weights:
    *layers, head = _children(_children(model)["model"]).values()
    if head.kind != "Detect":
        raise ValueError(f"it ends in {head.kind}, not Detect")
    head_state = dict(_tensors(head))
    levels = len(head_state["anchors"])
    spec = _describe(model, layers, levels)
    expected = list(_layer_plan(spec))
    if [layer.kind for layer in layers] != [kind for kind, _, _ in expected]:
        raise ValueError("its layers are in another order")

    state = {}
    with torch.device("meta"):
        ours = build_detector(spec, ["any"])
    for layer, (kind, name, joined) in zip(layers, expected, strict=True):
        if name and _settings(layer) != _our_settings(ours.get_submodule(name)):
            raise ValueError(f"layer {layer.fields['i']} has other settings")
        if layer.fields["f"] != (-1 if joined is None else [-1, joined]):
            raise ValueError(f"layer {layer.fields['i']} takes other inputs")
        for key, tensor in _tensors(layer):
            for pattern, replacement in (_RENAMES.get(kind, {}) | {r"\bbn\.": "norm."}).items():
                key = re.sub(pattern, replacement, key)
            state[f"{name}.{key}"] = tensor
    for index in range(levels):
        for field in ("weight", "bias"):
            state[f"head.convs.p{index + 3}.{field}"] = head_state[f"m.{index}.{field}"]
    # They store anchors in cells.
    anchors = head_state["anchors"]
    state["head.anchors"] = anchors * anchors.new_tensor([8 * 2**index for index in range(levels)]).view(-1, 1, 1)
    spec.anchors = state["head.anchors"].flatten(1).tolist()

    names = model.fields.get("names") or range(head.fields["nc"])
    names = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
    return Weights(spec, tuple(map(str, names)), IMAGE_SIZE, state)


def _describe(model: StandIn, layers: list[StandIn], levels: int) -> ModelSpec:
    if levels not in (3, 4):
        raise ValueError(f"it predicts on {levels} levels")
    layout = model.fields["yaml"]
    depth, width = float(layout["depth_multiple"]), float(layout["width_multiple"])
    backbone = layout["backbone"]  # rows of: from, repeats, module, arguments
    kinds = [layer.kind for layer in layers[: len(backbone)]]
    rows = list(zip(kinds, backbone, strict=True))
    pooling = next((layer for layer in layers if layer.kind in ("SPP", "SPPF")), layers[0])
    pool_sizes = [module.fields["kernel_size"] for module in _modules(pooling) if module.kind == "MaxPool2d"]
    pooling_first = kinds[-1] == "C3"
    activation = _children(layers[1])["act"]
    size, suffix = (
        _SIZES.get((depth, width), "-custom"),
        ("6" if levels == 4 else "") + ("_v5" if pooling_first else ""),
    )
    return ModelSpec(
        name=f"yolov5{size}{suffix}",
        depth=depth,
        width=width,
        channels=[int(row[3][0]) for kind, row in rows if kind in ("Conv", "Focus")],
        repeats=[int(row[1]) for kind, row in rows if kind == "C3"],
        activation=(
            {"_target_": "leaky", "negative_slope": float(activation.fields["negative_slope"])}
            if activation.kind == "LeakyReLU"
            else _ACTIVATIONS[activation.kind]
        ),
        anchors=[[1, 1]] * levels,  # until they are read from the head
        stem="focus" if kinds[0] == "Focus" else "conv",
        pooling=_pooling(pooling.kind, pool_sizes),
        backbone={"_target_": "csp_darknet", "pooling_first": True} if pooling_first else "csp_darknet",
    )


def _pooling(kind: str, sizes: list[int]) -> Any:
    if kind == "SPPF":
        return "sppf" if sizes == [5] else {"_target_": "sppf", "size": int(sizes[0])}
    return "spp" if sizes == [5, 9, 13] else {"_target_": "spp", "sizes": [int(size) for size in sizes]}


def _layer_plan(spec: ModelSpec) -> Iterator[tuple[str, str, int | None]]:
    """The reference's layers in order: its kind, our name, and for a concatenation the index of the layer it joins."""
    top = len(spec.channels)
    pooling = (str(target_of(spec.pooling)).upper(), f"backbone.stages.p{top}.pooling")
    plan = [("Focus" if spec.stem == "focus" else "Conv", "backbone.stem")]
    for level in range(2, top + 1):
        plan += [("Conv", f"backbone.stages.p{level}.down"), ("C3", f"backbone.stages.p{level}.block")]
    plan.insert(len(plan) - isinstance(spec.backbone, dict), pooling)
    joins = {}

    def concatenate_with(name: str) -> None:
        joins[len(plan)] = [ours for _, ours in plan].index(name)
        plan.append(("Concat", ""))

    for level in range(top, 3, -1):
        plan += [("Conv", f"neck.reduce.p{level}"), ("Upsample", "")]
        concatenate_with(f"backbone.stages.p{level - 1}.block")
        plan.append(("C3", f"neck.top_down.p{level - 1}.block"))
    for level in range(4, top + 1):
        plan.append(("Conv", f"neck.down.p{level - 1}"))
        concatenate_with(f"neck.reduce.p{level}")
        plan.append(("C3", f"neck.bottom_up.p{level}.block"))
    return ((kind, name, joins.get(index)) for index, (kind, name) in enumerate(plan))


def _settings(layer: StandIn) -> list[object]:
    """What decides a layer's function and yet does not show in its tensors' shapes."""
    found: list[object] = []
    for module in _modules(layer):
        if module.kind == "Conv2d":
            found.append([tuple(module.fields[name]) for name in _CONV_SETTINGS])
        elif module.kind == "Conv":
            found.append(_children(module)["act"].kind)
        elif module.kind == "Bottleneck":
            found.append(bool(module.fields["add"]))
    return sorted(found, key=str)


def _our_settings(layer: nn.Module) -> list[object]:
    found: list[object] = []
    for module in layer.modules():
        if isinstance(module, ConvBlock):
            found += [[getattr(module.conv, name) for name in _CONV_SETTINGS], type(module.activation).__name__]
        elif isinstance(module, Bottleneck):
            found.append(module.shortcut)
    return sorted(found, key=str)


def _children(module: StandIn) -> dict[str, StandIn]:
    return {name: child for name, child in module.fields["_modules"].items() if child is not None}


def _modules(module: StandIn) -> Iterator[StandIn]:
    yield module
    for child in _children(module).values():
        yield from _modules(child)


def _tensors(module: StandIn, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, tensor in (module.fields["_parameters"] | module.fields["_buffers"]).items():
        if tensor is not None:
            yield prefix + name, tensor.detach().float() if tensor.is_floating_point() else tensor
    for name, child in _children(module).items():
        yield from _tensors(child, f"{prefix}{name}.")
