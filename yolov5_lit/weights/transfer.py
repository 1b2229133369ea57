"""Starts a new model from trained weights."""

from torch import Tensor

from yolov5_lit.blocks.stems import Focus
from yolov5_lit.data.selection import positions_in
from yolov5_lit.errors import UserError
from yolov5_lit.models.cost import count_parameters
from yolov5_lit.models.detector import Detector
from yolov5_lit.weights.format import Weights

_WIDE_STEM, _FOCUS_STEM = "backbone.stem.", "backbone.stem.mix."


def transfer(weights: Weights, detector: Detector) -> str:
    """Copies every tensor whose name and shape fit, and says what was kept.

    With other classes the head keeps its box and objectness outputs, and those of the classes whose names stay.
    The anchors are the new model's own.
    """
    state = detector.state_dict()
    stored = _with_stem_of(state, weights.state)
    wanted = [name for name in state if name != "head.anchors"]
    shared = {new: old for new, old in enumerate(positions_in(weights.names, detector.names).tolist()) if old >= 0}
    new_rows, old_rows = ([*range(5), *(5 + label for label in labels)] for labels in (shared, shared.values()))
    kept = []
    for name in filter(stored.__contains__, wanted):
        new, old = state[name], stored[name]
        if name.startswith("head.convs."):
            new, old = new.unflatten(0, (-1, 5 + len(detector.names))), old.unflatten(0, (-1, 5 + len(weights.names)))
            if new[:, 0].shape == old[:, 0].shape:
                new[:, new_rows] = old[:, old_rows]
                kept.append(name)
        elif new.shape == old.shape:
            new.copy_(old)
            kept.append(name)

    parameters = dict(detector.named_parameters())
    share = sum(parameters[name].numel() for name in kept if name in parameters) / count_parameters(detector)
    if share < 0.1:
        raise UserError(
            f"The weights are of {weights.spec.name}, and almost none fit {detector.spec.name}. "
            "Leave out model= to take the model from the file."
        )
    layers = sorted({".".join(name.split(".")[:3]) for name in wanted if name not in kept})
    kept_text = (
        f"all but {len(wanted) - len(kept)} tensors, in {', '.join(layers)}"
        if layers
        else "every layer of the new model"
    )
    if len(shared) == len(detector.names):
        return f"kept {kept_text}, with the outputs of all {len(shared)} classes"
    return (
        f"kept {kept_text}, with the box and objectness outputs; "
        f"the outputs of {len(detector.names) - len(shared)} of the {len(detector.names)} classes start afresh"
    )


def _with_stem_of(state: dict[str, Tensor], stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Focus and the 6x6 stem are one function, so either can start from the other."""
    wide, focus = f"{_WIDE_STEM}conv.weight", f"{_FOCUS_STEM}conv.weight"
    if focus in state and wide in stored and stored[wide].shape[-1] == 6:
        renamed = {name.replace(_WIDE_STEM, _FOCUS_STEM): tensor for name, tensor in stored.items()}
        return renamed | {focus: Focus.weight_from_6x6(stored[wide])}
    if wide in state and focus in stored:
        renamed = {name.replace(_FOCUS_STEM, _WIDE_STEM): tensor for name, tensor in stored.items()}
        return renamed | {wide: Focus.weight_to_6x6(stored[focus])}
    return stored
