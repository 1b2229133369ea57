"""Reads what the pickled modules of an `ultralytics` checkpoint say about their network."""

from typing import Any

import torch
from torch import nn

from yolov5_lit.blocks.pooling import SPP
from yolov5_lit.families.yolov8.attention import PSA, SelfAttention
from yolov5_lit.families.yolov8.blocks import Pair, ResidualSPPF
from yolov5_lit.weights.pickles import StandIn
from yolov5_lit.weights.stand_ins import children, modules, tensors

Branch = dict[str, list[StandIn]]  # The `boxes` and the `classes` have a stack for each level. It is empty if missing.


def name_variants(model: StandIn) -> None:
    """Gives our own names to the two blocks that share a class with YOLOv5's."""
    for module in modules(model):
        first = children(children(module)["cv1"]) if module.kind in ("Bottleneck", "SPPF") else {}
        if module.kind == "Bottleneck" and tuple(first["conv"].fields["kernel_size"]) == (3, 3):
            module.kind = "Pair"
        elif module.kind == "SPPF" and first["act"].kind == "Identity":
            module.kind = "ResidualSPPF"


def pooling_of(layer: StandIn) -> Any:
    """Gives `model.pooling` for either kind of SPPF, with the arguments that differ from their defaults."""
    size, pools, shortcut = pyramid_of(layer)
    changed = {"size": size} if size != 5 else {}
    if layer.kind == "SPPF":
        return {"_target_": "sppf"} | changed if changed else "sppf"
    changed |= ({"pools": pools} if pools != 3 else {}) | ({} if shortcut else {"shortcut": False})
    return {"_target_": "residual_sppf"} | changed


def pyramid_of(layer: StandIn) -> tuple[int, int, bool]:
    """Gives an SPPF's window, its number of poolings, and whether it adds its input. Old files lack the last two."""
    size = children(layer)["m"].fields["kernel_size"]
    return int(size), int(layer.fields.get("n", 3)), bool(layer.fields.get("add", False))


def output_channels(layer: StandIn) -> int | None:
    """Gives the width of a convolution, or of the one that ends a block."""
    own = children(layer)
    if last := own.get("cv3") or own.get("cv2"):
        return output_channels(last)
    return own["conv"].fields.get("out_channels") if "conv" in own else None


def branches_of(head: StandIn) -> tuple[Branch, Branch]:
    """Gives the one-to-many and the one-to-one branch. Only YOLO26 has the second, and fusing it drops either one."""
    own = children(head)
    for projection in (tensor.flatten() for name, tensor in tensors(head) if name == "dfl.conv.weight"):
        if not torch.allclose(projection, torch.arange(len(projection)).float(), atol=0.02):
            raise ValueError("its bins do not stand for 0, 1, 2 and so on")

    def branch(prefix: str) -> Branch:
        names = {"boxes": f"{prefix}cv2", "classes": f"{prefix}cv3"}
        return {task: list(children(own[name]).values()) for task, name in names.items() if name in own}

    return branch(""), branch("one2one_")


def head_settings(branch: Branch) -> dict[str, Any]:
    """Gives those arguments of `distance_head` that differ from their defaults.

    Class stacks that were widened for many classes keep that width, so that fine-tuning on fewer keeps their weights.
    """
    boxes, classes = (dict(tensors(branch[task][0])) for task in ("boxes", "classes"))
    bins, width = len(boxes["2.bias"]) // 4, classes["2.weight"].shape[1]
    settings: dict[str, Any] = {"bins": bins} if bins != 16 else {}
    if "0.0.conv.weight" in classes:
        settings["depthwise_classes"] = True
    finest = boxes["0.conv.weight"].shape[1]
    return settings | ({"class_channels": width} if width != finest or len(classes["2.bias"]) > finest else {})


def hidden_settings(layer: StandIn | nn.Module) -> list[object]:
    """Lists what decides a layer's function and shows in no convolution, for their layer or for ours."""
    if isinstance(layer, StandIn):
        return [each for module in modules(layer) if (each := _their_settings(module)) is not None]
    return [each for module in layer.modules() if (each := _our_settings(module)) is not None]


def _their_settings(module: StandIn) -> object:
    fields = module.fields
    if module.kind in ("Pair", "PSABlock"):
        return module.kind, bool(fields["add"])
    if module.kind == "Attention":
        return fields["num_heads"], fields["key_dim"]
    if module.kind == "Upsample":
        return float(fields["scale_factor"]), fields["mode"]
    if module.kind in ("SPPF", "ResidualSPPF"):
        size, pools, shortcut = pyramid_of(module)
        return (size,) * pools, shortcut
    if module.kind == "SPP":
        return tuple(pool.fields["kernel_size"] for pool in children(children(module)["m"]).values()), False
    return None


def _our_settings(module: nn.Module) -> object:
    if isinstance(module, Pair):
        return "Pair", module.shortcut
    if isinstance(module, PSA):
        return "PSABlock", True
    if isinstance(module, SelfAttention):
        return module.num_heads, module.widths[0]
    if isinstance(module, nn.Upsample):
        return module.scale_factor, module.mode
    if isinstance(module, SPP | ResidualSPPF):
        return module.sizes, getattr(module, "shortcut", False)
    return None


def trained_size(checkpoint: Any) -> int | None:
    """Gives the training's image size, if the checkpoint has it. The earliest releases kept it in an OmegaConf."""
    settings = checkpoint.get("train_args") if isinstance(checkpoint, dict) else None
    if isinstance(settings, StandIn):
        settings = settings.fields.get("_content", settings.fields)
    size = settings.get("imgsz") if isinstance(settings, dict) else None
    size = size.fields.get("_val") if isinstance(size, StandIn) else size
    sides = [side for side in (size if isinstance(size, list | tuple) else [size]) if type(side) is int and side > 0]
    return max(sides, default=None)
