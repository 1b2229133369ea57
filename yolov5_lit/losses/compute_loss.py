"""YOLOv5's loss: where is the box, is there an object, and which class is it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn

from yolov5_lit.errors import UserError, require_choice
from yolov5_lit.losses.assigners import Assigner, rows_of
from yolov5_lit.losses.settings import LossSettings
from yolov5_lit.losses.terms import Background, BoxLoss, ClassLoss, ObjectnessLoss
from yolov5_lit.ops.coders import BoxCoder
from yolov5_lit.parts import keywords_of
from yolov5_lit.structures import DenseOutput, Matches, Targets

# Objectness is a mean over a level, and a finer level has more background to dilute each object.
_THREE_LEVEL_WEIGHTS = (4.0, 1.0, 0.4)
_MORE_LEVEL_WEIGHTS = (4.0, 1.0, 0.25, 0.06, 0.02, 0.02, 0.02)


class LossOutput(NamedTuple):
    terms: dict[str, Tensor]  # weighted; their sum times the batch size is differentiated
    counts: dict[str, Tensor]  # for the log only


class ComputeLoss(nn.Module):
    """The frame that every family's terms go into. `reduction` says how a term's parts add up:

    level_mean  (YOLOv5) a mean on each level, and over the classes; the gains follow levels, classes and image size;
    image_sum   (Darknet) the sum over an image;
    match_mean  (YOLOX) the sum, divided by the batch's matches.
    """

    level_weights: Tensor  # [levels] a buffer, since `autobalance` changes it

    def __init__(
        self,
        assigner: Assigner,
        coder: BoxCoder,
        box_loss: BoxLoss,
        objectness_loss: ObjectnessLoss,
        class_loss: ClassLoss,
        background: Background | None,
        extra_losses: Mapping[str, nn.Module],
        settings: LossSettings,
        strides: Sequence[int],
        num_classes: int,
        image_size: int,
        level_weights: Sequence[float] | float | None = None,
        reduction: str = "level_mean",
        follows_image_size: bool = True,
    ) -> None:
        super().__init__()
        require_choice("model.loss.reduction", reduction, ["level_mean", "image_sum", "match_mean"])
        self.assigner, self.coder, self.background, self.settings = assigner, coder, background, settings
        self.box_loss, self.objectness_loss, self.class_loss = box_loss, objectness_loss, class_loss
        self.extra_losses, self._box_offers = nn.ModuleDict(extra_losses), keywords_of(box_loss)
        self.strides, self.num_classes, self.reduction = list(strides), num_classes, reduction
        levels, by_level = len(strides), reduction == "level_mean"
        if level_weights is None:
            level_weights = (_THREE_LEVEL_WEIGHTS if levels == 3 else _MORE_LEVEL_WEIGHTS)[:levels] if by_level else 1
        if isinstance(level_weights, int | float):
            level_weights = [level_weights] * levels
        if len(level_weights) != levels:
            raise UserError(f"model.loss.level_weights needs {levels} values, one for each level.")
        self.register_buffer("level_weights", torch.tensor(level_weights, dtype=torch.float32))
        factors = {"box": 1, "obj": (image_size / 640) ** 2 if follows_image_size else 1, "cls": num_classes / 80}
        self.gains = {
            name: getattr(settings, name) * (3 / levels * factors[name] if by_level else 1) for name in factors
        }

    def forward(self, output: DenseOutput, targets: Targets) -> LossOutput:
        matches = self.assigner(output, targets)
        result = self.terms(output, targets, matches)
        extras = {name: term(self, output, targets, matches) for name, term in self.extra_losses.items()}
        return result._replace(terms=result.terms | extras)

    def terms(self, output: DenseOutput, targets: Targets, matches: Matches) -> LossOutput:
        # With no device to wait for and no compiled shapes to keep, padding is only extra work.
        if output.logits.is_cpu and not torch.compiler.is_compiling():
            matches = matches.without_padding()
        pairs = matches.weight.new_zeros(len(self.strides)).index_add(0, matches.level, matches.weight)
        pair_divisors, objectness_divisors = self._divisors(output, pairs)
        share = matches.weight / pair_divisors[matches.level]  # [M]

        rows = rows_of(matches, output, targets)
        matched = output.logits.flatten(0, 1).index_select(0, rows).float()  # [M, 5 + C]
        priors = output.priors.at(matches.prediction)
        offers = {"logits": matched, "priors": priors, "image_size": output.image_size}
        box_loss, quality = self.box_loss(
            self.coder.decode(matched[:, :4], priors),
            targets.boxes[matches.target],
            priors.strides,
            **{name: value for name, value in offers.items() if name in self._box_offers},
        )
        if box_loss.shape != share.shape or quality.shape != share.shape:  # [M, 1] would broadcast without a word
            raise UserError(
                f"model.box_loss must give two tensors of shape [M], not {box_loss.shape} and {quality.shape}."
            )
        quality = quality.detach().clamp(min=0)
        class_loss = self.class_loss(matched[:, 5:], targets.labels[matches.target], quality)
        objectness = self._objectness_loss(output, targets, rows, quality, matches.weight)
        per_level = torch.stack(
            [
                objectness[:, grid.start : grid.stop].sum() / divisor
                for grid, divisor in zip(output.grids, objectness_divisors, strict=True)
            ]
        )
        terms = {
            "box": (box_loss * share).sum(),
            "obj": (per_level * self.level_weights.clone()).sum(),
            "cls": (class_loss * share).sum() / (self.num_classes if self.reduction == "level_mean" else 1),
        }
        if self.settings.autobalance and self.training:
            self._rebalance(per_level.detach().clone())

        pairs_per_target = pairs.new_zeros(len(targets.labels)).index_add(0, matches.target, matches.weight)
        is_padding = targets.boxes[:, 2] <= targets.boxes[:, 0]
        counts = {f"matches_stride_{stride}": count for stride, count in zip(self.strides, pairs, strict=True)}
        counts["unmatched_targets"] = ((pairs_per_target == 0) & ~is_padding).sum()
        return LossOutput({name: self.gains[name] * term for name, term in terms.items()}, counts)

    def _divisors(self, output: DenseOutput, pairs: Tensor) -> tuple[Tensor, Iterable[Tensor | int]]:
        """For each level, what the sum over its pairs is divided by, and what the sum over its predictions is."""
        images = len(output.logits)
        if self.reduction == "level_mean":
            return pairs.clamp(min=1), [images * (grid.stop - grid.start) for grid in output.grids]
        divisors = torch.ones_like(pairs) * (images if self.reduction == "image_sum" else pairs.sum().clamp(min=1))
        return divisors, divisors.unbind()

    def _objectness_loss(
        self, output: DenseOutput, targets: Targets, rows: Tensor, quality: Tensor, weight: Tensor
    ) -> Tensor:
        """[B, N]. Every prediction should say 0, except a matched one, which should say how good its box is."""
        logits, gr = output.logits[..., 4].float(), self.settings.gr
        assert gr is not None
        claims = torch.where(weight > 0, 1 - gr + gr * quality, -1)
        wanted = logits.new_full((logits.numel(),), -1).scatter_reduce(0, rows, claims, "amax").view_as(logits)
        is_matched = wanted >= 0
        loss = self.objectness_loss(logits, wanted.clamp(min=0), is_matched)
        return loss * (is_matched | self.background(output, targets, is_matched)) if self.background else loss

    def _rebalance(self, per_level: Tensor) -> None:
        if distributed.is_initialized():  # all ranks keep the same weights
            distributed.all_reduce(per_level)
            per_level /= distributed.get_world_size()
        weights = 0.9999 * self.level_weights + 0.0001 / per_level
        self.level_weights.copy_(weights / weights[self.strides.index(16) if 16 in self.strides else 0])
