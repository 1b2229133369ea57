"""Evaluates trained weights on a split, and analyses their errors."""

import logging
from dataclasses import asdict, replace
from typing import Any

from yolov5_lit import hardware
from yolov5_lit.config import building
from yolov5_lit.config.composing import compose_config
from yolov5_lit.config.overrides import as_list, parse
from yolov5_lit.config.schema import ValConfig
from yolov5_lit.config.trainer import build_trainer
from yolov5_lit.data.dataset import class_indices
from yolov5_lit.errors import UserError
from yolov5_lit.evaluation.coco import Evaluation
from yolov5_lit.evaluation.limits import limits_for
from yolov5_lit.export.formats import format_of
from yolov5_lit.inference.opening import open_network
from yolov5_lit.inference.tiling import Tiler, evaluate_in_tiles
from yolov5_lit.training.datamodule import DetectionDataModule
from yolov5_lit.training.evaluation_module import EvaluationModule
from yolov5_lit.training.run_folder import output_folder
from yolov5_lit.training.tracking import Tracking
from yolov5_lit.workflows.file_validation import FileValidation
from yolov5_lit.workflows.messages import show_messages
from yolov5_lit.workflows.split_evaluation import SplitEvaluation

log = logging.getLogger(__name__)


class Validation(SplitEvaluation):
    """Runs a model on whole images. The model may be a weights file, an exported file or an ensemble."""

    def __init__(self, config: ValConfig) -> None:
        if not config.weights:
            raise UserError("Say what to evaluate: weights=runs/train/.../best.safetensors or predictions=FILE.json")
        files = as_list(config.weights)
        on_cpu = all((kind := format_of(file)) and kind.name != "tensorrt" for file in files)
        settings = ({"accelerator": "cpu"} if on_cpu else {}) | config.trainer
        if settings.get("precision") in (None, "auto"):  # bf16 moves the mAP as much as an ablation may.
            settings["precision"] = "32-true"
        self.trainer = trainer = build_trainer(settings)
        device = str(trainer.strategy.root_device)
        self.network = network = open_network(files, device, trainer.precision, config.tta, config.trust)
        image_size, letterbox = network.sizing(config.data.image_size, config.letterbox)
        self.config = config = replace(config, letterbox=letterbox, nms=config.nms.for_model(network.postprocessor))
        network.for_nms(config.nms)  # This refuses at once what the network cannot do.
        self.data = self._open_data(image_size, config.data.hold_out_by or min(network.held_out_by, default=None))
        self._check_hold_out()
        if config.classes is not None:
            self.data.score_only(class_indices(config.classes, network.names, "The model"))
        self.data.suit(network.stride)
        self.protocol = building.protocol(config, self.data, trainer) | {"precision": network.precision}
        self.protocol |= {"nms_inside_file": asdict(network.inner_nms)} if network.inner_nms else {}
        self.module = EvaluationModule(network, config.nms, config.score.max_detections)

    def _open_data(self, image_size: int, hold_out_by: str | None) -> DetectionDataModule:
        config = self.config
        return building.build_datamodule(
            replace(config.data, image_size=image_size, hold_out_by=hold_out_by),
            letterbox=config.letterbox,
            split=config.split,
            model_names=self.network.names,
            as_named=config.data.hold_out_by is None,  # A study sets it, and so gets the split of its runs.
        )

    def _check_hold_out(self) -> None:
        """A model must not be evaluated unawares on held-out images other than those of its own training."""
        data = self.data
        for rule in self.network.held_out_by - {data.held_out_by} if data.held_out_by else ():
            if self._open_data(data.image_size, rule).scored_split.fingerprint() == data.scored_split.fingerprint():
                continue
            if self.config.data.hold_out_by is None:
                raise UserError(
                    "These models held out different images in training, so each may have seen the validation images "
                    "of another. Give a dataset with a validation split, or choose with data.hold_out_by."
                )
            log.warning("Weights that were trained with data.hold_out_by=%s may have seen these images.", rule)

    def introduce(self) -> None:
        super().introduce()
        log.info("Device: %s, precision %s", hardware.describe(self.network.device), self.network.precision)

    def evaluate(self) -> Evaluation:
        self.trainer.validate(self.module, datamodule=self.data, verbose=False)
        if self.module.evaluation is None:
            raise UserError("trainer.limit_val_batches leaves nothing to evaluate.")
        return self.module.evaluation


class TiledValidation(Validation):
    """Predicts each image in overlapping tiles, and evaluates the merged detections against the whole image's."""

    def __init__(self, config: ValConfig, tile: int) -> None:
        super().__init__(config)
        self.require_one_process("val with tile")
        if "limit_val_batches" in config.trainer:
            raise UserError("tile evaluates every image, so leave out trainer.limit_val_batches.")
        self.tile = tile
        tiler = Tiler(self.network, tile, config.data.image_size, self.config.letterbox)
        self.protocol |= {"tile": tile, "image_size": tiler.image_size}

    def evaluate(self) -> Evaluation:
        config, data = self.config, self.data
        return evaluate_in_tiles(
            self.network,
            data.scored_split,
            limits_for(data.ground_truth, config.nms, config.score.max_detections),
            self.tile,
            names=data.names,
            classes=data.model_labels,
            image_size=config.data.image_size,
            letterbox=config.letterbox,
            batch_size=data.batch_size,
        )


def open_validation(config: ValConfig) -> SplitEvaluation:
    """Chooses where the detections come from: a file, a model on tiles, or a model on whole images."""
    if config.predictions is not None:
        return FileValidation(config)
    return Validation(config) if config.tile is None else TiledValidation(config, config.tile)


def validate(*overrides: str) -> dict[str, Any]:
    """Runs `yolov5-lit val` with the same overrides, on one device. It writes files only for `output_dir` or W&B."""
    show_messages()
    return validate_config(compose_config("val", ValConfig, parse(overrides)))


def validate_config(config: ValConfig) -> dict[str, Any]:
    validation = open_validation(config)
    validation.require_one_process("validate()")
    needs_folder = config.output_dir or Tracking.of(config.logger).kind == "wandb"
    folder = output_folder("val", config.output_dir) if needs_folder else None
    scores = validation.run() or {}
    if folder:
        validation.write(scores, folder)
    return scores
