"""Runs the network and the loss, compiled if that is asked for."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolov5_lit.losses.compute_loss import LossOutput
from yolov5_lit.losses.whole_output import distillation_loss
from yolov5_lit.models.detector import Detector
from yolov5_lit.structures import Progress, Targets


class LossStep:
    """Only full batches are compiled: an epoch's short last one is not worth the wait."""

    def __init__(
        self,
        detector: Detector,
        loss: nn.Module,
        compile: bool,
        full_batch: int,
        teacher: Detector | None = None,
        distillation: float = 0,
    ) -> None:
        self.detector, self.loss, self.full_batch = detector, loss, full_batch
        self.teacher, self.distillation = teacher, distillation
        self._compiled = torch.compile(self._eager) if compile else None
        modules = *detector.modules(), *loss.modules()
        self._followers: list[Any] = [each for each in modules if isinstance(vars(each).get("progress"), Progress)]
        if compile:
            for module in self._followers:  # or each new progress would be compiled anew
                module.forward = torch.compiler.disable(module.forward)

    def set_progress(self, progress: Progress) -> None:
        for module in self._followers:
            module.progress = progress

    def _eager(self, images: Tensor, targets: Targets) -> LossOutput:
        output = self.detector(images)
        result = self.loss(output, targets)
        if self.teacher is not None:
            distance = distillation_loss(self.detector.decode(output), self.teacher.decode(self.teacher(images)))
            result.terms["distillation"] = self.distillation * distance
        return result

    def __call__(self, images: Tensor, targets: Targets) -> LossOutput:
        if self._compiled is None or len(images) != self.full_batch:
            return self._eager(images, targets)
        # Lengths 0 and 1 would each be compiled apart. The padding boxes have no size, so they match nothing.
        targets = Targets(*(functional.pad(values, (0, 0) * (values.ndim - 1) + (0, 2)) for values in targets))
        for values in targets:
            torch._dynamo.mark_dynamic(values, 0)
        return self._compiled(images, targets)
