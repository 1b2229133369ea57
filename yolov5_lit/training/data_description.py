"""What the LightningModule must know of its data, whether that is our DataModule or a user's own loader."""

import math
from typing import NamedTuple

from lightning import Trainer
from torch.utils.data import DataLoader, DistributedSampler

from yolov5_lit.errors import UserError
from yolov5_lit.models.detector import Detector
from yolov5_lit.models.input_size import check_detector_size
from yolov5_lit.training.datamodule import DetectionDataModule
from yolov5_lit.training.torchvision_batches import fitting_image_size


class DataDescription(NamedTuple):
    image_size: int | None = None  # the longer side that images are scaled to; None until it is known
    batch_size: int = 1  # of all devices together
    held_out_by: str | None = None  # see `Weights`
    is_size_guessed: bool = False  # whether the image size is only that of the first batch
    training_images: int = 0  # those of one epoch, on all devices together


def describe_data(trainer: Trainer, stage: str, detector: Detector, known: DataDescription) -> DataDescription:
    """Reads the description from the Trainer's data, and refuses data that do not suit the detector."""
    if stage == "fit" and (trainer.max_epochs or 0) < 1:
        raise UserError(
            "trainer.max_epochs must be 1 or more, since the schedule is laid out over it and not max_steps."
        )
    data = trainer.datamodule  # type: ignore[attr-defined]
    if isinstance(data, DetectionDataModule):
        if data.model_names != detector.names:
            raise UserError(f"The datamodule's `names` are {data.model_names}, but the detector's {detector.names}.")
        found = DataDescription(data.image_size, data.batch_size, data.held_out_by)
        found = found._replace(training_images=len(data.training_split) if stage == "fit" else 0)
    else:
        found = _of_training_loader(trainer, detector, known.image_size) if stage == "fit" else known
    if found.image_size is not None:
        check_detector_size(detector, found.image_size)
    # Evaluating on other data does not change what the weights were trained on.
    return found if stage == "fit" else known._replace(image_size=known.image_size or found.image_size)


def _of_training_loader(trainer: Trainer, detector: Detector, image_size: int | None) -> DataDescription:
    """Looks at one batch. Without a given image size, that batch's largest image sets it."""
    trainer.fit_loop.setup_data()
    loader = trainer.train_dataloader
    if not isinstance(loader, DataLoader) or math.isinf(trainer.num_training_batches):
        raise UserError("Training needs one DataLoader with a length, since the schedule is laid out over its batches.")
    if isinstance(loader.sampler, DistributedSampler) and loader.sampler.num_replicas != trainer.world_size:
        raise UserError("This loader was made for another number of processes. Give the Trainer the datamodule itself.")
    images = next(iter(loader))[0]
    size = trainer.strategy.broadcast(image_size or fitting_image_size(images, detector))
    batch_size = (loader.batch_size or len(images)) * trainer.world_size
    training_images = int(trainer.num_training_batches) * batch_size
    return DataDescription(size, batch_size, is_size_guessed=image_size is None, training_images=training_images)
