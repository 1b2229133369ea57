"""The LightningDataModule, which turns a dataset on disk into batches for training and for evaluation.

A training batch takes this way through `yolov5_lit/data`:

1. `readers/` parses the labels once, into the arrays of a `Split`.
2. `TrainingSampler` shuffles the images, and says which of them make up each batch.
3. `ImageStore` gives their pixels, with the longer side resized to `image_size`.
4. `TrainingBatches` augments them in a worker process (see `augment/`), and stacks them into a `Batch`.
   With `render_on_device`, the worker only plans the batch, and a `DeviceRenderer` makes its pixels.

An evaluation batch takes the same way, but its images are grouped by shape, and letterboxed instead of augmented.
"""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, Sampler

from yolov5_lit.data import generated
from yolov5_lit.data.augment.device import DeviceRenderer
from yolov5_lit.data.augment.orders import RenderOrder
from yolov5_lit.data.augment.render import Transforms
from yolov5_lit.data.augment.settings import Augmentation
from yolov5_lit.data.batches import EvaluationBatches, TrainingBatches
from yolov5_lit.data.dataset import Split
from yolov5_lit.data.image_store import ImageStore
from yolov5_lit.data.joining import DataPath, open_datasets, paths_in
from yolov5_lit.data.readers.holding_out import HoldOutRule
from yolov5_lit.data.samplers import EvaluationSampler, TrainingSampler, image_weights
from yolov5_lit.data.selection import known_to_model, training_images
from yolov5_lit.data.small_boxes import notes_on_lost_boxes, require_boxes_left
from yolov5_lit.errors import UserError, require_choice, require_range
from yolov5_lit.models.input_size import fixed_size
from yolov5_lit.ops.letterbox import Letterbox
from yolov5_lit.structures import Batch, GroundTruth
from yolov5_lit.training.loaders import batch_loader, rendered_on_device

log = logging.getLogger(__name__)

MAX_EVALUATION_BATCH = 32  # This is per device, so evaluation batches are the same on any number of devices.


def default_image_size(path: DataPath) -> int:
    return 640 if path else generated.IMAGE_SIZE


