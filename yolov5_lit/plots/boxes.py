"""Draws boxes on images, and images in a grid."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from yolov5_lit.files import replacing
from yolov5_lit.structures import Batch

Colour = tuple[int, int, int]


def class_colour(label: int) -> Colour:
    """Steps of the golden angle keep any number of neighbouring classes apart."""
    red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb((0.33 + label * 0.618034) % 1, 0.6, 1))
    return red, green, blue


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's DejaVu Sans, found without the time that importing matplotlib takes."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def draw_boxes(image: Image.Image, boxes: np.ndarray, colours: Sequence[Colour], captions: Sequence[str]) -> None:
    """Draws [K, 4] boxes in place, the first on top."""
    pen, side = ImageDraw.Draw(image), max(image.size)
    font = _font(max(10, round(side / 50)))
    for box, colour, caption in reversed(list(zip(boxes.tolist(), colours, captions, strict=True))):
        pen.rectangle(box, outline=colour, width=max(1, round(side / 300)))
        if caption := " ".join(caption.split()):
            _, _, width, height = font.getbbox(caption)
            left, top = max(min(box[0], image.width - width - 4), 0), max(box[1] - height - 2, 0)
            pen.rectangle([left, top, left + width + 4, top + height + 2], fill=colour)
            pen.text((left + 2, top), caption, fill="black", font=font)


def as_tile(pixels: np.ndarray, boxes: np.ndarray, side: int = 400) -> tuple[Image.Image, np.ndarray]:
    """An [H, W, 3] image and its boxes, scaled to fit a grid's tile, so that captions come out one size."""
    image = ImageOps.contain(Image.fromarray(pixels), (side, side))
    return image, boxes * np.tile([image.width / pixels.shape[1], image.height / pixels.shape[0]], 2)


def grid(images: Sequence[Image.Image], columns: int = 4, gap: int = 4) -> Image.Image:
    columns = min(columns, len(images))
    width, height = max(image.width for image in images) + gap, max(image.height for image in images) + gap
    sheet = Image.new("RGB", (columns * width - gap, math.ceil(len(images) / columns) * height - gap), "white")
    for index, image in enumerate(images):
        sheet.paste(image, (index % columns * width, index // columns * height))
    return sheet


def batch_picture(batch: Batch, names: Sequence[str], most: int = 16) -> Image.Image:
    """What the network is shown, with the labels that it is given."""
    tiles = []
    for index, pixels in enumerate(batch.images[:most].permute(0, 2, 3, 1).numpy()):
        own = batch.targets.image == index
        tile, boxes = as_tile(pixels, batch.targets.boxes[own].numpy())
        labels = batch.targets.labels[own].tolist()
        draw_boxes(tile, boxes, [class_colour(label) for label in labels], [names[label] for label in labels])
        tiles.append(tile)
    return grid(tiles)


def save_picture(image: Image.Image, path: Path) -> None:
    with replacing(path) as file:
        kind = Image.registered_extensions().get(path.suffix.lower(), "JPEG")
        image.save(file, format=kind, **({"quality": 90} if kind == "JPEG" else {}))
