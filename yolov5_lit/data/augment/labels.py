"""Moves the labels by a plan: onto the canvas, through copy-paste, and into the output."""

from typing import NamedTuple

import numpy as np

from yolov5_lit.data.augment.plan import Scene, transformed
from yolov5_lit.data.dataset import Ragged, Split

MIN_SIDE = 2  # pixels
MAX_ASPECT_RATIO = 100
MIN_SHARE_LEFT = 0.1
MIN_SHARE_LEFT_OF_OUTLINED = 0.01  # an outline shows what is really in view, so even a small part is rightly labelled
MAX_COVER_BY_PASTED = 0.3


class CanvasObjects(NamedTuple):
    boxes: np.ndarray  # [K, 4]
    labels: np.ndarray  # [K]
    outlines: Ragged  # K rows of [points, 2]; empty for a plain box


def objects_on_canvas(split: Split, scene: Scene) -> CanvasObjects:
    per_tile = [split.trainable_objects(tile.image) for tile in scene.tiles]
    rows = np.concatenate(per_tile)
    tiles = np.array(scene.tiles).repeat([len(part) for part in per_tile], axis=0)  # [K, 5] each object's tile
    offset, scale = tiles[:, 1:3], tiles[:, 3:5] / split.images.sizes[tiles[:, 0]]
    corners = split.objects.boxes[rows].reshape(-1, 2, 2) * scale[:, None] + offset[:, None]
    outlines = split.objects.polygons.take(rows)
    lengths = np.diff(outlines.starts)
    points = outlines.values.reshape(-1, 2) * scale.repeat(lengths, axis=0) + offset.repeat(lengths, axis=0)
    return CanvasObjects(
        corners.clip(0, scene.canvas).reshape(-1, 4),
        split.objects.labels[rows],
        Ragged(points.clip(0, scene.canvas), outlines.starts),
    )


def copy_paste(objects: CanvasObjects, scene: Scene) -> tuple[CanvasObjects, list[np.ndarray]]:
    """Adds mirrored copies of some outlined objects, where they hide little. Also gives the outlines to copy from."""
    if scene.paste_share == 0:
        return objects, []
    random, width = np.random.default_rng(scene.paste_seed), scene.canvas[0]
    outlined = np.flatnonzero((np.diff(objects.outlines.starts) > 0) & (_areas(objects.boxes) > 0))
    boxes, copied = objects.boxes, []
    for row in random.permutation(outlined)[: round(scene.paste_share * len(outlined))]:
        x1, y1, x2, y2 = boxes[row]
        mirrored = np.array([width - x2, y1, width - x1, y2])
        shared = np.hstack([np.maximum(boxes[:, :2], mirrored[:2]), np.minimum(boxes[:, 2:], mirrored[2:])])
        if (_areas(shared) < MAX_COVER_BY_PASTED * _areas(boxes) + 1e-9).all():
            boxes = np.vstack([boxes, mirrored])
            copied.append(row)
    rows = np.array([*range(len(objects.boxes)), *copied], dtype=np.int64)
    outlines = objects.outlines.take(rows)
    new_points = outlines.values[len(objects.outlines.values) :]
    new_points[:, 0] = width - new_points[:, 0]
    return CanvasObjects(boxes, objects.labels[rows], outlines), [objects.outlines[row] for row in copied]


def objects_in_output(objects: CanvasObjects, scene: Scene, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The [K, 4] boxes and [K] labels of the objects of which enough is left."""
    corners = transformed(objects.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]], scene.matrix).clip(0, size)
    boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    is_outlined = np.diff(objects.outlines.starts) > 0
    if is_outlined.any():
        outlines = objects.outlines.take(np.flatnonzero(is_outlined))
        boxes[is_outlined] = visible_extent(Ragged(transformed(outlines.values, scene.matrix), outlines.starts), size)

    sides = boxes[:, 2:] - boxes[:, :2]
    shorter, longer = sides.min(axis=1), sides.max(axis=1)
    area_before = _areas(objects.boxes) * scene.zoom**2
    min_share = np.where(is_outlined, MIN_SHARE_LEFT_OF_OUTLINED, MIN_SHARE_LEFT)
    kept = (shorter > MIN_SIDE) & (longer < MAX_ASPECT_RATIO * shorter) & (_areas(boxes) > min_share * area_before)
    kept &= area_before > 0  # an object flattened against the canvas's edge regains an area when it is rotated
    return boxes[kept], objects.labels[kept]


def visible_extent(outlines: Ragged, size: tuple[int, int]) -> np.ndarray:
    """[K, 4] boxes around the part of each outline that lies in a frame of `size`; inverted where there is none."""
    firsts, start = outlines.starts[:-1], outlines.values
    end = np.roll(start, -1, axis=0)
    end[outlines.starts[1:] - 1] = start[firsts]
    step = np.where(end == start, 1e-9, end - start)  # [P, 2] one edge for each point

    # Each edge is in the frame between two fractions of its length.
    at_near_side, at_far_side = -start / step, (size - start) / step
    enters = np.minimum(at_near_side, at_far_side).max(axis=1, keepdims=True).clip(min=0)
    leaves = np.maximum(at_near_side, at_far_side).min(axis=1, keepdims=True).clip(max=1)
    ends = np.where(enters <= leaves, [start + enters * step, start + leaves * step], np.nan)  # [2, P, 2]
    low, high = np.fmin.reduceat(np.fmin(*ends), firsts), np.fmax.reduceat(np.fmax(*ends), firsts)

    # A corner of the frame counts too if the outline is around it: a ray from there crosses an odd number of edges.
    frame = np.array([[0, 0], [size[0], 0], [0, size[1]], size], dtype=np.float64)
    x, y = frame.T[:, :, None]  # [4, 1] each
    crossed = ((start[:, 1] > y) != (end[:, 1] > y)) & (start[:, 0] + (y - start[:, 1]) * step[:, 0] / step[:, 1] > x)
    enclosed = np.where(np.logical_xor.reduceat(crossed, firsts, axis=1)[..., None], frame[:, None], np.nan)
    low, high = np.fmin(low, np.fmin.reduce(enclosed)), np.fmax(high, np.fmax.reduce(enclosed))
    return np.hstack([np.nan_to_num(low, nan=1).clip(0, size), np.nan_to_num(high, nan=0).clip(0, size)])


def inside_window(boxes: np.ndarray, window: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The [K, 4] boxes clipped to it, and of which enough is left."""
    clipped = boxes.clip(window[:2] * 2, window[2:] * 2)
    return clipped, _is_enough(clipped, _areas(clipped), boxes)


def outside_window(boxes: np.ndarray, window: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The [K, 4] boxes around what it does not cover, and of which enough is left."""
    covered, left = inside_window(boxes, window)[0], boxes.copy()
    is_reached = covered == boxes  # [K, 4] at each side
    for side in range(4):
        opposite = (side + 2) % 4
        is_lost = is_reached[:, [side, (side + 1) % 4, (side + 3) % 4]].all(axis=1)
        left[is_lost, side] = covered[is_lost, opposite]
    return left, _is_enough(left, _areas(boxes) - _areas(covered), boxes)


def _is_enough(left: np.ndarray, visible_area: np.ndarray, before: np.ndarray) -> np.ndarray:
    return ((left[:, 2:] - left[:, :2]).min(axis=1) > MIN_SIDE) & (visible_area > MIN_SHARE_LEFT * _areas(before))


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(min=0).prod(axis=1)
