"""Runs one training, from its start or from its last checkpoint."""

import logging
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger

from yolov5_lit import hardware
from yolov5_lit.config import building
from yolov5_lit.config.composing import flattened
from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.config.trainer import build_trainer, instantiate_all
from yolov5_lit.errors import RunFailedError, UserError
from yolov5_lit.files import write_json, write_text
from yolov5_lit.inference.networks import Network
from yolov5_lit.inference.predictor import Predictor
from yolov5_lit.inference.result import Result
from yolov5_lit.models.build import named_parts
from yolov5_lit.models.cost import count_parameters
from yolov5_lit.models.input_size import fixed_size
from yolov5_lit.parts import is_own, target_of
from yolov5_lit.plots.boxes import batch_picture, save_picture
from yolov5_lit.plots.gallery import Found, gallery
from yolov5_lit.training.callbacks.separate_cores import SeparateCores
from yolov5_lit.training.evaluators import SplitEvaluator
from yolov5_lit.training.provenance import provenance
from yolov5_lit.training.recorder import RunRecorder
from yolov5_lit.training.run_folder import RunFolder, locked, new_folder, require_unused
from yolov5_lit.training.tracking import Tracking, other_loggers, tracked
from yolov5_lit.weights.format import Weights
from yolov5_lit.weights.fused import restore_statistics
from yolov5_lit.weights.loading import load_weights
from yolov5_lit.weights.transfer import transfer
from yolov5_lit.workflows.dependencies import Dependencies, require_same_for_resuming
from yolov5_lit.workflows.revisions import current_revision

log = logging.getLogger(__name__)

_SAMPLE_IMAGES = 12


