"""YOLOv5's loss: where is the box, is there an object, and which class is it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from yolov5_lit.errors import UserError, require_choice, require_range
from yolov5_lit.losses.assigners import Assigner
from yolov5_lit.losses.terms import BoxLoss, binary_cross_entropy
from yolov5_lit.ops.coders import BoxCoder
from yolov5_lit.structures import DenseOutput, Targets

# Objectness is a mean over a level, and a finer level has more background to dilute each object.
_THREE_LEVEL_WEIGHTS = (4.0, 1.0, 0.4)
_MORE_LEVEL_WEIGHTS = (4.0, 1.0, 0.25, 0.06, 0.02, 0.02, 0.02)


@dataclass
class LossSettings:
    """The part of a recipe that concerns the loss. Gains are for three levels, 80 classes and 640 pixels."""

    box: float = 0.05
    obj: float = 1.0
    cls: float = 0.5
    obj_pw: float = 1.0  # weight of positive examples
    cls_pw: float = 1.0
    fl_gamma: float = 0.0  # focal loss
    label_smoothing: float = 0.0
    gr: float = 1.0  # objectness learns the box's quality (1), a plain yes (0), or a blend
    autobalance: bool = False  # move each level's weight towards the inverse of its loss
    anchor_t: float = 4.0  # how far a target's sides may differ from its anchor's
    autoanchor: str = "auto"  # fit new anchors to the data: auto (if the model's miss too many boxes), never, always

    def __post_init__(self) -> None:
        for name in ("box", "obj", "cls", "obj_pw", "cls_pw", "fl_gamma"):
            require_range(f"hyp.{name}", getattr(self, name), 0)
        require_range("hyp.label_smoothing", self.label_smoothing, 0, 1)
        require_range("hyp.gr", self.gr, 0, 1)
        require_range("hyp.anchor_t", self.anchor_t, 1.01)
        require_choice("hyp.autoanchor", self.autoanchor, ["auto", "never", "always"])


class LossOutput(NamedTuple):
    terms: dict[str, Tensor]  # weighted; their sum times the batch size is differentiated
    counts: dict[str, Tensor]  # for the log only


class ComputeLoss(nn.Module):
    level_weights: Tensor  # [levels] a buffer, since `autobalance` changes it

    def __init__(
        self,
        assigner: Assigner,
        coder: BoxCoder,
        box_loss: BoxLoss,
        settings: LossSettings,
        strides: Sequence[int],
        num_classes: int,
        image_size: int,
        level_weights: Sequence[float] | float | None = None,
    ) -> None:
        super().__init__()
        self.assigner, self.coder, self.box_loss, self.settings = assigner, coder, box_loss, settings
        self.strides, self.num_classes = list(strides), num_classes
        levels = len(strides)
        if level_weights is None:
            level_weights = (_THREE_LEVEL_WEIGHTS if levels == 3 else _MORE_LEVEL_WEIGHTS)[:levels]
        elif isinstance(level_weights, int | float):
            level_weights = [level_weights] * levels
        if len(level_weights) != levels:
            raise UserError(f"model.loss.level_weights needs {levels} values, one for each level.")
        self.register_buffer("level_weights", torch.tensor(level_weights, dtype=torch.float32))
        self.gains = {
            "box": settings.box * 3 / levels,
            "obj": settings.obj * 3 / levels * (image_size / 640) ** 2,
            "cls": settings.cls * 3 / levels * num_classes / 80,
        }

    def forward(self, output: DenseOutput, targets: Targets) -> LossOutput:
        matches = self.assigner(output, targets)
        if output.logits.is_cpu:  # where there is no device to wait for, padding is only extra work
            matches = matches.without_padding()
        # Box and class terms are means over each level's pairs, summed over the levels.
        pairs = matches.weight.new_zeros(len(self.strides)).index_add(0, matches.level, matches.weight)
        share = matches.weight / pairs.clamp(min=1)[matches.level]  # [M]

        rows = targets.image[matches.target] * output.logits.shape[1] + matches.prediction  # [M] into B * N
        matched = output.logits.flatten(0, 1).index_select(0, rows).float()  # [M, 5 + C]
        priors = output.priors.at(matches.prediction)
        boxes = self.coder.decode(matched[:, :4], priors)
        box_loss, quality = self.box_loss(boxes, targets.boxes[matches.target], priors.strides)
        if box_loss.shape != share.shape or quality.shape != share.shape:  # [M, 1] would broadcast without a word
            raise UserError(
                f"model.box_loss must give two tensors of shape [M], not {box_loss.shape} and {quality.shape}."
            )
        terms = {
            "box": (box_loss * share).sum(),
            "obj": self._objectness_loss(output, rows, quality.detach(), matches.weight),
            "cls": (self._class_loss(matched[:, 5:], targets.labels[matches.target]) * share).sum(),
        }

        pairs_per_target = pairs.new_zeros(len(targets.labels)).index_add(0, matches.target, matches.weight)
        is_padding = targets.boxes[:, 2] <= targets.boxes[:, 0]
        counts = {f"matches_stride_{stride}": count for stride, count in zip(self.strides, pairs, strict=True)}
        counts["unmatched_targets"] = ((pairs_per_target == 0) & ~is_padding).sum()
        return LossOutput({name: self.gains[name] * term for name, term in terms.items()}, counts)

    def _objectness_loss(self, output: DenseOutput, rows: Tensor, quality: Tensor, weight: Tensor) -> Tensor:
        """Every prediction should say 0, except a matched one, which should say how good its box is."""
        logits = output.logits[..., 4].float()  # [B, N]
        gr = self.settings.gr
        claims = (1 - gr + gr * quality.clamp(min=0)) * weight
        wanted = logits.new_zeros(logits.numel()).scatter_reduce(0, rows, claims, "amax").view_as(logits)
        loss = binary_cross_entropy(logits, wanted, self.settings.obj_pw, self.settings.fl_gamma)
        per_level = torch.stack([loss[:, grid.start : grid.stop].mean() for grid in output.grids])
        total = (per_level * self.level_weights.clone()).sum()
        if self.settings.autobalance and self.training:
            self._rebalance(per_level.detach().clone())
        return total

    def _class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """[M]. Each class is a yes-or-no question of its own, and with one class there is nothing to ask."""
        if self.num_classes == 1:
            return logits.new_zeros(len(labels))
        smoothing = self.settings.label_smoothing
        wanted = functional.one_hot(labels, self.num_classes) * (1.0 - smoothing) + smoothing / 2
        return binary_cross_entropy(logits, wanted, self.settings.cls_pw, self.settings.fl_gamma).mean(dim=1)

    def _rebalance(self, per_level: Tensor) -> None:
        if distributed.is_initialized():  # all ranks keep the same weights
            distributed.all_reduce(per_level)
            per_level /= distributed.get_world_size()
        weights = 0.9999 * self.level_weights + 0.0001 / per_level
        self.level_weights.copy_(weights / weights[self.strides.index(16) if 16 in self.strides else 0])
