"""The heads of YOLOv1, YOLOX and YOLOv7, and the one that makes a backbone a classifier."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.blocks.joining import concatenate
from yolov5_lit.errors import UserError
from yolov5_lit.models.heads import AnchorHead, as_output, checked_anchors, level_name, prior_logits
from yolov5_lit.structures import DenseOutput, FeatureSpec, Grid, Priors

MAX_DENSE_WEIGHTS = 10**9


class DenseHead(nn.Module):
    """YOLOv1: dense layers see the whole map at once, and so fix the image size. A cell's boxes share its classes.

    `linear` is the width of a first layer without activation, which Fast YOLO has.
    """

    whole_image: Tensor  # [1, boxes, 2] what sizes are a share of

    def __init__(
        self,
        inputs: Sequence[FeatureSpec],
        num_classes: int,
        image_size: int,
        activation: ModuleFactory,
        hidden: int = 4096,
        linear: int | None = None,
        boxes: int = 2,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        channels, stride = inputs[-1]
        self.strides, self.fixed_size, self.boxes = [stride], image_size, boxes
        self.side = max(image_size // stride, 1)
        values, cells = channels * self.side**2, self.side**2
        if max(values * (linear or hidden), hidden * cells * (num_classes + 5 * boxes)) > MAX_DENSE_WEIGHTS:
            raise UserError(f"At {image_size} pixels a dense layer would pass the limit of a billion weights.")
        self.register_buffer("whole_image", torch.full((1, boxes, 2), float(image_size)), persistent=False)
        self.narrow = nn.Linear(values, linear) if linear else nn.Identity()
        self.hidden = nn.Sequential(nn.Linear(linear or values, hidden), activation(), nn.Dropout(dropout))
        self.predict = nn.Linear(hidden, cells * (num_classes + 5 * boxes))
        self.predictors: dict[str, int | None] = {}  # at AdamW's rate, thousands of inputs would make it jump

    def forward(self, maps: Sequence[Tensor]) -> DenseOutput:
        flat, slots = self.predict(self.hidden(self.narrow(maps[-1].flatten(1)))), self.side**2 * self.boxes
        classes, confidence, box = flat.split([flat.shape[1] - 5 * slots, slots, 4 * slots], dim=1)
        shape = flat.shape[0], self.side, self.side, self.boxes
        classes = classes.reshape(*shape[:3], 1, -1).expand(*shape, -1)
        logits = torch.cat([box.reshape(*shape, 4), confidence.reshape(*shape, 1), classes], dim=-1)
        return as_output([logits.flatten(3).permute(0, 3, 1, 2)], self.strides, self.whole_image)


class DecoupledHead(nn.Module):
    """YOLOX: what a thing is and where it is want different features, so each gets a branch of its own.

    With `anchor_free` a cell has one prediction, relative to the cell itself.
    """

    def __init__(
        self,
        inputs: Sequence[FeatureSpec],
        num_classes: int,
        anchors: Sequence[Sequence[float]],
        conv: ModuleFactory,
        anchor_free: bool = False,
    ) -> None:
        super().__init__()
        self.strides, width = [feature.stride for feature in inputs], inputs[0].channels
        self.sizes_name = "cell_sizes" if anchor_free else "anchors"  # AutoAnchor looks for the latter
        sizes = checked_anchors([[stride] * 2 for stride in self.strides] if anchor_free else anchors, len(inputs))
        self.register_buffer(self.sizes_name, sizes, persistent=not anchor_free)
        self.levels, self.count = nn.ModuleDict(), sizes.shape[1]
        self.predictors: dict[str, int | None] = {}
        for channels, stride in inputs:
            level = OrderedDict(stem=conv(channels, width))
            for branch in ("class_branch", "box_branch"):
                level[branch] = nn.Sequential(conv(width, width, 3), conv(width, width, 3))
            for name, outputs in {"classes": num_classes, "box": 4, "objectness": 1}.items():
                level[name] = nn.Conv2d(width, self.count * outputs, 1)
                self.predictors[f"levels.{level_name(stride)}.{name}"] = 0 if name == "classes" else None
            objectness, classes = (-math.log(99),) * 2 if anchor_free else prior_logits(stride, num_classes)
            nn.init.constant_(level["objectness"].get_parameter("bias"), objectness)
            nn.init.constant_(level["classes"].get_parameter("bias"), classes)
            self.levels[level_name(stride)] = nn.ModuleDict(level)

    def forward(self, maps: Sequence[Tensor]) -> DenseOutput:
        outputs = []
        for level, x in zip(self.levels.values(), maps, strict=True):
            layers = dict(level.named_children())
            x = layers["stem"](x)
            where, what = layers["box_branch"](x), layers["class_branch"](x)
            parts = layers["box"](where), layers["objectness"](where), layers["classes"](what)
            outputs.append(
                concatenate(
                    [
                        share
                        for anchor in zip(*(part.chunk(self.count, 1) for part in parts), strict=True)
                        for share in anchor
                    ]
                )
            )
        return as_output(outputs, self.strides, self.get_buffer(self.sizes_name))


class Implicit(nn.Module):
    """A convolution with a learned shift of its input and a learned scale of its output."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.shift = nn.Parameter(0.02 * torch.randn(conv.in_channels))
        self.conv = conv
        self.scale = nn.Parameter(1 + 0.02 * torch.randn(conv.out_channels))

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x + self.shift[:, None, None]) * self.scale[:, None, None]

    def as_one_convolution(self) -> nn.Conv2d:
        weight, bias = self.conv.weight.data, self.conv.get_parameter("bias").data
        bias.add_(weight.flatten(1) @ self.shift).mul_(self.scale)
        weight.mul_(self.scale[:, None, None, None])
        return self.conv


