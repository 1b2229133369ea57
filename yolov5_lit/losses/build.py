"""From the plain data of a model's `assigner`, `box_loss` and `loss` to the loss module."""

from collections.abc import Collection, Sequence
from functools import partial

from torch import nn

from yolov5_lit.losses.assigners import AnchorAssigner
from yolov5_lit.losses.compute_loss import ComputeLoss, LossSettings
from yolov5_lit.losses.terms import OverlapLoss, SquaredErrorLoss
from yolov5_lit.ops import iou
from yolov5_lit.ops.coders import BoxCoder
from yolov5_lit.parts import Factory, PartSpec, resolve

ASSIGNERS: dict[str, Factory] = {"anchor": AnchorAssigner}
BOX_LOSSES: dict[str, Factory] = {
    "ciou": partial(OverlapLoss, iou.ciou),
    "diou": partial(OverlapLoss, iou.diou),
    "giou": partial(OverlapLoss, iou.giou),
    "iou": partial(OverlapLoss, iou.iou),
    "squared_error": SquaredErrorLoss,
}
LOSSES: dict[str, Factory] = {"compute_loss": ComputeLoss}


def build_loss(
    *,
    loss: PartSpec,
    assigner: PartSpec,
    box_loss: PartSpec,
    coder: BoxCoder,
    settings: LossSettings,
    strides: Sequence[int],
    num_classes: int,
    image_size: int,
    trust: Collection[str] = (),
) -> nn.Module:
    return resolve("model.loss", loss, LOSSES, trust)(
        assigner=resolve("model.assigner", assigner, ASSIGNERS, trust)(anchor_t=settings.anchor_t, coder=coder),
        box_loss=resolve("model.box_loss", box_loss, BOX_LOSSES, trust)(),
        coder=coder,
        settings=settings,
        strides=strides,
        num_classes=num_classes,
        image_size=image_size,
    )
