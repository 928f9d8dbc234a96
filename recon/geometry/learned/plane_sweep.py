"""A learned plane sweep at a quarter of the input resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recon.geometry.filters import blur_planes, compute_luma, pad_edges
from recon.geometry.learned.blocks import (
    ResidualBlock,
    UNet,
    compress_range,
    concatenate_features,
)
from recon.geometry.neighbours import Neighbours
from recon.geometry.sampling import Atlas

STRIDE = 4
MATCHING_CHANNELS = 16
CONTEXT_CHANNELS = 16
VOLUME_CHANNELS = (16, 32, 64, 96)
PLANES_PER_CHUNK = 4
"""Bounds the memory of the warped features outside training."""


def _convolve_space(layer: nn.Conv2d, volume: Tensor) -> Tensor:
    """Apply `layer` to each plane of a (B, planes, h, w, C) volume."""
    planes = layer.forward(volume.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    return torch.unflatten(planes, 0, volume.shape[:2])


def _convolve_planes(layer: nn.Conv2d, volume: Tensor) -> Tensor:
    """Apply `layer`, whose kernel is n×1, along the planes of a (B, planes, h, w, C) volume."""
    rays = layer.forward(volume.flatten(2, 3).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    return torch.unflatten(rays, 2, volume.shape[2:4])


class VolumeBlock(nn.Module):
    """A 3-D convolution factored into two 2-D ones, which every backend runs fast."""

    def __init__(self, input_channels: int, channels: int, stride: int = 1, plane_stride: int = 1) -> None:
        super().__init__()
        self.space = nn.Conv2d(input_channels, channels, 3, stride, 1)
        self.planes = nn.Conv2d(channels, channels, (3, 1), (plane_stride, 1), (1, 0), bias=False)

    def forward(self, volume: Tensor) -> Tensor:
        return _convolve_planes(self.planes, F.silu(_convolve_space(self.space, volume)))


class VolumeUNet(nn.Module):
    """Cost aggregation. It is convolutional along the planes, so their count is free."""

    def __init__(self, channels: tuple[int, ...], plane_strides: tuple[int, ...]) -> None:
        super().__init__()
        self.encoder = VolumeBlock(channels[0], channels[0])
        self.decoder = VolumeBlock(channels[0], channels[0])
        self.inner = VolumeUNet(channels[1:], plane_strides[1:]) if len(channels) > 1 else None
        if self.inner:
            self.strides = (plane_strides[0], 2, 2)
            self.down = VolumeBlock(channels[0], channels[1], 2, plane_strides[0])
            self.up = nn.Conv2d(channels[1], channels[0], 1, bias=False)

    def forward(self, volume: Tensor) -> Tensor:
        volume = volume + self.encoder.forward(volume)
        if self.inner:
            inner = _convolve_space(self.up, self.inner(self.down(volume)))
            for axis, stride in enumerate(self.strides, 1):
                inner = inner.repeat_interleave(stride, axis).narrow(axis, 0, volume.shape[axis])
            volume = volume + inner
        return volume + self.decoder.forward(volume)


class PlaneSweep(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(16, 32, 3, padding=1)
        self.half_size = ResidualBlock(32, 1)
        self.down = nn.Conv2d(32, 48, 4, 2, 1)
        self.quarter_size = UNet((48, 64, 96))
        self.project = nn.Conv2d(48, MATCHING_CHANNELS + VOLUME_CHANNELS[0] + CONTEXT_CHANNELS, 1)
        self.visibility = nn.Parameter(torch.full((MATCHING_CHANNELS // 2,), 0.3))
        self.embed = nn.Conv2d(24, VOLUME_CHANNELS[0], 1)
        self.aggregator = VolumeUNet(VOLUME_CHANNELS, (2, 2, 1))
        self.head = nn.Parameter(torch.randn(VOLUME_CHANNELS[0]) * 0.005)

    def encode_cameras(self, images: Tensor) -> Tensor:
        """Matching features, aggregation guide and context of (N, 3, H, W) images, at 1 / `STRIDE`."""
        images = pad_edges(images, 0, -images.shape[3] % STRIDE, 0, -images.shape[2] % STRIDE)
        brightness = compute_luma(images)[:, None]
        detail = compress_range((brightness - blur_planes(brightness, 2)) * 60)
        x = concatenate_features([F.pixel_unshuffle(torch.cat([images * 4 - 2, detail], 1), 2)], 16)
        x = self.project(self.quarter_size(self.down(self.half_size(F.silu(self.stem(x)))))).float()
        matching = F.normalize(x[:, :MATCHING_CHANNELS], dim=1, eps=1e-3) * 4
        return torch.cat([matching, x[:, MATCHING_CHANNELS:]], 1)

    @staticmethod
    def create_atlas(encodings: Tensor) -> Atlas:
        return Atlas(encodings[:, :MATCHING_CHANNELS])

    def _match_planes(self, atlas: Atlas, features: Tensor, cameras: Neighbours, planes: Tensor) -> Tensor:
        """(B, planes, 17, h, w): similarity to the likely visible cameras and to all, and frame coverage."""
        disparity = planes[:, :, None, None, None].expand(-1, -1, 1, *features.shape[-2:])
        warped, in_frame = atlas.sample(cameras, disparity)
        first, second = (warped - features[:, None, None]).square().chunk(2, 3)
        similarity = torch.log(first + second + 0.05) * -0.5
        prior = (cameras.prior[:, None, :, None, None] * in_frame)[:, :, :, None]
        score = (similarity * self.visibility[:, None, None]).sum(3, keepdim=True).clamp(
            -20, 20
        ).exp() * prior
        coverage = prior.sum(2)
        visible = (similarity * (score / (score.sum(2, keepdim=True) + 1e-6))).sum(2)
        return torch.cat([visible, (similarity * prior).sum(2) / (coverage + 1e-3), coverage], 2)

    def compute_logits(self, atlas: Atlas, encodings: Tensor, cameras: Neighbours, planes: Tensor) -> Tensor:
        """(B, planes, h, w). `planes` is (B, planes), evenly spaced by at most about 1 output pixel."""
        features, guide, _ = encodings.split([MATCHING_CHANNELS, VOLUME_CHANNELS[0], CONTEXT_CHANNELS], 1)
        chunks = planes.split(planes.shape[1] if self.training else PLANES_PER_CHUNK, 1)
        matches = torch.cat([self._match_planes(atlas, features, cameras, chunk) for chunk in chunks], 1)
        spacing = (planes[:, 1] - planes[:, 0])[:, None, None, None, None].expand_as(matches[:, :, :1])
        volume = self.embed(concatenate_features([matches.flatten(0, 1), spacing.flatten(0, 1)], 24))
        volume = (volume.unflatten(0, planes.shape) + guide[:, None].to(volume.dtype)).movedim(2, 4)
        logits = (self.aggregator(F.silu(volume)).float() * self.head).sum(4) * 8
        return torch.add(logits, matches[:, :, : MATCHING_CHANNELS // 2].mean(2))

    def forward(
        self, atlas: Atlas, encodings: Tensor, cameras: Neighbours, planes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The estimate for B cameras, as `Refiner` takes it, and the plane logits."""
        logits = self.compute_logits(atlas, encodings, cameras, planes)
        probability = logits.detach().softmax(1)
        cumulative = probability.cumsum(1)
        centres = torch.stack(
            [probability.argmax(1), (cumulative < 0.9).sum(1), (cumulative < 0.1).sum(1)], 1
        )
        indices = [(centres + offset).clamp(0, planes.shape[1] - 1) for offset in (-1, 0, 1)]
        weights = torch.stack([probability.gather(1, index) for index in indices]) + 1e-9
        position = (weights * torch.stack(indices)).sum(0) / weights.sum(0)
        far, spacing = planes[:, :1, None, None], (planes[:, 1] - planes[:, 0])[:, None, None, None]
        return torch.cat([far + position * spacing, encodings[:, -CONTEXT_CHANNELS:]], 1), logits
