"""Computes COCO's mean average precision (mAP) and recall, as a function and as a torchmetrics `Metric`.

Detections are passed as `rows`, a float array [K, 7]. Its columns are the image's index, x1, y1, x2 and y2 in original
pixels, the confidence and the class index.
"""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor
from torchmetrics import Metric

from yolov5_lit.errors import require_range
from yolov5_lit.structures import Detections, GroundTruth

IMAGE, BOX, SCORE, LABEL = 0, slice(1, 5), 5, 6  # These are the columns of `rows`.
SIZES = {"small": (0.0, 32.0**2), "medium": (32.0**2, 96.0**2), "large": (96.0**2, 1e10)}  # areas in square pixels
COCO_MAX_DETECTIONS = 100  # The limit is for one class in one image.
_THRESHOLDS, _IOU_50, _IOU_75 = 10, 0, 5  # The IoU thresholds are 0.50, 0.55, ... 0.95, and these are two positions.
_CLASSES_AT_A_TIME = 256  # The library's tables take about 400 kB for each class.


def coco_scores(truth: GroundTruth, rows: np.ndarray, max_detections: int = COCO_MAX_DETECTIONS) -> dict[str, Any]:
    """Returns COCO's twelve metrics and each class's AP. An undefined metric is None.

    `max_detections` limits each class in each image, as in pycocotools.
    """
    require_range("max_detections", max_detections, 1)
    limits = [limit for limit in (1, 10, COCO_MAX_DETECTIONS) if limit < max_detections] + [max_detections]
    rows = finite_rows(rows)
    precision = np.full((_THRESHOLDS, len(truth.names), 1 + len(SIZES)), -1.0)  # [IoU, class, size], "all" first
    recall = np.full((*precision.shape, len(limits)), -1.0)  # [IoU, class, size, limit]
    present = np.unique(truth.labels)  # A class without ground truth has no metrics, whatever is detected.
    for start in range(0, len(present), _CLASSES_AT_A_TIME):
        labels = present[start : start + _CLASSES_AT_A_TIME]
        precision[:, labels], recall[:, labels] = _tables(truth, rows, labels, limits)
    return {
        "map": _mean(precision[..., 0]),
        "map50": _mean(precision[_IOU_50, ..., 0]),
        "map75": _mean(precision[_IOU_75, ..., 0]),
        **{f"map_{size}": _mean(precision[..., index]) for index, size in enumerate(SIZES, 1)},
        **{f"mar{limit}": _mean(recall[..., 0, index]) for index, limit in enumerate(limits)},
        **{f"mar_{size}": _mean(recall[..., index, -1]) for index, size in enumerate(SIZES, 1)},
        "per_class": {name: _mean(precision[:, label, 0]) for label, name in enumerate(truth.names)},
        "per_class_map50": {name: _mean(precision[_IOU_50, [label], 0]) for label, name in enumerate(truth.names)},
    }


def densest_image(truth: GroundTruth) -> int:
    """Returns the most ground-truth objects of one class in one image. A lower `max_detections` caps the recall."""
    groups = truth.image.astype(np.int64) * len(truth.names) + truth.labels
    return int(np.unique(groups[~truth.crowd], return_counts=True)[1].max(initial=0))


def select_objects(truth: GroundTruth, kept: np.ndarray) -> GroundTruth:
    """Returns the same images and classes, with only the objects that `kept` (a mask or indices) picks."""
    names, sizes, *columns = truth
    return GroundTruth(names, sizes, *(np.asarray(column)[kept] for column in columns))


def _tables(truth: GroundTruth, rows: np.ndarray, labels: np.ndarray, limits: list[int]) -> tuple[np.ndarray, ...]:
    """Returns the AP [IoU, class, size] and the recall [IoU, class, size, limit] of some classes, in rising order."""
    truth, rows = select_objects(truth, np.isin(truth.labels, labels)), rows[np.isin(rows[:, LABEL], labels)]
    evaluator = _evaluator(truth, rows)
    evaluator.params.max_dets = limits
    evaluator.evaluate()
    evaluator.accumulate()
    # The library's own summary prints, and assumes the limit of 100.
    tables = evaluator.eval
    assert tables is not None
    return tables["precision"][..., -1].mean(axis=1), tables["recall"]  # The mean is over 101 levels of recall.


