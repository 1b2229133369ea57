"""Learning rate, momentum and gradient accumulation, each a function of one number: the batches seen so far."""

import math
from dataclasses import dataclass

from torch import nn
from torch.optim import Optimizer

from yolov5_lit.optim.settings import Optimisation
from yolov5_lit.structures import Progress


@dataclass(frozen=True)
class Schedule:
    """During warm-up all three rise, except that the biases' learning rate starts high and falls.

    After it, the learning rate falls over the rest of the run: in YOLOv5's recipes, by `cosine` or `linear`.
    """

    settings: Optimisation
    epochs: int
    batches_per_epoch: int
    batch_size: int  # over all devices

    @property
    def warmup_batches(self) -> int:
        settings = self.settings
        most_epochs = self.epochs - 1 if settings.warmup_spares_last_epoch else math.inf
        epochs = max(min(settings.warmup_epochs, most_epochs), settings.warmup_fraction * self.epochs)
        return max(round(epochs * self.batches_per_epoch), settings.warmup_min_batches)

    @property
    def images_per_step(self) -> int:
        return self.batch_size * self.accumulation(self.warmup_batches)

    @property
    def weight_decay(self) -> float:
        """Summed gradients grow with the number of images in a step, so the weight decay must grow too."""
        nominal = None if self.settings.average_gradients else self.settings.nominal_batch_size
        return self.settings.weight_decay * (self.images_per_step / nominal if nominal else 1)

    @property
    def relative_length(self) -> float:
        """This run's number of steps divided by `tuned_steps`, or 1 if that is not set."""
        steps = self.epochs * self.batches_per_epoch / self.accumulation(self.warmup_batches)
        return steps / self.settings.tuned_steps if self.settings.tuned_steps else 1.0

    @property
    def rate_scale(self) -> float:
        """A factor on the learning rate: a short run needs large steps, and a long one gains from less noise."""
        return min(max(self.relative_length**-0.25, 0.25), 1.5)

    @property
    def ema_decay(self) -> float:
        """The EMA's decay, chosen so that it remembers the same share of any run."""
        decay = self.settings.ema_decay
        return (
            decay
            if self.relative_length == 1 or not decay
            else min(max(1 - (1 - decay) / self.relative_length, 0), 0.9999)
        )

    @property
    def batch_norm_momentum(self) -> float | None:
        """BatchNorm's momentum, which is higher in a short run, or its statistics would never catch up."""
        momentum = self.settings.batch_norm_momentum
        return momentum and max(momentum, min(momentum / self.relative_length**0.5, 0.5))

    def progress(self, batch: int) -> Progress:
        of_epochs = batch // self.batches_per_epoch / max(self.epochs - 1, 1)
        return Progress(batch / (self.epochs * self.batches_per_epoch), batch * self.batch_size, of_epochs)

    def accumulation(self, batch: int) -> int:
        """Gives the number of batches whose gradients are summed before the optimiser steps."""
        nominal = self.settings.nominal_batch_size or self.batch_size
        return max(round(self._warmed(batch, 1, nominal / self.batch_size)), 1)

    def rate_factor(self, batch: int) -> float:
        """Gives the factor on the learning rate, which falls from 1 to `lrf`. Warm-up comes on top of it."""
        settings = self.settings
        done = min(self.progress(batch).fraction / (1 - settings.flat_end), 1)
        if settings.schedule == "steps":
            return [1.0, *(factor for start, factor in sorted(settings.steps) if done >= start)][-1]
        if settings.schedule == "trapezoid":
            remaining = min((1 - done) / settings.decay_fraction, 1)
        elif settings.schedule == "polynomial":
            remaining = (1 - done) ** 4
        else:
            done = min(batch // self.batches_per_epoch / self.epochs / (1 - settings.flat_end), 1)
            remaining = (1 + math.cos(math.pi * done)) / 2 if settings.schedule == "cosine" else 1 - done
        return settings.lrf + (1 - settings.lrf) * remaining

    def apply(self, optimizer: Optimizer, batch: int) -> None:
        """Sets each parameter group's learning rate, weight decay and momentum for this batch."""
        settings = self.settings
        for group in optimizer.param_groups:
            kind = group["name"].removeprefix("class_")
            first_lr = settings.warmup_bias_lr if kind == "biases" and settings.optimizer != "auto" else 0.0
            lr = group["initial_lr"] * self.rate_scale * self.rate_factor(batch)
            group["lr"] = self._warmed(batch, first_lr, lr, settings.warmup_power)
            group["weight_decay"] = self.weight_decay if kind == "weights" else 0.0
            if "momentum" in group:
                group["momentum"] = self._warmed(batch, settings.warmup_momentum, settings.momentum)

    def apply_to_batch_norm(self, model: nn.Module) -> None:
        momentum = self.batch_norm_momentum
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm) and momentum is not None:
                module.momentum = momentum

    def _warmed(self, batch: int, first: float, last: float, power: float = 1) -> float:
        return (
            last if batch >= self.warmup_batches else first + (last - first) / self.warmup_batches**power * batch**power
        )

    def __str__(self) -> str:
        total, warmup = self.epochs * self.batches_per_epoch, self.warmup_batches
        outlasts = " (it outlasts the run: see hyp.warmup_min_batches)" if warmup >= total else ""
        return (
            f"{self.epochs} epochs of {self.batches_per_epoch} batches; warm-up over {warmup} batches{outlasts}; "
            f"then a step every {self.images_per_step} images"
        )
