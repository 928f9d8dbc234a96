"""Layers and feature encodings shared by the disparity and synthesis networks. All accept any image size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HEAD_GAIN = 0.02
"""Scales the initial weights of output layers, so that training starts from the geometric prior."""


def compress_range(values: Tensor) -> Tensor:
    """Signed logarithm: linear near 0, and of order 1 for differences of hundreds of pixels."""
    return values.sign() * torch.log1p(values.abs()) / 2


def concatenate_features(features: list[Tensor], channel_count: int) -> Tensor:
    """Join (B, C, h, w) maps in the convolutions' dtype and layout, zero-padded to `channel_count`."""
    first = features[0]
    dtype = torch.bfloat16 if torch.is_autocast_enabled(first.device.type) else torch.float32
    padding_count = channel_count - sum(feature.shape[1] for feature in features)
    padding = first.new_zeros(len(first), padding_count, *first.shape[2:])
    joined = torch.cat([feature.to(dtype) for feature in (*features, padding)], 1)
    return joined.contiguous(memory_format=torch.channels_last)


def create_head(input_channels: int, output_channels: int, kernel_size: int = 3) -> nn.Conv2d:
    head = nn.Conv2d(input_channels, output_channels, kernel_size, padding=kernel_size // 2)
    assert head.bias is not None
    head.weight.data.mul_(HEAD_GAIN)
    head.bias.data.zero_()
    return head


def upsample_subpixels(subpixels: Tensor, size: tuple[int, ...]) -> Tensor:
    """`pixel_shuffle` by 2 that keeps the channels-last layout, cropped to `size`."""
    count, _, height, width = subpixels.shape
    blocks = subpixels.permute(0, 2, 3, 1).reshape(count, height, width, 2, -1).transpose(2, 3)
    pixels = blocks.reshape(count, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)
    return pixels[..., : size[-2], : size[-1]]


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, second_kernel_size: int = 3) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, second_kernel_size, padding="same", bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second.forward(F.silu(self.first(x)))


class UNet(nn.Module):
    """A recursive U-Net with one level per entry of `channels`. The outermost level is the lightest."""

    def __init__(self, channels: tuple[int, ...], second_kernel_size: int = 1) -> None:
        super().__init__()
        self.encoder = ResidualBlock(channels[0], second_kernel_size)
        self.decoder = ResidualBlock(channels[0], second_kernel_size)
        self.inner = UNet(channels[1:], 3) if len(channels) > 1 else None
        if self.inner:
            self.down = nn.Conv2d(channels[0], channels[1], 3, 2, 1)
            self.up = nn.Conv2d(channels[1], 4 * channels[0], 1, bias=False)

    def forward(self, x: Tensor, half_size_context: Tensor | None = None) -> Tensor:
        x = self.encoder(x)
        if self.inner:
            inner = self.down(x) if half_size_context is None else self.down(x) + half_size_context
            x = x + upsample_subpixels(self.up(self.inner(inner)), x.shape)
        return self.decoder.forward(x)
