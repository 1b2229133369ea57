"""SimOTA assigns by what the network predicts now, and not by its anchors. No gradient flows through it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from yolov5_lit.errors import require_choice, require_range
from yolov5_lit.losses.overlaps import first_of_the_highest, one_target_each, overlaps_with_own_image
from yolov5_lit.ops.boxes import sizes
from yolov5_lit.ops.coders import BoxCoder
from yolov5_lit.ops.readouts import SigmoidReadout
from yolov5_lit.structures import DenseOutput, Matches, Targets

_OUTSIDE = 1e5  # the cost of a pair that the geometry does not allow


@dataclass(frozen=True)
class SimOTA:
    """Assigns each target to its k cheapest candidates, where k is the sum of its `top` highest IoUs.

    A candidate's cost is its class loss plus three times its IoU loss.

    `rule` says where the candidates lie:
      box_and_centre  (the published weights) inside the box or within 2.5 cells of its centre, and best in both;
      centre          (later releases) within 1.5 cells of its centre.
    All images of a batch are assigned at once, as [T, N] tensors.
    """

    coder: BoxCoder
    rule: str = "box_and_centre"
    top: int = 10

    def __post_init__(self) -> None:
        require_choice("model.assigner.rule", self.rule, ["box_and_centre", "centre"])
        require_range("model.assigner.top", self.top, 1, 100)

    @torch.no_grad()
    def __call__(self, output: DenseOutput, targets: Targets) -> Matches:
        points, strides = (output.priors.cells + 0.5) * output.priors.strides, output.priors.strides[:, 0]
        (x, y), (left, top, right, bottom) = points.unbind(1), targets.boxes[..., None].unbind(1)
        radius = (2.5 if self.rule == "box_and_centre" else 1.5) * strides
        is_near = ((x - (left + right) / 2).abs() < radius) & ((y - (top + bottom) / 2).abs() < radius)
        is_near &= _has_size(targets)[:, None]
        is_inside = (x > left) & (x < right) & (y > top) & (y < bottom) if self.rule == "box_and_centre" else is_near
        proposals = output.class_logits.new_zeros(output.shape, dtype=torch.float32)
        proposals.index_add_(0, targets.image, (is_near | is_inside).float())
        return cheapest_matches(output, targets, self.coder, proposals.clamp(max=1), self.top, ~(is_near & is_inside))


def cheapest_matches(
    output: DenseOutput, targets: Targets, coder: BoxCoder, copies: Tensor, top: int, is_outside: Tensor | None = None
) -> Matches:
    """Does SimOTA's choice. `copies` [B, N] says how often each prediction is a candidate; `is_outside` is [T, N]."""
    image = targets.image
    own_copies = copies[image] * _has_size(targets)[:, None]  # [T, N]
    overlap = overlaps_with_own_image(coder.decode(output.box_logits.float(), output.priors), targets) * (
        own_copies > 0
    )

    # The cross-entropy against a one-hot class is that against no class at all, with one term exchanged.
    probability = SigmoidReadout().scores(output.objectness_logits, output.class_logits).sqrt().clamp(1e-12, 1 - 1e-6)
    own = probability.transpose(1, 2)[image, targets.labels]  # [T, N]
    cost = -(-probability).log1p().sum(dim=2)[image] + (-own).log1p() - own.log() - 3 * (overlap + 1e-8).log()
    cost = cost.double() if is_outside is None else cost.double() + _OUTSIDE * is_outside  # fp32 would round it away
    cost = cost.masked_fill(own_copies == 0, torch.inf).nan_to_num(torch.inf, torch.inf)

    top = min(top, cost.shape[1])
    best_overlaps, places = overlap.topk(top)
    k = (best_overlaps * _within(own_copies.gather(1, places), top)).sum(dim=1, keepdim=True).floor().clamp(min=1)
    prediction = cost.topk(top, largest=False).indices  # [T, top]
    is_taken = _within(own_copies.gather(1, prediction), k) > 0

    # A prediction that several take goes to the cheapest of all its image's targets.
    target, every = (torch.arange(size, device=image.device) for size in cost.shape)
    cheapest = first_of_the_highest(-cost, target[:, None], image[:, None] * len(every) + every, copies.numel())
    return one_target_each(output, targets, prediction, is_taken, cheapest)


def _within(copies: Tensor, limit: Tensor | int) -> Tensor:
    """Counts how many of each entry's [T, top] copies are among the first `limit` of its row."""
    return (limit - (copies.cumsum(dim=1) - copies)).clamp(min=0).minimum(copies)


def _has_size(targets: Targets) -> Tensor:
    return (sizes(targets.boxes) > 0).all(dim=1)
