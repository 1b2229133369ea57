"""Builds an albumentations pipeline from `hyp.albumentations`, and applies it to an image and its boxes."""

import os
import random
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from yolov5_lit.data.augment.labels import MIN_SHARE_LEFT, MIN_SIDE
from yolov5_lit.data.augment.render import PartnerSource, at_size
from yolov5_lit.errors import UserError
from yolov5_lit.ops.letterbox import GREY
from yolov5_lit.parts import PartSpec, resolve, target_of
from yolov5_lit.structures import Sample

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Otherwise the import asks the network for a newer version.

import albumentations

from yolov5_lit.data.augment.partners import Mixer, MixerTransform, Partners, as_library_data, leaves, partner_requests

_WHERE = "hyp.albumentations"


class HideAndSeek(albumentations.ImageOnlyTransform):
    """Cuts the image into `cells` by `cells` patches, and hides each with the probability `hidden`."""

    def __init__(self, cells: int = 16, hidden: float = 0.2, p: float = 0.5) -> None:
        super().__init__(p=p)
        self.cells, self.hidden = cells, hidden

    def apply(self, img: np.ndarray, **_: Any) -> np.ndarray:
        is_hidden = self.random_generator.random((self.cells, self.cells)) < self.hidden
        rows, columns = (np.arange(side) * self.cells // side for side in img.shape[:2])
        return np.where(is_hidden[rows][:, columns, None], np.uint8(GREY), img)


_BUILT_INS: dict[str, Any] = {"HideAndSeek": HideAndSeek} | {
    name: value
    for name, value in vars(albumentations).items()
    if isinstance(value, type) and issubclass(value, albumentations.BasicTransform | albumentations.BaseCompose)
}


class LibraryTransforms:
    """Applies the transforms in order. All their random choices follow from the seed that comes with a sample."""

    def __init__(self, specs: Sequence[PartSpec], trust: Collection[str] = (), share_seed: bool = False) -> None:
        self.share_seed = share_seed
        transforms = [_build(spec, trust) for spec in specs]
        self.requests = partner_requests(transforms)
        self.moves_boxes = not all(isinstance(each, albumentations.ImageOnlyTransform) for each in leaves(transforms))
        # A pipeline with boxes filters them even if nothing fires. A container decides in its own way what fires.
        decide_by_p = all(type(each).__call__ is albumentations.BasicTransform.__call__ for each in transforms)
        self.takes_every_sample = self.moves_boxes or not decide_by_p
        # Labels travel as a fifth column of the boxes. The encoder behind `label_fields` remembers earlier calls, and
        # fails when an image with objects is mixed with one without.
        box_format = albumentations.BboxParams(
            "pascal_voc", min_visibility=MIN_SHARE_LEFT, min_width=MIN_SIDE, min_height=MIN_SIDE, clip=True
        )
        self.pipeline = albumentations.Compose(transforms, bbox_params=box_format if self.moves_boxes else None)

    def may_change(self, seed: int) -> bool:
        """Tells, without any image, whether a sample with this seed may be changed by the pipeline."""
        if self.takes_every_sample:
            return True
        self._seed(seed)
        # These are the pipeline's own draws, up to the first transform that fires. The first is against its own `p`.
        self.pipeline.py_random.random()
        return any(transform.should_apply() for transform in self.pipeline.transforms)

    def _seed(self, seed: int) -> None:
        if self.share_seed:
            self.pipeline.set_random_seed(seed)
        else:  # With one seed for each, transforms of equal `p` would all fire on the same images.
            self.pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
        for number, request in enumerate(self.requests):
            request.transform.set_random_seed(seed + 1 + number)  # Whether it fires is independent of the others.

    def __call__(self, sample: Sample, seed: int, draw_partner: PartnerSource | None = None) -> Sample:
        if not self.pipeline.transforms:
            return sample
        self._seed(seed)
        partners = {}
        for number, request in enumerate(self.requests):
            assert draw_partner is not None
            partners[request.key] = Partners(request, draw_partner, seed, number)
        if self.moves_boxes:
            result = self.pipeline(**as_library_data(sample), **partners)
            rows = np.reshape(result["bboxes"], (-1, 5))
            boxes, labels = rows[:, :4], rows[:, 4].astype(np.int64)
        else:
            result, boxes, labels = self.pipeline(image=sample.image, **partners), sample.boxes, sample.labels
        image = result["image"]
        if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise UserError(f"{_WHERE} must leave images as uint8 RGB arrays. The model does its own scaling.")
        return at_size(Sample(image, boxes, labels), *sample.image.shape[:2])


def _build(spec: PartSpec, trust: Collection[str]) -> Any:
    if isinstance(spec, Mapping) and "transforms" in spec:  # This is OneOf or another container.
        spec = {**spec, "transforms": [_build(inner, trust) for inner in spec["transforms"]]}
    transform = resolve(f"{_WHERE}: {target_of(spec)}", spec, _BUILT_INS, trust)()
    is_mixer = isinstance(transform, Mixer) and not isinstance(transform, albumentations.BasicTransform)
    return MixerTransform(transform) if is_mixer else transform
