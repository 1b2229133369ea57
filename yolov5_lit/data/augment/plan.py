"""The first of the three steps of augmentation: every random choice for one training image is drawn into a plan.

YOLOv5 places four images on a canvas that is twice as wide and high as the output (mosaic). A random affine transform
then zooms and shifts the canvas, and the output is cut from its middle. Flips and colour gains follow. No pixel is
touched here: `labels.py` moves the boxes by the plan, and `render.py` makes the image.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolov5_lit.data.augment.settings import Augmentation

IMAGES_PER_PLAN = 8  # MixUp blends two mosaics of four images each.
HUE_STEPS = 180  # OpenCV divides the colour circle into so many steps, so that a hue fits a byte.


class Tile(NamedTuple):
    """A tile is one source image's place on the canvas, in pixels. It may reach over the canvas's edges."""

    image: int  # This is its index in the training split.
    left: int
    top: int
    width: int
    height: int


class Scene(NamedTuple):
    """A scene is one or four tiles on a grey canvas, with the matrix that maps the canvas to the output."""

    tiles: list[Tile]  # Four are in the order top left, top right, bottom left, bottom right.
    canvas: tuple[int, int]  # width and height
    matrix: np.ndarray  # [3, 3] the affine transform and the flips, where pixel i spans i to i + 1
    zoom: float  # This is the scale factor within the matrix.
    paste_share: float  # Copy-paste duplicates this share of the objects that have a polygon.
    paste_seed: int


class Plan(NamedTuple):
    """A plan holds all that is needed to make one training image, so that rendering it is repeatable."""

    size: tuple[int, int]  # the output's width and height
    scenes: list[Scene]  # There is one scene, or two with MixUp or CutMix.
    mixup_weight: float  # This is the first scene's share of the blend.
    hsv_gains: np.ndarray  # [3] factors for hue, saturation and value
    albumentations_seed: int
    window: tuple[int, int, int, int] | None = None  # CutMix shows the second scene in this box.
    hue_shift: int = 0  # So many of the `HUE_STEPS` are added to the hue.


def draw_plan(
    random: np.random.Generator,
    settings: Augmentation,
    images: Sequence[int],
    sizes: np.ndarray,
    size: tuple[int, int],
    mosaic_probability: float,
) -> Plan:
    """Draws the plan for an output of `size`.

    `images` has eight indices: that of the sample's own image, and then seven partners for mosaic and MixUp.
    `sizes` [8, 2] has their widths and heights, after the longer side was resized to the training size.
    """
    # Every number is drawn even if it is not used. An ablation that turns off one augmentation then gets the same
    # numbers as its baseline for all the others.
    is_mosaic, is_mixed, *flips = random.random(4) < [
        mosaic_probability,
        settings.mixup,
        settings.fliplr,
        settings.flipud,
    ]
    hsv_gains = 1 + random.uniform(-1, 1, 3) * [settings.hsv_h, settings.hsv_s, settings.hsv_v]
    hue_shift = 0
    if settings.shift_hue:
        hue_shift, hsv_gains[0] = round(HUE_STEPS * (hsv_gains[0] - 1)), 1
    mixup_weight, albumentations_seed = (
        random.beta(settings.mixup_beta, settings.mixup_beta),
        int(random.integers(2**31)),
    )
    window = _draw_window(albumentations_seed, settings.cutmix, size) if settings.cutmix else None

    scenes = []
    for first in (0, 4) if window or (is_mosaic and is_mixed) else (0,):
        canvas = (2 * size[0], 2 * size[1]) if is_mosaic else size
        matrix, zoom = _draw_affine(random, settings, canvas, size)
        if is_mosaic:
            four = slice(first, first + 4)
            tiles = _draw_mosaic(random, images[four], sizes[four].tolist(), size, settings.own_image_first)
        else:
            width, height = sizes[first].tolist()
            tiles = [Tile(images[first], (size[0] - width) // 2, (size[1] - height) // 2, width, height)]
        paste_share = settings.copy_paste if is_mosaic else 0.0
        scenes.append(
            Scene(tiles, canvas, _flip(size, *flips) @ matrix, zoom, paste_share, int(random.integers(2**31)))
        )
    return Plan(size, scenes, mixup_weight, hsv_gains, albumentations_seed, window, hue_shift)


def _draw_window(seed: int, probability: float, size: tuple[int, int]) -> tuple[int, int, int, int] | None:
    """Draws CutMix's box, with a uniform area and centre. It has its own generator, so it changes no other draw."""
    chance, share, x, y = np.random.default_rng([seed, 1]).random(4)
    centre, reach = np.array([x, y]) * size, math.sqrt(share) * np.array(size) / 2
    (left, top), (right, bottom) = np.clip([centre - reach, centre + reach], 0, size).round().astype(int).tolist()
    return (left, top, right, bottom) if chance < probability else None


def _draw_mosaic(
    random: np.random.Generator,
    images: Sequence[int],
    sizes: Sequence[Sequence[int]],
    size: tuple[int, int],
    own_image_first: bool,
) -> list[Tile]:
    """Draws a point in the middle half of the canvas, and puts four images around it, each with a corner on it."""
    x, y = (int(random.uniform(side / 2, 3 * side / 2)) for side in size)
    order, tiles = random.permutation(4).tolist(), []
    if own_image_first:
        order.sort(key=lambda source: source != 0)
    for (is_left, is_above), source in zip([(1, 1), (0, 1), (1, 0), (0, 0)], order, strict=True):
        width, height = sizes[source]
        tiles.append(Tile(images[source], x - is_left * width, y - is_above * height, width, height))
    return tiles


def _draw_affine(
    random: np.random.Generator, settings: Augmentation, canvas: tuple[int, int], size: tuple[int, int]
) -> tuple[np.ndarray, float]:
    """Draws a perspective, a rotation, a zoom, a shear and a shift. Returns their [3, 3] product, and the zoom."""
    tilt_x, tilt_y, angle, zoom, shear_x, shear_y, shift_x, shift_y = random.uniform(-1, 1, 8).tolist()
    perspective = np.eye(3)
    # Past this tilt the horizon would come onto the canvas, and what lies behind it would be mirrored.
    perspective[2, :2] = min(settings.perspective, 1.8 / sum(canvas)) * np.array([tilt_x, tilt_y])
    zoom, angle = 1 + zoom * settings.scale, math.radians(angle * settings.degrees)
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    rotation = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    shear = np.eye(3)
    shear[0, 1], shear[1, 0] = (math.tan(math.radians(value * settings.shear)) for value in (shear_x, shear_y))
    shift = translation((0.5 + shift_x * settings.translate) * size[0], (0.5 + shift_y * settings.translate) * size[1])
    # The product reads from right to left, and begins by moving the canvas's centre to the origin.
    return shift @ shear @ rotation @ perspective @ translation(-canvas[0] / 2, -canvas[1] / 2), zoom


def _flip(size: tuple[int, int], horizontal: bool, vertical: bool) -> np.ndarray:
    matrix = translation(size[0] * horizontal, size[1] * vertical)
    matrix[0, 0], matrix[1, 1] = -1 if horizontal else 1, -1 if vertical else 1
    return matrix


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], dtype=np.float64)


def transformed(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Maps [..., 2] points in homogeneous coordinates, by one [3, 3] matrix or by [..., 3, 3] of their own."""
    x, y = points[..., 0], points[..., 1]
    u, v, depth = (matrix[..., row, 0] * x + matrix[..., row, 1] * y + matrix[..., row, 2] for row in range(3))
    return np.stack([u / depth, v / depth], axis=-1)
