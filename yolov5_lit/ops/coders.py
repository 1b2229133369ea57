"""A box coder says which box a head's four raw numbers stand for."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from yolov5_lit.errors import require_choice, require_range
from yolov5_lit.ops.boxes import from_centres
from yolov5_lit.structures import Priors

_MAX_EXPONENT = 10.0  # 22,000 anchors wide: no real box, and its area still fits fp32


class BoxCoder(Protocol):
    def decode(self, raw: Tensor, priors: Priors) -> Tensor:
        """[..., 4] raw outputs to [..., 4] boxes."""


@dataclass(frozen=True)
class AnchorCoder:
    """A centre relative to the cell, and a size relative to the anchor.

    `centre_range` is how many cells the centre can span. At 1 (YOLOv3) a centre on the cell's edge needs an infinite
    logit, which is called grid sensitivity; at 2 (YOLOv5) it reaches half a cell into each neighbour.
    `size` is `squared` (YOLOv5: at most four times the anchor) or `exp` (YOLOv3: unbounded).
    """

    centre_range: float = 2.0
    size: str = "squared"

    def __post_init__(self) -> None:
        require_range("model.coder.centre_range", self.centre_range, 1)
        require_choice("model.coder.size", self.size, ["squared", "exp"])

    def decode(self, raw: Tensor, priors: Priors) -> Tensor:
        raw_centre, raw_size = raw.float().split(2, dim=-1)  # bf16 has 4-pixel steps above 512
        offset = self.centre_range * (raw_centre.sigmoid() - 0.5) + 0.5
        scale = (2 * raw_size.sigmoid()).square() if self.size == "squared" else raw_size.clamp(max=_MAX_EXPONENT).exp()
        return from_centres((priors.cells + offset) * priors.strides, scale * priors.sizes)
