"""Timings that leave start-up aside, run in ours or in the peers' environment: PROGRAM TASK ARGUMENTS...

Each prints seconds as JSON on its last line. The reference is only called, through its public functions.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

SIZE = 640
RECIPE = {
    **{"mosaic": 1.0, "mixup": 0.0, "copy_paste": 0.0, "degrees": 0.0, "translate": 0.1, "scale": 0.5, "shear": 0.0},
    **{"perspective": 0.0, "hsv_h": 0.015, "hsv_s": 0.7, "hsv_v": 0.4, "fliplr": 0.5, "flipud": 0.0},
}


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median, after one call to warm up and to fill caches."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def loader(is_ours: bool, data: str, cache: str = "true") -> float:
    """For one mosaic, on one core."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if is_ours:
        from yolov5_lit import DetectionDataModule, hardware

        hardware.keep_freed_memory()  # as the command line does
        batches, sampler = DetectionDataModule(data, SIZE)._training_source(cache == "true", 16, epochs=1)
        return seconds(lambda: [batches[request] and None for request in sampler]) / sampler.images

    from yolov5.utils.dataloaders import create_dataloader

    images = str(Path(data).parent / "images/train")
    batches, dataset = create_dataloader(images, SIZE, 16, 32, hyp=RECIPE, augment=True, workers=0)
    return seconds(lambda: [None for _ in batches]) / len(dataset)


def val(is_ours: bool, data: str, weights: str, plots: str) -> float:
    """From the files to the score."""
    with tempfile.TemporaryDirectory() as folder:
        if is_ours:
            from yolov5_lit import hardware, validate

            hardware.keep_freed_memory()
            words = f"weights={weights}", f"data.path={data}", "trainer.accelerator=cpu"
            return seconds(
                lambda: validate(*words, *[f"output_dir={tempfile.mkdtemp(dir=folder)}"] * (plots == "true"))
            )

        from yolov5.val import run

        return seconds(lambda: run(data, weights, imgsz=SIZE, device="cpu", plots=plots == "true", project=folder))


def predict(is_ours: bool, weights: str, device: str, *folders: str) -> dict[str, float]:
    """For one image, from its file to its boxes: each folder's images one at a time, and sixteen in a call."""
    if not is_ours and not weights.endswith(".pt"):
        return {f"{Path(folder).name}, batch 1": reference_export(weights, folder) for folder in folders}
    model: Any
    if is_ours:
        from yolov5_lit import Predictor

        model = Predictor(weights, device=device)
    else:
        import yolov5

        model = yolov5.load(weights, device=device.replace("cuda", "cuda:0"))
    return seconds_an_image(model, folders)


def predict_modern(is_ours: bool, weights: str, size: str, folder: str) -> dict[str, float]:
    """As `predict`, on a CPU, for a checkpoint of the `ultralytics` package."""
    if is_ours:
        from yolov5_lit import Predictor

        return seconds_an_image(Predictor(weights, int(size), device="cpu"), [folder])

    from ultralytics import YOLO

    return seconds_an_image(partial(YOLO(weights), imgsz=int(size), device="cpu", verbose=False), [folder])


def seconds_an_image(model: Callable[[Any], object], folders: Sequence[str]) -> dict[str, float]:
    times = {}
    for folder in folders:
        files = sorted(map(str, Path(folder).iterdir()))
        for batch in (1, 16):
            calls = files if batch == 1 else [files[start : start + batch] for start in range(0, len(files), batch)]
            times[f"{Path(folder).name}, batch {batch}"] = seconds(lambda calls=calls: [*map(model, calls)]) / len(
                files
            )
    return times


def reference_export(weights: str, folder: str) -> float:
    """Its `model(image)` cannot feed a fixed shape, so this is its `detect` on a folder, less that on one image."""
    from yolov5.detect import run

    files = sorted(Path(folder).iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"weights": weights, "imgsz": SIZE, "device": "cpu", "nosave": True, "project": scratch}
        one, whole = (seconds(lambda source=source: run(source=source, **settings)) for source in (files[0], folder))
    return (whole - one) / (len(files) - 1)


if __name__ == "__main__":
    program, task, *arguments = sys.argv[1:]
    tasks = {"loader": loader, "val": val, "predict": predict, "predict_modern": predict_modern}
    result = tasks[task](program == "ours", *arguments)
    print(f"\n{json.dumps(result)}", flush=True)
