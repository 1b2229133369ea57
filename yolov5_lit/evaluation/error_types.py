"""Explains wrong detections by the mAP@0.5 lost to each of TIDE's six error types, and by the YOLOv1 paper's chart."""

from collections.abc import Sequence

import numpy as np

from yolov5_lit.errors import UserError, did_you_mean
from yolov5_lit.evaluation.coco import SIZES, corner_and_size
from yolov5_lit.evaluation.matching import MATCH_IOU, NONE, Matching, positions_by
from yolov5_lit.evaluation.precision import average_precision

ERROR_TYPES = ("class", "localisation", "both", "duplicate", "background", "missed")
TOP_DETECTION_TYPES = ("correct", "localisation", "similar", "other", "background")
_CLASS, _LOCALISATION, _BOTH, _DUPLICATE, _BACKGROUND, _MISSED = range(len(ERROR_TYPES))


class Errors:
    """Gives each wrong detection a type, and measures what fixing one type alone would gain."""

    def __init__(self, matching: Matching) -> None:
        self.matching = matching
        own, other = matching.own_class, matching.other_class
        near_own, near_other = own.nearest(len(matching)), other.nearest(len(matching))
        on_own = own.where(own.iou >= MATCH_IOU).nearest(len(matching)) != NONE
        on_other = other.where(other.iou >= MATCH_IOU).nearest(len(matching)) != NONE
        # The first condition that holds decides.
        self.types = np.select(  # [K] index into ERROR_TYPES, or NONE
            [~matching.outcome.wrong, (near_own != NONE) & ~on_own, on_other, on_own, near_other != NONE],
            [NONE, _LOCALISATION, _CLASS, _DUPLICATE, _BOTH],
            _BACKGROUND,
        )
        self.aimed_at = np.select(  # [K] the object that a detection is about, or NONE
            [self.types == _CLASS, np.isin(self.types, (_LOCALISATION, _DUPLICATE))],
            [near_other, near_own],
            matching.outcome.matched,
        )
        # Of the near misses on an object that nothing found, only the best can be fixed into a hit.
        near_misses = np.flatnonzero(np.isin(self.types, (_CLASS, _LOCALISATION)))
        objects, best = np.unique(self.aimed_at[near_misses], return_index=True)
        self.fixable = np.isin(np.arange(len(matching)), near_misses[best[matching.unfound[objects]]])  # [K]
        self.missed = matching.unfound & matching.objects_without(objects)  # [G]

    def counts(self) -> np.ndarray:
        """Returns [6] the number of errors of each type."""
        return np.append(np.bincount(self.types[self.types != NONE], minlength=_MISSED), self.missed.sum())

    def lost_ap(self, size: str | None = None) -> np.ndarray:
        """Returns [C, 6] the AP@0.5 that each class loses to each type, or NaN if it has no ground truth of `size`."""
        matching = self.matching
        detections, objects = ~matching.outcome.ignored, ~matching.truth.crowd
        if size is not None:
            low, high = SIZES[size]
            areas = corner_and_size(matching.boxes)[:, 2:].prod(1)
            aimed = self.aimed_at != NONE
            areas[aimed] = matching.truth.areas[self.aimed_at[aimed]]
            detections &= (low <= areas) & (areas < high)
            objects &= (low <= matching.truth.areas) & (matching.truth.areas < high)
        before = self._ap_after_fixing(None, detections, objects)
        after = np.column_stack([self._ap_after_fixing(type_, detections, objects) for type_ in range(_MISSED + 1)])
        return np.where(matching.count_objects(objects)[:, None] > 0, after - before[:, None], np.nan)

    def _ap_after_fixing(self, type_: int | None, detections: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """Returns [C] the AP@0.5 once each error of a type has become a true positive or, if it cannot, is dropped.

        Only what the masks `detections` [K] and `objects` [G] select is counted.
        """
        matching = self.matching
        chosen = self.types == type_ if type_ is not None else np.zeros(len(matching), bool)
        fixed = chosen & self.fixable
        kept = detections & (fixed | ~chosen)
        hit = (matching.outcome.hit | fixed)[kept]
        labels = matching.labels.copy()
        labels[fixed] = matching.truth.labels[self.aimed_at[fixed]]
        counts = matching.count_objects(objects & ~self.missed if type_ == _MISSED else objects)
        by_class = zip(positions_by(labels[kept], len(counts)), counts, strict=True)
        return np.array([average_precision(hit[positions], count) if count else 0.0 for positions, count in by_class])


def top_detection_shares(matching: Matching, groups: Sequence[Sequence[str]]) -> np.ndarray:
    """Returns [C, 5] the types' shares of each class's N most confident detections, where N counts its ground truth.

    Classes that share one of `groups` are similar. A duplicate counts as badly localised.
    """
    other = matching.other_class
    members = _members(matching.truth.names, groups)
    predicted, true = members[matching.labels[other.detection]], members[matching.truth.labels[other.object]]
    on_similar = other.where((predicted & true).any(axis=1))
    touches = [pairs.nearest(len(matching)) != NONE for pairs in (matching.own_class, on_similar, other)]
    types = np.argmax(
        [matching.outcome.hit, *touches, np.ones(len(matching), bool)], axis=0
    )  # The first that holds decides.
    shares = np.full((len(matching.by_class), len(TOP_DETECTION_TYPES)), np.nan)
    for label, detections in enumerate(matching.by_class):
        top = detections[~matching.outcome.ignored[detections]][: matching.object_counts[label]]
        if len(top):
            shares[label] = np.bincount(types[top], minlength=len(TOP_DETECTION_TYPES)) / len(top)
    return shares


def _members(names: Sequence[str], groups: Sequence[Sequence[str]]) -> np.ndarray:
    """Returns [C, groups] whether a class is in a group."""
    members = np.zeros((len(names), len(groups)), bool)
    for index, group in enumerate(groups):
        for name in group:
            if name not in names:
                raise UserError(f"The class group names '{name}', which is not a class.{did_you_mean(name, names)}")
        members[:, index] = np.isin(names, list(group))
    return members
