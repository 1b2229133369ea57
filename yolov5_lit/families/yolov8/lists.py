"""Reads a layer list as the `ultralytics` package writes it, and gives the `model.*` settings of the same network.

These lists look like YOLOv5's, but `Detect`, `Bottleneck` and a longer `SPPF` row mean other modules in them.
"""

import copy
from collections.abc import Mapping
from typing import Any

from yolov5_lit.errors import UserError, did_you_mean
from yolov5_lit.models.layer_list import activation_spec, checked_rows, is_scaled
from yolov5_lit.weights.catalogue import built_in_spec

KEYS = ("scales", "depth_multiple", "width_multiple", "reg_max", "end2end", "activation", "backbone", "head")
_TASK_OF_HEAD = {"Segment": "segmentation", "Pose": "pose", "OBB": "oriented box (OBB)", "Classify": "classification"}


def refuse_other_task(head: str) -> None:
    """`head` is the kind of the last layer, such as Segment or Segment26."""
    for task in (task for start, task in _TASK_OF_HEAD.items() if head.startswith(start)):
        raise UserError(f"This is a {task} model, with a {head} head. yolov5-lit takes only detection models.")


def from_ultralytics_form(name: str, layout: Mapping[str, Any], size: str | None) -> dict[str, Any]:
    """`size` is a letter that picks one of the list's `scales`. Without one, the first is taken."""
    for key in layout.keys() - {*KEYS, "nc", "names", "ch", "channels", "kpt_shape"}:
        raise UserError(f"A layer list has no key '{key}'.{did_you_mean(str(key), KEYS)}")
    if layout.get("channels", layout.get("ch", 3)) != 3:
        raise UserError("A layer list's images must have 3 channels.")
    layers: dict[str, Any] = {key: copy.deepcopy(layout.get(key)) for key in ("backbone", "head")}
    if isinstance(layers["head"], list) and layers["head"] and isinstance(last := layers["head"][-1], list):
        refuse_other_task(str(last[2:3] and last[2]))
    rows, (size, depth, width, cap) = checked_rows(layers), _scale(layout, size)
    for row in rows[:-1]:
        row[2:] = _translated(row[2], _capped(row[2], row[3], cap), size)  # type: ignore[index]

    usual, is_dual = built_in_spec("yolov8n"), bool(layout.get("end2end"))
    settings = {key: getattr(usual, key) for key in ("assigner", "class_loss", "gains", "postprocessor", "recipe")}
    head = {"bins": layout.get("reg_max", 16), "depthwise_classes": any(row[2] == "C3k2" for row in rows)}
    settings["head"] = usual.head | head | {"one_to_one": is_dual}
    settings["loss"] = usual.loss | {"one_to_one": is_dual}
    settings |= {"name": name, "layers": layers, "depth": depth, "width": width}
    return settings | ({"activation": activation_spec(layout["activation"])} if layout.get("activation") else {})


def _scale(layout: Mapping[str, Any], size: str | None) -> tuple[str, float, float, float]:
    """Gives the size's letter, the factors on depth and width, and the most channels that a row may list."""
    scales = layout.get("scales")
    if not scales:
        scales = {size or "": [layout.get("depth_multiple", 1.0), layout.get("width_multiple", 1.0), float("inf")]}
    if not isinstance(scales, Mapping):
        raise UserError("`scales` must have a line such as `n: [0.33, 0.25, 1024]` for each size.")
    size = size or next(iter(scales))
    if size not in scales:
        raise UserError(f"The name asks for size {size}, but `scales` has only {', '.join(map(str, scales))}.")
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
