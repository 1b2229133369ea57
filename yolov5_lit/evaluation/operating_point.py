"""Finds the confidence threshold at which precision, recall, the confusion matrix and the worst images are taken."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from yolov5_lit.evaluation.matching import MATCH_IOU, NONE, Matching

_MAX_CANDIDATES = 1000


class ConfidenceCurves(NamedTuple):
    """Each class's metrics at S confidence thresholds. They are NaN for a class without ground truth."""

    thresholds: np.ndarray  # [S] rising
    precision: np.ndarray  # [C, S] 0 where the class has no detection left
    recall: np.ndarray  # [C, S]
    f1: np.ndarray  # [C, S]

    @property
    def best(self) -> int:
        """This is the position of the threshold with the best mean F1, or of the highest one if several tie."""
        total = np.nansum(self.f1, axis=0)
        return int(np.flatnonzero(total == total.max())[-1])


def confidence_curves(matching: Matching) -> ConfidenceCurves:
    outcome = matching.outcome
    # F1 peaks at the confidence of a true positive. The even steps are for drawing.
    candidates = matching.scores[outcome.hit]
    thresholds = np.union1d(candidates[:: len(candidates) // _MAX_CANDIDATES + 1], np.linspace(0, 1, 201))

    def reaching(mask: np.ndarray) -> np.ndarray:
        descending = (matching.scores[detections[mask[detections]]] for detections in matching.by_class)
        return np.array([np.searchsorted(-scores, -thresholds, side="right") for scores in descending])

    found, predicted = reaching(outcome.hit), reaching(~outcome.ignored)
    objects = np.where(matching.object_counts > 0, matching.object_counts, np.nan)[:, None]
    precision = np.where(np.isnan(objects), np.nan, found / np.maximum(predicted, 1))
    return ConfidenceCurves(thresholds, precision, found / objects, 2 * found / (predicted + objects))


def confusion_matrix(matching: Matching, confidence: float) -> csr_array:
    """Returns [C + 1, C + 1] counts by ground-truth class (rows) and predicted class. The last is the background.

    The diagonal holds exactly the true positives that precision and recall count. False positives are then matched
    with the objects that are left. The matrix is sparse, since a dataset may have thousands of classes.
    """
    truth, background = matching.truth, len(matching.truth.names)
    wrong, unfound = _mistakes(matching, confidence)
    other = matching.other_class
    confused = other.where((other.iou >= MATCH_IOU) & wrong[other.detection] & unfound[other.object])
    objects = np.where(wrong, confused.assign(len(matching)), matching.outcome.matched)
    shown = (matching.scores >= confidence) & ~matching.outcome.ignored
    true_labels = np.where(objects == NONE, background, np.append(truth.labels, background)[objects])
    left = truth.labels[matching.objects_without(objects[shown])]
    rows = np.append(true_labels[shown], left)
    columns = np.append(matching.labels[shown], np.full(len(left), background))
    # Entries for the same cell are added up.
    return csr_array((np.ones(len(rows), np.int64), (rows, columns)), (background + 1, background + 1))


def mistakes_per_image(matching: Matching, confidence: float) -> np.ndarray:
    """Returns [I] the number of false positives plus false negatives in each image."""
    wrong, unfound = _mistakes(matching, confidence)
    images = np.concatenate([matching.image[wrong], matching.truth.image[unfound]])
    return np.bincount(images, minlength=len(matching.truth.sizes))


def _mistakes(matching: Matching, confidence: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns masks of the false positives [K] and of the ground-truth objects that were not found [G]."""
    confident = matching.scores >= confidence
    return matching.outcome.wrong & confident, matching.objects_without(matching.outcome.matched[confident])
