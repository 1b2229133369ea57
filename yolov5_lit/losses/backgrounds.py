"""Which of the predictions that answer for no target are taught to say "nothing here". In YOLOv5, all."""

from dataclasses import dataclass

import torch
from torch import Tensor

from yolov5_lit.errors import require_range
from yolov5_lit.losses.dynamic_assigners import overlaps_with_own_image
from yolov5_lit.ops.coders import BoxCoder
from yolov5_lit.ops.readouts import SigmoidReadout
from yolov5_lit.structures import DenseOutput, Targets


@dataclass(frozen=True)
class NotOverlapping:
    """YOLOv2 to v4 spare a prediction whose box is good anyway. In v4 it must also have a class above `min_class`."""

    coder: BoxCoder
    readout: SigmoidReadout
    iou: float = 0.7
    min_class: float = 0.0

    @torch.no_grad()
    def __call__(self, output: DenseOutput, targets: Targets, is_matched: Tensor) -> Tensor:
        overlaps = overlaps_with_own_image(self.coder.decode(output.logits[..., :4], output.priors), targets)
        is_spared = overlaps.new_zeros(is_matched.shape).index_add(0, targets.image, (overlaps > self.iou).float()) > 0
        if self.min_class:
            is_spared &= self.readout.classes(output.logits[..., 5:].float()).amax(dim=2) > self.min_class
        return ~is_spared


@dataclass(frozen=True)
class Hardest:
    """Hard-example mining: only the surest mistakes count, `ratio` for each match of the image."""

    ratio: int = 3

    def __post_init__(self) -> None:
        require_range("model.background.ratio", self.ratio, 1)

    @torch.no_grad()
    def __call__(self, output: DenseOutput, targets: Targets, is_matched: Tensor) -> Tensor:
        order = output.logits[..., 4].float().masked_fill(is_matched, -torch.inf).argsort(descending=True, stable=True)
        return order.argsort() < self.ratio * is_matched.sum(dim=1, keepdim=True).clamp(min=1)
