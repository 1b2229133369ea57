"""Times every command and Python entry point on a small and a large input, and writes `results/commands.csv`.

    python -m benchmarks.commands [--only train,val] [--sizes small] [--scale 4]

The inputs are generated. The large one has more and larger images, thousands of classes and more runs. The network is
tiny, so that the times show all that is done around it. A command is timed with its start-up, in a process of its own.
The Python entry points share a process, whose imports are a row of their own, and whose peak memory can only rise.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

_TINY = "model=yolov5n model.width=0.0625 model.depth=0.1 trainer.max_epochs=1 data.image_size=64"
_WEIGHTS = "weights=train/best.safetensors"


class Size(NamedTuple):
    images: int  # A quarter as many again are for validation.
    classes: int
    side: int  # This is the width of a photo or a video frame to predict.
    frames: int
    seeds: int


def sizes(scale: int) -> dict[str, Size]:
    return {"small": Size(16, 3, 320, 4, 1), "large": Size(400 * scale, 2000 * scale, 1920, 30 * scale, 2 * scale)}


def write_inputs(folder: Path, size: Size) -> None:
    """Writes the dataset `set`, the folder `photos` and the video `clip.mp4`."""
    import cv2
    import numpy as np

    random = np.random.default_rng(0)

    def picture(width: int) -> np.ndarray:
        return cv2.resize(random.integers(256, size=(9, 16, 3), dtype=np.uint8), (width, width * 9 // 16))

    for split, count in {"train": size.images, "val": size.images // 4}.items():
        for kind in ("images", "labels"):
            (folder / "set" / kind / split).mkdir(parents=True)
        for number in range(count):
            cv2.imwrite(str(folder / f"set/images/{split}/{number}.jpg"), picture(160))
            boxes = random.uniform([0.3, 0.3, 0.1, 0.1], [0.7, 0.7, 0.5, 0.5], (6, 4)).round(4)
            lines = [" ".join(map(str, [random.integers(size.classes), *box])) for box in boxes]
            (folder / f"set/labels/{split}/{number}.txt").write_text("\n".join(lines))
    names = [f"class {label}" for label in range(size.classes)]
    (folder / "set/data.yaml").write_text(json.dumps({"train": "images/train", "val": "images/val", "names": names}))
    (folder / "photos").mkdir()
    video = cv2.VideoWriter(
        str(folder / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (size.side, size.side * 9 // 16)
    )
    for number in range(size.frames):
        cv2.imwrite(str(folder / f"photos/{number}.jpg"), pixels := picture(size.side))
        video.write(pixels)
    video.release()


def commands(size: Size) -> dict[str, str]:
    """Each writes into the folder of its name. `train` comes first, since the others need its weights."""
    training = f"{_TINY} data.path=set"
    short, seeds = f"{training} trainer.limit_train_batches=2", ",".join(map(str, range(size.seeds)))
    return {
        "train": f"train {training}",
        "misspelt": f"train {training} hyp.lro=0.1",
        "val": f"val {_WEIGHTS} data.path=set",
        "val_predictions": "val predictions=val/predictions.json data.path=set",
        "predict": f"predict {_WEIGHTS} source=photos nms.min_score=0.001 nms.max_boxes=20 save=[drawn,json,yolo]",
        "predict_video": f"predict {_WEIGHTS} source=clip.mp4 nms.min_score=0.001 nms.max_boxes=20",
        "export": f"export {_WEIGHTS} format=onnx",
        "inspect": f"inspect {training}",
        "inspect_model": f"inspect {_WEIGHTS}",
        "convert": "convert data.path=set format=coco",
        "ablate": f"ablate {short} variants=[spp] seeds=[{seeds}]",
        "report": "report runs=[ablate]",
        "tune": f"tune {short} trials={size.seeds}",
    }


def entry_points() -> dict[str, Callable[[], object]]:
    """`train`, `export_model` and `ablate` are their commands without the start-up, and are not timed twice."""
    import yolov5_lit as lit

    file, photos = _WEIGHTS.partition("=")[2], sorted(Path("photos").iterdir())
    return {
        "imports": lambda: [getattr(lit, name) for name in lit.__all__],
        "compose": lambda: lit.compose(*_TINY.split(), "data.path=set"),
        "DetectionDataModule": lambda: lit.DetectionDataModule("set", 64).sample_batch(),
        "load_weights": lambda: lit.load_weights(file).detector(),
        "save_weights": lambda: lit.save_weights(lit.load_weights(file), Path("copy.safetensors")),
        "build_detector, transfer": lambda: lit.transfer(
            weights := lit.load_weights(file), lit.build_detector(weights.spec, weights.names[::-1])
        ),
        "load_from_checkpoint": lambda: lit.DetectionModule.load_from_checkpoint("train/last.ckpt"),
        "Predictor": lambda: lit.Predictor(file)(photos).to_pandas(),
        "validate": lambda: lit.validate(_WEIGHTS, "data.path=set"),
    } | ({"load_study": lambda: lit.load_study("ablate")} if Path("ablate").exists() else {})


def _figures(wall: float, cpu: float, usage: resource.struct_rusage) -> dict[str, float]:
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"wall_seconds": round(wall, 2), "cpu_seconds": round(cpu, 2), "peak_mb": round(megabytes)}


def time_entry_points() -> None:
    """Runs in a process of its own, and writes its rows to `python.json`."""
    rows = {}
    for name, call in entry_points().items():
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        usage = resource.getrusage(resource.RUSAGE_SELF)
        rows[f"Python: {name}"] = _figures(time.perf_counter() - wall, time.process_time() - cpu, usage)
    Path("python.json").write_text(json.dumps(rows))


def time_process(words: list[str], folder: Path, code: int = 0) -> dict[str, float]:
    variables = {"YOLOV5_LIT_CACHE": str(folder / "cache"), "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    with (folder / "log").open("w") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *words], cwd=folder, env=os.environ | variables, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != code:
        raise RuntimeError(f"{words} failed:\n{(folder / 'log').read_text()[-3000:]}")
    return _figures(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage)


def time_all(size: Size, only: set[str], folder: Path) -> Iterator[tuple[str, dict[str, float]]]:
    write_inputs(folder, size)
    needed = {"train"} | {first for name, first in [("report", "ablate"), ("val_predictions", "val")] if name in only}
    for name, line in commands(size).items():
        if not only or name in only | needed:
            words = ["-m", "yolov5_lit", *line.split(), f"output_dir={name}"]
            yield name, time_process(words, folder, code=2 * (name == "misspelt"))
    if not only or "python" in only:
        time_process(["-c", "from benchmarks.commands import time_entry_points; time_entry_points()"], folder)
        yield from json.loads((folder / "python.json").read_text()).items()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help=f"some of python,{','.join(commands(sizes(1)['small']))}")
    parser.add_argument("--sizes", default="small,large")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the large input")
    options = parser.parse_args()
    rows: list[dict[str, Any]] = []
    for size in options.sizes.split(","):
        label = f"large x {options.scale}" if size == "large" and options.scale > 1 else size
        with tempfile.TemporaryDirectory() as folder:
            only = set(filter(None, options.only.split(",")))
            for name, figures in time_all(sizes(options.scale)[size], only, Path(folder)):
                rows.append({"work": f"{name}, {label}", **figures})
                print(rows[-1], flush=True)

    # These come last, because a child's peak memory starts at its parent's.
    import torch

    from benchmarks.measure import update_results
    from yolov5_lit import hardware

    update_results(rows, "commands", hardware.describe(torch.device("cpu")))


if __name__ == "__main__":
    main()
