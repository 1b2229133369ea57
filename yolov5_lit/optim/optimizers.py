"""Sorts a model's parameters into groups, and builds the recipe's optimiser over them."""

from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from yolov5_lit.optim.block_muon import BlockMuonWithAdamW
from yolov5_lit.optim.muon import MuonWithAdamW
from yolov5_lit.optim.musgd import MuSGD
from yolov5_lit.optim.settings import Optimisation

CLASS_STACK_FACTOR = 3  # Under MuSGD, the class stacks have this many times the learning rate.
_GROUPS = ("weights", "outer_weights", "norms", "biases", "class_weights", "class_norms", "class_biases")


def build_optimizer(
    model: nn.Module,
    settings: Optimisation,
    outer_weights: Collection[nn.Parameter] = (),
    fused: bool = True,
) -> torch.optim.Optimizer:
    """Groups the parameters into weights, norms and biases, for which `Schedule` sets learning rate and weight decay.

    Muon suits only hidden layers. So with it `outer_weights`, those of the first and last layers, go to AdamW.
    `with_optimizer_chosen` must have replaced `auto` before.
    """
    is_muon = settings.optimizer == "muon"
    outer = set(outer_weights) if is_muon else set()
    in_class_stacks = _class_stack_parameters(model) if settings.optimizer == "musgd" else set()
    parameters: dict[str, list[nn.Parameter]] = {name: [] for name in _GROUPS}
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            kind = "outer_weights" if parameter in outer else "weights"
        else:
            kind = "biases" if name.endswith("bias") else "norms"
        if parameter.requires_grad:
            parameters[f"class_{kind}" if parameter in in_class_stacks else kind].append(parameter)

    groups: list[dict[str, Any]] = []
    for name, members in parameters.items():
        lr = settings.adamw_lr0 if is_muon and name != "weights" else settings.lr0
        lr *= CLASS_STACK_FACTOR if name.startswith("class_") else 1
        group = {"name": name, "params": members, "lr": lr, "initial_lr": lr}
        if is_muon and name == "weights":
            group |= {"muon": True, "momentum": settings.momentum, "block_rows": settings.muon_block_rows}
        if members:
            groups.append(group)

    if settings.optimizer in ("sgd", "musgd"):
        sgd = MuSGD if settings.optimizer == "musgd" else torch.optim.SGD
        return sgd(
            groups, momentum=settings.momentum, nesterov=settings.nesterov and settings.momentum > 0, fused=fused
        )
    muon = BlockMuonWithAdamW if settings.muon_block_rows else MuonWithAdamW
    adam = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "muon": muon}[settings.optimizer]
    return adam(groups, betas=(settings.momentum, 0.999), fused=fused)


def _class_stack_parameters(model: nn.Module) -> set[nn.Parameter]:
    """A head names the layers that serve the class scores alone, if it has any, by a method `class_stacks()`."""
    heads: list[Any] = [module for module in model.modules() if hasattr(module, "class_stacks")]
    return {parameter for head in heads for stack in head.class_stacks() for parameter in stack.parameters()}
