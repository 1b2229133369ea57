"""Times ours and the peers in turn, on the same data, and writes `results/speed.csv`.

    python -m benchmarks.speed --peers PEERS [--only published,long,fast,loader,val,help] [--repeats 2]

Trainings are whole commands, with start-up, validation, checkpoints and our plots, each from empty caches.
A peer's long run from scratch is a short run, plus its quickest epoch for each further one: its NMS makes early epochs
slow. From COCO weights they stay slow for longer, so those runs are made in full. Its AP is from `BASELINES`.
"""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.convert import write_yolo
from benchmarks.measure import Measurement, ours, ratio_row, update_results
from benchmarks.peers import Peers, call_ours, parser_with_peers
from benchmarks.photos import write_large_dataset
from yolov5_lit import hardware
from yolov5_lit.data.readers import open_dataset

Rows = Iterator[dict[str, Any]]

# COCO's AP that the peers reach at 320 pixels with their defaults: (data, start) to (epochs, AP).
BASELINES = {
    ("bccd", "yolov5n"): (100, 0.513),
    ("aquarium", "yolov5n"): (100, 0.082),
    ("bccd", "yolov5n.pt"): (30, 0.501),
    ("aquarium", "yolov5n.pt"): (30, 0.234),
    ("bccd", "yolo26n"): (30, 0.457),
}
SHORT_RUNS = {("bccd", "yolov5n", 320): 6, ("aquarium", "yolov5n", 320): 4, ("bccd", "yolov5s", 640): 2}  # epochs
SHORT_EPOCHS = 3  # of the run from which a long one is estimated
SEEDS = (2, 3, 4)  # hyp=fast was tuned with 0 and 1
STORED_AP = "the peer's AP is a stored one"
ESTIMATED = "the peer's time is estimated from its short runs, and its AP is a stored one"
FEWEST_EPOCHS = dict(zip(BASELINES, [5, 12, 2, 4, 4], strict=True))  # where the search for hyp=fast's epochs starts


