"""Doubles the resolution of a disparity estimate. The same weights serve every pyramid level.

An estimate is (B, 3 + CONTEXT_CHANNELS, h, w): the most likely, the nearest plausible and the farthest
plausible disparity in that level's pixels, then learned context.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recon.geometry.filters import (
    blur_planes,
    compute_gradients,
    compute_luma,
    dilate_planes,
    erode_planes,
    upsample_planes,
)
from recon.geometry.learned.blocks import UNet, compress_range, concatenate_features, create_head
from recon.geometry.learned.plane_sweep import CONTEXT_CHANNELS
from recon.geometry.neighbours import Neighbours
from recon.geometry.sampling import Atlas

ENCODING_CHANNELS = [3, 1, 3, CONTEXT_CHANNELS]
"""Colour, luma detail, disparity candidates and context."""


def _propose_candidates(coarse: Tensor, size: tuple[int, ...]) -> Tensor:
    """(B, 3, H, W): the upsampled disparity, and a foreground and a background alternative."""
    mode, front, back = (coarse * 2).split(1, 1)
    maps = torch.cat(
        [
            mode,
            dilate_planes(mode, 1) - erode_planes(mode, 1),
            dilate_planes(front, 1),
            erode_planes(back, 1),
        ],
        1,
    )
    nearest, step, front, back = upsample_planes(maps, size, mode="nearest").split(1, 1)
    centre = torch.where(step > 2, nearest, upsample_planes(mode, size))
    return torch.cat([centre, torch.maximum(front, centre + 0.5), torch.minimum(back, centre - 0.5)], 1)


def _measure_candidates(
    atlas: Atlas, images: Tensor, detail: Tensor, candidates: Tensor, cameras: Neighbours
) -> list[Tensor]:
    """Photometric and cross-view evidence, each (B, 3, H, W), invariant to the cameras' order and count."""
    warped, in_frame = atlas.sample(cameras, candidates[:, :, None])
    colour_cost = (warped[:, :, :, :3] - images[:, None, None]).abs().mean(3)
    detail_error = warped[:, :, :, 3] - detail[:, None]
    depth_gap = warped[:, :, :, 4] - candidates[:, :, None]
    prior = cameras.prior[:, None, :, None, None] * in_frame
    coverage = prior.sum(2)
    is_occluded = torch.sigmoid(depth_gap * 2 - 3)
    robust = prior * (1.05 - is_occluded) / (blur_planes(colour_cost, 1) + 0.004).square()
    robust = robust / (robust.sum(2, keepdim=True) + 1e-3)
    prior = prior / (coverage[:, :, None] + 1e-4)
    gradient_x, gradient_y = compute_gradients(detail[:, None])
    step_x, step_y = cameras.step[:, None, :, :, None, None].unbind(3)
    slope = gradient_x * step_x + gradient_y * step_y
    curvature = blur_planes((robust * slope.square()).sum(2), 1) + 2e-6
    newton_step = blur_planes((robust * slope * detail_error).sum(2), 1) / curvature
    costs = [
        (weight * cost).sum(2) for weight in (prior, robust) for cost in (colour_cost, detail_error.abs())
    ]
    return [
        *(torch.log(cost + 0.001) / 2 + 2 for cost in costs),
        newton_step.clamp(-2, 2),
        torch.log(curvature) / 4 + 2,
        coverage,
        (prior * is_occluded).sum(2),
        (prior * torch.sigmoid(-depth_gap * 2 - 3)).sum(2),
        (robust * depth_gap.clamp(-1, 1)).sum(2),
    ]


def _find_modes(mean: Tensor, probability: Tensor) -> Tensor:
    """The most likely, nearest and farthest modes of a mixture; components under 1 px apart merge."""
    affinity = probability[:, None] * torch.exp(-2 * (mean[:, None] - mean[:, :, None]).square()) + 1e-12
    support = affinity.sum(2)
    merged = (affinity * mean[:, None]).sum(2) / support
    mode = merged.gather(1, support.max(1, keepdim=True).indices)
    plausible = torch.where(support > 0.12, merged, mode)
    return torch.cat([mode, plausible.amax(1, keepdim=True), plausible.amin(1, keepdim=True)], 1)


class Refiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv2d(56, 32, 1)
        self.unet = UNet((32, 48, 64, 96))
        self.head = create_head(32, 16)
        self.context = nn.Conv2d(32, CONTEXT_CHANNELS, 1)

    @staticmethod
    def encode_cameras(images: Tensor, coarse: Tensor) -> Tensor:
        """The `ENCODING_CHANNELS` of (N, 3, H, W) images, given their estimate at half that size."""
        brightness = compute_luma(images)[:, None]
        candidates = _propose_candidates(coarse[:, :3].detach(), images.shape)
        context = upsample_planes(coarse[:, 3:], images.shape, mode="nearest")
        return torch.cat([images, brightness - blur_planes(brightness, 2), candidates, context], 1)

    @staticmethod
    def create_atlas(encodings: Tensor) -> Atlas:
        return Atlas(encodings[:, :5].detach())

    def forward(self, atlas: Atlas, encodings: Tensor, cameras: Neighbours) -> tuple[Tensor, Tensor]:
        """The estimate, and its mixture (B, 3, 3, H, W): each candidate's mean, log weight and scale."""
        images, detail, candidates, _ = encodings.detach().split(ENCODING_CHANNELS, 1)
        centre = candidates[:, :1]
        features = [
            *_measure_candidates(atlas, images, detail, candidates, cameras),
            images * 4 - 2,
            (images - blur_planes(images, 1)) * 20,
            compress_range(candidates[:, 1:] - centre),
            compress_range((centre - blur_planes(centre, 1)) * 10),
            encodings[:, -CONTEXT_CHANNELS:],
        ]
        hidden = self.unet(F.silu(self.embed(concatenate_features(features, 56))))
        offset, logits, scale = self.head(hidden)[:, :9].float().contiguous().split(3, 1)
        mean, log_weight = candidates + offset, logits.log_softmax(1)
        modes = _find_modes(mean.detach(), log_weight.detach().exp())
        mixture = torch.stack([mean, log_weight, F.softplus(scale) + 0.02], 1)
        return torch.cat([modes, self.context(hidden).float()], 1), mixture
