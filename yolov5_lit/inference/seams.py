"""Merges the detections of overlapping tiles, so that each object has one box.

Plain NMS cannot do that: the two halves of a cut object hardly overlap each other, and a piece hardly overlaps the
whole. So boxes are compared only within the part of the image that their tiles can see. There, two views of one object
agree, while two neighbours do not, even if they touch. Boxes of one tile are never compared, because the model's own
post-processor has already decided between them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolov5_lit.ops.boxes import area, centres, sizes
from yolov5_lit.ops.iou import iou
from yolov5_lit.ops.nms import NMS
from yolov5_lit.structures import Detections

PIECES_IOU = 0.5  # Two pieces are of one object if they agree this well where their tiles overlap.
CLOSE_IOU = 0.7  # Boxes that agree this well are one object, even if two tiles gave it different classes.
NOTABLE_IOU = 0.05  # A box that fills less of a larger one cannot be what the network mistook for it.
INSIDE = 0.7  # A piece with this fraction of its area inside a better box of its class is a part of that object.
# When boxes compete, their confidences count with these weights, so that the best view of an object usually wins.
COARSE_WEIGHT, CUT_WEIGHT = 0.8, 0.2
_BOXES_AT_A_TIME = 256


class Sightings(NamedTuple):
    """K detections from all tiles, in the image's pixels."""

    boxes: Tensor  # [K, 4]
    scores: Tensor  # [K] confidences
    labels: Tensor  # [K]
    views: Tensor  # [K, 4] the part of the image that the box was found in
    tiles: Tensor  # [K] the number of that tile
    levels: Tensor  # [K] that tile's level in the pyramid, 0 for the finest
    is_cut: Tensor  # [K] whether the box ends at a seam, and so is only a piece of its object

    def at(self, index: Tensor) -> "Sightings":
        return Sightings(*(values[index] for values in self))


def merge_across_seams(found: Sightings, nms: NMS) -> Detections:
    """Gives one box for each object, the most confident first."""
    found = _check_coarse_boxes(found)
    joined = _join_pieces(found.at(found.is_cut))
    found = Sightings(*map(torch.cat, zip(found.at(~found.is_cut), joined, strict=True)))
    found = _drop_duplicates(found, nms)
    return Detections(found.boxes, found.scores, found.labels)[found.scores.argsort(descending=True, stable=True)]


def _check_coarse_boxes(found: Sightings) -> Sightings:
    """Drops the boxes of coarser levels that are cut, or that are probably a small object seen badly.

    A network that sees an object smaller than it was trained on often puts a much too large box around it. So a box
    around a more confident detection of a finer level must be confirmed: the next finer level must have seen its
    object, whole or in part. It is then no more confident than that sighting.
    """
    doubt, support = torch.zeros(2, len(found.scores))
    for first, second in _nearby_pairs(found, (found.levels > 0) & ~found.is_cut):
        coarse, fine = found.at(first), found.at(second)
        holds = ~fine.is_cut & (_inside(fine.boxes, coarse.boxes) > 0.5) & (iou(coarse.boxes, fine.boxes) > NOTABLE_IOU)
        agrees = (coarse.labels == fine.labels) & (iou(_clipped(coarse.boxes, fine.views), fine.boxes) > CLOSE_IOU)
        doubt.scatter_reduce_(0, first, fine.scores * ((fine.levels < coarse.levels) & holds), "amax")
        support.scatter_reduce_(0, first, fine.scores * ((fine.levels == coarse.levels - 1) & agrees), "amax")
    scores = torch.where(doubt > found.scores, found.scores.minimum(support), found.scores)
    return found._replace(scores=scores).at((found.levels == 0) | ~found.is_cut & (scores > 0))


