"""Lists the settings of `predict` and `export`. Unlike `schema`, this does not import Lightning."""

from dataclasses import dataclass, field
from typing import Any

from yolov5_lit.config.common import Common
from yolov5_lit.config.overrides import as_list
from yolov5_lit.errors import UserError, require_choice, require_range
from yolov5_lit.export.formats import FORMATS
from yolov5_lit.inference.networks import BATCH_SIZE
from yolov5_lit.ops.letterbox import Letterbox
from yolov5_lit.ops.nms import PredictionNMS


@dataclass
class Input:
    image_size: int | None = None  # By default, the size that the weights were trained at.
    batch_size: int = BATCH_SIZE


@dataclass
class PredictConfig(Common):
    weights: Any = None  # A list of files is an ensemble.
    source: str | None = None
    save: Any = field(default_factory=lambda: ["drawn", "json"])  # `streams.outputs.KINDS` lists all.
    classes: Any = None  # Only these classes, given by name or index, are looked for.
    tta: bool = False  # This switches test-time augmentation on.
    tile: int | None = None  # Large images are searched in overlapping tiles of this many pixels.
    data: Input = field(default_factory=Input)
    letterbox: Letterbox = field(default_factory=Letterbox)
    nms: PredictionNMS = field(default_factory=PredictionNMS)
    device: str = "auto"
    precision: str = "auto"


@dataclass
class ExportData:
    path: str | None = None  # The mAP before and after is measured on this dataset's validation split.
    image_size: Any = None  # It is one side, or [height, width] for a fixed rectangle. By default, the weights'.
    batch_size: int | None = None  # By default, any if the file is dynamic, and else 1.

    def __post_init__(self) -> None:
        if self.image_size is not None and not (1 <= len(self.sides) <= 2 and {*map(type, self.sides)} == {int}):
            raise UserError(f"data.image_size is {self.image_size}, but must be a whole number or [height,width].")

    @property
    def sides(self) -> list[int]:
        return as_list(self.image_size)

    @property
    def rectangle(self) -> tuple[int, int] | None:
        """Returns the height and width, if they differ."""
        return (self.sides[0], self.sides[1]) if len(set(self.sides)) == 2 else None


@dataclass
class ExportConfig(Common):
    format: str = "onnx"
    dynamic: bool | None = None  # The file takes any batch, height and width. By default, wherever that can be.
    with_nms: bool = False  # Only ONNX has this, for one image at a time.
    opset: int = 18
    prune: float = 0.0  # This fraction of each convolution's weights is set to zero.
    int8: bool = False  # Only OpenVINO has this.
    calibration: str | None = None  # INT8 calibrates on these images, or else on the training split of data.path.
    calibration_images: int = 128
    data: ExportData = field(default_factory=ExportData)
    nms: PredictionNMS = field(default_factory=PredictionNMS)

    def __post_init__(self) -> None:
        require_choice("format", self.format, [*FORMATS, "safetensors"])
        require_range("prune", self.prune, 0, 0.99)
        require_range("opset", self.opset, 7, 30)
        require_range("calibration_images", self.calibration_images, 1, 2000)
        require_range("data.batch_size", 1 if self.data.batch_size is None else self.data.batch_size, 1, 4096)
        errors = {
            "int8=true needs format=openvino.": self.int8 and self.format != "openvino",
            "int8=true needs images like those it will see: give data.path=my_set or calibration=a_folder.": (
                self.int8 and not (self.data.path or self.calibration)
            ),
            "int8=true is for any batch size, or for 1.": self.int8 and self.data.batch_size not in (None, 1),
            "data.image_size=[height,width] is for a file of fixed shape, not for dynamic=true or safetensors.": (
                self.data.rectangle and (self.dynamic or self.format == "safetensors")
            ),
            "calibration is for int8=true.": self.calibration and not self.int8,
            "with_nms=true needs format=onnx.": self.with_nms and self.format != "onnx",
            "with_nms=true takes one image at a time.": self.with_nms and self.data.batch_size not in (None, 1),
            "The NMS inside a file is greedy, with one class for a box: leave out with_nms, or nms.kind and "
            "nms.multi_label.": self.with_nms and (self.nms.kind != "greedy" or self.nms.multi_label),
            "Apart from nms.kind=none, nms.* has an effect only with with_nms=true.": not self.with_nms
            and self.nms not in (PredictionNMS(), PredictionNMS(kind="none")),
        }
        for message in filter(errors.get, errors):
            raise UserError(message)
