"""This module evaluates a finished run for a comparison, on images that did not choose its weights."""

import hashlib
import json
import logging
import zlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from yolov5_lit.config import building
from yolov5_lit.config.schema import TrainConfig, ValConfig
from yolov5_lit.config.trainer import build_trainer
from yolov5_lit.data.dataset import Dataset, Split
from yolov5_lit.evaluation.analysis import analyse, mean_over_classes
from yolov5_lit.evaluation.coco import CocoMetric, Evaluation
from yolov5_lit.evaluation.limits import limits_for
from yolov5_lit.files import write_json
from yolov5_lit.models.cost import count_gflops, count_parameters
from yolov5_lit.studies.results import Method, RunResult
from yolov5_lit.studies.views import View, detect_in_view, mean_over_views, views_of
from yolov5_lit.training.provenance import provenance
from yolov5_lit.training.run_folder import RunFolder
from yolov5_lit.weights.loading import load_weights
from yolov5_lit.workflows.validation import Validation

log = logging.getLogger(__name__)

_PRECISION = "32-true"  # Rounding to bf16 moves the mAP by as much as the effects that a study looks for.
_USUAL_METHOD = Method()
_COMPARED_ON = {
    "test": "the test split, with the best validation epoch's weights",
    "val": "the validation split, with the last epoch's weights",
    "unseen": "the validation and test splits together, with the last epoch's weights",
    "fold": "each run's held-out fold, with the last epoch's weights",
}


def run_result(
    run: RunFolder,
    config: TrainConfig,
    dataset: str,
    variant: str,
    file: Path,
    trained: bool,
    trust: Sequence[str],
    method: Method = _USUAL_METHOD,
) -> RunResult:
    """This function evaluates a run as `config` and `method` say, and keeps the outcome in `file` for the next time.

    `trained` is False if the run is another variant's. `trust` lists the modules that its weights may name.
    """
    if run.status != "finished":
        status = "failed" if run.status == "failed" else "missing"
        return RunResult(dataset, variant, config.seed, status, method=method)
    data = building.build_data(config)
    run.require_same_data(data.fingerprint())
    # The best of many epochs is partly luck on the split that chose it, and more so for a noisy variant.
    images = (
        "fold"
        if method.folds
        else "val"
        if "test" not in data.dataset.splits
        else "unseen"
        if method.unseen
        else "test"
    )
    weights = run.best_weights if images == "test" else run.checkpoint
    if not weights.exists():
        log.warning("%s is left out, since %s is gone.", run.path, weights.name)
        return RunResult(dataset, variant, config.seed, "missing", method=method)

    trainer = {"accelerator": config.trainer.get("accelerator"), "devices": 1, "precision": _PRECISION}
    # Another release may evaluate differently, and another device rounds differently.
    made_by = provenance(build_trainer(trainer, []).strategy.root_device)
    settings = {
        **{name: asdict(getattr(config, name)) for name in ("nms", "letterbox", "score")},
        "weights": zlib.crc32(weights.read_bytes()),
        "data": _split_of(data.dataset, images).fingerprint(),
        "views": [method.views, method.mirrored],
        "source": made_by["code"]["source_hash"],
        "libraries": made_by["libraries"],
        "device": made_by["hardware"]["device"],
    }
    measured = json.loads(file.read_bytes()) if file.exists() else {}
    if measured.get("settings") != settings:
        views = views_of(method.views, method.mirrored)
        measured = {"settings": settings} | _measure(weights, images, views, config, trainer, trust)
        file.parent.mkdir(parents=True, exist_ok=True)
        write_json(file, measured)
    del measured["settings"]
    record = run.record()
    return RunResult(
        dataset,
        variant,
        config.seed,
        "finished",
        curve=[(int(row["epoch"]), row["val/map"]) for row in run.read_history() if "val/map" in row],
        epochs=record["epochs"],
        train_seconds=record["train_seconds"] if trained else None,
        method=method,
        weights=weights,
        **measured,
    )


def _split_of(dataset: Dataset, images: str) -> Split:
    """This function gives the images that a key of `_COMPARED_ON` stands for."""
    if images != "unseen":
        return dataset.split("test" if images == "test" else "val")
    val, test = dataset.split("val"), dataset.split("test")
    return val.followed_by(test.subset(np.flatnonzero(~np.isin(test.images.digests, val.images.digests))))


def _all_folds(dataset: Dataset) -> str:
    """This function gives a hash of the images and classes that were dealt into folds, which is the same in each."""
    splits = [dataset.split(name) for name in ("train", "val")]
    digests = np.sort(np.concatenate([split.images.digests for split in splits]))
    objects = sum(len(split.objects.labels) for split in splits)
    return f"{zlib.crc32(repr((dataset.names, objects)).encode() + digests.tobytes()):08x}"


def _measure(
    weights: Path,
    images: str,
    views: Sequence[View],
    config: TrainConfig,
    trainer: dict[str, Any],
    trust: Sequence[str],
) -> dict[str, Any]:
    """This function gives those fields of a `RunResult` that take time to compute."""
    settings = {name: getattr(config, name) for name in ("data", "letterbox", "nms", "score")}
    split_name = "test" if images == "test" else "val"
    validation = Validation(
        ValConfig(weights=str(weights), trust=list(trust), split=split_name, trainer=trainer, **settings)
    )
    data = validation.data
    if images == "unseen":
        data.scored_split = _split_of(data.dataset, images)
    split, protocol = data.scored_split, building.protocol(validation.config, data, validation.trainer)
    protocol |= {"split": images, "views": len(views)}
    evaluations = _evaluate_views(validation, views)
    analyses = [analyse(each.truth, each.rows, protocol["max_detections"], bootstrap=0) for each in evaluations]  # type: ignore[arg-type]
    scores = [each.scores | {"analysis": its.summary()} for each, its in zip(evaluations, analyses, strict=True)]

    stored, digest = load_weights(weights), hashlib.sha256()
    for array in [*(each.float().numpy() for each in stored.state.values()), *(each.rows for each in evaluations)]:
        digest.update(np.asarray(array).tobytes())

    detector = stored.detector(trust)
    return {
        "scores": mean_over_views(scores) | {"protocol": protocol, "map_plain": scores[0]["map"]},
        "pr_curve": np.mean([mean_over_classes(each.precision_by_recall) for each in analyses], axis=0).tolist(),
        "compared_on": _COMPARED_ON[images]
        + f" (labels {_all_folds(data.dataset) if images == 'fold' else split.fingerprint()[:8]})",
        "digest": digest.hexdigest()[:16],
        "parameters": count_parameters(detector.with_one_branch()),
        "gflops": count_gflops(detector.folded(), data.image_size),
    }


@torch.inference_mode()
def _evaluate_views(validation: Validation, views: Sequence[View]) -> list[Evaluation]:
    """This function evaluates each view by itself, and reads each image only once."""
    data, config, truth = validation.data, validation.config, validation.data.ground_truth
    nms, max_detections = limits_for(truth, config.nms, config.score.max_detections)
    metrics = [CocoMetric(truth, max_detections) for _ in views]
    for batch in data.evaluation_loader(data.scored_split):
        for view, metric in zip(views, metrics, strict=True):
            found = detect_in_view(validation.network, batch, view, config.letterbox.fill, nms, data.model_labels)
            metric.update(found, batch.indices)
    return [metric.compute_alone() for metric in metrics]
