"""The part of a recipe that says how the weights move."""

from dataclasses import dataclass, field

from yolov5_lit.errors import require_choice, require_range


@dataclass
class Optimisation:
    """The defaults are the v6.0 recipe for training from scratch."""

    optimizer: str = "sgd"  # sgd (with Nesterov momentum), adam, adamw or muon
    lr0: float = 0.01
    lrf: float = 0.1  # the final rate, as a share of lr0
    adamw_lr0: float = 0.005  # with muon: the rate of the weights that AdamW looks after
    momentum: float = 0.937  # Adam's beta1
    weight_decay: float = 5e-4
    schedule: str = "cosine"  # cosine or linear, by the epoch; or trapezoid (flat, then linear), by the batch
    decay_fraction: float = 0.6  # of the run, over which trapezoid falls

    # Warm-up lasts the longest of these three.
    warmup_epochs: float = 3.0
    warmup_fraction: float = 0.0
    warmup_min_batches: int = 100
    warmup_momentum: float = 0.8
    warmup_bias_lr: float = 0.1  # biases start fast and slow down, while all else starts at 0

    nominal_batch_size: int | None = 64  # gradients are summed until about this many images; null: step every batch
    clip_norm: float | None = 10.0
    ema_decay: float = 0.9999  # 0: no averaging
    ema_ramp: float = 2000.0  # the steps over which the decay rises
    batch_norm_momentum: float | None = None  # null: the model's own
    multi_scale: bool = False  # resize each batch to 0.5 to 1.5 times the image size
    freeze: list[str] = field(default_factory=list)  # layers by name, such as backbone or backbone.stem

    def __post_init__(self) -> None:
        require_choice("hyp.optimizer", self.optimizer, ["sgd", "adam", "adamw", "muon"])
        require_choice("hyp.schedule", self.schedule, ["cosine", "linear", "trapezoid"])
        for name in ("lr0", "lrf", "adamw_lr0", "weight_decay", "warmup_epochs", "warmup_min_batches"):
            require_range(f"hyp.{name}", getattr(self, name), 0)
        for name in ("warmup_bias_lr", "ema_ramp"):
            require_range(f"hyp.{name}", getattr(self, name), 0)
        for name in ("momentum", "warmup_momentum", "ema_decay", "warmup_fraction"):
            require_range(f"hyp.{name}", getattr(self, name), 0, 0.999999)
        require_range("hyp.decay_fraction", self.decay_fraction, 0.001, 1)
        if self.nominal_batch_size is not None:
            require_range("hyp.nominal_batch_size", self.nominal_batch_size, 1)
        if self.clip_norm is not None:
            require_range("hyp.clip_norm", self.clip_norm, 1e-9)
        if self.batch_norm_momentum is not None:
            require_range("hyp.batch_norm_momentum", self.batch_norm_momentum, 0, 1)
