"""The thin focal stack of one new view: a few slices that hug the estimated surface."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from recon.geometry.filters import blur_planes, compute_gradients, compute_luma, dilate_planes, erode_planes
from recon.geometry.neighbours import Layout, Neighbours
from recon.geometry.warp import Fusion, Sources, Warps, blend_layers

CAMERAS = 4
SLICES = 4
"""The sweep, the flow, just in front of the surface, and just behind it."""
SAMPLES = SLICES * CAMERAS
RETOUCHES = 4
OUTPUT_CHANNELS = SAMPLES + RETOUCHES
FEATURE_PLANES = {
    "deviation": SAMPLES,  # of each sample's brightness from the plain blend's
    "slice deviation": SLICES,
    "spread": SLICES,  # among a slice's cameras, beside the usual
    "hidden": 2 * CAMERAS,  # on the surface, and behind it
    "weight": 2 * CAMERAS,  # in the plain blend
    "depth": SLICES,  # beside the surface's
    "phase": CAMERAS,
    "usual spread": 1,
    "picture": 3,  # the plain blend's detail, brightness and contrast
}
FEATURES = sum(FEATURE_PLANES.values())
EDGE_RADIUS_PX = 2
BRACKET_PX = 0.7
BRACKET_WEIGHT = 0.1
FAINT = 0.015
"""Brightness differences are compressed beyond about this."""


@dataclass(frozen=True)
class Stack:
    colours: list[Tensor]
    """For each slice and camera, (B, C, h, w)."""
    weights: Tensor
    """(B, slices × cameras, h, w): how geometry alone would weigh them."""
    features: Tensor
    """(B, FEATURES, h, w), each of about unit size, and from brightness alone."""
    rig: Tensor
    """(B, 3 × cameras): each camera's step and prior."""

    def compose_views(self, outputs: Tensor) -> Tensor:
        """The new views, from (B, VERDICTS, h, w) changes to the log weights and amounts of retouching."""
        changes, amounts = outputs.split([SAMPLES, RETOUCHES], 1)
        weights = self.weights * changes.clamp(-12, 12).mul_(3 / math.log(2)).exp2_()
        return retouch_image(blend_layers(self.colours, weights) / weights.sum(1, keepdim=True), amounts)


def retouch_image(blended: Tensor, amounts: Tensor) -> Tensor:
    """Shift each pixel, and sharpen it at two scales, by (B, RETOUCHES, h, w) amounts."""
    image = blended.detach()
    soft = blur_planes(image, 1)
    along_x, along_y = compute_gradients(image)
    shift_x, shift_y, fine, broad = amounts[:, :, None].unbind(1)
    blended = blended.addcmul(fine, image - soft)
    blended.addcmul_(shift_x, along_x, value=0.5).addcmul_(shift_y, along_y, value=0.5)
    return blended.addcmul_(broad, soft - blur_planes(soft, 2), value=0.5)


def _compress_into(values: Tensor, scale: float, out: Tensor) -> None:
    """Linear within about `scale`, and levelling off at ±1."""
    torch.div(values, torch.abs(values, out=out).add_(scale), out=out)


def _log_scale(differences: Tensor) -> Tensor:
    """About -1 for a difference of nothing, and 2 for a gross one. It works in place."""
    return differences.add_(0.003).log_().add_(4).mul_(0.6)


def _measure_occlusion_px(sources: Sources, cameras: Neighbours, disparity: Tensor) -> Tensor:
    """(B, S, K, h, w): how far a point lies behind the camera's own surface. Out of frame is far behind."""
    camera_disparity, inside = sources.surfaces.sample(cameras, disparity, "nearest")
    behind_px = camera_disparity[:, :, :, 0].sub_(disparity).mul_(cameras.distance[:, None, :, None, None])
    return behind_px.sub_(inside.sub_(1), alpha=40)


def _sample_phase(
    cameras: Neighbours, surface: Tensor, along_x: Tensor, along_y: Tensor, out: Tensor
) -> None:
    """(B, K, h, w): 1 where a camera's sample falls on a whole pixel across the local edge, -1 halfway.

    Interpolation cannot undo aliasing, so the first kind of sample is the truer.
    """
    shift, step = (2 * math.pi * tensor[..., None, None] for tensor in (cameras.shift, cameras.step))
    in_x, in_y = (step * surface[:, None, None]).sub_(shift).cos_().unbind(2)
    power_x, power_y = along_x.square()[:, None], along_y.square()[:, None]
    total = (power_x + power_y).add_(1e-5)
    torch.mul(in_x, power_x.div_(total), out=out).addcmul_(in_y, power_y.div_(total))


