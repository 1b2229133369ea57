"""Changes to a whole batch that happen on the device, just before the step."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from yolov5_lit.models.detector import Detector
from yolov5_lit.structures import Batch, Targets


def rescaled(batch: Batch, size: int, stride: int, factors: list[float], random: np.random.Generator) -> Batch:
    """Multi-scale training: `size` becomes a multiple of `stride` between the two `factors` times itself."""
    least = max(math.ceil(factors[0] * size / stride), 2)
    longer = stride * int(random.integers(least, max(int(factors[1] * size) // stride, least) + 1))
    old_height, old_width = batch.images.shape[2:]
    height, width = (math.ceil(side * longer / size / stride) * stride for side in (old_height, old_width))
    images = functional.interpolate(batch.images / 255, (height, width), mode="bilinear")
    boxes = batch.targets.boxes.clone()
    boxes[:, 0::2] *= width / old_width
    boxes[:, 1::2] *= height / old_height
    return batch._replace(images=images, targets=batch.targets._replace(boxes=boxes))


def with_objects_hidden(batch: Batch, detector: Detector, loss: nn.Module, distance: float) -> Batch:
    """Self-adversarial training: a step on the pixels, not the weights, towards "there is nothing here".

    `distance` is the step's root mean square, so it means the same under every loss.
    """
    images = (batch.images / 255 if batch.images.dtype == torch.uint8 else batch.images.detach()).requires_grad_()
    modes = {module: module.training for module in (*detector.modules(), *loss.modules())}
    terms = loss.eval()(detector.eval()(images), Targets(*(values[:0] for values in batch.targets))).terms
    for module, mode in modes.items():
        module.training = mode
    (gradient,) = torch.autograd.grad(
        1024 * torch.stack(list(terms.values())).sum(), images
    )  # or fp16 would round it to nothing
    direction = gradient / gradient.square().mean(dim=(1, 2, 3), keepdim=True).sqrt()
    return batch._replace(images=(images.detach() - distance * direction.nan_to_num(0, 0, 0)).clamp(0, 1))
