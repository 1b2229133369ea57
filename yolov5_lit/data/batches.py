"""Turns a sampler's request into a batch of images and targets. This code runs in the data loader's workers.

An item of these datasets is a whole batch. Everything that a batch depends on is in its request, so the workers hold
no state, and a resumed run sees the same batches as one that was never stopped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from yolov5_lit.data.augment.labels import Moved, move_objects
from yolov5_lit.data.augment.orders import render_order
from yolov5_lit.data.augment.plan import IMAGES_PER_PLAN, Plan, draw_plan
from yolov5_lit.data.augment.render import PartnerSource, Transforms, render, render_geometry
from yolov5_lit.data.augment.settings import Augmentation
from yolov5_lit.data.image_store import ImageStore
from yolov5_lit.ops.letterbox import Letterbox, to_letterbox
from yolov5_lit.structures import Batch, GroundTruth, Sample, Targets


class TrainingRequest(NamedTuple):
    """Says which images make up one training batch of B samples."""

    epoch: int
    epochs: int
    positions: np.ndarray  # [B] each sample's place in the epoch, counted over all devices
    images: np.ndarray  # [B, 8] each sample's own image, then its mosaic partners
    rectangle: tuple[int, int] | None  # the batch's width and height, in rectangular training


class EvaluationRequest(NamedTuple):
    """Says which images make up one evaluation batch."""

    images: np.ndarray  # [B] indices into the split
    size: tuple[int, int]  # the batch's width and height
    is_filler: bool = False  # A filler only keeps a device busy, and does not count towards the mAP.


@dataclass
class TrainingBatches(Dataset[Batch]):
    """Makes a batch of augmented images: it draws a plan for each sample, and renders the plans."""

    store: ImageStore
    augmentation: Augmentation
    library: Transforms
    seed: int

    def __getitem__(self, request: TrainingRequest) -> Batch:
        # Each sample has its own generator, so it is the same whichever worker or device makes it.
        plans = [
            self._draw_plan(request, np.random.default_rng([self.seed, request.epoch, position]), images)
            for position, images in zip(request.positions.tolist(), request.images, strict=True)
        ]
        objects = move_objects(self.store.split, plans)
        images, objects = self._render(plans, objects, partial(self._draw_partner, request))
        targets = _targets([each.boxes for each in objects], [each.labels for each in objects])
        return Batch(images, targets, torch.tensor(request.images[:, 0]))

    def _render(self, plans: list[Plan], objects: list[Moved], draw_partner: PartnerSource) -> tuple[Any, list[Moved]]:
        """Gives the [B, 3, H, W] uint8 images, and their objects, which albumentations may have changed."""
        width, height = plans[0].size
        images, finished = torch.empty((len(plans), height, width, 3), dtype=torch.uint8), []
        for slot, plan, moved in zip(images.numpy(), plans, objects, strict=True):
            sample = render(plan, moved, self.store.pixels, self.library, draw_partner)
            slot[:] = sample.image  # It is copied at once, while it is still in the processor's cache.
            finished.append(moved._replace(boxes=sample.boxes, labels=sample.labels))
        return images.permute(0, 3, 1, 2), finished

    def _draw_plan(self, request: TrainingRequest, random: np.random.Generator, images: np.ndarray) -> Plan:
        size = request.rectangle or (self.store.longer_side, self.store.longer_side)
        mosaic = 0.0 if request.rectangle else self.augmentation.mosaic_probability(request.epoch, request.epochs)
        return draw_plan(random, self.augmentation, images.tolist(), self.store.sizes[images], size, mosaic)

    def _draw_partner(self, request: TrainingRequest, random: np.random.Generator) -> Sample:
        """Draws one more training sample, for a transform of `hyp.albumentations` that mixes images."""
        plan = self._draw_plan(request, random, random.integers(len(self.store.split), size=IMAGES_PER_PLAN))
        return render_geometry(plan, move_objects(self.store.split, [plan])[0], self.store.pixels)


@dataclass
class UnrenderedBatches(TrainingBatches):
    """Makes the same batches, but with a `RenderOrder` in place of the images, for a `DeviceRenderer` to carry out.

    The device cannot do copy-paste or albumentations. A sample that gets either is drawn here, up to its colours.
    """

    is_on_device: bool  # Unless the device has the stored images, each order brings the pixels that it needs.

    def _render(self, plans: list[Plan], objects: list[Moved], draw_partner: PartnerSource) -> tuple[Any, list[Moved]]:
        drawn, finished = {}, list(objects)
        for number, (plan, moved) in enumerate(zip(plans, objects, strict=True)):
            if any(moved.pasted) or self.library.may_change(plan.albumentations_seed):
                sample = render_geometry(plan, moved, self.store.pixels)
                drawn[number], boxes, labels = self.library(sample, plan.albumentations_seed, draw_partner)
                finished[number] = moved._replace(boxes=boxes, labels=labels)
        return render_order(plans, drawn, self.store, self.is_on_device), finished


@dataclass
class EvaluationBatches(Dataset[Batch]):
    """Makes a batch without augmentation: each image is letterboxed, which means resized and padded with grey."""

    store: ImageStore
    letterbox: Letterbox
    ground_truth: GroundTruth
    model_labels: list[int] | None = None  # the model's label for each class, where the two are numbered differently

    def __getitem__(self, request: EvaluationRequest) -> Batch:
        split = self.store.split
        pixels = [self.store.pixels(index) for index in request.images]
        images, placements = self.letterbox.stack(pixels, split.images.sizes[request.images].tolist(), request.size)
        rows = [split.trainable_objects(index) for index in request.images]
        targets = _targets([split.objects.boxes[row] for row in rows], [split.objects.labels[row] for row in rows])
        targets = targets._replace(boxes=to_letterbox(targets.boxes, placements[targets.image]))
        indices = torch.full((len(pixels),), -1) if request.is_filler else torch.tensor(request.images)
        return Batch(images, targets, indices, placements)


def _targets(boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> Targets:
    """Joins the objects of all images into one list, in which each object has the position of its image."""
    image = np.arange(len(labels)).repeat([len(each) for each in labels])
    return Targets(torch.tensor(image), torch.tensor(np.concatenate(labels)), torch.tensor(np.vstack(boxes)).float())
