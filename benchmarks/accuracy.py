"""Trains ours and the reference with the published recipe, scores both alike, and writes `results/accuracy.csv`.

    python -m benchmarks.accuracy --peers PEERS [--runs runs/accuracy] [CASE:PROGRAM:SEED ...]

The last epoch's weights of each program are scored by our `val` in fp32, so neither gains from picking an epoch or from
its own metric. By default it makes the runs that the results list, which takes hours. A run that is in --runs already
is only scored, so give a new folder after a change to the code.
"""

import argparse
import re
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from benchmarks.measure import RESULTS, ours, update_results
from benchmarks.peers import Peers, parser_with_peers
from yolov5_lit import hardware, validate

CASES = {  # dataset, model, image size, epochs
    "bccd": ("bccd", "yolov5n", 320, 100),
    "aquarium": ("aquarium", "yolov5n", 320, 100),
    "bccd-640": ("bccd", "yolov5s", 640, 20),
}
PRECISIONS = {"bf16": "bf16-mixed", "fp32": "32-true"}  # these, and "reference", are the programs
WORK = re.compile(rf"({'|'.join(CASES)}):(reference|{'|'.join(PRECISIONS)}):(\d+)")


def compare(work: str, options: argparse.Namespace) -> dict[str, Any]:
    case, program, seed = work.split(":")
    name, model, size, epochs = CASES[case]
    data, run = options.data.resolve() / name, options.runs.resolve() / work.replace(":", "-")
    history, weights = ("results.csv", "weights/last.pt") if program == "reference" else ("metrics.csv", "last.ckpt")
    common = f"data.path={data}", f"data.image_size={size}", "trainer.accelerator=cpu"
    with tempfile.TemporaryDirectory() as scratch:
        if run.exists():
            print(f"Scoring {run}, which is there already.")
        elif program == "reference":
            peers = Peers(options.peers.resolve(), Path(scratch))
            peers.train_reference(data, model, size, epochs, run, seed=seed)
        else:
            words = [f"model={model}", "hyp=scratch_low", f"seed={seed}", f"trainer.max_epochs={epochs}"]
            words += [f"trainer.precision={PRECISIONS[program]}", "trainer.check_val_every_n_epoch=10"]
            ours(Path(scratch), "train", *common, *words, f"output_dir={run}")
    if not (run / history).exists() or len(pd.read_csv(run / history)) != epochs:
        raise SystemExit(f"{run} has not finished its {epochs} epochs. Resume it, or remove it.")
    scores = validate(f"weights={run / weights}", *common, "trainer.precision=32")
    last_tenth = pd.read_csv(run / history, skipinitialspace=True).tail(epochs // 10)
    losses = {f"{term}_loss": last_tenth[f"train/{term}_loss"].mean() for term in ("box", "obj", "cls")}
    return {"work": work, "map": scores["map"], "map50": scores["map50"], **losses}


def main() -> None:
    parser = parser_with_peers(__doc__)
    parser.add_argument("works", nargs="*", help="such as aquarium:reference:0 or bccd-640:bf16:1")
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"))
    options = parser.parse_args()
    if unknown := [work for work in options.works if not WORK.fullmatch(work)]:
        parser.error(f"{unknown[0]} is not a case ({', '.join(CASES)}), a program (reference, bf16, fp32) and a seed.")
    for work in options.works or pd.read_csv(RESULTS / "accuracy.csv")["work"]:
        update_results([compare(work, options)], "accuracy", hardware.describe(torch.device("cpu")))


if __name__ == "__main__":
    main()
