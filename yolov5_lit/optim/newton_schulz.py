"""The Newton-Schulz iteration, which makes a matrix nearly orthogonal by matrix products alone.

Each round maps X to (aI + bS + cS²)X, with S = XXᵀ. That keeps the singular vectors, and maps each singular value s to
as + bs³ + cs⁵. Five rounds bring any value between 0.002 and 1 to between 0.68 and 1.2.
"""

import torch
from torch import Tensor

from yolov5_lit.hardware import has_bf16

_A, _B, _C = 3.4445, -4.7750, 2.0315  # These are Keller Jordan's coefficients.


def newton_schulz(matrices: Tensor) -> Tensor:
    """Sets the singular values of [n, rows, columns] matrices, which must be at most 1, to about 1."""
    if matrices.shape[1] > matrices.shape[2]:  # The transpose has the same result, and a smaller S.
        return newton_schulz(matrices.mT).mT
    x = matrices.bfloat16() if has_bf16(matrices.device) else matrices
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x.to(matrices.dtype)
