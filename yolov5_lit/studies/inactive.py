"""This module finds the settings that do nothing in a run, since a switch that changes only those is inactive.

A study also calls a variant inactive if it ends with the very same weights and detections. That cannot be seen in a
factorial study, where no two runs differ in one switch alone, or on a GPU, where no two runs are the same.
"""

from dataclasses import asdict, replace
from typing import Any

from yolov5_lit.config.building import build_data, build_model_for
from yolov5_lit.config.schema import Recipe, TrainConfig
from yolov5_lit.data.anchors import ENOUGH_RECALL, best_possible_recall, box_sizes
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.parts import target_of
from yolov5_lit.training.datamodule import DetectionDataModule


def effective_settings(config: TrainConfig, has_its_epochs: bool) -> dict[str, Any]:
    """This function gives a run's settings, with one fixed value in place of each that has no effect on its data.

    `has_its_epochs` is False if the number of epochs will be chosen later, to give all variants the same time.
    """
    hyp, model, epochs, data = config.hyp, config.model, config.trainer["max_epochs"], build_data(config)
    if has_its_epochs:
        hyp = replace(hyp, close_mosaic=hyp.epochs_without_mosaic(epochs) / epochs, close_mosaic_epochs=0)
    if not hyp.mosaic or config.data.rect or hyp.close_mosaic == 1:
        hyp = replace(hyp, mosaic=0.0, close_mosaic=0.0, mixup=0.0, copy_paste=0.0)
        hyp = replace(hyp, close_mosaic_epochs=0, own_image_first=False)
    if not hyp.hsv_h:
        hyp = replace(hyp, shift_hue=False)
    if not len(data.training_split.objects.polygons.values):
        hyp = replace(hyp, copy_paste=0.0)
    if not hyp.distillation:
        hyp = replace(hyp, teacher=None)
    if hyp.autoanchor == "auto" and _keeps_its_anchors(config, data):
        hyp = replace(hyp, autoanchor="never")
    hyp = replace(hyp, **{name: getattr(Recipe().with_gains({}), name) for name in unread_hyperparameters(config)})
    accumulates = round((hyp.nominal_batch_size or 0) / data.batch_size) > 1
    if target_of(model.norm) == "cross_mini_batch" and not accumulates:
        model = replace(model, norm=ModelSpec().norm)
    return asdict(replace(config, hyp=hyp, model=model, choices={}))


def unread_hyperparameters(config: TrainConfig) -> list[str]:
    """This function names the settings of `hyp` that a model without anchors or objectness never reads."""
    return ["anchor_t", "obj"] if target_of(config.model.loss) == "task_aligned" else []


def _keeps_its_anchors(config: TrainConfig, data: DetectionDataModule) -> bool:
    anchors = build_model_for(config, data).anchors
    if anchors is None:
        return True
    sizes = box_sizes(data.training_split, data.image_size)
    return best_possible_recall(sizes, anchors, config.hyp.anchor_t) > ENOUGH_RECALL
