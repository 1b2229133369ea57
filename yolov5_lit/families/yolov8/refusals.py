"""Refuses the settings that are meant for anchors or objectness, with which the task-aligned loss would train badly."""

from collections.abc import Mapping
from typing import Any

from yolov5_lit.errors import UserError
from yolov5_lit.losses.assigned import LossParts
from yolov5_lit.losses.settings import LossSettings
from yolov5_lit.parts import is_own, target_of

_LEAST_SHARE_OF_BOX_GAIN = 0.05  # YOLOv5's recipes have less than a hundredth of this loss's box gain.


def refuse_unsuitable(parts: LossParts, settings: LossSettings, model: Mapping[str, Any], one_to_one: bool) -> None:
    """`model` has a `ModelSpec`'s fields."""
    if not hasattr(parts.coder, "side_losses"):
        raise UserError("model.loss=task_aligned needs model.head=distance. ablation=task_aligned sets both.")
    head = model["head"]
    if not is_own(head) and (isinstance(head, Mapping) and head.get("one_to_one", False)) != one_to_one:
        raise UserError("model.head.one_to_one and model.loss.one_to_one go together. ablation=one_to_one sets both.")
    if not is_own(model["assigner"]) and target_of(model["assigner"]) not in ("task_aligned", "simota"):
        raise UserError(f"model.assigner={target_of(model['assigner'])} needs anchors, and this model has none.")
    if not is_own(model["class_loss"]) and not getattr(parts.class_loss, "learns_quality", False):
        raise UserError(
            "This model has no objectness, so its class outputs must learn the background too. That needs "
            "model.class_loss={_target_:bce,learns_quality:true}, or a class loss of your own."
        )
    if settings.label_smoothing:
        raise UserError("hyp.label_smoothing would teach the background a confidence, in a model without objectness.")
    if 0 < (settings.box or 0) < _LEAST_SHARE_OF_BOX_GAIN * model["gains"].get("box", 0):
        raise UserError(
            f"hyp.box={settings.box:g} is on the scale of YOLOv5's loss, and this model's own is "
            f"{model['gains']['box']:g}. Add hyp.box=null, or if you mean it, model.gains.box={settings.box:g}."
        )
    changed = {
        "hyp.obj_pw": settings.obj_pw != LossSettings.obj_pw,
        "hyp.gr": settings.gr != 1,
        "hyp.autobalance": settings.autobalance,
        "model.objectness_loss": target_of(model["objectness_loss"]) != "bce",
        "model.background": parts.background is not None,
    }
    for name in filter(changed.get, changed):
        raise UserError(f"{name} would change nothing, since this model has no objectness.")
