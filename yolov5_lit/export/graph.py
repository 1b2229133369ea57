"""Defines the graph that is exported, from images to boxes and confidences, and what the formats share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from yolov5_lit.errors import UserError
from yolov5_lit.export.description import Description
from yolov5_lit.hardware import usable_cores
from yolov5_lit.models.detector import Detector
from yolov5_lit.ops.nms import NMS
from yolov5_lit.parts import target_of


class Graph(nn.Module):
    """The fused detector with its decoding: [B, 3, H, W] images in 0..1 give [B, N, 4] boxes and [B, N, C] confidences.

    With `nms`, it takes one image and gives [K, 4] boxes, [K] confidences and [K] labels.
    """

    def __init__(self, detector: Detector, nms: NMS | None = None) -> None:
        super().__init__()
        if nms is not None and target_of(detector.spec.postprocessor) not in ("nms", "tree_walk"):
            raise UserError("with_nms=true is for a model whose post-processor is NMS.")
        self.detector, self.nms = detector.folded(), nms
        self.output_names = ["boxes", "scores", *["labels"] * (nms is not None)]
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        boxes, scores = self.detector.decode(self.detector(images))
        if self.nms is None:
            return boxes, scores
        import torchvision  # Prediction imports this module too, and need not wait for that.

        # The `NMS` class has loops that depend on the values, and no exporter can trace those.
        scores, labels = scores[0].max(dim=1)
        rows = (scores > self.nms.min_score).nonzero().squeeze(1)
        spacing = 0 if self.nms.agnostic else boxes.max() - boxes.min() + 1
        kept = torchvision.ops.nms(boxes[0, rows] + labels[rows, None] * spacing, scores[rows], self.nms.threshold)
        rows = rows[kept[: self.nms.max_boxes]]
        return boxes[0, rows], scores[rows], labels[rows]


@dataclass(frozen=True)
class Job:
    """Everything that a format's `write` function needs."""

    graph: Graph
    description: Description
    opset: int
    calibration: Iterable[Tensor] | None = None  # [1, 3, H, W] in 0..1, for INT8

    @property
    def example(self) -> Tensor:
        batch_size = self.description.batch_size or 2  # A tracer would take a 1 for a constant.
        return torch.zeros(batch_size, 3, *self.description.shape)

    @property
    def plain_graph(self) -> Graph:
        """This is the graph without the channels-last layout, which some converters misread."""
        return self.graph.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]

    @property
    def dynamic_shapes(self) -> dict[str, Any] | None:
        """These are the input's variable axes, as `torch.export` wants them described."""
        if not self.description.dynamic:
            return None
        stride, dim = self.description.stride, torch.export.Dim
        batch = {} if self.description.batch_size else {0: dim("batch", max=4096)}
        return {"images": batch | {2: stride * dim("rows", max=1024), 3: stride * dim("columns", max=1024)}}


class Runner(NamedTuple):
    """An opened file, as a format's `read` function gives it."""

    description: Description
    # This takes [B, 3, H, W] uint8 images and gives the graph's outputs, as arrays or tensors. In place of the
    # confidences it may give the [B, N, 5 + C] logits of a sigmoid readout.
    run: Callable[[Tensor], Iterable[Any]]
    precision: str = "32-true"


def images_at_a_time() -> int:
    """Gives the batch size for a file that takes any. With more, the outputs would not fit the CPU's cache."""
    return min(usable_cores(), 8)


def as_input(images: Tensor) -> Tensor:
    """Converts uint8 images to float32 in 0..1.

    It uses NumPy, because PyTorch's threads keep spinning after their work, on the cores that the runtime needs.
    """
    return torch.from_numpy(np.divide(images.numpy(), 255, dtype=np.float32, order="C"))
