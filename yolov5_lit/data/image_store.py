"""Serves a split's images at training size, from one memory-mapped file if they fit in memory, or else from disk."""

import hashlib
import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from filelock import FileLock

from yolov5_lit.data.dataset import Ragged, Split
from yolov5_lit.data.images import Bounds, fitted_size, read_fitted
from yolov5_lit.files import PARTIAL_SUFFIX, cache_folder, replacing
from yolov5_lit.hardware import usable_cores

log = logging.getLogger(__name__)

CACHE_VERSION = 2  # Raise it whenever a file would be decoded to other pixels.
_WORTH_TELLING = 10**9  # bytes
_CHUNK = 64  # images decoded at a time


class ImageStore:
    """Gives the same pixels with and without the cache. All workers and runs on a machine share one cached copy."""

    def __init__(self, split: Split, bounds: Bounds, cache: bool = True) -> None:
        self.split, self.bounds, self.longer_side = split, bounds, int(np.max(bounds))
        self.sizes = fitted_size(split.images.sizes, bounds)  # [I, 2] width and height
        # [I + 1] where each image starts, and the last ends, if all their pixels are put in one list
        self.starts = np.concatenate([[0], self.sizes.prod(axis=1, dtype=np.int64).cumsum()])
        self._file: Path | None = None
        self._pixels: Ragged | None = None
        if cache and len(split):
            try:
                self._open_cache()
            except OSError as error:
                log.info("Images are read from their files, since the cache cannot be written: %s", error)

    @property
    def is_cached(self) -> bool:
        return self._pixels is not None

    @property
    def all_pixels(self) -> np.ndarray:
        """The cached images as one read-only [pixels, 3] list."""
        assert self._pixels is not None
        return self._pixels.values

    def pixels(self, index: int) -> np.ndarray:
        """Gives one image as a read-only [h, w, 3] uint8 array."""
        if self._pixels is None:
            return read_fitted(self.split.path(index), self.bounds)[0]
        return self._pixels[index].reshape(self.sizes[index, 1], self.sizes[index, 0], 3)

    def _open_cache(self) -> None:
        folder, size = cache_folder("images"), 3 * int(self.starts[-1])
        key = hashlib.sha256(self.split.images.digests.tobytes()).hexdigest()[:24]
        file = folder / f"{key}-{'x'.join(map(str, np.ravel(self.bounds)))}-v{CACHE_VERSION}.rgb"

        def is_there() -> bool:
            return file.exists() and file.stat().st_size == size

        if not is_there():
            if size > _WORTH_TELLING:
                log.info(
                    "Caching %.1f GB of images in %s, if they fit. data.cache=false turns this off.", size / 1e9, folder
                )
            with FileLock(folder / "lock"):
                if not is_there():  # Another rank may have written it meanwhile.
                    if not _make_room(folder, size):
                        log.info("The images do not fit in the cache, so they are read from their files.")
                        return
                    self._write(file)
        os.utime(file)  # This marks it as recently used.
        self._map(file)

    def _write(self, file: Path) -> None:
        with replacing(file) as stream, ThreadPoolExecutor(usable_cores()) as pool:
            for start in range(0, len(self.split), _CHUNK):
                for pixels in pool.map(self.pixels, range(start, min(start + _CHUNK, len(self.split)))):
                    stream.write(pixels.tobytes())

    def _map(self, file: Path) -> None:
        mapped = np.asarray(np.memmap(file, np.uint8, mode="r"))
        self._file, self._pixels = file, Ragged(mapped.reshape(-1, 3), self.starts)

    # Where workers are spawned and not forked, they get the file's name and map it themselves.
    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pixels": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._file and self._file.exists():
            self._map(self._file)


def _make_room(folder: Path, size: int) -> bool:
    """Keeps all cached images within half of the free memory and half of the free disk, dropping the oldest."""
    for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
        leftover.unlink()
    files = sorted(folder.glob("*.rgb"), key=lambda file: file.stat().st_mtime)
    used = sum(file.stat().st_size for file in files)
    budget = min(psutil.virtual_memory().available, shutil.disk_usage(folder).free + used) // 2
    if size > budget:
        return False
    for file in files:
        if used + size > budget:
            used -= file.stat().st_size
            file.unlink()
    return True
