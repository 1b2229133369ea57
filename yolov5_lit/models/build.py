"""Builds a `Detector` from a `ModelSpec`. Weights files store the names in these tables, so the names never change."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch import nn

from yolov5_lit.blocks.attention import cbam, coordinate_attention, eca
from yolov5_lit.blocks.conv import ConvBlock, batch_norm, separable, silu
from yolov5_lit.blocks.csp import C3, BottleneckCSP, ResidualStack, Sum
from yolov5_lit.blocks.pooling import SPP, SPPF
from yolov5_lit.blocks.stems import Focus, conv_stem
from yolov5_lit.errors import UserError, require_range
from yolov5_lit.family_table import with_families
from yolov5_lit.models.backbones import CSPDarknet
from yolov5_lit.models.calls import Calls
from yolov5_lit.models.detector import Detector
from yolov5_lit.models.edits import Editor
from yolov5_lit.models.heads import AnchorHead
from yolov5_lit.models.initial_weights import InitialWeights
from yolov5_lit.models.layer_list import build_lists, own_parts
from yolov5_lit.models.necks import PAN, NoNeck, SeparateLevels
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.models.timm_backbone import TimmBackbone
from yolov5_lit.ops.coders import AnchorCoder
from yolov5_lit.ops.postprocessors import build_postprocessor
from yolov5_lit.ops.readouts import sigmoid_readout
from yolov5_lit.parts import Factory, Part, PartSpec, is_own, resolve

_LARGEST_TRIAL = 1280  # Trial runs use images of at most this many pixels a side.


def _upsample(scale_factor: int, mode: str = "nearest") -> nn.Module:
    require_range("An upsampler's scale_factor", scale_factor, 1, 32)
    return nn.Upsample(scale_factor=scale_factor, mode=mode)


_CORE_PARTS: dict[str, dict[str, Any]] = {
    "activation": {
        "silu": silu,
        "relu": partial(nn.ReLU, inplace=True),
        "leaky": partial(nn.LeakyReLU, negative_slope=0.1, inplace=True),
        "hardswish": nn.Hardswish,
        "mish": nn.Mish,
        "prelu": nn.PReLU,
        "relu6": partial(nn.ReLU6, inplace=True),
        "selu": nn.SELU,
    },
    "norm": {"batch": batch_norm, "none": nn.Identity},
    "residual": {"sum": lambda: Sum()},
    "stem": {"conv": conv_stem, "focus": Focus, "none": nn.Identity},
    "block": {"c3": C3, "bottleneck_csp": BottleneckCSP, "residual": ResidualStack},
    "pooling": {"sppf": SPPF, "spp": SPP, "none": nn.Identity},
    "self_attention": {"none": nn.Identity},
    "backbone": {"csp_darknet": CSPDarknet, "timm": TimmBackbone},
    "dropout": {"none": nn.Identity, "spatial": partial(nn.Dropout2d, p=0.1)},
    "neck": {"pan": PAN, "separate": SeparateLevels, "none": NoNeck},
    "attention": {"none": nn.Identity, "cbam": cbam, "eca": eca, "coordinate_attention": coordinate_attention},
    "head": {"anchor": AnchorHead},
    "coder": {"anchor": AnchorCoder},
    "readout": {"sigmoid": sigmoid_readout},
}
BUILT_INS: dict[str, Any] = {slot: with_families(slot, parts) for slot, parts in _CORE_PARTS.items()}
_BUILT_IN_EDITS = {
    "after": BUILT_INS["attention"],
    "replace": ChainMap({"upsample": _upsample, "focus": Focus}, BUILT_INS["block"], BUILT_INS["pooling"]),
}


def build_detector(
    spec: ModelSpec, names: Sequence[str], *, seed: int = 0, trust: Collection[str] = (), image_size: int | None = None
) -> Detector:
    """Returns a detector with random weights. `trust` lists the Python modules that the user's parts may come from.

    `image_size` is needed only by a head that takes one fixed size, and for the trial run of edits.
    """

    def part_for(slot: str, value: PartSpec) -> Part:
        return resolve(f"model.{slot}", value, BUILT_INS[slot], trust, spec.fewer_offers)

    image_size, calls, initial_weights = image_size or spec.image_size, Calls(), InitialWeights(seed)
    parts = {slot: part_for(slot, getattr(spec, slot)) for slot in BUILT_INS}
    make = {slot: calls.recording(part) for slot, part in parts.items()}
    common: dict[str, Any] = {slot: parts[slot] for slot in ("activation", "norm", "residual")}
    conv, split_conv = (
        calls.recording(partial(kind, activation=parts["activation"], norm=parts["norm"]))
        for kind in (ConvBlock, separable)
    )
    common["conv"] = split_conv if spec.separable else conv
    with initial_weights.building():
        backbone: Any
        neck: Any
        if spec.layers:
            backbone, neck = build_lists(spec, common, partial(part_for, "activation"), trust, calls)
            taps = list(range(len(backbone.features)))
            neck = NoNeck(backbone.features) if spec.neck == "none" else neck
        else:
            backbone, taps, neck = _from_parts(spec, make, common, conv, has_places="place" in parts["block"].accepted)
        head = make["head"](
            neck.features, num_classes=len(names), anchors=spec.anchors, image_size=image_size, **common
        )
        strides = getattr(head, "strides", [feature.stride for feature in neck.features])
        detector = Detector(
            spec,
            names,
            backbone,
            taps,
            neck,
            head,
            strides,
            getattr(head, "coder", None) or make["coder"](strides=strides),  # A head may bring its own coder.
            make["readout"](
                num_classes=len(names), trains_classes=spec.trains_classes(len(names)) or is_own(spec.loss)
            ),
            build_postprocessor(spec.postprocessor, trust),
            dropout=[make["dropout"](channels=backbone.features[tap].channels) for tap in taps],
            attention=[make["attention"](channels=feature.channels, **common) for feature in neck.features],
        )
        initial_weights.redraw(detector)
        if any(entry is not None for entry in spec.edits.values()):
            editor = Editor(detector, calls, common, initial_weights, trial_size([detector], image_size))
            editor.apply(_BUILT_IN_EDITS, trust)
    calls.clear()  # A user's block may keep its `conv` argument, and with it this record.
    optional = ("activation", "norm", "residual", "self_attention", "coder")
    chosen = [slot for slot in optional if getattr(spec, slot) != getattr(ModelSpec, slot)]
    detector.unused_settings = [slot for slot in chosen if not parts[slot].was_called]
    return detector.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def named_parts(spec: ModelSpec) -> Iterator[tuple[str, PartSpec]]:
    """Yields every setting in which a model can name code or a file, with its value."""
    yield from ((slot, value) for slot, value in asdict(spec).items() if slot != "name")
    yield from ((f"extra_losses.{name}", value) for name, value in spec.extra_losses.items())
    yield from ((f"edits.{name}", value) for name, value in spec.edits.items())
    yield from own_parts(spec.layers)


def trial_size(detectors: Sequence[Detector], image_size: int) -> int:
    """Returns the side of a square on which to try detectors. Only a user's block may need a realistic one."""
    stride = max(detector.stride for detector in detectors)
    has_own_part = any(is_own(part) for detector in detectors for _, part in named_parts(detector.spec))
    return stride * max(min(image_size, _LARGEST_TRIAL) // stride if has_own_part else 0, 2)


def _from_parts(
    spec: ModelSpec, make: Mapping[str, Factory], common: Mapping[str, Any], stem_conv: Factory, has_places: bool
) -> tuple[nn.Module, list[int], nn.Module]:
    """Returns the backbone, the positions of its outputs that go to the neck, and the neck.

    `has_places` says that the block differs from place to place in the network, as YOLO11's does.
    """
    channels = spec.scaled_channels()
    backbone = make["backbone"](
        channels=channels,
        repeats=[spec.scaled_repeats(repeats) for repeats in spec.repeats],
        stem=partial(make["stem"], **{**common, "conv": stem_conv}),
        **{slot: partial(make[slot], **common) for slot in ("block", "pooling")},
        self_attention=partial(make["self_attention"], repeats=spec.scaled_repeats(spec.neck_repeats), **common),
        **common,
    )
    taps = _taps(backbone, strides=[2**level for level in range(spec.first_level, len(channels) + 1)])
    block = partial(make["block"], repeats=spec.scaled_repeats(spec.neck_repeats), shortcut=False, **common)
    unusual: dict[str, Any] = {} if spec.neck_reduces else {"reduce": False}
    unusual |= {"last_block": partial(block, place="last")} if has_places else {}
    inputs = [backbone.features[tap] for tap in taps]
    neck = make["neck"](inputs, channels=channels[spec.first_level - 1 :], block=block, **unusual, **common)
    return backbone, taps, neck


def _taps(backbone: nn.Module, strides: Sequence[int]) -> list[int]:
    """Returns the positions of the backbone's outputs that have these strides."""
    available = {feature.stride: index for index, feature in enumerate(getattr(backbone, "features", []))}
    if not available.keys() >= set(strides):
        raise UserError(
            f"The model needs feature maps at strides {list(strides)}, but its backbone declares {list(available)}."
        )
    return [available[stride] for stride in strides]
