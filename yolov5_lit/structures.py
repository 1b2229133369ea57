"""The types that the parts of a detector hand to each other. Boxes are (x1, y1, x2, y2) in pixels throughout.

In tensor shapes, B counts the images of a batch, N the predictions for one image, C the classes, T the targets of a
batch, and M the positive samples. A target is a ground-truth object as the loss sees it, and a positive sample is a
prediction together with the target that it is assigned to.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Sample(NamedTuple):
    """One image with its ground-truth objects."""

    image: np.ndarray  # [H, W, 3] uint8 RGB
    boxes: np.ndarray  # [K, 4]
    labels: np.ndarray  # [K]


class Targets(NamedTuple):
    """The ground-truth objects of all images in a batch, as one flat list."""

    image: Tensor  # [T] the position of the object's image in the batch
    labels: Tensor  # [T]
    boxes: Tensor  # [T, 4] a row of zeros is padding, to which nothing is assigned


class Batch(NamedTuple):
    """What a loader gives at a time."""

    images: Tensor  # [B, 3, H, W] uint8 RGB
    targets: Targets
    indices: Tensor  # [B] the position of each image in its split; -1 for a filler that must not be evaluated
    placements: Tensor | None = None  # [B, 6] where evaluation images lie in their letterbox; see `ops.letterbox`
    ground_truth: GroundTruth | None = None  # in original pixels, for a batch from a user's own Dataset


class FeatureSpec(NamedTuple):
    """The shape of one feature map of a backbone or a neck."""

    channels: int
    stride: int  # the image is this many times as wide as the feature map


class Grid(NamedTuple):
    """Where one level lies in the flat list of N predictions, which is ordered by level, row, column and anchor."""

    stride: int
    rows: int
    columns: int
    anchors: int
    start: int

    @property
    def stop(self) -> int:
        return self.start + self.rows * self.columns * self.anchors


class Priors(NamedTuple):
    """The grid cell and the anchor that each predicted box is relative to."""

    cells: Tensor  # [N, 2] column and row
    strides: Tensor  # [N, 1]
    sizes: Tensor  # [N, 2] the anchor's width and height in pixels

    def at(self, predictions: Tensor) -> Priors:
        return Priors(self.cells[predictions], self.strides[predictions], self.sizes[predictions])


class DenseOutput(NamedTuple):
    """A head's raw outputs for every prediction, before any sigmoid."""

    box_logits: Tensor  # [B, N, 4] which the box coder turns into boxes; another coder may take more than 4
    objectness_logits: Tensor | None  # [B, N] whether there is an object at all; None if the head does not ask that
    class_logits: Tensor  # [B, N, C]
    priors: Priors
    grids: tuple[Grid, ...]
    auxiliary: DenseOutput | None = None  # the output of a second head, which fusing the model drops
    # The detector adds these two, for loss terms that look further back than the head.
    features: tuple[Tensor, ...] = ()  # the neck's feature maps, [B, channels, rows, columns] each, finest first
    images: Tensor | None = None  # [B, 3, H, W] in 0..1

    @property
    def shape(self) -> tuple[int, int]:
        """B and N."""
        return self.class_logits.shape[0], self.class_logits.shape[1]

    @property
    def image_size(self) -> tuple[int, int]:
        """The input's width and height."""
        grid = self.grids[0]
        return grid.columns * grid.stride, grid.rows * grid.stride

    @property
    def logits(self) -> Tensor:
        """A copy of all outputs side by side: box, objectness if there is one, classes. YOLOv5's is [B, N, 5 + C]."""
        objectness = [] if self.objectness_logits is None else [self.objectness_logits[..., None]]
        return torch.cat([self.box_logits, *objectness, self.class_logits], dim=-1)

    def at(self, predictions: Tensor) -> DenseOutput:
        """Picks the same [K] predictions in every image, or [B, K] different ones. They no longer lie on any grid."""
        rows = torch.arange(self.shape[0], device=predictions.device)[:, None], predictions
        objectness = None if self.objectness_logits is None else self.objectness_logits[rows]
        return DenseOutput(self.box_logits[rows], objectness, self.class_logits[rows], self.priors.at(predictions), ())


class Progress(NamedTuple):
    """How far a training has come. Any module with a `progress` attribute is given this before each batch."""

    fraction: float = 0.0
    images: int = 0
    of_epochs: float = 0.0  # This is 0 throughout the first epoch, and 1 throughout the last.


class Matches(NamedTuple):
    """The positive samples: pairs of a prediction and the target it is assigned to. A prediction may be in several.

    Pairs of weight 0 are padding. With them the shapes do not depend on the values, so a GPU never waits for the CPU.
    """

    prediction: Tensor  # [M] index into N
    target: Tensor  # [M] index into T
    level: Tensor  # [M]
    weight: Tensor  # [M] 1 or 0 in YOLOv5; other assigners also give values in between

    def without_padding(self) -> Matches:
        kept = self.weight.nonzero().squeeze(1)
        return Matches(*(values[kept] for values in self))


class LossOutput(NamedTuple):
    """What a loss gives for one batch. Each value is a scalar."""

    terms: dict[str, Tensor]  # already multiplied by their gains; their sum is minimised
    counts: dict[str, Tensor]  # logged only, and summed over the devices
    metrics: dict[str, Tensor] | None = None  # logged only, averaged over the devices, and in validation too


class Candidates(NamedTuple):
    """Decoded predictions before post-processing. K may be less than N, since hopeless ones can be left out."""

    boxes: Tensor  # [B, K, 4]
    scores: Tensor  # [B, K, C] the confidence in each class


@dataclass(frozen=True)
class Detections:
    """The objects that were found in one image, the most confident first."""

    boxes: Tensor  # [K, 4]
    scores: Tensor  # [K] confidences
    labels: Tensor  # [K]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Tensor | slice) -> Detections:
        return Detections(self.boxes[index], self.scores[index], self.labels[index])


class GroundTruth(NamedTuple):
    """The G labelled objects of I images, as evaluation needs them."""

    names: tuple[str, ...]
    sizes: np.ndarray  # [I, 2] width and height
    image: np.ndarray  # [G] index into I
    labels: np.ndarray  # [G]
    boxes: np.ndarray  # [G, 4]
    areas: np.ndarray  # [G] the mask's area where the dataset gives one, else the box's
    crowd: np.ndarray  # [G] bool: COCO's mark for a region in which detections count neither as right nor as wrong
