"""A neck mixes the backbone's levels, since deep feature maps know what is there and shallow ones know where it is.

It takes and returns one [B, channels, H, W] feature map for each level, finest first, as `features` says.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.blocks.joining import concatenate
from yolov5_lit.errors import require_choice
from yolov5_lit.models.heads import level_name
from yolov5_lit.structures import FeatureSpec


class Fusion(nn.Module):
    """Joins two feature maps of one size and mixes them in a block. YOLOv5 concatenates; the PANet paper adds."""

    def __init__(
        self, channels: int, skip_channels: int, out_channels: int, add: bool, conv: ModuleFactory, block: ModuleFactory
    ) -> None:
        super().__init__()
        self.add = add
        self.project = conv(skip_channels, channels) if add and skip_channels != channels else nn.Identity()
        self.block = block(channels if add else channels + skip_channels, out_channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.block(x + self.project(skip) if self.add else concatenate([x, skip]))


class PAN(nn.Module):
    """The path aggregation network, YOLOv5's neck. `channels` has the number of channels of each output level.

    Its top-down path, a feature pyramid network (FPN), brings meaning to the fine levels. Its bottom-up path then
    brings detail back to the coarse ones. With `reduce`, a convolution narrows each feature map before it is upsampled.
    """

    def __init__(
        self,
        inputs: Sequence[FeatureSpec],
        channels: Sequence[int],
        conv: ModuleFactory,
        block: ModuleFactory,
        fusion: str = "concat",
        bottom_up: bool = True,
        reduce: bool = True,
        last_block: ModuleFactory | None = None,
    ) -> None:
        super().__init__()
        require_choice("model.neck.fusion", fusion, ["concat", "add"])
        add = fusion == "add"
        # Layers are named after their level, so a layer keeps its name when a level is added.
        self.levels = [level_name(feature.stride) for feature in inputs]
        self.reduce, self.upsample, self.top_down, self.down, self.bottom_up = (nn.ModuleDict() for _ in range(5))
        top_down_widths = [*channels[:-1], inputs[-1].channels]
        for fine in range(len(inputs) - 1):
            coarse, width = fine + 1, channels[fine]
            reduced = width if reduce else top_down_widths[coarse]
            self.reduce[self.levels[coarse]] = conv(top_down_widths[coarse], width) if reduce else nn.Identity()
            self.upsample[self.levels[coarse]] = nn.Upsample(scale_factor=2)
            self.top_down[self.levels[fine]] = Fusion(reduced, inputs[fine].channels, width, add, conv, block)
            if bottom_up:
                own_block = last_block if last_block and coarse == len(inputs) - 1 else block
                self.down[self.levels[fine]] = conv(width, width, 3, 2)
                self.bottom_up[self.levels[coarse]] = Fusion(width, reduced, channels[coarse], add, conv, own_block)
        widths = channels if bottom_up else top_down_widths
        self.features = [FeatureSpec(width, feature.stride) for width, feature in zip(widths, inputs, strict=True)]

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        current = dict(zip(self.levels, maps, strict=True))
        steps = list(zip(self.levels, self.levels[1:], strict=False))
        reduced = {}
        for fine, coarse in reversed(steps):  # The top-down path goes from P5 to P4 to P3.
            reduced[coarse] = self.reduce[coarse](current[coarse])
            current[fine] = self.top_down[fine](self.upsample[coarse](reduced[coarse]), current[fine])
        if self.bottom_up:
            for fine, coarse in steps:  # The bottom-up path goes back from P3 to P4 to P5.
                current[coarse] = self.bottom_up[coarse](self.down[fine](current[fine]), reduced[coarse])
        return list(current.values())


class SeparateLevels(nn.Module):
    """This neck does not mix the levels: each goes through a block of its own."""

    def __init__(self, inputs: Sequence[FeatureSpec], channels: Sequence[int], block: ModuleFactory) -> None:
        super().__init__()
        levels = list(zip(inputs, channels, strict=True))
        self.blocks = nn.ModuleList(block(feature.channels, width) for feature, width in levels)
        self.features = [FeatureSpec(width, feature.stride) for feature, width in levels]

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [block(x) for block, x in zip(self.blocks, maps, strict=True)]


class NoNeck(nn.Module):
    """Hands the backbone's feature maps straight to the head."""

    def __init__(self, inputs: Sequence[FeatureSpec]) -> None:
        super().__init__()
        self.features = list(inputs)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return list(maps)
