"""The charts of one evaluation: the PR curve, the F1 curve, the confusion matrix and the error types."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from yolov5_lit.evaluation.analysis import Analysis, mean_over_classes
from yolov5_lit.evaluation.error_types import ERROR_TYPES, TOP_DETECTION_TYPES
from yolov5_lit.evaluation.precision import RECALLS
from yolov5_lit.plots.fonts import drawable, font_files
from yolov5_lit.plots.style import BESIDE_AXES, ChartData, chart

_MAX_NAMED_CURVES = 10  # matplotlib has ten colours.
_MAX_ERROR_CLASSES = 15
_MAX_MATRIX_CLASSES = 100
_MAX_TABLE_CLASSES = 2000  # The confusion matrix as CSV grows with the square of this.
_MAX_GREY_CURVES = 200  # More would only make a grey area.
_MAX_NUMBERED_CELLS = 21  # A confusion matrix with more rows than this has no room for the counts.
_ERROR_COLOURS = ("#0072b2", "#e69f00", "#cc79a7", "#56b4e9", "#777777", "#d55e00")
_TOP_DETECTION_COLOURS = ("#009e73", "#e69f00", "#56b4e9", "#0072b2", "#777777")


def draw_analysis(analysis: Analysis, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _draw_pr_curve(analysis, folder / "pr_curve.png")
    _draw_f1_curve(analysis, folder / "f1_curve.png")
    _draw_confusion_matrix(analysis, folder / "confusion_matrix.png")
    _draw_errors(analysis, folder / "errors.png")


def shortened(name: str, limit: int = 28) -> str:
    """Shortens a name for a label. The middle is cut out, because long names tend to differ at their ends."""
    name = drawable(name, font_files())
    return name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}"


def _draw_pr_curve(analysis: Analysis, path: Path) -> None:
    table = analysis.precision_by_recall
    with chart(path, 7.5, 4.5, _curve_data(analysis, "recall", RECALLS, "precision", table)) as figure:
        axes = figure.subplots()
        _draw_class_curves(axes, analysis, RECALLS, table, table.mean(1), "mAP@0.5")
        axes.set(xlabel="recall", ylabel="precision", title="Precision and recall at IoU 0.5")


def _draw_f1_curve(analysis: Analysis, path: Path) -> None:
    curves = analysis.curves
    with chart(path, 7.5, 4.5, _curve_data(analysis, "confidence", curves.thresholds, "f1", curves.f1)) as figure:
        axes = figure.subplots()
        axes.axvline(analysis.confidence, color="black", linestyle=":", linewidth=1)
        _draw_class_curves(axes, analysis, curves.thresholds, curves.f1, curves.f1[:, curves.best], "F1 there")
        title = f"F1 at IoU 0.5, best at confidence {analysis.confidence:.3g}"
        axes.set(xlabel="confidence threshold", ylabel="F1", title=title)


def _curve_data(analysis: Analysis, x_name: str, x: np.ndarray, y_name: str, table: np.ndarray) -> ChartData:
    """Lays out `table` [C, N] over `x` [N], with a column for the mean and one for each class with ground truth."""
    present = np.flatnonzero(analysis.object_counts)
    columns = [x_name, y_name, *(f"{y_name}/{analysis.names[label]}" for label in present)]
    return ChartData(columns, np.column_stack([x, mean_over_classes(table), table[present].T]).tolist())


def _draw_class_curves(
    axes: Axes, analysis: Analysis, x: np.ndarray, table: np.ndarray, values: np.ndarray, legend_title: str
) -> None:
    """Draws a line for each class's row of `table` [C, N], and their mean. The legend shows `values` [C]."""
    axes.set(xlim=(x[0], x[-1]), ylim=(0, 1.02))
    present = np.flatnonzero(analysis.object_counts)
    if not len(present):
        return
    lines = axes.plot(x, mean_over_classes(table), color="black", linewidth=2.2, zorder=3)
    subject = "all classes" if len(present) > 1 else shortened(analysis.names[present[0]])
    labels = [f"{subject}  {values[present].mean():.3f}"]
    if len(present) > _MAX_NAMED_CURVES:
        drawn = present[:: -(-len(present) // _MAX_GREY_CURVES)]
        lines += axes.plot(x, table[drawn].T, color="grey", linewidth=0.6, alpha=0.3)[:1]
        labels.append(f"{'each' if len(drawn) == len(present) else len(drawn)} of {len(present)} classes")
    elif len(present) > 1:
        lines += axes.plot(x, table[present].T, linewidth=1.1)
        labels += [f"{shortened(analysis.names[label])}  {values[label]:.3f}" for label in present]
    axes.legend(lines, labels, title=legend_title, alignment="left", **BESIDE_AXES)


def _draw_confusion_matrix(analysis: Analysis, path: Path) -> None:
    activity = (analysis.confusion.sum(0) + analysis.confusion.sum(1))[:-1]
    occurring = np.argsort(-activity, kind="stable")[: np.count_nonzero(activity)]  # The commonest class is the first.
    shown, counts = _confusion_among(analysis, occurring[:_MAX_MATRIX_CLASSES])
    shares = counts / np.maximum(analysis.confusion.sum(1)[shown, None], 1)
    is_small = len(analysis.names) <= _MAX_TABLE_CLASSES
    data = _confusion_data(analysis, np.arange(len(analysis.names)) if is_small else occurring[:_MAX_TABLE_CLASSES])
    names = [shortened(analysis.names[label]) for label in shown[:-1]]
    numbered = len(shown) <= _MAX_NUMBERED_CELLS
    side = 3.5 + len(shown) * (0.3 if numbered else 0.11)
    with chart(path, side + 1, side, data) as figure:
        axes = figure.subplots()
        picture = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        figure.colorbar(picture, label="share of the row", shrink=0.6)
        font_size = 9 if numbered else 7
        axes.set_xticks(range(len(shown)), [*names, "(not found)"], rotation=90, fontsize=font_size)
        axes.set_yticks(range(len(shown)), [*names, "(background)"], fontsize=font_size)
        title = f"At confidence {analysis.confidence:.3g} and IoU 0.5"
        if len(occurring) > _MAX_MATRIX_CLASSES:
            title += f": the {_MAX_MATRIX_CLASSES} commonest classes"
        axes.set(xlabel="predicted", ylabel="ground truth", title=title)
        axes.grid(not numbered)
        for row, column in np.argwhere(counts) if numbered else ():
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)


def _confusion_among(analysis: Analysis, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns these classes in their order, followed by the background, and their part of the confusion matrix."""
    kept = np.append(np.sort(labels), len(analysis.names))
    return kept, analysis.confusion[kept][:, kept].toarray()


def _confusion_data(analysis: Analysis, labels: np.ndarray) -> ChartData:
    kept, matrix = _confusion_among(analysis, labels)
    names = [analysis.names[label] for label in kept[:-1]]
    rows = zip([*names, "(background)"], matrix.tolist(), strict=True)
    return ChartData(["ground truth", *names, "(not found)"], [[name, *counts] for name, counts in rows])


def _error_data(analysis: Analysis) -> ChartData:
    lost, top, by_size = analysis.lost_ap, analysis.top_detections, analysis.lost_ap_by_size
    bars = [
        ("lost mAP@0.5", "all classes", ERROR_TYPES, mean_over_classes(lost)),
        ("top detections", "all classes", TOP_DETECTION_TYPES, mean_over_classes(top)),
        *(("lost by class", name, ERROR_TYPES, row) for name, row in zip(analysis.names, lost, strict=True)),
        *(("lost by size", size, ERROR_TYPES, mean_over_classes(own)) for size, own in by_size.items()),
    ]
    rows = [(panel, group, *pair) for panel, group, types, values in bars for pair in zip(types, values, strict=True)]
    return ChartData(["panel", "group", "type", "value"], rows)


def _draw_errors(analysis: Analysis, path: Path) -> None:
    present = np.flatnonzero(analysis.object_counts)
    worst = present[np.argsort(-analysis.lost_ap[present].sum(1), kind="stable")][:_MAX_ERROR_CLASSES]
    with chart(path, 10.5, 5.5 + 0.12 * len(worst), _error_data(analysis)) as figure:
        (by_type, top), (by_class, by_size) = figure.subplots(2, 2, height_ratios=[1, 1 + 0.05 * len(worst)])
        _draw_bars(by_type, ERROR_TYPES, mean_over_classes(analysis.lost_ap), _ERROR_COLOURS)
        by_type.set(title="mAP@0.5 lost to each error type", xlabel="gain in mAP@0.5 if that type alone were fixed")
        _draw_bars(top, TOP_DETECTION_TYPES, mean_over_classes(analysis.top_detections), _TOP_DETECTION_COLOURS)
        top.set(title="Each class's top N detections (N ground-truth boxes)", xlabel="share, averaged over classes")
        _draw_stacks(by_class, [shortened(analysis.names[label]) for label in worst], analysis.lost_ap[worst])
        by_class.set_title("By class" + (f": the {len(worst)} that lose most" if len(worst) < len(present) else ""))
        lost_by_size = np.array([mean_over_classes(lost) for lost in analysis.lost_ap_by_size.values()])
        sizes = zip(analysis.lost_ap_by_size, np.isnan(lost_by_size[:, 0]), strict=True)
        _draw_stacks(by_size, [f"{size} (none)" if absent else size for size, absent in sizes], lost_by_size)
        by_size.set_title("By size")


def _draw_bars(axes: Axes, names: tuple[str, ...], values: np.ndarray, colours: tuple[str, ...]) -> None:
    axes.bar_label(axes.barh(names, np.nan_to_num(values), color=colours), fmt="%.3f", padding=3)
    axes.margins(x=0.15)
    _finish_bars(axes)


def _draw_stacks(axes: Axes, names: list[str], lost: np.ndarray) -> None:
    """Draws a bar for each row of `lost` [N, 6], in the colours of the chart of error types."""
    lost = np.nan_to_num(lost)
    for values, ends, colour in zip(lost.T, lost.cumsum(1).T, _ERROR_COLOURS, strict=True):
        axes.barh(range(len(names)), values, left=ends - values, color=colour, height=0.7)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="mAP@0.5 lost, coloured by error type", xlim=(0, 1.05 * lost.sum(1).max(initial=0.01)))
    _finish_bars(axes)


def _finish_bars(axes: Axes) -> None:
    axes.invert_yaxis()
    axes.set_xlim(left=0)
    axes.set_axisbelow(True)
    axes.grid(False, axis="y")
