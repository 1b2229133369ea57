"""Prepares a detector for the fastest inference."""

import platform

import torch
from torch import Tensor, nn

from yolov5_lit import hardware
from yolov5_lit.blocks.conv import ConvBlock
from yolov5_lit.models.detector import Detector

_FUSABLE: dict[type, str] = {nn.SiLU: "swish", nn.ReLU: "relu", nn.LeakyReLU: "leaky_relu", nn.Hardswish: "hardswish"}


def accelerated(detector: Detector, device: torch.device, precision: str) -> Detector:
    """Returns a fused copy on `device`, to run under that precision's autocast. It cannot be trained or saved."""
    detector = detector.folded().to(device)
    autocast = hardware.autocast(device, precision)
    dtype = torch.float32 if precision == "32-true" else autocast.fast_dtype
    has_onednn = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
    packs = device.type == "cpu" and has_onednn
    packs &= dtype == torch.float32 or (dtype == torch.bfloat16 and hardware.has_bf16(device))
    for block in [module for module in detector.modules() if type(module) is ConvBlock]:
        block.conv.to(dtype)  # Otherwise autocast would convert the weights at every call.
        if packs and isinstance(block.norm, nn.Identity):
            _speed_up(block)
    return detector


def _speed_up(block: ConvBlock) -> None:
    """On one small image, calling a convolution takes about as long as computing it. So both are made quicker."""
    conv, is_fusable = block.conv, type(block.activation) in _FUSABLE
    is_pointwise = conv.kernel_size == conv.stride == (1, 1) and conv.padding == (0, 0) and conv.groups == 1
    kind = PointwiseConv if is_pointwise and conv.weight.dtype == torch.float32 else PackedConv
    block.conv = kind(conv, block.activation if is_fusable else nn.Identity())  # type: ignore[assignment]
    if is_fusable:
        block.activation = nn.Identity()
    is_edited = any("forward" in vars(each) for each in block.modules())
    if isinstance(block.activation, nn.Identity) and not is_edited:
        block.forward = block.conv.forward  # type: ignore[method-assign, assignment]


class PackedConv(nn.Module):
    """This convolution keeps its weights in the memory layout of oneDNN, and applies its activation in the same kernel.

    These are the calls that `torch.compile` would make, without the minute that it takes to get there.
    """

    def __init__(self, conv: nn.Conv2d, activation: nn.Module) -> None:
        super().__init__()
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        self.weight = conv.weight.data
        self._for_shape: dict[torch.Size, Tensor] = {}
        self._for_order: dict[bytes, Tensor] = {}
        self.bias = None if conv.bias is None else conv.bias.data
        slope = [activation.negative_slope] if isinstance(activation, nn.LeakyReLU) else []
        self.ending = _FUSABLE.get(type(activation), "none"), slope, ""
        self._convolve = torch.ops.mkldnn._convolution_pointwise.default

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype, memory_format=torch.channels_last)
        return self._convolve(x, self._packed(x.shape), self.bias, *self.geometry, *self.ending)

    def _packed(self, shape: torch.Size) -> Tensor:
        """Returns the weights in the layout for this input shape, since a wrong layout is several times slower."""
        if shape not in self._for_shape:
            packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, list(shape))
            order = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._for_shape[shape] = self._for_order.setdefault(order, packed)
        return self._for_shape[shape]


class PointwiseConv(PackedConv):
    """A 1x1 convolution is a matrix product with a row for each position, which takes a tenth of the time to call.

    On a large input oneDNN's convolution wins that back, since it applies the activation in the same pass.
    """

    MOST_POSITIONS = 1500

    def __init__(self, conv: nn.Conv2d, activation: nn.Module) -> None:
        super().__init__(conv, activation)
        self.matrix = self.weight.flatten(1).T.contiguous()  # [in, out]
        self._activate = activation.forward

    def forward(self, x: Tensor) -> Tensor:
        images, channels, rows, columns = x.shape
        if images * rows * columns > self.MOST_POSITIONS or self.bias is None:
            return super().forward(x)
        y = torch.addmm(self.bias, x.permute(0, 2, 3, 1).reshape(-1, channels), self.matrix)
        return self._activate(y).view(images, rows, columns, -1).permute(0, 3, 1, 2)
