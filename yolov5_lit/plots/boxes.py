"""Draws boxes on images, and images in a grid."""

import colorsys
import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from yolov5_lit.files import replacing
from yolov5_lit.plots.fonts import SHIPPED_FONTS, Fonts, drawable, font_files, font_for
from yolov5_lit.structures import Batch

Colour = tuple[int, int, int]


def class_colour(label: int) -> Colour:
    """Returns a class's colour. Hues that step by the golden angle keep neighbouring classes apart."""
    red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb((0.33 + label * 0.618034) % 1, 0.6, 1))
    return red, green, blue


_font = lru_cache(ImageFont.truetype)


@lru_cache(4096)
def _lettering(caption: str, size: int, fonts: Fonts = SHIPPED_FONTS) -> Image.Image:
    """Returns a caption as a mask. A video has the same few again and again, and setting type is the slow part."""
    # Pillow sets a text in a single font, so the caption is split wherever the font changes.
    by_font = groupby(drawable(caption, fonts), key=lambda character: font_for(character, fonts) or fonts[0])
    pieces = [("".join(characters), _font(file, size)) for file, characters in by_font]
    starts = list(accumulate((font.getlength(text) for text, font in pieces), initial=2))
    mask = Image.new("L", (math.ceil(starts[-1]) + 2, round(1.25 * size) + 1))
    for (text, font), start in zip(pieces, starts, strict=False):
        ImageDraw.Draw(mask).text((start, size), text, fill=255, font=font, anchor="ls")
    return mask


def draw_boxes(image: Image.Image, boxes: np.ndarray, colours: Sequence[Colour], captions: Sequence[str]) -> None:
    """Draws [K, 4] boxes in place, the first on top."""
    pen, side, fonts = ImageDraw.Draw(image), max(image.size), font_files()
    if len(boxes):  # On a very large image, lines and captions that follow its size would hide small objects.
        side = min(side, max(1280, round(20 * np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1)))))
    for box, colour, caption in reversed(list(zip(boxes.tolist(), colours, captions, strict=True))):
        pen.rectangle(box, outline=colour, width=max(1, round(side / 300)))
        if caption := " ".join(caption.split()):
            mask = _lettering(caption, max(10 if caption.isascii() else 14, round(side / 50)), fonts)
            left, top = round(max(min(box[0], image.width - mask.width), 0)), round(max(box[1] - mask.height, 0))
            pen.rectangle([left, top, left + mask.width - 1, top + mask.height - 1], fill=colour)
            pen.bitmap((left, top), mask, fill="black")


def as_tile(pixels: np.ndarray, boxes: np.ndarray, side: int = 400) -> tuple[Image.Image, np.ndarray]:
    """Scales an [H, W, 3] image and its boxes to fit a grid's tile, so that all captions have one size."""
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
    """Draws the images of a batch as the network sees them, with their targets."""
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
