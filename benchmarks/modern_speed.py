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
from collections.abc import Iterator, Sequence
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
FAST_EPOCHS = {"bccd": 8, "aquarium": 19}
LONGER_EPOCHS = {"bccd": 24, "aquarium": 25}  # These take well under a quarter of the peer's time.


class Benchmark:
    def __init__(self, peers: Peers, data: Path, runs: Path, seeds: Sequence[int]) -> None:
        self.peers, self.data, self.runs, self.seeds = peers, data, runs, seeds
        self.checkpoint = data.parent / "parity/modern/yolo26n_bccd.pt"
        self.own_short_run = cache(self._own_short_run)
        self.peer_run = cache(lambda name: peers.train_ultralytics(data / name, "yolo26n", SIZE, SHORT_EPOCHS))

    def epoch(self, data: str) -> Rows:
        """A later epoch of the published recipe, with its validation and checkpoint. Such short runs have no mosaic."""
        other, own = self.peer_run(data), self.own_short_run(data)
        yield ratio_row(f"an epoch on {data}", *(np.diff(run.epoch_ends) for run in (own, other)), "s")
        yield ratio_row(f"{SHORT_EPOCHS} epochs on {data}", [own.seconds], [other.seconds], "s")

    def fast(self, data: str) -> Rows:
        yield self.against_full_run("hyp=fast", data, FAST_EPOCHS[data], self.seeds, "hyp=fast")

    def quarter(self, data: str) -> Rows:
        yield self.against_full_run("hyp=fast for longer", data, LONGER_EPOCHS[data], self.seeds[:1], "hyp=fast")

    def full(self, data: str) -> Rows:
        yield self.against_full_run("the published recipe", data, FULL_EPOCHS, self.seeds[:1])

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
        self, work: str, data: str, epochs: int, seeds: Sequence[int], *settings: str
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
        note = ESTIMATED
        if not seconds:
            own, note = self.own_short_run(data, *settings), "both times are estimated from short runs"
            seconds = [own.seconds + np.diff(own.epoch_ends).mean() * (epochs - SHORT_EPOCHS)]
        short = self.peer_run(data)
        estimate = short.seconds + np.diff(short.epoch_ends).min() * (FULL_EPOCHS - SHORT_EPOCHS)
        return ratio_row(f"{work} on {data}", seconds, [estimate] * len(seconds), "s", **figures, note=note)

    def _own_short_run(self, data: str, *settings: str) -> Measurement:
        shutil.rmtree(self.folder(data, SHORT_EPOCHS, 0), ignore_errors=True)
        return self.train(data, SHORT_EPOCHS, 0, *settings)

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
        help="a run that is there already gives its mAP, and its time is estimated",
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        peers = Peers(options.peers.resolve(), Path(scratch))
        benchmark = Benchmark(peers, options.data.resolve(), options.runs.resolve(), options.seeds)
        for name, *datasets in (part.split(":") for part in options.only.split(",")):
            for data in datasets or PEER_MAP:
                for row in getattr(benchmark, name)(data):
                    update_results([row], "modern_speed", hardware.describe(torch.device("cpu")))


if __name__ == "__main__":
    main()
