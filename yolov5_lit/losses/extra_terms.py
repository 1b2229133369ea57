"""Terms beside box, objectness and class. Each is given the loss that it belongs to, and gives a scalar."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from yolov5_lit.errors import UserError
from yolov5_lit.losses.assigners import AnchorAssigner, rows_of
from yolov5_lit.losses.compute_loss import ComputeLoss
from yolov5_lit.losses.dynamic_assigners import AnchorOTA
from yolov5_lit.losses.other_terms import log_size, offset_in_cell
from yolov5_lit.structures import DenseOutput, Matches, Progress, Targets


class PriorTerm(nn.Module):
    """YOLOv2: at the start, each box that answers for nothing is pulled onto its anchor."""

    def __init__(self, gain: float = 0.01, images: int = 12_800) -> None:
        super().__init__()
        self.gain, self.images, self.progress = gain, images, Progress()

    def forward(self, loss: ComputeLoss, output: DenseOutput, targets: Targets, matches: Matches) -> Tensor:
        if not self.training or self.progress.images >= self.images:
            return matches.weight.new_zeros(())
        raw = output.logits[..., :4].float().flatten(0, 1)
        is_free = raw.new_zeros(len(raw)).index_add(0, rows_of(matches, output, targets), matches.weight) == 0
        error = ((raw[:, :2].sigmoid() - 0.5).square() + raw[:, 2:].square()).sum(dim=1) / 2
        return self.gain * (error * is_free).sum() / len(output.logits)


class LateL1Term(nn.Module):
    """YOLOX: in the `last` share of the run, the absolute error of the four raw outputs."""

    def __init__(self, gain: float = 1.0, last: float = 0.05) -> None:
        super().__init__()
        self.gain, self.last, self.progress = gain, last, Progress()

    def forward(self, loss: ComputeLoss, output: DenseOutput, targets: Targets, matches: Matches) -> Tensor:
        if not self.training or self.progress.fraction < 1 - self.last:
            return matches.weight.new_zeros(())
        raw = output.logits[targets.image[matches.target], matches.prediction, :4].float()
        true, priors = targets.boxes[matches.target], output.priors.at(matches.prediction)
        wanted = torch.cat([offset_in_cell(true, priors), log_size(true, priors.strides)], dim=1)
        return self.gain * ((raw - wanted).abs().sum(dim=1) * matches.weight).sum() / matches.weight.sum().clamp(min=1)


class AuxiliaryTerm(nn.Module):
    """YOLOv7: the auxiliary head's three terms. The lead head chooses its matches, from more cells than for itself."""

    def __init__(self, gain: float = 0.25) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, loss: ComputeLoss, output: DenseOutput, targets: Targets, matches: Matches) -> Tensor:
        if output.auxiliary is None:
            return matches.weight.new_zeros(())
        if not isinstance(loss.assigner, AnchorOTA | AnchorAssigner):
            raise UserError("An auxiliary head needs model.assigner=anchor_ota or anchor.")
        coarse = replace(loss.assigner, neighbours="all")(output, targets)
        terms = loss.terms(output._replace(logits=output.auxiliary), targets, coarse).terms
        return self.gain * torch.stack(list(terms.values())).sum()
