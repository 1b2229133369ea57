"""Draws each convolution's initial weights from a seed that is made of the run's seed and the convolution's name.

Two variants with one seed then start equal wherever they have the same layer, whatever else was built before it.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from yolov5_lit.blocks.conv import ConvBlock
from yolov5_lit.models.heads import AnchorHead


class InitialWeights:
    """Redraws PyTorch's default weights by name. A block whose author initialised it keeps the author's weights."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._defaults: set[tuple[float, ...]] = set()

    @contextmanager
    def building(self) -> Iterator[None]:
        """Seeds the modules that are built in this context, and notes the weights that each ConvBlock is born with."""
        with torch.random.fork_rng(devices=[]), register_module_module_registration_hook(self._note_default):
            torch.default_generator.manual_seed(self.seed)
            yield

    def seed_for(self, name: str) -> None:
        torch.default_generator.manual_seed(zlib.crc32(f"{self.seed}.{name}".encode()))

    def redraw(self, model: nn.Module, prefix: str = "") -> None:
        """`prefix` is the name that `model` has inside the detector."""
        module: Any
        for name, module in model.named_modules(prefix=prefix):
            if isinstance(module, ConvBlock) and _first_weights(module.conv) in self._defaults:
                self.seed_for(f"{name}.")
                module.reset_parameters()
            elif type(module) is AnchorHead:
                for level, conv in module.convs.items():
                    self.seed_for(f"{name}.{level}")
                    conv.reset_parameters()  # type: ignore[operator]
                module.add_initial_biases()
        for name, module in model.named_modules(prefix=prefix):
            if hasattr(module, "draw_initial_weights"):  # A module may draw the rest itself, by seeds of its own.
                module.draw_initial_weights(lambda inner, name=name: self.seed_for(f"{name}.{inner}"))
        for module in model.modules():
            if twins := getattr(module, "twins", None):  # These pairs of tensors are meant to start equal.
                state = module.state_dict()
                module.load_state_dict({name: state[twin] for name, twin in twins.items()}, strict=False)

    def _note_default(self, parent: nn.Module, name: str, child: Any) -> None:
        if isinstance(parent, ConvBlock) and name == "conv" and not hasattr(parent, "conv"):
            self._defaults |= {_first_weights(child)} - {()}


def _first_weights(conv: nn.Conv2d) -> tuple[float, ...]:
    """Returns enough of a convolution's random weights to recognise them. On the meta device there are none."""
    return () if conv.weight.is_meta else tuple(conv.weight.flatten()[:8].tolist())
