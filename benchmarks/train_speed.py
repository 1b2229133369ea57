"""Times our whole `train` command against the reference's, in turn, on the published recipe from scratch.

    python -m benchmarks.train_speed --peers PEERS --data ../shared/data/bccd

Start-up, validation, checkpoints and (for us) plots are included, and every run starts with empty caches. Both sets of
best weights are then scored by our `val`, in fp32.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.measure import ours, write_results
from benchmarks.peers import Peers
from yolov5_lit import hardware


def compare(options: argparse.Namespace, seed: int, scratch: Path) -> dict[str, Any]:
    data = options.data.resolve()
    settings = [f"data.path={data}", f"data.image_size={options.image_size}", "data.batch_size=16"]
    recipe = [f"model={options.model}", "hyp=scratch_low", f"trainer.max_epochs={options.epochs}", f"seed={seed}"]
    own = ours(scratch, "train", *settings, *recipe, f"trainer.precision={options.precision}", "output_dir=ours")
    print(own.output, flush=True)
    peers = Peers(options.peers.resolve(), scratch)
    other = peers.train_reference(data, options.model, options.image_size, options.epochs, scratch / "reference")

    row = {"data": data.name, "model": options.model, "image_size": options.image_size, "epochs": options.epochs}
    row |= {"seed": seed, "precision": hardware.choose_precision(options.precision, torch.device("cpu"))}
    row["times_quicker"] = other.seconds / own.seconds
    for name, measured, weights in [("ours", own, "best.safetensors"), ("reference", other, "weights/best.pt")]:
        ours(
            scratch,
            "val",
            f"weights={name}/{weights}",
            *settings,
            "trainer.precision=32-true",
            f"output_dir={name}-val",
        )
        scores = json.loads((scratch / f"{name}-val/metrics.json").read_text())
        figures = {
            "seconds": measured.seconds,
            "peak_mb": measured.peak_mb,
            "map": scores["map"],
            "map50": scores["map50"],
        }
        row |= {f"{name}_{key}": value for key, value in figures.items()}
    return row | {"hardware": hardware.describe(torch.device("cpu"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, required=True, help="the peers' environment; see benchmarks/peers.py")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="yolov5n")
    parser.add_argument("--image-size", type=int, default=320)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--name", default="train_speed", help="of the CSV file")
    options = parser.parse_args()
    rows = []
    for seed in range(options.repeats):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(compare(options, seed, Path(scratch)))
    write_results(rows, options.name)


if __name__ == "__main__":
    main()