class Benchmark:
    def __init__(self, peers: Path, data: Path, repeats: int, large_repeats: int, scratch: Path) -> None:
        self.peers, self.data, self.repeats, self.scratch = Peers(peers, scratch), data, range(repeats), scratch
        self.large_repeats, self.official = large_repeats, data / "weights/yolov5n.pt"

    def published(self) -> Rows:
        for (data, model, size), epochs in SHORT_RUNS.items():
            runs: dict[str, list[Measurement]] = {"peer": [], "auto": [], "32-true": []}
            for repeat in self.repeats if size == 320 else range(self.large_repeats):
                runs["peer"].append(self.peer_run(data, model, size, epochs))
                for precision in ("auto", "32-true"):
                    settings = "hyp=scratch_low", f"trainer.precision={precision}", f"seed={repeat}"
                    runs[precision].append(self.train(data, model, size, epochs, *settings)[0])
            work = f"{model} at {size} on {data}, {epochs} epochs"
            for name, precision, figure, unit in [
                ("train", "auto", "seconds", "s"),
                ("train in fp32", "32-true", "seconds", "s"),
                ("peak memory", "auto", "peak_mb", "MB"),
            ]:
                own, other = ([getattr(run, figure) for run in runs[each]] for each in (precision, "peer"))
                yield ratio_row(f"{name}: {work}", own, other, unit)

    def long(self, only: str = "") -> Rows:
        """Ours once, against an estimate from before it and one from after it."""
        for data in [only] if only else ["bccd", "aquarium"]:
            epochs, peer_ap = BASELINES[data, "yolov5n"]
            before = self.peer_seconds(data, "yolov5n")
            run, ap = self.train(data, "yolov5n", 320, epochs, "hyp=scratch_low")
            other = [before, self.peer_seconds(data, "yolov5n")]
            work = f"train: yolov5n at 320 on {data}, {epochs} epochs"
            yield ratio_row(work, [run.seconds] * 2, other, "s", our_map=ap, peer_map=peer_ap, note=ESTIMATED)

    def fast(self, only: str = "") -> Rows:
        """The fewest epochs, from `FEWEST_EPOCHS` up, at which the median of three seeds has the peer's AP."""
        for (data, start), (peer_epochs, peer_ap) in BASELINES.items():
            if only and only != f"{data}:{start}":
                continue
            own_start, other = start if start.endswith(".pt") else "yolov5n", self.peer_seconds(data, start)
            for epochs in range(FEWEST_EPOCHS[data, start], peer_epochs):
                runs = [self.train(data, own_start, 320, epochs, "hyp=fast", f"seed={seed}") for seed in SEEDS]
                print(data, start, epochs, [ap for _, ap in runs], flush=True)
                if (ap := statistics.median(ap for _, ap in runs)) >= peer_ap:
                    break
            else:
                raise SystemExit(f"hyp=fast did not reach the AP of {start} on {data}.")
            work = f"hyp=fast to the AP of {start} after {peer_epochs} epochs on {data}"
            figures = {"our_map": ap, "peer_map": peer_ap, "our_epochs": epochs}
            figures["note"] = STORED_AP if start.endswith(".pt") else ESTIMATED
            yield ratio_row(work, [run.seconds for run, _ in runs], [other] * len(runs), "s", **figures)

    def loader(self) -> Rows:
        usual = self.peers.copy_of(self.data / "bccd")
        large = write_large_dataset(usual.parent, self.scratch / "large")
        for name, own, other in [("bccd", usual, usual), ("12-megapixel photos", large, large / "data.yaml")]:
            times = [
                [
                    self.peers.call("loader", other),
                    *(call_ours(self.scratch, "loader", own, cache) for cache in ("true", "false")),
                ]
                for _ in self.repeats
            ]
            peer, cached, uncached = 1000 * np.array(times).T
            yield ratio_row(f"a 640 mosaic on one core: {name}", cached, peer, "ms")
            yield ratio_row(f"a 640 mosaic on one core: {name}, data.cache=false", uncached, peer, "ms")

    def val(self) -> Rows:
        dataset = open_dataset(self.data / "coco_val100")
        dataset.splits["train"] = dataset.splits["val"]  # the reference wants to see one
        copy = write_yolo(dataset, self.scratch / "coco")
        for plots in ("false", "true"):
            times = [
                (
                    call_ours(self.scratch, "val", self.data / "coco_val100", self.official, plots),
                    self.peers.call("val", copy, self.official, plots),
                )
                for _ in self.repeats
            ]
            yield ratio_row(
                f"val on coco_val100, start-up aside{', with plots' * (plots == 'true')}",
                *zip(*times, strict=True),
                "s",
            )

    def help(self) -> Rows:
        times = [
            (ours(self.scratch, "train", "--help"), self.peers.run("yolov5", "train", "--", "--help"))
            for _ in self.repeats
        ]
        yield ratio_row("train --help", *([run.seconds for run in side] for side in zip(*times, strict=True)), "s")

    def train(self, data: str, start: str, size: int, epochs: int, *settings: str) -> tuple[Measurement, float]:
        model = f"weights={self.official}" if start.endswith(".pt") else f"model={start}"
        words = [
            model,
            f"data.path={self.data / data}",
            f"data.image_size={size}",
            f"trainer.max_epochs={epochs}",
            *settings,
        ]
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            run = ours(Path(folder), "train", *words, "trainer.accelerator=cpu", "output_dir=run")
            return run, json.loads(Path(folder, "run/metrics.json").read_text())["map"]

    def peer_run(self, data: str, start: str, size: int, epochs: int) -> Measurement:
        train = self.peers.train_ultralytics if start == "yolo26n" else self.peers.train_reference
        weights: Any = self.official if start.endswith(".pt") else start
        run = train(self.data / data, weights, size, epochs)
        print(data, start, size, run.seconds, run.epoch_ends, flush=True)
        return run

    def peer_seconds(self, data: str, start: str) -> float:
        """From a run that is made now, since a machine's speed drifts."""
        epochs = BASELINES[data, start][0]
        if start.endswith(".pt"):
            return self.peer_run(data, start, 320, epochs).seconds
        run = self.peer_run(data, start, 320, SHORT_EPOCHS)
        return run.seconds + np.diff(run.epoch_ends).min() * (epochs - SHORT_EPOCHS)


def main() -> None:
    parser = parser_with_peers(__doc__)
    parts = "some of %(default)s; or one row, as in fast:bccd:yolov5n or long:aquarium"
    parser.add_argument("--only", default="help,loader,val,published,fast,long", help=parts)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--large-repeats", type=int, default=1, help="for yolov5s at 640")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(
            options.peers.resolve(), options.data.resolve(), options.repeats, options.large_repeats, Path(scratch)
        )
        for part in options.only.split(","):
            name, *which = part.split(":", 1)
            for row in getattr(benchmark, name)(*which):
                update_results([row], "speed", hardware.describe(torch.device("cpu")))


if __name__ == "__main__":
    main()
