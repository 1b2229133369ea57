"""OpenVINO's IR, converted from ONNX, and quantised to INT8 by NNCF."""

import io
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import openvino
from openvino.preprocess import PrePostProcessor
from torch import Tensor

from yolov5_lit.export import onnx_file
from yolov5_lit.export.description import KEY, Description
from yolov5_lit.export.graph import Job, Runner
from yolov5_lit.hardware import usable_cores


def write(job: Job, path: Path) -> None:
    model = openvino.convert_model(io.BytesIO(onnx_file.convert(job).SerializeToString()))
    if job.calibration is not None:
        model = _quantised(model, [image.numpy() for image in job.calibration])
    model.set_rt_info(job.description.text(), KEY)
    openvino.save_model(model, path, compress_to_fp16=False)


def _quantised(model: openvino.Model, images: list[np.ndarray]) -> openvino.Model:
    """Decoding stays in floating point: 256 steps cannot tell the places in an image apart."""
    import nncf

    feeds_a_layer = set()
    for node in reversed(model.get_ordered_ops()):
        if node.get_type_name() in ("Convolution", "GroupConvolution", "MatMul") or node.name in feeds_a_layer:
            feeds_a_layer |= {node.name, *(value.get_node().name for value in node.input_values())}
    decoding = [node.friendly_name for node in model.get_ordered_ops() if node.name not in feeds_a_layer]
    return nncf.quantize(
        model,
        nncf.Dataset(images),
        preset=nncf.QuantizationPreset.MIXED,  # SiLU's outputs are far from symmetric
        subset_size=len(images),
        ignored_scope=nncf.IgnoredScope(names=decoding, validate=False),
    )


def read(path: Path, precision: str) -> Runner:
    core = openvino.Core()
    model = core.read_model(path)
    description = Description.parse(path, model.get_rt_info(KEY).astype(str) if model.has_rt_info(KEY) else None)
    precision = "bf16-mixed" if precision == "bf16-mixed" else "32-true"
    steps = PrePostProcessor(model)
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(255.0)
    model = steps.build()

    @lru_cache
    def compiled(hint: str) -> Any:
        settings = {"PERFORMANCE_HINT": hint, "INFERENCE_NUM_THREADS": usable_cores(), "ENABLE_CPU_PINNING": False}
        settings["INFERENCE_PRECISION_HINT"] = "bf16" if precision == "bf16-mixed" else "f32"
        return core.compile_model(model, "CPU", settings)

    def run(images: Tensor) -> list[np.ndarray]:
        pixels = images.permute(0, 2, 3, 1).contiguous().numpy()
        return list(compiled("LATENCY")(pixels, share_outputs=False).to_tuple())

    return Runner(description, run, "int8" if description.precision == "int8" else precision)
