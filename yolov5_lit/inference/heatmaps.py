"""Grad-CAM (Selvaraju et al., 2017): a heatmap of the places whose features speak for the detected classes.

Each channel of a feature map gets a weight: the mean gradient of a class's confidence with respect to that channel.
The weighted sum of the channels, without its negative values, is the heat.
"""

from collections.abc import Collection

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from yolov5_lit.models.detector import Detector

_OPACITY = 0.5


@torch.inference_mode(False)  # This also switches gradients on, whatever the caller had set.
def grad_cam(detector: Detector, image: Tensor, labels: Collection[int], min_score: float) -> Tensor:
    """Gives the [H, W] heat in 0..1 for a letterboxed [3, H, W] image and the classes that were detected in it.

    Each class and each of the neck's feature maps has its own Grad-CAM, scaled to a maximum of 1, so that a large or
    confident object does not hide the others. The result is their maximum.
    """
    with torch.no_grad():
        features = detector(image[None]).features
    # Running the head again on these copies keeps the backbone and the neck out of the backward passes.
    features = tuple(each.clone().requires_grad_() for each in features)
    confidences = detector.decode(detector.head(list(features))).scores[0]  # [N, C]
    heat = torch.zeros(image.shape[1:], device=image.device)
    for label in set(labels):
        own = confidences[:, label]
        # The best prediction always counts, even if in fp32 it falls just short of the threshold.
        total = own[(own > min_score) | (own == own.max())].sum()
        gradients = torch.autograd.grad(total, features, retain_graph=True, materialize_grads=True)
        for feature_map, gradient in zip(features, gradients, strict=True):
            weights = gradient.mean(dim=(2, 3), keepdim=True)  # [1, channels, 1, 1]
            cam = (weights * feature_map.detach()).sum(dim=1, keepdim=True).relu()  # [1, 1, rows, columns]
            if cam.max() > 0:
                heat = heat.maximum(functional.interpolate(cam / cam.max(), heat.shape, mode="bilinear")[0, 0])
    return heat


def overlay(pixels: np.ndarray, heat: np.ndarray) -> Image.Image:
    """Tints an [H, W, 3] image by its [H, W] heat, from dark purple for 0 to red for 1."""
    colours = cv2.applyColorMap(np.rint(255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)
    return Image.fromarray(cv2.addWeighted(pixels, 1 - _OPACITY, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), _OPACITY, 0))
