"""From a `ModelSpec` to a `Detector`. Weights files store the names in these tables, so the names never change."""

import zlib
from collections.abc import Collection, Sequence
from functools import partial

import torch
from torch import nn

from yolov5_lit.blocks.conv import ConvBlock, silu
from yolov5_lit.blocks.csp import C3, BottleneckCSP, ResidualStack
from yolov5_lit.blocks.pooling import SPP, SPPF
from yolov5_lit.blocks.stems import Focus, conv_stem
from yolov5_lit.errors import UserError
from yolov5_lit.models.backbones import CSPDarknet, TimmBackbone
from yolov5_lit.models.detector import Detector
from yolov5_lit.models.heads import AnchorHead
from yolov5_lit.models.necks import PAN, SeparateLevels
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.ops.coders import AnchorCoder
from yolov5_lit.parts import Factory, Part, resolve

BUILT_INS: dict[str, dict[str, Factory]] = {
    "activation": {
        "silu": silu,
        "relu": partial(nn.ReLU, inplace=True),
        "leaky": partial(nn.LeakyReLU, negative_slope=0.1, inplace=True),
        "hardswish": partial(nn.Hardswish, inplace=True),
        "mish": partial(nn.Mish, inplace=True),
    },
    "stem": {"conv": conv_stem, "focus": Focus, "none": nn.Identity},
    "block": {"c3": C3, "bottleneck_csp": BottleneckCSP, "residual": ResidualStack},
    "pooling": {"sppf": SPPF, "spp": SPP, "none": nn.Identity},
    "backbone": {"csp_darknet": CSPDarknet, "timm": TimmBackbone},
    "neck": {"pan": PAN, "separate": SeparateLevels},
    "head": {"anchor": AnchorHead},
    "coder": {"anchor": AnchorCoder},
}


def build_detector(spec: ModelSpec, names: Sequence[str], *, seed: int = 0, trust: Collection[str] = ()) -> Detector:
    """A detector with fresh weights. `trust` lists the modules that parts of the user's own may come from."""
    part: dict[str, Part] = {
        slot: resolve(f"model.{slot}", getattr(spec, slot), built_ins, trust) for slot, built_ins in BUILT_INS.items()
    }
    conv = partial(ConvBlock, activation=part["activation"])
    common = {"conv": conv, "activation": part["activation"]}
    channels = spec.scaled_channels()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        backbone = part["backbone"](
            channels=channels,
            repeats=[spec.scaled_repeats(repeats) for repeats in spec.repeats],
            **{slot: partial(part[slot], **common) for slot in ("stem", "block", "pooling")},
            **common,
        )
        taps = _taps(backbone, strides=[2**level for level in range(spec.first_level, len(channels) + 1)])
        neck = part["neck"](
            [backbone.features[tap] for tap in taps],
            channels=channels[spec.first_level - 1 :],
            block=partial(part["block"], repeats=spec.scaled_repeats(spec.neck_repeats), shortcut=False, **common),
            **common,
        )
        head = part["head"](neck.features, num_classes=len(names), anchors=spec.anchors, **common)
        strides = [feature.stride for feature in neck.features]
        detector = Detector(spec, names, backbone, taps, neck, head, part["coder"](), strides)
        _draw_weights_by_name(detector, str(seed))
    return detector.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _taps(backbone: nn.Module, strides: Sequence[int]) -> list[int]:
    """Which of the backbone's outputs have these strides."""
    available = {feature.stride: index for index, feature in enumerate(getattr(backbone, "features", []))}
    if not available.keys() >= set(strides):
        raise UserError(
            f"The model needs maps at strides {list(strides)}, but its backbone declares {list(available)}."
        )
    return [available[stride] for stride in strides]


def _draw_weights_by_name(module: nn.Module, path: str) -> None:
    """Draws each convolution's default initial weights from a seed made of its name.

    Two variants with one seed then start equal wherever they have the same layer, whatever was built before it.
    Other people's modules keep the initialisation that they chose.
    """
    is_ours = type(module).__module__.startswith("yolov5_lit.")
    if not is_ours and not isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict):
        return
    convs = {"": module.conv} if isinstance(module, ConvBlock) else {}
    if isinstance(module, AnchorHead):
        convs = dict(module.convs.items())  # type: ignore[arg-type]
    for name, conv in convs.items():
        torch.default_generator.manual_seed(zlib.crc32(f"{path}.{name}".encode()))
        conv.reset_parameters()
    if isinstance(module, AnchorHead):
        module.add_prior_biases()
    for name, child in module.named_children():
        _draw_weights_by_name(child, f"{path}.{name}")
