"""YOLO11's self-attention, by which each position of the coarsest feature map sees all others."""

from torch import Tensor, nn
from torch.nn import functional

from yolov5_lit.blocks.conv import ConvBlock, ModuleFactory
from yolov5_lit.blocks.joining import concatenate

_CHANNELS_A_HEAD = 64


class SelfAttention(nn.Module):
    """Multi-head attention among the positions of a [B, C, H, W] feature map.

    Attention alone does not know where a position lies, so a depthwise convolution of the values is added to it.
    """

    def __init__(self, channels: int, conv: ModuleFactory = ConvBlock) -> None:
        super().__init__()
        self.num_heads = max(channels // _CHANNELS_A_HEAD, 1)
        if channels % self.num_heads:
            raise ValueError(f"{channels} channels cannot be shared among {self.num_heads} heads of attention")
        value_width = channels // self.num_heads
        self.widths = [value_width // 2, value_width // 2, value_width]  # These are a head's query, key and value.
        self.qkv = conv(channels, self.num_heads * sum(self.widths), activation=nn.Identity)
        self.position = conv(channels, channels, 3, groups=channels, activation=nn.Identity)
        self.project = conv(channels, channels, activation=nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        images, channels, rows, columns = x.shape
        heads = self.qkv(x).permute(0, 2, 3, 1).reshape(images, rows * columns, self.num_heads, -1).transpose(1, 2)
        query, key, value = heads.split(self.widths, dim=3)  # Each is [B, heads, H * W, its width].
        attended, value = (
            each.transpose(1, 2).reshape(images, rows, columns, channels).permute(0, 3, 1, 2)
            for each in (functional.scaled_dot_product_attention(query, key, value), value)
        )
        return self.project(attended + self.position(value))


class PSA(nn.Module):
    """Position-sensitive attention is a transformer's layer: attention, then a small network at each position."""

    def __init__(self, channels: int, conv: ModuleFactory = ConvBlock) -> None:
        super().__init__()
        self.attention = SelfAttention(channels, conv)
        self.feed_forward = nn.Sequential(
            conv(channels, 2 * channels), conv(2 * channels, channels, activation=nn.Identity)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.feed_forward(x)


class C2PSA(nn.Module):
    """C2PSA is a CSP block that sends half of its channels through `repeats` PSA layers."""

    def __init__(self, channels: int, repeats: int = 1, conv: ModuleFactory = ConvBlock) -> None:
        super().__init__()
        half = channels // 2
        self.entry = conv(channels, 2 * half)
        self.units = nn.Sequential(*(PSA(half, conv) for _ in range(repeats)))
        self.join = conv(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        bypass, attended = self.entry(x).chunk(2, dim=1)
        return self.join(concatenate([bypass, self.units(attended)]))
