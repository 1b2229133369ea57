"""The detector joins a backbone, a neck and a head, and decodes the head's raw outputs into boxes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from yolov5_lit.errors import UserError
from yolov5_lit.hardware import autocast_is_on
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.ops.coders import BoxCoder
from yolov5_lit.ops.postprocessors import PostProcessor, TopK
from yolov5_lit.ops.readouts import SigmoidReadout
from yolov5_lit.parts import offers_method
from yolov5_lit.structures import Candidates, DenseOutput


class Detector(nn.Module):
    """A network, with the parts that interpret its outputs. `build_detector` makes one from a `ModelSpec`.

    `taps` says which of the backbone's feature maps go to the neck, and `strides` are those of the levels that predict.
    The coder turns box outputs into pixels, the readout turns logits into confidences, and the post-processor is NMS.
    `dropout`, `attention` and `edits` are places for experiments. In plain YOLOv5 they do nothing.
    """

    unused_settings: Sequence[str] = ()  # These settings, such as `residual`, were changed but reach no block.

    def __init__(
        self,
        spec: ModelSpec,
        names: Sequence[str],
        backbone: nn.Module,
        taps: Sequence[int],
        neck: nn.Module,
        head: nn.Module,
        strides: Sequence[int],
        coder: BoxCoder,
        readout: SigmoidReadout,
        postprocessor: PostProcessor,
        dropout: Sequence[nn.Module],
        attention: Sequence[nn.Module],
    ) -> None:
        super().__init__()
        self.spec, self.names = spec, tuple(names)
        self.backbone, self.neck, self.head = backbone, neck, head
        self.taps, self.strides = list(taps), list(strides)
        self.coder, self.readout, self.postprocessor = coder, readout, postprocessor
        self.dropout, self.attention = nn.ModuleList(dropout), nn.ModuleList(attention)
        self.edits = nn.ModuleDict()

    @property
    def stride(self) -> int:
        """The largest stride in the network. An image's height and width must be multiples of it."""
        return max(*self.strides, getattr(self.backbone, "stride", 1))

    @property
    def anchors(self) -> Tensor | None:
        """The head's [levels, anchors, 2] anchor sizes in pixels, if it has any."""
        return getattr(self.head, "anchors", None)

    def forward(self, images: Tensor) -> DenseOutput:
        """Runs the network on [B, 3, H, W] RGB images, which are uint8 or floats in 0..1."""
        if images.dtype == torch.uint8:
            kind = images.device.type  # Converting straight to the first layer's type saves a pass over the pixels.
            images = images.to(torch.get_autocast_dtype(kind) if autocast_is_on(kind) else torch.float32).div_(255)
        maps = self.feature_maps(images)
        return self.head(maps)._replace(features=tuple(maps), images=images)

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """Returns what the head reads: a [B, channels, rows, columns] feature map for each level, finest first."""
        maps = self.backbone(images.contiguous(memory_format=torch.channels_last))
        maps = self.neck([dropout(maps[tap]) for dropout, tap in zip(self.dropout, self.taps, strict=True)])
        return [self.attention[level](x) for level, x in enumerate(maps)]

    def decode(self, output: DenseOutput, min_score: float | None = None) -> Candidates:
        """Returns boxes and confidences. Most predictions whose confidence cannot reach `min_score` are skipped."""
        if min_score is not None:
            bound = self.readout.upper_bound(output).nan_to_num(0)  # [B, N]
            most_in_an_image = int((bound > min_score).sum(dim=1).max())
            output = output.at(bound.topk(most_in_an_image, sorted=False).indices.sort().values)
        boxes = self.coder.decode(output.box_logits.float(), output.priors)
        return Candidates(boxes, self.readout.scores(output.objectness_logits, output.class_logits))

    def without_nms(self) -> Detector:
        """Returns this detector with the top-k post-processor, for `nms.kind=none`. The two share their layers."""
        if isinstance(self.postprocessor, TopK):
            return self
        if not offers_method(self.head, "branches"):
            raise UserError(
                f"nms.kind=none needs a model with a one-to-one branch, as YOLO26 has. {self.spec.name} has none, "
                "and would find each object many times."
            )
        detector, iou = copy.copy(self), getattr(self.postprocessor, "default_iou", None)
        detector.spec = replace(self.spec, postprocessor={"_target_": "top_k", "default_iou": iou})
        detector.postprocessor = TopK(iou)
        return detector

    def with_one_branch(self) -> Detector:
        """Returns this detector without the branch that its post-processor does not read, if its head has two."""
        if not offers_method(self.head, "branches"):
            return self
        with_nms, without_nms = self.head.branches()  # type: ignore[operator]
        detector = copy.copy(self)
        detector._modules = self._modules | {"head": without_nms if isinstance(self.postprocessor, TopK) else with_nms}
        return detector

    def folded(self) -> Detector:
        """Returns a fused copy for inference only: every module that has a `fold()` method has merged its layers."""
        detector = copy.deepcopy(self.with_one_branch()).eval().requires_grad_(False)
        for module in list(detector.modules()):
            if offers_method(module, "fold"):
                module.fold()  # type: ignore[operator]
        return detector.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