def _join_pieces(pieces: Sightings) -> Sightings:
    """Replaces the pieces of each object by the box around them, with the confidence of the best one."""
    pieces = pieces.at(pieces.scores.argsort(descending=True, stable=True))
    links = set()
    for first, second in _nearby_pairs(pieces):
        a, b = pieces.at(first), pieces.at(second)
        agree = (a.labels == b.labels) & (iou(_clipped(a.boxes, b.views), _clipped(b.boxes, a.views)) > PIECES_IOU)
        links |= set(zip(first.maximum(second)[agree].tolist(), first.minimum(second)[agree].tolist(), strict=True))

    # Confident pieces are joined first. An object has at most one piece in a tile, which keeps neighbours apart.
    group_of = list(range(len(pieces.boxes)))  # A group has the number of its most confident piece.
    members = [{tile: piece} for piece, tile in enumerate(pieces.tiles.tolist())]
    for link in sorted(links):
        better, worse = sorted(group_of[piece] for piece in link)
        if members[better].keys().isdisjoint(members[worse]):
            members[better] |= members[worse]
            for piece in members[worse].values():
                group_of[piece] = better

    groups = torch.tensor(group_of, dtype=torch.long)
    joined = pieces._replace(boxes=_around(pieces.boxes, groups), views=_around(pieces.views, groups))
    return joined.at(groups.unique())


def _drop_duplicates(found: Sightings, nms: NMS) -> Sightings:
    """Works like greedy NMS: each box that is kept removes the worse sightings of its object in other tiles."""
    weights = torch.where(found.is_cut, CUT_WEIGHT, torch.where(found.levels > 0, COARSE_WEIGHT, 1.0))
    found = found.at((found.scores * weights).argsort(descending=True, stable=True))
    is_kept = np.ones(len(found.boxes), bool)
    for first, second in _nearby_pairs(found):
        first, second = first[first < second], second[first < second]
        better, worse = found.at(first), found.at(second)
        overlap = iou(_clipped(better.boxes, worse.views), worse.boxes)
        are_rivals = (better.labels == worse.labels) | nms.agnostic
        is_same = are_rivals & (
            (overlap > nms.threshold) | worse.is_cut & (_inside(worse.boxes, better.boxes) > INSIDE)
        )
        # A piece is easily taken for another class, so less agreement is asked of it.
        is_same |= overlap > torch.where(worse.is_cut, PIECES_IOU, CLOSE_IOU)
        for winner, loser in zip(first[is_same].tolist(), second[is_same].tolist(), strict=True):
            if is_kept[winner]:
                is_kept[loser] = False
    return found.at(torch.from_numpy(is_kept))


def _nearby_pairs(found: Sightings, is_first: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the indices of boxes from different tiles whose centres are no farther apart than the first one is long.

    The pairs come in the order of their first box, which the [K] mask `is_first` can restrict. A k-d tree finds them
    without comparing every box with every other.
    """
    from scipy.spatial import KDTree  # Only tiled prediction has to wait for this import.

    points, reach = centres(found.boxes).numpy(), sizes(found.boxes).amax(dim=1).numpy()
    tree = KDTree(points)
    indices = np.arange(len(points)) if is_first is None else np.flatnonzero(is_first.numpy())
    for start in range(0, len(indices), _BOXES_AT_A_TIME):
        some = indices[start : start + _BOXES_AT_A_TIME]
        nearby = tree.query_ball_point(points[some], reach[some], p=np.inf)
        first = torch.from_numpy(some.repeat([len(each) for each in nearby]))
        second = torch.from_numpy(np.concatenate(nearby))
        differ = found.tiles[first] != found.tiles[second]
        yield first[differ], second[differ]


def _inside(boxes: Tensor, regions: Tensor) -> Tensor:
    """Gives the fraction of each of the [K, 4] boxes that lies in its region."""
    return area(sizes(_clipped(boxes, regions))) / area(sizes(boxes))


def _clipped(boxes: Tensor, regions: Tensor) -> Tensor:
    """Gives the part of each of the [K, 4] boxes that lies in its region."""
    return boxes.clamp(regions[:, :2].tile(2), regions[:, 2:].tile(2))


def _around(boxes: Tensor, groups: Tensor) -> Tensor:
    """Puts the smallest box around each group into the row that has the group's number."""
    low, high, rows = boxes[:, :2], boxes[:, 2:], groups[:, None].expand(-1, 2)
    return torch.cat([low.scatter_reduce(0, rows, low, "amin"), high.scatter_reduce(0, rows, high, "amax")], dim=1)
