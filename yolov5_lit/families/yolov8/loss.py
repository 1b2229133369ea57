"""The loss of YOLOv5u, YOLOv8 and YOLO11, and YOLO26's sum of it over two branches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from yolov5_lit.errors import UserError, require_range
from yolov5_lit.families.yolov8.assigner import TaskAligned
from yolov5_lit.families.yolov8.coders import BinnedDistances, PlainDistances
from yolov5_lit.families.yolov8.refusals import refuse_unsuitable
from yolov5_lit.losses.assigned import AssignedLoss, LossParts, pick
from yolov5_lit.losses.assigners import rows_of
from yolov5_lit.losses.settings import LossSettings
from yolov5_lit.structures import DenseOutput, LossOutput, Matches, Progress, Targets

_ONE_TO_ONE_TOP = 7


class TaskAlignedLoss(AssignedLoss):
    """Sums each error over the batch, and divides by the sum of the positive samples' weights.

    There is no objectness. In its place every prediction has a class loss, whose target is 0 for a negative sample and
    the assigner's weight for a positive one. So a confidence says how well the box fits, too.
    """

    coder: BinnedDistances | PlainDistances

    def __init__(self, parts: LossParts, settings: LossSettings, strides: Sequence[int], side_gain: float) -> None:
        super().__init__(parts, settings, strides)
        self.gains[self.coder.term] = side_gain

    def terms(self, output: DenseOutput, targets: Targets, matches: Matches) -> LossOutput:
        matches = self.trimmed(matches, output)
        rows, weight = rows_of(matches, output, targets), matches.weight  # [M]
        box, _ = self.box_errors(output, targets, matches, rows)
        true, priors = targets.boxes[matches.target], output.priors.at(matches.prediction)
        sides = self.coder.side_losses(pick(output.box_logits, rows), true, priors, output.image_size)

        # Each prediction gets one label and its target. A negative sample's target is 0, so its label does not matter.
        # Padding may name a positive sample's prediction again with zeros, which taking the maximum passes over.
        logits = output.class_logits.flatten(0, 1).float()  # [B * N, C]
        quality = weight.new_zeros(len(logits)).scatter_reduce(0, rows, weight, "amax")
        labels = targets.labels[matches.target] * (weight > 0)
        labels = labels.new_zeros(len(logits)).scatter_reduce(0, rows, labels, "amax")

        sums = {"box": (weight * box).sum(), "cls": self.class_loss(logits, labels, quality).sum()}
        sums[self.coder.term] = (weight * sides.mean(dim=1)).sum()
        terms = {name: self.gains[name] * total / weight.sum().clamp(min=1) for name, total in sums.items()}
        return LossOutput(terms, self.counts(targets, matches))


class DualLoss(nn.Module):
    """Each of YOLO26's branches assigns the targets by its own predictions, and has its own loss.

    The one-to-many branch's share of the sum falls from the first epoch to the last. The one-to-one branch's terms are
    also logged by themselves. A fused model has a single branch, which gets the one-to-many loss.
    """

    def __init__(self, one_to_many: nn.Module, one_to_one: nn.Module, first_share: float, last_share: float) -> None:
        super().__init__()
        self.one_to_many, self.one_to_one = one_to_many, one_to_one
        self.share = FallingShare(first_share, last_share)

    def forward(self, output: DenseOutput, targets: Targets) -> LossOutput:
        many: LossOutput = self.one_to_many(output, targets)
        if output.auxiliary is None:
            return many
        one, share = self.one_to_one(output.auxiliary, targets).terms, self.share()
        terms = many.terms | {name: share * many.terms[name] + (1 - share) * term for name, term in one.items()}
        return LossOutput(terms, many.counts, {f"one_to_one_{name}": term.detach() for name, term in one.items()})


class FallingShare(nn.Module):
    """Gives a number that goes from `first` in the first epoch to `last` in the last one.

    The number is in a buffer, so that a compiled step reads it there, and need not be compiled again when it changes.
    """

    value: Tensor

    def __init__(self, first: float, last: float) -> None:
        super().__init__()
        require_range("model.loss.first_share", first, 0, 1)
        require_range("model.loss.last_share", last, 0, 1)
        self.register_buffer("value", torch.zeros(()), persistent=False)
        self.first, self.last, self.progress = first, last, Progress()

    @property
    def progress(self) -> Progress:
        return self._progress

    @progress.setter
    def progress(self, progress: Progress) -> None:
        self._progress = progress
        self.value.fill_(self.first + (self.last - self.first) * progress.of_epochs)

    def forward(self) -> Tensor:
        return self.value


def task_aligned_loss(
    parts: LossParts,
    settings: LossSettings,
    strides: Sequence[int],
    model_spec: Mapping[str, Any],
    side_gain: float = 1.5,
    one_to_one: bool = False,
    first_share: float = 0.8,
    last_share: float = 0.1,
) -> nn.Module:
    """Builds `model.loss=task_aligned`. `side_gain` is the gain of the term `dfl` or `l1`."""
    require_range("model.loss.side_gain", side_gain, 0)
    refuse_unsuitable(parts, settings, model_spec, one_to_one)
    loss = TaskAlignedLoss(parts, settings, strides, side_gain)
    if (name := loss.coder.term) in parts.extra_losses:
        raise UserError(f"model.extra_losses.{name} would replace the term of that name. Call it something else.")
    if not one_to_one:
        return loss
    assigner = parts.assigner if isinstance(parts.assigner, TaskAligned) else TaskAligned(parts.coder)
    single = parts._replace(assigner=replace(assigner, top=_ONE_TO_ONE_TOP, one_to_one=True), extra_losses={})
    return DualLoss(loss, TaskAlignedLoss(single, settings, strides, side_gain), first_share, last_share)
