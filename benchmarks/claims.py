"""Times three things that are often said of YOLOv5, on this machine's quickest device, in inference at batch 1.

    python -m benchmarks.claims

The two sides of each claim take turns, and the median of the ratios is reported with its quartiles.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.measure import write_results
from yolov5_lit import ModelSpec, build_detector, hardware
from yolov5_lit.models.cost import median_milliseconds

ROUNDS = 15
Work = Callable[[], object]


def pairs(device: torch.device) -> dict[str, tuple[Work, Work]]:
    """For each claim, the old way and the new, with yolov5s at 640 pixels."""

    def model(**changes: str) -> Any:
        return build_detector(ModelSpec(**changes), list(map(str, range(80)))).folded().to(device)

    def maps(*shape: int) -> torch.Tensor:
        return torch.rand(shape, device=device).contiguous(memory_format=torch.channels_last)

    v6, with_spp, with_focus = model(), model(pooling="spp"), model(stem="focus")
    spp, sppf = (each.backbone.stages.p5.pooling for each in (with_spp, v6))
    square, deepest = maps(1, 3, 640, 640), maps(1, 512, 20, 20)
    reduced = sppf.reduce(deepest)
    return {
        "SPPF against SPP: the pooling alone": (partial(spp.pyramid, reduced), partial(sppf.pyramid, reduced)),
        "SPPF against SPP: the block": (partial(spp, deepest), partial(sppf, deepest)),
        "SPPF against SPP: the network": (partial(with_spp, square), partial(v6, square)),
        "6x6 against Focus: the stem": (partial(with_focus.backbone.stem, square), partial(v6.backbone.stem, square)),
        "6x6 against Focus: the network": (partial(with_focus, square), partial(v6, square)),
        "minimal against square letterbox: 16:9": (partial(v6, square), partial(v6, maps(1, 3, 384, 640))),
        "minimal against square letterbox: 4:3": (partial(v6, square), partial(v6, maps(1, 3, 480, 640))),
    }


@torch.inference_mode()
def main() -> None:
    device, rows = hardware.choose_device(), []
    hardware.keep_freed_memory()
    for precision in dict.fromkeys(["32-true", hardware.choose_precision("auto", device)]):
        with hardware.autocast(device, precision):
            for claim, pair in pairs(device).items():
                times = np.array([[median_milliseconds(work, device, 3) for work in pair] for _ in range(ROUNDS)])
                low, ratio, high = np.percentile(times[:, 0] / times[:, 1], [25, 50, 75])
                old, new = np.median(times, axis=0)
                row = {"claim": claim, "precision": precision, "old_ms": old, "new_ms": new, "times_quicker": ratio}
                rows.append(row | {"low": low, "high": high, "hardware": hardware.describe(device)})
    write_results(rows, f"claims_{device.type}")


if __name__ == "__main__":
    main()
