"""Turns a batch's plans into a render order: a few small tensors that tell `device.py` what to draw.

This is the loader's whole part in rendering on the device. The device has one long list of pixels: first the stored
training images, if they fit, and then whatever pixels came with the order. A tile is described by where it lies in
that list. Each scene is drawn on a square canvas that has the mosaic's centre in its middle, so that each tile lies in
one quarter. In shapes, B counts the samples, M those that have a second scene, and S = B + M the scenes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolov5_lit.data.augment.plan import Plan, Scene, Tile
from yolov5_lit.data.augment.render import parts_in_view
from yolov5_lit.data.image_store import ImageStore

_NO_TILE = Tile(0, 0, 0, 0, 0)


class RenderOrder(NamedTuple):
    """Stands in for the images of a batch until the batch is on the device. The B first scenes come first."""

    # [S, 4, 6] for each quarter of a canvas: the index in the list of pixels that its top left corner would have, the
    # length of its tile's rows, and the box within the quarter that the tile fills
    quarters: Tensor
    inverses: Tensor  # [S, 3, 3] from the output's pixels to the canvas's
    colours: Tensor | None  # [B, 4] the gains of hue, saturation and value, and the hue's shift
    mixes: Tensor | None  # [M, 6] for each second scene: its sample, its share of the blend, and its window
    pixels: Tensor | None  # [P, 3] uint8 pixels that the device does not have yet
    size: Sequence[int]  # the output's width and height


def render_order(
    plans: Sequence[Plan], drawn: Mapping[int, np.ndarray], store: ImageStore, is_on_device: bool
) -> RenderOrder:
    """Describes a batch. `drawn` has, by position, the images that the loader made itself up to their colours."""
    size = plans[0].size
    whole = Scene([Tile(0, 0, 0, *size)], size, np.eye(3), zoom=1, paste_share=0, paste_seed=0)
    mixed = {number: plan for number, plan in enumerate(plans) if len(plan.scenes) > 1 and number not in drawn}
    scenes = [whole if number in drawn else plan.scenes[0] for number, plan in enumerate(plans)]
    scenes += [plan.scenes[1] for plan in mixed.values()]

    # A single image takes the bottom right quarter, whose tile has its top left corner at the mosaic's centre.
    tiles = np.array([[_NO_TILE] * (4 - len(scene.tiles)) + scene.tiles for scene in scenes])  # [S, 4, 5]
    image, corner, tile_size = tiles[..., 0], tiles[..., 1:3], tiles[..., 3:]
    view = parts_in_view(scenes, size)[:, None]
    low, high = (side.clip(view[..., :2], view[..., 2:]) for side in (corner, corner + tile_size))  # [S, 4, 2] each

    # These say where each tile's pixel at `low` is in the list of pixels, and how far apart the tile's rows are.
    row_length = tile_size[..., 0].copy()
    start = store.starts[image] + _distance(low - corner, row_length)
    is_sent = (high - low).prod(axis=2) > 0
    if is_on_device:
        is_sent[[number for number in range(len(scenes)) if number not in drawn]] = False
    crops = []
    for scene, quarter in np.argwhere(is_sent).tolist():
        (x1, y1), (x2, y2) = (side[scene, quarter] - corner[scene, quarter] for side in (low, high))
        crops.append((drawn[scene] if scene in drawn else store.pixels(image[scene, quarter]))[y1:y2, x1:x2])
    pixels, places = _joined(crops)
    start[is_sent], row_length[is_sent] = places + (store.starts[-1] if is_on_device else 0), (high - low)[is_sent, 0]

    side = store.longer_side
    canvas_corner = corner[:, 3] - side  # [S, 2] where the device's canvas begins on the plan's
    quarter_corner = canvas_corner[:, None] + side * np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    low, high = low - quarter_corner, high - quarter_corner
    quarters = np.dstack([start - _distance(low, row_length), row_length, low, high])
    inverses = np.linalg.inv([scene.matrix for scene in scenes])
    inverses[:, :2] -= canvas_corner[:, :, None] * inverses[:, 2:]

    colours = np.array([[*plan.hsv_gains.tolist(), plan.hue_shift] for plan in plans], np.float32)
    # MixUp blends the whole output, and CutMix replaces all that is within a window.
    mixes = [
        (number, 1, *plan.window) if plan.window else (number, 1 - plan.mixup_weight, 0, 0, *size)
        for number, plan in mixed.items()
    ]
    return RenderOrder(
        torch.from_numpy(quarters),
        torch.from_numpy(inverses.astype(np.float32)),
        None if (colours == [1, 1, 1, 0]).all() else torch.from_numpy(colours),
        torch.tensor(mixes, dtype=torch.float32) if mixes else None,
        pixels if crops else None,
        size,
    )


def _distance(step: np.ndarray, row_length: np.ndarray) -> np.ndarray:
    """Says how far a [..., 2] step to the right and down leads in a list of pixels."""
    return step[..., 1] * row_length + step[..., 0]


def _joined(crops: Sequence[np.ndarray]) -> tuple[Tensor, np.ndarray]:
    """Copies [h, w, 3] images into one [P, 3] list of pixels. Also returns where each of them starts."""
    starts = np.cumsum([0, *(crop.size // 3 for crop in crops)])
    pixels = torch.empty((starts[-1], 3), dtype=torch.uint8)
    for crop, start in zip(crops, starts, strict=False):
        pixels.numpy()[start : start + crop.size // 3].reshape(crop.shape)[:] = crop
    return pixels, starts[:-1]
