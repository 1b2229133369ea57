"""Checks what the docs say of `hyp=fast` by whole trainings, and writes `results/fast_recipe.csv`.

    python -m benchmarks.fast_recipe [DATA:PIXELS:MODEL:EPOCHS:VARIANT:SEED ...]

By default it repeats the runs that the results list, one after another on one CPU thread. The mAP is that of a run's
last epoch, in fp32, so that no run gains from picking its best one. DATA is a folder in --data, or `rectangles`.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from benchmarks.measure import RESULTS, update_results
from yolov5_lit import hardware, train

VARIANTS = {
    "fast": [],
    "whole_matrices": ["hyp.muon_block_rows=null"],
    "usual_rates": ["hyp.lr0=0.02", "hyp.adamw_lr0=0.005"],  # The recipe lowers these for YOLOv1.
}


def write_rectangles(folder: Path, side: int) -> Path:
    """Writes an easy dataset of one class, in which each image has one bright rectangle on dark noise."""
    random = np.random.default_rng(0)
    for split, count in (("train", 128), ("val", 32)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(count):
            image = random.integers(0, 80, (side, side, 3), dtype=np.uint8)
            width, height = random.integers(side // 4, side * 9 // 16, 2)
            left, top = random.integers(side - width), random.integers(side - height)
            image[top : top + height, left : left + width] = random.integers(160, 256, 3)
            Image.fromarray(image).save(folder / "images" / split / f"{split}{index}.png")
            box = np.array([left + width / 2, top + height / 2, width, height]) / side
            (folder / "labels" / split / f"{split}{index}.txt").write_text(f"0 {' '.join(map(str, box))}\n")
    (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [rectangle]\n")
    return folder


def train_and_evaluate(work: str, data: Path, folder: Path) -> dict[str, Any]:
    dataset, size, model, epochs, variant, seed = work.split(":")
    is_generated = dataset == "rectangles"
    path = write_rectangles(folder / dataset, int(size)) if is_generated else data / dataset
    settings = [f"model={model}", "hyp=fast", *VARIANTS[variant], f"seed={seed}", "score.best_by=last"]
    settings += [f"data.path={path}", f"data.image_size={size}", "data.workers=0", "trainer.accelerator=cpu"]
    settings += [f"trainer.max_epochs={epochs}", f"trainer.check_val_every_n_epoch={3 if is_generated else epochs}"]
    start = time.process_time()
    run = train(*settings, f"output_dir={folder / 'run'}")
    scores, seconds = json.loads(run.scores.read_text()), round(time.process_time() - start)
    row = {"work": work, "map": scores["map"], "map50": scores["map50"], "cpu_seconds": seconds}
    if is_generated:
        curve = [epoch["val/map50"] for epoch in run.read_history() if epoch.get("val/map50") is not None]
        row["map50_every_third_epoch"] = " ".join(f"{value:.2f}" for value in curve)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    hardware.keep_freed_memory()
    for work in options.works or pd.read_csv(RESULTS / "fast_recipe.csv")["work"]:
        with tempfile.TemporaryDirectory() as folder:
            row = train_and_evaluate(work, options.data, Path(folder))
        update_results([row], "fast_recipe", f"{hardware.describe(torch.device('cpu'))}, one thread")


if __name__ == "__main__":
    main()
