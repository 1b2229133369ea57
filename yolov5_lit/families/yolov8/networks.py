"""YOLOv8's neck and YOLO11's backbone. Each runs as YOLOv5's does, and differs only in the layers that it holds."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial

from torch import nn

from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.errors import require_choice
from yolov5_lit.models.backbones import CSPDarknet
from yolov5_lit.models.heads import level_name
from yolov5_lit.models.necks import PAN, Fusion
from yolov5_lit.structures import FeatureSpec


class DirectPAN(PAN):
    """This PAN upsamples its feature maps directly, where YOLOv5's first halves their channels."""

    def __init__(
        self,
        inputs: Sequence[FeatureSpec],
        channels: Sequence[int],
        conv: ModuleFactory,
        block: ModuleFactory,
        fusion: str = "concat",
        bottom_up: bool = True,
    ) -> None:
        nn.Module.__init__(self)
        require_choice("model.neck.fusion", fusion, ["concat", "add"])
        join = partial(Fusion, add=fusion == "add", conv=conv)
        self.levels = [level_name(feature.stride) for feature in inputs]
        self.reduce, self.upsample, self.top_down, self.down, self.bottom_up = (nn.ModuleDict() for _ in range(5))
        top_down = [*channels[:-1], inputs[-1].channels]  # These are the levels' channels after the top-down path.
        for index, (fine, coarse) in enumerate(zip(self.levels, self.levels[1:], strict=False)):
            width, coarse_width = top_down[index : index + 2]
            self.reduce[coarse], self.upsample[coarse] = nn.Identity(), nn.Upsample(scale_factor=2)
            self.top_down[fine] = join(coarse_width, inputs[index].channels, width, block=block)
            if bottom_up:
                placed = partial(block, place="last") if coarse == self.levels[-1] else block
                self.down[fine] = conv(width, width, 3, 2)
                self.bottom_up[coarse] = join(width, coarse_width, channels[index + 1], block=placed)
        widths = channels if bottom_up else top_down
        self.features = [FeatureSpec(width, feature.stride) for width, feature in zip(widths, inputs, strict=True)]


class YOLO11Backbone(CSPDarknet):
    """In this backbone the blocks of P2 and P3 already widen to the next level's channels."""

    def __init__(
        self,
        channels: Sequence[int],
        repeats: Sequence[int],
        conv: ModuleFactory,
        stem: ModuleFactory,
        block: ModuleFactory,
        pooling: ModuleFactory,
        self_attention: ModuleFactory,
    ) -> None:
        nn.Module.__init__(self)
        self.stem, self.stages, self.features = stem(3, channels[0]), nn.ModuleDict(), []
        before = channels[0]
        for level, (width, count) in enumerate(zip(channels[1:], repeats, strict=True), start=2):
            is_fine = level <= 3 and level < len(channels)
            after = channels[level] if is_fine else width
            stage = OrderedDict(down=conv(before, width, 3, 2))
            stage["block"] = block(width, after, repeats=count, shortcut=True, place="fine" if is_fine else "coarse")
            if level == len(channels):
                stage |= {"pooling": pooling(after, after), "self_attention": self_attention(after)}
            self.stages[f"p{level}"], before = nn.Sequential(stage), after
            self.features.append(FeatureSpec(after, 2**level))
