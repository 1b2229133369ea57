"""Compares our yolo26n with that of Ultralytics 8.4, in turns, and writes `results/modern_speed.csv`.

    python -m benchmarks.modern_speed --peers PEERS [--only epoch,fast,quarter,full,predict,export] [--runs runs/modern]

Trainings are whole commands from scratch at 320 pixels, otherwise with each program's defaults. The peer's 100 epochs
are estimated as in `speed.py`, from a short run that is made now, and their mAP is a stored one. Add a dataset to a
part's name to run only that, as in fast:bccd. `predict` and `export` use the
checkpoint of the peer's that the parity tests read, which knows BCCD's classes.
"""

import json
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import Measurement, ours, ratio_row, update_results
from benchmarks.peers import Peers, call_ours, parser_with_peers
from benchmarks.speed import ESTIMATED, SEEDS, SHORT_EPOCHS
from yolov5_lit import export_model, hardware

Rows = Iterator[dict[str, Any]]

SIZE, FULL_EPOCHS = 320, 100
PEER_MAP = {"bccd": 0.537, "aquarium": 0.133}  # These are of one run each; docs/benchmarks.md says how.
FAST_EPOCHS = {"bccd": 8, "aquarium": 18}
LONGER_EPOCHS = {"bccd": 24, "aquarium": 28}  # These take well under a quarter of the peer's time.


class Benchmark:
    def __init__(self, peers: Peers, data: Path, runs: Path) -> None:
        self.peers, self.data, self.runs = peers, data, runs
        self.checkpoint = data.parent / "parity/modern/yolo26n_bccd.pt"
        self.peer_run = cache(lambda name: peers.train_ultralytics(data / name, "yolo26n", SIZE, SHORT_EPOCHS))

    def epoch(self, data: str) -> Rows:
        """A later epoch of the published recipe, with its validation and checkpoint. Such short runs have no mosaic."""
        shutil.rmtree(self.folder(data, SHORT_EPOCHS, 0), ignore_errors=True)
        other, own = self.peer_run(data), self.train(data, SHORT_EPOCHS, 0)
        yield ratio_row(f"an epoch on {data}", *(np.diff(run.epoch_ends) for run in (own, other)), "s")
        yield ratio_row(f"{SHORT_EPOCHS} epochs on {data}", [own.seconds], [other.seconds], "s")

    def fast(self, data: str) -> Rows:
        yield self.against_full_run("hyp=fast", data, FAST_EPOCHS[data], SEEDS, "hyp=fast")

    def quarter(self, data: str) -> Rows:
        yield self.against_full_run("hyp=fast for longer", data, LONGER_EPOCHS[data], SEEDS[:1], "hyp=fast")

    def full(self, data: str) -> Rows:
        yield self.against_full_run("the published recipe", data, FULL_EPOCHS, SEEDS[:1])

    def predict(self, data: str) -> Rows:
        """Both programs open the same checkpoint of the peer's, and go from the image files to their boxes."""
        arguments = self.checkpoint, SIZE, self.peers.copy_of(self.data / data).parent / "images/val"
        times = [
            (call_ours(self.peers.scratch, "predict_modern", *arguments), self.peers.call("predict_modern", *arguments))
            for _ in range(2)
        ]
        for work in times[0][0]:
            own, other = ([1000 * each[work] for each in side] for side in zip(*times, strict=True))
            yield ratio_row(f"Predictor on {data}, {work.partition(', ')[2]}", own, other, "ms")

    def export(self, data: str) -> Rows:
        weights, settings = self.checkpoint, f"data.path={self.data / data}"
        for kind, nms in [("onnx", "greedy"), ("onnx", "none"), ("openvino", "greedy"), ("openvino", "none")]:
            with tempfile.TemporaryDirectory() as folder:
                export_model(
                    f"weights={weights}", settings, f"format={kind}", f"nms.kind={nms}", f"output_dir={folder}"
                )
                report = json.loads(Path(folder, "export.json").read_text())
            note = "the peer is PyTorch"
            yield {
                "work": f"{kind} on {data}, nms.kind={nms}",
                "our_map": report["map_after"],
                "peer_map": report["map_before"],
                "note": note,
            }

    def against_full_run(
        self, work: str, data: str, epochs: int, seeds: tuple[int, ...], *settings: str
    ) -> dict[str, Any]:
        folders = {seed: self.folder(data, epochs, seed) for seed in seeds}
        seconds = [self.train(data, epochs, seed, *settings).seconds for seed in seeds if not folders[seed].exists()]
        maps = [round(json.loads((each / "metrics.json").read_text())["map"], 4) for each in folders.values()]
        figures = {
            "our_map": statistics.median(maps),
            "peer_map": PEER_MAP[data],
            "our_epochs": epochs,
            "by_seed": maps,
        }
        if not seconds:
            return {"work": f"{work} on {data}", **figures}
        short = self.peer_run(data)
        estimate = short.seconds + np.diff(short.epoch_ends).min() * (FULL_EPOCHS - SHORT_EPOCHS)
        return ratio_row(f"{work} on {data}", seconds, [estimate] * len(seconds), "s", **figures, note=ESTIMATED)

    def folder(self, data: str, epochs: int, seed: int) -> Path:
        return self.runs / f"{data}-{epochs}-{seed}"

    def train(self, data: str, epochs: int, seed: int, *settings: str) -> Measurement:
        """Times the command, from empty caches. The run keeps its last epoch."""
        folder = self.folder(data, epochs, seed)
        words = ["model=yolo26n", f"data.path={self.data / data}", f"data.image_size={SIZE}", f"seed={seed}", *settings]
        words += [
            f"trainer.max_epochs={epochs}",
            "score.best_by=last",
            "trainer.accelerator=cpu",
            f"output_dir={folder}",
        ]
        with tempfile.TemporaryDirectory() as scratch:
            return ours(Path(scratch), "train", *words, history=folder / "metrics.csv")


def main() -> None:
    parser = parser_with_peers(__doc__)
    parser.add_argument("--only", default="epoch,fast,quarter,full:bccd,predict:bccd,export:bccd")
    parser.add_argument(
        "--runs",
        type=Path,
        default=Path("runs/modern"),
        help="a run that is there already is not timed, and gives only its mAP",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        peers = Peers(options.peers.resolve(), Path(scratch))
        benchmark = Benchmark(peers, options.data.resolve(), options.runs.resolve())
        for name, *datasets in (part.split(":") for part in options.only.split(",")):
            for data in datasets or PEER_MAP:
                for row in getattr(benchmark, name)(data):
                    update_results([row], "modern_speed", hardware.describe(torch.device("cpu")))


if __name__ == "__main__":
    main()