class Training:
    """Building a Training checks every setting and the data, and writes nothing. With `run`, it continues that run."""

    def __init__(self, config: TrainConfig, run: RunFolder | None = None, callbacks: Sequence[Callback] = ()) -> None:
        self.config, self.stored_run, self.callbacks = config, run, callbacks
        self.recorder = RunRecorder(config.score, config.trainer.get("max_time"))
        self.trainer = _checked_trainer(config)  # It tells the devices. `fit` builds the one that trains.
        if self.trainer.is_global_zero and run is None and config.output_dir:
            require_unused(Path(config.output_dir).expanduser())
        self.resumes = run is not None and run.checkpoint.exists()
        weights = load_weights(config.weights) if config.weights and not self.resumes else None
        _check_model(config, weights)  # A mistake shows before a large dataset is read.

        self.data = data = building.build_data(config)
        data.check_processes(self.trainer.world_size)
        self.fingerprint = data.fingerprint()
        if run is not None and self.resumes:
            run.require_same_data(self.fingerprint)

        detector = building.build_model_for(config, data)
        self.kept = transfer(weights, detector, config.trust) if weights else None
        self.first_batch = data.sample_batch(_SAMPLE_IMAGES)
        restore_statistics(detector, self.first_batch.images)  # Only weights that were stored fused lack them.
        self.module = building.build_module(config, detector)
        self.recorder.protocol = building.protocol(config, data, self.trainer)
        self.dependencies = Dependencies.of(config)  # Last, since by now the user's modules are imported.
        if run is not None and self.resumes:
            require_same_for_resuming(run, self.dependencies)

    def fit(self, run: RunFolder, loggers: Sequence[Logger]) -> None:
        """Builds the callbacks and the Trainer, now that the run has its folder, and trains."""
        callbacks = [*instantiate_all("callbacks", self.config.callbacks, Callback, run.path), *self.callbacks]
        callbacks += [SeparateCores(), self.recorder]
        self.trainer = build_trainer(self.config.trainer, callbacks, loggers, run.path)
        checkpoint = run.checkpoint if self.stored_run and run.checkpoint.exists() else None
        with _explained_stops(run):
            self.trainer.fit(self.module, datamodule=self.data, ckpt_path=checkpoint)

    def run(self) -> RunFolder | None:
        """Trains to the end, or until `trainer.max_time`. Only the first rank writes, and returns the folder."""
        wanted = self.config.output_dir
        if not self.trainer.is_global_zero:
            logging.getLogger("yolov5_lit").setLevel(logging.ERROR)
            self.fit(self.stored_run or RunFolder(Path(wanted or "").expanduser()), [DummyLogger()])
            return None
        run = self.stored_run or RunFolder(Path(wanted).expanduser() if wanted else new_folder("train"))
        with locked(run.path):
            if self.stored_run is None:
                require_unused(run.path)
            elif run.status == "finished":  # The process that had the lock has finished it.
                return run
            run.write_config(asdict(self.config))  # On resume too, since the data may have moved.
            self.recorder.run = run
            self._introduce(run)
            try:
                self._fit_and_evaluate(run)
            except Exception as error:
                run.note_failure(error)
                raise
            run.update_record(status="paused" if self.recorder.is_paused else "finished")
        self._conclude(run)
        return run

    def _fit_and_evaluate(self, run: RunFolder) -> None:
        config, tracking = self.config, Tracking.of(self.config.logger)
        settings = flattened(asdict(config) | {"logger": asdict(tracking)})  # Another logger's may hold a password.
        loggers = instantiate_all("logger", other_loggers(config.logger), Logger, run.path)
        for logger in loggers:
            logger.log_hyperparams(settings)
        with tracked(tracking, run, settings) as wandb:
            self.fit(run, [*loggers, wandb] if wandb else loggers)
            self.recorder.finish(self.module)
            if not self.recorder.is_paused:
                device = str(self.trainer.strategy.root_device)
                best = Predictor(run.best_weights, device=device, precision="32-true", trust=building.TRUST_CONFIG)
                self._evaluate_in_fp32(run, best.network)
                samples = self._draw_predictions(run, best)
                if wandb:
                    wandb.log_results(run, self.recorder.best_scores, self.data.names, samples)

    def _introduce(self, run: RunFolder) -> None:
        config, trainer, data = self.config, self.trainer, self.data
        device = trainer.strategy.root_device
        log.info("%s %s", "Resuming" if self.resumes else "Run:", run.path)
        building.log_data(config, data)
        parameters = count_parameters(self.module.detector)
        log.info("Model: %s, %s parameters, at %d pixels", config.model.name, f"{parameters:,}", data.image_size)
        if "batch_size" in config.choices:
            log.info("data.batch_size=auto is %d.", data.batch_size)
        if self.kept:
            log.info("From %s: %s", Path(config.weights or "").name, self.kept)
        for remark in self._remarks():
            log.warning("  %s", remark)
        processes = f"{trainer.world_size} processes on " if trainer.world_size > 1 else ""
        log.info("Device: %s%s, precision %s", processes, hardware.describe(device), trainer.precision)

        origin = provenance(device) | {"training_revision": current_revision()}
        if not self.resumes or not Dependencies.stored_in(run):
            self.dependencies.store_in(run)
        if self.resumes:
            run.update_record(status="started", error=None, resumed=[*run.record().get("resumed", []), origin])
            return
        run.update_record(status="started", error=None, data_fingerprint=self.fingerprint, **origin)
        save_picture(batch_picture(self.first_batch, data.model_names), run.path / "train_batch.jpg")
        if data.dataset.held_out:
            held_out = data.dataset.split("val")
            write_text(run.path / "val_images.txt", "".join(f"{held_out.path(i)}\n" for i in range(len(held_out))))

    def _remarks(self) -> list[str]:
        """On settings that are allowed, since a study's variants share them, but that do nothing in this run."""
        model, hyp = self.config.model, self.config.hyp
        accumulates = round((hyp.nominal_batch_size or 0) / self.data.batch_size) > 1
        remarks = {
            "hyp.teacher is not used without ablation=distillation.": hyp.teacher and not hyp.distillation,
            "With a step after every batch, cross mini-batch normalisation is BatchNorm but for rounding.": (
                target_of(model.norm) == "cross_mini_batch" and not accumulates
            ),
            "Without data.tree the weights' tree of classes is dropped.": "parents" in model.readout
            and not self.config.data.tree,
        }
        return [remark for remark, applies in remarks.items() if applies]

    def _evaluate_in_fp32(self, run: RunFolder, network: Network) -> None:
        """Epochs are validated in the training's quicker precision, but the run's result must be what `val` gives."""
        trainer, recorder = self.trainer, self.recorder
        if trainer.precision == "32-true" or not recorder.best_scores:
            return
        loader, limit = self.data.evaluation_loader(self.data.scored_split), trainer.limit_val_batches
        evaluator = SplitEvaluator(loader.dataset, network, self.config.nms, self.config.score.max_detections)  # type: ignore[arg-type]
        batches = limit * trainer.world_size if isinstance(limit, int) else max(int(limit * len(loader)), 1)
        with torch.inference_mode():
            for batch in islice(loader, batches):
                evaluator.update(batch, network.candidates(batch.images, self.config.nms))
        recorder.best_scores = evaluator.metric.compute_alone().scores
        protocol = recorder.protocol | {"precision": network.precision}
        write_json(run.scores, recorder.best_scores | {"epoch": recorder.best_epoch, "protocol": protocol})

    def _draw_predictions(self, run: RunFolder, predictor: Predictor) -> list[Result]:
        split = self.data.scored_split
        indices = range(len(split))[:: max(len(split) // _SAMPLE_IMAGES, 1)][:_SAMPLE_IMAGES]
        samples = predictor([split.path(index) for index in indices])
        found = {i: Found(each.boxes, each.scores, each.class_ids) for i, each in zip(indices, samples, strict=True)}
        save_picture(gallery(split, found, self.data.model_names), run.path / "val_predictions.jpg")
        return samples

    def _conclude(self, run: RunFolder) -> None:
        if self.recorder.is_paused:
            return log.info("trainer.max_time is over. To continue: yolov5-lit train resume=%s", run.path)
        best_epoch, scores = self.recorder.best_epoch, self.recorder.best_scores
        if scores.get("map") is not None:
            log.info("Best epoch: %d, mAP@0.5:0.95 %.3f, mAP@0.5 %.3f", best_epoch, scores["map"], scores["map50"])
        log.info("Weights:     %s", run.best_weights)
        log.info("Predictions: %s", run.path / "val_predictions.jpg")
        log.info("Curves:      %s", run.path / "curves.png")


@contextmanager
def _explained_stops(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunFailedError("The GPU is out of memory. Lower data.batch_size or data.image_size.") from error
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):  # Lightning turns Ctrl-C into a plain exit.
            raise
        log.info("To continue: yolov5-lit train resume=%s", run.path)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # It leaves Ctrl-C ignored, also in a notebook.
        raise KeyboardInterrupt from None


@hardware.restored_determinism()
def check_settings(config: TrainConfig) -> int:
    """Finds the errors that need no data, so that a sweep refuses them early. Returns the number of processes."""
    _check_model(config, load_weights(config.weights) if config.weights else None)
    return _checked_trainer(config).world_size


def _checked_trainer(config: TrainConfig) -> Trainer:
    instantiate_all("callbacks", config.callbacks, Callback, folder=None)
    instantiate_all("logger", other_loggers(config.logger), Logger, folder=None)
    return build_trainer(config.trainer, [RunRecorder(config.score, config.trainer.get("max_time"))])


def _check_model(config: TrainConfig, weights: Weights | None) -> None:
    model = config.model
    if (target_of(model.head) == "classifier") != config.data.class_folders:
        raise UserError(
            "A classifier and data.class_folders go together, as in experiment=pretrain. "
            "To start a detector from a classifier's weights, name it: model=... weights=..."
        )
    if config.data.class_images and (target_of(model.assigner), target_of(model.loss)) != ("joint", "yolo9000"):
        raise UserError("data.class_images needs model.assigner=joint and model.loss=yolo9000, as in model=yolo9000.")
    detector = building.build_model(config, ["first", "second"])
    for slot in detector.unused_settings:
        raise UserError(
            f"No block of {model.name} takes `{slot}`, so model.{slot} would change nothing. "
            f"A block of your own gets it by naming `{slot}` in its signature."
        )
    if config.hyp.autoanchor == "always" and detector.anchors is None and not config.data.class_folders:
        raise UserError(f"{model.name} has no anchors, so hyp.autoanchor=always would change nothing.")
    if weights:
        transfer(weights, detector, config.trust)
    building.build_module(config, detector, with_teacher=False)
    if not model.layers and not any(is_own(part) for _, part in named_parts(model)):
        return
    try:
        side = fixed_size(detector) or (2 * detector.stride if model.layers else config.data.image_size)
        with torch.no_grad():
            output = detector.eval()(torch.zeros(1, 3, side, side))
        if model.layers and target_of(model.head) != "classifier" and output.image_size != (side, side):
            raise RuntimeError("Its maps do not have the sizes that their strides promise.")
    except RuntimeError as error:
        raise UserError(
            f"The model fails with your own part or layers in it; see docs/extending.md for the shapes. {error}"
        ) from error
