"""The rows that the layer lists of YOLOv8, YOLO11 and YOLO26 add to YOLOv5's."""

from torch import Tensor, nn

from yolov5_lit.blocks.joining import concatenate
from yolov5_lit.errors import require_range
from yolov5_lit.families.yolov8.attention import C2PSA
from yolov5_lit.families.yolov8.blocks import C2f, C3k2, Pair, ResidualSPPF
from yolov5_lit.models.layer_kinds import Layer, Row, require_value


class C2(nn.Module):
    """C2 is a C2f that joins only its last unit's output. The neck of YOLOv8's P6 models is made of it."""

    def __init__(self, row: Row, width: int, shortcut: bool) -> None:
        super().__init__()
        half = width // 2
        self.entry = row.conv(row.channels, 2 * half)
        self.units = nn.Sequential(*(Pair(half, half, shortcut, row.conv, row.residual) for _ in range(row.repeats)))
        self.join = row.conv(2 * half, width)

    def forward(self, x: Tensor) -> Tensor:
        x, bypass = self.entry(x).chunk(2, dim=1)
        return self.join(concatenate([self.units(x), bypass]))


def c2(row: Row, channels: int, shortcut: bool = True) -> Layer:
    return Layer(C2(row, row.scaled(channels), shortcut), row.scaled(channels), 1, True)


def pair(row: Row, channels: int, shortcut: bool = True) -> Layer:
    width = row.scaled(channels)
    adds = shortcut and row.channels == width
    return Layer(Pair(row.channels, width // 2, adds, row.conv, row.residual, width), width)


def c2f(row: Row, channels: int, shortcut: bool = False, groups: int = 1, expansion: float = 0.5) -> Layer:
    require_value(groups, 1, "groups")
    width = row.scaled(channels)
    return Layer(C2f(row.channels, width, row.repeats, shortcut, row.conv, row.residual, expansion), width, 1, True)


def c3k2(row: Row, channels: int, nests_c3k: bool = False, expansion: float = 0.5, attends: bool = False) -> Layer:
    width, unit = row.scaled(channels), "attention" if attends else "c3k" if nests_c3k else "pair"
    return Layer(C3k2(row.channels, width, row.repeats, unit, row.conv, row.residual, expansion), width, 1, True)


def c2psa(row: Row, channels: int) -> Layer:
    require_value(row.scaled(channels), row.channels, "its channels")
    return Layer(C2PSA(row.channels, row.repeats, row.conv), row.channels, 1, True)


def residual_sppf(row: Row, channels: int, size: int = 5, pools: int = 3, shortcut: bool = False) -> Layer:
    require_range("the number of poolings", pools, 1, 16)
    width = row.scaled(channels)
    return Layer(ResidualSPPF(row.channels, width, row.conv, size, pools, shortcut), width)
