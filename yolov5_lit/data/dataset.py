"""A dataset in memory is a few flat arrays, which worker processes share without copying."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from yolov5_lit.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from yolov5_lit.structures import GroundTruth

SINGLE_CLASS_NAME = "object"


@dataclass(frozen=True)
class Ragged:
    """Stores a list of arrays of different lengths as one array."""

    values: np.ndarray
    starts: np.ndarray  # [rows + 1]

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray | Sequence[int]) -> Ragged:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_bytes(cls, items: Sequence[bytes]) -> Ragged:
        return cls.from_lengths(np.frombuffer(b"".join(items), np.uint8), [len(item) for item in items])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.starts[row] : self.starts[row + 1]]

    def followed_by(self, other: Ragged) -> Ragged:
        starts = np.concatenate([self.starts, self.starts[-1] + other.starts[1:]])
        return Ragged(np.concatenate([self.values, other.values]), starts)

    def take(self, rows: np.ndarray) -> Ragged:
        lengths = self.starts[1:][rows] - self.starts[:-1][rows]
        return Ragged.from_lengths(self.values.take(_ranges(self.starts[rows], lengths), axis=0), lengths)


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates `range(start, start + length)` for each pair."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


@dataclass(frozen=True)
class Images:
    """Describes the I image files of a split."""

    paths: Ragged  # absolute, as `os.fsencode` gives them
    ids: Ragged  # the dataset's own id of each image as JSON text; the file's stem where the format has none
    sizes: np.ndarray  # [I, 2] int32 width and height, after EXIF rotation
    digests: np.ndarray  # [I] uint64 hash of the file's bytes


@dataclass(frozen=True)
class Objects:
    """Describes the G ground-truth objects of a split, ordered by image."""

    image: np.ndarray  # [G] int64 index into I
    labels: np.ndarray  # [G] int64 index into the dataset's names
    boxes: np.ndarray  # [G, 4] float64 xyxy pixels, inside the image
    areas: np.ndarray  # [G] float64: the mask's area where the dataset gives one, else the box's
    crowd: np.ndarray  # [G] bool: neither trained on nor counted as missed
    polygons: Ragged  # rows of [points, 2] float32 pixels; empty for a plain box
    difficult: np.ndarray  # [G] bool: VOC's mark, which only VOC's own AP looks at


Table = TypeVar("Table", Images, Objects)


def take_rows(table: Table, rows: np.ndarray) -> Table:
    columns: list[Any] = [each.take(rows) if isinstance(each, Ragged) else each[rows] for each in vars(table).values()]
    return type(table)(*columns)


def _joined_rows(first: Table, second: Table) -> Table:
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    columns: list[Any] = [a.followed_by(b) if isinstance(a, Ragged) else np.concatenate([a, b]) for a, b in pairs]
    return type(first)(*columns)


@dataclass(frozen=True)
class Split:
    images: Images
    objects: Objects

    def __len__(self) -> int:
        return len(self.images.sizes)

    def path(self, index: int) -> Path:
        return Path(os.fsdecode(self.images.paths[index].tobytes()))

    def image_id(self, index: int) -> int | str:
        return json.loads(self.images.ids[index].tobytes())

    def trainable_objects(self, index: int) -> np.ndarray:
        """Gives the rows of `objects` that lie in one image, without the crowds."""
        rows = np.arange(*np.searchsorted(self.objects.image, [index, index + 1]))
        return rows[~self.objects.crowd[rows]]

    def trainable_objects_of(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gives those rows for several images, and for each row the position of its image in `indices`."""
        rows, position = self._objects_of(indices)
        is_trainable = ~self.objects.crowd[rows]
        return rows[is_trainable], position[is_trainable]

    def _objects_of(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = np.searchsorted(self.objects.image, indices)
        lengths = np.searchsorted(self.objects.image, indices, side="right") - starts
        return _ranges(starts, lengths), np.arange(len(indices)).repeat(lengths)

    def subset(self, indices: np.ndarray) -> Split:
        """Gives the images at `indices`, in that order, with their objects."""
        rows, position = self._objects_of(indices)
        return Split(take_rows(self.images, indices), replace(take_rows(self.objects, rows), image=position))

    def followed_by(self, other: Split) -> Split:
        """Gives one split with the images of both. Their labels must already mean the same classes."""
        others = replace(other.objects, image=other.objects.image + len(self))
        return Split(_joined_rows(self.images, other.images), _joined_rows(self.objects, others))

    def relabelled(self, new_labels: np.ndarray) -> Split:
        """Class c becomes `new_labels[c]`; its objects are dropped where that is -1."""
        objects = take_rows(self.objects, np.flatnonzero(new_labels[self.objects.labels] >= 0))
        return Split(self.images, replace(objects, labels=new_labels[objects.labels]))

    def ground_truth(self, names: tuple[str, ...]) -> GroundTruth:
        from yolov5_lit.structures import GroundTruth  # It imports PyTorch, which reading a dataset does not need.

        objects = self.objects
        columns = objects.image, objects.labels, objects.boxes, objects.areas, objects.crowd
        return GroundTruth(names, self.images.sizes, *columns)

    def fingerprint(self) -> str:
        """Changes with any image's bytes or any label, but not when the dataset is moved or copied."""
        digest = hashlib.sha256()
        objects = self.objects
        for array in (self.images.digests, objects.image, objects.labels, objects.boxes, objects.areas, objects.crowd):
            digest.update(np.ascontiguousarray(array).data)
        digest.update(np.ascontiguousarray(objects.polygons.values).data)
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Dataset:
    layout: str  # such as "YOLO", "COCO" or "LabelMe"
    names: tuple[str, ...]
    category_ids: tuple[int | str, ...]  # the dataset's own id of each class
    splits: dict[str, Split]  # under "train", "val" and "test"; any may be absent
    notes: list[str] = field(default_factory=list)  # sentences on what was dropped, clipped or read another way
    held_out: bool = False  # whether "val" was taken from the training images
    # Splits may number their categories differently: for each, its own id for each of `category_ids`, as text.
    renumbered: dict[str, dict[str, int | str]] = field(default_factory=dict)

    def category_ids_in(self, split: str) -> list[int | str]:
        return [self.renumbered.get(split, {}).get(str(each), each) for each in self.category_ids]

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise UserError(f"The dataset has no '{name}' split, only {', '.join(self.splits)}.")
        return self.splits[name]

    def with_classes(self, wanted: Sequence[str | int]) -> Dataset:
        """Keeps the objects of some classes, given by name or index, numbered in the order given. All images stay."""
        kept = class_indices(wanted, self.names, "The dataset")
        new_labels = np.full(len(self.names), -1)
        new_labels[kept] = np.arange(len(kept))
        return self._relabelled(new_labels, [self.names[c] for c in kept], [self.category_ids[c] for c in kept])

    def as_single_class(self) -> Dataset:
        return self._relabelled(np.zeros(len(self.names), np.int64), [SINGLE_CLASS_NAME], self.category_ids[:1])

    def _relabelled(self, new_labels: np.ndarray, names: Sequence[str], ids: Sequence[int | str]) -> Dataset:
        splits = {name: split.relabelled(new_labels) for name, split in self.splits.items()}
        return replace(self, names=tuple(names), category_ids=tuple(ids), splits=splits)


def class_indices(wanted: Sequence[str | int], names: Sequence[str], owner: str) -> list[int]:
    """Gives the indices of classes that are given by name or by index, each once."""

    def index(item: str | int) -> int:
        if str(item) in names:
            return names.index(str(item))
        if isinstance(item, int | np.integer) and 0 <= item < len(names):
            return int(item)
        raise UserError(f"{owner} has no class '{item}'.{did_you_mean(str(item), names)}")

    return list(dict.fromkeys(map(index, [wanted] if isinstance(wanted, str | int | np.integer) else wanted)))
