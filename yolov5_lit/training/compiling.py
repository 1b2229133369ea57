"""Runs the network and the loss, compiled where that repays the wait."""

import logging

import torch
from lightning import Trainer
from torch import Tensor, nn
from torch.nn import functional

from yolov5_lit.losses.compute_loss import LossOutput
from yolov5_lit.models.detector import Detector
from yolov5_lit.optim.schedule import Schedule
from yolov5_lit.structures import Targets

log = logging.getLogger(__name__)

MIN_BATCHES_TO_COMPILE = 10_000


class LossStep:
    """`wanted` forces compiling on or off. With None, long runs on one CUDA device at one size are compiled."""

    def __init__(
        self, detector: Detector, loss: nn.Module, trainer: Trainer, wanted: bool | None, schedule: Schedule
    ) -> None:
        self.detector, self.loss = detector, loss
        if wanted is None:
            is_long = schedule.epochs * schedule.batches_per_epoch >= MIN_BATCHES_TO_COMPILE
            has_one_shape = not (schedule.settings.multi_scale or trainer.datamodule.rect)  # type: ignore[attr-defined]
            wanted = (
                trainer.strategy.root_device.type == "cuda" and trainer.world_size == 1 and is_long and has_one_shape
            )
        self._compiled = torch.compile(self._eager) if wanted else None
        self._full_batch = schedule.batch_size // trainer.world_size
        if wanted:
            log.info("Compiling the network and the loss, which takes a minute or two. compile=false turns this off.")

    def _eager(self, images: Tensor, targets: Targets) -> LossOutput:
        return self.loss(self.detector(images), targets)

    def __call__(self, images: Tensor, targets: Targets) -> LossOutput:
        if self._compiled is None or len(images) != self._full_batch:  # an epoch's short last batch is not worth it
            return self._eager(images, targets)
        # Lengths 0 and 1 would each be compiled apart. The padding boxes have no size, so they match nothing.
        image, labels, boxes = targets
        targets = Targets(
            functional.pad(image, (0, 2)), functional.pad(labels, (0, 2)), functional.pad(boxes, (0, 0, 0, 2))
        )
        for values in targets:
            torch._dynamo.mark_dynamic(values, 0)
        return self._compiled(images, targets)
