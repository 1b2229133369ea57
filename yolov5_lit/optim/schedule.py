"""Learning rate, momentum and gradient accumulation, each a function of one number: the batches seen so far."""

import math
from dataclasses import dataclass

from torch.optim import Optimizer

from yolov5_lit.optim.settings import Optimisation


@dataclass(frozen=True)
class Schedule:
    settings: Optimisation
    epochs: int
    batches_per_epoch: int
    batch_size: int  # over all devices

    @property
    def warmup_batches(self) -> int:
        settings = self.settings
        epochs = max(settings.warmup_epochs, settings.warmup_fraction * self.epochs)
        return max(round(epochs * self.batches_per_epoch), settings.warmup_min_batches)

    @property
    def weight_decay(self) -> float:
        """Summed gradients grow with the images in a step, so the decay must too."""
        nominal = self.settings.nominal_batch_size
        images_per_step = self.batch_size * self.accumulation(self.warmup_batches)
        return self.settings.weight_decay * (images_per_step / nominal if nominal else 1)

    def accumulation(self, batch: int) -> int:
        """How many batches must have passed since the last step for this one to end with a step."""
        nominal = self.settings.nominal_batch_size or self.batch_size
        return max(round(self._warmed(batch, 1, nominal / self.batch_size)), 1)

    def rate_factor(self, batch: int) -> float:
        """From 1 down to `lrf`, warm-up aside."""
        settings = self.settings
        if settings.schedule == "trapezoid":
            remaining = min((1 - batch / (self.epochs * self.batches_per_epoch)) / settings.decay_fraction, 1)
        else:
            progress = batch // self.batches_per_epoch / self.epochs
            remaining = (1 + math.cos(math.pi * progress)) / 2 if settings.schedule == "cosine" else 1 - progress
        return settings.lrf + (1 - settings.lrf) * remaining

    def apply(self, optimizer: Optimizer, batch: int) -> None:
        settings = self.settings
        for group in optimizer.param_groups:
            first_rate = settings.warmup_bias_lr if group["name"] == "biases" else 0.0
            group["lr"] = self._warmed(batch, first_rate, group["initial_lr"] * self.rate_factor(batch))
            group["weight_decay"] = self.weight_decay if group["name"] == "weights" else 0.0
            if "momentum" in group:
                group["momentum"] = self._warmed(batch, settings.warmup_momentum, settings.momentum)

    def _warmed(self, batch: int, first: float, last: float) -> float:
        return last if batch >= self.warmup_batches else first + (last - first) / self.warmup_batches * batch

    def __str__(self) -> str:
        total, warmup = self.epochs * self.batches_per_epoch, self.warmup_batches
        outlasts = " (it outlasts the run: see hyp.warmup_min_batches)" if warmup >= total else ""
        return (
            f"{self.epochs} epochs of {self.batches_per_epoch} batches; warm-up over {warmup} batches{outlasts}; "
            f"then a step every {self.accumulation(warmup) * self.batch_size} images"
        )
