"""Gathers everything that explains a model's mAP, for `metrics.json` and the plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from yolov5_lit.errors import require_range
from yolov5_lit.evaluation.coco import SIZES
from yolov5_lit.evaluation.error_types import ERROR_TYPES, TOP_DETECTION_TYPES, Errors, top_detection_shares
from yolov5_lit.evaluation.matching import MATCH_IOU, Matching
from yolov5_lit.evaluation.operating_point import (
    ConfidenceCurves,
    confidence_curves,
    confusion_matrix,
    mistakes_per_image,
)
from yolov5_lit.evaluation.precision import RECALLS, bootstrap_interval, precision_curve
from yolov5_lit.structures import GroundTruth


@dataclass(frozen=True)
class Analysis:
    """An error analysis over C classes and I images. The arrays hold NaN for a class without ground truth."""

    names: tuple[str, ...]
    object_counts: np.ndarray  # [C]
    precision_by_recall: np.ndarray  # [C, 101] at IoU 0.5
    curves: ConfidenceCurves
    confusion: csr_array  # [C + 1, C + 1] ground-truth class by predicted class, at the operating point
    image_mistakes: np.ndarray  # [I] at the operating point
    error_counts: np.ndarray  # [6] in the order of ERROR_TYPES
    lost_ap: np.ndarray  # [C, 6]
    lost_ap_by_size: dict[str, np.ndarray]  # [C, 6] each
    top_detections: np.ndarray  # [C, 5] in the order of TOP_DETECTION_TYPES
    map_interval: tuple[float, float] | None

    @property
    def confidence(self) -> float:
        """The operating point is the confidence threshold with the best mean F1."""
        return float(self.curves.thresholds[self.curves.best])

    @property
    def worst_images(self) -> list[int]:
        """The images' indices are ordered by their false positives plus false negatives, the most first."""
        return np.argsort(-self.image_mistakes, kind="stable").tolist()

    def summary(self) -> dict[str, Any]:
        """Returns the analysis as plain data for JSON. An undefined metric is None."""
        curves = self.curves
        metrics = ("precision", "recall", "f1")
        at_best = np.column_stack([curve[:, curves.best] for curve in (curves.precision, curves.recall, curves.f1)])
        return {
            "map_interval": self.map_interval and list(self.map_interval),
            "operating_point": {
                "score": self.confidence,
                "iou": MATCH_IOU,
                **_named(metrics, mean_over_classes(at_best)),
                "per_class": self._by_class(metrics, at_best),
            },
            "errors": _named(ERROR_TYPES, mean_over_classes(self.lost_ap)),
            "error_counts": dict(zip(ERROR_TYPES, self.error_counts.tolist(), strict=True)),
            "errors_by_class": self._by_class(ERROR_TYPES, self.lost_ap),
            "errors_by_size": {
                size: _named(ERROR_TYPES, mean_over_classes(lost)) for size, lost in self.lost_ap_by_size.items()
            },
            "top_detections": _named(TOP_DETECTION_TYPES, mean_over_classes(self.top_detections)),
        }

    def _by_class(self, keys: Sequence[str], table: np.ndarray) -> dict[str, dict[str, float | None]]:
        return {name: _named(keys, row) for name, row in zip(self.names, table, strict=True)}


def analyse(
    truth: GroundTruth,
    rows: np.ndarray,
    max_detections: int = 100,
    bootstrap: int = 200,
    groups: Sequence[Sequence[str]] = (),
) -> Analysis:
    """Explains `coco_scores(truth, rows, max_detections)`.

    `bootstrap` is the number of resamples, 0 for no interval. `groups` are lists of names of similar classes.
    """
    require_range("max_detections", max_detections, 1)
    require_range("bootstrap", bootstrap, 0)
    matching = Matching(truth, rows, max_detections)
    errors = Errors(matching)
    curves = confidence_curves(matching)
    confidence = float(curves.thresholds[curves.best])
    return Analysis(
        names=truth.names,
        object_counts=matching.object_counts,
        precision_by_recall=_precision_by_recall(matching),
        curves=curves,
        confusion=confusion_matrix(matching, confidence),
        image_mistakes=mistakes_per_image(matching, confidence),
        error_counts=errors.counts(),
        lost_ap=errors.lost_ap(),
        lost_ap_by_size={size: errors.lost_ap(size) for size in SIZES},
        top_detections=top_detection_shares(matching, groups),
        map_interval=bootstrap_interval(matching, bootstrap),
    )


def mean_over_classes(table: np.ndarray) -> np.ndarray:
    """Averages [C, N] into [N], without the classes that are NaN. The result is NaN if all are."""
    defined = table[~np.isnan(table).any(1)]
    return defined.mean(0) if len(defined) else np.full(table.shape[1], np.nan)


def _precision_by_recall(matching: Matching) -> np.ndarray:
    hit, ignored = matching.outcome.hit, matching.outcome.ignored
    table = np.full((len(matching.by_class), len(RECALLS)), np.nan)
    for label in np.flatnonzero(matching.object_counts):
        detections = matching.by_class[label]
        table[label] = precision_curve(hit[detections[~ignored[detections]]], matching.object_counts[label])
    return table


def _named(keys: Sequence[str], values: np.ndarray) -> dict[str, float | None]:
    return {key: None if np.isnan(value) else float(value) for key, value in zip(keys, values, strict=True)}
