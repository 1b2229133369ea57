"""Builds a model's loss from the names in its `ModelSpec`. Weights files store these names, so they never change."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from torch import nn

from yolov5_lit.errors import UserError
from yolov5_lit.family_table import FamilyParts, with_families
from yolov5_lit.losses import terms
from yolov5_lit.losses.assigned import LossParts
from yolov5_lit.losses.assigners import AnchorAssigner
from yolov5_lit.losses.settings import LossSettings
from yolov5_lit.losses.yolov5 import YOLOv5Loss
from yolov5_lit.ops import iou
from yolov5_lit.parts import Part, is_own, resolve


def _anchor_assigner(anchor_t: float, neighbours: bool | str = True, **rule: Any) -> AnchorAssigner:
    """Builds YOLOv5's assigner. Further settings, such as `rule`, belong to the variant that matches by IoU."""
    if not rule:
        return AnchorAssigner(anchor_t, neighbours)
    return Part("model.assigner", FamilyParts("assigner")["iou_anchor"], rule)(anchor_t, neighbours)


_CORE_PARTS: dict[str, dict[str, Any]] = {
    "assigner": {"anchor": _anchor_assigner},
    "box_loss": {
        "ciou": partial(terms.OverlapLoss, iou.ciou),
        "diou": partial(terms.OverlapLoss, iou.diou),
        "giou": partial(terms.OverlapLoss, iou.giou),
        "iou": partial(terms.OverlapLoss, iou.iou),
        "squared_error": terms.SquaredErrorLoss,
    },
    "objectness_loss": {"bce": terms.BinaryObjectness},
    "class_loss": {"bce": terms.BinaryClasses},
    "background": {"all": lambda: None},
}
PARTS = {slot: with_families(slot, parts) for slot, parts in _CORE_PARTS.items()}
EXTRA_LOSSES = with_families("extra_losses", {})
LOSSES = with_families("loss", {"compute_loss": YOLOv5Loss})


def build_loss(
    model: Mapping[str, Any], settings: LossSettings, trust: Collection[str] = (), **facts: Any
) -> nn.Module:
    """`model` has a `ModelSpec`'s fields. The keywords are its coder, readout, strides, num_classes and image_size."""
    settings = settings.with_gains(model["gains"])
    keywords = facts | {"settings": settings, "anchor_t": settings.anchor_t}
    parts = {slot: resolve(f"model.{slot}", model[slot], names, trust)(**keywords) for slot, names in PARTS.items()}
    parts["extra_losses"] = {
        name: resolve(f"model.extra_losses.{name}", spec, EXTRA_LOSSES, trust)(**keywords)
        for name, spec in model["extra_losses"].items()
        if spec is not None
    }
    build = resolve("model.loss", model["loss"], LOSSES, trust)
    for name in parts["extra_losses"]:
        if name in ("box", "obj", "cls", "distillation"):
            raise UserError(f"model.extra_losses.{name} would replace the term of that name. Call it something else.")
        if is_own(model["loss"]) and build.accepted.isdisjoint(["parts", "extra_losses"]):
            raise UserError(f"model.loss takes no `extra_losses`, so model.extra_losses.{name} would change nothing.")
    takes_padding = not (is_own(model["box_loss"]) or is_own(model["class_loss"]))
    return build(
        parts=LossParts(coder=facts["coder"], takes_padding=takes_padding, **parts),
        **parts,
        **keywords,
        model_spec=model,
    )
