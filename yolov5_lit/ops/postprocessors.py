"""A post-processor turns the thousands of candidates of each image into its few detections."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from yolov5_lit.family_table import with_families
from yolov5_lit.ops.nms import NMS
from yolov5_lit.parts import PartSpec, resolve
from yolov5_lit.structures import Candidates, Detections


class PostProcessor(Protocol):
    def __call__(self, candidates: Candidates, settings: NMS, classes: list[int] | None) -> list[Detections]:
        """Gives each image's detections. With `classes`, only those are looked for, and labels index that list."""


@dataclass(frozen=True)
class Suppression:
    """Non-maximum suppression, which YOLOv5 needs because it trains several predictions to find each object."""

    default_iou: float | None = None  # This is the model's own default of `nms.iou`.

    def __call__(self, candidates: Candidates, settings: NMS, classes: list[int] | None) -> list[Detections]:
        return settings.for_model(self).batch(only_classes(candidates, classes, settings.multi_label))


@dataclass(frozen=True)
class TopK:
    """Keeps the most confident candidates and suppresses none, for a head that predicts one box for each object."""

    default_iou: float | None = None  # Several tiles, views or models find the same object, and still need NMS.

    def __call__(self, candidates: Candidates, settings: NMS, classes: list[int] | None) -> list[Detections]:
        images = zip(*only_classes(candidates, classes, settings.multi_label), strict=True)
        return [settings.most_confident(boxes, scores) for boxes, scores in images]


def only_classes(candidates: Candidates, classes: list[int] | None, multi_label: bool) -> Candidates:
    """Keeps the confidences of some classes. Without `multi_label`, a box of another class is dropped, not renamed."""
    scores = candidates.scores
    if classes is None or classes == list(range(scores.shape[2])):
        return candidates
    if not multi_label and len(classes) < scores.shape[2]:
        scores = scores * (scores == scores.amax(dim=2, keepdim=True))
    return candidates._replace(scores=scores[..., classes])


POSTPROCESSORS = with_families("postprocessor", {"nms": Suppression, "top_k": TopK})


def build_postprocessor(spec: PartSpec, trust: Collection[str] = ()) -> PostProcessor:
    return resolve("model.postprocessor", spec, POSTPROCESSORS, trust)()
