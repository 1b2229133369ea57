"""From images to boxes, with neither Lightning nor Hydra."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np
import torch
from PIL import Image

from yolov5_lit import hardware
from yolov5_lit.data.images import fitted_size, read_fitted, resize, to_rgb
from yolov5_lit.errors import UserError, require_range
from yolov5_lit.inference.result import Result
from yolov5_lit.ops.letterbox import Letterbox
from yolov5_lit.ops.nms import NMS, detect
from yolov5_lit.weights.loading import load_weights

ImageInput = str | os.PathLike[str] | Image.Image | np.ndarray

BATCH_SIZE = 16


class FittedImage(NamedTuple):
    pixels: np.ndarray  # [h, w, 3] with the longer side at the model's image size
    original_size: tuple[int, int]
    source: Path | np.ndarray


class Predictor:
    """`Predictor("best.safetensors")("photo.jpg")` gives a `Result`; a list of images gives a list of them.

    An image is a path, a PIL image or an [H, W, 3] uint8 RGB array.
    """

    def __init__(
        self,
        weights: str | Path,
        image_size: int | None = None,
        batch_size: int = BATCH_SIZE,
        nms: NMS | None = None,
        letterbox: Letterbox | None = None,
        device: str = "auto",
        precision: str = "auto",
        trust: Collection[str] = (),
    ) -> None:
        require_range("the batch size", batch_size, 1)
        for value, kind in ((image_size, int), (nms, NMS), (letterbox, Letterbox)):
            if value is not None and not isinstance(value, kind):
                raise UserError(f"Predictor takes a {kind.__name__}, or None, where it was given {value!r}.")
        stored = load_weights(weights)
        self.device = hardware.choose_device(device)
        self.precision = hardware.choose_precision(precision, self.device)
        self.detector = stored.detector(trust).folded().to(self.device)
        self.names, self.batch_size = stored.names, batch_size
        self.image_size = stored.image_size if image_size is None else image_size
        self.detector.check_image_size(self.image_size)
        self.nms, self.letterbox = nms or NMS.for_prediction(), letterbox or Letterbox()

    @overload
    def __call__(self, images: ImageInput) -> Result: ...
    @overload
    def __call__(self, images: list[ImageInput] | tuple[ImageInput, ...]) -> list[Result]: ...
    def __call__(self, images: ImageInput | list[ImageInput] | tuple[ImageInput, ...]) -> Result | list[Result]:
        if not isinstance(images, list | tuple):
            return self([images])[0]
        results = []
        for start in range(0, len(images), self.batch_size):
            results += self.detect([self.fit(image) for image in images[start : start + self.batch_size]])
        return results

    def fit(self, image: ImageInput) -> FittedImage:
        if isinstance(image, str | os.PathLike):
            path = Path(image).expanduser().absolute()
            return FittedImage(*read_fitted(path, self.image_size), path)
        pixels = to_rgb(image) if isinstance(image, Image.Image) else image
        if (
            not isinstance(pixels, np.ndarray)
            or pixels.dtype != np.uint8
            or pixels.shape[2:] != (3,)
            or not pixels.size
        ):
            raise UserError("An image must be a path, a PIL image, or a uint8 RGB array of shape [height, width, 3].")
        size = pixels.shape[1], pixels.shape[0]
        return FittedImage(resize(pixels, fitted_size(np.array(size), self.image_size)), size, pixels)

    @torch.inference_mode()
    def detect(self, images: Sequence[FittedImage]) -> list[Result]:
        """Only images of one padded size share a pass, so that a result never depends on the rest of the list."""
        by_size = defaultdict(list)
        for index, image in enumerate(images):
            fitted = np.array(image.pixels.shape[1::-1])
            by_size[tuple(self.letterbox.padded_size(fitted, self.image_size, self.detector.stride))].append(index)
        results = {}
        for size, indices in by_size.items():
            pixels, originals, sources = zip(*(images[index] for index in indices), strict=True)
            batch, placements = self.letterbox.stack(pixels, originals, size)
            with hardware.autocast(self.device, self.precision):
                output = self.detector(batch.to(self.device))
            detections = detect(self.detector.decode(output, self.nms.min_score), self.nms, placements.to(self.device))
            for index, found, source in zip(indices, detections, sources, strict=True):
                boxes, scores, labels = (values.cpu().numpy() for values in (found.boxes, found.scores, found.labels))
                results[index] = Result(boxes, scores, labels, [self.names[label] for label in labels], source)
        return [results[index] for index in range(len(images))]
