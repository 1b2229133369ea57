"""The head of YOLOv5u, YOLOv8, YOLO11 and YOLO26. It has no anchors and no objectness."""

import copy
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.errors import require_range
from yolov5_lit.families.yolov8.coders import BinnedDistances, PlainDistances
from yolov5_lit.models.heads import checked_anchors, flatten_levels, level_name
from yolov5_lit.parts import PartSpec
from yolov5_lit.structures import DenseOutput, FeatureSpec

_FIRST_BOX_BIAS = 2.0  # With one bin, each box starts by reaching two cells in every direction.
_OBJECTS_AT_FIRST = 5  # Each level starts by expecting so many objects in a 640x640 image.


class DistanceHead(nn.Module):
    """Each cell makes one prediction: the distances from its centre to a box's sides, and a logit for each class.

    On each level, boxes and classes have a stack of convolutions each, since the two need different features.
    """

    cell_sizes: Tensor  # These [levels, 1, 2] sizes stand where other heads have their anchors.

    def __init__(
        self,
        inputs: Sequence[FeatureSpec],
        num_classes: int,
        conv: ModuleFactory,
        bins: int,
        depthwise_classes: bool,
        class_channels: int | None,
    ) -> None:
        super().__init__()
        self.strides, finest = [feature.stride for feature in inputs], inputs[0].channels
        self.coder = BinnedDistances(bins) if bins > 1 else PlainDistances()
        cell_sizes = checked_anchors([[stride, stride] for stride in self.strides], len(inputs))
        self.register_buffer("cell_sizes", cell_sizes, persistent=False)

        box_width, class_width = max(16, finest // 4, 4 * bins), class_channels or max(finest, min(num_classes, 100))
        plain = partial(conv, kernel=3)
        for_classes = partial(_depthwise_then_pointwise, conv) if depthwise_classes else plain
        self.boxes, self.classes = nn.ModuleDict(), nn.ModuleDict()
        self.predictors: dict[str, int | None] = {}
        for channels, stride in inputs:
            level, class_bias = level_name(stride), math.log(_OBJECTS_AT_FIRST / num_classes / (640 / stride) ** 2)
            self.boxes[level] = _stack(plain, channels, box_width, 4 * bins, _FIRST_BOX_BIAS)
            self.classes[level] = _stack(for_classes, channels, class_width, num_classes, class_bias)
            self.predictors |= {f"boxes.{level}.2": None, f"classes.{level}.2": 0}

    def draw_initial_weights(self, seed_for: Callable[[str], None]) -> None:
        """Draws each output layer by its name, so that it starts the same in any two variants with one seed."""
        for name in self.predictors:
            seed_for(name)
            nn.init.kaiming_uniform_(self.get_parameter(f"{name}.weight"), a=math.sqrt(5))  # This is PyTorch's default.

    def class_stacks(self) -> list[nn.Module]:
        """Gives the layers that only classify, to which MuSGD gives a higher learning rate."""
        return [self.classes]

    def forward(self, maps: Sequence[Tensor]) -> DenseOutput:
        boxes = [stack(x) for stack, x in zip(self.boxes.values(), maps, strict=True)]
        classes = [stack(x) for stack, x in zip(self.classes.values(), maps, strict=True)]
        box_logits, priors, grids = flatten_levels(boxes, self.strides, self.cell_sizes)
        class_logits = torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in classes], dim=1)
        return DenseOutput(box_logits, None, class_logits, priors, grids)


class DualHead(DistanceHead):
    """YOLO26 has the head twice, so that it can predict with or without NMS.

    The usual branch learns to find each object with many predictions. The `one_to_one` branch learns to find it with a
    single one, and so leaves NMS nothing to remove. That is a weaker signal, so it does not train the layers below.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.one_to_one = DistanceHead(*args)
        self.predictors |= {f"one_to_one.{name}": before for name, before in self.predictors.items()}
        # Each tensor of the second branch starts as a copy of its twin, unless pretrained weights have their own.
        self.twins = {f"one_to_one.{name}": name for name in self.one_to_one.state_dict()}

    def branches(self) -> tuple[nn.Module, nn.Module]:
        """Gives the heads that predict with NMS and without it. They share their layers with this one."""
        one_to_many = copy.copy(self.one_to_one)
        one_to_many._modules = {"boxes": self.boxes, "classes": self.classes}
        return one_to_many, self.one_to_one

    def forward(self, maps: Sequence[Tensor]) -> DenseOutput:
        return super().forward(maps)._replace(auxiliary=self.one_to_one([x.detach() for x in maps]))


def distance_head(
    inputs: Sequence[FeatureSpec],
    num_classes: int,
    conv: ModuleFactory,
    bins: int = 16,
    depthwise_classes: bool = False,
    class_channels: int | None = None,
    one_to_one: bool = False,
) -> DistanceHead:
    """Builds `model.head=distance`. By default `class_channels`, the class stacks' width, follows the classes."""
    require_range("model.head.bins", bins, 1, 256)
    require_range("model.head.class_channels", 1 if class_channels is None else class_channels, 1, 8192)
    kind = DualHead if one_to_one else DistanceHead
    return kind(inputs, num_classes, conv, bins, depthwise_classes, class_channels)


def as_wide_as(head: PartSpec, pretrained: Mapping[str, Tensor]) -> PartSpec:
    """Gives `model.head` the class stacks' pretrained width. For another number of classes, none of them might fit."""
    kernel = next(tensor for name, tensor in pretrained.items() if re.fullmatch(r"head\.classes\.\w+\.2\.weight", name))
    return {"class_channels": kernel.shape[1]} | (head if isinstance(head, dict) else {"_target_": head})


def _stack(layer: ModuleFactory, channels: int, width: int, outputs: int, bias: float) -> nn.Module:
    output_layer = nn.Conv2d(width, outputs, 1)
    nn.init.constant_(output_layer.get_parameter("bias"), bias)
    return nn.Sequential(layer(channels, width), layer(width, width), output_layer)


def _depthwise_then_pointwise(conv: ModuleFactory, channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(conv(channels, channels, 3, groups=channels), conv(channels, out_channels))
