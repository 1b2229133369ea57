"""Non-maximum suppression (NMS), which leaves one box for each object out of many overlapping candidates."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from yolov5_lit.errors import UserError, require_choice, require_range
from yolov5_lit.ops.iou import diou, iou
from yolov5_lit.ops.nms_kernel import nms_kernel
from yolov5_lit.structures import Candidates, Detections

USUAL_BOXES = 300  # the limit with which YOLOv5's mAP on COCO is published
_MOST_CANDIDATES = 200_000  # without a limit on the boxes, since the time of NMS is quadratic
_BOXES_A_CALL = 40_000  # the GPU kernel keeps a bit for each pair of boxes


@dataclass
class NMS:
    """The settings of NMS, and NMS itself. The defaults are for evaluation, where even unlikely boxes add recall."""

    USUAL_IOU: ClassVar[float] = 0.6

    kind: str = "greedy"  # greedy, merge, diou or soft; or none, for a model that has learnt to do without
    agnostic: bool = False  # let boxes of different classes suppress each other
    min_score: float = 0.001  # the confidence threshold
    # A box is suppressed if a more confident one overlaps it by more than this. null: the model's own, or `USUAL_IOU`
    iou: float | None = None
    multi_label: bool = True  # a box is a candidate for every class above `min_score`, not only for its best
    max_candidates: int | None = None  # null: 100 for each of `max_boxes`, and at least 30,000
    max_boxes: int | None = None  # in one image. null: no limit in prediction, and `evaluation.limits` in evaluation
    soft_sigma: float = 0.5
    whole_batch: bool = False  # one call for all images, which is quicker on a GPU and slower on a CPU

    def __post_init__(self) -> None:
        require_choice("nms.kind", self.kind, ["greedy", "merge", "diou", "soft", "none"])
        require_range("nms.min_score", self.min_score, 0, 1)
        require_range("nms.iou", self.threshold, 0, 1)
        require_range("nms.max_candidates", 1 if self.max_candidates is None else self.max_candidates, 1)
        require_range("nms.max_boxes", 1 if self.max_boxes is None else self.max_boxes, 1)
        require_range("nms.soft_sigma", self.soft_sigma, 1e-6)

    @classmethod
    def for_prediction(cls, **changes: Any) -> "NMS":
        """Gives the settings for a person, who wants only the likely boxes, with one class each."""
        return PredictionNMS(**changes)

    @property
    def threshold(self) -> float:
        return self.USUAL_IOU if self.iou is None else self.iou

    def for_model(self, postprocessor: object) -> Self:
        """Settles `iou`, if it was left open. A model that is published with another has that in its post-processor."""
        own = getattr(postprocessor, "default_iou", None) if self.iou is None else None
        return replace(self, iou=self.threshold if own is None else own)

    @property
    def _box_limit(self) -> int:
        return self.max_boxes or _MOST_CANDIDATES

    @property
    def _candidate_limit(self) -> int:
        return self.max_candidates or 100 * max(self._box_limit, USUAL_BOXES)

    def __call__(self, boxes: Tensor, scores: Tensor) -> Detections:
        """Runs NMS on one image's [K, 4] boxes and [K, C] confidences."""
        if self.kind == "none":
            return self.most_confident(boxes, scores)
        candidates = self._candidates(boxes.float(), scores.float())
        if len(candidates) > _MOST_CANDIDATES and not (self.max_boxes or self.max_candidates):
            raise UserError(
                f"An image has {len(candidates):,} candidates above nms.min_score={self.min_score:g}, and NMS takes "
                f"at most {_MOST_CANDIDATES:,}. Raise nms.min_score, or keep only the best with nms.max_boxes."
            )
        if self.kind in ("diou", "soft"):
            return self._one_by_one(_best(candidates, self._candidate_limit))
        kept = self._greedy(candidates)
        return self._merged(kept, _best(candidates, self._candidate_limit)) if self.kind == "merge" else kept

    def most_confident(self, boxes: Tensor, scores: Tensor) -> Detections:
        """Applies `min_score` and `max_boxes` to one image, without suppressing anything."""
        settings = replace(self, multi_label=False) if self.agnostic else self
        return _best(settings._candidates(boxes.float(), scores.float()), self._box_limit)

    def batch(self, candidates: Candidates) -> list[Detections]:
        """Runs NMS on each image of a batch."""
        if not self.whole_batch or self.kind != "greedy":
            return [self(boxes, scores) for boxes, scores in zip(*candidates, strict=True)]
        groups = zip(
            *(values.split(max(_BOXES_A_CALL // (4 * (self.max_boxes or USUAL_BOXES)), 1)) for values in candidates),
            strict=True,
        )
        return [found for boxes, scores in groups for found in self.in_one_call(boxes, scores)]

    def in_one_call(self, boxes: Tensor, scores: Tensor) -> list[Detections]:
        """Runs greedy NMS on the best few candidates of all images, given [B, K, 4] boxes and [B, K, C] confidences."""
        images, _, classes = scores.shape
        flat, best_labels = (scores.flatten(1), None) if self.multi_label else scores.max(dim=2)
        # Equal scores are common in bf16, and `topk` takes them in any order. So they are put back in their first
        # order, and those that equal the last one taken are left out, with it.
        count = min(4 * (self.max_boxes or USUAL_BOXES), self._candidate_limit, flat.shape[1])
        places = flat.topk(count).indices.sort().values
        top, order = flat.gather(1, places).sort(descending=True, stable=True)
        places, is_cut = places.gather(1, order), (top[:, -1] > self.min_score) & (count < flat.shape[1])
        image, rank = (top > torch.where(is_cut, top[:, -1], self.min_score)[:, None]).nonzero(as_tuple=True)
        place = places[image, rank]
        row, labels = (place // classes, place % classes) if best_labels is None else (place, best_labels[image, place])
        best = Detections(boxes[image, row], top[image, rank], labels)
        kept = self._survivors(best, image if self.agnostic else image * classes + labels).sort().values
        counts, results = torch.bincount(image[kept], minlength=images).tolist(), []
        for index, (own, was_cut) in enumerate(zip(kept.split(counts), is_cut.tolist(), strict=True)):
            has_more = was_cut and len(own) < self._box_limit
            results.append(self(boxes[index], scores[index]) if has_more else best[own[: self._box_limit]])
        return results

    def _survivors(self, candidates: Detections, groups: Tensor) -> Tensor:
        """Gives the indices that NMS keeps, best first. Each of the [K] `groups` is moved away, so no two overlap."""
        boxes = candidates.boxes.double()  # so that the move rounds nothing
        if len(boxes):
            boxes = boxes + groups[:, None] * (boxes.max() - boxes.min() + 1)
        return nms_kernel()(boxes, candidates.scores.double(), self.threshold)

    def _candidates(self, boxes: Tensor, scores: Tensor) -> Detections:
        live = (scores.amax(dim=1) > self.min_score).nonzero().squeeze(1)
        boxes, scores = boxes[live], scores[live]
        if not self.multi_label:
            return Detections(boxes, *scores.max(dim=1))
        rows, labels = (scores > self.min_score).nonzero(as_tuple=True)
        return Detections(boxes[rows], scores[rows, labels], labels)

    def _rivals(self, labels: Tensor, others: Tensor) -> Tensor:
        """Says which boxes may suppress each other."""
        return (labels == others) | self.agnostic

    def _greedy(self, candidates: Detections) -> Detections:
        """Keeps each box that no better kept box overlaps.

        The cost is quadratic, but a box's fate depends only on better ones. So once the best few candidates yield
        `max_boxes`, the result is exactly that of the whole list.
        """
        count = 3 * self._box_limit
        while True:
            best = _best(candidates, min(count, self._candidate_limit))
            kept = self._survivors(best, best.labels * (not self.agnostic))
            if len(kept) >= self._box_limit or count >= min(len(candidates), self._candidate_limit):
                return best[kept[: self._box_limit]]
            count = int(count * min(1.2 * (self._box_limit / len(kept)) ** 1.5, 8)) + 1  # later ones survive less often

    def _merged(self, kept: Detections, candidates: Detections) -> Detections:
        """Moves each kept box to the confidence-weighted mean of the candidates that overlap it."""
        merged = []
        for boxes, labels in zip(kept.boxes.split(USUAL_BOXES), kept.labels.split(USUAL_BOXES), strict=True):
            overlapping = iou(boxes[:, None], candidates.boxes) > self.threshold  # [boxes, candidates]
            weights = (overlapping & self._rivals(labels[:, None], candidates.labels)) * candidates.scores.double()
            total = weights.sum(dim=1, keepdim=True)  # 0 for a box with no area, which does not even overlap itself
            merged.append(torch.where(total > 0, (weights @ candidates.boxes.double() / total).float(), boxes))
        return Detections(torch.cat(merged), kept.scores, kept.labels)

    def _one_by_one(self, candidates: Detections) -> Detections:
        """Takes the best box and lowers its rivals' confidences, again and again.

        DIoU-NMS removes them, but spares those whose centre is far off. Soft NMS lowers them by a Gaussian of the IoU.
        """
        boxes, labels, scores = candidates.boxes, candidates.labels, candidates.scores.clone()
        kept, kept_scores = [], []
        for _ in range(min(self._box_limit, len(candidates))):
            best = int(scores.argmax())
            if scores[best] <= self.min_score:
                break
            kept.append(best)
            kept_scores.append(float(scores[best]))
            rivals = self._rivals(labels[best], labels).nonzero().squeeze(1)
            if self.kind == "soft":
                scores[rivals] *= torch.exp(-iou(boxes[best], boxes[rivals]).square() / self.soft_sigma)
            else:
                scores[rivals] *= diou(boxes[best], boxes[rivals]) <= self.threshold
            scores[best] = 0
        return Detections(boxes[kept], scores.new_tensor(kept_scores), labels[kept])


@dataclass
class PredictionNMS(NMS):
    """These are the defaults of `predict` and the `Predictor`."""

    USUAL_IOU: ClassVar[float] = 0.45

    min_score: float = 0.25
    multi_label: bool = False


def _best(candidates: Detections, count: int) -> Detections:
    """Gives the `count` most confident, in order. Ties keep their order, so a longer list starts the same way."""
    if len(candidates) > count:
        candidates = candidates[candidates.scores >= candidates.scores.topk(count, sorted=False).values.min()]
    return candidates[candidates.scores.argsort(descending=True, stable=True)[:count]]
