"""What a model costs: parameters, arithmetic and time."""

import copy
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def count_gflops(model: nn.Module, image_size: int) -> float:
    """Twice the multiply-adds of convolutions and matrix products for one square image, in billions."""
    with FlopCounterMode(display=False) as counter:
        copy.deepcopy(model).eval().to("meta")(torch.empty(1, 3, image_size, image_size, device="meta"))
    return counter.get_total_flops() / 1e9


def median_milliseconds(work: Callable[[], object], device: torch.device, repeats: int = 20) -> float:
    """The median time of `work`, after three calls to warm up."""
    times = []
    for _ in range(3 + repeats):
        start = time.perf_counter()
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[3:])
