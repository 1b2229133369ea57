"""The `predict` command."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from yolov5_lit.cli.printing import print_config
from yolov5_lit.config.common import Common
from yolov5_lit.config.composing import compose_config
from yolov5_lit.config.overrides import Override
from yolov5_lit.errors import UserError
from yolov5_lit.inference.files import find_images, predict_files
from yolov5_lit.inference.predictor import BATCH_SIZE, Predictor
from yolov5_lit.ops.letterbox import Letterbox
from yolov5_lit.ops.nms import NMS
from yolov5_lit.training.run_folder import output_folder

log = logging.getLogger(__name__)


@dataclass
class Input:
    image_size: int | None = None  # null: the size that the weights were trained at
    batch_size: int = BATCH_SIZE


@dataclass
class PredictConfig(Common):
    source: str | None = None
    data: Input = field(default_factory=Input)
    letterbox: Letterbox = field(default_factory=Letterbox)
    nms: NMS = field(default_factory=NMS.for_prediction)
    device: str = "auto"
    precision: str = "auto"


def show(overrides: Sequence[Override]) -> None:
    print_config(compose_config("predict", PredictConfig, overrides))


def run(overrides: Sequence[Override]) -> None:
    config = compose_config("predict", PredictConfig, overrides)
    if not config.weights or not config.source:
        raise UserError("predict needs weights= and source=. See yolov5-lit predict --help.")
    files = find_images(config.source)
    predictor = Predictor(
        config.weights,
        image_size=config.data.image_size,
        batch_size=config.data.batch_size,
        nms=config.nms,
        letterbox=config.letterbox,
        device=config.device,
        precision=config.precision,
        trust=config.trust,
    )
    folder = output_folder("predict", config.output_dir)
    faults = predict_files(predictor, files, folder)
    if len(faults) < len(files):
        log.info("%d images, drawn and as predictions.json: %s", len(files) - len(faults), folder)
    if faults:
        raise UserError("\n  ".join([f"{len(faults)} of {len(files)} images could not be read:", *faults]))
