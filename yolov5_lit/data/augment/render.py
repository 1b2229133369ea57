"""Renders a plan. Tiles are copied, not resampled, so each output pixel is interpolated once."""

from collections.abc import Callable, Sequence
from typing import Protocol

import cv2
import numpy as np

from yolov5_lit.data.augment import labels
from yolov5_lit.data.augment.plan import Plan, Scene, transformed, translation
from yolov5_lit.data.dataset import Split
from yolov5_lit.ops.letterbox import GREY
from yolov5_lit.structures import Sample

ImageSource = Callable[[int], np.ndarray]


class Transforms(Protocol):
    def __call__(self, sample: Sample, seed: int) -> Sample: ...
    def changes(self, seed: int) -> bool: ...


def render(plan: Plan, split: Split, pixels_of: ImageSource, library: Transforms) -> Sample:
    samples = []
    for scene in plan.scenes:
        objects, copied_outlines = labels.copy_paste(labels.objects_on_canvas(split, scene), scene)
        image = _warp(scene, plan.size, pixels_of, copied_outlines)
        samples.append(Sample(image, *labels.objects_in_output(objects, scene, plan.size)))
    sample = samples[0]
    for second in samples[1:]:
        sample = _cut_in(sample, second, plan.window) if plan.window else _mixed(sample, second, plan.mixup_weight)
    sample = library(sample, plan.albumentations_seed)
    return sample._replace(image=with_hsv_gains(sample.image, plan.hsv_gains))


def _warp(scene: Scene, size: tuple[int, int], pixels_of: ImageSource, copied: Sequence[np.ndarray]) -> np.ndarray:
    canvas, matrix = lay_out(scene, size, pixels_of, copied)
    matrix = translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5)  # OpenCV counts from the middle of a pixel
    if matrix[2, :2].any():
        return cv2.warpPerspective(canvas, matrix, size, borderValue=(GREY,) * 3)
    return cv2.warpAffine(canvas, matrix[:2], size, borderValue=(GREY,) * 3)


def lay_out(
    scene: Scene, size: tuple[int, int], pixels_of: ImageSource, copied: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The canvas, and the [3, 3] matrix that takes it to the output."""
    # Copy-paste takes pixels from the far side of the canvas; otherwise only the part in view need be laid out.
    left, top, right, bottom = (0, 0, *scene.canvas) if copied else _part_in_view(scene, size)
    canvas = np.full((bottom - top, right - left, 3), GREY, np.uint8)
    for tile in scene.tiles:
        x1, x2 = max(tile.left, left), min(tile.left + tile.width, right)
        y1, y2 = max(tile.top, top), min(tile.top + tile.height, bottom)
        if x1 < x2 and y1 < y2:
            source = pixels_of(tile.image)[y1 - tile.top : y2 - tile.top, x1 - tile.left : x2 - tile.left]
            canvas[y1 - top : y2 - top, x1 - left : x2 - left] = source
    if copied:
        mask = np.zeros(canvas.shape[:2], np.uint8)
        for outline in copied:
            cv2.fillPoly(mask, [np.rint(outline - 0.5).astype(np.int32)], (1,))
        cv2.copyTo(cv2.flip(canvas, 1), cv2.flip(mask, 1), canvas)
    return canvas, scene.matrix @ translation(left, top)


def _part_in_view(scene: Scene, size: tuple[int, int]) -> tuple[int, ...]:
    """Left, top, right and bottom on the canvas, with a margin for interpolation."""
    if scene.matrix[2, :2].any():  # under perspective a corner of the output may lie past the horizon
        return 0, 0, *scene.canvas
    seen = transformed(np.array([[0, 0], [size[0], 0], [0, size[1]], size]), np.linalg.inv(scene.matrix))
    low = (seen.min(axis=0) - 2).astype(int).clip(0, np.subtract(scene.canvas, 1))
    high = (seen.max(axis=0) + 3).astype(int).clip(low + 1, scene.canvas)
    return *low.tolist(), *high.tolist()


def _mixed(first: Sample, second: Sample, weight: float) -> Sample:
    image = cv2.addWeighted(first.image, weight, second.image, 1 - weight, 0)
    return Sample(image, np.vstack([first.boxes, second.boxes]), np.hstack([first.labels, second.labels]))


def _cut_in(first: Sample, second: Sample, window: tuple[int, int, int, int]) -> Sample:
    left, top, right, bottom = window
    first.image[top:bottom, left:right] = second.image[top:bottom, left:right]
    outside, inside = labels.outside_window(first.boxes, window), labels.inside_window(second.boxes, window)
    boxes = np.vstack([outside[0][outside[1]], inside[0][inside[1]]])
    return Sample(first.image, boxes, np.hstack([first.labels[outside[1]], second.labels[inside[1]]]))


def with_hsv_gains(image: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Multiplies hue, saturation and value. Hue, which OpenCV counts to 180, wraps round; the others clip."""
    if (gains == 1).all():
        return image
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    if 180 * gains[0] > 255:  # past a byte; below that, OpenCV wraps the hue itself
        hsv[..., 0], gains = hsv[..., 0] * gains[0] % 180, np.array([1, *gains[1:]])
    # Six times as quick as a lookup table. The offset makes its rounding a rounding down, as in the reference.
    cv2.transform(hsv, np.column_stack([np.diag(gains), np.full(3, -0.49)]), dst=hsv)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=hsv)
