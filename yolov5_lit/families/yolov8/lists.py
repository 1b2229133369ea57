"""Reads a layer list as the `ultralytics` package writes it, and gives the `model.*` settings of the same network.

These lists look like YOLOv5's, but `Detect`, `Bottleneck` and a longer `SPPF` row mean other modules in them.
"""

import copy
import logging
import math
from collections.abc import Mapping
from typing import Any

from yolov5_lit.errors import UserError, did_you_mean
from yolov5_lit.families.yolov8.other_models import refuse_other_models
from yolov5_lit.models.layer_list import activation_spec, checked_rows, is_scaled
from yolov5_lit.weights.catalogue import built_in_spec

KEYS = ("scales", "depth_multiple", "width_multiple", "reg_max", "end2end", "activation", "backbone", "head")
_OTHER_KEYS = ("nc", "names", "ch", "channels", "scale", "yaml_file")  # A list from a checkpoint has these too.

log = logging.getLogger(__name__)


def from_ultralytics_form(name: str, layout: Mapping[str, Any], size: str | None) -> dict[str, Any]:
    """`size` is the letter in the file's name, which picks one of the list's `scales`."""
    layers: dict[str, Any] = {key: copy.deepcopy(layout.get(key)) for key in ("backbone", "head")}
    written = [row for rows in layers.values() if isinstance(rows, list) for row in rows]
    refuse_other_models([str(row[2]) for row in written if isinstance(row, list) and len(row) > 2] or [""])
    _check_keys(layout)
    rows, (size, depth, width, cap) = checked_rows(layers), _scale(name, layout, size)
    if rows[-1][2] != "Detect":
        raise UserError(f"A list without anchors must end in Detect, not in {rows[-1][2]}.")
    for row in rows[:-1]:
        row[2:] = _translated(row[2], _capped(row[2], row[3], cap), size)  # type: ignore[index]

    usual, is_dual = built_in_spec("yolov8n"), bool(layout.get("end2end"))
    settings = {key: getattr(usual, key) for key in ("assigner", "class_loss", "gains", "postprocessor", "recipe")}
    head = {"bins": layout.get("reg_max", 16), "depthwise_classes": any(row[2] == "C3k2" for row in rows)}
    settings["head"] = usual.head | head | {"one_to_one": is_dual}
    settings["loss"] = usual.loss | {"one_to_one": is_dual}
    settings |= {"name": name, "layers": layers, "depth": depth, "width": width}
    return settings | ({"activation": activation_spec(layout["activation"])} if layout.get("activation") else {})


def _check_keys(layout: Mapping[str, Any]) -> None:
    for key in layout.keys() - {*KEYS, *_OTHER_KEYS}:
        raise UserError(f"A layer list has no key '{key}'.{did_you_mean(str(key), KEYS)}")
    if (channels := layout.get("channels", layout.get("ch", 3))) != 3:
        raise UserError(f"This model takes images with {channels} channels, but yolov5-lit's have 3.")
    if layout.get("end2end") not in (True, False, None):
        raise UserError(f"`end2end` must be true or false, not {layout['end2end']!r}.")
    if type(bins := layout.get("reg_max", 16)) is not int or bins < 1:
        raise UserError(f"`reg_max` must be a whole number of bins, not {bins!r}.")
    for key in ("depth_multiple", "width_multiple"):
        if type(layout.get(key, 1)) not in (int, float):
            raise UserError(f"`{key}` must be a number.")


def _scale(name: str, layout: Mapping[str, Any], size: str | None) -> tuple[str, float, float, float]:
    """Gives the size's letter, the factors on depth and width, and the most channels that a row may list."""
    stated, scales = str(layout.get("scale") or ""), layout.get("scales")
    if size and stated and size != stated:
        raise UserError(f"The name asks for size {size}, but the list says `scale: {stated}`. Remove that line.")
    size = size or stated
    if not scales:
        return size, layout.get("depth_multiple", 1.0), layout.get("width_multiple", 1.0), math.inf
    if not isinstance(scales, Mapping):
        raise UserError("`scales` must have a line such as `n: [0.33, 0.25, 1024]` for each size.")
    if not size:
        size = next(iter(scales))
        if len(scales) > 1:
            log.info("The name %s has no size, as yolo11s has, so the first of its `scales` is taken: %s.", name, size)
    if size not in scales:
        raise UserError(f"Size {size} is asked for, but `scales` has only {', '.join(map(str, scales))}.")
    scale = scales[size]
    if not isinstance(scale, list) or [type(each) in (int, float) for each in scale] != [True] * 3:
        raise UserError(f"A size needs three numbers (depth, width and the most channels), not {scale}.")
    return str(size), scale[0], scale[1], scale[2]


def _capped(kind: str, arguments: list[Any], cap: float) -> list[Any]:
    def capped(channels: Any) -> Any:
        return int(min(channels, cap)) if type(channels) is int else channels

    if "." in kind:  # In a user's row, only the arguments that are marked count channels.
        return [{"scaled": capped(each["scaled"])} if is_scaled(each) else each for each in arguments]
    return arguments if kind == "Concat" else [*map(capped, arguments[:1]), *arguments[1:]]


def _translated(kind: str, arguments: list[Any], size: str) -> tuple[str, list[Any]]:
    if kind == "Bottleneck":
        return "Pair", arguments
    if kind == "SPPF" and len(arguments) > 2:
        return "ResidualSPPF", arguments
    if kind == "C3k2" and size in ("m", "l", "x"):  # The larger sizes nest a C3k in every block.
        return kind, [*arguments[:1], True, *arguments[2:]]
    return kind, arguments
