"""Imports a checkpoint by the layer list that it carries: YOLOv7's, and the networks of YOLOv5's users.

The list is checked against the pickled modules layer by layer, so that a network is refused, never guessed at.
"""

import re
from typing import Any

import msgspec
import torch
from torch import Tensor

from yolov5_lit.family_table import FamilyParts
from yolov5_lit.models.build import build_detector
from yolov5_lit.models.heads import level_name
from yolov5_lit.models.layer_list import activation_spec, from_yolov5_form
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.parts import PartSpec
from yolov5_lit.weights.format import Weights, first_misfit
from yolov5_lit.weights.fused import unfuse
from yolov5_lit.weights.pickles import StandIn
from yolov5_lit.weights.stand_ins import activation_of, acts_alike, children, class_names, modules, tensors


def import_listed(model: StandIn) -> Weights:
    *layers, head = children(children(model)["model"]).values()
    spec, names = _describe(model), class_names(model, head)
    rows, state = [*spec.layers["backbone"], *spec.layers["head"]], _head_state(head, model)
    spec.anchors = state["head.anchors"].flatten(1).tolist()
    with torch.device("meta"):
        ours = build_detector(spec, names)
    own_layers = dict(ours.named_modules())
    for index, (layer, (source, _, kind, _)) in enumerate(zip([*layers, head], rows, strict=True)):
        if layer.fields["f"] != source or layer.kind not in (kind.removeprefix("nn."), "Sequential"):
            raise ValueError(f"layer {index} is not what its list says")
        name = f"{'backbone' if index < len(spec.layers['backbone']) else 'neck'}.layers.{index}"
        if name in own_layers:
            if not acts_alike(layer, own_layers[name]):
                raise ValueError(f"layer {index} has other settings than its list says")
            state |= dict(tensors(layer, f"{name}."))

    wanted = ours.state_dict()
    unfuse(state, wanted, spec.norm["eps"])
    if misfit := first_misfit(state, wanted):
        raise ValueError(f"its tensors differ from its list at {misfit}")
    return Weights(spec, names, spec.image_size, state)


def _describe(model: StandIn) -> ModelSpec:
    layout = {key: value for key, value in model.fields["yaml"].items() if key not in ("anchors", "activation")}
    settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(from_yolov5_form("listed", layout)))
    rows = [*settings["layers"]["backbone"], *settings["layers"]["head"]]
    settings["activation"] = usual_activation(model)
    for _, _, kind, arguments in rows:  # This lets `model.activation` reach a list that names it in each row.
        if (
            kind == "Conv"
            and str(arguments[-1]).startswith("nn.")
            and activation_spec(arguments[-1]) == settings["activation"]
        ):
            arguments[-1] = True
    settings["norm"] = norm_of(model)
    families = FamilyParts("training_by_layer")
    if foreign := next((kind for _, _, kind, _ in rows if kind in families), None):
        settings |= families[foreign](settings)
    return msgspec.convert(settings, ModelSpec)


def usual_activation(model: StandIn) -> PartSpec:
    convs = (children(each)["act"] for each in modules(model) if each.kind == "Conv")
    return activation_of(next(each for each in convs if each.kind != "Identity"))


def norm_of(model: StandIn) -> dict[str, Any]:
    (eps,) = {each.fields["eps"] for each in modules(model) if each.kind == "BatchNorm2d"} or {1e-3}
    return {"_target_": "batch", "eps": float(eps)}


def _head_state(head: StandIn, model: StandIn) -> dict[str, Tensor]:
    stored = dict(tensors(head))
    strides = [int(stride) for stride in (head.fields | model.fields)["stride"]]
    state = {"head.anchors": stored.pop("anchors") * torch.tensor(strides).view(-1, 1, 1)}  # Theirs are in cells.
    inner = "" if head.kind == "Detect" else ".conv"
    ours = {"m": f"convs.{{}}{inner}.{{}}", "m2": "auxiliary.{}.{}", "ia": "convs.{}.shift", "im": "convs.{}.scale"}
    for key, tensor in stored.items():
        if match := re.fullmatch(r"(m|m2|ia|im)\.(\d+)\.(\w+)", key):
            name = ours[match[1]].format(level_name(strides[int(match[2])]), match[3])
            state[f"head.{name}"] = tensor.flatten() if match[3] == "implicit" else tensor
    return state
