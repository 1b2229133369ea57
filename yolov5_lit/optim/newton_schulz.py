"""The Newton-Schulz iteration, which makes a matrix nearly orthogonal by matrix products alone.

Each round maps X to (aI + bS + cS²)X, with S = XXᵀ. That keeps the singular vectors, and maps each singular value s to
as + bs³ + cs⁵. Five rounds bring any value between 0.002 and 1 to between 0.68 and 1.2.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from yolov5_lit.hardware import has_bf16

_A, _B, _C = 3.4445, -4.7750, 2.0315  # These are Keller Jordan's coefficients.
# The iteration diverges from singular values above 1.26, and rounding can push one of 1.2 that far.
_SAFETY_MARGIN = 1.1


def newton_schulz(matrices: Tensor) -> Tensor:
    """Sets the singular values of [n, rows, columns] matrices, which must be at most 1, to about 1."""
    if matrices.shape[1] > matrices.shape[2]:  # The transpose has the same result, and a smaller S.
        return newton_schulz(matrices.mT).mT
    x = matrices.bfloat16() if has_bf16(matrices.device) else matrices
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x.to(matrices.dtype)


def newton_schulz_on_grams_(stacks: Sequence[Tensor]) -> None:
    """Sets the singular values of [n, rows, columns] stacks to about 1, in place. All must have equally many rows.

    A round multiplies X by a polynomial of the Gram matrix S, so several rounds can be worked out on S alone, which is
    only [rows, rows], and applied to X as one factor. The Gram matrices of all stacks then form a single batch.

    In bf16 that is safe for two rounds. Rounding gives S small negative eigenvalues, which each round multiplies by 12,
    and a third round would sometimes diverge. So S is formed anew after two.
    """
    counts = [len(stack) for stack in stacks]
    grams = torch.cat([x @ x.mT for x in stacks])
    # The norm of S bounds the singular values more tightly than the norm of X does, which saves the fifth round.
    bounds = grams.float().norm(dim=(1, 2), keepdim=True).clamp(min=1e-14)
    factors = _two_rounds(grams, bounds).split(counts)
    halfway = [factor @ x for factor, x in zip(factors, stacks, strict=True)]

    grams = torch.cat([x @ x.mT for x in halfway])
    factors = _two_rounds(grams, _SAFETY_MARGIN).split(counts)
    for factor, x, result in zip(factors, halfway, stacks, strict=True):
        torch.bmm(factor, x, out=result)


def _two_rounds(grams: Tensor, divisors: Tensor | float) -> Tensor:
    """Returns the [n, rows, rows] factor that takes X to X / sqrt(divisor), and from there through two rounds."""
    scaled = (grams / divisors).to(grams.dtype)
    first = _polynomial(scaled)
    second = _polynomial(first @ scaled @ first)  # The argument is the Gram matrix of `first @ X`.
    return (second @ first * divisors**-0.5).to(grams.dtype)


def _polynomial(grams: Tensor) -> Tensor:
    """Returns aI + bS + cS² for each S."""
    result = torch.baddbmm(grams, grams, grams, beta=_B, alpha=_C)
    result.diagonal(dim1=1, dim2=2).add_(_A)
    return result
