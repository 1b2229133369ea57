"""Translates a hyperparameter file, as YOLOv5 or the `ultralytics` package writes it, into our settings.

Nearly all of its keys are ours too. Only those that differ are handled here, so a misspelt key is still refused.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import OmegaConf

from yolov5_lit.errors import UserError, require_range
from yolov5_lit.models.layer_list import count_levels, square_anchors


def from_yolov5_hyp(written: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the file's `hyp.*` settings, and the `model.*` settings that it implies."""
    hyp = dict(written)
    if "dfl" in hyp:  # Only the `ultralytics` package has this gain.
        return _from_ultralytics_hyp(hyp)
    hyp.pop("iou_t", None)  # Every release lists this threshold, but YOLOv5 assigns targets by `anchor_t`.
    if "giou" in hyp:  # The early releases name the box gain after their first box loss.
        hyp.setdefault("box", hyp.pop("giou"))
    if hyp.get("optimizer") in ("SGD", "Adam", "AdamW"):
        hyp["optimizer"] = hyp["optimizer"].lower()

    # `anchors: N` discards the model's anchors, and has N for each level fitted to the data. 0 keeps the model's.
    count = hyp.pop("anchors", None) or 0
    if not isinstance(count, int | float):
        raise UserError("In hyperparameters, `anchors` is their number for each level. Give sizes as model.anchors.")
    if count == 0:
        return hyp, {}
    require_range("`anchors`", count, 1, 100)
    # Evolution leaves fractions such as 3.412. The number of levels is known only once Hydra has chosen the model.
    anchors = "${anchors_for_model:" + str(round(count)) + ",${model.layers},${model.channels},${model.first_level}}"
    return {"autoanchor": "always"} | hyp, {"anchors": anchors}


def _from_ultralytics_hyp(hyp: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    for key in ("bgr", "cls_pw"):  # We have no `bgr`, and our `cls_pw` is YOLOv5's, which means something else.
        if hyp.pop(key, 0):
            raise UserError(f"The `ultralytics` package's `{key}` has no counterpart here. Set it to 0, or remove it.")
    if isinstance(epochs := hyp.pop("close_mosaic", None), int | float):
        hyp["close_mosaic_epochs"] = round(epochs)
    return hyp, {"loss": {"side_gain": hyp.pop("dfl")}}


def _anchors_for_model(count: int, layers: Any, channels: Sequence[int], first_level: int) -> Any:
    levels = count_levels(OmegaConf.to_object(layers)) if layers else len(channels) - first_level + 1  # type: ignore[arg-type]
    return OmegaConf.create(square_anchors(levels, count))


OmegaConf.register_new_resolver("anchors_for_model", _anchors_for_model, replace=True)
