"""A network takes letterboxed images and gives candidates. Behind it are PyTorch weights or an exported file."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from yolov5_lit import hardware
from yolov5_lit.errors import UserError
from yolov5_lit.export.formats import Format, quietly
from yolov5_lit.export.graph import images_at_a_time
from yolov5_lit.export.programs import require_ours
from yolov5_lit.models.acceleration import accelerated
from yolov5_lit.models.detector import Detector
from yolov5_lit.models.input_size import check_image_size, fixed_size
from yolov5_lit.ops.letterbox import Letterbox, fixed_letterbox, to_original
from yolov5_lit.ops.nms import NMS
from yolov5_lit.ops.postprocessors import PostProcessor, TopK, build_postprocessor
from yolov5_lit.ops.readouts import SigmoidReadout
from yolov5_lit.structures import Candidates, Detections

log = logging.getLogger(__name__)

BATCH_SIZE = 16  # the default for prediction
_PIXELS_A_THREAD = 350_000  # With more in one pass on a CPU, the feature maps outgrow its caches, and it slows down.


class Network(ABC):
    """What prediction and evaluation need of a model, whichever runtime runs it."""

    names: tuple[str, ...]
    image_size: int
    strides: tuple[int, ...]  # of the head's levels
    stride: int  # An input's height and width must be multiples of this.
    is_fixed: bool  # whether it takes only one shape: `rectangle`, or else a square of `image_size`
    rectangle: tuple[int, int] | None = None  # height and width
    postprocessor: PostProcessor
    device: torch.device
    precision: str
    inner_nms: NMS | None = None  # the NMS inside an exported file, if there is one
    held_out_by: frozenset[str] = frozenset()  # as in `Weights`; an ensemble's members may differ in it
    _warned = False

    @abstractmethod
    def __call__(self, images: Tensor, min_score: float, skipped_level: int | None = None) -> Candidates:
        """Gives the candidates for [B, 3, H, W] uint8 images on `device`.

        Predictions whose confidence cannot reach `min_score` may be left out, and those of `skipped_level` are.
        """

    def detect(
        self, images: Tensor, placements: Tensor, nms: NMS, classes: list[int] | None = None
    ) -> list[Detections]:
        """Runs the network and its post-processor on a letterboxed batch."""
        return self.postprocess(self.candidates(images, nms), placements, nms, classes)

    def images_in_a_pass(self, width: int, height: int) -> int | None:
        """Gives the most images of this size that are worth running together, or None if there is no such limit."""
        return None

    def for_nms(self, nms: NMS) -> "Network":
        """Gives the network whose candidates suit these settings. Doing without NMS takes a one-to-one branch."""
        return self._without_nms if nms.kind == "none" else self

    @cached_property
    def _without_nms(self) -> "Network":
        if not isinstance(self.postprocessor, TopK):
            raise UserError(
                "nms.kind=none needs a single model with a one-to-one branch, as YOLO26 has, and no tta. "
                "An exported file holds only one branch, so give nms.kind=none to export too."
            )
        return self

    def candidates(self, images: Tensor, nms: NMS) -> Candidates:
        if (
            self.inner_nms
            and astuple(nms.for_model(self.postprocessor)) != astuple(self.inner_nms)
            and not self._warned
        ):
            self._warned = True
            log.warning(
                "This file has an NMS inside, with min_score=%g, iou=%g and one class for a box. Other nms.* settings "
                "can only remove more boxes.",
                self.inner_nms.min_score,
                self.inner_nms.iou,
            )
        return self.for_nms(nms)(images.to(self.device), nms.min_score)

    def postprocess(
        self, candidates: Candidates, placements: Tensor, nms: NMS, classes: list[int] | None
    ) -> list[Detections]:
        """Gives each image's detections in its original pixels, given the [B, 6] placements in the letterbox."""
        found = zip(self.postprocessor(candidates, nms, classes), placements.to(self.device), strict=True)
        return [replace(each, boxes=to_original(each.boxes, placement)) for each, placement in found]

    def sizing(self, image_size: int | None, letterbox: Letterbox) -> tuple[int, Letterbox]:
        """Checks the requested image size and letterbox, and gives those that this network must be run with."""
        if image_size is None:
            image_size = self.image_size
        check_image_size(image_size, self.stride, self.image_size if self.is_fixed else None)
        return image_size, fixed_letterbox(self.rectangle, letterbox.fill) if self.is_fixed else letterbox


