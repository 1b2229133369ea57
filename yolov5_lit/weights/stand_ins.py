"""Reads the tree of stand-ins that a pickled model of YOLOv5 or of its descendants has become."""

from collections.abc import Iterator

from torch import Tensor, nn

from yolov5_lit.blocks.conv import ConvBlock
from yolov5_lit.blocks.csp import Bottleneck, BottleneckCSP
from yolov5_lit.models.layer_kinds import HEADS, KINDS
from yolov5_lit.models.layer_list import ACTIVATIONS
from yolov5_lit.parts import PartSpec
from yolov5_lit.weights.pickles import StandIn

_CONV_SETTINGS = ("kernel_size", "stride", "padding", "dilation")
_BOTTLENECK = {"cv1": "pointwise", "cv2": "spatial"}
_CSP = {"cv1": "entry", "cv2": "bypass", "m": "bottlenecks"}
# This gives our names for the children of each kind of module.
_CHILDREN = {
    "Conv": {"bn": "norm"},
    "DWConv": {"bn": "norm"},
    "Focus": {"conv": "mix"},
    "SPP": {"cv1": "reduce", "cv2": "join"},
    "SPPF": {"cv1": "reduce", "cv2": "join"},
    "Bottleneck": _BOTTLENECK,
    "C3": _CSP | {"cv3": "join"},
    "GhostConv": {"cv1": "primary", "cv2": "depthwise"},
    "GhostBottleneck": {"conv": "ghosts"},
    "C3Ghost": _CSP | {"cv3": "join"},
    "C3TR": _CSP | {"cv3": "join"},
    "TransformerBlock": {"linear": "embedding", "tr": "layers"},
    "TransformerLayer": {"q": "query", "k": "key", "v": "value", "ma": "attention", "fc1": "hidden", "fc2": "output"},
    "BottleneckCSP": _CSP | {"cv3": "exit", "cv4": "join", "bn": "norm"},
    "SPPCSPC": {
        "cv1": "before.0",
        "cv3": "before.1",
        "cv4": "before.2",
        "cv5": "after.0",
        "cv6": "after.1",
        "cv2": "bypass",
        "cv7": "join",
    },
    "RepConv": {"rbr_dense": "spatial", "rbr_1x1": "pointwise", "rbr_reparam": "spatial.conv"},
    "Pair": {"cv1": "first", "cv2": "second"},
    **{kind: {"cv1": "entry", "m": "units", "cv2": "join"} for kind in ("C2", "C2f", "C3k2", "C2PSA")},
    "C3k": _CSP | {"cv3": "join"},
    "ResidualSPPF": {"cv1": "reduce", "cv2": "join"},
    "PSABlock": {"attn": "attention", "ffn": "feed_forward"},
    "Attention": {"pe": "position", "proj": "project"},
}
# These modules have children that are plain sequences, whose members we name or number differently.
_GRANDCHILDREN = {"RepConv": {"0": "conv", "1": "norm"}, "GhostBottleneck": {"2": "1"}}
# These kinds of module occur only inside the layers that a list names.
_INNER_KINDS = {
    *("Sequential", "ModuleList", "Conv2d", "BatchNorm2d", "SyncBatchNorm", "Dropout", "Dropout2d", "DFL"),
    *("Linear", "MultiheadAttention", "NonDynamicallyQuantizableLinear", "_LinearWithBias", "ImplicitA", "ImplicitM"),
}


def unknown_blocks(model: StandIn) -> dict[str, str]:
    """Returns each kind of module that we lack, with the first layer that holds one.

    A fork may add a block inside a known one. If the block has no weights, only its name gives it away.
    """
    known = {*(kind.removeprefix("nn.") for kind in KINDS), *HEADS, *ACTIVATIONS, *_CHILDREN, *_INNER_KINDS}
    unknown: dict[str, str] = {}
    for index, layer in children(children(model)["model"]).items():
        if kind := next((module.kind for module in modules(layer) if module.kind not in known), None):
            unknown.setdefault(kind, index)
    return unknown


def children(module: StandIn) -> dict[str, StandIn]:
    return {name: child for name, child in module.fields["_modules"].items() if child is not None}


def modules(module: StandIn) -> Iterator[StandIn]:
    yield module
    for child in children(module).values():
        yield from modules(child)


def tensors(module: StandIn, prefix: str = "", names: dict[str, str] | None = None) -> Iterator[tuple[str, Tensor]]:
    """Yields a module's tensors in fp32, under our names."""
    for name, tensor in (module.fields["_parameters"] | module.fields["_buffers"]).items():
        if tensor is not None:
            yield prefix + name, tensor.detach().float() if tensor.is_floating_point() else tensor
    names = names or _CHILDREN.get(module.kind, {})
    for name, child in children(module).items():
        yield from tensors(child, f"{prefix}{names.get(name, name)}.", _GRANDCHILDREN.get(module.kind))


def class_names(model: StandIn, head: StandIn) -> tuple[str, ...]:
    names = model.fields.get("names") or range(head.fields["nc"])
    names = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else list(names)
    if any(isinstance(name, StandIn) for name in names):
        raise ValueError("its class names are objects, such as NumPy's strings, and not plain text")
    return tuple(map(str, names))


def activation_of(activation: StandIn) -> PartSpec:
    if activation.kind == "LeakyReLU":
        return {"_target_": "leaky", "negative_slope": float(activation.fields["negative_slope"])}
    return ACTIVATIONS[activation.kind]


def acts_alike(theirs: StandIn, ours: nn.Module) -> bool:
    """Compares what decides a layer's function and yet does not show in its tensors' shapes."""
    found: list[object] = []
    wanted: list[object] = []
    for module in modules(theirs):
        if module.kind in ("Conv", "DWConv"):
            conv, activation = children(module)["conv"], children(module)["act"]
            found.append(
                [
                    *(tuple(conv.fields[name]) for name in _CONV_SETTINGS),
                    activation.kind,
                    activation.fields.get("negative_slope"),
                ]
            )
        elif module.kind in ("RepConv", "BottleneckCSP"):
            found.append([children(module)["act"].kind, children(module)["act"].fields.get("negative_slope")])
        elif module.kind == "Bottleneck":
            found.append(bool(module.fields["add"]))
        elif module.kind == "MultiheadAttention":
            found.append(["heads", module.fields["num_heads"]])
    branched = [own for own in ours.modules() if type(own).__name__ == "RepConv"]
    branches = {branch for own in branched for branch in own.children()}
    for own in ours.modules():
        if own in branched or isinstance(own, BottleneckCSP):
            wanted.append([type(own.activation).__name__, getattr(own.activation, "negative_slope", None)])
        elif isinstance(own, ConvBlock) and own not in branches:
            settings = (getattr(own.conv, name) for name in _CONV_SETTINGS)
            wanted.append([*settings, type(own.activation).__name__, getattr(own.activation, "negative_slope", None)])
        elif isinstance(own, Bottleneck):
            wanted.append(own.shortcut)
        elif isinstance(own, nn.MultiheadAttention):
            wanted.append(["heads", own.num_heads])
    return sorted(found, key=str) == sorted(wanted, key=str)
