"""The one score threshold at which precision, recall, the confusion matrix and the worst images are all taken."""

from typing import NamedTuple

import numpy as np

from yolov5_lit.evaluation.matching import MATCH_IOU, NONE, Matching

_MAX_CANDIDATES = 1000


class ScoreCurves(NamedTuple):
    """Each class's figures when detections below each of S thresholds are dropped; NaN for a class without objects."""

    thresholds: np.ndarray  # [S] rising
    precision: np.ndarray  # [C, S] 0 where the class has no detection left
    recall: np.ndarray  # [C, S]
    f1: np.ndarray  # [C, S]

    @property
    def best(self) -> int:
        """The position of the threshold with the best mean F1; of equals, the highest."""
        total = np.nansum(self.f1, axis=0)
        return int(np.flatnonzero(total == total.max())[-1])


def score_curves(matching: Matching) -> ScoreCurves:
    outcome = matching.outcome
    # F1 peaks at the score of a hit. The even steps are for drawing.
    candidates = matching.scores[outcome.hit]
    thresholds = np.union1d(candidates[:: len(candidates) // _MAX_CANDIDATES + 1], np.linspace(0, 1, 201))

    def reaching(mask: np.ndarray) -> np.ndarray:
        falling_scores = (matching.scores[detections[mask[detections]]] for detections in matching.by_class)
        return np.array([np.searchsorted(-scores, -thresholds, side="right") for scores in falling_scores])

    found, claimed = reaching(outcome.hit), reaching(~outcome.ignored)
    objects = np.where(matching.object_counts > 0, matching.object_counts, np.nan)[:, None]
    precision = np.where(np.isnan(objects), np.nan, found / np.maximum(claimed, 1))
    return ScoreCurves(thresholds, precision, found / objects, 2 * found / (claimed + objects))


def confusion_matrix(matching: Matching, score: float) -> np.ndarray:
    """[C + 1, C + 1] counts by true class (rows) and predicted class (columns); the last of each is the background.

    The diagonal holds exactly the hits that precision and recall count. Wrong detections then take what is left.
    """
    truth, background = matching.truth, len(matching.truth.names)
    wrong, unfound = _mistakes(matching, score)
    other = matching.other_class
    confused = other.where((other.iou >= MATCH_IOU) & wrong[other.detection] & unfound[other.object])
    objects = np.where(wrong, confused.assign(len(matching)), matching.outcome.matched)
    shown = (matching.scores >= score) & ~matching.outcome.ignored
    true_labels = np.where(objects == NONE, background, np.append(truth.labels, background)[objects])
    matrix = np.zeros((background + 1, background + 1), np.int64)
    np.add.at(matrix, (true_labels[shown], matching.labels[shown]), 1)
    matrix[:background, background] = matching.count_objects(matching.objects_without(objects[shown]))
    return matrix


def mistakes_per_image(matching: Matching, score: float) -> np.ndarray:
    """[I] wrong detections plus objects not found."""
    wrong, unfound = _mistakes(matching, score)
    images = np.concatenate([matching.image[wrong], matching.truth.image[unfound]])
    return np.bincount(images, minlength=len(matching.truth.sizes))


def _mistakes(matching: Matching, score: float) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the wrong detections [K] and of the objects not found [G]."""
    confident = matching.scores >= score
    return matching.outcome.wrong & confident, matching.objects_without(matching.outcome.matched[confident])
