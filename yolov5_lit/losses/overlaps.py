"""Helpers for the parts of a loss that look at all predicted boxes, which YOLOv5's own parts never do."""

import torch
from torch import Tensor

from yolov5_lit.ops.iou import EPSILON
from yolov5_lit.structures import DenseOutput, Matches, Targets


def overlaps_with_own_image(boxes: Tensor, targets: Targets) -> Tensor:
    """Gives the [T, N] IoU of each target with the [B, N, 4] boxes of its image."""
    # The four sides are kept apart, since a last axis of length 4 is slow.
    x1, y1, x2, y2 = (side[targets.image] for side in boxes.unbind(2))
    left, top, right, bottom = targets.boxes[..., None].unbind(1)
    shared = (x2.minimum(right) - x1.maximum(left)).clamp_(min=0) * (y2.minimum(bottom) - y1.maximum(top)).clamp_(min=0)
    return shared / ((x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared + EPSILON)


def levels_of(output: DenseOutput, prediction: Tensor) -> Tensor:
    """Gives the level on which each of some predictions lies."""
    return sum(((prediction >= grid.start).long() for grid in output.grids[1:]), torch.zeros_like(prediction))


def first_of_the_highest(values: Tensor, ids: Tensor, groups: Tensor, count: int) -> Tensor:
    """Gives for each of `count` groups the id of its highest value, and on a tie the lowest such id.

    The three tensors broadcast against each other. An empty group gets 0.
    """
    values, ids, groups = (each.flatten() for each in torch.broadcast_tensors(values, ids, groups))
    highest = values.new_zeros(count).scatter_reduce(0, groups, values, "amax", include_self=False)
    ids = torch.where(values == highest[groups], ids, torch.iinfo(ids.dtype).max)
    return ids.new_zeros(count).scatter_reduce(0, groups, ids, "amin", include_self=False)


def one_target_each(
    output: DenseOutput, targets: Targets, picked: Tensor, is_taken: Tensor, preferred: Tensor
) -> Matches:
    """Lists each prediction once that any target has taken. `picked` and `is_taken` are [T, top].

    A prediction that several targets take goes to the one that the [B * N] `preferred` names for it.
    """
    target = torch.arange(len(picked), device=picked.device)[:, None].expand_as(picked).flatten()
    prediction, is_taken = picked.flatten(), is_taken.flatten()
    rows = targets.image[target] * output.shape[1] + prediction
    takers = torch.zeros_like(preferred).index_add(0, rows, is_taken.long())
    first_taker = first_of_the_highest(is_taken.float(), target, rows, len(preferred))
    winner = torch.where(takers[rows] > 1, preferred[rows], target)
    return Matches(
        prediction, winner, levels_of(output, prediction), (is_taken & (first_taker[rows] == target)).float()
    )
