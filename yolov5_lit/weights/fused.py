"""Gives a network that was stored fused its BatchNorm layers back, so that it can be trained again."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


def unfuse(state: dict[str, Tensor], wanted: dict[str, Tensor], eps: float) -> None:
    """Gives a convolution that was stored fused a BatchNorm that only adds its bias, and a RepConv an idle branch."""
    for block in [
        name.removesuffix(".norm.bias") for name in wanted if name.endswith(".norm.bias") and name not in state
    ]:
        if block.endswith(".pointwise") and f"{block}.conv.weight" not in state:
            state[f"{block}.conv.weight"] = torch.zeros(wanted[f"{block}.conv.weight"].shape)
        zeros = torch.zeros(wanted[f"{block}.norm.bias"].shape)
        norm = {"weight": zeros + 1, "bias": state.pop(f"{block}.conv.bias", zeros), "running_mean": zeros.clone()}
        norm |= {"running_var": zeros + 1 - eps, "num_batches_tracked": torch.tensor(0)}
        state |= {f"{block}.norm.{field}": tensor for field, tensor in norm.items()}


def unfused_norms(state: Mapping[str, Tensor]) -> list[str]:
    """Names the BatchNorm layers that `unfuse` made: they have seen no batch, yet their variance is not a new one's."""
    ending = ".norm.num_batches_tracked"
    unused = [name.rpartition(".")[0] for name in state if name.endswith(ending) and state[name] == 0]
    return [
        norm for norm in unused if not state[f"{norm}.running_mean"].any() and (state[f"{norm}.running_var"] < 1).all()
    ]


@torch.no_grad()
def restore_statistics(model: nn.Module, images: Tensor) -> None:
    """Gives the layers that `unfuse` made the statistics of these [B, 3, H, W] images. Predictions do not change.

    In training a BatchNorm subtracts its batch's mean and divides by its deviation. Unless its scale and bias put the
    two back, the first step would run quite another network than the stored one.
    """
    if not (norms := unfused_norms(model.state_dict())):
        return
    hooks = [model.get_submodule(norm).register_forward_pre_hook(_adopt_statistics) for norm in norms]
    modes = [(module, module.training) for module in model.modules()]
    model.eval()(images)
    for hook in hooks:
        hook.remove()
    for module, training in modes:
        module.training = training


def _adopt_statistics(norm: Any, inputs: tuple[Tensor]) -> None:
    variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3), correction=0)
    slope = norm.weight / (norm.running_var + norm.eps).sqrt()
    norm.bias.add_(slope * (mean - norm.running_mean))
    norm.weight.copy_(slope * (variance + norm.eps).sqrt())
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)
