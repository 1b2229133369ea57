"""The last of the three steps of augmentation: the pixels of a training image are rendered from its plan.

The source images are copied onto the canvas as they are, and the canvas is warped once. Each output pixel is thus
interpolated once, however many geometric augmentations the plan has. The colour augmentation comes last.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import cv2
import numpy as np

from yolov5_lit.data.augment import labels
from yolov5_lit.data.augment.plan import Plan, Scene, transformed, translation
from yolov5_lit.data.dataset import Split
from yolov5_lit.data.images import resize
from yolov5_lit.ops.letterbox import GREY
from yolov5_lit.structures import Sample

ImageSource = Callable[[int], np.ndarray]  # It gives the [h, w, 3] pixels of the image with this index.
PartnerSource = Callable[[np.random.Generator], Sample]  # It draws another training sample, to be mixed in.


class Transforms(Protocol):
    """The optional transforms of `hyp.albumentations`, which come after the geometry and before the colours."""

    def __call__(self, sample: Sample, seed: int, draw_partner: PartnerSource | None = None) -> Sample: ...
    def changes(self, seed: int) -> bool: ...


def render(
    plan: Plan, split: Split, pixels_of: ImageSource, library: Transforms, draw_partner: PartnerSource | None = None
) -> Sample:
    """Gives the finished training image of a plan, with its boxes and labels."""
    sample = render_geometry(plan, split, pixels_of)
    sample = library(sample, plan.albumentations_seed, draw_partner)
    return sample._replace(image=with_hsv_gains(sample.image, plan.hsv_gains, plan.hue_shift))


def render_geometry(plan: Plan, split: Split, pixels_of: ImageSource) -> Sample:
    """Applies mosaic, copy-paste, the affine transform and the flips, and then MixUp or CutMix."""
    samples = []
    for scene in plan.scenes:
        objects, copied_polygons = labels.copy_paste(labels.objects_on_canvas(split, scene), scene)
        image = _warp(scene, plan.size, pixels_of, copied_polygons)
        samples.append(Sample(image, *labels.objects_in_output(objects, scene, plan.size)))
    sample = samples[0]
    for second in samples[1:]:
        sample = _cutmix(sample, second, plan.window) if plan.window else _mixup(sample, second, plan.mixup_weight)
    return sample


def _warp(scene: Scene, size: tuple[int, int], pixels_of: ImageSource, copied: Sequence[np.ndarray]) -> np.ndarray:
    canvas, matrix = lay_out(scene, size, pixels_of, copied)
    matrix = translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5)  # OpenCV counts from a pixel's centre.
    if matrix[2, :2].any():
        return cv2.warpPerspective(canvas, matrix, size, borderValue=(GREY,) * 3)
    return cv2.warpAffine(canvas, matrix[:2], size, borderValue=(GREY,) * 3)


def lay_out(
    scene: Scene, size: tuple[int, int], pixels_of: ImageSource, copied: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Copies the tiles onto a grey canvas. Returns the canvas and the [3, 3] matrix that maps it to the output.

    `copied` has the polygons of the objects that copy-paste pastes again, mirrored.
    """
    # Only the part in view is needed, unless copy-paste takes pixels from the other side of the canvas.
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
        for polygon in copied:
            cv2.fillPoly(mask, [np.rint(polygon - 0.5).astype(np.int32)], (1,))
        cv2.copyTo(cv2.flip(canvas, 1), cv2.flip(mask, 1), canvas)
    return canvas, scene.matrix @ translation(left, top)


def _part_in_view(scene: Scene, size: tuple[int, int]) -> tuple[int, ...]:
    """Gives the left, top, right and bottom of what the output shows of the canvas, with a margin to interpolate."""
    if scene.matrix[2, :2].any():  # Under perspective, a corner of the output may lie past the horizon.
        return 0, 0, *scene.canvas
    seen = transformed(np.array([[0, 0], [size[0], 0], [0, size[1]], size]), np.linalg.inv(scene.matrix))
    low = (seen.min(axis=0) - 2).astype(int).clip(0, np.subtract(scene.canvas, 1))
    high = (seen.max(axis=0) + 3).astype(int).clip(low + 1, scene.canvas)
    return *low.tolist(), *high.tolist()


def _mixup(first: Sample, second: Sample, weight: float) -> Sample:
    """Blends two images. The objects of both stay, whatever the weight."""
    image = cv2.addWeighted(first.image, weight, second.image, 1 - weight, 0)
    return Sample(image, np.vstack([first.boxes, second.boxes]), np.hstack([first.labels, second.labels]))


def _cutmix(first: Sample, second: Sample, window: tuple[int, int, int, int]) -> Sample:
    """Shows the second image inside a window of the first. The objects that are still visible stay."""
    left, top, right, bottom = window
    first.image[top:bottom, left:right] = second.image[top:bottom, left:right]
    outside, inside = labels.outside_window(first.boxes, window), labels.inside_window(second.boxes, window)
    boxes = np.vstack([outside[0][outside[1]], inside[0][inside[1]]])
    return Sample(first.image, boxes, np.hstack([first.labels[outside[1]], second.labels[inside[1]]]))


def at_size(sample: Sample, height: int, width: int) -> Sample:
    """Resizes a sample and its boxes. A crop or a rotation changes the size, but a batch needs one size."""
    if sample.image.shape[:2] == (height, width):
        return sample
    scale = np.tile([width / sample.image.shape[1], height / sample.image.shape[0]], 2)
    return Sample(resize(sample.image, np.array([width, height])), sample.boxes * scale, sample.labels)


def with_hsv_gains(image: np.ndarray, gains: np.ndarray, hue_shift: float = 0.0) -> np.ndarray:
    """Multiplies hue, saturation and value by [3] gains, after the hue was shifted by so many turns.

    Hue is an angle and wraps around. The other two are clipped.
    """
    if (gains == 1).all() and hue_shift == 0:
        return image
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    if hue_shift:
        shifted = (np.arange(256) + round(180 * hue_shift)) % 180
        hsv[..., 0] = cv2.LUT(cv2.extractChannel(hsv, 0), shifted.astype(np.uint8))
    if 180 * gains[0] > 255:  # OpenCV's hue runs to 180, and it wraps the hue itself as long as it fits a byte.
        hsv[..., 0], gains = hsv[..., 0] * gains[0] % 180, np.array([1, *gains[1:]])
    # This is quicker than a lookup table. The offset of -0.49 makes OpenCV round down, as a lookup table would.
    cv2.transform(hsv, np.column_stack([np.diag(gains), np.full(3, -0.49)]), dst=hsv)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=hsv)
