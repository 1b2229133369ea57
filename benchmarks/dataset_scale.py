"""Time and memory of opening generated datasets of COCO's size and of ten times that (Linux).

    python -m benchmarks.dataset_scale --scales 1 10

The images are tiny, so this measures the readers and not the JPEG decoder. Scale 10 needs about 10 GB of disk.
"""

import argparse
import csv
import io
import json
import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from yolov5_lit.data.dataset import Dataset
from yolov5_lit.data.readers import open_dataset

COCO_IMAGES, COCO_BOXES, CLASSES = 118_000, 860_000, 80
VAL_FRACTION = 0.04
SIDE = 32


def generate(folder: Path, scale: float) -> None:
    """One set of images, labelled twice: yolo.yaml with labels/, and coco/ with annotations/."""
    random = np.random.default_rng(0)
    names = [f"class{index}" for index in range(CLASSES)]
    for split, share in [("train", 1 - VAL_FRACTION), ("val", VAL_FRACTION)]:
        images, boxes = (round(count * scale * share) for count in (COCO_IMAGES, COCO_BOXES))
        owners = np.sort(random.integers(images, size=boxes))
        labels = random.integers(CLASSES, size=boxes)
        xywh = np.hstack([random.uniform(0, SIDE / 2, (boxes, 2)), random.uniform(1, SIDE / 2, (boxes, 2))]).round(2)
        _write_images(folder / "images" / split, images)
        _write_labels(folder / "labels" / split, images, owners, labels, xywh)
        _write_json(folder / "coco" / "annotations" / f"instances_{split}.json", images, owners, labels, xywh, names)
        (folder / "coco" / split).symlink_to(folder / "images" / split)
    (folder / "yolo.yaml").write_text(f"train: images/train\nval: images/val\nnames: {names}\n")


def _write_images(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    jpeg = io.BytesIO()
    Image.new("RGB", (SIDE, SIDE), "grey").save(jpeg, "JPEG")
    for index in range(count):
        # Decoders ignore what follows the end marker, which makes each file distinct at no cost.
        (folder / f"{index:012d}.jpg").write_bytes(jpeg.getvalue() + f"{folder.name}{index}".encode())


def _write_labels(folder: Path, images: int, owners: np.ndarray, labels: np.ndarray, xywh: np.ndarray) -> None:
    folder.mkdir(parents=True)
    rows = np.column_stack([labels, (xywh[:, :2] + xywh[:, 2:] / 2) / SIDE, xywh[:, 2:] / SIDE])
    for index, own in enumerate(np.split(rows, np.searchsorted(owners, np.arange(1, images)))):
        text = "".join("{:g} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in own.tolist())
        (folder / f"{index:012d}.txt").write_text(text)


def _write_json(
    file: Path, images: int, owners: np.ndarray, labels: np.ndarray, xywh: np.ndarray, names: list[str]
) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    entries = [
        {"id": index, "file_name": f"{index:012d}.jpg", "width": SIDE, "height": SIDE} for index in range(images)
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(names)]
    with file.open("w") as output:
        output.write(f'{{"images": {json.dumps(entries)}, "categories": {json.dumps(categories)}, "annotations": [')
        for row, (owner, label, box) in enumerate(zip(owners, labels, xywh, strict=True)):
            fields = f'"id": {row}, "image_id": {owner}, "category_id": {label}, "bbox": {box.tolist()}, "iscrowd": 0'
            output.write(f"{',' if row else ''}{{{fields}}}")
        output.write("]}")


def measure_opening(path: Path, with_worker: bool) -> dict[str, float]:
    start = time.perf_counter()
    dataset = open_dataset(path)
    seconds = time.perf_counter() - start
    # Unlike getrusage's figure, this one is not inherited from the process that generated the data.
    peak_kb = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return {
        "images": sum(map(len, dataset.splits.values())),
        "boxes": sum(len(split.objects.image) for split in dataset.splits.values()),
        "seconds": round(seconds, 2),
        "peak_mb": round(peak_kb * 1024 / 1e6),
        "worker_mb": _worker_megabytes(dataset) if with_worker else 0,
    }


def _worker_megabytes(dataset: Dataset) -> float:
    """The memory that a forked process has to itself after it has read every sample's path and objects."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        for split in dataset.splits.values():
            for index in range(len(split)):
                rows = split.trainable_objects(index)
                _ = split.path(index), split.objects.boxes[rows], split.objects.labels[rows]
                _ = [split.objects.polygons[row] for row in rows]
        sender.send(psutil.Process().memory_full_info().uss)

    worker = context.Process(target=work)
    worker.start()
    sender.close()
    private_bytes = receiver.recv()
    worker.join()
    return round(private_bytes / 1e6, 1)


def _in_fresh_process(path: Path, with_worker: bool) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_opening, path, with_worker).result()


def benchmark(scale: float) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "dataset")
        os.environ["YOLOV5_LIT_CACHE"] = str(Path(scratch, "cache"))
        generate(folder, scale)
        for layout, path in [("YOLO", folder / "yolo.yaml"), ("COCO", folder / "coco")]:
            first, second = _in_fresh_process(path, with_worker=False), _in_fresh_process(path, with_worker=True)
            rows.append(
                {
                    "layout": layout,
                    "images": first["images"],
                    "boxes": first["boxes"],
                    "first_seconds": first["seconds"],
                    "first_peak_mb": first["peak_mb"],
                    "second_seconds": second["seconds"],
                    "second_peak_mb": second["peak_mb"],
                    "worker_private_mb": second["worker_mb"],
                }
            )
            print(rows[-1], flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", type=float, nargs="+", default=[1, 10], help="multiples of COCO's size")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "dataset_scale.csv")
    arguments = parser.parse_args()
    rows = [row for scale in arguments.scales for row in benchmark(scale)]
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with arguments.output.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
