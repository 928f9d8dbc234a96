"""Which end of the disparity range is near. Matching cannot tell, but the edges of things can."""

import torch
from torch import Tensor

from recon.geometry.filters import blur_planes, compute_gradients, dilate_planes, erode_planes
from recon.geometry.matching import Matcher

EDGE_RADIUS_PX = 4
SLOPE_WEIGHT = 0.25


def _compute_balance(evidence: Tensor) -> Tensor:
    """From -1 if all the evidence is against, to 1 if all is for; near 0 if there is hardly any."""
    return evidence.sum() / (evidence.abs().sum() + 2)


def estimate_depth_order(matcher: Matcher, disparity: Tensor) -> Tensor:
    """A vote from about -1 to 1, from one camera's (1, 1, h, w) map."""
    high, low = dilate_planes(disparity, EDGE_RADIUS_PX), erode_planes(disparity, EDGE_RADIUS_PX)
    positions, inside = matcher.locate(torch.cat([high, low], 1))
    differences = blur_planes(matcher.compute_differences(positions), 1)
    at_edge = (high - low - 1.5).clamp(0, 1) * inside.amin((1, 2))[:, None]
    contrast = (
        torch.cat(compute_gradients(matcher.level.colour[matcher.reference]), 1)
        .square()
        .sum(1, keepdim=True)
        .sqrt()
    )

    # Beside an edge, the far surface matches in some cameras and is hidden in others.
    best, max_cost = differences.amin(2), differences.amax(2)
    half_hidden = (max_cost - best) * torch.exp(-best / (0.3 * blur_planes(contrast, 1) + 0.02))
    hiding = (half_hidden[:, 1:] - half_hidden[:, :1]).clamp(-0.2, 0.2) * at_edge

    # An outline moves with the near surface, so the strongest edges lie on the near side of a step.
    side = at_edge * (2 * disparity - high - low) / (high - low + 1e-3)
    sides = torch.cat([side, -side], 1).clamp_min(0)
    area = blur_planes(sides, 8)
    upper, lower = (blur_planes(sides * contrast.square(), 8) / (area + 1e-3)).unbind(1)
    outlines = at_edge[:, 0] * area.prod(1) * (upper - lower) / (upper + lower + 1e-3)

    # Floors and tables come nearer towards the bottom of an image.
    slope = disparity.diff(dim=-2).clamp(-0.1, 0.1) * (1 - at_edge[..., 1:, :])
    return (_compute_balance(hiding) + _compute_balance(outlines)) / 2 + SLOPE_WEIGHT * _compute_balance(
        blur_planes(slope, 8)
    )