def _evaluator(truth: GroundTruth, rows: np.ndarray) -> hotcoco.COCOeval:
    """Builds the evaluator. Ids are indices plus one, because COCO's tools take an id of 0 for "none"."""
    labels = np.union1d(truth.labels, rows[:, LABEL]).astype(np.int64)
    objects = hotcoco.COCO.from_arrays(
        [{"id": id_, "width": int(w), "height": int(h)} for id_, (w, h) in enumerate(truth.sizes.tolist(), 1)],
        [{"id": id_, "name": str(id_)} for id_ in (labels + 1).tolist()],
        truth.image.astype(np.int64) + 1,
        truth.labels.astype(np.int64) + 1,
        corner_and_size(truth.boxes),
        area=truth.areas.astype(np.float64),
        iscrowd=truth.crowd,
    )
    found = np.column_stack([rows[:, IMAGE] + 1, corner_and_size(rows[:, BOX]), rows[:, SCORE], rows[:, LABEL] + 1])
    return hotcoco.COCOeval(objects, objects.load_res(found), "bbox")


def finite_rows(rows: np.ndarray) -> np.ndarray:
    """Drops detections whose box or confidence is not finite, such as those of a diverged model."""
    return rows[np.isfinite(rows).all(1)].astype(np.float64)


def corner_and_size(boxes: np.ndarray) -> np.ndarray:
    """Converts [N, 4] boxes from xyxy to COCO's x, y, width, height."""
    boxes = boxes.astype(np.float64)
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _mean(values: np.ndarray) -> float | None:
    defined = values[values >= 0]  # COCO's tables hold -1 where there are no such objects
    return float(defined.mean()) if defined.size else None


class Evaluation:
    """`CocoMetric.compute` returns this. It is no dataclass or tuple, because torchmetrics would rebuild those."""

    def __init__(self, scores: dict[str, Any], rows: np.ndarray | None, truth: GroundTruth) -> None:
        self.scores = scores
        self.truth = truth  # On the first rank, it holds only the objects of the images that were evaluated.
        self.rows = rows  # They are ordered by image, and None on every rank but the first.


class CocoMetric(Metric):
    """Collects detections on every rank, and evaluates them once. Every rank must call `compute`."""

    full_state_update = False
    higher_is_better = True
    is_differentiable = False

    indices: list[Tensor]  # [B] for each batch
    counts: list[Tensor]  # [B] detections in each image
    found: list[Tensor]  # [K, 6] box, confidence, class index

    def __init__(self, truth: GroundTruth, max_detections: int = COCO_MAX_DETECTIONS) -> None:
        # The stock synchronisation sends every box to every rank; `compute` sends them to the first alone.
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        require_range("max_detections", max_detections, 1)
        self.truth = truth
        self.max_detections = max_detections
        for name in ("indices", "counts", "found"):
            self.add_state(name, default=[], dist_reduce_fx=None)

    def update(self, detections: Sequence[Detections], indices: Tensor) -> None:
        """Adds a batch's detections, in original pixels. `indices` [B] are places in the split, or -1 for padding."""
        if not detections:
            return
        boxes = torch.cat([image.boxes for image in detections])
        scores = torch.cat([image.scores for image in detections])
        labels = torch.cat([image.labels for image in detections])
        self.found.append(torch.column_stack([boxes.float(), scores.float(), labels.float()]).detach().cpu())
        self.counts.append(torch.tensor([len(image) for image in detections]))
        self.indices.append(indices.cpu())

    def compute(self) -> Evaluation:
        if not (distributed.is_available() and distributed.is_initialized()):
            return self.compute_alone()
        is_first = distributed.get_rank() == 0
        gathered: list[Any] = [[] for _ in range(distributed.get_world_size())]
        distributed.gather_object(self._own_batches(), gathered if is_first else None, dst=0)
        evaluation = (
            self._evaluate([batch for rank in gathered for batch in rank])
            if is_first
            else Evaluation({}, None, self.truth)
        )
        scores = [evaluation.scores]
        distributed.broadcast_object_list(scores, src=0)
        return Evaluation(scores[0], evaluation.rows, evaluation.truth)

    def compute_alone(self) -> Evaluation:
        """Evaluates this process's detections, and waits for no other rank."""
        return self._evaluate(self._own_batches())

    def _own_batches(self) -> list[tuple[np.ndarray, ...]]:
        batches = zip(self.indices, self.counts, self.found, strict=True)
        return [tuple(part.cpu().numpy() for part in batch) for batch in batches]

    def _evaluate(self, batches: list[tuple[np.ndarray, ...]]) -> Evaluation:
        nothing = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 6)))
        indices, counts, found = (np.concatenate(parts) for parts in zip(nothing, *batches, strict=True))
        # A padding sampler shows some images twice; only the first visit counts.
        seen, first_visits = np.unique(indices, return_index=True)
        counted = np.isin(np.arange(len(indices)), first_visits[seen >= 0])
        rows = np.column_stack([indices.repeat(counts), found])[counted.repeat(counts)]
        rows = rows[np.argsort(rows[:, IMAGE], kind="stable")]
        truth = select_objects(self.truth, np.isin(self.truth.image, seen))
        return Evaluation(coco_scores(truth, rows, self.max_detections), rows, truth)
