"""The convolution block that nearly every layer is made of."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

ModuleFactory = Callable[..., nn.Module]

silu = partial(nn.SiLU, inplace=True)


def batch_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)


class ConvBlock(nn.Module):
    """Convolution, BatchNorm and activation; "CBS" with the default SiLU. The size is divided by exactly `stride`."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: int = 1, stride: int = 1, activation: ModuleFactory = silu
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, padding=(kernel - 1) // 2, bias=False)
        self.norm: nn.Module = batch_norm(out_channels)
        self.activation = activation()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))

    def fold_norm(self) -> None:
        """In evaluation mode BatchNorm is a fixed scale and shift, which the convolution can do for nothing."""
        if isinstance(self.norm, nn.BatchNorm2d | nn.SyncBatchNorm):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()
