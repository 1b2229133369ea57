"""Assigners that look at what the network predicts now, and not only at its anchors. No gradient flows through them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from yolov5_lit.errors import require_choice, require_range
from yolov5_lit.losses.assigners import AnchorAssigner, rows_of
from yolov5_lit.ops.boxes import centres, sizes
from yolov5_lit.ops.coders import BoxCoder
from yolov5_lit.ops.iou import EPSILON, iou
from yolov5_lit.ops.readouts import SoftmaxReadout
from yolov5_lit.structures import DenseOutput, Matches, Targets

_OUTSIDE = 1e5  # the cost of a pair that the geometry does not allow


def _levels(output: DenseOutput, prediction: Tensor) -> Tensor:
    return sum(((prediction >= grid.start).long() for grid in output.grids[1:]), torch.zeros_like(prediction))


def _has_size(targets: Targets) -> Tensor:
    return (sizes(targets.boxes) > 0).all(dim=1)


@dataclass(frozen=True)
class ResponsibleAssigner:
    """YOLOv1: a cell keeps its first target, and the cell's box that overlaps it most answers for it."""

    coder: BoxCoder

    @torch.no_grad()
    def __call__(self, output: DenseOutput, targets: Targets) -> Matches:
        (grid,), (width, height) = output.grids, output.image_size
        column, row = (centres(targets.boxes) / grid.stride).long().unbind(1)
        cell = row.clamp(0, grid.rows - 1) * grid.columns + column.clamp(0, grid.columns - 1)
        slots = cell[:, None] * grid.anchors + torch.arange(grid.anchors, device=cell.device)  # [T, boxes]
        boxes = self.coder.decode(output.logits[targets.image[:, None], slots, :4], output.priors.at(slots))
        true = targets.boxes[:, None]
        overlap = iou(boxes, true)
        distance = ((centres(boxes) - centres(true)).square() + (sizes(boxes) - sizes(true)).square()).sum(dim=-1)
        best = torch.where(overlap.amax(dim=1) > 0, overlap.argmax(dim=1), distance.argmin(dim=1))

        target, place = torch.arange(len(cell), device=cell.device), targets.image * grid.stop + cell
        widths, heights = sizes(targets.boxes).unbind(1)
        is_large = (widths >= 0.005 * width) & (heights >= 0.005 * height)
        first = target.new_full((len(output.logits) * grid.stop,), len(cell))
        first = first.scatter_reduce(0, place, torch.where(is_large, target, len(cell)), "amin")
        return Matches(slots[target, best], target, torch.zeros_like(target), (first[place] == target).float())


