"""The LightningModule: the training step, and the evaluation steps, of any detector."""

import logging
import math
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.strategies import ParallelStrategy
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, distributed, nn

from yolov5_lit.evaluation.coco import Evaluation
from yolov5_lit.inference.networks import TorchNetwork
from yolov5_lit.losses.build import build_loss
from yolov5_lit.losses.settings import LossSettings
from yolov5_lit.models.detector import Detector
from yolov5_lit.models.output_layers import output_parameters
from yolov5_lit.ops.nms import NMS
from yolov5_lit.optim.automatic import with_optimizer_chosen
from yolov5_lit.optim.ema import MovingAverage
from yolov5_lit.optim.freezing import freeze
from yolov5_lit.optim.optimizers import build_optimizer
from yolov5_lit.optim.schedule import Schedule
from yolov5_lit.optim.settings import Optimisation
from yolov5_lit.structures import Batch, DenseOutput
from yolov5_lit.training import checkpoints
from yolov5_lit.training.best_epoch import scalar_scores
from yolov5_lit.training.callbacks.recipe import recipe_callbacks
from yolov5_lit.training.data_description import DataDescription, describe_data
from yolov5_lit.training.evaluators import evaluator_for
from yolov5_lit.training.forward_pass import CompiledForwardPass, ForwardPass
from yolov5_lit.training.torchvision_batches import from_torchvision
from yolov5_lit.training.totals import Totals
from yolov5_lit.weights.format import Weights

log = logging.getLogger(__name__)


