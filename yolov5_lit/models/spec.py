"""Describes a model as plain data. This is what `model=` sets, and what a weights file stores."""

import math
from dataclasses import dataclass, field
from typing import Any

from yolov5_lit.errors import UserError, require_range
from yolov5_lit.parts import PartSpec, target_of


@dataclass
class ModelSpec:
    """A model's settings, whose defaults are YOLOv5s v6. `docs/extending.md` says how each part is called."""

    name: str = "yolov5s"
    depth: float = 0.33  # This multiplies the repeats.
    width: float = 0.50  # This multiplies the channels.
    channels: list[int] = field(default_factory=lambda: [64, 128, 256, 512, 1024])  # These are of P1, P2, ...
    repeats: list[int] = field(default_factory=lambda: [3, 6, 9, 3])  # P2, P3, ... have this many bottlenecks.
    neck_repeats: int = 3
    first_level: int = 3  # This is the finest level that predicts.
    # Each level that predicts has one row of width, height pairs, in pixels.
    anchors: list[Any] = field(
        default_factory=lambda: [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]
    )

    activation: PartSpec = "silu"
    stem: PartSpec = "conv"
    block: PartSpec = "c3"
    pooling: PartSpec = "sppf"
    backbone: PartSpec = "csp_darknet"
    neck: PartSpec = "pan"
    head: PartSpec = "anchor"
    coder: PartSpec = "anchor"

    assigner: PartSpec = "anchor"
    box_loss: PartSpec = "ciou"
    loss: PartSpec = "compute_loss"

    # Plain YOLOv5 keeps the defaults of the settings below. `docs/family.md` says which models change them.
    layers: dict[str, Any] = field(default_factory=dict)  # A layer list takes the place of the backbone and the neck.
    edits: dict[str, Any] = field(default_factory=dict)  # These insert or replace layers; see `docs/edits.md`.
    separable: bool = False  # This makes every spatial convolution but the stem's depthwise separable.
    norm: PartSpec = "batch"
    residual: PartSpec = "sum"
    neck_reduces: bool = True  # The neck narrows a feature map before it upsamples it.
    self_attention: PartSpec = "none"  # It ends the backbone, and is repeated as the blocks of the neck are.
    dropout: PartSpec = "none"  # It is applied to each feature map that goes to the neck.
    attention: PartSpec = "none"  # It is applied to each feature map that goes to the head.
    readout: PartSpec = "sigmoid"
    postprocessor: PartSpec = "nms"
    objectness_loss: PartSpec = "bce"
    class_loss: PartSpec = "bce"
    background: PartSpec = "all"
    extra_losses: dict[str, Any] = field(default_factory=dict)  # These are further terms of the loss, by name.
    gains: dict[str, float] = field(default_factory=dict)  # These are the defaults of hyp.box, obj, cls and gr.
    recipe: str = "scratch"  # This is the default of hyp=.
    image_size: int = 640  # This is the default size for training.
    # Stored models have this set if their user's parts got no `norm`, no `residual` and nothing through `**kwargs`.
    fewer_offers: bool = False

    def __post_init__(self) -> None:
        if self.loss != ModelSpec.loss:
            # As a mapping, a family's loss keeps its name when an ablation merges an argument into it.
            self.loss = {"_target_": ModelSpec.loss} | (
                self.loss if isinstance(self.loss, dict) else {"_target_": self.loss}
            )
        require_range("model.depth", self.depth, 0.01, 10)
        require_range("model.width", self.width, 0.01, 10)
        require_range("the number of model.channels", len(self.channels), 2, 8)
        require_range("model.first_level", self.first_level, 2, len(self.channels))
        for channels in self.channels:
            require_range("model.channels times model.width", channels * self.width, 0.01, 8192)
        for repeats in [*self.repeats, self.neck_repeats]:
            require_range("model.repeats", repeats, 1, 100)
        if not all(
            isinstance(row, list) and all(isinstance(side, int | float) for side in row) for row in self.anchors
        ):
            raise UserError("model.anchors must be a list of lists of numbers.")
        if len(self.repeats) != len(self.channels) - 1:
            raise UserError("model.repeats needs one entry fewer than model.channels, since the stem has none.")

        for name in self.gains.keys() - {"box", "obj", "cls", "gr"}:
            raise UserError(f"model.gains has no '{name}', only box, obj, cls and gr.")
        if self.layers:
            return self._refuse_settings_without_effect()

        stages = zip(self.scaled_channels()[1:], self.repeats, strict=True)
        if sum(width**2 * self.scaled_repeats(max(repeats, self.neck_repeats)) for width, repeats in stages) > 4e8:
            raise UserError("model.width and model.depth ask for more than the limit of about a billion parameters.")

    def _refuse_settings_without_effect(self) -> None:
        usual = ModelSpec()
        shape = ("channels", "repeats", "neck_repeats", "neck_reduces", "first_level")
        for name in (*shape, "stem", "block", "pooling", "self_attention", "backbone", "neck"):
            if getattr(self, name) != getattr(usual, name) and (name, self.neck) != ("neck", "none"):
                raise UserError(
                    f"{self.name} is a layer list, in which model.{name} would change nothing. Edit the list."
                )

    def trains_classes(self, num_classes: int) -> bool:
        """Tells whether the class outputs get a loss. With a single class, YOLOv5 leaves its class loss out."""
        learns_quality = isinstance(self.class_loss, dict) and self.class_loss.get("learns_quality")
        return num_classes > 1 or target_of(self.class_loss) != "bce" or bool(learns_quality)

    def scaled_channels(self) -> list[int]:
        return [widened(channels, self.width) for channels in self.channels]

    def scaled_repeats(self, repeats: int) -> int:
        return max(round(repeats * self.depth), 1)


def widened(channels: int, width: float) -> int:
    """Scales a number of channels, and rounds it up to a multiple of eight, which suits the hardware."""
    return math.ceil(channels * width / 8) * 8
