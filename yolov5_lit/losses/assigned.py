"""The first half of the loss: assign the targets, and measure the error of each prediction.

The second half, which sums those errors up and weights them, is in `yolov5.py`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn

from yolov5_lit.errors import UserError
from yolov5_lit.losses.assigners import Assigner, rows_of
from yolov5_lit.losses.settings import LossSettings
from yolov5_lit.losses.terms import Background, BoxLoss, ClassLoss, ObjectnessLoss
from yolov5_lit.ops.coders import BoxCoder
from yolov5_lit.parts import keywords_of
from yolov5_lit.structures import DenseOutput, LossOutput, Matches, Targets


class LossParts(NamedTuple):
    """The parts of a loss that `model.*` chooses. `terms.py` says how each is called."""

    assigner: Assigner
    coder: BoxCoder
    box_loss: BoxLoss
    objectness_loss: ObjectnessLoss
    class_loss: ClassLoss
    background: Background | None
    extra_losses: Mapping[str, nn.Module]
    takes_padding: bool  # A user's term may keep a mean over the samples, which padding would falsify.


class Errors(NamedTuple):
    """The losses of one batch before any sum. Those of padding are 0."""

    box: Tensor  # [M] for each positive sample
    classes: Tensor  # [M] for each positive sample, summed over the classes
    objectness: Tensor  # [levels] summed over all predictions of a level, and weighted by nothing yet
    level: Tensor  # [M] the level of each positive sample
    positives: Tensor  # [levels] the number of positive samples


class AssignedLoss(nn.Module):
    """A loss with box, objectness and class terms. A subclass says in `reduce` how the errors add up."""

    level_weights: Tensor  # [levels] of the objectness term; a buffer, since `hyp.autobalance` changes it

    def __init__(
        self,
        parts: LossParts,
        settings: LossSettings,
        strides: Sequence[int],
        level_weights: Sequence[float] | float = 1,
    ) -> None:
        super().__init__()
        self.assigner, self.coder, self.background = parts.assigner, parts.coder, parts.background
        self.box_loss, self.objectness_loss, self.class_loss = parts.box_loss, parts.objectness_loss, parts.class_loss
        self.extra_losses, self._box_keywords = nn.ModuleDict(parts.extra_losses), keywords_of(parts.box_loss)
        self.settings, self.strides, self._takes_padding = settings, list(strides), parts.takes_padding
        self.gains: dict[str, float] = {name: getattr(settings, name) for name in ("box", "obj", "cls")}
        weights = [level_weights] * len(strides) if isinstance(level_weights, int | float) else level_weights
        if len(weights) != len(strides):
            raise UserError(f"model.loss.level_weights needs {len(strides)} values, one for each level.")
        self.register_buffer("level_weights", torch.tensor(weights, dtype=torch.float32))

    def reduce(self, errors: Errors, output: DenseOutput) -> tuple[Tensor, Tensor, Tensor]:
        """Gives the box term, the [levels] objectness terms and the class term, before their gains."""
        raise NotImplementedError

    def forward(self, output: DenseOutput, targets: Targets) -> LossOutput:
        matches = self.assigner(output, targets)
        result = self.terms(output, targets, matches)
        extras = {name: term(self, output, targets, matches) for name, term in self.extra_losses.items()}
        return result._replace(terms=result.terms | extras)

    def terms(self, output: DenseOutput, targets: Targets, matches: Matches) -> LossOutput:
        """Gives the three weighted terms for these positive samples."""
        matches = self.trimmed(matches, output)
        errors = self.errors(output, targets, matches)
        box, objectness, classes = self.reduce(errors, output)
        terms = {"box": box, "obj": (objectness * self.level_weights.clone()).sum(), "cls": classes}
        if self.settings.autobalance and self.training:
            self._rebalance(objectness.detach().clone())
        weighted = {name: self.gains[name] * term for name, term in terms.items()}
        return LossOutput(weighted, self.counts(targets, matches))

    def trimmed(self, matches: Matches, output: DenseOutput) -> Matches:
        """Padding spares a GPU from waiting and a compiler from new shapes. Otherwise it is only extra work."""
        padding_helps = not output.class_logits.is_cpu or torch.compiler.is_compiling()
        return matches if padding_helps and self._takes_padding else matches.without_padding()

    def counts(self, targets: Targets, matches: Matches) -> dict[str, Tensor]:
        """Counts the positive samples of each level, and the targets that have none."""
        is_positive = (matches.weight > 0).float()
        by_level = is_positive.new_zeros(len(self.strides)).index_add(0, matches.level, is_positive)
        by_target = is_positive.new_zeros(len(targets.labels)).index_add(0, matches.target, is_positive)
        is_padding = targets.boxes[:, 2] <= targets.boxes[:, 0]
        counts = {f"matches_stride_{stride}": count for stride, count in zip(self.strides, by_level, strict=True)}
        return counts | {"unmatched_targets": ((by_target == 0) & ~is_padding).sum()}

    def errors(self, output: DenseOutput, targets: Targets, matches: Matches) -> Errors:
        rows = rows_of(matches, output, targets)  # [M]
        box, quality = self.box_errors(output, targets, matches, rows)
        quality = quality.detach().clamp(min=0)
        classes = self.class_loss(pick(output.class_logits, rows), targets.labels[matches.target], quality)
        objectness = self.objectness_errors(output, targets, rows, quality, matches.weight)  # [B, N]
        return Errors(
            box * matches.weight,
            classes * matches.weight,
            torch.stack([objectness[:, grid.start : grid.stop].sum() for grid in output.grids]),
            matches.level,
            matches.weight.new_zeros(len(self.strides)).index_add(0, matches.level, matches.weight),
        )

    def box_errors(
        self, output: DenseOutput, targets: Targets, matches: Matches, rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Gives the [M] box losses of the positive samples, and the [M] qualities of their boxes, such as the CIoU."""
        raw, priors = pick(output.box_logits, rows), output.priors.at(matches.prediction)
        keywords = {"box_logits": raw, "priors": priors, "image_size": output.image_size}
        if "logits" in self._box_keywords:
            keywords["logits"] = pick(output.logits, rows)
        loss, quality = self.box_loss(
            self.coder.decode(raw, priors),
            targets.boxes[matches.target],
            priors.strides,
            **{name: value for name, value in keywords.items() if name in self._box_keywords},
        )
        if loss.shape != rows.shape or quality.shape != rows.shape:  # [M, 1] would broadcast without an error
            raise UserError(f"model.box_loss must give two tensors of shape [M], not {loss.shape} and {quality.shape}.")
        return loss, quality

    def objectness_errors(
        self, output: DenseOutput, targets: Targets, rows: Tensor, quality: Tensor, weight: Tensor
    ) -> Tensor:
        """Gives [B, N] losses. The objectness target is 0, except that a positive sample's is its box's quality."""
        logits, gr = objectness_of(output).float(), self.settings.gr
        assert gr is not None
        # `gr` is 1 by default, so a claim is the quality itself.
        # A prediction that is assigned to several targets takes the best quality. -1 marks those assigned to none.
        claims = torch.where(weight > 0, 1 - gr + gr * quality, -1)
        target = logits.new_full((logits.numel(),), -1).scatter_reduce(0, rows, claims, "amax").view(logits.shape)
        is_positive = target >= 0
        loss = self.objectness_loss(logits, target.clamp(min=0), is_positive)
        return loss * (is_positive | self.background(output, targets, is_positive)) if self.background else loss

    def _rebalance(self, objectness: Tensor) -> None:
        """Moves each level's weight a little towards the inverse of its objectness loss."""
        if distributed.is_initialized():  # all ranks must keep the same weights
            distributed.all_reduce(objectness)
            objectness /= distributed.get_world_size()
        weights = 0.9999 * self.level_weights + 0.0001 / objectness
        self.level_weights.copy_(weights / weights[self.strides.index(16) if 16 in self.strides else 0])


def pick(logits: Tensor, rows: Tensor) -> Tensor:
    """Takes [M] rows out of the B * N in [B, N, ...] logits, in fp32."""
    return logits.flatten(0, 1).index_select(0, rows).float()


def objectness_of(output: DenseOutput) -> Tensor:
    if output.objectness_logits is None:
        raise UserError("This loss needs a head with objectness. Give a head without it a model.loss that suits it.")
    return output.objectness_logits
