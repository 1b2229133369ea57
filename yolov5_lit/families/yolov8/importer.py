"""Imports the checkpoints of the `ultralytics` package, releases 8.0 to 8.4, from their tree of stand-ins.

Releases built different networks from the same layer list, so the pickled modules and their shapes decide. A published
network becomes the built-in model, on which all switches work. Any other is built from the layer list that it carries.
Either way each layer is compared with ours, so that a network is refused, and never guessed at.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from yolov5_lit.errors import UserError
from yolov5_lit.families.yolov8.lists import KEYS, from_ultralytics_form
from yolov5_lit.families.yolov8.other_models import refuse_other_models
from yolov5_lit.families.yolov8.pickled import (
    branches_of,
    head_settings,
    hidden_settings,
    name_variants,
    output_channels,
    pooling_of,
    pyramid_of,
    trained_size,
)
from yolov5_lit.models.build import build_detector
from yolov5_lit.models.detector import Detector
from yolov5_lit.models.heads import level_name
from yolov5_lit.models.layers import named_layers
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.weights.catalogue import built_in_spec
from yolov5_lit.weights.format import Weights, first_misfit
from yolov5_lit.weights.fused import unfuse
from yolov5_lit.weights.listed import norm_of, usual_activation
from yolov5_lit.weights.official import MISFITS
from yolov5_lit.weights.pickles import StandIn
from yolov5_lit.weights.stand_ins import acts_alike, children, class_names, modules, tensors, unknown_blocks

# For each of a checkpoint's layers, a plan has our name for it, if it has weights or settings, and the layers it reads.
Plan = list[tuple[str | None, list[int]]]


def import_ultralytics(path: Path, model: StandIn, checkpoint: Any) -> Weights:
    try:
        *layers, head = children(children(model)["model"]).values()
        refuse_other_models([layer.kind for layer in (*layers, head)])
        name_variants(model)
        if unknown := unknown_blocks(model):
            blocks = ", ".join(f"{kind} (layer {index})" for kind, index in unknown.items())
            raise UserError(f"It has blocks that yolov5-lit lacks, as other YOLO versions and forks do: {blocks}.")
        names, state = class_names(model, head), None
        for spec in _published_like(layers):
            with suppress(*MISFITS):
                spec = _as_pickled(spec, model, head)
                state = _state(spec, names, layers, head)
                break
        if state is None:
            spec = _as_pickled(_listed(model, layers, len(names)), model, head)
            state = _state(spec, names, layers, head)
        stride = max(int(each) for each in (head.fields | model.fields)["stride"])
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except MISFITS as error:
        cause = str(error).rstrip(".")
        raise UserError(f"{path}: its network is not a YOLOv5u, v8, 11 or 26 that can be read ({cause}).") from error
    return Weights(spec, names, stride * math.ceil((trained_size(checkpoint) or spec.image_size) / stride), state)


def _published_like(layers: list[StandIn]) -> Iterator[ModelSpec]:
    """Yields the built-in models that have such blocks and as wide a stem."""
    kinds, last_attends = {layer.kind for layer in layers}, any(each.kind == "PSABlock" for each in modules(layers[-1]))
    family = "yolo26{}" if last_attends else "yolo11{}" if "C3k2" in kinds else "yolov8{}" if "C2f" in kinds else None
    stem = len(next(tensors(layers[0]))[1])
    for pooling in [layer for layer in layers if layer.kind.endswith("SPPF")][:1]:
        for spec in (built_in_spec((family or "yolov5{}u").format(size)) for size in "nsmlx"):
            if spec.scaled_channels()[0] == stem:
                yield replace(spec, pooling=pooling_of(pooling))


def _listed(model: StandIn, layers: list[StandIn], num_classes: int) -> ModelSpec:
    """Reads the list that a checkpoint carries, and corrects the rows from which its release built something else."""
    stored = model.fields["yaml"]
    layout = {key: stored[key] for key in (*KEYS, "ch", "channels") if key in stored and key != "activation"}
    size = stored.get("scale") or next(iter(stored.get("scales") or ()), None)
    settings = from_ultralytics_form("listed", msgspec.json.decode(msgspec.json.encode(layout)), size)
    rows, written = ([*each["backbone"], *each["head"]] for each in (settings["layers"], stored))
    for row, written_row, layer in zip(rows, written, layers, strict=False):
        if layer.kind == "ResidualSPPF":  # Release 8.4.0 built this for a plain SPPF row too.
            row[2:] = layer.kind, [row[3][0], *pyramid_of(layer)]
        if list(written_row[3][:1]) == [num_classes] and output_channels(layer) == num_classes:
            # Older releases took a width that equals the number of classes for a classifier's, and did not scale it.
            row[3][0] = math.floor(num_classes / settings["width"])
    return msgspec.convert(settings, ModelSpec)


def _as_pickled(spec: ModelSpec, model: StandIn, head: StandIn) -> ModelSpec:
    """Takes over what a release or a fused file may have other than the published model."""
    one_to_many, one_to_one = branches_of(head)
    is_dual = {"one_to_one": True} if one_to_one else {}
    spec = replace(
        spec,
        head={"_target_": "distance"} | head_settings(one_to_many or one_to_one) | is_dual,
        loss={"_target_": "task_aligned"} | is_dual,
        activation=usual_activation(model),
        postprocessor=spec.postprocessor if one_to_many else spec.postprocessor | {"_target_": "top_k"},
    )
    return spec if (norm := norm_of(model))["eps"] == 1e-3 else replace(spec, norm=norm)


def _state(spec: ModelSpec, names: tuple[str, ...], layers: list[StandIn], head: StandIn) -> dict[str, Tensor]:
    """Gives the checkpoint's tensors under our names, or raises a ValueError if `spec` is not its network."""
    with torch.device("meta"):
        ours = build_detector(spec, names)
    plan = _listed_plan(ours) if spec.layers else _built_in_plan(ours)
    if len(plan) != len(layers) + 1:
        raise ValueError("it has other layers than its list says")
    pairs = _head_stacks(head, ours)
    for index, (layer, (name, sources)) in enumerate(zip([*layers, head], plan, strict=True)):
        if _sources(layer.fields["f"], index) != sources:
            raise ValueError(f"layer {index} takes other inputs than its list says")
        pairs += [(layer, name)] if name else []

    state: dict[str, Tensor] = {}
    for theirs, name in pairs:
        own = ours.get_submodule(name)
        if not acts_alike(theirs, own) or hidden_settings(theirs) != hidden_settings(own):
            raise ValueError(f"{name} has other settings than its list says")
        # Counting a model's operations leaves two buffers in each module.
        state |= {key: each for key, each in tensors(theirs, f"{name}.") if ".total_" not in key}
    wanted = ours.state_dict()
    unfuse(state, wanted, next(each.eps for each in ours.modules() if isinstance(each, nn.BatchNorm2d)))
    if misfit := first_misfit(state, wanted):
        raise ValueError(f"its tensors differ from its list at {misfit}")
    return {name: tensor.clone() for name, tensor in state.items()}  # Two branches may have come from one.