@dataclass(frozen=True)
class SimOTA:
    """YOLOX: a target takes its k cheapest candidates, where k is how much its best candidates overlap it in all.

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
        proposals = output.logits.new_zeros(output.logits.shape[:2], dtype=torch.float32)
        proposals.index_add_(0, targets.image, (is_near | is_inside).float())
        return _cheapest(output, targets, self.coder, proposals.clamp(max=1), self.top, ~(is_near & is_inside))


@dataclass(frozen=True)
class AnchorOTA:
    """YOLOv7: SimOTA's choice, among the predictions that YOLOv5's rule proposes for any target of the image."""

    coder: BoxCoder
    anchor_t: float
    top: int = 10
    neighbours: bool | str = True

    @torch.no_grad()
    def __call__(self, output: DenseOutput, targets: Targets) -> Matches:
        proposed = AnchorAssigner(self.anchor_t, neighbours=self.neighbours)(output, targets)
        copies = proposed.weight.new_zeros(output.logits.shape[:2])
        copies.view(-1).index_add_(0, rows_of(proposed, output, targets), proposed.weight)
        return _cheapest(output, targets, self.coder, copies, self.top)


def _cheapest(
    output: DenseOutput, targets: Targets, coder: BoxCoder, copies: Tensor, top: int, is_outside: Tensor | None = None
) -> Matches:
    """`copies` [B, N] says how often each prediction is a candidate in its image; `is_outside` is [T, N]."""
    logits, image, count = output.logits.float(), targets.image, len(targets.image)
    own_copies = copies[image] * _has_size(targets)[:, None]  # [T, N]
    overlap = overlaps_with_own_image(coder.decode(logits[..., :4], output.priors), targets) * (own_copies > 0)

    # The cross-entropy against a one-hot class is that against no class at all, with one term exchanged.
    probability = (logits[..., 4:5].sigmoid() * logits[..., 5:].sigmoid()).sqrt().clamp(1e-12, 1 - 1e-6)
    own = probability.transpose(1, 2)[image, targets.labels]  # [T, N]
    cost = -(-probability).log1p().sum(dim=2)[image] + (-own).log1p() - own.log() - 3 * (overlap + 1e-8).log()
    cost = cost.double() if is_outside is None else cost.double() + _OUTSIDE * is_outside  # fp32 would round it away
    cost = cost.masked_fill(own_copies == 0, torch.inf).nan_to_num(torch.inf, torch.inf)

    top = min(top, cost.shape[1])
    best_overlaps, places = overlap.topk(top)
    k = (best_overlaps * _within(own_copies.gather(1, places), top)).sum(dim=1, keepdim=True).floor().clamp(min=1)
    prediction = cost.topk(top, largest=False).indices  # [T, top]
    is_taken = _within(own_copies.gather(1, prediction), k) > 0

    # A prediction that several take goes to the cheapest of all its image's targets, and is listed once.
    target = torch.arange(count, device=image.device)[:, None]
    images = image[:, None].expand_as(cost)
    lowest = torch.full_like(copies, torch.inf, dtype=cost.dtype).scatter_reduce(0, images, cost, "amin")
    nobody = torch.full_like(copies, count, dtype=torch.long)
    cheapest = nobody.scatter_reduce(0, images, torch.where(cost == lowest[image], target, count), "amin").flatten()
    rows, target = (image[:, None] * cost.shape[1] + prediction).flatten(), target.expand_as(prediction).flatten()
    is_taken, prediction = is_taken.flatten(), prediction.flatten()
    takers = torch.zeros_like(cheapest).index_add(0, rows, is_taken.long())
    first_taker = nobody.flatten().scatter_reduce(0, rows, torch.where(is_taken, target, count), "amin")
    winner = torch.where(takers[rows] > 1, cheapest[rows], target)
    return Matches(prediction, winner, _levels(output, prediction), (is_taken & (first_taker[rows] == target)).float())


def _within(copies: Tensor, limit: Tensor | int) -> Tensor:
    """[T, top] how many of each entry's copies are among the first `limit` of its row."""
    return (limit - (copies.cumsum(dim=1) - copies)).clamp(min=0).minimum(copies)


def overlaps_with_own_image(boxes: Tensor, targets: Targets) -> Tensor:
    """[T, N] the IoU of each target with the [B, N, 4] boxes of its image. Side by side: a last axis of 4 is slow."""
    x1, y1, x2, y2 = (side[targets.image] for side in boxes.unbind(2))
    left, top, right, bottom = targets.boxes[..., None].unbind(1)
    shared = (x2.minimum(right) - x1.maximum(left)).clamp_(min=0) * (y2.minimum(bottom) - y1.maximum(top)).clamp_(min=0)
    return shared / ((x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared + EPSILON)


@dataclass(frozen=True)
class JointAssigner:
    """YOLO9000: boxes as in YOLOv2. Where only an image's class is known, the surest prediction of it answers."""

    readout: SoftmaxReadout
    anchor_t: float

    @torch.no_grad()
    def __call__(self, output: DenseOutput, targets: Targets) -> Matches:
        boxed = AnchorAssigner(self.anchor_t, "best_iou", neighbours=False, exclusive=True)(output, targets)
        target = (targets.boxes[:, 2] < 0).nonzero().squeeze(1)  # a wait, but thousands of classes cost more
        scores = self.readout.scores(output.logits[targets.image[target]].float())
        prediction = scores[torch.arange(len(target)), :, targets.labels[target]].argmax(dim=1)
        unboxed = prediction, target, _levels(output, prediction), torch.ones_like(target, dtype=torch.float32)
        return Matches(*map(torch.cat, zip(boxed, unboxed, strict=True)))
