"""The head of YOLOv5u, YOLOv8, YOLO11 and YOLO26. It has no anchors and no objectness."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.errors import require_range
from yolov5_lit.families.yolov8.coders import BinnedDistances, PlainDistances
from yolov5_lit.models.heads import checked_anchors, flatten_levels, level_name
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

    def class_stacks(self) -> list[nn.Module]:
        """Gives the layers that only classify, to which MuSGD gives a higher learning rate."""
        return [each.classes for each in self.modules() if isinstance(each, DistanceHead)]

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

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)  # type: ignore[arg-type]
        self.one_to_one: DistanceHead | None = DistanceHead(*args, **kwargs)  # type: ignore[arg-type]
        self.predictors |= {f"one_to_one.{name}": before for name, before in self.predictors.items()}

    def copy_first_branch(self) -> None:
        """Both branches start with the same weights."""
        assert self.one_to_one is not None
        self.one_to_one.boxes.load_state_dict(self.boxes.state_dict())
        self.one_to_one.classes.load_state_dict(self.classes.state_dict())

    def without_nms(self) -> DistanceHead | None:
        return self.one_to_one

    def fold(self) -> None:
        self.one_to_one = None

    def forward(self, maps: Sequence[Tensor]) -> DenseOutput:
        output = super().forward(maps)
        if self.one_to_one is None:
            return output
        return output._replace(auxiliary=self.one_to_one([x.detach() for x in maps]))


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


def _stack(layer: ModuleFactory, channels: int, width: int, outputs: int, bias: float) -> nn.Module:
    output_layer = nn.Conv2d(width, outputs, 1)
    nn.init.constant_(output_layer.get_parameter("bias"), bias)
    return nn.Sequential(layer(channels, width), layer(width, width), output_layer)


def _depthwise_then_pointwise(conv: ModuleFactory, channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(conv(channels, channels, 3, groups=channels), conv(channels, out_channels))
