"""Connects a source of batches to the Trainer's device: the loader with its workers, and the device's renderer."""

import logging
from typing import Any

import cv2
import torch
from lightning import Trainer
from torch.utils.data import DataLoader, Dataset, Sampler

from yolov5_lit import hardware
from yolov5_lit.data.augment.device import DeviceRenderer, fits_on_device
from yolov5_lit.data.batches import TrainingBatches, UnrenderedBatches
from yolov5_lit.structures import Batch
from yolov5_lit.training.workers import worker_context

log = logging.getLogger(__name__)


def batch_loader(
    batches: Dataset[Batch], sampler: Sampler[Any], workers: int | None, trainer: Trainer | None
) -> DataLoader[Batch]:
    """Builds the loader. Without a number of `workers`, it takes as many as suit the device and the cores."""
    device = trainer.strategy.root_device if trainer else hardware.choose_device()
    if workers is None:
        workers = hardware.loader_workers(device, trainer.num_devices if trainer else 1)
    workers = min(workers, len(sampler))  # type: ignore[arg-type]
    cv2.setNumThreads(0)  # OpenCV's threads would compete with PyTorch's, and do not survive a fork.
    return DataLoader(
        batches,
        batch_size=None,  # The sampler asks for whole batches, so there is nothing to collate.
        sampler=sampler,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context=worker_context(workers),
        pin_memory=device.type == "cuda",  # PyTorch keeps the pinned buffers, and uses them again.
        generator=torch.Generator(),  # Otherwise each epoch would draw a seed from the model's generator.
    )


def rendered_on_device(
    batches: TrainingBatches, batch_size: int, trainer: Trainer
) -> tuple[UnrenderedBatches, DeviceRenderer]:
    """Splits the making of this rank's batches into the loader's part and the device's."""
    store, device = batches.store, trainer.strategy.root_device
    is_on_device = fits_on_device(store, device)
    log.info(
        "Batches are rendered on the device. The images (%.3g GB) %s. The loader still draws %s.",
        3 * store.starts[-1] / 1e9,
        "are stored there" if is_on_device else "are sent to it with each batch",
        "every sample, for albumentations"
        if batches.library.takes_every_sample
        else "the samples that get copy-paste or albumentations",
    )
    compile = getattr(trainer.lightning_module, "wants_compiling", False)
    renderer = DeviceRenderer(store, is_on_device, batch_size, device, compile)
    return UnrenderedBatches(**vars(batches), is_on_device=is_on_device), renderer
