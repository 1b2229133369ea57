"""An albumentations pipeline, written as plain data, with the boxes following its spatial transforms."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from yolov5_lit.data.augment.labels import MIN_SHARE_LEFT, MIN_SIDE
from yolov5_lit.data.images import resize
from yolov5_lit.errors import UserError
from yolov5_lit.parts import PartSpec, resolve, target_of
from yolov5_lit.structures import Sample

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the network for a newer version

import albumentations

_WHERE = "hyp.albumentations"
_BUILT_INS = {
    name: value
    for name, value in vars(albumentations).items()
    if isinstance(value, type) and issubclass(value, albumentations.BasicTransform | albumentations.BaseCompose)
}


class LibraryTransforms:
    def __init__(self, specs: Sequence[PartSpec], trust: Collection[str] = ()) -> None:
        transforms = [_build(spec, trust) for spec in specs]
        self.moves_boxes = not all(isinstance(each, albumentations.ImageOnlyTransform) for each in transforms)
        box_format = albumentations.BboxParams(
            "pascal_voc", ["labels"], min_visibility=MIN_SHARE_LEFT, min_width=MIN_SIDE, min_height=MIN_SIDE, clip=True
        )
        self.pipeline = albumentations.Compose(transforms, bbox_params=box_format if self.moves_boxes else None)

    def __call__(self, sample: Sample, seed: int) -> Sample:
        if not self.pipeline.transforms:
            return sample
        self.pipeline.set_random_seed(seed)
        if self.moves_boxes:
            result = self.pipeline(image=sample.image, bboxes=sample.boxes, labels=sample.labels.tolist())
            boxes, labels = np.reshape(result["bboxes"], (-1, 4)), np.array(result["labels"], dtype=np.int64)
        else:
            result, boxes, labels = self.pipeline(image=sample.image), sample.boxes, sample.labels
        image = result["image"]
        if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise UserError(f"{_WHERE} must leave images as uint8 RGB arrays. The model does its own scaling.")
        return _at_size(Sample(image, boxes, labels), *sample.image.shape[:2])


def _at_size(sample: Sample, height: int, width: int) -> Sample:
    """A crop or a turn changes the size, but a batch needs one."""
    if sample.image.shape[:2] == (height, width):
        return sample
    scale = np.tile([width / sample.image.shape[1], height / sample.image.shape[0]], 2)
    return Sample(resize(sample.image, np.array([width, height])), sample.boxes * scale, sample.labels)


def _build(spec: PartSpec, trust: Collection[str]) -> Any:
    if isinstance(spec, Mapping) and "transforms" in spec:  # OneOf and its kin
        spec = {**spec, "transforms": [_build(inner, trust) for inner in spec["transforms"]]}
    return resolve(f"{_WHERE}: {target_of(spec)}", spec, _BUILT_INS, trust)()
