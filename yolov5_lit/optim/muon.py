"""Muon: momentum whose update is made orthogonal, so that rare directions move as far as common ones.

`torch.optim.Muon` takes only matrices, one at a time. This one takes convolutions, and batches those of one shape.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from yolov5_lit.optim.newton_schulz import newton_schulz


def orthogonalised(matrices: Tensor) -> Tensor:
    """Sets the singular values of [n, rows, columns] matrices to about 1, and keeps their singular vectors."""
    return newton_schulz(matrices / matrices.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-7))


class MuonFirst(torch.optim.Optimizer):
    """Gives each group a Muon step before the step of a second base class, such as AdamW."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in filter(self._has_muon, self.param_groups):
            with torch.autocast(group["params"][0].device.type, enabled=False):
                self._muon_step(group)
        super().step()
        return loss

    def _has_muon(self, group: dict[str, Any]) -> bool:
        return True

    def _muon_step(self, group: dict[str, Any]) -> None:
        raise NotImplementedError


class MuonWithAdamW(MuonFirst, torch.optim.AdamW):
    """Uses Muon for the groups that have `muon=True` and a `momentum`, and AdamW for the others."""

    def _has_muon(self, group: dict[str, Any]) -> bool:
        return bool(group.get("muon"))

    def _muon_step(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        for weights in by_shape.values():
            # The order of a matrix's columns does not matter here, so take the one that channels-last has in memory.
            gradients = torch.stack([weight.grad.movedim(1, -1) for weight in weights])  # [n, out, ..., in]
            state = self.state[weights[0]]
            if not state:
                state.update(step=torch.zeros(()), velocity=torch.zeros_like(gradients))  # AdamW's loader wants a step
            state["velocity"].lerp_(gradients, 1 - group["momentum"])
            matrices = gradients.lerp(state["velocity"], group["momentum"]).flatten(2)  # Nesterov
            updates = orthogonalised(matrices).reshape(gradients.shape).movedim(-1, 2)
            rate = group["lr"] * max(1, matrices.shape[1] / matrices.shape[2]) ** 0.5
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, list(updates), alpha=-rate)
            for weight in weights:
                weight.grad = None  # AdamW passes over parameters that have no gradient
