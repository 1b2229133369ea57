"""Writes a study's report: the same tables as HTML, Markdown, LaTeX and CSV, and its plots."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from yolov5_lit.files import write_text
from yolov5_lit.plots.study import draw_differences, draw_error_types, draw_latency, draw_learning_curves
from yolov5_lit.studies.escaping import csv_text, latex_text, markdown_text
from yolov5_lit.studies.results import RunResult
from yolov5_lit.studies.statistics import MAX_SEEDS
from yolov5_lit.studies.tables import curve_table, run_table, variant_table

MARGIN = 0.01  # a difference in AP that is too small to matter
_NOTHING_LEARNT = 0.02  # AP
_HEADINGS = (
    *("variant", "seeds", "AP", "difference", "95% interval", "verdict"),
    *("parameters", "GFLOPs", "latency", "training"),
)
_PLOT_CAPTIONS = {
    "differences.png": "Each variant's difference in AP from the baseline, with its 95% interval.",
    "learning_curves.png": "Validation AP by epoch: the mean over seeds, in a band from the lowest to the highest.",
    "latency.png": "AP, with one standard deviation over seeds, against latency.",
    "error_types.png": "How much more (red) or less (blue) AP50 each variant loses to each type of error than the "
    "baseline. These are means over seeds, without a test.",
}
_ABSENT = "–"


class _Row(NamedTuple):
    verdict: str
    cells: tuple[str, ...]  # under `_HEADINGS`


class _Section(NamedTuple):
    """One dataset's part of the report, as unescaped text."""

    dataset: str
    compared_on: str
    rows: list[_Row]
    notes: list[str]


def write_report(
    results: Sequence[RunResult],
    folder: Path,
    baseline: str = "baseline",
    margin: float = MARGIN,
    title: str = "Ablation study",
) -> pd.DataFrame:
    """Returns the table in `report.csv`. A difference in AP within `margin` either way counts as equivalent."""
    runs = run_table(results)
    variants = variant_table(runs, baseline, margin)
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / "runs.csv", csv_text(runs))
    write_text(folder / "report.csv", csv_text(variants))

    draw_differences(variants, margin, folder / "differences.png")
    draw_learning_curves(variants, curve_table(results), folder / "learning_curves.png")
    draw_latency(variants, folder / "latency.png")
    draw_error_types(variants, folder / "error_types.png")

    content = {
        "title": title,
        "method": _method(baseline, margin),
        "headings": _HEADINGS,
        "sections": [
            _section(str(dataset), own, runs[runs["dataset"] == dataset])
            for dataset, own in variants.groupby("dataset", sort=False)
        ],
        "plots": _PLOT_CAPTIONS,
        "encoded": {name: base64.b64encode((folder / name).read_bytes()).decode() for name in _PLOT_CAPTIONS},
    }
    # Every value goes through the format's escape, so that a template cannot forget it.
    formats: dict[str, dict[str, Any]] = {
        "report.html": {"autoescape": True},
        "report.md": {"finalize": markdown_text},
        "report.tex": {"finalize": latex_text},
    }
    loader = jinja2.PackageLoader("yolov5_lit.studies")
    for name, escaping in formats.items():
        templates = jinja2.Environment(
            loader=loader, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined, **escaping
        )
        write_text(folder / name, templates.get_template(f"{name}.jinja").render(content))
    return variants


def _method(baseline: str, margin: float) -> str:
    return (
        f"AP is COCO's, as mean ± standard deviation over seeds. Differences are from '{baseline}', seed by seed. "
        "A dataset's 95% intervals hold for all its variants together. A variant is better or worse if its interval "
        f"excludes zero, and otherwise equivalent if the interval lies within ±{margin:g}."
    )


def _section(dataset: str, variants: pd.DataFrame, runs: pd.DataFrame) -> _Section:
    protocols = _protocols(runs)
    rows = [_Row(variant.verdict, _cells(variant)) for variant in variants.itertuples()]
    return _Section(dataset, "; ".join(protocols), rows, cautions(variants, runs))


def _protocols(runs: pd.DataFrame) -> list[str]:
    return [phrase for phrase in runs["compared_on"].dropna().unique() if phrase]


def cautions(variants: pd.DataFrame, runs: pd.DataFrame) -> list[str]:
    """What a reader of one dataset's table must know."""
    notes = []
    if len(_protocols(runs)) > 1:
        notes.append("The runs were not all scored the same way, so the differences may mislead. See runs.csv.")
    for (variant, status), own in runs[runs["status"] != "finished"].groupby(["variant", "status"], sort=False):
        seeds = ", ".join(map(str, own["seed"]))
        notes.append(f"{str(status).capitalize()}: {variant}, seed{'s' if len(own) > 1 else ''} {seeds}.")
    if variants["map_mean"].max() < _NOTHING_LEARNT:
        notes.append("No run has learnt to detect, so the verdicts say nothing of the variants. Train for longer.")
    spreads = variants["spread"]
    if (spreads == "own").any():
        names = ", ".join(variants["variant"][spreads == "own"])
        notes.append(f"Judged on their own spread, not a pooled one: {names}.")
    if (identical := (spreads == "none") & (variants["difference"] == 0)).any():
        names = ", ".join(variants["variant"][identical])
        notes.append(f"Exactly the baseline's score in every seed, so they may have changed nothing at all: {names}.")
    if (constant := (spreads == "none") & ~identical).any():
        notes.append(f"The same difference in every seed: {', '.join(variants['variant'][constant])}.")
    return notes


def _cells(variant: Any) -> tuple[str, ...]:
    planned = variant.seeds + variant.failed + variant.missing
    spread = "" if pd.isna(variant.map_std) else f" ± {variant.map_std:.4f}"
    return (
        variant.variant,
        f"{variant.seeds} of {planned}" if variant.seeds < planned else str(variant.seeds),
        _number(variant.map_mean, "{:.4f}") + spread,
        _signed(variant.difference),
        _ABSENT if pd.isna(variant.low) else f"{_signed(variant.low)} to {_signed(variant.high)}",
        _verdict(variant),
        _number(variant.parameters / 1e6, "{:.2f} M"),
        _number(variant.gflops, "{:.2f}"),
        _number(variant.latency_ms, "{:.1f} ms"),
        _duration(variant.train_seconds),
    )


def _verdict(variant: Any) -> str:
    if variant.verdict == "not resolved":
        needed = f"over {MAX_SEEDS}" if pd.isna(variant.seeds_needed) else f"about {variant.seeds_needed}"
        return f"not resolved (needs {needed} seeds)"
    if variant.verdict == "no verdict":
        reason = "one seed" if variant.pairs else "no seed shared with the baseline" if variant.seeds else "no score"
        return f"no verdict ({reason})"
    if variant.verdict in ("better", "worse") and variant.within_margin:
        return f"{variant.verdict} (within the margin)"
    return variant.verdict


def _number(value: float, pattern: str) -> str:
    return _ABSENT if pd.isna(value) else pattern.format(value)


def _signed(value: float) -> str:
    return _number(value, "{:+z.4f}").replace("-", "−")


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else _number(seconds, "{:.0f} s")
