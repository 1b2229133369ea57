"""A neck mixes the backbone's levels: deep maps know what is there, shallow ones know where.

It takes and gives one map a level, finest first, and declares its outputs in `features`.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.blocks.joining import concatenate
from yolov5_lit.errors import require_choice
from yolov5_lit.models.heads import level_name
from yolov5_lit.structures import FeatureSpec


class Fusion(nn.Module):
    """Joins two maps of one size, by concatenation (YOLOv4's PAN) or addition (the original), and mixes them."""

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
    """A top-down path (FPN) brings meaning to the fine levels; a bottom-up path brings detail back to the coarse ones.

    `channels` has the width of each output level.
    """

    def __init__(
        self,
        inputs: Sequence[FeatureSpec],
        channels: Sequence[int],
        conv: ModuleFactory,
        block: ModuleFactory,
        fusion: str = "concat",
        bottom_up: bool = True,
    ) -> None:
        super().__init__()
        require_choice("model.neck.fusion", fusion, ["concat", "add"])
        add = fusion == "add"
        # Layers are named after their level, so a layer keeps its name when a level is added.
        self.levels = [level_name(feature.stride) for feature in inputs]
        self.reduce, self.top_down, self.down, self.bottom_up = (nn.ModuleDict() for _ in range(4))
        top_down_widths = [*channels[:-1], inputs[-1].channels]
        for fine in range(len(inputs) - 1):
            coarse, width = fine + 1, channels[fine]
            self.reduce[self.levels[coarse]] = conv(top_down_widths[coarse], width)
            self.top_down[self.levels[fine]] = Fusion(width, inputs[fine].channels, width, add, conv, block)
            if bottom_up:
                self.down[self.levels[fine]] = conv(width, width, 3, 2)
                self.bottom_up[self.levels[coarse]] = Fusion(width, width, channels[coarse], add, conv, block)
        widths = channels if bottom_up else top_down_widths
        self.features = [FeatureSpec(width, feature.stride) for width, feature in zip(widths, inputs, strict=True)]

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        current = dict(zip(self.levels, maps, strict=True))
        steps = list(zip(self.levels, self.levels[1:], strict=False))
        reduced = {}
        for fine, coarse in reversed(steps):
            reduced[coarse] = self.reduce[coarse](current[coarse])
            current[fine] = self.top_down[fine](functional.interpolate(reduced[coarse], scale_factor=2), current[fine])
        if self.bottom_up:
            for fine, coarse in steps:
                current[coarse] = self.bottom_up[coarse](self.down[fine](current[fine]), reduced[coarse])
        return list(current.values())


class SeparateLevels(nn.Module):
    """No fusion: each level goes through a block of its own, and sees no other."""

    def __init__(self, inputs: Sequence[FeatureSpec], channels: Sequence[int], block: ModuleFactory) -> None:
        super().__init__()
        levels = list(zip(inputs, channels, strict=True))
        self.blocks = nn.ModuleList(block(feature.channels, width) for feature, width in levels)
        self.features = [FeatureSpec(width, feature.stride) for feature, width in levels]

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [block(x) for block, x in zip(self.blocks, maps, strict=True)]


class NoNeck(nn.Module):
    def __init__(self, inputs: Sequence[FeatureSpec]) -> None:
        super().__init__()
        self.features = list(inputs)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return list(maps)
