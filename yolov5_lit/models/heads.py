"""A head turns the neck's maps into one flat list of predictions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from yolov5_lit.errors import UserError
from yolov5_lit.structures import DenseOutput, FeatureSpec, Grid, Priors


class AnchorHead(nn.Module):
    """One 1x1 convolution a level gives, for each anchor of each cell: x, y, w, h, objectness and the classes."""

    anchors: Tensor  # [levels, anchors, 2] width and height in pixels

    def __init__(self, inputs: Sequence[FeatureSpec], num_classes: int, anchors: Sequence[Sequence[float]]) -> None:
        super().__init__()
        lengths = {len(row) for row in anchors}
        if (
            len(anchors) != len(inputs)
            or len(lengths) != 1
            or min(lengths) % 2
            or min(min(row, default=0) for row in anchors) <= 0
        ):
            raise UserError(f"model.anchors needs {len(inputs)} equally long rows of positive width, height pairs.")
        self.num_classes = num_classes
        self.strides = [feature.stride for feature in inputs]
        self.register_buffer("anchors", torch.tensor(anchors, dtype=torch.float32).view(len(inputs), -1, 2))
        outputs = self.anchors.shape[1] * (5 + num_classes)
        self.convs = nn.ModuleDict(
            {f"p{feature.stride.bit_length() - 1}": nn.Conv2d(feature.channels, outputs, 1) for feature in inputs}
        )
        self.add_prior_biases()

    @torch.no_grad()
    def add_prior_biases(self) -> None:
        """Starts from "about eight objects in a 640 image, of any class", or background would swamp the start."""
        for conv, stride in zip(self.convs.values(), self.strides, strict=True):
            bias = conv.get_parameter("bias").view(-1, 5 + self.num_classes)
            bias[:, 4] += math.log(8 / (640 / stride) ** 2)
            bias[:, 5:] += math.log(0.6 / (self.num_classes - 0.999999))

    def forward(self, maps: Sequence[Tensor]) -> DenseOutput:
        logits, grids, start = [], [], 0
        for conv, x, stride in zip(self.convs.values(), maps, self.strides, strict=True):
            # In channels-last memory this reordering copies nothing.
            logits.append(conv(x).permute(0, 2, 3, 1).reshape(x.shape[0], -1, 5 + self.num_classes))
            grids.append(Grid(stride, x.shape[2], x.shape[3], self.anchors.shape[1], start))
            start = grids[-1].stop
        return DenseOutput(torch.cat(logits, dim=1), grid_priors(grids, self.anchors), tuple(grids))


def grid_priors(grids: Sequence[Grid], anchors: Tensor) -> Priors:
    levels = []
    for grid, sizes in zip(grids, anchors, strict=True):
        shape = grid.rows, grid.columns, grid.anchors
        row, column = (torch.arange(count, device=anchors.device).float() for count in shape[:2])
        cells = torch.stack([column[:, None].expand(shape), row[:, None, None].expand(shape)], dim=3).reshape(-1, 2)
        levels.append((cells, torch.full_like(cells[:, :1], grid.stride), sizes.expand(*shape, 2).reshape(-1, 2)))
    return Priors(*(torch.cat(parts) for parts in zip(*levels, strict=True)))
