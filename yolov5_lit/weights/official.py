"""Imports Ultralytics' YOLOv5 checkpoints, v5.0 to v7.0, from the tree of stand-ins that `read_pickle` gives.

A network that differs in more than depth, width, activation or anchors is built from the layer list that it carries.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from yolov5_lit.errors import UserError
from yolov5_lit.family_table import FamilyParts
from yolov5_lit.models.build import build_detector
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.parts import target_of
from yolov5_lit.weights.format import Weights, first_misfit
from yolov5_lit.weights.listed import import_listed
from yolov5_lit.weights.pickles import StandIn
from yolov5_lit.weights.stand_ins import (
    activation_of,
    acts_alike,
    children,
    class_names,
    modules,
    tensors,
    unknown_blocks,
)

IMAGE_SIZE = 640
MISFITS = (KeyError, IndexError, TypeError, AttributeError, ValueError, RuntimeError, UserError)
_SIZES = {(0.33, 0.25): "n", (0.33, 0.5): "s", (0.67, 0.75): "m", (1.0, 1.0): "l", (1.33, 1.25): "x"}


def import_official(path: Path, checkpoint: Any) -> Weights:
    model = (checkpoint.get("ema") or checkpoint.get("model")) if isinstance(checkpoint, dict) else checkpoint
    if isinstance(model, StandIn) and model.package in (importers := FamilyParts("importer_by_package")):
        return importers[model.package](path, model, checkpoint)
    if isinstance(checkpoint, dict) and checkpoint and all(isinstance(each, Tensor) for each in checkpoint.values()):
        raise UserError(
            f"{path}: holds only a state dictionary, which does not describe its network. "
            "Give the checkpoint that the training wrote, such as best.pt."
        )
    if not isinstance(model, StandIn) or model.kind not in ("Model", "DetectionModel"):
        raise UserError(f"{path}: holds no detection model of YOLOv5, YOLOv7, YOLOX or the `ultralytics` package.")
    try:
        if not (unknown := unknown_blocks(model)):
            with suppress(*MISFITS):
                return _import(model)
            return import_listed(model)
    except MISFITS as error:
        cause = str(error).rstrip(".")
        raise UserError(
            f"{path}: its network is not one of YOLOv5 v5.0 to v7.0, or a layer list that can be read ({cause})."
        ) from error
    blocks = ", ".join(f"{kind} (layer {index})" for kind, index in unknown.items())
    raise UserError(
        f"{path}: has blocks that yolov5-lit lacks, as the checkpoints of a fork do: {blocks}. A checkpoint does not "
        "hold their code. To train this network, write each block as a module and name it in a layer list."
    )


def _import(model: StandIn) -> Weights:
    *layers, head = children(children(model)["model"]).values()
    if head.kind != "Detect":
        raise ValueError(f"it ends in {head.kind}, not Detect")
    head_state = dict(tensors(head))
    levels = len(head_state["anchors"])
    spec = _describe(model, layers, levels)
    expected = list(_layer_plan(spec))
    if [layer.kind for layer in layers] != [kind for kind, _, _ in expected]:
        raise ValueError("its layers are in another order")

    state: dict[str, Tensor] = {}
    with torch.device("meta"):
        ours = build_detector(spec, class_names(model, head))
    for layer, (_, name, joined) in zip(layers, expected, strict=True):
        if name and not acts_alike(layer, ours.get_submodule(name)):
            raise ValueError(f"layer {layer.fields['i']} has other settings")
        if layer.fields["f"] != (-1 if joined is None else [-1, joined]):
            raise ValueError(f"layer {layer.fields['i']} takes other inputs")
        state |= dict(tensors(layer, f"{name}."))
    for index in range(levels):
        for field in ("weight", "bias"):
            state[f"head.convs.p{index + 3}.{field}"] = head_state[f"m.{index}.{field}"]
    # They store anchors in cells.
    anchors = head_state["anchors"]
    state["head.anchors"] = anchors * anchors.new_tensor([8 * 2**index for index in range(levels)]).view(-1, 1, 1)
    spec.anchors = state["head.anchors"].flatten(1).tolist()

    kernels = (
        {name: each for name, each in side.items() if each.ndim == 4 and "head." not in name}
        for side in (state, ours.state_dict())
    )
    if misfit := first_misfit(*kernels):
        raise ValueError(f"it has other widths, at {misfit}")
    return Weights(spec, class_names(model, head), IMAGE_SIZE, state)


def _describe(model: StandIn, layers: list[StandIn], levels: int) -> ModelSpec:
    if levels not in (3, 4):
        raise ValueError(f"it predicts on {levels} levels")
    layout = model.fields["yaml"]
    depth, width = float(layout["depth_multiple"]), float(layout["width_multiple"])
    backbone = layout["backbone"]  # Each row is [from, number, module, args].
    kinds = [layer.kind for layer in layers[: len(backbone)]]
    rows = list(zip(kinds, backbone, strict=True))
    pooling = next((layer for layer in layers if layer.kind in ("SPP", "SPPF")), layers[0])
    pool_sizes = [module.fields["kernel_size"] for module in modules(pooling) if module.kind == "MaxPool2d"]
    pooling_first = kinds[-1] == "C3"
    activation = children(layers[1])["act"]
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
        activation=activation_of(activation),
        anchors=[[1, 1]] * levels,  # The real ones are read from the head later.
        stem="focus" if kinds[0] == "Focus" else "conv",
        pooling=_pooling(pooling.kind, pool_sizes),
        backbone={"_target_": "csp_darknet", "pooling_first": True} if pooling_first else "csp_darknet",
    )


def _pooling(kind: str, sizes: list[int]) -> Any:
    if kind == "SPPF":
        return "sppf" if sizes == [5] else {"_target_": "sppf", "size": int(sizes[0])}
    return "spp" if sizes == [5, 9, 13] else {"_target_": "spp", "sizes": [int(size) for size in sizes]}


def _layer_plan(spec: ModelSpec) -> Iterator[tuple[str, str, int | None]]:
    """Yields each of a checkpoint's layers as its kind, our name, and the layer that it concatenates with, if any."""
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
