"""Task-aligned assignment picks the predictions that are already good at both tasks, the class and the box."""

from dataclasses import dataclass

import torch
from torch import Tensor

from yolov5_lit.errors import require_range
from yolov5_lit.families.yolov8.coders import points_of
from yolov5_lit.losses.overlaps import first_of_the_highest, one_target_each
from yolov5_lit.ops.boxes import centres, from_centres, sizes
from yolov5_lit.ops.coders import BoxCoder
from yolov5_lit.ops.iou import ciou
from yolov5_lit.structures import DenseOutput, Matches, Targets


@dataclass(frozen=True)
class TaskAligned:
    """Each target picks its `top` candidates of the highest alignment, `confidence**alpha * CIoU**beta`.

    Its candidates are the predictions whose point lies inside it. A positive sample's weight is also the confidence
    that it is taught: the target's best sample gets the target's best CIoU, and the others less, by their alignment.
    With `one_to_one`, only the best one stays.
    """

    coder: BoxCoder
    top: int = 10
    alpha: float = 0.5
    beta: float = 6.0
    widen_small: bool = True  # Without this, a box between the points has no candidates.
    one_to_one: bool = False

    def __post_init__(self) -> None:
        require_range("model.assigner.top", self.top, 1, 100)
        require_range("model.assigner.alpha", self.alpha, 0)
        require_range("model.assigner.beta", self.beta, 1e-3)

    @torch.no_grad()
    def __call__(self, output: DenseOutput, targets: Targets) -> Matches:
        boxes, predictions = self.coder.decode(output.box_logits, output.priors), output.shape[1]

        def fit(target: Tensor, prediction: Tensor) -> tuple[Tensor, Tensor]:
            """Gives the overlap and the alignment of some pairs."""
            image = targets.image[target]
            overlap = ciou(boxes[image, prediction], targets.boxes[target]).nan_to_num(0).clamp(min=0)
            confidence = output.class_logits[image, prediction, targets.labels[target]].float().sigmoid()
            return overlap, confidence**self.alpha * overlap**self.beta

        # 1. Find each target's candidates.
        is_candidate = self.candidates(output, targets)  # [T, N]
        target, prediction = _pairs_to_try(is_candidate)  # [pairs] each, or [T, 1] and [1, N]

        # 2. Let each target pick those of the highest alignment.
        overlap, alignment = (values * is_candidate[target, prediction] for values in fit(target, prediction))
        alignments = torch.zeros_like(is_candidate, dtype=torch.float32).index_put_((target, prediction), alignment)
        highest, picked = alignments.topk(min(self.top, predictions), sorted=False)  # [T, top]

        # 3. Give a prediction that several pick to the target that it overlaps most, even if that did not pick it.
        rows = targets.image[target] * predictions + prediction
        most_overlapped = first_of_the_highest(overlap, target, rows, output.shape[0] * predictions)  # [B * N]
        matches = one_target_each(output, targets, picked, highest > 0, most_overlapped)

        # 4. Weight the positive samples.
        return self._weighted(matches, *fit(matches.target, matches.prediction), len(targets.labels))

    def candidates(self, output: DenseOutput, targets: Targets) -> Tensor:
        """Says for each target which of the N points lie inside it, as [T, N]."""
        boxes, size = targets.boxes, sizes(targets.boxes)
        if self.widen_small:
            smallest = 2 * output.grids[0].stride
            widened = from_centres(centres(boxes), size.clamp(min=smallest))
            boxes = torch.where((size < smallest).repeat(1, 2), widened, boxes)
        (x, y), (left, top, right, bottom) = points_of(output.priors).T.contiguous(), boxes[..., None].unbind(1)
        is_real = (size > 0).all(dim=1, keepdim=True)
        return (x > left) & (x < right) & (y > top) & (y < bottom) & is_real

    def _weighted(self, matches: Matches, overlap: Tensor, alignment: Tensor, targets: int) -> Matches:
        """Makes weights of the [M] alignments, scaled so that each target's highest equals its highest overlap."""
        is_kept = matches.weight > 0
        if self.one_to_one:
            sample = torch.arange(len(is_kept), device=is_kept.device)
            best = first_of_the_highest(alignment * is_kept, sample, matches.target, targets)
            is_kept &= best[matches.target] == sample
        overlap, alignment = overlap * is_kept, alignment * is_kept
        best_overlap, best_alignment = (
            values.new_zeros(targets).scatter_reduce(0, matches.target, values, "amax")[matches.target]
            for values in (overlap, alignment)
        )
        return matches._replace(weight=alignment * best_overlap / (best_alignment + 1e-9))


def _pairs_to_try(is_candidate: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the indices of targets and of predictions, which broadcast against each other.

    Few of the [T, N] pairs are candidates, so a CPU tries only those. A GPU tries all, and need not wait for a count.
    """
    if is_candidate.is_cpu and not torch.compiler.is_compiling():
        target, prediction = is_candidate.nonzero().unbind(1)
        return target, prediction
    target, prediction = (torch.arange(count, device=is_candidate.device) for count in is_candidate.shape)
    return target[:, None], prediction[None]
