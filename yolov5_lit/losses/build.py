"""From the plain data of a model's loss parts to the loss module. Weights files store these names."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from torch import nn

from yolov5_lit.losses import backgrounds, dynamic_assigners, extra_terms, other_terms, terms
from yolov5_lit.losses.assigners import AnchorAssigner
from yolov5_lit.losses.compute_loss import ComputeLoss
from yolov5_lit.losses.settings import LossSettings
from yolov5_lit.losses.whole_output import ClassificationLoss
from yolov5_lit.ops import iou
from yolov5_lit.parts import Factory, resolve

PARTS: dict[str, dict[str, Factory]] = {
    "assigner": {
        "anchor": AnchorAssigner,
        "responsible": dynamic_assigners.ResponsibleAssigner,
        "joint": dynamic_assigners.JointAssigner,
        "simota": dynamic_assigners.SimOTA,
        "anchor_ota": dynamic_assigners.AnchorOTA,
    },
    "box_loss": {
        "ciou": partial(terms.OverlapLoss, iou.ciou),
        "diou": partial(terms.OverlapLoss, iou.diou),
        "giou": partial(terms.OverlapLoss, iou.giou),
        "iou": partial(terms.OverlapLoss, iou.iou),
        "squared_error": terms.SquaredErrorLoss,
        "root_error": lambda: other_terms.root_error,
        "offset": other_terms.OffsetLoss,
        "squared_iou": lambda: other_terms.squared_iou_loss,
    },
    "objectness_loss": {"bce": terms.BinaryObjectness, "squared_error": other_terms.SquaredObjectness},
    "class_loss": {
        "bce": terms.BinaryClasses,
        "cross_entropy": other_terms.CrossEntropy,
        "squared_error": other_terms.SquaredClassError,
    },
    "background": {"all": lambda: None, "not_overlapping": backgrounds.NotOverlapping, "hardest": backgrounds.Hardest},
}
EXTRA_LOSSES: dict[str, Factory] = {
    "prior": extra_terms.PriorTerm,
    "late_l1": extra_terms.LateL1Term,
    "auxiliary": extra_terms.AuxiliaryTerm,
}
LOSSES: dict[str, Factory] = {"compute_loss": ComputeLoss, "classification": ClassificationLoss}


def build_loss(
    model: Mapping[str, Any], settings: LossSettings, trust: Collection[str] = (), **facts: Any
) -> nn.Module:
    """`model` has a `ModelSpec`'s fields; `facts` its coder, readout, strides, num_classes and image_size."""
    settings = settings.with_gains(model["gains"])
    offers = facts | {"settings": settings, "anchor_t": settings.anchor_t}
    parts = {
        slot: resolve(f"model.{slot}", model[slot], built_ins, trust)(**offers) for slot, built_ins in PARTS.items()
    }
    parts["extra_losses"] = {
        name: resolve(f"model.extra_losses.{name}", spec, EXTRA_LOSSES, trust)(**offers)
        for name, spec in model["extra_losses"].items()
        if spec is not None
    }
    return resolve("model.loss", model["loss"], LOSSES, trust)(**parts, **offers)
