"""Starts a new model from trained weights, for fine-tuning."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from yolov5_lit.blocks.stems import Focus
from yolov5_lit.data.selection import positions_in
from yolov5_lit.errors import UserError
from yolov5_lit.models.build import build_detector, trial_size
from yolov5_lit.models.detector import Detector
from yolov5_lit.models.layer_list import own_parts
from yolov5_lit.models.layers import named_layers
from yolov5_lit.models.output_layers import output_parameters
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.parts import is_own, target_of
from yolov5_lit.weights.alignment import align, units_of
from yolov5_lit.weights.format import Weights

_LEAST_SHARE = 0.1  # If less of the backbone and neck fits, the weights are of some other model.
_STEMS = ("backbone.stem.", "backbone.stem.mix.", "backbone.layers.0.", "backbone.layers.0.mix.")


@dataclass(frozen=True)
class Transfer:
    """What `transfer` copied. Its `str()` says so in one sentence."""

    share: float  # This is the fraction of the new model's parameters that are pretrained.
    lost: tuple[str, ...]  # These layers are the same in both models, and still got no weights.
    sentence: str

    def __str__(self) -> str:
        return self.sentence


def transfer(weights: Weights, detector: Detector, trust: Collection[str] = ()) -> Transfer:
    """Copies trained weights into every layer of `detector` that corresponds to a layer of their model.

    With other classes the head keeps its box and objectness outputs, and those of the classes whose names stay.
    The anchors remain the new model's own.
    """
    state = {name: tensor for name, tensor in detector.state_dict().items() if name != "head.anchors"}
    source = None
    if needs_alignment(weights.spec, detector.spec):
        source = build_detector(weights.spec, weights.names, trust=trust, image_size=weights.image_size)
    sources = _sources(weights, source, detector)
    stored = {name: weights.state[stored_name] for name, stored_name in sources.items()}
    stored |= _converted_stem(state, weights.state) | _as_implicit(state, weights.state)
    for name, twin in getattr(detector.head, "twins", {}).items():  # A new second branch starts as the first does.
        if f"head.{name}" not in stored and f"head.{twin}" in stored:
            stored[f"head.{name}"] = stored[f"head.{twin}"]
    classes, output_layers = _shared_classes(weights, detector), output_parameters(detector)

    kept: dict[str, int] = {}  # This counts the values that were copied into each tensor.
    for name in filter(stored.__contains__, state):
        new, old = state[name], stored[name]
        if (before_classes := output_layers.get(name)) is not None:
            # The outputs become [anchors, box and objectness + classes, ...].
            new = new.unflatten(0, (-1, before_classes + len(detector.names)))
            old = old.unflatten(0, (-1, before_classes + len(weights.names)))
            new_rows, old_rows = (
                [*range(before_classes), *(before_classes + label for label in labels)]
                for labels in (classes, classes.values())
            )
            if new[:, 0].shape == old[:, 0].shape:
                new[:, new_rows] = old[:, old_rows].to(new)
                kept[name] = new[:, new_rows].numel()
        elif new.shape == old.shape:
            kept[name] = new.copy_(old).numel()

    sizes = {name: parameter.numel() for name, parameter in detector.named_parameters()}
    if _are_of_another_model(weights.spec, detector.spec, kept, sizes):
        raise UserError(
            f"The weights are of {weights.spec.name}, and almost none fit {detector.spec.name}. They were made with "
            f"model.width={weights.spec.width} model.depth={weights.spec.depth}. "
            "A detector's weights need no model=: it is taken from the file."
        )
    lost = _lost(weights, source, detector, {name: sources.get(name, name) for name in kept})
    return Transfer(_share(kept, sizes), lost, _sentence(detector, state, kept, classes))


def needs_alignment(old: ModelSpec, new: ModelSpec) -> bool:
    """Tells whether corresponding tensors of two models may have different names."""

    def own_blocks(spec: ModelSpec) -> list[tuple[object, object]]:
        slots = [(slot, getattr(spec, slot)) for slot in ("stem", "block", "pooling", "backbone", "neck", "attention")]
        return [(slot, target_of(part)) for slot, part in slots if is_own(part)]

    replaces = any(isinstance(edit, Mapping) and edit.get("replace") for edit in new.edits.values())
    has_other_blocks = bool(own_blocks(new)) and own_blocks(old) != own_blocks(new)
    return old.layers != new.layers or has_other_blocks or (old.edits != new.edits and (replaces or bool(old.edits)))


def _sources(weights: Weights, source: Detector | None, detector: Detector) -> dict[str, str]:
    """Maps the names of the detector's tensors to the names of the stored tensors that they start from.

    `source` is the model of the weights. Without it, tensors are matched by name alone.
    """
    # In a layer list a name holds only the row's number, which means nothing in another list.
    names_count = weights.spec.layers == detector.spec.layers
    state = detector.state_dict()
    by_name = {name: name for name in state if name in weights.state and (names_count or name.startswith("head."))}
    if source is None:
        return by_name
    side = trial_size([source, detector], weights.image_size)
    aligned = {
        name: old.tensors[role]
        for old, new in align(units_of(source, side), units_of(detector, side), names_count)
        for role, name in new.tensors.items()
        if old.tensors.get(role) in weights.state
    }
    fitting = {name: name for name in by_name if state[name].shape == weights.state[name].shape}
    return by_name | {name: stored for name, stored in aligned.items() if stored not in fitting} | fitting


def _shared_classes(weights: Weights, detector: Detector) -> dict[int, int]:
    """Maps each of the detector's classes that the weights know by name to its index in the weights."""
    if not weights.spec.trains_classes(len(weights.names)) or not detector.spec.trains_classes(len(detector.names)):
        return {}  # A class output that gets no loss has learnt nothing, and could not adapt what it was given.
    return {new: old for new, old in enumerate(positions_in(weights.names, detector.names).tolist()) if old >= 0}


