"""The one way that an image file becomes pixels, for the dataset scan, training and prediction alike."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import ExifTags, Image

from yolov5_lit.errors import UserError

# Also of formats that cannot be read, so that such an image is refused and not overlooked.
_SUFFIXES = "jpg jpeg jpe jfif mpo png bmp tif tiff webp gif avif ppm pgm jp2 heic heif jxl dng dcm"
IMAGE_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())
DRAWN_MARK = ".drawn"  # a file in a folder that `predict` has put pictures in, which are no input
MAX_PIXELS = 160_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "AVIF", "PPM", "JPEG2000")
_TURN_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is the limit here. Pillow would warn from 89 megapixels, which some cameras exceed.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImageError(UserError):
    def __init__(self, name: object, cause: str = "") -> None:  # PyTorch rebuilds a worker's error from one text
        super().__init__(name, cause)
        self.cause = cause

    def __str__(self) -> str:
        return ": ".join(str(part) for part in self.args if part)


@contextmanager
def open_image(file: Path | IO[bytes]) -> Iterator[Image.Image]:
    """An image whose header has been read. Whatever fails while it is open is an `UnreadableImageError`."""
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles a sideways one as it does so.
        opened = open(file, "rb") if isinstance(file, str | Path) else nullcontext(file)  # noqa: PTH123, SIM115
        with opened as stream, Image.open(stream, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImageError(file, too_large)
            if image.mode == "F":
                raise UnreadableImageError(file, "has floating-point pixels; save it with 8 or 16 bits")
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(file, too_large) from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError(
            file, "not an image in a format such as JPEG or PNG, or damaged at its start"
        ) from error
    except (OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, OverflowError, struct.error) as error:
        raise UnreadableImageError(file, f"cannot be read: {error}") from error


def is_sideways(image: Image.Image) -> bool:
    """Whether the EXIF orientation swaps width and height."""
    return image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height as a viewer shows the image."""
    swapped = is_sideways(image) and image.format != "TIFF"  # Pillow reports a TIFF's size already turned
    return (image.height, image.width) if swapped else image.size


def to_rgb(image: Image.Image) -> np.ndarray:
    """[H, W, 3] uint8, turned upright by its EXIF orientation. Transparency is dropped."""
    image.load()  # this turns a TIFF, and removes its tag
    # Not `exif_transpose`: it also rewrites the other tags, and fails on odd ones that the scan let pass.
    if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in _TURN_UPRIGHT:
        image = image.transpose(_TURN_UPRIGHT[orientation])
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip and not scale
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def fitted_size(sizes: np.ndarray, longer_side: int) -> np.ndarray:
    """[..., 2] widths and heights, scaled up or down so that the longer of each pair is `longer_side`."""
    return np.rint(sizes * (longer_side / sizes.max(-1, keepdims=True))).clip(min=1).astype(np.int64)


def resize(pixels: np.ndarray, size: np.ndarray) -> np.ndarray:
    width, height = size.tolist()
    return pixels if pixels.shape[:2] == (height, width) else cv2.resize(pixels, (width, height))


def read_image(path: Path) -> np.ndarray:
    with open_image(path) as image:
        return to_rgb(image)


def read_fitted(path: Path, longer_side: int) -> tuple[np.ndarray, tuple[int, int]]:
    """The pixels with their longer side at `longer_side`, and the original width and height."""
    with open_image(path) as image:
        original = upright_size(image)
        reduction = max(original) // longer_side
        # A JPEG decodes several times quicker at 1/4 or 1/8 size. That size is rounded up, which moves the far edge
        # by under one pixel of the result.
        if reduction >= 4:
            image.draft(None, (max(image.width // reduction, 1), max(image.height // reduction, 1)))
        return resize(to_rgb(image), fitted_size(np.array(original), longer_side)), original
