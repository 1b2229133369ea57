"""The forward pass of a training step: the network and then the loss, compiled if that is asked for.

A small network leaves a GPU waiting for Python, which launches a thousand kernels in a step, one after the other.
Compiled in PyTorch's mode "reduce-overhead", those launches are recorded once as a CUDA graph, and then replayed by a
single call. A recording holds for one set of shapes, and each replay writes its results over those of the one before.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolov5_lit.models.detector import Detector
from yolov5_lit.structures import DenseOutput, LossOutput, Progress, Targets

_FEWEST_TARGETS = 64  # Fewer targets than this would save no time, and only need more recordings.


class ForwardPass:
    """Runs the network and the loss, and tells the modules that follow the run's progress how far it has come."""

    def __init__(
        self, detector: Detector, loss: nn.Module, added_terms: Mapping[str, Callable[[DenseOutput], Tensor]]
    ) -> None:
        self.detector, self.loss, self.added_terms = detector, loss, added_terms
        modules = *detector.modules(), *loss.modules()
        self._followers: list[Any] = [each for each in modules if isinstance(getattr(each, "progress", None), Progress)]

    def set_progress(self, progress: Progress) -> None:
        for module in self._followers:
            module.progress = progress

    def __call__(self, images: Tensor, targets: Targets) -> LossOutput:
        output = self.detector(images)
        result = self.loss(output, targets)
        return result._replace(terms=result.terms | {name: term(output) for name, term in self.added_terms.items()})

    def keep_gradients(self) -> None:
        """The module calls this when the gradients must outlast the next forward pass, as they do here anyway."""


class CompiledForwardPass(ForwardPass):
    """Compiles the pass. On a CPU that is only for batches of `full_batch` images, and not for a short last one."""

    def __init__(
        self,
        detector: Detector,
        loss: nn.Module,
        added_terms: Mapping[str, Callable[[DenseOutput], Tensor]],
        full_batch: int,
        device: torch.device,
    ) -> None:
        super().__init__(detector, loss, added_terms)
        self.full_batch = full_batch
        self._compiled = torch.compile(ForwardPass.__call__, mode="reduce-overhead" if device.type == "cuda" else None)
        # A module that reads `progress` in its forward pass runs outside the graph, or each new value would be compiled
        # anew. It can stay inside if `progress` is a property, whose setter writes what the module needs into a buffer.
        for module in self._followers:
            if "progress" in vars(module):
                module.forward = torch.compiler.disable(module.forward)

    def __call__(self, images: Tensor, targets: Targets) -> LossOutput:
        # A graph keeps its memory, so on a GPU an uncompiled batch would need as much again.
        if len(images) != self.full_batch and not images.is_cuda:
            return super().__call__(images, targets)
        targets = padded(targets)
        for values in targets:  # One compilation then serves all lengths, and only the quick recording is repeated.
            torch._dynamo.maybe_mark_dynamic(values, 0)
        torch.compiler.cudagraph_mark_step_begin()  # The results of the last step may now be overwritten.
        return self._compiled(self, images, targets)

    def keep_gradients(self) -> None:
        """Copies the gradients out of the graph's memory, where the next replay would overwrite them."""
        parameters = [each for each in (*self.detector.parameters(), *self.loss.parameters()) if each.grad is not None]
        copies = torch._foreach_mul([each.grad for each in parameters], 1)  # type: ignore[misc]
        for parameter, copy in zip(parameters, copies, strict=True):
            parameter.grad = copy


def padded(targets: Targets) -> Targets:
    """Adds rows of zeros up to the next power of two. Their boxes have no size, so nothing is assigned to them."""
    count = len(targets.labels)
    missing = 2 ** (max(count, _FEWEST_TARGETS) - 1).bit_length() - count
    return type(targets)(*(functional.pad(values, (0, 0) * (values.ndim - 1) + (0, missing)) for values in targets))
