"""Applies a plan's warp and colour gains with PyTorch, so that a GPU can relieve the data loader.

A worker still lays out the canvas and moves the labels. The pixels equal those of `render`, up to rounding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from yolov5_lit.data.augment import labels
from yolov5_lit.data.augment.plan import Plan
from yolov5_lit.data.augment.render import ImageSource, PartnerSource, Transforms, lay_out, render
from yolov5_lit.data.dataset import Split
from yolov5_lit.ops.letterbox import GREY
from yolov5_lit.structures import Sample


class Unwarped(NamedTuple):
    """A sample whose labels are finished, but whose pixels are still to be warped and coloured."""

    canvas: Sample  # Its boxes are in the output's pixels already.
    matrix: np.ndarray  # [3, 3] from the canvas to the output
    hsv_gains: np.ndarray  # [3]


def prepare(
    plan: Plan, split: Split, pixels_of: ImageSource, library: Transforms, draw_partner: PartnerSource
) -> Unwarped:
    """Does the worker's part. The few samples that need a step between warp and colour are rendered whole here."""
    scene, *blended = plan.scenes
    if blended or plan.hue_shift or library.changes(plan.albumentations_seed):
        return Unwarped(render(plan, split, pixels_of, library, draw_partner), np.eye(3), np.ones(3))
    objects, copied = labels.copy_paste(labels.objects_on_canvas(split, scene), scene)
    canvas, matrix = lay_out(scene, plan.size, pixels_of, copied)
    return Unwarped(Sample(canvas, *labels.objects_in_output(objects, scene, plan.size)), matrix, plan.hsv_gains)


class Canvases(NamedTuple):
    """Stands in for the images of a batch until the batch is on the device."""

    pixels: Tensor  # uint8, one canvas after another
    sizes: list[list[int]]  # [B, 2] height and width of each
    inverses: Tensor  # [B, 3, 3] from the output to the canvas
    hsv_gains: Tensor  # [B, 3]
    output_size: list[int]  # width and height

    @classmethod
    def of(cls, samples: Sequence[Unwarped], size: tuple[int, int]) -> "Canvases":
        images = [each.canvas.image for each in samples]
        return cls(
            torch.from_numpy(np.concatenate([image.ravel() for image in images])),
            [list(image.shape[:2]) for image in images],
            torch.tensor(np.linalg.inv([each.matrix for each in samples])).float(),
            torch.tensor(np.array([each.hsv_gains for each in samples])).float(),
            list(size),
        )

    def render(self) -> Tensor:
        """Gives the [B, 3, H, W] uint8 images. Call it outside autocast."""
        device = self.pixels.device
        height, width = np.max(self.sizes, axis=0).tolist()
        canvases = torch.full((len(self.sizes), height, width, 3), GREY, dtype=torch.uint8, device=device)
        parts = self.pixels.split([3 * rows * columns for rows, columns in self.sizes])
        for canvas, part, (rows, columns) in zip(canvases, parts, self.sizes, strict=True):
            canvas[:rows, :columns] = part.view(rows, columns, 3)

        x, y = (torch.arange(side, device=device) + 0.5 for side in self.output_size)
        along_x, along_y, origin = self.inverses[..., None, None].unbind(2)  # [B, 3, 1, 1] each
        u, v, depth = (along_x * x + (along_y * y[:, None] + origin)).unbind(1)
        grid = torch.stack([u / depth * (2 / width) - 1, v / depth * (2 / height) - 1], dim=-1)
        centred = canvases.permute(0, 3, 1, 2).float().sub_(GREY)  # Zero padding then comes out grey.
        images = functional.grid_sample(centred, grid, align_corners=False).add_(GREY)
        return _with_hsv_gains(images, self.hsv_gains).round_().to(torch.uint8, memory_format=torch.channels_last)


def _with_hsv_gains(images: Tensor, gains: Tensor) -> Tensor:
    """Applies [B, 3] gains to [B, 3, H, W] RGB images in 0..255. Hue is counted in sixths of a turn."""
    hue_gain, saturation_gain, value_gain = gains[..., None, None].unbind(1)
    red, green, blue = images.unbind(1)
    value = images.amax(dim=1)
    chroma = (value - images.amin(dim=1)).clamp_(min=1e-6)
    not_red = torch.where(value == green, (blue - red) / chroma + 2, (red - green) / chroma + 4)
    hue = torch.where(value == red, (green - blue) / chroma % 6, not_red) * hue_gain
    saturation = (chroma / value.clamp(min=1e-6) * saturation_gain).clamp_(max=1)
    value = (value * value_gain).clamp_(max=255)
    phase = (hue[:, None] + torch.arange(5, 0, -2, device=images.device)[:, None, None]) % 6
    return value[:, None] * (1 - saturation[:, None] * torch.minimum(phase, 4 - phase).clamp_(0, 1))
