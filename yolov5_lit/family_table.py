"""The one table that joins the other families to the core: each stable name, and where in `families/` it lives.

Configs and weights files store these names, so they never change. A family is imported only when one is used.
"""

import importlib
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

FAMILY_PARTS: dict[str, dict[str, str]] = {
    # The network
    "norm": {"cross_mini_batch": "yolov4.freebies.CrossMiniBatchNorm"},
    "residual": {"weighted": "yolov4.freebies.WeightedSum", "drop_path": "yolov4.freebies.DropPath"},
    "dropout": {"block": "yolov4.freebies.DropBlock"},
    "block": {"c2f": "yolov8.blocks.C2f", "c3k2": "yolov8.blocks.c3k2"},
    "pooling": {
        "aspp": "yolov4.specials.ASPP",
        "rfb": "yolov4.specials.RFB",
        "residual_sppf": "yolov8.blocks.ResidualSPPF",
    },
    "self_attention": {"c2psa": "yolov8.attention.C2PSA"},
    "backbone": {"yolo11": "yolov8.backbone.YOLO11Backbone"},
    "attention": {"se": "yolov4.specials.squeeze_and_excite", "sam": "yolov4.specials.SAM"},
    "neck": {"sfam": "yolov4.necks.SFAM", "asff": "yolov4.necks.ASFF", "bifpn": "yolov4.necks.BiFPN"},
    "head": {
        "dense": "yolov1.head.DenseHead",
        "decoupled": "yolox.head.DecoupledHead",
        "implicit": "yolov7.head.ImplicitHead",
        "distance": "yolov8.head.distance_head",
        "classifier": "classifier.head.ClassifierHead",
    },
    # From its outputs to detections
    "coder": {"root": "yolov1.head.RootCoder", "point": "yolox.head.PointCoder"},
    "readout": {"linear": "yolov1.head.LinearReadout", "softmax": "darknet.softmax.SoftmaxReadout"},
    "postprocessor": {"tree_walk": "yolo9000.tree.TreeWalk"},
    # The loss
    "assigner": {
        "iou_anchor": "darknet.assigner.IoUAnchorAssigner",
        "responsible": "yolov1.loss.ResponsibleAssigner",
        "joint": "yolo9000.loss.JointAssigner",
        "simota": "yolox.assigner.SimOTA",
        "anchor_ota": "yolov7.loss.AnchorOTA",
        "task_aligned": "yolov8.assigner.TaskAligned",
    },
    "box_loss": {
        "root_error": "yolov1.loss.RootError",
        "offset": "darknet.terms.OffsetLoss",
        "squared_iou": "yolox.loss.SquaredIoULoss",
    },
    "objectness_loss": {"squared_error": "darknet.terms.SquaredObjectness"},
    "class_loss": {"squared_error": "yolov1.loss.SquaredClassError", "cross_entropy": "darknet.softmax.CrossEntropy"},
    "background": {"not_overlapping": "darknet.terms.NotOverlapping", "hardest": "yolov4.hard_examples.Hardest"},
    "extra_losses": {
        "prior": "darknet.terms.PriorTerm",
        "late_l1": "yolox.loss.LateL1Term",
        "auxiliary": "yolov7.loss.AuxiliaryTerm",
    },
    "loss": {
        "darknet": "darknet.loss.DarknetLoss",
        "yolo9000": "yolo9000.loss.YOLO9000Loss",
        "yolox": "yolox.loss.YOLOXLoss",
        "task_aligned": "yolov8.loss.task_aligned_loss",
        "classification": "classifier.loss.ClassificationLoss",
    },
    # The modules that a row of a layer list can name
    "layer": {
        "Signed": "darknet.layers.signed",
        "SamePool": "darknet.layers.same_pool",
        "SecondHalf": "darknet.layers.second_half",
        "Passthrough": "darknet.layers.passthrough",
        "Pyramid": "darknet.layers.pyramid",
        "Alternating": "darknet.layers.alternating",
        "CSPStage": "darknet.layers.csp_stage",
        "NeckCSP": "darknet.layers.neck_csp",
        "SPPCSP": "darknet.layers.sppcsp",
        "MP": "yolov7.layers.strided_pool",
        "SP": "yolov7.layers.same_size_pool",
        "ReOrg": "yolov7.layers.pixel_phases",
        "Shortcut": "yolov7.layers.shortcut",
        "SPPCSPC": "yolov7.layers.sppcspc",
        "RepConv": "yolov7.layers.rep_conv",
        "ELAN": "yolov7.layers.elan",
        "PoolAndStride": "yolov7.layers.pool_and_stride",
        "Pair": "yolov8.layers.pair",
        "C2": "yolov8.layers.c2",
        "C2f": "yolov8.layers.c2f",
        "C3k2": "yolov8.layers.c3k2",
        "C2PSA": "yolov8.layers.c2psa",
        "ResidualSPPF": "yolov8.layers.residual_sppf",
    },
    "last_layer": {"IDetect": "yolov7.layers.IMPLICIT_HEAD", "IAuxDetect": "yolov7.layers.AUXILIARY_HEAD"},
    "layer_list": {"anchor_free": "yolov8.lists.from_ultralytics_form"},  # model files that are not in YOLOv5's form
    # Training
    "callback": {"self_adversarial": "yolov4.self_adversarial.SelfAdversarial"},
    "datamodule": {"tree": "yolo9000.datamodule.TreeDataModule"},
    "model_for_classes": {"softmax": "yolo9000.tree.with_tree"},  # by the model's readout
    "head_for_weights": {"distance": "yolov8.head.as_wide_as"},  # by the head of both the model and its weights
    # Released weights, known by a pattern of the file's name, by one tensor's name, by the package that
    # pickled them, or by a row of their layer list
    "importer_by_file": {r"(?i:.*\.weights)|.+\.conv\.\d+": "darknet.importer.import_darknet"},
    "importer_by_tensor": {"backbone.backbone.stem.conv.conv.weight": "yolox.importer.import_yolox"},
    "importer_by_package": {"ultralytics": "yolov8.importer.import_ultralytics"},
    "training_by_layer": dict.fromkeys(
        ["MP", "SP", "SPPCSPC", "RepConv", "ReOrg", "IDetect", "IAuxDetect"], "yolov7.importer.training_settings"
    ),
}


class FamilyParts(Mapping[str, Any]):
    """One section of the table. Looking a name up imports its family; listing the names does not."""

    def __init__(self, section: str) -> None:
        self._paths = FAMILY_PARTS.get(section, {})

    def __getitem__(self, name: str) -> Any:
        module, _, attribute = self._paths[name].rpartition(".")
        return getattr(importlib.import_module(f"yolov5_lit.families.{module}"), attribute)

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def with_families(section: str, core: dict[str, Any]) -> Mapping[str, Any]:
    """Adds the families' names in a section to those of the core."""
    return ChainMap(FamilyParts(section), core)  # type: ignore[arg-type]
