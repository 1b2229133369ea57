"""The `Predictor` finds objects in images. It imports neither Lightning nor Hydra, so it starts quickly."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from yolov5_lit.data.dataset import class_indices
from yolov5_lit.data.images import to_rgb
from yolov5_lit.errors import UserError, require_range
from yolov5_lit.hardware import usable_cores
from yolov5_lit.inference.heatmaps import grad_cam
from yolov5_lit.inference.inputs import FittedImage, ImageInput, fit
from yolov5_lit.inference.networks import BATCH_SIZE, TorchNetwork
from yolov5_lit.inference.opening import WeightsFiles, open_network
from yolov5_lit.inference.result import Result, Results
from yolov5_lit.inference.tiling import Tiler
from yolov5_lit.models.detector import Detector
from yolov5_lit.ops.letterbox import Letterbox, Placement
from yolov5_lit.ops.nms import NMS
from yolov5_lit.structures import Detections


class Predictor:
    """`Predictor("best.safetensors")("photo.jpg")` gives a `Result`; a list or a stack of images gives `Results`.

    An image is a path, a PIL image, an [H, W, 3] uint8 RGB array, or a [3, H, W] tensor: uint8, or floats in 0..1.
    A large JPEG is decoded from its path at reduced size, so its boxes differ a little from those of its PIL image.
    `weights` is a weights file, an exported file, or a list of them for an ensemble. With `tile`, large images are
    searched in tiles of so many pixels. With `heatmap`, each result also has a Grad-CAM heatmap.
    """

    # With slots, setting an unknown attribute such as `conf` raises an error, where it would otherwise be ignored.
    __slots__ = (
        "batch_size",
        "classes",
        "device",
        "heatmap",
        "image_size",
        "letterbox",
        "names",
        "network",
        "nms",
        "precision",
        "tiler",
    )

    def __init__(
        self,
        weights: WeightsFiles,
        image_size: int | None = None,
        batch_size: int = BATCH_SIZE,
        nms: NMS | None = None,
        letterbox: Letterbox | None = None,
        device: str = "auto",
        precision: str = "auto",
        trust: Collection[str] = (),
        classes: Sequence[str | int] | None = None,
        tta: bool = False,
        tile: int | None = None,
        heatmap: bool = False,
    ) -> None:
        require_range("the batch size", batch_size, 1)
        for name, value, kind in (
            ("image_size", image_size, int),
            ("nms", nms, NMS),
            ("letterbox", letterbox, Letterbox),
        ):
            if value is not None and not isinstance(value, kind):
                raise UserError(f"Predictor's {name} must be of type {kind.__name__}, or None, not {value!r}.")
        if heatmap and tile is not None:
            raise UserError("A heatmap is of one forward pass over the whole image, so it cannot be made with tile.")
        self.network = network = open_network(weights, device, precision, tta, trust)
        self.names, self.device, self.precision = network.names, network.device, network.precision
        self.image_size, self.letterbox = network.sizing(image_size, letterbox or Letterbox())
        self.tiler = None if tile is None else Tiler(network, tile, image_size, letterbox)
        if heatmap and not isinstance(network, TorchNetwork):
            raise UserError(
                "A heatmap needs the gradients of one PyTorch model, which an exported file, an ensemble and tta do "
                "not give. Use a single weights file, such as best.safetensors, without tta."
            )
        self.heatmap = heatmap
        self.batch_size, self.nms = batch_size, (nms or NMS.for_prediction()).for_model(network.postprocessor)
        network.for_nms(self.nms)  # This refuses at once what the network cannot do.
        self.classes = class_indices(classes, self.names, "The model") if classes is not None else None
        require_range("The number of classes to look for", len(self.names if self.classes is None else self.classes), 1)

    @property
    def images_at_a_time(self) -> int:
        """This many images are read before the network runs. A tiled image fills the batches by itself."""
        return 1 if self.tiler else self.batch_size

    @property
    def detector(self) -> Detector:
        """This is the plain PyTorch model in fp32, for hooks and gradients. Predictions come from a fused copy."""
        if not isinstance(self.network, TorchNetwork):
            raise UserError("Only a Predictor on one PyTorch weights file, without tta, has a detector.")
        return self.network.original.to(self.device)

    @overload
    def __call__(self, images: ImageInput) -> Result: ...
    @overload
    def __call__(self, images: list[ImageInput] | tuple[ImageInput, ...]) -> Results: ...
    def __call__(self, images: ImageInput | list[ImageInput] | tuple[ImageInput, ...]) -> Result | Results:
        if isinstance(images, np.ndarray | Tensor) and images.ndim == 4:
            images = list(images)
        if not isinstance(images, list | tuple):
            return self.detect([self.fit(images)])[0]
        results = Results()
        with ThreadPoolExecutor(usable_cores()) as pool:
            for start in range(0, len(images), self.images_at_a_time):
                batch = images[start : start + self.images_at_a_time]
                # A PIL image that is in the list twice must not be read by two threads.
                batch = [to_rgb(each) if isinstance(each, Image.Image) else each for each in batch]
                results += self.detect(list(pool.map(self.fit, batch)))
        return results

    def fit(self, image: ImageInput) -> FittedImage:
        """Reads an image and scales it for the network. For tiling, it keeps its size."""
        return fit(image, None if self.tiler else self.letterbox.bounds(self.image_size))

    @torch.inference_mode()
    def detect(self, images: Sequence[FittedImage]) -> list[Result]:
        """Gives a result for each image that `fit` has prepared."""
        if self.tiler:
            found = (self.tiler.detect(each.pixels, self.nms, self.classes, self.batch_size) for each in images)
            return list(map(self._result, found, images))
        # Only images of one padded size share a forward pass, so that a result never depends on the rest of the list.
        by_size = defaultdict(list)
        for index, image in enumerate(images):
            fitted = np.array(image.pixels.shape[1::-1])
            by_size[tuple(self.letterbox.padded_size(fitted, self.image_size, self.network.stride))].append(index)
        results: dict[int, Result] = {}
        for size, indices in by_size.items():
            count = self.network.images_in_a_pass(*size) or len(indices)
            for part in (indices[start : start + count] for start in range(0, len(indices), count)):
                results.update(zip(part, self._detect_batch([images[index] for index in part], size), strict=True))
        return [results[index] for index in range(len(images))]

    def _detect_batch(self, images: Sequence[FittedImage], size: Sequence[int]) -> list[Result]:
        pixels, original_sizes, _ = zip(*images, strict=True)
        batch, placements = self.letterbox.stack(pixels, original_sizes, size)
        results = map(self._result, self.network.detect(batch, placements, self.nms, self.classes), images)
        return list(map(self._with_heatmap, results, batch, placements, pixels) if self.heatmap else results)

    def _result(self, found: Detections, image: FittedImage) -> Result:
        boxes, scores, labels = (values.cpu().numpy() for values in (found.boxes, found.scores, found.labels))
        labels = np.array(self.classes)[labels] if self.classes else labels
        return Result(boxes, scores, labels, [self.names[each] for each in labels], image.source, image.original_size)

    def _with_heatmap(self, result: Result, letterboxed: Tensor, placement: Tensor, fitted: np.ndarray) -> Result:
        detector = (self.detector.without_nms() if self.nms.kind == "none" else self.detector).with_one_branch()
        heat = grad_cam(detector, letterboxed.to(self.device), result.class_ids.tolist(), self.nms.min_score)
        # Without the letterbox's padding, the heat covers exactly the original image.
        where, (height, width) = Placement(*placement.tolist()), fitted.shape[:2]
        return replace(result, fitted_heat=heat.cpu().numpy()[int(where.top) :, int(where.left) :][:height, :width])
