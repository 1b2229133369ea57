"""The second of the three steps of augmentation: the ground-truth boxes are moved as the plan moves the pixels.

They go from each source image onto the canvas, and from there into the output. An object that comes out too small,
too thin or mostly out of view is dropped, because the network could not learn to find it. The objects of a whole
batch are moved together, since NumPy takes hardly longer for that than for one image's. In shapes, K counts objects.
"""

from collections.abc import Sequence
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from yolov5_lit.data.augment.plan import Plan, Scene, transformed
from yolov5_lit.data.dataset import Ragged, Split

MIN_SIDE = 2  # A box is kept only if both its sides are longer than so many pixels.
MAX_ASPECT_RATIO = 100
MIN_SHARE_LEFT = 0.1  # A box is kept only if more than this share of its area is in view.
MIN_SHARE_LEFT_WITH_POLYGON = 0.01  # A polygon tells what is really in view, so even a small part gets the right box.
MAX_COVER_BY_PASTED = 0.3  # A pasted object must hide less than this share of every other box.


class Moved(NamedTuple):
    """The objects that one plan's output shows."""

    boxes: np.ndarray  # [K, 4] in the output's pixels
    labels: np.ndarray  # [K]
    pasted: list[list[np.ndarray]]  # For each scene, these are the polygons whose pixels copy-paste must mirror.


class CanvasObjects(NamedTuple):
    """The objects of several scenes, in the order of the scenes. Each is in the pixels of its own scene's canvas."""

    scene: np.ndarray  # [K] the number of the object's scene
    boxes: np.ndarray  # [K, 4]
    labels: np.ndarray  # [K]
    polygons: Ragged  # K rows of [points, 2]; empty for a plain box


def move_objects(split: Split, plans: Sequence[Plan]) -> list[Moved]:
    """Gives the objects in the output of each plan. The plans must have one size, as those of a batch do."""
    scenes = [scene for plan in plans for scene in plan.scenes]
    objects, pasted = copy_paste(objects_on_canvas(split, scenes), scenes)
    boxes, is_kept = boxes_in_output(objects, scenes, plans[0].size)
    boxes, labels, rows = boxes[is_kept], objects.labels[is_kept], _rows_of_each(objects.scene[is_kept], len(scenes))
    of_scenes = (Moved(boxes[own], labels[own], [polygons]) for own, polygons in zip(rows, pasted, strict=True))
    return [_mixed(plan, *islice(of_scenes, len(plan.scenes))) for plan in plans]


def _rows_of_each(scene: np.ndarray, scenes: int) -> list[slice]:
    """Finds where each scene's objects lie, given the sorted [K] numbers of the objects' scenes."""
    return [slice(start, stop) for start, stop in pairwise(np.searchsorted(scene, np.arange(scenes + 1)).tolist())]


def objects_on_canvas(split: Split, scenes: Sequence[Scene]) -> CanvasObjects:
    """Scales and shifts the objects of each source image to where its tile lies, and clips them to the canvas."""
    tiles = np.array([(number, *scene.canvas, *tile) for number, scene in enumerate(scenes) for tile in scene.tiles])
    rows, tile = split.trainable_objects_of(tiles[:, 3])
    scene, canvas, image, offset, size = np.split(tiles[tile], [1, 3, 4, 6], axis=1)  # K rows each
    scale = size / split.images.sizes[image[:, 0]]
    corners = split.objects.boxes[rows].reshape(-1, 2, 2) * scale[:, None] + offset[:, None]
    polygons = split.objects.polygons.take(rows)
    scales, offsets, canvases = (each.repeat(np.diff(polygons.starts), axis=0) for each in (scale, offset, canvas))
    points = polygons.values.reshape(-1, 2) * scales + offsets
    return CanvasObjects(
        scene[:, 0],
        corners.clip(0, canvas[:, None]).reshape(-1, 4),
        split.objects.labels[rows],
        Ragged(points.clip(0, canvases), polygons.starts),
    )


