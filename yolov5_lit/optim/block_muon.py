"""Muon on blocks of output channels, whose cost grows no faster than the number of weights.

Making a whole matrix orthogonal costs, for each weight, as many operations as the matrix has rows. For a wide layer
that is more than the forward and backward pass of a small batch. So each block of rows is made orthogonal on its own.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from yolov5_lit.hardware import has_bf16
from yolov5_lit.optim.muon import MuonWithAdamW
from yolov5_lit.optim.newton_schulz import newton_schulz_on_grams_


class Blocks:
    """In this working memory, all layers with equally many columns form one stack, [blocks, rows, columns].

    Rows of zeros fill up a layer's last block. They stay zero, and have no effect on the other rows.
    """

    def __init__(self, weights: Sequence[Tensor], rows: int) -> None:
        device = weights[0].device
        dtype = torch.bfloat16 if has_bf16(device) else weights[0].dtype
        by_columns = defaultdict(list)
        for weight in weights:
            by_columns[weight[0].numel()].append(weight)

        self.stacks: list[Tensor] = []
        self.views: dict[Tensor, Tensor] = {}  # Each weight's part of its stack has the weight's own shape.
        for columns, members in by_columns.items():
            counts = [math.ceil(len(weight) / rows) for weight in members]
            self.stacks.append(torch.zeros(sum(counts), rows, columns, dtype=dtype, device=device))
            for weight, blocks in zip(members, self.stacks[-1].split(counts), strict=True):
                # The order of the columns does not matter, so take the one that channels-last has in memory.
                matrix = blocks.view(-1, columns)[: len(weight)]
                self.views[weight] = matrix.view(weight.movedim(1, -1).shape).movedim(-1, 1)
        # As in plain Muon, a block with more rows than columns takes a longer step, so that each row moves by about 1.
        aspects = {view: min(len(view), rows) / view[0].numel() for view in self.views.values()}
        self.scales = {view: aspect**0.5 for view, aspect in aspects.items() if aspect > 1}

    def orthogonalise_(self, weights: Sequence[Tensor], directions: list[Tensor]) -> None:
        """Replaces each weight's direction with its orthogonalised one."""
        views = [self.views[weight] for weight in weights]
        torch._foreach_copy_(views, directions)
        newton_schulz_on_grams_(self.stacks)
        if self.scales:
            torch._foreach_mul_(list(self.scales), list(self.scales.values()))
        torch._foreach_copy_(directions, views)


class BlockMuonWithAdamW(MuonWithAdamW):
    """Works on blocks of a group's `block_rows`. Each operation covers all layers, or all with equally many columns."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._blocks: dict[Tensor, Blocks] = {}  # The key is a group's first weight.

    def _muon_step(self, group: dict[str, Any]) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            return
        if (first := group["params"][0]) not in self._blocks:
            self._blocks[first] = Blocks(group["params"], group["block_rows"])
        for weight in weights:
            if not self.state[weight]:  # AdamW's loader expects a `step` in every state.
                self.state[weight].update(step=torch.zeros(()), velocity=torch.zeros_like(weight))

        # The gradients are turned into the update in place, since passes over memory are half of the cost.
        directions = [weight.grad for weight in weights]
        velocities = [self.state[weight]["velocity"] for weight in weights]
        torch._foreach_lerp_(velocities, directions, 1 - group["momentum"])
        torch._foreach_lerp_(directions, velocities, group["momentum"])  # This is Nesterov's look ahead.
        self._blocks[first].orthogonalise_(weights, directions)
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(weights, directions, alpha=-group["lr"])
        for weight in weights:
            weight.grad = None  # AdamW passes over parameters that have no gradient.
