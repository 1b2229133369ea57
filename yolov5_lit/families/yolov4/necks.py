"""The other necks that YOLOv4's paper weighs against PAN."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.blocks.joining import concatenate
from yolov5_lit.families.yolov4.specials import squeeze_and_excite
from yolov5_lit.models.necks import PAN
from yolov5_lit.structures import FeatureSpec


def _resized(x: Tensor, levels_up: int) -> Tensor:
    """Resizes a feature map to a level that is `levels_up` coarser, or finer if that is negative."""
    if levels_up < 0:
        return functional.interpolate(x, scale_factor=2**-levels_up)
    return functional.max_pool2d(x, 2**levels_up) if levels_up else x


class SFAM(PAN):
    """In M2Det's aggregation, each level concatenates its feature maps from the backbone and PAN, and gates them."""

    def __init__(
        self,
        inputs: Sequence[FeatureSpec],
        channels: Sequence[int],
        conv: ModuleFactory,
        block: ModuleFactory,
        reduce: bool = True,
        last_block: ModuleFactory | None = None,
    ) -> None:
        super().__init__(inputs, channels, conv, block, reduce=reduce, last_block=last_block)
        self.aggregate = nn.ModuleList(
            nn.Sequential(squeeze_and_excite(feature.channels + width), conv(feature.channels + width, width))
            for feature, width in zip(inputs, channels, strict=True)
        )

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        levels = zip(self.aggregate, maps, super().forward(maps), strict=True)
        return [aggregate(concatenate([before, after])) for aggregate, before, after in levels]


class AdaptiveSum(nn.Module):
    """Brings all levels to one, and lets each position choose how much to take of each."""

    def __init__(self, channels: Sequence[int], level: int, conv: ModuleFactory) -> None:
        super().__init__()
        self.level, width = level, channels[level]
        self.project = nn.ModuleList(
            nn.Identity() if index == level else conv(each, width) for index, each in enumerate(channels)
        )
        self.votes = nn.ModuleList(conv(width, 8) for _ in channels)
        self.choose = nn.Conv2d(8 * len(channels), len(channels), 1)
        self.mix = conv(width, width, 3)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        maps = [
            _resized(project(x), self.level - index)
            for index, (project, x) in enumerate(zip(self.project, maps, strict=True))
        ]
        shares = self.choose(concatenate([vote(x) for vote, x in zip(self.votes, maps, strict=True)])).softmax(dim=1)
        return self.mix(sum(x * share for x, share in zip(maps, shares.split(1, dim=1), strict=True)))


class ASFF(PAN):
    """Adds adaptively spatial feature fusion after PAN."""

    def __init__(
        self,
        inputs: Sequence[FeatureSpec],
        channels: Sequence[int],
        conv: ModuleFactory,
        block: ModuleFactory,
        reduce: bool = True,
        last_block: ModuleFactory | None = None,
    ) -> None:
        super().__init__(inputs, channels, conv, block, reduce=reduce, last_block=last_block)
        self.adapt = nn.ModuleList(AdaptiveSum(channels, level, conv) for level in range(len(channels)))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        maps = super().forward(maps)
        return [adapt(maps) for adapt in self.adapt]


class NormalisedSum(nn.Module):
    """Sums feature maps with learned weights that are not negative and add up to 1, and convolves the result."""

    def __init__(self, inputs: int, channels: int, conv: ModuleFactory) -> None:
        super().__init__()
        self.shares = nn.Parameter(torch.ones(inputs))
        self.mix = conv(channels, channels, 3)

    def forward(self, *maps: Tensor) -> Tensor:
        shares = self.shares.relu()
        return self.mix(
            sum(x * share for x, share in zip(maps, (shares / (shares.sum() + 1e-4)).unbind(), strict=True))
        )


class BiFPN(nn.Module):
    """EfficientDet's neck repeats PAN's two paths at one width, with weighted sums and a skip around each level."""

    def __init__(
        self, inputs: Sequence[FeatureSpec], channels: Sequence[int], conv: ModuleFactory, rounds: int = 2
    ) -> None:
        super().__init__()
        width, steps = channels[0], range(len(inputs) - 1)
        self.project = nn.ModuleList(conv(feature.channels, width) for feature in inputs)
        self.top_down = nn.ModuleList(
            nn.ModuleList(NormalisedSum(2, width, conv) for _ in steps) for _ in range(rounds)
        )
        self.bottom_up = nn.ModuleList(
            nn.ModuleList(NormalisedSum(2 if step == steps[-1] else 3, width, conv) for step in steps)
            for _ in range(rounds)
        )
        self.features = [FeatureSpec(width, feature.stride) for feature in inputs]

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        current = [project(x) for project, x in zip(self.project, maps, strict=True)]
        for top_down, bottom_up in zip(self.top_down, self.bottom_up, strict=True):
            before = list(current)
            for fine, join in reversed(list(enumerate(top_down.children()))):
                current[fine] = join(current[fine], _resized(current[fine + 1], -1))
            for coarse, join in enumerate(bottom_up.children(), start=1):
                skip = [before[coarse]] * (coarse < len(current) - 1)  # the top level had no top-down step to skip
                current[coarse] = join(current[coarse], _resized(current[coarse - 1], 1), *skip)
        return current
