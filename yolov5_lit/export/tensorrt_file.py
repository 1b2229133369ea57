"""A TensorRT engine, built from ONNX for the GPU at hand. An engine has no metadata, so its network's name holds it."""

from pathlib import Path

import tensorrt
import torch
from torch import Tensor

from yolov5_lit.errors import RunFailedError, UserError
from yolov5_lit.export import onnx_file
from yolov5_lit.export.description import Description
from yolov5_lit.export.graph import Job, Runner

_LOGGER = tensorrt.Logger(tensorrt.Logger.ERROR)


def write(job: Job, path: Path) -> None:
    builder = tensorrt.Builder(_LOGGER)
    network = builder.create_network()
    parser = tensorrt.OnnxParser(network, _LOGGER)
    if not parser.parse(onnx_file.convert(job).SerializeToString()):
        raise RunFailedError(f"TensorRT cannot read the model: {parser.get_error(0)}")
    network.name = job.description.text()
    config = builder.create_builder_config()
    config.clear_flag(tensorrt.BuilderFlag.TF32)  # which rounds more than the check allows
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise RunFailedError("TensorRT could not build the engine; see its messages above.")
    path.write_bytes(engine)


def read(path: Path, precision: str) -> Runner:
    engine = tensorrt.Runtime(_LOGGER).deserialize_cuda_engine(path.read_bytes())
    if engine is None:
        raise UserError(f"{path}: not an engine for this GPU and this TensorRT. Export it again here.")
    context = engine.create_execution_context()

    def run(images: Tensor) -> list[Tensor]:
        outputs = {name: torch.empty(*engine.get_tensor_shape(name), device="cuda") for name in ("boxes", "scores")}
        tensors = outputs | {"images": (images.cuda() / 255).contiguous()}
        for name, tensor in tensors.items():
            context.set_tensor_address(name, tensor.data_ptr())
        if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RunFailedError("TensorRT could not run the engine; see its messages above.")
        return list(outputs.values())

    return Runner(Description.parse(path, engine.name), run)
