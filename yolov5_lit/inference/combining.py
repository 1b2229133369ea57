"""Ensembles and test-time augmentation trade time for accuracy: they pool several passes' candidates before NMS."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from yolov5_lit.data.selection import positions_in
from yolov5_lit.errors import UserError
from yolov5_lit.inference.networks import Network
from yolov5_lit.models.input_size import check_image_size
from yolov5_lit.ops.letterbox import GREY
from yolov5_lit.ops.postprocessors import PostProcessor, Suppression, TopK
from yolov5_lit.structures import Candidates


def _pooled(parts: Iterable[Candidates]) -> Candidates:
    return Candidates(*(torch.cat(values, dim=1) for values in zip(*parts, strict=True)))


def _for_pooled(postprocessor: PostProcessor) -> PostProcessor:
    """Each pass finds the same objects, so even a model that needs no NMS by itself needs it here."""
    return Suppression(postprocessor.default_iou) if isinstance(postprocessor, TopK) else postprocessor


class Ensemble(Network):
    """An ensemble pools the candidates of several networks. It has the first one's image size, unless one is fixed."""

    def __init__(self, members: Sequence[Network]) -> None:
        self.members, first = members, members[0]
        in_order = list(range(len(first.names)))
        if any(positions_in(first.names, member.names).tolist() != in_order for member in members):
            raise UserError("The models of an ensemble must have the same classes, in the same order.")
        fixed = [member for member in members if member.is_fixed]
        if len(shapes := {member.rectangle or (member.image_size,) * 2 for member in fixed}) > 1:
            raise UserError(f"The models of an ensemble cannot be fixed to different sizes: {sorted(shapes)}.")
        self.names, self.postprocessor, self.device = first.names, _for_pooled(first.postprocessor), first.device
        self.precision = "+".join(dict.fromkeys(member.precision for member in members))
        self.stride, self.is_fixed = max(member.stride for member in members), bool(fixed)
        self.strides = (self.stride,)
        self.inner_nms = next((member.inner_nms for member in members if member.inner_nms), None)
        self.held_out_by = frozenset(rule for member in members for rule in member.held_out_by)
        self.image_size = fixed[0].image_size if fixed else math.ceil(first.image_size / self.stride) * self.stride
        self.rectangle = fixed[0].rectangle if fixed else None
        for side in self.rectangle or ():
            check_image_size(side, self.stride)

    def __call__(self, images: Tensor, min_score: float, skipped_level: int | None = None) -> Candidates:
        found = (member(images.to(member.device), min_score) for member in self.members)
        return _pooled(Candidates(*(values.to(self.device) for values in each)) for each in found)


class TestTimeAugmentation(Network):
    """Test-time augmentation (TTA) runs a network on each image at three sizes, and mirrors the second.

    The largest size is there for small objects, so it leaves out the head's coarsest level. The smallest size is there
    for large objects, so it leaves out the finest level.
    """

    VIEWS = ((1.0, False, -1), (0.83, True, None), (0.67, False, 0))  # scale, mirrored, skipped level

    def __init__(self, network: Network) -> None:
        self.network = network
        for name in Network.__annotations__:
            setattr(self, name, getattr(network, name))
        self.postprocessor = _for_pooled(network.postprocessor)

    def __call__(self, images: Tensor, min_score: float, skipped_level: int | None = None) -> Candidates:
        return _pooled(self._view(images, min_score, *view) for view in self.VIEWS)

    def _view(self, images: Tensor, min_score: float, scale: float, mirrored: bool, level: int | None) -> Candidates:
        height, width = images.shape[2:]
        rows, columns = int(height * scale), int(width * scale)
        view = images.flip(3) if mirrored else images
        if scale != 1:
            view = functional.interpolate(view.float(), (rows, columns), mode="bilinear").round_().byte()
            right, bottom = (
                (width - columns, height - rows) if self.is_fixed else (-columns % self.stride, -rows % self.stride)
            )
            view = functional.pad(view, (0, right, 0, bottom), value=GREY)
        boxes, scores = self.network(view, min_score, level if len(self.strides) > 1 else None)
        x1, y1, x2, y2 = (boxes * boxes.new_tensor([width / columns, height / rows] * 2)).unbind(-1)
        return Candidates(
            torch.stack([width - x2, y1, width - x1, y2] if mirrored else [x1, y1, x2, y2], dim=-1), scores
        )
