"""A backbone turns [B, 3, H, W] images, with values from 0 to 1, into ever smaller and deeper feature maps.

A feature map's stride is the number of image pixels from one of its cells to the next. Level Pn has stride 2**n, so P3
is [B, channels, H / 8, W / 8]. A backbone lists the channels and stride of each output in `features`.
"""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from yolov5_lit.blocks.conv import ModuleFactory
from yolov5_lit.structures import FeatureSpec


class CSPDarknet(nn.Module):
    """YOLOv5's backbone has a stem, and then stages that each halve the height and width and apply a C3 block.

    The last stage ends in spatial pyramid pooling. `channels` has the channels of P1, P2, ..., and `repeats` the number
    of bottlenecks in P2, P3, ... With `pooling_first`, as in YOLOv5's release 5.0, the pooling comes before the last
    block, which then has no shortcuts. "Darknet" in the name is only historical.
    """

    def __init__(
        self,
        channels: Sequence[int],
        repeats: Sequence[int],
        conv: ModuleFactory,
        stem: ModuleFactory,
        block: ModuleFactory,
        pooling: ModuleFactory,
        pooling_first: bool = False,
        self_attention: ModuleFactory = nn.Identity,
    ) -> None:
        super().__init__()
        self.stem = stem(3, channels[0])
        self.stages = nn.ModuleDict()
        self.features = []
        for level, (before, width, count) in enumerate(zip(channels, channels[1:], repeats, strict=False), start=2):
            is_last = level == len(channels)
            stage = OrderedDict(down=conv(before, width, 3, 2))
            stage["block"] = block(width, width, repeats=count, shortcut=not (is_last and pooling_first))
            if is_last:
                stage["pooling"] = pooling(width, width)
                stage.move_to_end("block" if pooling_first else "pooling")
                if not isinstance(attention := self_attention(width), nn.Identity):  # YOLOv5 itself has none.
                    stage["self_attention"] = attention
            self.stages[f"p{level}"] = nn.Sequential(stage)
            self.features.append(FeatureSpec(width, 2**level))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages.values():
            maps.append(stage(maps[-1]))
        return maps[1:]  # These are P2, P3, ...; no neck reads the stem's output.
