"""The few types that the layers of the package hand to each other. Boxes are xyxy pixels throughout.

In shapes, B counts images, N predictions per image, C classes, T targets in a batch and M matched pairs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Sample(NamedTuple):
    """One image with its objects."""

    image: np.ndarray  # [H, W, 3] uint8 RGB
    boxes: np.ndarray  # [K, 4]
    labels: np.ndarray  # [K]


class Targets(NamedTuple):
    """All objects of a batch, in one flat list."""

    image: Tensor  # [T] position of the object's image in the batch
    labels: Tensor  # [T]
    boxes: Tensor  # [T, 4] all 0 for padding; all -1 where only the image's class is known


class Batch(NamedTuple):
    images: Tensor  # [B, 3, H, W] uint8 RGB
    targets: Targets
    indices: Tensor  # [B] position of each image in its split; -1 for a filler that must not be scored
    placements: Tensor | None = None  # [B, 6] how evaluation images were letterboxed; see `ops.letterbox.Placement`


class FeatureSpec(NamedTuple):
    """What a backbone or a neck promises about one of its outputs."""

    channels: int
    stride: int


class Grid(NamedTuple):
    """Where one level lies in the flat list of predictions, which is ordered by level, row, column and anchor."""

    stride: int
    rows: int
    columns: int
    anchors: int
    start: int

    @property
    def stop(self) -> int:
        return self.start + self.rows * self.columns * self.anchors


class Priors(NamedTuple):
    """What each prediction is relative to."""

    cells: Tensor  # [N, 2] column and row
    strides: Tensor  # [N, 1]
    sizes: Tensor  # [N, 2] anchor width and height in pixels

    def at(self, predictions: Tensor) -> Priors:
        return Priors(self.cells[predictions], self.strides[predictions], self.sizes[predictions])


class DenseOutput(NamedTuple):
    """A head's raw predictions for every position."""

    logits: Tensor  # [B, N, 5 + C] four for the box, objectness, classes
    priors: Priors
    grids: tuple[Grid, ...]
    auxiliary: Tensor | None = None  # like `logits`, from a second head that only training has

    @property
    def image_size(self) -> tuple[int, int]:
        """Width and height of the input."""
        grid = self.grids[0]
        return grid.columns * grid.stride, grid.rows * grid.stride


class Progress(NamedTuple):
    """How far a training has come. Any module with a `progress` attribute is given it before each step."""

    fraction: float = 0.0
    images: int = 0


class Matches(NamedTuple):
    """Pairs of a prediction and a target it answers for. A prediction may be in several.

    Pairs of weight 0 are padding: the shapes then do not depend on the values, so a GPU never waits for the host.
    """

    prediction: Tensor  # [M] index into N
    target: Tensor  # [M] index into T
    level: Tensor  # [M]
    weight: Tensor  # [M] 1 or 0

    def without_padding(self) -> Matches:
        kept = self.weight.nonzero().squeeze(1)
        return Matches(*(values[kept] for values in self))


class Candidates(NamedTuple):
    """Decoded predictions before NMS. K may be less than N: rows that cannot score enough need not be there."""

    boxes: Tensor  # [B, K, 4]
    scores: Tensor  # [B, K, C]


@dataclass(frozen=True)
class Detections:
    """What was found in one image, best first."""

    boxes: Tensor  # [K, 4]
    scores: Tensor  # [K]
    labels: Tensor  # [K]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Tensor | slice) -> Detections:
        return Detections(self.boxes[index], self.scores[index], self.labels[index])


class GroundTruth(NamedTuple):
    """The true objects of a split of I images, as scoring needs them."""

    names: tuple[str, ...]
    sizes: np.ndarray  # [I, 2] width and height
    image: np.ndarray  # [G] index into I
    labels: np.ndarray  # [G]
    boxes: np.ndarray  # [G, 4]
    areas: np.ndarray  # [G] the mask's area where the dataset gives one, else the box's
    crowd: np.ndarray  # [G] bool
