"""The blocks of YOLOv8, YOLO11 and YOLO26. Each maps [B, in_channels, H, W] to [B, out_channels, H, W]."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from yolov5_lit.blocks.conv import ConvBlock, ModuleFactory
from yolov5_lit.blocks.csp import C3, Sum
from yolov5_lit.blocks.joining import concatenate
from yolov5_lit.blocks.pooling import pools_in_a_row
from yolov5_lit.errors import require_choice
from yolov5_lit.families.yolov8.attention import PSA


class Pair(nn.Module):
    """YOLOv8's bottleneck has two 3x3 convolutions, where YOLOv5's has a 1x1 and a 3x3 one."""

    def __init__(
        self,
        channels: int,
        hidden: int,
        shortcut: bool,
        conv: ModuleFactory = ConvBlock,
        residual: ModuleFactory | None = None,
        out_channels: int | None = None,
    ) -> None:
        super().__init__()
        self.first, self.second = conv(channels, hidden, 3), conv(hidden, out_channels or channels, 3)
        self.shortcut = shortcut
        self.add = residual(channels=channels) if residual and shortcut else Sum()

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x))
        return self.add(x, y) if self.shortcut else y


class C2f(nn.Module):
    """C2f is YOLOv8's CSP block. Where C3 joins only its last unit's output, C2f joins those of all its units.

    One convolution makes both halves, each `expansion` times as wide as the output. `unit` takes that width.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        repeats: int,
        shortcut: bool,
        conv: ModuleFactory = ConvBlock,
        residual: ModuleFactory | None = None,
        expansion: float = 0.5,
        unit: Callable[[int], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        half = int(out_channels * expansion)
        self.entry = conv(in_channels, 2 * half)
        self.units = nn.ModuleList(
            unit(half) if unit else Pair(half, half, shortcut, conv, residual) for _ in range(repeats)
        )
        self.join = conv((2 + repeats) * half, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        bypass, x = self.entry(x).chunk(2, dim=1)
        maps = [bypass, x.contiguous(memory_format=torch.channels_last)]  # Kernels are slow on a slice of channels.
        for unit in self.units:
            maps.append(unit(maps[-1]))
        return self.join(concatenate(maps))


class C3k(C3):
    """C3k is a C3 with two pairs for its bottlenecks. YOLO11 nests it in a C2f."""

    def __init__(self, channels: int, conv: ModuleFactory = ConvBlock, residual: ModuleFactory | None = None) -> None:
        super().__init__(channels, channels, 0, True, conv)
        self.bottlenecks.extend(Pair(channels // 2, channels // 2, True, conv, residual) for _ in range(2))


def _narrow_pair(channels: int, conv: ModuleFactory, residual: ModuleFactory | None) -> nn.Module:
    return Pair(channels, channels // 2, True, conv, residual)


def _pair_and_attention(channels: int, conv: ModuleFactory, residual: ModuleFactory | None) -> nn.Module:
    return nn.Sequential(_narrow_pair(channels, conv, residual), PSA(channels, conv))


UNITS: dict[str, ModuleFactory] = {"pair": _narrow_pair, "c3k": C3k, "attention": _pair_and_attention}


class C3k2(C2f):
    """C3k2 is a C2f with one of the `UNITS`. They always add their input, in the neck too."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        repeats: int,
        unit: str,
        conv: ModuleFactory = ConvBlock,
        residual: ModuleFactory | None = None,
        expansion: float = 0.5,
    ) -> None:
        make_unit = partial(UNITS[unit], conv=conv, residual=residual)
        super().__init__(in_channels, out_channels, repeats, True, conv, residual, expansion, make_unit)


def c3k2(
    in_channels: int,
    out_channels: int,
    repeats: int,
    conv: ModuleFactory = ConvBlock,
    residual: ModuleFactory | None = None,
    place: str = "neck",
    fine: str = "pair",
    coarse: str = "c3k",
    neck: str = "pair",
    last: str = "c3k",
) -> C3k2:
    """Builds the C3k2 for a `place` in the network. The last four arguments name the unit of each place.

    The places are the backbone's `fine` stages (P2 and P3) and its `coarse` ones, the `neck`, and the neck's `last`
    block. Large feature maps are costly, so the fine stages work on a quarter of their channels, and attention is
    never repeated.
    """
    unit = {"fine": fine, "coarse": coarse, "neck": neck, "last": last}[place]
    require_choice(f"model.block.{place}", unit, list(UNITS))
    repeats = 1 if unit == "attention" else repeats
    return C3k2(in_channels, out_channels, repeats, unit, conv, residual, 0.25 if place == "fine" else 0.5)


class ResidualSPPF(nn.Module):
    """YOLO26's SPPF has no activation before its poolings, and with `shortcut` adds its input to its output."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        conv: ModuleFactory = ConvBlock,
        size: int = 5,
        pools: int = 3,
        shortcut: bool = True,
    ) -> None:
        super().__init__()
        self.sizes, self.shortcut = (size,) * pools, shortcut and in_channels == out_channels
        self.reduce = conv(in_channels, in_channels // 2, activation=nn.Identity)
        self.join = conv((1 + pools) * (in_channels // 2), out_channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.join(concatenate(pools_in_a_row(self.reduce(x), self.sizes)))
        return x + y if self.shortcut else y
