"""Whether variants differ from a baseline, given a few seeds of each. `docs/statistics.md` explains the method.

Seeds are blocks: a variant is compared with the baseline seed by seed. The intervals of one study hold together,
so that 95% of studies have no wrong interval at all.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import optimize, special

ALPHA = 0.05
MAX_SEEDS = 1000  # the most that `seeds_needed` considers
_ROUNDING = 1e-12  # a smaller difference is none
_TINY_P_VALUE = 2e-4  # with five seeds, about a tenth of the typical spread
_NOISY_P_VALUE = 0.03
_POOL_SPENDS = 0.6  # of its share of ALPHA; the rest pays for noisy variants that pass for ordinary ones by chance


@dataclass(frozen=True)
class Comparison:
    """One variant against the baseline, over the seeds that both have."""

    pairs: int
    margin: float
    difference: float = np.nan
    half_width: float = np.nan
    spread: str = ""  # where the variance comes from: "pooled", "own", or "none" if every seed agrees exactly
    degrees: float = np.nan  # of freedom of that variance
    critical: float = np.nan  # the half width in standard errors

    @property
    def low(self) -> float:
        return self.difference - self.half_width

    @property
    def high(self) -> float:
        return self.difference + self.half_width

    @property
    def within_margin(self) -> bool:
        return -self.margin <= self.low and self.high <= self.margin

    @property
    def verdict(self) -> str:
        if self.pairs < 2:
            return "no verdict"
        if self.low > _ROUNDING:
            return "better"
        if self.high < -_ROUNDING:
            return "worse"
        return "equivalent" if self.within_margin else "not resolved"

    @property
    def seeds_needed(self) -> int | None:
        """The seeds in all that would give a verdict if difference and spread stayed; None past `MAX_SEEDS`."""
        if self.verdict != "not resolved":
            return None
        seeds = np.arange(self.pairs + 1, MAX_SEEDS + 1)
        tail = special.stdtr(self.degrees, -self.critical)
        critical = -special.stdtrit(self.degrees * (seeds - 1) / (self.pairs - 1), tail)
        half_widths = self.half_width * critical / self.critical * np.sqrt(self.pairs / seeds)
        enough = seeds[half_widths < max(abs(self.difference), self.margin - abs(self.difference))]
        return int(enough[0]) if len(enough) else None


def compare(
    baseline: np.ndarray, variants: Mapping[str, np.ndarray], margin: float, rescored: Collection[str] = ()
) -> dict[str, Comparison]:
    """Each array [S] holds a score for each seed, NaN where that run is missing.

    `rescored` names the variants that use the baseline's own weights, and so have no training noise of their own.
    """
    differences = {name: (scores - baseline)[~np.isnan(scores - baseline)] for name, scores in variants.items()}
    variances = {name: float(values.var(ddof=1)) for name, values in differences.items() if len(values) > 1}
    varying = [name for name, variance in variances.items() if variance > _ROUNDING**2]
    pool = _pool(baseline, variants, {name: variances[name] for name in varying if name not in rescored})
    # Each comparison that can err has an equal share of ALPHA. Those in the pool spend theirs together.
    share = ALPHA / max(len(varying), 1)
    if pool:
        table = np.array([baseline, *(variants[name] for name in pool)])
        squares, pool_degrees = _residual_squares(table)
        pool_alpha = _POOL_SPENDS * share * len(pool)
        pool_critical = dunnett_critical(len(pool), pool_degrees, pool_alpha, _least_correlation(table))

    comparisons = {}
    for name, values in differences.items():
        pairs = len(values)
        if pairs < 2:
            comparisons[name] = Comparison(pairs, margin, float(values[0]) if pairs else np.nan)
            continue
        if name in pool:
            # A few seeds seldom expose a variant that is only twice as noisy, so the larger variance is used.
            spread, variance = "pooled", max(2 * squares / pool_degrees, variances[name])
            degrees, critical = pool_degrees, pool_critical
        else:
            spread, variance = ("own", variances[name]) if name in varying else ("none", 0.0)
            degrees, critical = pairs - 1, float(-special.stdtrit(pairs - 1, share / 2))
        half_width = critical * float(np.sqrt(variance / pairs))
        comparisons[name] = Comparison(pairs, margin, float(values.mean()), half_width, spread, degrees, critical)
    return comparisons


@cache
def dunnett_critical(comparisons: int, degrees: int, alpha: float, correlation: float = 0.5) -> float:
    """The value that the largest |t| of equally correlated comparisons exceeds with probability `alpha`.

    Given the baseline's noise and the estimated spread, the comparisons are independent. Integrating over those two
    on a fixed grid gives the same value every time, which scipy's randomised `dunnett` does not.
    """
    shared, shared_weights = special.roots_hermitenorm(48)
    nodes, spread_weights = special.roots_legendre(128)
    # Cubing puts more nodes at small spreads, where the large values of t come from.
    roots = (nodes + 1) / 2
    spreads = np.sqrt(special.chdtri(degrees, 1 - roots**3) / degrees)[:, None]
    weights = np.outer(spread_weights * roots**2, shared_weights)
    centre, scale = np.sqrt(correlation) * shared, np.sqrt(1 - correlation)

    def excess(critical: float) -> float:
        upper, lower = (centre + critical * spreads) / scale, (centre - critical * spreads) / scale
        return (
            1 - float(np.average((special.ndtr(upper) - special.ndtr(lower)) ** comparisons, weights=weights)) - alpha
        )

    return float(optimize.brentq(excess, 0, 1e6))


def _pool(baseline: np.ndarray, variants: Mapping[str, np.ndarray], variances: dict[str, float]) -> list[str]:
    """Those of the variants in `variances` (of their differences) whose noise is alike."""
    if len(variances) < 2:
        return []
    # The second largest: neither one noisy variant nor many near copies of the baseline move it much.
    typical = sorted(variances.values())[-2]
    degrees = {name: np.count_nonzero(~np.isnan(variants[name] - baseline)) - 1 for name in variances}
    pool = [name for name, n in degrees.items() if special.fdtr(n, n, variances[name] / typical) > _TINY_P_VALUE]
    while len(pool) > 1:
        table = np.array([baseline, *(variants[name] for name in pool)])
        p_values = [_noise_p_value(table, row) for row in range(len(table))]
        noisiest = int(np.argmin(p_values))
        if p_values[noisiest] > _NOISY_P_VALUE / len(table):
            break
        if noisiest == 0:
            return []  # the baseline's noise is in every difference, and pooling would average it away
        del pool[noisiest - 1]
    return pool if len(pool) > 1 else []


def _noise_p_value(table: np.ndarray, row: int) -> float:
    """An F test of whether one row of `table` adds more noise than the others have among themselves."""
    squares, degrees = _residual_squares(table)
    other_squares, other_degrees = _residual_squares(np.delete(table, row, axis=0))
    if other_degrees < 1 or degrees <= other_degrees:
        return 1.0
    ratio = max(squares - other_squares, 0) / (degrees - other_degrees) / max(other_squares / other_degrees, 1e-300)
    return float(special.fdtrc(degrees - other_degrees, other_degrees, ratio))


def _residual_squares(table: np.ndarray) -> tuple[float, int]:
    """What is left of `table` [V, S] after fitting variant + seed: its sum of squares and its degrees of freedom."""
    variants, seeds = np.nonzero(~np.isnan(table))
    design = np.hstack([np.eye(table.shape[0])[variants], np.eye(table.shape[1])[seeds]])
    scores = table[variants, seeds]
    effects, _, rank, _ = np.linalg.lstsq(design, scores, rcond=1e-9)
    return float(np.square(scores - design @ effects).sum()), len(scores) - int(rank)


def _least_correlation(table: np.ndarray) -> float:
    """Two differences correlate by a half if they use the same baseline runs, else less. The least is the safe one."""
    paired = (~np.isnan(table[1:] - table[0])).astype(float)
    common = paired @ paired.T
    return float((common / np.sqrt(np.outer(common.diagonal(), common.diagonal()))).min() / 2)
