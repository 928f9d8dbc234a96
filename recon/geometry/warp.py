"""Warping the captured views to new viewpoints and blending them: the `warp` method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from recon.geometry.filters import (
    blur_planes,
    compute_luma,
    downsample_planes,
    erode_planes,
    upsample_lanczos,
    upsample_planes,
)
from recon.geometry.neighbours import Layout, Neighbours
from recon.geometry.sampling import Atlas, splat_and_close

OUTLIER_DIFFERENCE = 0.04
"""A warp this far in brightness from the first blend loses half its weight."""


class Sources:
    """A few cameras' images and disparity maps, over one window, ready to be warped."""

    def __init__(self, images: Tensor, maps: Tensor) -> None:
        """`images` is (N, C, height, width) and `maps` (N, estimates, height, width)."""
        self.images, self.maps = images, maps

    @cached_property
    def colours(self) -> Atlas:
        """Bilinear lookups in a Lanczos-doubled image are as sharp as bicubic, at a third of the cost."""
        crisp = torch.lerp(self.images, blur_planes(self.images, 1), -0.06)
        return Atlas(upsample_lanczos(crisp), density=2)

    @cached_property
    def backdrop(self) -> Atlas:
        """The farthest surface nearby: the best guess at what no camera sees."""
        return Atlas(erode_planes(self.maps[:, -1:], 8))

    @cached_property
    def grey(self) -> "Sources":
        return Sources(compute_luma(self.images)[:, None], self.maps)

    @cached_property
    def surfaces(self) -> Atlas:
        """Each camera's sweep, to tell whether it can see a point."""
        return Atlas(self.maps[:, :1])


@dataclass(frozen=True)
class Warps:
    """K cameras, each warped to B viewpoints by S estimates of its disparity."""

    colours: Tensor
    """(B, S, K, C, h, w)."""
    disparity: Tensor
    """(B, S, K, h, w), in pixels per baseline."""
    inside: Tensor
    """(B, S, K, h, w): 0 where the camera's frame ends."""
    weights: Tensor
    """(B, S, K, h, w), summing to 1 over S and K."""
    tone: Tensor
    """(B, 1, K, 1, h, w): what was added to each camera's `colours` to match the viewpoint's brightness."""

    @property
    def grey(self) -> "Warps":
        return replace(self, colours=compute_luma(self.colours)[:, :, :, None])

    @cached_property
    def image(self) -> Tensor:
        """(B, C, h, w)."""
        return blend_layers(self.colours.flatten(1, 2).unbind(1), self.weights.flatten(1, 2))

    @cached_property
    def surface(self) -> Tensor:
        """(B, h, w): the sweep's disparity, taken from the cameras that count most."""
        sharpened = self.weights[:, 0].square().square_().add_(1e-20)
        return (self.disparity[:, 0] * sharpened).sum(1) / sharpened.sum(1)


def blend_layers(colours: Sequence[Tensor], weights: Tensor) -> Tensor:
    """The sum of N (B, C, h, w) layers by (B, N, h, w) weights, without a temporary of the stack's size."""
    layers = zip(colours, weights[:, :, None].unbind(1), strict=True)
    total = torch.mul(*next(layers))
    for colour, weight in layers:
        total.addcmul_(colour, weight)
    return total


def _normalize_weights(weights: Tensor) -> Tensor:
    return weights.div_(weights.sum((1, 2), keepdim=True))


def _estimate_tone_offsets(deviation: Tensor, confidence: Tensor, cameras: Neighbours) -> Tensor:
    """Smooth offsets that bring every camera to the brightness expected at the viewpoint.

    Without them, exposure and sheen show as blotches wherever a camera is hidden.
    """
    confidence, sparse = confidence[..., ::2, ::2].clamp_max(0.5), deviation[..., ::2, ::2]
    sums = blur_planes(
        downsample_planes(downsample_planes(torch.stack([confidence * sparse, confidence]).sum(2))), 1
    )
    offset = sums[0] / (sums[1] + 0.1)
    expected = (offset * cameras.affine_prior[..., None, None]).sum(1, keepdim=True)
    return upsample_planes(expected - offset, deviation.shape, 8)[:, None, :, None]


def warp_sources(sources: Sources, cameras: Neighbours, size: tuple[int, int]) -> Warps:
    """Weigh each warp by its camera's nearness, whether it sees the pixel, and whether the others agree."""
    disparity, covered = splat_and_close(sources.maps, cameras, size)
    prior = cameras.prior[:, None, :, None, None] + 1e-6
    weights = covered * prior
    unmoved = disparity.new_zeros(len(cameras), 1, 1, *size)
    backdrop = sources.backdrop.sample(cameras.select_cameras(slice(1)), unmoved, "nearest")[0][:, :, :, 0]
    consensus = (disparity * weights).sum((1, 2), keepdim=True).add_(backdrop, alpha=1e-4)
    consensus.div_(weights.sum((1, 2), keepdim=True).add_(1e-4))
    disparity.addcmul_(1 - covered, consensus)

    colours, inside = sources.colours.sample(cameras, disparity)
    weights = _normalize_weights(weights.add_(prior, alpha=1e-3).mul_(inside + 1e-3))
    brightness = compute_luma(colours)
    deviation = brightness - (brightness * weights).sum((1, 2), keepdim=True)
    _normalize_weights(weights.div_(blur_planes(deviation.square(), 1).add_(OUTLIER_DIFFERENCE**2)))
    tone = _estimate_tone_offsets(deviation, weights / prior, cameras)
    return Warps(colours.add_(tone), disparity, inside, weights, tone)


class Fusion:
    """How a method turns warps into an image. This base class blends them, and is the `warp` method."""

    context_px = 24
    """How far beyond a tile the method looks."""
    bytes_per_px = 500

    def get_camera_count(self, layout: Layout) -> int:
        return layout.surrounding_count

    def create_sources(self, images: Tensor, maps: Tensor) -> Sources:
        """Holds whatever the method computes once per camera."""
        return Sources(images, maps)

    def render_views(self, sources: Sources, cameras: Neighbours, size: tuple[int, int]) -> Tensor:
        """(B, C, *size)."""
        return self.fuse_warps(sources, cameras, warp_sources(sources, cameras, size))

    def fuse_warps(self, sources: Sources, cameras: Neighbours, warps: Warps) -> Tensor:
        """(B, C, h, w)."""
        return warps.image

    def find_disaster_areas(self, sources: Sources, cameras: Neighbours, warps: Warps) -> Tensor | None:
        """(B, h, w): where the method had to try again, if it ever does."""
        return None
