"""MuSGD, the optimiser of YOLO26, in which every kernel takes a Muon step before its SGD step."""

from collections import defaultdict
from typing import Any

import torch

from yolov5_lit.optim.muon import MuonFirst
from yolov5_lit.optim.newton_schulz import newton_schulz

MUON_SHARE = 0.2  # The Muon step has this share of the learning rate, and the SGD step has all of it.


class MuSGD(MuonFirst, torch.optim.SGD):
    """All parameters take an SGD step. Those with several dimensions first move along their orthogonalised momentum."""

    def _muon_step(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.ndim > 1 and weight.grad is not None:
                by_shape[weight.shape].append(weight)
                if "muon_momentum" not in self.state[weight]:
                    self.state[weight]["muon_momentum"] = torch.zeros_like(weight)
        for weights in by_shape.values():
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["muon_momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
            directions = torch.stack(torch._foreach_lerp(gradients, momenta, group["momentum"]))  # Nesterov
            matrices = directions.flatten(2)  # [n, out, in * height * width]
            updates = newton_schulz(matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7))
            torch._foreach_add_(weights, list(updates.reshape(directions.shape)), alpha=-MUON_SHARE * group["lr"])
