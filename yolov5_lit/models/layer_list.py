"""Builds a backbone and a neck from rows of `[from, number, module, args]`. Nothing in a row is evaluated."""

import copy
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.errors import UserError, did_you_mean, require_range
from yolov5_lit.models.calls import Call, Calls
from yolov5_lit.models.layer_kinds import HEADS, KINDS, Layer, Row
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.parts import Part, PartSpec, resolve
from yolov5_lit.structures import FeatureSpec

MAX_ROWS = 1000
MAX_PARAMETERS = 10**9
IMAGE = -1  # This stands for the input image where a row's index is expected.
ACTIVATIONS = {
    **{"SiLU": "silu", "ReLU": "relu", "LeakyReLU": "leaky", "Hardswish": "hardswish", "Mish": "mish"},
    **{"ReLU6": "relu6", "SELU": "selu"},
}


class LayerList(nn.Module):
    """Runs its rows in turn. It takes the feature maps of the rows `inputs`, and returns those of `outputs`."""

    stride: int  # A backbone has the largest stride of the whole model here, even if that level does not predict.

    def __init__(
        self,
        layers: Mapping[int, nn.Module],
        sources: Mapping[int, Sequence[int]],
        features: Mapping[int, FeatureSpec],
        inputs: Sequence[int],
        outputs: Sequence[int],
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleDict({str(index): layer for index, layer in layers.items()})
        self.sources = {index: list(sources[index]) for index in layers}
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.features = [features[index] for index in outputs]
        self.outputs_for_inference = len(outputs)  # A head may take further outputs in training.
        self.keep_outputs(len(outputs))

    def fold(self) -> None:
        self.keep_outputs(self.outputs_for_inference)

    def keep_outputs(self, count: int) -> None:
        """Drops the later outputs, and each row that no output needs."""
        del self.outputs[count:], self.features[count:]
        self.last_use = dict.fromkeys(self.outputs, MAX_ROWS)
        for index in reversed(list(self.sources)):
            if index in self.last_use:
                self.last_use = dict.fromkeys(self.sources[index], index) | self.last_use
            else:
                del self.sources[index], self.layers[str(index)]

    def forward(self, given: Tensor | Sequence[Tensor]) -> list[Tensor]:
        maps = dict(zip(self.inputs, [given] if isinstance(given, Tensor) else given, strict=True))
        for index, sources in self.sources.items():
            maps[index] = self.layers[str(index)](*(maps[source] for source in sources))
            maps = {row: x for row, x in maps.items() if self.last_use.get(row, IMAGE) > index}
        return [maps[index] for index in self.outputs]


def build_lists(
    spec: ModelSpec,
    parts: Mapping[str, ModuleFactory],
    activations: Callable[[PartSpec], ModuleFactory],
    trust: Collection[str],
    calls: Calls,
) -> tuple[LayerList, LayerList]:
    """Returns the backbone and the neck. `parts` has the model's `conv`, `activation`, `norm` and `residual`."""
    rows, in_backbone = checked_rows(spec.layers), len(spec.layers["backbone"])
    features, sources, layers, parameters = {IMAGE: FeatureSpec(3, 1)}, {}, {}, 0
    for index, (source, number, kind, arguments) in enumerate(rows):
        try:
            sources[index] = _sources(source, index)
            if index == len(rows) - 1:
                break
            inputs = [features[each] for each in sources[index]]
            if len({each.stride for each in inputs}) > 1:
                raise ValueError(f"its inputs have different strides: {[each.stride for each in inputs]}")
            own = spec.layers.get("backbone_activation") if index < in_backbone else None
            activation = activations(own) if own else parts["activation"]
            row = Row(
                [each.channels for each in inputs],
                spec.scaled_repeats(number) if number > 1 else 1,
                spec.width,
                partial(parts["conv"], activation=activation),
                activation,
                parts["norm"],
                parts["residual"],
                partial(_named_activation, activation, activations),
            )
            build = KINDS.get(kind) or partial(
                _own_layer, resolve("its module", kind, {}, trust, spec.fewer_offers), calls
            )
            if kind in KINDS:
                with torch.device("meta"):  # The parameters are counted before any memory is taken.
                    parameters += sum(each.numel() for each in _repeated(build, row, arguments).module.parameters())
                require_range("the number of parameters up to here", parameters, 0, MAX_PARAMETERS)
            layers[index], channels, factor, _ = _repeated(build, row, arguments)
            if kind in KINDS and list(layers[index].parameters()):
                calls.setdefault(layers[index], _call_of(build, row, arguments, channels))
            stride = inputs[0].stride * factor
            if stride not in [2**power for power in range(11)]:
                raise ValueError(f"its stride would be {stride:g}, not a power of two from 1 to 1024")
            features[index] = FeatureSpec(channels, int(stride))
        except (UserError, TypeError, ValueError, RuntimeError, ArithmeticError) as error:
            cause = re.sub(r"^[\w.<>]+\(\) ", "it ", str(error)).rstrip(".")
            raise UserError(f"Layer {index}, {[source, number, kind, arguments]}: {cause}.") from error

    taps = sorted({each for index in range(in_backbone, len(rows)) for each in sources[index] if each < in_backbone})
    backbone = LayerList({index: layers[index] for index in range(in_backbone)}, sources, features, [IMAGE], taps)
    neck_layers = {index: layers[index] for index in range(in_backbone, len(rows) - 1)}
    neck = LayerList(neck_layers, sources, features, taps, sources[len(rows) - 1])
    strides = [feature.stride for feature in neck.features]
    if strides != sorted(set(strides)) * HEADS[rows[-1][2]].maps_per_level:
        raise UserError(f"The last layer's inputs have strides {strides}, but must go from fine to coarse, each once.")
    neck.outputs_for_inference = len(set(strides))
    used = range(in_backbone if spec.neck == "none" else len(rows) - 1)
    backbone.stride = max(features[index].stride for index in used)
    return backbone, neck


def own_parts(layers: Mapping[str, Any]) -> Iterator[tuple[str, PartSpec]]:
    """Yields the entries of a layer list that may name the user's own code."""
    if layers:
        yield "layers.backbone_activation", layers.get("backbone_activation")
        yield from (("layers", kind) for _, _, kind, _ in checked_rows(layers) if kind not in KINDS)


def activation_spec(text: str) -> PartSpec:
    """Reads an activation that is written as in PyTorch, such as `nn.LeakyReLU(0.1)`."""
    match = re.fullmatch(
        r"(?:torch\.)?nn\.(\w+)\(\s*(?:negative_slope\s*=\s*)?(\d*\.\d+)?[\s,]*(?:inplace\s*=\s*\w+)?\s*\)",
        str(text).strip(),
    )
    if not match or match[1] not in ACTIVATIONS:
        raise UserError(f"The activation '{text}' is not one of {', '.join(f'nn.{name}()' for name in ACTIVATIONS)}.")
    return (
        {"_target_": "leaky", "negative_slope": float(match[2] or 0.01)}
        if match[1] == "LeakyReLU"
        else ACTIVATIONS[match[1]]
    )


def _named_activation(
    usual: ModuleFactory, activations: Callable[[PartSpec], ModuleFactory], word: Any
) -> ModuleFactory:
    return usual if word is True else activations(activation_spec(word)) if word else nn.Identity


def checked_rows(layers: Mapping[str, Any]) -> list[Sequence[Any]]:
    """Returns the rows of the backbone and then of the head."""
    for key in layers.keys() - {"backbone", "head", "backbone_activation"}:
        raise UserError(f"model.layers has no key '{key}'.")
    if not all(isinstance(layers.get(key), list) and layers[key] for key in ("backbone", "head")):
        raise UserError("A layer list needs a `backbone` and a `head`, each a list of rows.")
    rows = [*layers["backbone"], *layers["head"]]
    require_range("The number of layers", len(rows), 2, MAX_ROWS)
    for index, row in enumerate(rows):
        if not isinstance(row, list) or [type(each) for each in row[1:]] != [int, str, list]:
            raise UserError(f"Layer {index} is {row}, not of the form [from, number, module, args].")
        require_range(f"The number of layer {index}", row[1], 1, 100)
        if (row[2] in HEADS) != (index == len(rows) - 1):
            raise UserError(
                f"Layer {index} is {row[2]}. The last layer, and only that, must be one of {', '.join(HEADS)}."
            )
        if row[2] not in {*KINDS, *HEADS} and ("." not in row[2] or row[2].startswith("nn.")):
            hint = f"{did_you_mean(row[2], KINDS)} Name a module of your own by its import path."
            raise UserError(f"Layer {index}: no module is called '{row[2]}'.{hint}")
    return rows


def _sources(written: Any, index: int) -> list[int]:
    sources = [each + index if each < 0 else each for each in (written if isinstance(written, list) else [written])]
    if not sources or not all(type(each) is int and IMAGE <= each < index for each in sources):
        raise ValueError("`from` must name earlier layers")
    return sources


def _literals(arguments: Sequence[Any]) -> list[Any]:
    """YAML reads Python's `None` as text, and a checkpoint's list may hold `True` and `False` as text too."""
    literals = {"None": None, "True": True, "False": False}
    return [literals.get(each, each) if isinstance(each, str) else each for each in arguments]


def _call_of(build: Callable[..., Layer], row: Row, arguments: Sequence[Any], out_channels: int) -> Call:
    """Describes a built-in row as the call that a block with the same settings gets in a built-in model."""
    bound = inspect.signature(build).bind(row, *_literals(arguments))
    bound.apply_defaults()
    keywords = {name: value for name, value in bound.arguments.items() if name in ("shortcut", "kernel", "stride")}
    keywords |= {"repeats": row.repeats, "conv": row.conv, "activation": row.activation}
    return Call((sum(row.inputs), out_channels), {"shortcut": True} | keywords)


def _repeated(build: Callable[..., Layer], row: Row, arguments: Sequence[Any]) -> Layer:
    arguments = _literals(arguments)
    stack = [build(row, *arguments)]
    if row.repeats == 1 or stack[0].takes_repeats:
        return stack[0]
    while len(stack) < row.repeats:
        stack.append(build(replace(row, inputs=[stack[-1].channels]), *arguments))
    return Layer(nn.Sequential(*(each.module for each in stack)), stack[-1].channels, stack[0].stride ** row.repeats)


def _own_layer(part: Part, calls: Calls, row: Row, *arguments: Any) -> Layer:
    """Calls the user's module with its input's channels and then the row's arguments, and tries what it returns.

    An argument `{scaled: 512}` is multiplied by the model's width. Such a row is scaled in depth as a C3's is too: a
    module that takes `repeats` gets the row's number, and is not stacked.
    """
    keywords = {"conv": row.conv, "activation": row.activation, "norm": row.norm, "residual": row.residual}
    args = [row.channels, *(row.scaled(each["scaled"]) if is_scaled(each) else each for each in arguments)]
    takes_repeats = any(map(is_scaled, arguments)) and "repeats" in part.accepted
    if takes_repeats:
        names = list(inspect.signature(part.factory).parameters)
        position = names.index("repeats") if "repeats" in names else 2  # A subclass hands `*args` on to C3.
        if position < len(args):
            args.insert(position, row.repeats)
        else:
            keywords["repeats"] = row.repeats  # type: ignore[assignment]
    module = calls.recording(part)(*args, **keywords)
    with torch.no_grad():
        _, channels, side, _ = module.eval()(torch.zeros(1, row.channels, 32, 32)).shape
    return Layer(module.train(), channels, 32 / side, takes_repeats)


def is_scaled(argument: Any) -> bool:
    """Tells whether an argument of a user's row counts channels, and so follows the model's width."""
    return isinstance(argument, Mapping) and list(argument) == ["scaled"]


def count_levels(layers: Mapping[str, Any]) -> int:
    """Returns the number of feature maps on which a layer list predicts. An auxiliary head's maps do not count."""
    inputs, _, kind, _ = checked_rows(layers)[-1]
    return len(inputs) // HEADS[kind].maps_per_level if isinstance(inputs, list) else 1


def square_anchors(levels: int, count: int) -> list[list[int]]:
    """Returns `count` squares of growing size for each level. They stand in until AutoAnchor has fitted real ones."""
    sides = [[round(16 * 3 ** (level + step / count)) for step in range(count)] for level in range(levels)]
    return [[side for side in row for _ in range(2)] for row in sides]


def is_anchor_free(layout: Mapping[str, Any]) -> bool:
    """Tells whether a model file is one of the `ultralytics` package, whose last row is not given any anchors."""
    match layout.get("head"):
        case [*_, [_, _, str(kind), [_, *after_classes]]] if "anchors" not in layout:
            return not (kind in HEADS and after_classes)
    return "scales" in layout


def from_yolov5_form(name: str, layout: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `model.*` settings for a model file in YOLOv5's form. The dataset sets the classes, not `nc`."""
    known = {"nc", "ch", "names", "depth_multiple", "width_multiple", "anchors", "activation", "backbone", "head"}
    for key in layout.keys() - known:
        raise UserError(f"A layer list has no key '{key}'.{did_you_mean(str(key), known)}")
    if layout.get("ch", 3) != 3:
        raise UserError("A layer list's `ch` must be 3.")
    layers = {key: layout.get(key) for key in ("backbone", "head")}
    kind, levels = checked_rows(layers)[-1][2], count_levels(layers)
    anchors = layout.get("anchors", 3)
    if type(anchors) is int:
        require_range("A layer list's anchors", anchors, 1, 100)
        anchors = square_anchors(levels, anchors)
    if not isinstance(anchors, list) or len(anchors) != levels:
        raise UserError(f"`anchors` must be a number, or a row for each of the {levels} inputs of {kind}.")
    for key in ("depth_multiple", "width_multiple"):
        if not isinstance(layout.get(key, 1), int | float):
            raise UserError(f"`{key}` must be a number.")
    settings = {"name": name, "layers": layers, "anchors": anchors} | copy.deepcopy(HEADS[kind].settings)
    settings |= {"depth": layout.get("depth_multiple", 1.0), "width": layout.get("width_multiple", 1.0)}
    return settings | ({"activation": activation_spec(layout["activation"])} if layout.get("activation") else {})
