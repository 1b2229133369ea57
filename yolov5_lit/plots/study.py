"""The charts of a study. `variants` is the table of `report.csv`; each dataset gets a panel of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from yolov5_lit.evaluation.error_types import ERROR_TYPES
from yolov5_lit.plots.analysis import shortened
from yolov5_lit.plots.style import chart

_VERDICT_COLOURS = {"better": "#009e73", "worse": "#d55e00", "equivalent": "#0072b2", "baseline": "black"}
_UNDECIDED_COLOUR = "#777777"
_MARKERS = "os^Dv"
_CURVE_COLUMNS = 4


def draw_differences(variants: pd.DataFrame, margin: float, path: Path) -> None:
    with _dataset_panels(variants, path, row_height=0.3) as panels:
        for axes, own in panels:
            others = own[own["verdict"] != "baseline"]
            axes.axvspan(-margin, margin, color="#0072b2", alpha=0.08, linewidth=0)
            axes.axvline(0, color="black", linewidth=0.8)
            reach = _reach(others, margin)
            for row, variant in enumerate(others.itertuples()):
                colour = _VERDICT_COLOURS.get(variant.verdict, _UNDECIDED_COLOUR)
                if abs(variant.difference) > reach:
                    axes.plot(
                        np.sign(variant.difference) * reach, row, ">" if variant.difference > 0 else "<", color=colour
                    )
                else:
                    axes.plot([variant.low, variant.high], [row, row], color=colour, linewidth=2)
                    axes.plot(variant.difference, row, "o", color=colour)
                label = (
                    variant.verdict if pd.isna(variant.difference) else f"{variant.difference:+z.3f}  {variant.verdict}"
                )
                axes.text(1.01, row, label, color=colour, va="center", transform=axes.get_yaxis_transform())
            _name_rows(axes, others)
            axes.set_xlabel(f"difference in AP from the baseline, with 95% interval (shaded: ±{margin:g})")


def _reach(variants: pd.DataFrame, margin: float) -> float:
    """How far from the baseline an axis goes. A ruined variant lies beyond, or it would squash all the others."""
    extents = variants[["low", "high", "difference"]].abs().max(axis=1).dropna().clip(lower=margin)
    return 1.2 * extents[extents <= 6 * extents.median()].max() if len(extents) else np.inf


def draw_latency(variants: pd.DataFrame, path: Path) -> None:
    with _dataset_panels(variants, path, row_height=0.2, least_height=4) as panels:
        for axes, own in panels:
            timed = own.dropna(subset=["latency_ms", "map_mean"])
            if timed.empty:
                _say(axes, "no latency was measured")
                continue
            # A legend, because variants of one network lie too close together for labels at the points.
            points, labels, reach = [], [], _reach(timed, 0.01)
            for index, variant in enumerate(timed.itertuples()):
                style: dict[str, Any] = {"color": f"C{index % 10}", "marker": _MARKERS[index // 10 % len(_MARKERS)]}
                if variant.verdict == "baseline":
                    style = {"color": "black", "marker": "*", "markersize": 12}
                    axes.axhline(variant.map_mean, color="black", linewidth=0.6, linestyle=":")
                is_beyond = abs(variant.difference) > reach
                height = np.nan if is_beyond else variant.map_mean
                points.append(axes.errorbar(variant.latency_ms, height, variant.map_std, ls="", lw=1, **style).lines[0])
                remark = f" (off the chart: {variant.map_mean:.3f})" if is_beyond else ""
                labels.append(shortened(variant.variant) + remark)
            axes.legend(points, labels, loc="upper left", bbox_to_anchor=(1.01, 1))
            axes.set(xlabel="latency (ms)", ylabel="AP", xlim=(0, 1.1 * timed["latency_ms"].max()))


def draw_error_types(variants: pd.DataFrame, path: Path) -> None:
    columns = [f"lost_{type_}_change" for type_ in ERROR_TYPES]
    with _dataset_panels(variants, path, row_height=0.3) as panels:
        for axes, own in panels:
            others = own[own["verdict"] != "baseline"].dropna(subset=columns)
            if others.empty:
                _say(axes, "no error analysis to compare")
                continue
            changes = others[columns].to_numpy()
            limit = max(np.abs(changes).max(), 0.01)  # so that rounding noise stays pale
            axes.imshow(changes, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
            for (row, column), change in np.ndenumerate(changes):
                colour = "white" if abs(change) > 0.6 * limit else "black"
                axes.text(column, row, f"{change:+z.3f}", ha="center", va="center", color=colour)
            _name_rows(axes, others)
            axes.set_xticks(range(len(ERROR_TYPES)), ERROR_TYPES)
            axes.set_xlabel("change in the AP50 lost to each error type (red: loses more than the baseline)")
            axes.grid(False)


def draw_learning_curves(variants: pd.DataFrame, curves: pd.DataFrame, path: Path) -> None:
    """A small panel for each variant, with the baseline behind it: many bands in one panel cannot be told apart.

    `curves` has the columns dataset, variant, seed, epoch and map.
    """
    baseline = variants["variant"].iloc[0]
    shown: dict[str, list[str]] = {}
    for dataset, own in curves.groupby("dataset", sort=False):
        shown[dataset] = [name for name in own["variant"].unique() if name != baseline] or [baseline]
    if not shown:
        with chart(path, 8, 1.5) as figure:
            _say(figure.subplots(), "no learning curves were recorded")
        return
    columns = min(max(map(len, shown.values())), _CURVE_COLUMNS)
    rows = [ceil(len(names) / columns) for names in shown.values()]
    heights = [0.7 + 1.9 * count for count in rows]
    with chart(path, 3 + 1.8 * columns, sum(heights)) as figure:
        parts = figure.subfigures(len(shown), squeeze=False, height_ratios=heights)[:, 0]
        for part, count, (dataset, names) in zip(parts, rows, shown.items(), strict=True):
            part.suptitle(f"{shortened(dataset)} (grey: {shortened(baseline)})")
            part.supxlabel("epoch", fontsize="medium")
            part.supylabel("validation AP", fontsize="medium")
            own = curves[curves["dataset"] == dataset]
            grid = part.subplots(count, min(len(names), columns), sharey=True, squeeze=False).ravel()
            for axes, name in zip(grid, names, strict=False):
                _draw_band(axes, own[own["variant"] == baseline], _UNDECIDED_COLOUR)
                if name != baseline:
                    _draw_band(axes, own[own["variant"] == name], "#0072b2")
                axes.set_title(shortened(name), fontsize="medium")
                axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            for axes in grid[len(names) :]:
                axes.set_axis_off()


def _draw_band(axes: Axes, curves: pd.DataFrame, colour: str) -> None:
    if curves.empty:
        return
    band = curves.groupby("epoch")["map"].agg(["min", "mean", "max"])
    axes.fill_between(band.index, band["min"], band["max"], color=colour, alpha=0.25, linewidth=0)
    axes.plot(band.index, band["mean"], color=colour, linewidth=1.3, marker="o" if len(band) == 1 else "")


@contextmanager
def _dataset_panels(
    variants: pd.DataFrame, path: Path, row_height: float, least_height: float = 1.8
) -> Iterator[list[tuple[Axes, pd.DataFrame]]]:
    """A titled panel for each dataset, as tall as its variants need, with that dataset's rows."""
    tables = [own for _, own in variants.groupby("dataset", sort=False)]
    heights = [max(0.7 + row_height * len(own), least_height) for own in tables]
    with chart(path, 8.5, sum(heights)) as figure:
        grid = figure.subplots(len(tables), squeeze=False, height_ratios=heights)[:, 0]
        for axes, own in zip(grid, tables, strict=True):
            axes.set_title(shortened(own["dataset"].iloc[0], 60))
        yield list(zip(grid, tables, strict=True))


def _name_rows(axes: Axes, variants: pd.DataFrame) -> None:
    axes.set_yticks(range(len(variants)), [shortened(name, 40) for name in variants["variant"]])
    axes.set_ylim(max(len(variants), 1) - 0.5, -0.5)


def _say(axes: Axes, message: str) -> None:
    axes.text(0.5, 0.5, message, ha="center", va="center", color=_UNDECIDED_COLOUR, transform=axes.transAxes)
    axes.set_axis_off()
