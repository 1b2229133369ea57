"""These coders describe a box by its four distances from a point, which is the centre of the prediction's cell.

The distances are to the left, top, right and bottom side, and are counted in cells. Each coder also has the loss that
suits its outputs, under the name in `term`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from yolov5_lit.structures import Priors


def points_of(priors: Priors) -> Tensor:
    """Gives the [..., 2] centres of the cells in pixels."""
    return (priors.cells + 0.5) * priors.strides


def to_boxes(distances: Tensor, priors: Priors) -> Tensor:
    points, (before, after) = points_of(priors), (distances * priors.strides).split(2, dim=-1)
    return torch.cat([points - before, points + after], dim=-1)


def to_distances(boxes: Tensor, priors: Priors) -> Tensor:
    points = points_of(priors)
    return torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], dim=-1) / priors.strides


@dataclass(frozen=True)
class BinnedDistances:
    """Predicts a probability for each whole distance from 0 to `bins - 1`, and decodes to their mean.

    A blurred or hidden edge can so be given a wide distribution.
    """

    bins: int
    term = "dfl"

    def decode(self, raw: Tensor, priors: Priors) -> Tensor:
        """Turns [..., 4 * bins] logits into [..., 4] boxes in pixels."""
        probabilities = raw.float().unflatten(-1, (4, self.bins)).softmax(dim=-1)
        # A matrix product would be rounded to bf16 under mixed precision.
        return to_boxes((probabilities * torch.arange(self.bins, device=raw.device)).sum(dim=-1), priors)

    def side_losses(self, raw: Tensor, true: Tensor, priors: Priors, image_size: tuple[int, int]) -> Tensor:
        """Gives the [M, 4] distribution focal loss (DFL) of [M, 4 * bins] logits against [M, 4] boxes.

        It is the cross-entropy against the two nearest bins: a distance of 3.2 wants 0.8 on bin 3 and 0.2 on bin 4.
        """
        distances = to_distances(true, priors).clamp(0, self.bins - 1.01)
        wanted = (1 - (distances[..., None] - torch.arange(self.bins, device=raw.device)).abs()).clamp(min=0)
        return -(wanted * raw.unflatten(-1, (4, self.bins)).log_softmax(dim=-1)).sum(dim=-1)


class PlainDistances:
    """YOLO26 predicts the four distances themselves, which is less work and has no upper limit."""

    term = "l1"

    def decode(self, raw: Tensor, priors: Priors) -> Tensor:
        return to_boxes(raw.float(), priors)

    def side_losses(self, raw: Tensor, true: Tensor, priors: Priors, image_size: tuple[int, int]) -> Tensor:
        """Gives the [M, 4] absolute errors of the sides, as shares of the image's width or height."""
        errors, (width, height) = (self.decode(raw, priors) - true).abs(), image_size
        return torch.cat([errors[:, 0::2] / width, errors[:, 1::2] / height], dim=1)
