"""Losses that need no assigner: a classifier's, and a student's distance from its teacher."""

from torch import Tensor, nn
from torch.nn import functional

from yolov5_lit.losses.compute_loss import LossOutput
from yolov5_lit.losses.settings import LossSettings
from yolov5_lit.ops.iou import iou
from yolov5_lit.structures import Candidates, DenseOutput, Targets


class ClassificationLoss(nn.Module):
    """For pretraining. An image that was mixed from several has each of their classes."""

    def __init__(self, settings: LossSettings) -> None:
        super().__init__()
        self.smoothing = settings.label_smoothing

    def forward(self, output: DenseOutput, targets: Targets) -> LossOutput:
        logits, weight = output.logits[targets.image, 0, 5:].float(), (targets.boxes[:, 2] > 0).float()
        share = weight / weight.sum().clamp(min=1)
        loss = functional.cross_entropy(logits, targets.labels, reduction="none", label_smoothing=self.smoothing)
        return LossOutput(
            {"cls": (loss * share).sum()}, {"accuracy": ((logits.argmax(dim=1) == targets.labels) * share).sum()}
        )


def distillation_loss(student: Candidates, teacher: Candidates) -> Tensor:
    """Scores should be the teacher's everywhere, and boxes where the teacher sees something."""
    interest = teacher.scores.amax(dim=2)
    error = (student.scores - teacher.scores).square().sum(dim=2) + interest * (1 - iou(student.boxes, teacher.boxes))
    return error.sum() / interest.sum().clamp(min=1)