def copy_paste(objects: CanvasObjects, scenes: Sequence[Scene]) -> tuple[CanvasObjects, list[list[np.ndarray]]]:
    """Adds mirrored copies of some objects that have a polygon. Also returns each scene's polygons to copy."""
    if not any(scene.paste_share for scene in scenes):
        return objects, [[] for _ in scenes]
    has_polygon = np.diff(objects.polygons.starts) > 0
    chosen = [
        [own.start + row for row in _choose_to_paste(objects.boxes[own], has_polygon[own], scene)]
        for scene, own in zip(scenes, _rows_of_each(objects.scene, len(scenes)), strict=True)
    ]
    rows = np.array([*range(len(objects.boxes)), *chain(*chosen)], dtype=np.int64)
    order = np.argsort(objects.scene[rows], kind="stable")  # A scene's copies come after its own objects.
    rows, is_copy = rows[order], order >= len(objects.boxes)

    widths = np.array([scene.canvas[0] for scene in scenes])[objects.scene[rows]]
    boxes, polygons = objects.boxes[rows], objects.polygons.take(rows)
    boxes[is_copy, 0::2] = widths[is_copy, None] - boxes[is_copy, 2::-2]
    lengths, x = np.diff(polygons.starts), polygons.values[:, 0]
    x[:] = np.where(is_copy.repeat(lengths), widths.repeat(lengths) - x, x)
    pasted = [[objects.polygons[row] for row in of_scene] for of_scene in chosen]
    return CanvasObjects(objects.scene[rows], boxes, objects.labels[rows], polygons), pasted


def _choose_to_paste(boxes: np.ndarray, has_polygon: np.ndarray, scene: Scene) -> list[int]:
    """Draws some of one scene's objects, and gives the rows of those whose mirror image would hide little."""
    candidates, width, chosen = np.flatnonzero(has_polygon & (_areas(boxes) > 0)), scene.canvas[0], []
    drawn = np.random.default_rng(scene.paste_seed).permutation(candidates)
    for row in drawn[: round(scene.paste_share * len(candidates))]:
        x1, y1, x2, y2 = boxes[row]
        mirrored = np.array([width - x2, y1, width - x1, y2])
        shared = np.hstack([np.maximum(boxes[:, :2], mirrored[:2]), np.minimum(boxes[:, 2:], mirrored[2:])])
        if (_areas(shared) < MAX_COVER_BY_PASTED * _areas(boxes) + 1e-9).all():
            boxes = np.vstack([boxes, mirrored])
            chosen.append(row)
    return chosen