def build_stack(sources: Sources, cameras: Neighbours, warps: Warps) -> Stack:
    surface, brightness = warps.surface, compute_luma(warps.image)
    front, back = (
        dilate_planes(surface, EDGE_RADIUS_PX) + BRACKET_PX,
        erode_planes(surface, EDGE_RADIUS_PX) - BRACKET_PX,
    )
    bracket_colours, inside = sources.colours.sample(cameras, torch.stack([front, back], 1)[:, :, None])
    slices = [*warps.colours.unbind(1), *bracket_colours.add_(warps.tone).unbind(1)]

    # Nothing hides the front slice, and the flow's is hidden about where the sweep's is.
    hidden_px = _measure_occlusion_px(sources, cameras, torch.stack([surface, back], 1)[:, :, None])
    prior = cameras.prior[:, :, None, None] + 1e-6
    on_surface, behind = (2 - hidden_px).clamp_(1e-2, 1).mul_(prior[:, None]).unbind(1)
    slice_weights = [on_surface, on_surface, inside[:, 0].add_(1e-2).mul_(prior), behind]
    weights = torch.cat([warps.weights.flatten(1, 2), *slice_weights[2:]], 1).add_(1e-6)
    weights[:, 2 * CAMERAS :].mul_(BRACKET_WEIGHT)

    # Features go straight to their places, row by row as `mix` likes them. Joining would cost a third more.
    features = surface.new_empty(*surface.shape[:2], FEATURES, surface.shape[2]).transpose(1, 2)
    planes = dict(zip(FEATURE_PLANES, features.split(list(FEATURE_PLANES.values()), 1), strict=True))
    for at, (colours, slice_weight) in enumerate(zip(slices, slice_weights, strict=True)):
        deviation, total = compute_luma(colours) - brightness[:, None], slice_weight.sum(1)
        _compress_into(deviation, FAINT, planes["deviation"][:, at * CAMERAS : (at + 1) * CAMERAS])
        mean = (deviation * slice_weight).sum(1).div_(total)
        _compress_into(mean, FAINT, planes["slice deviation"][:, at])
        spread = deviation.sub_(mean[:, None]).abs_().mul_(slice_weight).sum(1)
        _log_scale(torch.div(spread, total, out=planes["spread"][:, at]))
    torch.mean(planes["spread"], 1, keepdim=True, out=planes["usual spread"])
    planes["spread"].sub_(planes["usual spread"]).mul_(2)
    _compress_into(hidden_px.flatten(1, 2), 1.5, planes["hidden"])
    torch.sqrt(warps.weights.flatten(1, 2), out=planes["weight"])
    depths = torch.stack([*warps.disparity.mean(2).unbind(1), front, back], 1)
    _compress_into(depths.sub_(surface[:, None]), 2, planes["depth"])
    along_x, along_y = compute_gradients(brightness)
    _sample_phase(cameras, surface, along_x, along_y, planes["phase"])
    detail, level, contrast = planes["picture"].unbind(1)
    _compress_into(brightness - blur_planes(brightness, 2), FAINT, detail)
    torch.sub(brightness, 0.5, out=level)
    _log_scale(torch.hypot(along_x, along_y, out=contrast))

    samples = [colour for tensor in slices for colour in tensor.unbind(1)]
    return Stack(samples, weights, features, torch.cat([cameras.step.flatten(1), cameras.prior * 2], 1))


class StackFusion(Fusion):
    """Fuses warps as a learned `weighting_model` of their focal stack directs."""

    context_px = 48
    bytes_per_px = 1700

    def __init__(self, weighting_model: Callable[[Stack], Tensor]) -> None:
        self._weighting_model = weighting_model

    def get_camera_count(self, layout: Layout) -> int:
        return CAMERAS

    def fuse_warps(self, sources: Sources, cameras: Neighbours, warps: Warps) -> Tensor:
        stack = build_stack(sources, cameras, warps)
        return stack.compose_views(self._weighting_model(stack))


class LumaStackFusion(StackFusion):
    """Develops brightness alone, which is quicker, and takes colour from the plain blend."""

    def fuse_warps(self, sources: Sources, cameras: Neighbours, warps: Warps) -> Tensor:
        grey = warps.grey
        return warps.image + (super().fuse_warps(sources.grey, cameras, grey) - grey.image)
