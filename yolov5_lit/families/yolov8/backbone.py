"""YOLO11's backbone runs as YOLOv5's does, and differs only in the layers that it holds."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.models.backbones import CSPDarknet
from yolov5_lit.structures import FeatureSpec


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