class DetectionModule(LightningModule):
    """Trains and evaluates a detector, on a `DetectionDataModule` or on loaders in torchvision's convention.

    Optimisation is manual, because YOLOv5 sums gradients over a number of batches that grows during warm-up, where
    Lightning would average them over a fixed number. What is evaluated and saved is the EMA of the weights.
    All that goes beyond the plain step, such as AutoAnchor, is in `callbacks/`.
    """

    def __init__(
        self,
        detector: Detector,
        optimisation: Optimisation | None = None,
        loss_settings: LossSettings | None = None,
        nms: NMS | None = None,
        max_detections: int | None = None,
        compile: bool = False,
        seed: int = 0,
        trust: Collection[str] = (),
        teacher: Detector | None = None,
        image_size: int | None = None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.optimisation, self.loss_settings = optimisation or Optimisation(), loss_settings or LossSettings()
        self.nms, self.max_detections = (nms or NMS()).for_model(detector.postprocessor), max_detections
        for_prediction = NMS.for_prediction(kind=self.nms.kind, agnostic=self.nms.agnostic)
        self.prediction_nms = for_prediction.for_model(detector.postprocessor)
        self.wants_compiling, self.seed, self.trust = compile, seed, trust

        if self.nms.kind == "none":
            detector.without_nms()  # This refuses a model that needs NMS now, and not after its first epoch.
        self.detector = detector.train()
        self.average = MovingAverage(detector, self.optimisation.ema_decay, self.optimisation.ema_ramp)
        freeze(detector, self.optimisation.freeze)
        self.loss: nn.Module | None = None  # built in `setup`, since its gains depend on the image size
        self._loss_image_size: int | None = None
        self.data = DataDescription(image_size)

        self._callbacks = recipe_callbacks(detector, self.optimisation, self.loss_settings, seed, teacher, trust)
        # Callbacks register here to change a batch, given its number in the run, or to add a term to the loss.
        self.batch_transforms: dict[str, Callable[[Batch, int], Batch]] = {}
        self.added_terms: dict[str, Callable[[DenseOutput], Tensor]] = {}

        self.last_step = -1  # the number of the batch after which the optimiser last stepped
        self.stored_gradients: dict[str, Tensor] = {}  # those that a checkpoint holds
        self.epoch_metrics: dict[str, float] = {}
        self.evaluation: Evaluation | None = None  # of the current epoch

    def forward(self, images: Tensor) -> DenseOutput:
        return self.detector(images)

    def weights(self) -> Weights:
        """Gives the EMA model, ready for `save_weights`."""
        return Weights.of(self.average.model, self.image_size, self.data.held_out_by)

    @property
    def image_size(self) -> int:
        return self.data.image_size or self.detector.spec.image_size

    @property
    def schedule(self) -> Schedule:
        epochs, batches = self.trainer.max_epochs or 1, int(self.trainer.num_training_batches)
        return Schedule(self.optimisation, epochs, batches, self.data.batch_size)

    # Setting up

    def setup(self, stage: str) -> None:
        self.data = describe_data(self.trainer, stage, self.detector, self.data)
        if stage == "fit":
            self.prepare_loss(self.image_size)

    def prepare_loss(self, image_size: int) -> None:
        """Builds the loss for an image size. One that was built for another hands its parameters and buffers on."""
        if self.loss is not None and self._loss_image_size in (None, image_size):
            return
        detector, previous, self._loss_image_size = self.detector, self.loss, image_size
        self.loss = build_loss(
            asdict(detector.spec),
            self.loss_settings,
            self.trust,
            coder=detector.coder,
            readout=detector.readout,
            strides=detector.strides,
            num_classes=len(detector.names),
            image_size=image_size,
        )
        if previous is not None:
            self.loss.load_state_dict(previous.state_dict())

    def configure_callbacks(self) -> list[Callback]:
        return self._callbacks

    def configure_optimizers(self) -> torch.optim.Optimizer:
        assert self.loss is not None
        first = next(parameter for parameter in self.detector.parameters() if parameter.ndim > 1)
        last = [self.detector.get_parameter(name) for name in output_parameters(self.detector)]
        # Fused optimisers undo fp16's loss scale themselves, which is too late for clipping.
        fused = self.trainer.precision != "16-mixed" and self.device.type in ("cpu", "cuda")
        trained = nn.ModuleList([self.detector, self.loss])  # a user's loss may have parameters of its own
        run = self.data.training_images, self.data.batch_size, self.trainer.max_epochs or 1
        settings = with_optimizer_chosen(self.optimisation, *run, len(self.detector.names))
        return build_optimizer(trained, settings, [first, *last, *self.loss.parameters()], fused)

    def as_batch(self, batch: Any) -> Batch:
        """Lets every step take a batch in torchvision's convention too."""
        if isinstance(batch, Batch):
            return batch
        converted = from_torchvision(move_data_to_device(batch, "cpu"), self.detector, self.data.image_size)
        return move_data_to_device(converted, self.device)

    # Training

    def on_train_start(self) -> None:
        assert self.loss is not None
        schedule = self.schedule
        log.info("Schedule: %s", schedule)
        checkpoints.restore_gradients(self)
        self.average.follow(self.detector)
        self.average.decay = schedule.ema_decay
        schedule.apply_to_batch_norm(self.detector)
        schedule.apply(self.trainer.optimizers[0], self.current_epoch * schedule.batches_per_epoch)
        self._forward_pass = ForwardPass(self.detector, self.loss, self.added_terms)
        if self.wants_compiling:
            own_share = self.data.batch_size // self.trainer.world_size
            self._forward_pass = CompiledForwardPass(self.detector, self.loss, self.added_terms, own_share, self.device)

    def on_train_epoch_start(self) -> None:
        self.losses, self.counts, self.other_metrics, self.gradient_norms = Totals(), Totals(), Totals(), Totals()
        self.epoch_metrics, self.evaluation = {}, None
        # With a seed for each epoch, dropout draws the same numbers in a resumed run.
        torch.manual_seed(np.random.default_rng([self.seed, self.current_epoch, self.global_rank]).integers(2**63))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        batch, schedule = self.as_batch(batch), self.schedule
        number = self.current_epoch * schedule.batches_per_epoch + batch_idx  # counted over the whole run
        self._forward_pass.set_progress(schedule.progress(number))
        for transform in self.batch_transforms.values():
            batch = transform(batch, number)

        result = self._forward_pass(batch.images, batch.targets)
        # Each term is a mean, and YOLOv5 wants a sum over the images of all devices. DDP divides by their number again.
        images = len(batch.images) * self.trainer.world_size
        scale = images / schedule.images_per_step if self.optimisation.average_gradients else images
        loss = scale * torch.stack(list(result.terms.values())).sum()

        will_step = number - self.last_step >= schedule.accumulation(number)
        # Gradients that wait for the next epoch go into the checkpoint, so by then they must be those of all ranks.
        self._backward(loss, synchronise=will_step or self.trainer.is_last_batch)
        if will_step:
            optimizer: Any = self.optimizers()
            optimizer.step()
            optimizer.zero_grad()
            self.average.update()
            self.last_step = number
        else:
            self._forward_pass.keep_gradients()

        self.losses.add(result.terms)
        self.counts.add(result.counts)
        self.other_metrics.add(result.metrics or {})
        return loss.detach()

    def _backward(self, loss: Tensor, synchronise: bool) -> None:
        strategy = self.trainer.strategy
        with (
            strategy.block_backward_sync()
            if isinstance(strategy, ParallelStrategy) and not synchronise
            else nullcontext()
        ):
            self.manual_backward(loss)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        norm = nn.utils.clip_grad_norm_(parameters, self.optimisation.clip_norm or math.inf)
        # fp16's loss scale finds its level by overflowing now and then; those steps are skipped.
        self.gradient_norms.add({"gradient_norm": norm.nan_to_num(0, 0)})

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        """Sets the next batch's learning rate now, so that `LearningRateMonitor` finds it in place."""
        optimizer, schedule = self.trainer.optimizers[0], self.schedule
        self._last_learning_rate = optimizer.param_groups[0]["lr"]
        schedule.apply(optimizer, self.current_epoch * schedule.batches_per_epoch + batch_idx + 1)

    def on_train_epoch_end(self) -> None:
        strategy = self.trainer.strategy
        metrics = {f"{name}_loss": mean for name, mean in self.losses.means(strategy).items()}
        metrics |= {name: mean * self.trainer.world_size for name, mean in self.counts.means(strategy).items()}
        metrics |= self.other_metrics.means(strategy) | self.gradient_norms.means()
        self._log_epoch("train", metrics | {"lr": self._last_learning_rate})

    def _log_epoch(self, prefix: str, metrics: dict[str, float]) -> None:
        named = {f"{prefix}/{name}": value for name, value in metrics.items()}
        self.epoch_metrics |= named
        self.log_dict(named, sync_dist=True)

    # Validation, test and prediction

    def on_validation_model_zero_grad(self) -> None:
        """Lightning would clear the gradients here, but those of an epoch's last batches may be waiting for a step."""

    def _ema_network(self) -> TorchNetwork:
        if distributed.is_initialized():  # each rank has its own BatchNorm statistics, and the first's are saved
            for buffer in self.average.model.buffers():
                distributed.broadcast(buffer, src=0)
        model = self.average.model.without_nms() if self.nms.kind == "none" else self.average.model
        return TorchNetwork(model, self.image_size, self.device, self.trainer.precision)

    def on_validation_epoch_start(self) -> None:
        loader = self.trainer.test_dataloaders if self.trainer.testing else self.trainer.val_dataloaders
        self._evaluator = evaluator_for(loader, self._ema_network(), self.nms, self.max_detections)
        self._validation_losses = Totals()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        batch, detector = self.as_batch(batch), self._evaluator.network.detector  # type: ignore[attr-defined]
        output = detector(batch.images)
        self._evaluator.update(batch, detector.decode(output, self.nms.min_score))
        if self.loss is not None:
            result = self.loss(output, batch.targets)
            losses = {f"{name}_loss": term for name, term in result.terms.items()}
            self._validation_losses.add(losses | (result.metrics or {}), weight=int((batch.indices >= 0).sum()))

    def on_validation_epoch_end(self) -> None:
        evaluation, losses = self._evaluator.compute(), self._validation_losses.means(self.trainer.strategy)
        del self._evaluator
        if not self.trainer.sanity_checking:
            self.evaluation = evaluation
            self._log_epoch("test" if self.trainer.testing else "val", scalar_scores(evaluation.scores) | losses)

    on_test_epoch_start, test_step, on_test_epoch_end = (
        on_validation_epoch_start,
        validation_step,
        on_validation_epoch_end,
    )

    def on_predict_start(self) -> None:
        self._network = self._ema_network()

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> list[dict[str, Any]]:
        """Gives a dictionary for each image, as torchvision's detectors do, with boxes in its original pixels."""
        batch = self.as_batch(batch)
        assert batch.placements is not None
        found = self._network.detect(batch.images, batch.placements, self.prediction_nms)
        return [vars(each) for each, index in zip(found, batch.indices, strict=True) if index >= 0]

    def on_predict_end(self) -> None:
        del self._network

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.add_module_state(checkpoint, self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.load_module_state(checkpoint, self)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        """Rebuilds the detector and the settings from the checkpoint. For parts of your own, add `trust=[...]`."""
        arguments = checkpoints.constructor_arguments(checkpoint_path, kwargs.get("trust", ()))
        return super().load_from_checkpoint(checkpoint_path, *args, **arguments | kwargs)
