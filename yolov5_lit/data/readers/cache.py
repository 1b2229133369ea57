"""Keeps an opened dataset, and the facts about its images, in the user's cache folder as plain arrays."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np

from yolov5_lit.data.dataset import Dataset, Images, Objects, Ragged, Split, Table
from yolov5_lit.data.readers.disk import Disk, stamp
from yolov5_lit.data.readers.scan import FACTS, Scanner
from yolov5_lit.files import cache_folder, replacing

FORMAT_VERSION = 7  # Raise it whenever the same files would be read in another way.

Arrays = Mapping[str, np.ndarray]
Loaded = TypeVar("Loaded")

_KEPT_OPEN: ContextVar[dict[str, Dataset | None]] = ContextVar("kept_open")


@contextmanager
def datasets_kept_open() -> Iterator[None]:
    """Within this block, each dataset is loaded and checked for edits only once, however often it is opened."""
    token = _KEPT_OPEN.set({})
    try:
        yield
    finally:
        _KEPT_OPEN.reset(token)


class DatasetCache:
    """Stores what was read from one dataset. If anything goes wrong with a cache file, the dataset is read again."""

    def __init__(self, path: str, options: object) -> None:
        self._images_name = _hashed(path) + ".images.npz"
        self._dataset_name = _hashed([path, options]) + ".dataset.npz"
        self._open = _KEPT_OPEN.get({})

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Lets one process read the dataset while the others wait for its result."""
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # Writes are atomic, so the lock only saves work.
                stack.enter_context(filelock.FileLock(_file(self._images_name + ".lock")))
            yield

    def load_dataset(self) -> Dataset | None:
        name = self._dataset_name
        if not self._open.get(name):
            self._open[name] = _load(name, lambda arrays: _unpack_dataset(arrays) if _is_fresh(arrays) else None)
        return self._open[name]

    def save_dataset(self, dataset: Dataset, disk: Disk) -> None:
        self._open[self._dataset_name] = dataset
        consulted = {"consulted": _pack_paths(disk.consulted), "stamps": np.asarray(disk.stamps)}
        _save(self._dataset_name, _pack_dataset(dataset) | consulted)

    def load_scanner(self, disk: Disk) -> Scanner:
        known = _load(self._images_name, lambda arrays: (_unpack_paths(arrays["paths"]), arrays["facts"]))
        return Scanner(disk, *(known or ([], np.zeros(0, FACTS))))

    def save_scanner(self, scanner: Scanner) -> None:
        if scanner.has_news:
            facts = scanner.facts[list(scanner.rows.values())]
            _save(self._images_name, {"paths": _pack_paths(scanner.rows), "facts": facts})


def _hashed(key: object) -> str:
    return hashlib.sha256(json.dumps([FORMAT_VERSION, key]).encode()).hexdigest()[:24]


def _file(name: str) -> Path:
    return cache_folder("datasets") / name


def _load(name: str, unpack: Callable[[Arrays], Loaded]) -> Loaded | None:
    # A damaged archive fails in many ways, from zipfile's checksum to NumPy's header parser.
    with suppress(Exception), _file(name).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        return unpack(arrays)
    return None


def _save(name: str, arrays: Mapping[str, Any]) -> None:
    with suppress(OSError), replacing(_file(name)) as file:
        np.savez(file, **arrays)


def _pack_paths(paths: Iterable[str]) -> np.ndarray:
    return np.frombuffer(os.fsencode("\0".join(paths)), np.uint8)


def _unpack_paths(packed: np.ndarray) -> list[str]:
    return os.fsdecode(packed.tobytes()).split("\0")


def _is_fresh(arrays: Arrays) -> bool:
    stamps = np.fromiter(map(stamp, _unpack_paths(arrays["consulted"])), (np.int64, 3))
    return np.array_equal(stamps.ravel(), arrays["stamps"])


def _pack_dataset(dataset: Dataset) -> dict[str, np.ndarray]:
    header = vars(dataset) | {"splits": list(dataset.splits)}
    arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for name, split in dataset.splits.items():
        for column, values in (vars(split.images) | vars(split.objects)).items():
            if isinstance(values, Ragged):
                arrays[f"{name}.{column}.starts"] = values.starts
                values = values.values
            arrays[f"{name}.{column}"] = values
    return arrays


def _unpack_dataset(arrays: Arrays) -> Dataset:
    def column(key: str) -> Any:
        return Ragged(arrays[key], arrays[f"{key}.starts"]) if f"{key}.starts" in arrays else arrays[key]

    def table(kind: type[Table], split: str) -> Table:
        return kind(*(column(f"{split}.{field.name}") for field in fields(kind)))

    header = json.loads(arrays["header"].tobytes())
    header["splits"] = {name: Split(table(Images, name), table(Objects, name)) for name in header["splits"]}
    return Dataset(**header | {key: tuple(header[key]) for key in ("names", "category_ids")})
