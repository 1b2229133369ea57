"""Times whole commands, and writes results."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil

RESULTS = Path(__file__).parent / "results"


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float  # of the command and its children together; shared pages count once
    output: str
    epoch_ends: tuple[float, ...] = ()  # seconds from the start


def measure(
    command: Sequence[object], folder: Path, variables: Mapping[str, str] | None = None, history: Path | None = None
) -> Measurement:
    """`history` is a CSV file to which the command adds a row after each epoch."""
    log, peak, epoch_ends = folder / "last-command.log", 0, []
    with log.open("w") as output:
        start = time.perf_counter()
        process = psutil.Popen(
            list(map(str, command)), cwd=folder, env=os.environ | dict(variables or {}), stdout=output, stderr=output
        )
        for tick in count(1):
            with suppress(psutil.TimeoutExpired):
                code = process.wait(timeout=0.1)
                break
            if history and history.exists() and history.read_text().count("\n") > len(epoch_ends) + 1:
                epoch_ends.append(time.perf_counter() - start)
            if tick % 10 == 0:
                with suppress(psutil.Error):
                    peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
        seconds = time.perf_counter() - start
    if code:
        raise subprocess.CalledProcessError(code, str(command) + log.read_text()[-3000:])
    return Measurement(seconds, peak / 2**20, log.read_text(), tuple(epoch_ends))


def ours(folder: Path, *words: object, history: Path | None = None) -> Measurement:
    """Runs `yolov5-lit`, with its caches inside `folder`, so that a first run pays for filling them."""
    variables = {"YOLOV5_LIT_CACHE": str(folder / "cache")}
    return measure([sys.executable, "-m", "yolov5_lit", *words], folder, variables, history)


def write_results(rows: Sequence[Mapping[str, Any]], name: str) -> pd.DataFrame:
    table = pd.DataFrame(rows).round(4)
    RESULTS.mkdir(exist_ok=True)
    table.to_csv(RESULTS / f"{name}.csv", index=False)
    print(table.to_string(index=False))
    return table


def ratio_row(work: str, own: Sequence[float], other: Sequence[float], unit: str, **more: Any) -> dict[str, Any]:
    """For repeats taken in turn: the medians, and the median, least and greatest of the peer's cost over ours."""
    ratios = np.array(other) / np.array(own)
    row = {
        "work": work,
        "ratio": np.median(ratios),
        "least": ratios.min(),
        "greatest": ratios.max(),
        "repeats": len(ratios),
    }
    row |= {"ours": np.median(own), "peer": np.median(other), "unit": unit, **more}
    print(row, flush=True)
    return row


def update_results(rows: Sequence[Mapping[str, Any]], name: str, hardware: str) -> None:
    """Replaces the rows of the same work, and keeps the others."""
    file = RESULTS / f"{name}.csv"
    stored = pd.read_csv(file).to_dict("records") if file.exists() else []
    rows = [{**row, "hardware": hardware} for row in rows]
    write_results(list({row["work"]: row for row in [*stored, *rows]}.values()), name)
