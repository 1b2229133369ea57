"""The host's work for one 640-pixel mosaic, in milliseconds of CPU time on one thread. It needs no GPU.

    python -m benchmarks.host_work [DATASET ...]

It times what a loader worker does to make a batch. With `data.render_on_device` that leaves out the device's part.
Without a dataset, it takes generated images with polygons.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import torch

from benchmarks.measure import update_results
from yolov5_lit import Augmentation, hardware
from yolov5_lit.data.augment.library import LibraryTransforms
from yolov5_lit.data.batches import TrainingBatches, TrainingRequest, UnrenderedBatches
from yolov5_lit.data.generated import write_shapes
from yolov5_lit.data.image_store import ImageStore
from yolov5_lit.data.readers import open_dataset
from yolov5_lit.data.samplers import TrainingSampler

SIZE = 640
RECIPES = {"default recipe": Augmentation(), "no albumentations": Augmentation(albumentations=[])}


def full_batches(images: int, samples: int) -> list[TrainingRequest]:
    """Gives requests for so many samples, 64 at a time. Each has its own epoch, so that a small dataset is enough."""
    sampler, requests = TrainingSampler(images, 64, epochs=samples, seed=0), []
    for epoch in range(max(samples // 64, 1)):
        sampler.set_epoch(epoch)
        requests.append(next(iter(sampler)))
    return requests


def in_eights(requests: list[TrainingRequest]) -> list[TrainingRequest]:
    """Cuts the requests into batches of eight, which hold the same samples."""
    return [
        each._replace(positions=each.positions[start : start + 8], images=each.images[start : start + 8])
        for each in requests
        for start in range(0, len(each.images), 8)
    ]


def milliseconds(batches: TrainingBatches, requests: list[TrainingRequest]) -> float:
    """Gives the mean time for a sample. It needs many, since the rare ones that get a median blur take long."""
    batches[requests[0]]  # The first batch warms the caches.
    start = time.process_time()
    samples = sum(len(batches[request].indices) for request in requests)
    return 1000 * (time.process_time() - start) / samples


def measured(path: Path, samples: int) -> list[dict[str, object]]:
    splits, rows = open_dataset(path).splits, []
    store = ImageStore(splits.get("train") or splits["val"], SIZE)
    large = full_batches(len(store.split), samples)
    for recipe, augmentation in RECIPES.items():
        plain = TrainingBatches(store, augmentation, LibraryTransforms(augmentation.albumentations), seed=0)
        stored, streamed = (UnrenderedBatches(**vars(plain), is_on_device=each) for each in (True, False))
        row = {
            "work": f"{path.name}, {recipe}",
            "stored_batch_64_ms": milliseconds(stored, large),
            "stored_batch_8_ms": milliseconds(stored, in_eights(large)),
            "streamed_batch_64_ms": milliseconds(streamed, large),
            "loader_alone_ms": milliseconds(plain, large[: len(large) // 8 + 1]),
        }
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="*", type=Path)
    parser.add_argument("--samples", type=int, default=6400, help="in each timed pass")
    options = parser.parse_args()
    hardware.keep_freed_memory()  # The command line does the same.
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for path in options.datasets or [write_shapes(Path(scratch, "shapes"), scale=4, train=128, val=1)]:
            update_results(measured(path, options.samples), "host_work", hardware.describe(torch.device("cpu")))


if __name__ == "__main__":
    main()