def _converted_stem(state: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Focus and the 6x6 stem compute the same function, so either can start from the other's weights."""
    new, old = (next((stem for stem in _STEMS if f"{stem}conv.weight" in each), "") for each in (state, stored))
    if not new or not old or new.endswith("mix.") == old.endswith("mix."):
        return {}
    weight = stored[f"{old}conv.weight"]
    if weight.shape[-1] != (3 if old.endswith("mix.") else 6):
        return {}
    renamed = {new + name.removeprefix(old): tensor for name, tensor in stored.items() if name.startswith(old)}
    convert = Focus.weight_to_6x6 if old.endswith("mix.") else Focus.weight_from_6x6
    return renamed | {f"{new}conv.weight": convert(weight)}


def _as_implicit(state: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A head with a learned shift and scale starts from a plain head's weights, with a shift of 0 and a scale of 1."""
    added: dict[str, Tensor] = {}
    for level in [name.removesuffix(".shift") for name in state if re.fullmatch(r"head\..+\.shift", name)]:
        if (weight := stored.get(f"{level}.weight")) is not None:
            added |= {f"{level}.conv.weight": weight, f"{level}.conv.bias": stored[f"{level}.bias"]}
            added |= {f"{level}.shift": torch.zeros(weight.shape[1]), f"{level}.scale": torch.ones(len(weight))}
    return added


def _share(kept: Mapping[str, int], sizes: Mapping[str, int], within: tuple[str, ...] = ("",)) -> float:
    names = [name for name in sizes if name.startswith(within)]
    return sum(kept.get(name, 0) for name in names) / max(sum(sizes[name] for name in names), 1)


def _are_of_another_model(old: ModelSpec, new: ModelSpec, kept: Mapping[str, int], sizes: Mapping[str, int]) -> bool:
    """Unrelated layer lists often have similar necks, so there the backbone must fit too, unless it is the user's."""
    has_own_rows = any(is_own(part) for _, part in own_parts(new.layers))
    if old.layers != new.layers and not has_own_rows and _share(kept, sizes, ("backbone.",)) < _LEAST_SHARE:
        return True
    return _share(kept, sizes, ("backbone.", "neck.")) < _LEAST_SHARE


def _lost(weights: Weights, source: Detector | None, detector: Detector, kept: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the layers that got no weights, although a stored layer with just the same tensors went unused.

    `kept` maps the copied tensors to the stored ones. Where names say what a layer is for, the two layers must also
    have the same name, apart from a position in a list of levels.
    """

    def unused_layers(state: Mapping[str, Tensor], layers: Iterable[str], used: Collection[str]) -> dict[str, object]:
        found: dict[str, object] = {}
        for layer in layers:
            names = [name for name in state if name.startswith(f"{layer}.")]
            purpose = re.sub(r"\.\d+$", "", layer) if weights.spec.layers == detector.spec.layers else ""
            if names and not any(name in used for name in names):
                found[layer] = purpose, {name.removeprefix(layer): state[name].shape for name in names}
        return found

    ours, theirs = ([name for name, _ in named_layers(each)] for each in (detector, source or detector))
    spare = list(unused_layers(weights.state, theirs, set(kept.values())).values())
    fresh = unused_layers(detector.state_dict(), ours, kept)
    return tuple(layer for layer, tensors in fresh.items() if tensors in spare)


def _sentence(detector: Detector, wanted: Iterable[str], kept: Collection[str], classes: Collection[int]) -> str:
    fresh, count = [name for name in wanted if name not in kept], len(detector.names)
    places = sorted({".".join(name.split(".")[: 2 if name.startswith("edits.") else 3]) for name in fresh})
    start = (
        f"kept all but {len(fresh)} tensors, in {', '.join(places)}" if fresh else "kept every layer of the new model"
    )
    kernels = {
        name: before for name, before in output_parameters(detector).items() if name in kept and "bias" not in name
    }
    if not kernels:
        return start
    if all(before is None for before in kernels.values()) or not detector.spec.trains_classes(count):
        classes = ()
    others = "box" if detector.anchors is None else "box and objectness"
    if len(classes) == count:
        return f"{start}, with the outputs of all {count} classes"
    start += f", with the {others} outputs" if any(before != 0 for before in kernels.values()) else ""
    if not detector.spec.trains_classes(count):
        return start
    return f"{start}; the outputs of {count - len(classes)} of the {count} classes start afresh"