def boxes_in_output(
    objects: CanvasObjects, scenes: Sequence[Scene], size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the [K, 4] boxes in the output, and a [K] mask of the objects that are still visible enough.

    A transformed box is the upright box around its four transformed corners, so a rotation makes it too large. Where
    an object has a polygon, the box is drawn around the transformed polygon instead, which keeps it tight.
    """
    matrices, lengths = np.array([scene.matrix for scene in scenes]), np.diff(objects.polygons.starts)
    corners = objects.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]].swapaxes(0, 1)  # [4, K, 2]
    corners = transformed(corners, matrices[objects.scene])
    boxes = np.hstack([corners.min(axis=0), corners.max(axis=0)])
    has_polygon = lengths > 0
    if has_polygon.any():
        points = transformed(objects.polygons.values, matrices[objects.scene].repeat(lengths, axis=0))
        boxes[has_polygon] = _around_polygons(Ragged.from_lengths(points, lengths[has_polygon]), size)
    boxes = boxes.clip(0, size * 2)

    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    shorter, longer = np.minimum(width, height), np.maximum(width, height)
    area_before = _areas(objects.boxes) * np.array([scene.zoom**2 for scene in scenes])[objects.scene]
    min_share = np.where(has_polygon, MIN_SHARE_LEFT_WITH_POLYGON, MIN_SHARE_LEFT)
    kept = (shorter > MIN_SIDE) & (longer < MAX_ASPECT_RATIO * shorter) & (_areas(boxes) > min_share * area_before)
    kept &= area_before > 0  # A box that was clipped to a line on the canvas regains an area when it is rotated.
    return boxes, kept


def _around_polygons(polygons: Ragged, size: tuple[int, int]) -> np.ndarray:
    """Gives [K, 4] boxes around the polygons. Only the few that the frame cuts need the slow `visible_extent`."""
    low, high = (each.reduceat(polygons.values, polygons.starts[:-1]) for each in (np.minimum, np.maximum))
    boxes = np.hstack([low, high])
    is_cut = ((low < 0) | (high > size)).any(axis=1) & ((high > 0) & (low < size)).all(axis=1)
    if is_cut.any():
        boxes[is_cut] = visible_extent(polygons.take(np.flatnonzero(is_cut)), size)
    return boxes


def visible_extent(polygons: Ragged, size: tuple[int, int]) -> np.ndarray:
    """Gives [K, 4] boxes around the part of each polygon inside a frame of `size`. With no such part, x1 > x2."""
    firsts, start = polygons.starts[:-1], polygons.values
    end = np.roll(start, -1, axis=0)
    end[polygons.starts[1:] - 1] = start[firsts]
    step = np.where(end == start, 1e-9, end - start)  # [P, 2] one edge for each point

    # Each edge is in the frame between two fractions of its length.
    at_near_side, at_far_side = -start / step, (size - start) / step
    enters = np.maximum(*np.minimum(at_near_side, at_far_side).T).clip(min=0)[:, None]
    leaves = np.minimum(*np.maximum(at_near_side, at_far_side).T).clip(max=1)[:, None]
    ends = np.where(enters <= leaves, [start + enters * step, start + leaves * step], np.nan)  # [2, P, 2]
    low, high = np.fmin.reduceat(np.fmin(*ends), firsts), np.fmax.reduceat(np.fmax(*ends), firsts)

    # A corner of the frame counts too if the polygon is around it: a ray from there crosses an odd number of edges.
    frame = np.array([[0, 0], [size[0], 0], [0, size[1]], size], dtype=np.float64)
    x, y = frame.T[:, :, None]  # [4, 1] each
    crossed = ((start[:, 1] > y) != (end[:, 1] > y)) & (start[:, 0] + (y - start[:, 1]) * step[:, 0] / step[:, 1] > x)
    enclosed = np.where(np.logical_xor.reduceat(crossed, firsts, axis=1)[..., None], frame[:, None], np.nan)
    low, high = np.fmin(low, np.fmin.reduce(enclosed)), np.fmax(high, np.fmax.reduce(enclosed))
    return np.hstack([np.nan_to_num(low, nan=1).clip(0, size), np.nan_to_num(high, nan=0).clip(0, size)])


def _mixed(plan: Plan, first: Moved, second: Moved | None = None) -> Moved:
    """Joins the objects of a plan's scenes. MixUp keeps all of them, and CutMix those that are still visible."""
    if second is None:
        return first
    boxes, labels = [first.boxes, second.boxes], [first.labels, second.labels]
    if plan.window:
        for number, cut in enumerate([outside_window, inside_window]):
            left, is_kept = cut(boxes[number], plan.window)
            boxes[number], labels[number] = left[is_kept], labels[number][is_kept]
    return Moved(np.vstack(boxes), np.hstack(labels), first.pasted + second.pasted)


def inside_window(boxes: np.ndarray, window: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Clips [K, 4] boxes to CutMix's window. Also returns a [K] mask of those that are still visible enough."""
    clipped = boxes.clip(window[:2] * 2, window[2:] * 2)
    return clipped, _is_enough(clipped, _areas(clipped), boxes)


def outside_window(boxes: np.ndarray, window: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Shrinks [K, 4] boxes to what CutMix's window leaves visible. Also returns a [K] mask of those to keep."""
    covered, left = inside_window(boxes, window)[0], boxes.copy()
    is_reached = covered == boxes  # [K, 4] whether the window reaches each side of the box
    # A side moves inwards only if the window covers it along its whole length.
    for side in range(4):
        opposite = (side + 2) % 4
        is_lost = is_reached[:, [side, (side + 1) % 4, (side + 3) % 4]].all(axis=1)
        left[is_lost, side] = covered[is_lost, opposite]
    return left, _is_enough(left, _areas(boxes) - _areas(covered), boxes)


def _is_enough(left: np.ndarray, visible_area: np.ndarray, before: np.ndarray) -> np.ndarray:
    return ((left[:, 2:] - left[:, :2]).min(axis=1) > MIN_SIDE) & (visible_area > MIN_SHARE_LEFT * _areas(before))


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(min=0).prod(axis=1)
