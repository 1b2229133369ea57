"""Draws a run's learning curves."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from matplotlib.ticker import MaxNLocator

from yolov5_lit.plots.style import METRIC_NAMES, ChartData, chart


def draw_curves(history: Sequence[Mapping[str, float]], best_epoch: int, path: Path) -> None:
    """Draws a panel for each metric and loss term. `history` has the rows of `metrics.csv`."""
    columns = sorted({name for row in history for name in row})
    terms = [name.removeprefix("train/") for name in columns if fnmatch(name, "train/*_loss")]
    panels = {"mAP (dotted: best epoch)": ["val/map", "val/map50", "val/map75"]}
    panels |= {term.replace("_", " "): [f"*/{term}"] for term in terms}
    panels |= {
        "mAP@0.5:0.95 by size": ["val/map_*"],
        "learning rate": ["train/lr"],
        "gradient norm, before clipping": ["train/gradient_norm"],
        "positive samples in a batch": ["train/*match*"],
    }
    lines = {
        title: [name for name in columns if any(fnmatch(name, pattern) for pattern in patterns)]
        for title, patterns in panels.items()
    }
    drawn = ["epoch", *(name for names in lines.values() for name in names)]
    data = ChartData(drawn, [[row.get(name) for name in drawn] for row in history])
    rows = -(-len(panels) // 4)
    with chart(path, 12, 2.8 * rows, data) as figure:
        # Every run draws this, and fixed margins take half the time of working out a layout.
        figure.set_layout_engine(None)
        figure.subplots_adjust(0.055, 0.17 / rows, 0.99, 1 - 0.11 / rows, wspace=0.28, hspace=0.42)
        for position, (title, names) in enumerate(lines.items(), start=1):
            axes = figure.add_subplot(rows, 4, position, xlabel="epoch")
            # With fixed places for its texts, matplotlib need not measure every tick label to find them.
            axes.set_title(title, y=1)
            axes.xaxis.set_label_coords(0.5, -0.13)
            axes.yaxis.set_label_coords(0, 0.5)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            axes.locator_params(axis="y", nbins=5)
            for name in names:
                points = [(row["epoch"], row[name]) for row in history if name in row]
                marker = "." if len(points) < 30 else None
                axes.plot(
                    *zip(*points, strict=True), label=METRIC_NAMES.get(name.removeprefix("val/"), name), marker=marker
                )
            if len(axes.lines) > 1:
                axes.legend(fontsize=7)
        figure.axes[0].axvline(best_epoch, color="grey", linestyle=":")
