"""Letterbox: scale an image to fit without distortion, and pad the rest equally on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolov5_lit.errors import require_range

GREY = 114


class Placement(NamedTuple):
    """Where an original image lies in its letterbox."""

    scale_x: float
    scale_y: float
    left: float
    top: float
    original_width: float
    original_height: float


@dataclass
class Letterbox:
    minimal: bool = True  # pad only to the next multiple of the stride, not to a square
    fill: int = GREY  # what training pads with

    def __post_init__(self) -> None:
        require_range("letterbox.fill", self.fill, 0, 255)

    def bounds(self, image_size: int) -> int | tuple[int, int]:
        """Gives what an image is scaled to fit before it is padded: the side of a square, or a width and a height."""
        return image_size

    def padded_size(self, fitted: np.ndarray, image_size: int, stride: int) -> np.ndarray:
        """[..., 2] widths and heights after padding. Each depends on its own image alone, never on the batch."""
        return -(-fitted // stride) * stride if self.minimal else np.full_like(fitted, image_size)

    def stack(
        self, images: Sequence[np.ndarray], originals: Sequence[Sequence[int]], size: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        """Centres fitted [h, w, 3] images in one [B, 3, H, W] batch of `size`, and gives their [B, 6] placements."""
        batch = np.full((len(images), size[1], size[0], 3), self.fill, np.uint8)
        placements = []
        for canvas, image, (original_width, original_height) in zip(batch, images, originals, strict=True):
            height, width = image.shape[:2]
            left, top = (size[0] - width) // 2, (size[1] - height) // 2
            canvas[top : top + height, left : left + width] = image
            scale = width / original_width, height / original_height
            placements.append(Placement(*scale, left, top, original_width, original_height))
        return torch.from_numpy(batch).permute(0, 3, 1, 2), torch.tensor(placements, dtype=torch.float32)


@dataclass(kw_only=True)
class RectangularLetterbox(Letterbox):
    """The letterbox for a file that was exported at one height and width. Every image is fitted into that rectangle."""

    height: int
    width: int

    def bounds(self, image_size: int) -> tuple[int, int]:
        return self.width, self.height

    def padded_size(self, fitted: np.ndarray, image_size: int, stride: int) -> np.ndarray:
        return np.full_like(fitted, (self.width, self.height))


def fixed_letterbox(rectangle: tuple[int, int] | None, fill: int = GREY) -> Letterbox:
    """Gives the letterbox for a network that takes one shape: this height and width, or else a square."""
    if rectangle is None:
        return Letterbox(minimal=False, fill=fill)
    return RectangularLetterbox(minimal=False, fill=fill, height=rectangle[0], width=rectangle[1])


def to_letterbox(boxes: Tensor, placement: Tensor) -> Tensor:
    """[K, 4] boxes from the original image into the letterbox. `placement` is [6], or [K, 6] with one for each box."""
    scale, offset, _ = placement.split(2, dim=-1)
    return boxes * scale.tile(2) + offset.tile(2)


def to_original(boxes: Tensor, placement: Tensor) -> Tensor:
    """The inverse of `to_letterbox`, clipped to the image."""
    scale, offset, size = placement.split(2, dim=-1)
    boxes = ((boxes - offset.tile(2)) / scale.tile(2)).clamp(min=0).minimum(size.tile(2))
    # A head that predicts plain distances can give a negative width or height, which becomes 0.
    return boxes.maximum(boxes[..., :2].tile(2))
