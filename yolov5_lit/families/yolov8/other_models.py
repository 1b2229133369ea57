"""Recognises the models of the `ultralytics` package that yolov5-lit does not have, so that an error can name them."""

from collections.abc import Sequence

from yolov5_lit.errors import UserError

# Each is known by how the name of its head starts, since YOLO26's heads are called Segment26 and so on.
_TASKS = {
    "Segment": "a segmentation",
    "Semantic": "a semantic segmentation",
    "Pose": "a pose",
    "OBB": "an oriented box (OBB)",
    "Classify": "a classification",
}
# Each is known by a module that no detector below it has.
_DETECTORS = {
    "YOLOE": "YOLOE",
    "WorldDetect": "YOLO-World",
    "RTDETRDecoder": "RT-DETR",
    "v10Detect": "YOLOv10",
    "A2C2f": "YOLO12",
    "RepNCSPELAN4": "YOLOv9",
}


def refuse_other_models(kinds: Sequence[str]) -> None:
    """`kinds` has the class name of each layer of a checkpoint or a layer list, and ends with the head's."""
    for start, task in _TASKS.items():
        if kinds[-1].startswith(start):
            raise UserError(f"This is {task} model, whose head is {kinds[-1]}. yolov5-lit takes only detection models.")
    for start, detector in _DETECTORS.items():
        for kind in kinds:
            if kind.startswith(start):
                raise UserError(
                    f"This is {detector} or a model based on it, since it has {kind}. Of the detectors of the "
                    "`ultralytics` package, yolov5-lit has YOLOv5u, YOLOv8, YOLO11 and YOLO26."
                )
