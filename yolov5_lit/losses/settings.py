"""The part of a recipe that concerns the loss."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from yolov5_lit.errors import require_choice, require_range

YOLOV5_GAINS = {"box": 0.05, "obj": 1.0, "cls": 0.5, "gr": 1.0}  # for three levels, 80 classes and 640 pixels


@dataclass
class LossSettings:
    """None leaves a value to the model: its `gains`, or else `YOLOV5_GAINS`."""

    box: float | None = None
    obj: float | None = None
    cls: float | None = None
    obj_pw: float = 1.0  # weight of positive examples
    cls_pw: float = 1.0
    fl_gamma: float = 0.0  # focal loss
    label_smoothing: float = 0.0
    gr: float | None = None  # objectness learns the box's quality (1), a plain yes (0), or a blend
    autobalance: bool = False  # move each level's weight towards the inverse of its loss
    anchor_t: float = 4.0  # how far a target's sides may differ from its anchor's
    autoanchor: str = "auto"  # fit new anchors to the data: auto (if the model's miss too many boxes), never, always
    anchor_fit: str = "evolve"  # YOLOv5's way to fit them, or YOLOv2's iou_kmeans

    def __post_init__(self) -> None:
        for name in ("box", "obj", "cls", "obj_pw", "cls_pw", "fl_gamma"):
            require_range(f"hyp.{name}", getattr(self, name) or 0, 0)
        require_range("hyp.label_smoothing", self.label_smoothing, 0, 1)
        require_range("hyp.gr", self.gr or 0, 0, 1)
        require_range("hyp.anchor_t", self.anchor_t, 1.01)
        require_choice("hyp.autoanchor", self.autoanchor, ["auto", "never", "always"])
        require_choice("hyp.anchor_fit", self.anchor_fit, ["evolve", "iou_kmeans"])

    def with_gains(self, gains: Mapping[str, float]) -> Self:
        open_values = {
            name: value for name, value in (YOLOV5_GAINS | dict(gains)).items() if getattr(self, name) is None
        }
        return replace(self, **open_values)  # type: ignore[arg-type]
