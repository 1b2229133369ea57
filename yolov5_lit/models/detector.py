"""The detector: backbone, neck and head, and the way from their raw output to boxes."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from yolov5_lit.blocks.conv import ConvBlock
from yolov5_lit.errors import UserError
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.ops.coders import BoxCoder
from yolov5_lit.ops.letterbox import to_original
from yolov5_lit.ops.nms import NMS
from yolov5_lit.structures import DenseOutput, Detections

MAX_IMAGE_SIZE = 8192


class Detector(nn.Module):
    """Made by `build_detector`. `taps` says which of the backbone's maps go to the neck."""

    def __init__(
        self,
        spec: ModelSpec,
        names: Sequence[str],
        backbone: nn.Module,
        taps: Sequence[int],
        neck: nn.Module,
        head: nn.Module,
        coder: BoxCoder,
        strides: Sequence[int],
    ) -> None:
        super().__init__()
        self.spec, self.names = spec, tuple(names)
        self.backbone, self.neck, self.head = backbone, neck, head
        self.taps, self.coder, self.strides = list(taps), coder, list(strides)

    @property
    def stride(self) -> int:
        """What an input's height and width must be multiples of."""
        return max(self.strides)

    @property
    def anchors(self) -> Tensor | None:
        """[levels, anchors, 2] in pixels, if the head has any."""
        return getattr(self.head, "anchors", None)

    def check_image_size(self, size: int) -> None:
        if size % self.stride or not 2 * self.stride <= size <= MAX_IMAGE_SIZE:
            nearest = min(max(round(size / self.stride), 2) * self.stride, MAX_IMAGE_SIZE)
            raise UserError(
                f"The image size is {size}, but must be a multiple of the model's stride, {self.stride}, "
                f"from {2 * self.stride} to {MAX_IMAGE_SIZE}. The nearest is {nearest}."
            )

    def forward(self, images: Tensor) -> DenseOutput:
        """For [B, 3, H, W] RGB images: uint8, or floats in 0..1."""
        if images.dtype == torch.uint8:
            images = images / 255
        maps = self.backbone(images.contiguous(memory_format=torch.channels_last))
        return self.head(self.neck([maps[tap] for tap in self.taps]))

    def decode(self, output: DenseOutput, image: int, min_score: float = -1) -> tuple[Tensor, Tensor]:
        """[K, 4] boxes and [K, C] scores of one image. Rows that cannot exceed `min_score` are not even decoded."""
        objectness = output.logits[image, :, 4].float().sigmoid()
        rows = (objectness > min_score).nonzero().squeeze(1)
        logits = output.logits[image, rows].float()
        boxes = self.coder.decode(logits[:, :4], output.priors.at(rows))
        return boxes, objectness[rows, None] * logits[:, 5:].sigmoid()

    def detect(
        self, output: DenseOutput, nms: NMS, placements: Tensor, classes: list[int] | None = None
    ) -> list[Detections]:
        """Each image's detections in its original pixels, given the [B, 6] placements of its letterbox.

        With `classes`, only those are looked for, and a label is a place in that list.
        """
        results = []
        for image, placement in enumerate(placements):
            boxes, scores = self.decode(output, image, nms.min_score)
            found = nms(boxes, scores if classes is None else scores[:, classes])
            results.append(Detections(to_original(found.boxes, placement), found.scores, found.labels))
        return results

    def folded(self) -> Detector:
        """A copy for inference only, with each BatchNorm folded into its convolution."""
        detector = copy.deepcopy(self).eval().requires_grad_(False)
        for module in list(detector.modules()):
            if isinstance(module, ConvBlock):
                module.fold_norm()
        return detector.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
