"""What a wrong answer costs in the families other than YOLOv5.

Darknet writes its gradients by hand, so each of its squared errors is half the square.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from yolov5_lit.errors import UserError, require_choice
from yolov5_lit.losses.settings import LossSettings
from yolov5_lit.ops.boxes import area, centres, sizes
from yolov5_lit.ops.iou import EPSILON, iou
from yolov5_lit.ops.readouts import SigmoidReadout, SoftmaxReadout
from yolov5_lit.structures import Priors

ASSUMED_IOU = 0.3  # of a box that has found an image's class, where no true box is known


def offset_in_cell(true: Tensor, priors: Priors) -> Tensor:
    return centres(true) / priors.strides - priors.cells


def log_size(true: Tensor, reference: Tensor) -> Tensor:
    return (sizes(true) / reference + EPSILON).log()


def root_error(
    predicted: Tensor, true: Tensor, strides: Tensor, logits: Tensor, priors: Priors
) -> tuple[Tensor, Tensor]:
    """YOLOv1: squared error of the centre in its cell, and of the root of the size's share of the image."""
    wanted = torch.cat([offset_in_cell(true, priors), (sizes(true) / priors.sizes).sqrt()], dim=1)
    return (logits[:, :4] - wanted).square().sum(dim=1) / 2, iou(predicted, true)


@dataclass(frozen=True)
class OffsetLoss:
    """The centre's offset by `squared_error` (YOLOv2) or `bce` (YOLOv3), and the squared error of the log size.

    Small boxes count up to twice. A target without a box costs nothing, and only keeps its objectness from falling.
    """

    centre: str = "squared_error"

    def __post_init__(self) -> None:
        require_choice("model.box_loss.centre", self.centre, ["squared_error", "bce"])

    def __call__(
        self,
        predicted: Tensor,
        true: Tensor,
        strides: Tensor,
        logits: Tensor,
        priors: Priors,
        image_size: tuple[int, int],
    ) -> tuple[Tensor, Tensor]:
        offset = offset_in_cell(true, priors)
        if self.centre == "bce":
            centre = functional.binary_cross_entropy_with_logits(logits[:, :2], offset, reduction="none")
        else:
            centre = (logits[:, :2].sigmoid() - offset).square() / 2
        size = (logits[:, 2:4] - log_size(true, priors.sizes)).square() / 2
        weight, has_box = 2 - area(sizes(true)) / (image_size[0] * image_size[1]), true[:, 2] >= 0
        quality = torch.where(has_box, iou(predicted, true), logits[:, 4].sigmoid().clamp(min=ASSUMED_IOU))
        return has_box * weight * (centre + size).sum(dim=1), quality


def squared_iou_loss(predicted: Tensor, true: Tensor, strides: Tensor) -> tuple[Tensor, Tensor]:
    """YOLOX."""
    overlap = iou(predicted, true)
    return 1 - overlap.square(), overlap


def _refuse(settings: LossSettings, term: str, *names: str) -> None:
    for name in names:
        if getattr(settings, name) != getattr(LossSettings, name):
            raise UserError(f"hyp.{name} would change nothing, since this model's {term} is no binary cross-entropy.")


@dataclass(frozen=True)
class SquaredObjectness:
    """YOLOv1 and v2, where weights keep the many empty cells from drowning out the few objects."""

    readout: SigmoidReadout
    settings: LossSettings
    matched: float = 1.0
    unmatched: float = 1.0

    def __post_init__(self) -> None:
        _refuse(self.settings, "objectness loss", "obj_pw", "fl_gamma")

    def __call__(self, logits: Tensor, wanted: Tensor, is_matched: Tensor) -> Tensor:
        weight = self.unmatched + (self.matched - self.unmatched) * is_matched
        return weight * (self.readout.objectness(logits) - wanted).square() / 2


@dataclass(frozen=True)
class SquaredClassError:
    """YOLOv1."""

    readout: SigmoidReadout
    settings: LossSettings

    def __post_init__(self) -> None:
        _refuse(self.settings, "class loss", "cls_pw", "fl_gamma", "label_smoothing")

    def __call__(self, logits: Tensor, labels: Tensor, quality: Tensor) -> Tensor:
        return (self.readout.classes(logits) - functional.one_hot(labels, logits.shape[1])).square().sum(dim=1) / 2


@dataclass(frozen=True)
class CrossEntropy:
    """YOLOv2. In a tree this is the sum over the class and its ancestors, each among its siblings."""

    readout: SoftmaxReadout
    settings: LossSettings

    def __post_init__(self) -> None:
        if not isinstance(self.readout, SoftmaxReadout):
            raise UserError("model.class_loss=cross_entropy needs model.readout=softmax.")
        _refuse(self.settings, "class loss", "cls_pw", "fl_gamma", *["label_smoothing"] * bool(self.readout.parents))

    def __call__(self, logits: Tensor, labels: Tensor, quality: Tensor) -> Tensor:
        logs = self.readout.tree.log_probabilities(logits)
        return -torch.lerp(logs.gather(1, labels[:, None])[:, 0], logs.mean(dim=1), self.settings.label_smoothing)
