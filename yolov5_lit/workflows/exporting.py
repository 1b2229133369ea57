"""Exports a model: it prunes, converts, checks the file against PyTorch, and measures the mAP before and after."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolov5_lit.config.composing import compose_config
from yolov5_lit.config.overrides import parse
from yolov5_lit.config.prediction import ExportConfig
from yolov5_lit.data.images import read_fitted
from yolov5_lit.data.readers import open_dataset
from yolov5_lit.errors import UserError
from yolov5_lit.export.description import Description
from yolov5_lit.export.formats import FORMATS, Format, quietly
from yolov5_lit.export.graph import Graph, Job, as_input
from yolov5_lit.export.programs import remember_as_ours
from yolov5_lit.files import move_whole, write_json
from yolov5_lit.inference.checking import check, probes
from yolov5_lit.inference.networks import ExportedNetwork, TorchNetwork
from yolov5_lit.models.input_size import check_detector_size, fixed_size
from yolov5_lit.models.pruning import prune
from yolov5_lit.ops.letterbox import Letterbox, fixed_letterbox
from yolov5_lit.ops.nms import NMS
from yolov5_lit.streams.sources import find_sources
from yolov5_lit.training.run_folder import output_folder, require_unused
from yolov5_lit.weights.format import Weights, save_weights
from yolov5_lit.weights.loading import load_weights
from yolov5_lit.workflows.messages import show_messages

log = logging.getLogger(__name__)

_CHECKED_IMAGES = 4


class Export:
    """Building an Export checks every setting, and writes nothing."""

    def __init__(self, config: ExportConfig) -> None:
        if not config.weights:
            raise UserError("Say what to export: weights=runs/train/.../best.safetensors")
        self.config, self.kind = config, FORMATS.get(config.format)
        if self.kind:
            if self.kind.name == "tensorrt" and self.kind.why_it_cannot_run:
                raise UserError(f"{self.kind.why_it_cannot_run}, also to build an engine.")
            self.kind.module(writing=True)
        if config.output_dir:
            require_unused(Path(config.output_dir).expanduser())
        weights = load_weights(config.weights)
        self.held_out_by = weights.held_out_by
        detector = weights.detector(config.trust)
        self.detector = detector = detector.without_nms() if config.nms.kind == "none" else detector
        self.nms = config.nms.for_model(detector.postprocessor) if config.with_nms else None
        sides = config.data.sides or [weights.image_size]
        for side in sides:
            check_detector_size(detector, side)
        self.image_size, self.rectangle = max(sides), config.data.rectangle
        can_be_dynamic = fixed_size(detector) is None and (self.kind is None or self.kind.can_be_dynamic)
        if config.dynamic and not can_be_dynamic:
            raise UserError(f"{detector.spec.name} as {config.format} has a fixed shape: leave out dynamic=true.")
        self.dynamic = can_be_dynamic and len(sides) == 1 if config.dynamic is None else config.dynamic
        self.letterbox = Letterbox() if self.dynamic else fixed_letterbox(self.rectangle)
        self.images = [self._letterboxed(file) for file in self._image_files()]

    def run(self) -> Path:
        """Returns the model's main file. One that fails its check is not kept."""
        config = self.config
        report: dict[str, Any] = {"settings": asdict(config)}
        if config.data.path:
            report["map_before"] = self._map_of(config.weights)
        if config.prune:
            prune(self.detector, config.prune)
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "model" + (self.kind.suffix if self.kind else ".safetensors"))
            if self.kind:
                if config.with_nms:  # NMS may leave no box to compare, so the network is checked without it too.
                    report["check_without_nms"] = self._convert(self.kind, file, None)
                report["check"] = self._convert(self.kind, file, self.nms)
            else:
                save_weights(Weights.of(self.detector, self.image_size, self.held_out_by), file)
            folder = output_folder("export", config.output_dir)
            # The main file comes last, so that it never appears without its other parts.
            move_whole(sorted(Path(scratch).iterdir(), key=lambda part: part == file), folder)
        file = folder / file.name
        if config.data.path and not (self.kind and self.kind.why_it_cannot_run):
            report["map_after"] = self._map_of(file)
            log.info("mAP@0.5:0.95 %.3f before, %.3f after", report["map_before"], report["map_after"])
        elif config.prune or config.int8:
            log.info("Its cost in mAP was not measured: that needs data.path, and a file that runs here.")
        write_json(folder / "export.json", report)
        log.info("Model: %s", file)
        return file

    def _convert(self, kind: Format, file: Path, nms: NMS | None) -> dict[str, Any] | str:
        config, detector = self.config, self.detector
        description = Description(
            detector.names,
            self.image_size,
            tuple(detector.strides),
            detector.stride,
            self.dynamic,
            batch_size=config.data.batch_size or (None if self.dynamic and not config.with_nms else 1),
            nms=nms,
            precision="int8" if config.int8 else "32-true",
            postprocessor=detector.spec.postprocessor,
            held_out_by=self.held_out_by,
            rectangle=self.rectangle,
        )
        calibration = map(as_input, self.images) if config.int8 else None
        log.info(
            "Converting %s to %s%s",
            detector.spec.name,
            kind.name,
            " with NMS" * bool(nms) + " for use without NMS" * (config.nms.kind == "none"),
        )
        with quietly(), torch.no_grad():
            kind.module().write(Job(Graph(detector, description.nms), description, config.opset, calibration), file)
        if kind.why_it_cannot_run:
            log.warning("It was converted but not run, so it is unchecked: %s.", kind.why_it_cannot_run)
            return "converted but not run"
        if kind.is_program:
            remember_as_ours(file)
        exported = ExportedNetwork(file, kind, "32-true")
        original = TorchNetwork(detector, self.image_size, torch.device("cpu"), "32-true")
        report = check(exported, original, [*probes(exported), *self.images[:_CHECKED_IMAGES]])
        if not report["boxes"]:
            log.warning("It runs, but its NMS left no box to compare. Give data.path, to check it on real images.")
            return report
        shapes = ", ".join("x".join(map(str, shape)) for shape in report["shapes"])
        agreement = (
            f"boxes overlap by {report['mean_iou']:.2f} on average"
            if config.int8
            else f"boxes agree to {report['box_error']:.1g} pixels, confidences to {report['score_error']:.1g}"
        )
        log.info("Checked against PyTorch at %s: %s %s", shapes, f"{report['boxes']:,}", agreement)
        return report

    def _image_files(self) -> Sequence[Path]:
        """Picks evenly spread images for calibrating and checking, and never those that are evaluated."""
        config, files = self.config, []
        if config.calibration:
            files = [Path(source.label) for source in find_sources(config.calibration) if source.is_image]
        elif config.data.path:
            dataset = open_dataset(Path(config.data.path), hold_out_by=self.held_out_by or "photo")
            if split := dataset.splits.get("train"):
                files = [split.path(index) for index in range(len(split))]
        if config.int8 and not files:
            raise UserError("There are no training images to calibrate on. Give calibration=a_folder of images.")
        count = min(config.calibration_images if config.int8 else _CHECKED_IMAGES, len(files))
        return [files[index * len(files) // count] for index in range(count)]

    def _letterboxed(self, file: Path) -> Tensor:
        pixels, original_size = read_fitted(file, self.letterbox.bounds(self.image_size))
        size = self.letterbox.padded_size(np.array(pixels.shape[1::-1]), self.image_size, self.detector.stride)
        return self.letterbox.stack([pixels], [original_size], size.tolist())[0]

    def _map_of(self, weights: object) -> float:
        """Measures the mAP in fp32, with the same letterbox and NMS before and after the export."""
        # These import Lightning, which takes seconds that most exports can save.
        from yolov5_lit.config.schema import Data, ValConfig
        from yolov5_lit.workflows.validation import validate_config

        config = self.config
        data, nms = Data(path=config.data.path, image_size=self.image_size), self.nms or NMS(kind=config.nms.kind)
        settings = ValConfig(str(weights), trust=config.trust, data=data, letterbox=self.letterbox, nms=nms)
        return validate_config(settings)["map"]


def export_model(*settings: str) -> Path:
    """Runs `yolov5-lit export` with the same overrides, and returns the model's main file."""
    show_messages()
    return Export(compose_config("export", ExportConfig, parse(settings))).run()
