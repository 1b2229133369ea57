"""Checks what the docs say of `hyp=fast` by whole trainings, and writes `results/fast_recipe.csv`.

    python -m benchmarks.fast_recipe [DATA:MODEL:EPOCHS:VARIANT:SEED ...]

By default it repeats the runs that the results list, one after another on one CPU thread. Only a run's last epoch is
evaluated, in fp32, so that no run gains from picking its best one.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from benchmarks.measure import RESULTS, update_results
from yolov5_lit import hardware, train

VARIANTS = {"fast": [], "whole_matrices": ["hyp.muon_block_rows=null"]}


def train_and_evaluate(work: str, data: Path) -> dict[str, Any]:
    dataset, model, epochs, variant, seed = work.split(":")
    settings = [f"model={model}", "hyp=fast", *VARIANTS[variant], f"seed={seed}", "data.workers=0"]
    settings += [f"trainer.max_epochs={epochs}", f"trainer.check_val_every_n_epoch={epochs}", "trainer.accelerator=cpu"]
    settings += [f"data.path={data / dataset}", "data.image_size=320"]
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        scores = json.loads(train(*settings, f"output_dir={folder}").scores.read_text())
    seconds = round(time.process_time() - start)
    return {"work": work, "map": scores["map"], "map50": scores["map50"], "cpu_seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    hardware.keep_freed_memory()
    for work in options.works or pd.read_csv(RESULTS / "fast_recipe.csv")["work"]:
        row = train_and_evaluate(work, options.data)
        update_results([row], "fast_recipe", f"{hardware.describe(torch.device('cpu'))}, one thread")


if __name__ == "__main__":
    main()
