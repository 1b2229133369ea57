"""Average precision from ranked hits, and its bootstrap interval over images."""

import numpy as np

from yolov5_lit.evaluation.matching import Matching, Outcome, positions_by

RECALLS = np.linspace(0, 1, 101)
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_MAX_WEIGHTS = 10_000_000  # resamples times detections held at once


def average_precision(hit: np.ndarray, objects: int) -> float:
    """COCO's AP of one class. `hit` [K] says which of its detections, best first, are right."""
    return float(precision_curve(hit, objects).mean())


def precision_curve(hit: np.ndarray, objects: int) -> np.ndarray:
    """[101] the best precision at each of `RECALLS` or beyond; 0 past the highest recall."""
    claimed = np.flatnonzero(hit) + 1
    best, reached = _steps(np.arange(1, len(claimed) + 1), claimed, np.array(objects))
    curve = np.zeros(len(RECALLS))
    curve[: reached.sum()] = best.repeat(reached)
    return curve


def _steps(found: np.ndarray, claimed: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The precision-recall curve as a step for each of H hits: its height, and how many of `RECALLS` it spans.

    `found` and `claimed` [..., H] count the hits and the detections up to each hit; `objects` is [..., 1].
    """
    precision = found / np.maximum(claimed, 1)
    best_from_here = np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]
    reached = np.searchsorted(RECALLS, found / np.maximum(objects, 1), side="right")
    return best_from_here, np.diff(reached, axis=-1, prepend=0)


def bootstrap_interval(matching: Matching, resamples: int, seed: int = 0) -> tuple[float, float] | None:
    """A 95% interval of AP, from drawing the images again with replacement."""
    if not resamples or not matching.object_counts.any():
        return None
    images = len(matching.truth.sizes)
    draws = np.random.default_rng(seed).multinomial(images, np.full(images, 1 / images), resamples)
    scores = weighted_map(matching, np.vstack([np.ones(images), draws]))
    estimate, resampled = scores[0], scores[1:][~np.isnan(scores[1:])]
    if not len(resampled):
        return None
    # A resample has fewer distinct objects, which raises the AP of rare classes. So only its spread is used.
    low, middle, high = np.quantile(resampled, [0.025, 0.5, 0.975])
    return max(float(estimate + low - middle), 0.0), min(float(estimate + high - middle), 1.0)


def weighted_map(matching: Matching, weights: np.ndarray) -> np.ndarray:
    """[R] AP when image i counts `weights[r, i]` times; NaN where no object is left. Nothing is matched again."""
    truth = matching.truth
    weights = weights.astype(np.int32)
    outcomes = [matching.outcome_at(iou) for iou in IOU_THRESHOLDS]
    total, classes = np.zeros(len(weights)), np.zeros(len(weights))
    object_images = truth.image[~truth.crowd]
    objects_by_class = positions_by(truth.labels[~truth.crowd], len(truth.names))
    for detections, objects in zip(matching.by_class, objects_by_class, strict=True):
        if not len(objects):
            continue
        own_outcomes = [Outcome(outcome.matched[detections], outcome.ignored[detections]) for outcome in outcomes]
        step = max(_MAX_WEIGHTS // max(len(detections), 1), 1)
        for chunk in (slice(start, start + step) for start in range(0, len(weights), step)):
            counts = weights[chunk, object_images[objects]].sum(1, keepdims=True)
            total[chunk] += _weighted_ap(own_outcomes, weights[chunk, matching.image[detections]], counts)
            classes[chunk] += counts[:, 0] > 0
    return total / np.where(classes > 0, classes, np.nan)


def _weighted_ap(outcomes: list[Outcome], weights: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """[R] one class's AP over the IoU thresholds, for its detections' `weights` [R, K] and `objects` [R, 1]."""
    running = weights.cumsum(1, dtype=np.int32)  # the only pass over all detections; hits and ignored ones are few
    total = np.zeros(len(weights))
    for outcome in outcomes:
        marked = np.flatnonzero(~outcome.wrong)
        hit = outcome.hit[marked]
        ignored = (weights[:, marked] * ~hit).cumsum(1)
        best, reached = _steps(weights[:, marked[hit]].cumsum(1), (running[:, marked] - ignored)[:, hit], objects)
        total += (best * reached).sum(1)
    return total / (len(outcomes) * len(RECALLS))
