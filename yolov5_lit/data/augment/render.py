"""The last of the three steps of augmentation: the pixels of a training image are rendered from its plan.

The source images are copied onto the canvas as they are, and the canvas is warped once. Each output pixel is thus
interpolated once, however many geometric augmentations the plan has. The colour augmentation comes last.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import cv2
import numpy as np

from yolov5_lit.data.augment.labels import Moved
from yolov5_lit.data.augment.plan import HUE_STEPS, Plan, Scene, transformed, translation
from yolov5_lit.data.images import resize
from yolov5_lit.ops.letterbox import GREY
from yolov5_lit.structures import Sample

ImageSource = Callable[[int], np.ndarray]  # It gives the [h, w, 3] pixels of the image with this index.
PartnerSource = Callable[[np.random.Generator], Sample]  # It draws another training sample, to be mixed in.


class Transforms(Protocol):
    """The optional transforms of `hyp.albumentations`, which come after the geometry and before the colours."""

    takes_every_sample: bool  # If it is set, `may_change` is always true.

    def __call__(self, sample: Sample, seed: int, draw_partner: PartnerSource | None = None) -> Sample: ...
    def may_change(self, seed: int) -> bool: ...


def render(
    plan: Plan, objects: Moved, pixels_of: ImageSource, library: Transforms, draw_partner: PartnerSource | None = None
) -> Sample:
    """Gives the finished training image of a plan, with its boxes and labels."""
    sample = library(render_geometry(plan, objects, pixels_of), plan.albumentations_seed, draw_partner)
    return sample._replace(image=with_hsv_gains(sample.image, plan.hsv_gains, plan.hue_shift))


def render_geometry(plan: Plan, objects: Moved, pixels_of: ImageSource) -> Sample:
    """Applies mosaic, copy-paste, the affine transform and the flips, and then MixUp or CutMix."""
    image, *others = (
        _warp(scene, plan.size, pixels_of, pasted) for scene, pasted in zip(plan.scenes, objects.pasted, strict=True)
    )
    for second in others:
        if plan.window:  # CutMix shows the second image inside a window of the first.
            left, top, right, bottom = plan.window
            image[top:bottom, left:right] = second[top:bottom, left:right]
        else:  # MixUp blends the two.
            image = cv2.addWeighted(image, plan.mixup_weight, second, 1 - plan.mixup_weight, 0)
    return Sample(image, objects.boxes, objects.labels)


def _warp(scene: Scene, size: tuple[int, int], pixels_of: ImageSource, pasted: Sequence[np.ndarray]) -> np.ndarray:
    canvas, matrix = _lay_out(scene, size, pixels_of, pasted)
    matrix = translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5)  # OpenCV counts from a pixel's centre.
    if matrix[2, :2].any():
        return cv2.warpPerspective(canvas, matrix, size, borderValue=(GREY,) * 3)
    return cv2.warpAffine(canvas, matrix[:2], size, borderValue=(GREY,) * 3)


def _lay_out(
    scene: Scene, size: tuple[int, int], pixels_of: ImageSource, pasted: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Copies the tiles onto a grey canvas. Returns the canvas and the [3, 3] matrix that maps it to the output.

    `pasted` has the polygons of the objects that copy-paste pastes again, mirrored.
    """
    # Only the part in view is needed, unless copy-paste takes pixels from the other side of the canvas.
    left, top, right, bottom = (0, 0, *scene.canvas) if pasted else parts_in_view([scene], size)[0].tolist()
    canvas = np.full((bottom - top, right - left, 3), GREY, np.uint8)
    for tile in scene.tiles:
        x1, x2 = max(tile.left, left), min(tile.left + tile.width, right)
        y1, y2 = max(tile.top, top), min(tile.top + tile.height, bottom)
        if x1 < x2 and y1 < y2:
            source = pixels_of(tile.image)[y1 - tile.top : y2 - tile.top, x1 - tile.left : x2 - tile.left]
            canvas[y1 - top : y2 - top, x1 - left : x2 - left] = source
    if pasted:
        mask = np.zeros(canvas.shape[:2], np.uint8)
        for polygon in pasted:
            cv2.fillPoly(mask, [np.rint(polygon - 0.5).astype(np.int32)], (1,))
        cv2.copyTo(cv2.flip(canvas, 1), cv2.flip(mask, 1), canvas)
    return canvas, scene.matrix @ translation(left, top)


def parts_in_view(scenes: Sequence[Scene], size: tuple[int, int]) -> np.ndarray:
    """Gives the [scenes, 4] boxes on the canvases that the output shows, with a margin to interpolate."""
    matrices, canvases = np.array([each.matrix for each in scenes]), np.array([each.canvas for each in scenes])
    corners = np.array([[0, 0], [size[0], 0], [0, size[1]], size])
    seen = transformed(corners[:, None], np.linalg.inv(matrices))  # [4, scenes, 2]
    low = (seen.min(axis=0) - 2).astype(int).clip(0, canvases - 1)
    high = (seen.max(axis=0) + 3).astype(int).clip(low + 1, canvases)
    # Under perspective, a corner of the output may lie past the horizon, so the whole canvas is taken.
    is_tilted = matrices[:, 2, :2].any(axis=1)
    low[is_tilted], high[is_tilted] = 0, canvases[is_tilted]
    return np.hstack([low, high])


def at_size(sample: Sample, height: int, width: int) -> Sample:
    """Resizes a sample and its boxes. A crop or a rotation changes the size, but a batch needs one size."""
    if sample.image.shape[:2] == (height, width):
        return sample
    scale = np.tile([width / sample.image.shape[1], height / sample.image.shape[0]], 2)
    return Sample(resize(sample.image, np.array([width, height])), sample.boxes * scale, sample.labels)


def with_hsv_gains(image: np.ndarray, gains: np.ndarray, hue_shift: int = 0) -> np.ndarray:
    """Multiplies hue, saturation and value by [3] gains, after the hue was shifted by so many steps.

    Hue is an angle and wraps around. The other two are clipped.
    """
    if (gains == 1).all() and hue_shift == 0:
        return image
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    if hue_shift:
        shifted = (np.arange(256) + hue_shift) % HUE_STEPS
        hsv[..., 0] = cv2.LUT(cv2.extractChannel(hsv, 0), shifted.astype(np.uint8))
    if HUE_STEPS * gains[0] > 255:  # OpenCV wraps the hue itself as long as it fits a byte.
        hsv[..., 0], gains = hsv[..., 0] * gains[0] % HUE_STEPS, np.array([1, *gains[1:]])
    # This is quicker than a lookup table. The offset of -0.49 makes OpenCV round down, as a lookup table would.
    cv2.transform(hsv, np.column_stack([np.diag(gains), np.full(3, -0.49)]), dst=hsv)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=hsv)