def _head_stacks(head: StandIn, ours: Detector) -> list[tuple[StandIn, str]]:
    """Pairs each stack of the head with our name for it. A fused YOLO26's only branch stands in for both."""
    one_to_many, one_to_one = branches_of(head)
    return [
        (stack, f"{prefix}{task}.{level_name(stride)}")
        for prefix, branch in (("head.", one_to_many or one_to_one), ("head.one_to_one.", one_to_one))
        for task, stacks in branch.items()
        for stride, stack in zip(ours.strides, stacks, strict=True)
    ]


def _sources(written: Any, index: int) -> list[int]:
    return [each + index if each < 0 else each for each in (written if isinstance(written, list) else [written])]


def _listed_plan(ours: Detector) -> Plan:
    rows = [*ours.spec.layers["backbone"], *ours.spec.layers["head"]]
    names = {name.rpartition(".")[2]: name for name, _ in named_layers(ours)}
    return [(names.get(str(index)), _sources(row[0], index)) for index, row in enumerate(rows)]


def _built_in_plan(ours: Detector) -> Plan:
    """Lists a built-in model's layers in the order of the published layer lists."""
    plan: Plan = []
    has_layer, newest = dict(named_layers(ours)), {}  # `newest` has the row that last wrote each level.

    def add(name: str | None, level: str, joined: int | None = None) -> None:
        if name is None or name in has_layer:
            plan.append((name, [len(plan) - 1, *([] if joined is None else [joined])]))
            newest[level] = len(plan) - 1

    for name in (name for name in has_layer if name.startswith("backbone.")):
        add(name, name.split(".")[-2])
    for coarse, fine in (("p5", "p4"), ("p4", "p3")):
        add(f"neck.reduce.{coarse}", coarse)
        add(f"neck.upsample.{coarse}", "")
        add(None, "", joined=newest[fine])
        add(f"neck.top_down.{fine}.block", fine)
    for fine, coarse in (("p3", "p4"), ("p4", "p5")):
        add(f"neck.down.{fine}", "")
        add(None, "", joined=newest[coarse])
        add(f"neck.bottom_up.{coarse}.block", coarse)
    return [*plan, (None, [newest[level] for level in ("p3", "p4", "p5")])]
