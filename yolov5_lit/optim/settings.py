"""The hyperparameters of the optimisation."""

from dataclasses import dataclass, field
from typing import Any

from yolov5_lit.errors import UserError, require_choice, require_range


@dataclass
class Optimisation:
    """The defaults are the v6.0 recipe for training from scratch."""

    optimizer: str = "sgd"  # sgd, adam, adamw, muon, musgd, or auto: musgd for a long run and adamw for a short one
    lr0: float = 0.01  # the learning rate after warm-up
    lrf: float = 0.1  # the final learning rate, as a share of lr0
    adamw_lr0: float = 0.005  # with muon, the learning rate of the parameters that go to AdamW
    muon_block_rows: int | None = None  # Muon works on blocks of so many output channels; null or 0: whole layers
    momentum: float = 0.937  # Adam's beta1
    weight_decay: float = 5e-4
    nesterov: bool = True
    # By the epoch: cosine or linear. By the batch: trapezoid (flat, then linear), steps, or polynomial (fourth power).
    schedule: str = "cosine"
    # For `steps`: pairs of a share of the run, and the factor on the learning rate from there on.
    steps: list[Any] = field(default_factory=lambda: [[0.8, 0.1], [0.9, 0.01]])
    flat_end: float = 0.0  # the share of the run for which the learning rate stays at its final value
    decay_fraction: float = 0.6  # the share of the run over which `trapezoid` falls

    # Warm-up lasts the longest of these three.
    warmup_epochs: float = 3.0
    warmup_fraction: float = 0.0
    warmup_min_batches: int = 100
    warmup_spares_last_epoch: bool = False  # count at most all epochs but one as `warmup_epochs`
    warmup_power: float = 1.0  # the exponent of the learning rate's rise
    warmup_momentum: float = 0.8
    warmup_bias_lr: float = 0.1  # the first learning rate of biases; the others, and all under `auto`, start at 0

    nominal_batch_size: int | None = 64  # gradients are summed until about this many images; null: step every batch
    average_gradients: bool = False  # take their mean over those images, and not their sum
    clip_norm: float | None = 10.0  # the largest norm of the gradient
    ema_decay: float = 0.9999  # 0 turns the EMA off
    ema_ramp: float = 2000.0  # the steps over which the EMA's decay rises
    batch_norm_momentum: float | None = None  # null: the model's own
    # The length of run, in steps, that the learning rates, the EMA's decay and BatchNorm's momentum were tuned for.
    # They are then adapted to the length of this run; see `Schedule`.
    tuned_steps: int | None = None
    batch_norm_images: int = 0  # at the run's end, measure the EMA's BatchNorm statistics anew on so many images
    multi_scale: bool = False  # resize batches, by a factor within `multi_scale_range`
    multi_scale_range: list[float] = field(default_factory=lambda: [0.5, 1.5])
    multi_scale_every: int = 1  # the number of batches that share one size
    teacher: str | None = None  # weights with the same classes and predictions, to learn from
    distillation: float = 0.0  # the gain of the loss term for the distance from the teacher
    self_adversarial: float = 0.0  # the size of the step on the pixels, which lie in 0..1, that hides the objects
    freeze: list[str] = field(default_factory=list)  # layers by name, such as backbone or backbone.stem

    def __post_init__(self) -> None:
        require_choice("hyp.optimizer", self.optimizer, ["sgd", "adam", "adamw", "muon", "musgd", "auto"])
        require_choice("hyp.schedule", self.schedule, ["cosine", "linear", "trapezoid", "steps", "polynomial"])
        if not all(
            isinstance(step, list) and [isinstance(each, int | float) for each in step] == [True] * 2
            for step in self.steps
        ):
            raise UserError("hyp.steps is a list of [share of the run, factor] pairs.")
        if len(self.multi_scale_range) != 2 or not 0 < self.multi_scale_range[0] <= self.multi_scale_range[1] <= 4:
            raise UserError("hyp.multi_scale_range is [smallest, largest], above 0 and up to 4.")
        require_range("hyp.multi_scale_every", self.multi_scale_every, 1)
        require_range("hyp.batch_norm_images", self.batch_norm_images, 0, 4096)  # they are held in memory
        for name in ("lr0", "lrf", "adamw_lr0", "weight_decay", "warmup_epochs", "warmup_min_batches"):
            require_range(f"hyp.{name}", getattr(self, name), 0)
        for name in ("warmup_bias_lr", "warmup_power", "ema_ramp", "distillation", "self_adversarial"):
            require_range(f"hyp.{name}", getattr(self, name), 0)
        for name in ("momentum", "warmup_momentum", "ema_decay", "warmup_fraction", "flat_end"):
            require_range(f"hyp.{name}", getattr(self, name), 0, 0.999999)
        require_range("hyp.decay_fraction", self.decay_fraction, 0.001, 1)
        if self.nominal_batch_size is not None:
            require_range("hyp.nominal_batch_size", self.nominal_batch_size, 1)
        if self.muon_block_rows is not None:
            require_range("hyp.muon_block_rows", self.muon_block_rows, 0, 512)  # Every layer is padded to whole blocks.
        if self.tuned_steps is not None:
            require_range("hyp.tuned_steps", self.tuned_steps, 1)
        if self.clip_norm is not None:
            require_range("hyp.clip_norm", self.clip_norm, 1e-9)
        if self.batch_norm_momentum is not None:
            require_range("hyp.batch_norm_momentum", self.batch_norm_momentum, 0, 1)