class ImplicitHead(nn.Module):
    """YOLOv7. Given a second map for each level, a plain auxiliary head on those helps in training."""

    anchors: Tensor

    def __init__(self, inputs: Sequence[FeatureSpec], num_classes: int, anchors: Sequence[Sequence[float]]) -> None:
        super().__init__()
        levels = len({feature.stride for feature in inputs})
        lead = AnchorHead(inputs[:levels], num_classes, anchors)
        self.strides = lead.strides
        self.register_buffer("anchors", lead.anchors)
        self.convs = nn.ModuleDict({name: Implicit(conv) for name, conv in lead.convs.items()})  # type: ignore[arg-type]
        self.auxiliary = AnchorHead(inputs[levels:], num_classes, anchors).convs if inputs[levels:] else nn.ModuleDict()
        self.predictors: dict[str, int | None] = {f"convs.{name}.conv": 5 for name in self.convs}
        self.predictors |= {f"convs.{name}.scale": 5 for name in self.convs} | {
            f"auxiliary.{name}": 5 for name in self.auxiliary
        }

    def forward(self, maps: Sequence[Tensor]) -> DenseOutput:
        def predict(convs: nn.ModuleDict, inputs: Sequence[Tensor]) -> DenseOutput:
            return as_output(
                [conv(x) for conv, x in zip(convs.values(), inputs, strict=True)], self.strides, self.anchors
            )

        output = predict(self.convs, maps[: len(self.strides)])
        if self.training and self.auxiliary:
            return output._replace(auxiliary=predict(self.auxiliary, maps[len(self.strides) :]).logits)
        return output

    def fold(self) -> None:
        self.auxiliary.clear()
        self.convs.update(
            {name: each.as_one_convolution() for name, each in self.convs.items() if isinstance(each, Implicit)}
        )


class ClassifierHead(nn.Module):
    """One prediction for the image: the mean of the last map, classified. Its box is the whole image, for certain."""

    def __init__(self, inputs: Sequence[FeatureSpec], num_classes: int) -> None:
        super().__init__()
        self.strides = [inputs[-1].stride]
        self.classify = nn.Conv2d(inputs[-1].channels, num_classes, 1)
        self.predictors: dict[str, int | None] = {"classify": 0}

    def forward(self, maps: Sequence[Tensor]) -> DenseOutput:
        x, (stride,) = maps[-1], self.strides
        classes = self.classify(x.mean(dim=(2, 3), keepdim=True)).flatten(1)[:, None]
        zero = torch.zeros_like(classes[..., :1])
        cells = torch.stack([torch.ones(count, device=x.device).sum() for count in (x.shape[3], x.shape[2])])[None]
        priors = Priors(cells / 2 - 0.5, torch.full_like(cells[:, :1], stride), cells * stride)
        return DenseOutput(torch.cat([*[zero] * 4, zero + 20, classes], dim=-1), priors, (Grid(stride, 1, 1, 1, 0),))
