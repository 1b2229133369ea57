"""Kills a training at seeded random moments, resumes it, and compares the end with an unbroken run's, bit for bit.

    python -m benchmarks.kill_and_resume [--kills 20] [key=value ...]

Every third kill is a SIGKILL that waits for a checkpoint to be half written. The others come at a random time, as
SIGKILL, SIGTERM or Ctrl-C.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.measure import write_results

# SGD with accumulation, so that gradients are pending at an epoch's end; every augmentation; a worker.
SETTINGS = "model=yolov5n hyp=scratch_high hyp.warmup_min_batches=0 hyp.close_mosaic=0.4 data.image_size=96"
SETTINGS += " data.most_images=100 data.workers=1 trainer.max_epochs=5 trainer.accelerator=cpu"
_TRAIN = [sys.executable, "-m", "yolov5_lit", "train"]


def start(settings: Sequence[str], run: Path) -> subprocess.Popen[bytes]:
    """Returns once the run's folder has its config."""
    process = subprocess.Popen(
        [*_TRAIN, *settings, f"output_dir={run}"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),  # background jobs ignore it
    )
    while not (run / "config.yaml").exists():
        if process.poll() is not None:
            raise RuntimeError(f"train {' '.join(settings)} ended with {process.returncode}")
        time.sleep(0.005)
    return process


def unbroken(settings: Sequence[str], run: Path) -> float:
    """The seconds from the run's first file to its last."""
    if start(settings, run).wait():
        raise RuntimeError("The unbroken run failed.")
    return (run / "run.json").stat().st_mtime - (run / "config.yaml").stat().st_mtime


def broken(settings: Sequence[str], run: Path, delay: float, how: signal.Signals, in_write: bool) -> dict[str, Any]:
    process = start(settings, run)
    time.sleep(delay)
    while in_write and process.poll() is None and not any(run.glob(".last.ckpt.*")):
        time.sleep(0.0005)
    process.send_signal(how)
    code = process.wait(timeout=120)
    history = run / "metrics.csv"
    row = {"signal": how.name, "after_seconds": delay, "exit_code": code, "in_write": any(run.glob(".last.ckpt.*"))}
    row["epochs_done"] = len(history.read_text().splitlines()) - 1 if history.exists() else 0
    resumed = subprocess.run([*_TRAIN, f"resume={run}"], capture_output=True, text=True, timeout=600)
    if resumed.returncode:
        raise RuntimeError(resumed.stdout + resumed.stderr)
    return row


def are_identical(first: Path, second: Path) -> bool:
    """The last weights and their average, the best weights, and every figure."""
    one, other = (torch.load(run / "last.ckpt", weights_only=True)["state_dict"] for run in (first, second))
    files = ("best.safetensors", "metrics.csv", "metrics.json")
    same_files = all((first / name).read_bytes() == (second / name).read_bytes() for name in files)
    return same_files and one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("settings", nargs="*")
    options = parser.parse_args()
    settings, dice, rows = [*SETTINGS.split(), *options.settings], random.Random(0), []
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(scratch, "unbroken")
        seconds = unbroken(settings, whole)
        for number in range(options.kills):
            run, in_write = Path(scratch, str(number)), number % 3 == 0
            how = signal.SIGKILL if in_write else dice.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
            row = broken(settings, run, dice.uniform(0, seconds * (0.6 if in_write else 0.9)), how, in_write)
            rows.append(row | {"identical": are_identical(whole, run)})
    write_results(rows, "kill_and_resume")
    sys.exit(not all(row["identical"] for row in rows))


if __name__ == "__main__":
    main()
