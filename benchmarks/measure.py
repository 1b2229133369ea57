"""Times whole commands, and writes results."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import psutil

RESULTS = Path(__file__).parent / "results"


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float  # of the command and its children together; shared pages count once
    output: str


def measure(command: Sequence[object], folder: Path, variables: Mapping[str, str] | None = None) -> Measurement:
    log, peak = folder / "last-command.log", 0
    with log.open("w") as output:
        start = time.perf_counter()
        process = psutil.Popen(
            list(map(str, command)), cwd=folder, env=os.environ | dict(variables or {}), stdout=output, stderr=output
        )
        while True:
            with suppress(psutil.TimeoutExpired):
                code = process.wait(timeout=1)
                break
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
        seconds = time.perf_counter() - start
    if code:
        raise subprocess.CalledProcessError(code, str(command) + log.read_text()[-3000:])
    return Measurement(seconds, peak / 2**20, log.read_text())


def ours(folder: Path, *words: object) -> Measurement:
    """Runs `yolov5-lit`, with its caches inside `folder`, so that a first run pays for filling them."""
    return measure([sys.executable, "-m", "yolov5_lit", *words], folder, {"YOLOV5_LIT_CACHE": str(folder / "cache")})


def write_results(rows: Sequence[Mapping[str, Any]], name: str) -> pd.DataFrame:
    table = pd.DataFrame(rows).round(4)
    RESULTS.mkdir(exist_ok=True)
    table.to_csv(RESULTS / f"{name}.csv", index=False)
    print(table.to_string(index=False))
    return table