class DetectionDataModule(LightningDataModule):
    """Opens and checks the dataset when it is constructed, so that its class `names` are there to build the model.

    The arguments before the `*` are the `data.*` settings; `docs/configuration.md` explains them.
    To evaluate a trained model, give its classes as `model_names`. They are matched with the dataset's by name, and
    `model_labels` then has the model's label for each of `names`.
    With `as_named`, a validation split that is the training images again is evaluated whole.
    """

    def __init__(
        self,
        path: Any = None,  # This is one path or a list of them, a type that OmegaConf cannot express.
        image_size: int | None = None,
        batch_size: int = 16,
        workers: int | None = None,
        cache: bool = True,
        names: list[str] | None = None,
        image_sets: dict[str, list[str]] | None = None,
        download_hint: str | None = None,
        skip_faulty: bool = False,
        classes: list[Any] | None = None,
        single_class: bool = False,
        fraction: float = 1.0,
        most_images: int | None = None,
        sampling: str = "uniform",
        rect: bool = False,
        score_training_images: bool = False,
        render_on_device: bool = False,
        class_folders: bool = False,
        hold_out_by: str | None = None,
        folds: int | None = None,
        fold: int | None = None,
        *,
        augmentation: Augmentation | None = None,
        letterbox: Letterbox | None = None,
        split: str = "val",
        model_names: Sequence[str] | None = None,
        as_named: bool = False,
        seed: int = 0,
        trust: Collection[str] = (),
    ) -> None:
        super().__init__()
        if not isinstance(batch_size, int) or batch_size < 1:
            raise UserError(
                f"data.batch_size is {batch_size!r}, but must be a whole number, 1 or more. "
                "The commands also take data.batch_size=auto."
            )
        require_range("data.workers", workers or 0, 0, 256)
        require_range("data.fraction", fraction, 1e-9, 1)
        require_range("data.most_images", 1 if most_images is None else most_images, 1)
        require_choice("data.sampling", sampling, ["uniform", "class_balanced", "image_weighted"])
        self.image_size = default_image_size(path) if image_size is None else image_size
        require_range("data.image_size", self.image_size, 1)
        self.batch_size, self.workers, self.cache = batch_size, workers, cache
        self.fraction, self.most_images, self.sampling, self.rect = fraction, most_images, sampling, rect
        self.augmentation, self.letterbox = augmentation or Augmentation(), letterbox or Letterbox()
        self.split, self.score_training_images, self.seed, self.trust = split, score_training_images, seed, trust
        self.render_on_device = render_on_device
        self.stride = 32  # This is the model's largest stride, which `suit` sets.

        rule, has_fold = HoldOutRule.parse(hold_out_by or "photo"), (folds, fold) != (None, None)
        rule = HoldOutRule(rule.by, folds, fold) if has_fold else rule
        dataset = open_datasets(
            paths_in(path) or [generated.generated_dataset()],
            names=names,
            image_sets=image_sets,
            skip_faulty=skip_faulty,
            class_folders=class_folders,
            download_hint=download_hint,
            rule=rule,
            always_fold=has_fold,
            as_named=as_named and not has_fold,
        )
        self.held_out_by = str(rule) if dataset.held_out else None  # The trained weights record it.
        dataset = dataset.with_classes(classes) if classes else dataset
        dataset = dataset.as_single_class() if single_class else dataset
        self.dataset = dataset
        self.model_labels: list[int] | None = None
        if model_names:
            self.dataset, self.model_labels = known_to_model(dataset, model_names)
        self.names, self.notes = self.dataset.names, list(self.dataset.notes)
        self.model_names = tuple(model_names or self.names)
        self.class_weights = np.ones(len(self.names))
        self._sampler: TrainingSampler | None = None
        self._renderer: DeviceRenderer | None = None

    def setup(self, stage: str) -> None:
        if detector := getattr(self.trainer and self.trainer.lightning_module, "detector", None):
            self.suit(detector.stride, is_fixed=fixed_size(detector) is not None)

    def suit(self, stride: int, is_fixed: bool = False) -> None:
        """Pads images to multiples of the model's stride, or to the full square if its input size `is_fixed`."""
        self.stride = stride
        if is_fixed:
            self.letterbox = replace(self.letterbox, minimal=False)
            if self.rect:
                raise UserError("data.rect needs a model that takes any size, but this one has a fixed input size.")

    def note_lost_boxes(self) -> None:
        """Adds to `notes` how many training boxes this image size loses. Call it after `suit`."""
        if "train" in self.dataset.splits:
            self.notes += notes_on_lost_boxes(self.training_split, self.image_size, self.stride)

    def _for_the_loss(self, split: Split) -> Split:
        """Gives a split with its classes numbered as the model numbers them."""
        return split if self.model_labels is None else split.relabelled(np.array(self.model_labels))

    def score_only(self, model_labels: Sequence[int]) -> None:
        """Keeps the classes that the model knows under these labels. Call it before any split is used."""
        kept = {
            name: label
            for name, label in zip(self.names, self.model_labels or [], strict=True)
            if label in model_labels
        }
        if not kept:
            raise UserError("classes: the dataset has none of them.")
        self.dataset = self.dataset.with_classes(list(kept))
        self.names, self.model_labels = self.dataset.names, list(kept.values())

    @cached_property
    def training_split(self) -> Split:
        """The images that are trained on, which never include a copy of a validation or test image."""
        split, notes = training_images(self.dataset, self.fraction, self.most_images)
        self.notes += notes
        return split

    @cached_property
    def scored_split(self) -> Split:
        """The images on which the mAP is computed."""
        split = self.training_split if self.score_training_images else self.dataset.split(self.split)
        if split.objects.crowd.all():
            raise UserError(f"The {self.split} split holds no object of the chosen classes, so it has no mAP.")
        return split

    def fingerprint(self) -> dict[str, Any]:
        """Gives hashes of the images and labels, by which a resumed run notices that its data have changed."""
        return {
            "names": list(self.model_names),
            "train": self.training_split.fingerprint(),
            "val": self.scored_split.fingerprint(),
        }

    @property
    def ground_truth(self) -> GroundTruth:
        return self.scored_split.ground_truth(self.names)

    @cached_property
    def library_transforms(self) -> Transforms:
        from yolov5_lit.data.augment.library import LibraryTransforms  # Evaluation can do without this slow import.

        return LibraryTransforms(
            [*self.augmentation.albumentations, *filter(None, [self.augmentation.occlusion])],
            self.trust,
            self.augmentation.transforms_share_seed,
        )

    def sample_batch(self, images: int = 16) -> Batch:
        """Gives one augmented training batch to look at. It needs no Trainer."""
        batches, sampler = self._training_source(cache=False, batch_size=images, epochs=2**31)
        return batches[next(iter(sampler))]

    def _training_source(
        self, cache: bool, batch_size: int, epochs: int, rank: int = 0, world_size: int = 1
    ) -> tuple[TrainingBatches, TrainingSampler]:
        require_boxes_left(self.training_split, self.image_size, self.stride)
        store = ImageStore(self._for_the_loss(self.training_split), self.image_size, cache)
        rectangles = Letterbox().padded_size(store.sizes, self.image_size, self.stride) if self.rect else None
        sampler = TrainingSampler(len(store.split), batch_size, epochs, self.seed, rank, world_size, rectangles)
        if self.sampling != "uniform":
            sampler.weights = image_weights(self.training_split, self.class_weights)
        return TrainingBatches(store, self.augmentation, self.library_transforms, self.seed), sampler

    def check_processes(self, world_size: int) -> None:
        if self.batch_size % world_size:
            raise UserError(
                f"data.batch_size is {self.batch_size}, which {world_size} processes cannot share equally. "
                "It is the batch of all devices together."
            )

    def train_dataloader(self) -> DataLoader[Batch]:
        trainer, (rank, world_size) = self.trainer, self._rank_and_world_size()
        if trainer is None and (self.augmentation.close_mosaic or self.augmentation.close_mosaic_epochs):
            raise UserError("close_mosaic needs the number of epochs. Give the Trainer the datamodule itself.")
        self.check_processes(world_size)
        epochs = (trainer and trainer.max_epochs) or 1
        batches, self._sampler = self._training_source(self.cache, self.batch_size, epochs, rank, world_size)
        if trainer and self.render_on_device:
            self._renderer = None  # An earlier one must give its memory back first.
            batches, self._renderer = rendered_on_device(batches, self.batch_size // world_size, trainer)
        if trainer:
            # On resume, Lightning starts the workers before it tells the sampler the epoch, or counts the last as done.
            self._sampler.set_epoch(trainer.fit_loop.epoch_progress.current.processed)  # type: ignore[attr-defined]
        return self._loader(self._extended(batches), self._sampler)

    def _extended(self, batches: TrainingBatches) -> Dataset[Batch]:
        """Lets a subclass add to the training batches."""
        return batches

    def val_dataloader(self) -> DataLoader[Batch]:
        return self.evaluation_loader(self.scored_split, *self._rank_and_world_size())

    def test_dataloader(self) -> DataLoader[Batch]:
        if "test" not in self.dataset.splits:
            log.warning("The dataset has no test split, so these are its validation images.")
        return self.evaluation_loader(self.dataset.splits.get("test", self.scored_split), *self._rank_and_world_size())

    def predict_dataloader(self) -> DataLoader[Batch]:
        """Gives the images of `test_dataloader` one at a time, so that the predictions come in the dataset's order."""
        batches = self._evaluation_batches(self.dataset.splits.get("test", self.scored_split))
        rank, world_size = self._rank_and_world_size()
        sampler = EvaluationSampler(self._padded_sizes(batches), 1, rank, world_size, in_order=True)
        return self._loader(batches, sampler)

    def evaluation_loader(self, split: Split, rank: int = 0, world_size: int = 1) -> DataLoader[Batch]:
        batches, batch_size = self._evaluation_batches(split), min(self.batch_size, MAX_EVALUATION_BATCH)
        return self._loader(batches, EvaluationSampler(self._padded_sizes(batches), batch_size, rank, world_size))

    def _evaluation_batches(self, split: Split) -> EvaluationBatches:
        is_training = self.trainer is not None and self.trainer.state.fn == "fit"  # A single pass needs no cache.
        bounds = self.letterbox.bounds(self.image_size)
        store = ImageStore(self._for_the_loss(split), bounds, self.cache and is_training)
        return EvaluationBatches(store, self.letterbox, split.ground_truth(self.names), self.model_labels)

    def _padded_sizes(self, batches: EvaluationBatches) -> np.ndarray:
        return self.letterbox.padded_size(batches.store.sizes, self.image_size, self.stride)

    def _rank_and_world_size(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _loader(self, batches: Dataset[Batch], sampler: Sampler[Any]) -> DataLoader[Batch]:
        return batch_loader(batches, sampler, self.workers, self.trainer)

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        """With `render_on_device`, this finishes the augmentation once the batch is on the device."""
        if self._renderer and isinstance(batch.images, RenderOrder):
            return batch._replace(images=self._renderer(batch.images))
        return batch

    def teardown(self, stage: str) -> None:
        self._renderer = None  # This frees the device's copy of the images.

    def weight_classes(self, class_weights: np.ndarray) -> None:
        """Draws the training images from now on so that each class's objects are seen in proportion to its weight."""
        assert self._sampler is not None
        self.class_weights, self._sampler.weights = class_weights, image_weights(self.training_split, class_weights)

    def state_dict(self) -> dict[str, Any]:
        return {"class_weights": self.class_weights.tolist()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.class_weights = np.array(state_dict["class_weights"])