class TorchNetwork(Network):
    """Runs a `Detector` in PyTorch. `original` is left as it is, and `detector` is a fused, quicker copy."""

    def __init__(self, detector: Detector, image_size: int, device: torch.device, precision: str) -> None:
        self.original, self.detector = detector, accelerated(detector, device, precision)
        self.names, self.strides, self.postprocessor = detector.names, tuple(detector.strides), detector.postprocessor
        self.image_size, self.is_fixed = image_size, fixed_size(detector) is not None
        self.stride, self.device, self.precision = detector.stride, device, precision

    @cached_property
    def _without_nms(self) -> Network:
        if isinstance(self.postprocessor, TopK):
            return self
        with torch.inference_mode(False):
            return TorchNetwork(self.original.without_nms(), self.image_size, self.device, self.precision)

    def images_in_a_pass(self, width: int, height: int) -> int | None:
        if self.device.type != "cpu":
            return None
        return max(torch.get_num_threads() * _PIXELS_A_THREAD // int(width * height), 1)

    def __call__(self, images: Tensor, min_score: float, skipped_level: int | None = None) -> Candidates:
        is_fp32_on_gpu = self.device.type == "cuda" and self.precision == "32-true"
        with (
            hardware.autocast(self.device, self.precision),
            hardware.without_tf32() if is_fp32_on_gpu else nullcontext(),
        ):
            output = self.detector(images)
        if skipped_level is not None:
            grid = output.grids[skipped_level]
            others = torch.cat([torch.arange(grid.start), torch.arange(grid.stop, output.shape[1])]).to(self.device)
            output = output.at(others)
        return self.detector.decode(output, min_score)


class ExportedNetwork(Network):
    """Runs an exported file in the runtime of its format."""

    def __init__(self, path: Path, kind: Format, precision: str, trust: Collection[str] = ()) -> None:
        if not path.exists():
            raise UserError(f"weights: no file {path}.")
        if kind.why_it_cannot_run:
            raise UserError(f"{path} cannot be run here: {kind.why_it_cannot_run}.")
        if kind.is_program:
            require_ours(path, trust)
        module = kind.module()
        try:
            with quietly():
                self.description, self._run, self.precision = module.read(path, precision)
        except (UserError, OSError):
            raise
        except Exception as error:  # Each runtime has error classes of its own.
            cause = " ".join(str(error).split())[-300:]
            raise UserError(f"{path}: damaged, or not a whole {kind.name} model: {cause}") from error
        stored = self.description
        self.names, self.strides = stored.names, stored.strides
        self.postprocessor = build_postprocessor(stored.postprocessor, trust)
        self.stride, self.image_size, self.is_fixed = stored.stride, stored.image_size, not stored.dynamic
        self.rectangle = stored.rectangle
        self.device = torch.device("cuda" if kind.name == "tensorrt" else "cpu")
        self.inner_nms, self.held_out_by = stored.nms, frozenset(filter(None, [stored.held_out_by]))

    def __call__(self, images: Tensor, min_score: float, skipped_level: int | None = None) -> Candidates:
        with torch.autocast(self.device.type, enabled=False):
            if self.description.nms:
                return self._already_suppressed(images)
            parts = images.split(self.description.batch_size or images_at_a_time())
            found = [each for part in parts for each in self._likely_rows(part, min_score, skipped_level)]
        return Candidates(*(pad_sequence(list(values), batch_first=True) for values in zip(*found, strict=True)))

    def _likely_rows(
        self, images: Tensor, min_score: float, skipped_level: int | None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields each image's [K, 4] boxes and [K, C] confidences, without the predictions below `min_score`.

        It works in NumPy, for the reason that `export.graph.as_input` gives.
        """
        missing = (self.description.batch_size or len(images)) - len(images)
        outputs = self._run(functional.pad(images, (0, 0) * 3 + (0, missing)) if missing else images)
        boxes, scores = (torch.as_tensor(values)[: len(images)] for values in outputs)
        are_logits, is_allowed = scores.shape[2] > len(self.names), np.ones(scores.shape[1], bool)
        if skipped_level is not None:
            cells = np.array([images.shape[2] * images.shape[3] // stride**2 for stride in self.strides])
            np.split(is_allowed, (cells * len(is_allowed) // cells.sum()).cumsum()[:-1])[skipped_level][:] = False
        for own_boxes, own_scores in zip(boxes, scores, strict=True):
            is_likely = is_allowed
            if min_score >= 0 and are_logits:
                is_likely = own_scores[:, 4].sigmoid().numpy() > min_score
            elif min_score >= 0 and scores.is_cpu:
                is_likely = np.zeros_like(is_allowed)
                is_likely[np.flatnonzero(own_scores.numpy() > min_score) // scores.shape[2]] = True
            rows = torch.from_numpy(np.flatnonzero(is_likely & is_allowed))
            likely = own_scores[rows]
            yield own_boxes[rows], SigmoidReadout().scores(likely[:, 4], likely[:, 5:]) if are_logits else likely

    def _already_suppressed(self, images: Tensor) -> Candidates:
        """Turns the detections of a file with NMS inside into candidates. A further NMS can only remove some."""
        found = [tuple(map(torch.as_tensor, self._run(image[None]))) for image in images]
        most = max(len(boxes) for boxes, _, _ in found)
        padded = Candidates(*(torch.zeros(len(images), most, width) for width in (4, len(self.names))))
        for index, (boxes, scores, labels) in enumerate(found):
            padded.boxes[index, : len(boxes)] = boxes
            padded.scores[index, torch.arange(len(boxes)), labels] = scores
        return padded
