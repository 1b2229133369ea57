"""The modules that a layer list can name, with the arguments that YOLOv5's lists give them.

Each function takes its row and then the row's arguments. Weights files store these names, so they never change.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from yolov5_lit.blocks import csp, ghost, pooling, transformer
from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.blocks.joining import concatenate
from yolov5_lit.blocks.stems import Focus
from yolov5_lit.errors import require_range
from yolov5_lit.family_table import with_families
from yolov5_lit.models.spec import widened

MAX_CHANNELS = 8192


@dataclass(frozen=True)
class Row:
    """What a row's module is built from, besides the row's arguments."""

    inputs: Sequence[int]  # These are the channels of each input.
    repeats: int
    width: float
    conv: ModuleFactory
    activation: ModuleFactory
    norm: ModuleFactory
    residual: ModuleFactory
    named_activation: Callable[[Any], ModuleFactory]

    @property
    def channels(self) -> int:
        if len(self.inputs) != 1:
            raise ValueError("it takes one input")
        return self.inputs[0]

    def scaled(self, channels: int) -> int:
        require_range("the number of channels", channels * self.width, 0.01, MAX_CHANNELS)
        return widened(channels, self.width)


class Layer(NamedTuple):
    module: nn.Module
    channels: int
    stride: float = 1  # It divides the height and width by this.
    takes_repeats: bool = False  # If it does not repeat inside itself, the whole layer is stacked.


class HeadKind(NamedTuple):
    """What the last row of a list stands for."""

    settings: dict[str, Any]  # These are values of `model.*`.
    maps_per_level: int = 1  # Feature maps beyond the first are for training only.


class Concat(nn.Module):
    def forward(self, *maps: Tensor) -> Tensor:
        return concatenate(maps)


def require_value(value: Any, usual: Any, what: str) -> None:
    if value != usual:
        raise ValueError(f"{what} must be {usual}, not {value}")


def _conv(
    row: Row, channels: int, kernel: Any = 1, stride: int = 1, padding: Any = None, groups: int = 1, *rest: Any
) -> Layer:
    """The activation comes last: true, false or its name. Since YOLOv5 v6.2 a dilation comes before it."""
    dilation, *activation = rest if rest and type(rest[0]) is int else (1, *rest)
    if isinstance(kernel, list):  # YOLOv5's lists of YOLOv3 give one kernel as [height, width].
        require_value(kernel, kernel[:1] * 2, "the kernel")
        kernel, _ = kernel
    if padding is not None:
        require_value(padding, dilation * (kernel - 1) // 2, "the padding")
    if kernel % 2 == 0 and stride == 1:
        raise ValueError("an even kernel needs a stride")
    options = {"groups": groups, "dilation": dilation, "activation": row.named_activation(*activation or [True])}
    return Layer(row.conv(row.channels, row.scaled(channels), kernel, stride, **options), row.scaled(channels), stride)


def _depthwise(row: Row, channels: int, kernel: int = 1, stride: int = 1, *rest: Any) -> Layer:
    return _conv(row, channels, kernel, stride, None, math.gcd(row.channels, row.scaled(channels)), *rest)


def _focus(row: Row, channels: int, kernel: int = 1) -> Layer:
    return Layer(Focus(row.channels, row.scaled(channels), row.conv, kernel), row.scaled(channels), 2)


def _bottleneck(row: Row, channels: int, shortcut: bool = True, groups: int = 1, hidden: float = 0.5) -> Layer:
    require_value(groups, 1, "groups")
    width = row.scaled(channels)
    adds = shortcut and row.channels == width
    return Layer(csp.Bottleneck(row.channels, int(width * hidden), adds, row.conv, row.residual, width), width)


def _c3(row: Row, channels: int, shortcut: bool = True, groups: int = 1, hidden: float = 0.5) -> Layer:
    require_value([groups, hidden], [1, 0.5], "groups and expansion")
    width = row.scaled(channels)
    return Layer(csp.C3(row.channels, width, row.repeats, shortcut, row.conv, row.residual), width, 1, True)


def _ghost_conv(row: Row, channels: int, kernel: int = 1, stride: int = 1) -> Layer:
    width = row.scaled(channels)
    return Layer(ghost.GhostConv(row.channels, width, row.conv, kernel, stride), width, stride)


def _c3_ghost(row: Row, channels: int, shortcut: bool = True) -> Layer:
    """Its units always add their input. Lists write `shortcut` as for a C3, and YOLOv5 ignores it too."""
    width = row.scaled(channels)
    return Layer(ghost.C3Ghost(row.channels, width, row.repeats, row.conv, row.residual), width, 1, True)


def _c3_transformer(row: Row, channels: int, shortcut: bool = True) -> Layer:
    """As in C3Ghost, `shortcut` has no effect."""
    width = row.scaled(channels)
    return Layer(transformer.C3TR(row.channels, width, row.repeats, row.conv), width, 1, True)


def _bottleneck_csp(row: Row, channels: int, shortcut: bool = True) -> Layer:
    width, parts = row.scaled(channels), (row.conv, row.activation, row.residual, row.norm)
    return Layer(csp.BottleneckCSP(row.channels, width, row.repeats, shortcut, *parts), width, 1, True)


def _pooling(kind: ModuleFactory, row: Row, channels: int, *sizes: Any) -> Layer:
    return Layer(kind(row.channels, row.scaled(channels), row.conv, *sizes), row.scaled(channels))


def _concat(row: Row, dimension: int = 1) -> Layer:
    require_value(dimension, 1, "the dimension")
    return Layer(Concat(), sum(row.inputs))


def _upsample(row: Row, size: None = None, factor: int = 2, mode: str = "nearest") -> Layer:
    require_value(size, None, "the size")
    require_range("the factor", factor, 1, 32)
    return Layer(nn.Upsample(None, factor, mode), row.channels, 1 / factor)


def max_pool_layer(row: Row, kernel: int = 2, stride: int | None = None, padding: int = 0) -> Layer:
    return Layer(nn.MaxPool2d(kernel, stride, padding), row.channels, stride or kernel)


def _zero_pad(row: Row, sides: Sequence[int]) -> Layer:
    require_range("the padding", max(sides), 0, 32)
    return Layer(nn.ZeroPad2d(tuple(sides)), row.channels)  # type: ignore[arg-type]


def plain_layer(kind: ModuleFactory, channels: float = 1, stride: int = 1) -> Callable[[Row], Layer]:
    """Describes a module without weights or arguments, whose output has `channels` times its input's channels."""
    return lambda row: Layer(kind(), int(row.channels * channels), stride)


_YOLOV5_KINDS: dict[str, Callable[..., Layer]] = {
    "Conv": _conv,
    "DWConv": _depthwise,
    "Focus": _focus,
    "Bottleneck": _bottleneck,
    "C3": _c3,
    "GhostConv": _ghost_conv,
    "C3Ghost": _c3_ghost,
    "C3TR": _c3_transformer,
    "BottleneckCSP": _bottleneck_csp,
    "SPP": partial(_pooling, pooling.SPP),
    "SPPF": partial(_pooling, pooling.SPPF),
    "Concat": _concat,
    "nn.Upsample": _upsample,
    "nn.MaxPool2d": max_pool_layer,
    "nn.ZeroPad2d": _zero_pad,
    "nn.Identity": plain_layer(nn.Identity),
}
KINDS: Mapping[str, Callable[..., Layer]] = with_families("layer", _YOLOV5_KINDS)
HEADS: Mapping[str, HeadKind] = with_families("last_layer", {"Detect": HeadKind({"head": "anchor"})})
