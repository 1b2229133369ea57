"""Loads torchvision's compiled NMS by itself. Importing all of torchvision would be a third of `predict`'s start-up."""

import importlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


@cache
def nms_kernel() -> Callable[[Tensor, Tensor, float], Tensor]:
    """Gives the very operator that `torchvision.ops.nms` calls."""
    package: Any = find_spec("torchvision")
    for library in Path(package.origin).parent.glob("_C*.so"):
        with suppress(OSError):
            torch.ops.load_library(str(library))
    if not hasattr(torch.ops.torchvision, "nms"):  # The library's name is torchvision's own affair, and may change.
        importlib.import_module("torchvision")
    return torch.ops.torchvision.nms
