"""Times a short training alone and beside one busy process. Run it on two idle cores.

    python -m benchmarks.busy_neighbour --data ../shared/data

Each time is that of the second epoch of 6 steps. PyTorch's own way of waiting is timed for comparison.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.measure import measure, update_results
from yolov5_lit import hardware

_TRAINING = "model=yolov5n hyp=fast data.image_size=320 trainer.max_epochs=2 hyp.batch_norm_images=0"
_SHORT = "trainer.limit_train_batches=6 trainer.limit_val_batches=1"
_WAYS = {
    "the command line": {},
    "from Python": {"GOMP_SPINCOUNT": "300000"},  # This is OpenMP's default, which only the command line changes.
    "without binding": {"OMP_PROC_BIND": "false"},
    "PyTorch's defaults": {"GOMP_SPINCOUNT": "300000", "OMP_PROC_BIND": "false"},
}


def epoch_seconds(dataset: Path, variables: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = [*_TRAINING.split(), *_SHORT.split(), f"data.path={dataset}", "output_dir=run"]
        measure([sys.executable, "-m", "yolov5_lit", "train", *words], Path(folder), variables)
        return json.loads(Path(folder, "run/run.json").read_bytes())["last_epoch_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", choices=_WAYS)
    options = parser.parse_args()
    dataset, rows = options.data.resolve() / "bccd", []
    for way in [options.only] if options.only else _WAYS:
        alone = epoch_seconds(dataset, _WAYS[way])
        neighbour = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        try:
            beside = epoch_seconds(dataset, _WAYS[way])
        finally:
            neighbour.kill()
            neighbour.wait()
        rows.append({"work": way, "alone_seconds": alone, "beside_seconds": beside, "ratio": beside / alone})
    update_results(rows, "busy_neighbour", hardware.describe(torch.device("cpu")))


if __name__ == "__main__":
    main()
