"""The rows that the layer lists of YOLOv8, YOLO11 and YOLO26 add to YOLOv5's."""

from yolov5_lit.errors import require_range
from yolov5_lit.families.yolov8.attention import C2PSA
from yolov5_lit.families.yolov8.blocks import C2f, C3k2, Pair, ResidualSPPF
from yolov5_lit.models.layer_kinds import Layer, Row, require_value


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
