"""A run's learning curves."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from matplotlib.ticker import MaxNLocator

from yolov5_lit.plots.style import chart


def draw_curves(history: Sequence[Mapping[str, float]], best_epoch: int, path: Path) -> None:
    """`history` has the rows of `metrics.csv`."""
    columns = sorted({name for row in history for name in row})
    terms = [name.removeprefix("train/") for name in columns if fnmatch(name, "train/*_loss")]
    panels = {"AP (dotted: best epoch)": ["val/map", "val/map50", "val/map75"]}
    panels |= {term.replace("_", " "): [f"*/{term}"] for term in terms}
    panels |= {
        "AP by size": ["val/map_*"],
        "learning rate": ["train/lr"],
        "gradient norm, before clipping": ["train/gradient_norm"],
        "pairs in a batch": ["train/*match*"],
    }
    rows = -(-len(panels) // 4)
    with chart(path, 12, 2.8 * rows) as figure:
        for position, (title, patterns) in enumerate(panels.items(), start=1):
            axes = figure.add_subplot(rows, 4, position, title=title, xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            for name in (name for name in columns if any(fnmatch(name, pattern) for pattern in patterns)):
                points = [(row["epoch"], row[name]) for row in history if name in row]
                axes.plot(*zip(*points, strict=True), label=name, marker="." if len(points) < 30 else None)
            if len(axes.lines) > 1:
                axes.legend(fontsize=7)
        figure.axes[0].axvline(best_epoch, color="grey", linestyle=":")
