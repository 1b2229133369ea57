"""Tiled prediction: a large image is cut into overlapping tiles, so that its small objects are not scaled away.

An object that is smaller than the overlap lies whole in at least one tile. For larger objects, the image is tiled
again with tiles twice as wide, and so on until one tile holds all of it. Each such round is a level of the pyramid.
All tiles are scaled to the network's input, so the coarser levels together add only a third to the work.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import count, pairwise, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from yolov5_lit.data.dataset import Split
from yolov5_lit.data.images import read_image, resize
from yolov5_lit.errors import UserError
from yolov5_lit.inference.networks import BATCH_SIZE, Network
from yolov5_lit.inference.seams import Sightings, merge_across_seams
from yolov5_lit.models.input_size import MAX_IMAGE_SIZE
from yolov5_lit.ops.letterbox import Letterbox
from yolov5_lit.ops.nms import NMS
from yolov5_lit.structures import Detections

if TYPE_CHECKING:
    from yolov5_lit.evaluation.coco import Evaluation
    from yolov5_lit.evaluation.limits import Limits

OVERLAP = 0.25  # Neighbouring tiles share at least this fraction of their side.
EDGE = 0.025  # A box that ends within this fraction of the side from a seam counts as cut by it.
SMALLEST_TILE = 64


class Span(NamedTuple):
    """The columns or the rows of the image that a tile covers."""

    start: int
    stop: int
    previous_stop: float  # where the tile before it ends; -inf at the image's border
    next_start: float  # where the tile after it begins; inf at the image's border


class Tile(NamedTuple):
    columns: Span
    rows: Span
    level: int  # The tile is 2**level times as wide as those of the finest level.

    @property
    def box(self) -> np.ndarray:
        return np.array([self.columns.start, self.rows.start, self.columns.stop, self.rows.stop])


def spans(length: int, side: int) -> list[Span]:
    """Covers `length` pixels with the fewest evenly spaced tiles that overlap enough."""
    if length <= side:
        return [Span(0, length, -math.inf, math.inf)]
    steps = math.ceil((length - side) / math.floor(side * (1 - OVERLAP)))
    starts = [(length - side) * step // steps for step in range(steps + 1)]
    previous_stops = [-math.inf, *(previous + side for previous, _ in pairwise(starts))]
    neighbours = zip(starts, previous_stops, [*starts[1:], math.inf], strict=True)
    return [Span(start, start + side, previous_stop, next_start) for start, previous_stop, next_start in neighbours]


def pyramid(image_size: Sequence[int], tile_size: Sequence[int]) -> Iterator[list[Tile]]:
    """Yields the tiles of each level, the finest first. Both sizes are a width and a height."""
    for level in count():
        columns, rows = (spans(length, side * 2**level) for length, side in zip(image_size, tile_size, strict=True))
        yield [Tile(column, row, level) for row, column in product(rows, columns)]
        if len(columns) == len(rows) == 1:
            return


class Tiler:
    """Runs a network on images of any size, in tiles of `tile` pixels.

    Tiles keep the image's resolution, unless `image_size` is given or the network takes only one size: then each
    tile is scaled to that. A file that was exported for a rectangle gets tiles of that shape.
    """

    def __init__(
        self, network: Network, tile: int, image_size: int | None = None, letterbox: Letterbox | None = None
    ) -> None:
        if not isinstance(tile, int) or not SMALLEST_TILE <= tile <= MAX_IMAGE_SIZE:
            raise UserError(f"tile is a tile's side in pixels, from {SMALLEST_TILE} to {MAX_IMAGE_SIZE}, not {tile!r}.")
        if image_size is None and not network.is_fixed:
            image_size = tile = max(math.ceil(tile / network.stride), 2) * network.stride
        self.network = network
        self.image_size, self.letterbox = network.sizing(image_size, letterbox or Letterbox())
        input_size = np.broadcast_to(self.letterbox.bounds(self.image_size), 2)
        self.tile_size = input_size * tile // input_size.max()  # [2] width and height, in the image's pixels
        self.scale = input_size.max() / tile

    @torch.inference_mode()
    def detect(
        self, pixels: np.ndarray, nms: NMS, classes: list[int] | None = None, batch_size: int = BATCH_SIZE
    ) -> Detections:
        """Finds the objects in an [H, W, 3] uint8 image. Only `batch_size` tiles are in memory at a time."""
        sightings: list[Sightings] = []
        for tiles in pyramid(pixels.shape[1::-1], self.tile_size.tolist()):
            for start in range(0, len(tiles), batch_size):
                batch = tiles[start : start + batch_size]
                for tile, found in zip(batch, self._detect_in(batch, pixels, nms, classes), strict=True):
                    sightings.append(self._sightings(found, tile, len(sightings)))
        merged = merge_across_seams(Sightings(*map(torch.cat, zip(*sightings, strict=True))), nms)
        return merged[: nms.max_boxes]

    def _detect_in(
        self, tiles: Sequence[Tile], pixels: np.ndarray, nms: NMS, classes: list[int] | None
    ) -> list[Detections]:
        """Gives the detections in each tile's own pixels. The tiles are of one level, and so of one size."""
        crops = [pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in (tile.box for tile in tiles)]
        size = crops[0].shape[1::-1]
        fitted = np.rint(np.multiply(size, self.scale / 2 ** tiles[0].level)).astype(int).clip(min=1)
        padded = self.letterbox.padded_size(fitted, self.image_size, self.network.stride).tolist()
        images, placements = self.letterbox.stack([resize(crop, fitted) for crop in crops], [size] * len(crops), padded)
        return self.network.detect(images, placements, nms, classes)

    def _sightings(self, found: Detections, tile: Tile, index: int) -> Sightings:
        """Moves a tile's detections into the image, and drops those that another tile has a better view of."""
        box, side = torch.tensor(tile.box).float(), torch.tensor(self.tile_size * 2**tile.level)
        boxes, edge = found.boxes.cpu() + box[:2].tile(2), EDGE * side
        low, high = boxes[:, :2], boxes[:, 2:]  # [K, 2] each
        previous_stop = torch.tensor([tile.columns.previous_stop, tile.rows.previous_stop])
        next_start = torch.tensor([tile.columns.next_start, tile.rows.next_start])
        is_cut_low = (low < box[:2] + edge) & previous_stop.isfinite()
        is_cut_high = (high > box[2:] - edge) & next_start.isfinite()
        is_cut = (is_cut_low | is_cut_high).any(dim=1)
        # The tile across the seam sees all of such a sliver, and more of its object.
        is_sliver = is_cut_low & (high < previous_stop - 2 * edge) | is_cut_high & (low > next_start + 2 * edge)
        is_kept = (high > low).all(dim=1) & ~is_sliver.any(dim=1)
        if tile.level > 0:
            # A coarser level is only for objects that may be too large to lie whole in a tile of the level below.
            is_kept &= (high - low > (OVERLAP - 2 * EDGE) * side / 2).any(dim=1)
        labels = found.labels.cpu()
        origin = box.expand(len(boxes), 4), torch.full_like(labels, index), torch.full_like(labels, tile.level)
        return Sightings(boxes, found.scores.cpu(), labels, *origin, is_cut).at(is_kept)


def evaluate_in_tiles(
    network: Network,
    split: Split,
    limits: "Limits",
    tile: int,
    *,
    names: tuple[str, ...] | None = None,
    classes: list[int] | None = None,
    image_size: int | None = None,
    letterbox: Letterbox | None = None,
    batch_size: int = BATCH_SIZE,
) -> "Evaluation":
    """Evaluates tiled predictions against the ground truth of whole images, in this process alone.

    If the split's classes are not the network's, `names` are the split's and `classes` has the network's label for
    each. `limits` come from `evaluation.limits.limits_for`, and hold for each whole image.
    """
    from yolov5_lit.evaluation.coco import CocoMetric  # Prediction need not wait a second for torchmetrics.

    tiler = Tiler(network, tile, image_size, letterbox)
    metric = CocoMetric(split.ground_truth(names or network.names), limits.max_detections)
    for index in range(len(split)):
        found = tiler.detect(read_image(split.path(index)), limits.nms, classes, batch_size)
        metric.update([found], torch.tensor([index]))
    return metric.compute_alone()
