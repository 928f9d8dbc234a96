"""Disparity by plane sweep: the estimate that is sharp at depth edges. Maps are (B, height, width)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from recon.geometry.filters import (
    blur_planes,
    dilate_planes,
    downsample_planes,
    erode_planes,
    upsample_planes,
)
from recon.geometry.matching import Matcher, compute_visible_mean, find_min_cost_index
from recon.geometry.sampling import Atlas, splat_and_close
from recon.geometry.tiles import split_batches

SWEEP_WORK = 16
"""The sweep runs at the finest level where planes × pixels stay within this many whole images."""
BROAD_LEVELS = 2
"""How much coarser than the sweep its broad estimate is."""


def select_sweep_level(span_px: float) -> int:
    """How often to halve the images, for a disparity range of `span_px` per baseline."""
    return max(0, math.ceil(math.log(max(span_px, 1) / SWEEP_WORK, 8)))


def _evaluate_costs(compute_cost: Callable[[Tensor], Tensor], candidates: Tensor, max_px: int) -> Tensor:
    """`compute_cost` over (B, S, h, w) `candidates`, a few surfaces at a time."""
    parts = split_batches(candidates.shape[1], candidates[:, 0].numel(), max_px, candidates.device)
    return torch.cat([compute_cost(candidates[:, part]) for part in parts], 1)


def _find_minimum(cost: Tensor, far: float, spacing: float) -> Tensor:
    """The disparity of least cost, refined by a parabola through its neighbours."""
    plane = find_min_cost_index(cost)
    before, at, after = (cost.gather(1, (plane + i).clamp_(0, cost.shape[1] - 1)) for i in (-1, 0, 1))
    offset = ((before - after) / (2 * (before + after - 2 * at) + 1e-6)).clamp_(-0.5, 0.5)
    return (offset.add_(plane) * spacing + far)[:, 0]


def sweep_planes(matcher: Matcher, far: float, near: float, max_px: int) -> tuple[Tensor, Tensor]:
    """A detailed map at the matcher's level, and a broad one `BROAD_LEVELS` coarser, each in its own pixels.

    Costs from ever wider surroundings are mixed in, so that blank areas follow their edges.
    """
    count = max(3, math.ceil(near - far) + 1)
    planes = torch.linspace(far, near, count, device=matcher.luma.device).view(1, -1, 1, 1)
    cost = _evaluate_costs(
        matcher.compute_cost, planes.expand(len(matcher.luma), -1, *matcher.luma.shape[1:]), max_px
    )
    wider = [downsample_planes(cost)]
    while len(wider) < BROAD_LEVELS or (len(wider) < 6 and min(wider[-1].shape[-2:]) > 3):
        wider.append(downsample_planes(wider[-1]))
    for level in reversed(range(len(wider))):
        wider[level] = blur_planes(wider[level], 1)
        if level + 1 < len(wider):
            wider[level].add_(upsample_planes(wider[level + 1], wider[level].shape), alpha=0.6)
    cost = _evaluate_costs(matcher.aggregate_costs, cost, max_px).add_(
        upsample_planes(wider[0], cost.shape, mode="nearest"), alpha=0.15
    )
    spacing = (near - far) / (count - 1)
    return _find_minimum(cost, far, spacing), _find_minimum(
        wider[BROAD_LEVELS - 1], far, spacing
    ) / 2**BROAD_LEVELS


def upsample_disparity(matcher: Matcher, coarse: Tensor, max_px: int) -> Tensor:
    """Bring a map down one level, letting each pixel near an edge choose its side afresh."""
    options = torch.stack([coarse, dilate_planes(coarse, 1), erode_planes(coarse, 1)], 1) * 2
    candidates = upsample_planes(options, matcher.luma.shape, mode="nearest")
    cost = _evaluate_costs(
        lambda some: matcher.aggregate_costs(matcher.compute_cost(some)), candidates, max_px
    )
    return candidates.gather(1, find_min_cost_index(cost))[:, 0]


def check_across_views(matcher: Matcher, maps: Tensor, max_px: int) -> Tensor:
    """Improve the sweep now that every camera has (N, 2, height, width) `maps`, sweep and flow.

    Each pixel chooses between its own two estimates and the sweeps of its two nearest neighbours, judged
    only by the cameras that could see it there.
    """
    reference, others, surfaces = maps[matcher.reference], matcher.others, Atlas(maps[:, :1])
    splatted, covered = splat_and_close(
        maps[:, :1], others.select_cameras(slice(2)), (maps.shape[2], maps.shape[3])
    )
    candidates = torch.cat(
        [reference, torch.lerp(erode_planes(reference[:, :1], 8), splatted[:, 0], covered[:, 0])], 1
    )

    def compute_cost(disparity: Tensor) -> Tensor:
        positions, inside = matcher.locate(disparity)
        costs, neighbour_disparity = (
            matcher.compute_camera_costs(positions),
            surfaces.read(positions, "nearest")[:, :, :, 0],
        )
        behind_px = neighbour_disparity.sub_(disparity[:, :, None]).mul_(
            others.distance[:, None, :, None, None]
        )
        costs.add_((-0.5 - behind_px).clamp_(0, 1), alpha=0.2)  # They would have seen it, and did not.
        return matcher.aggregate_costs(
            compute_visible_mean(costs, (2 - behind_px).clamp_(0, 1).mul_(inside), 0.3)
        )

    return candidates.gather(1, find_min_cost_index(_evaluate_costs(compute_cost, candidates, max_px)))[:, 0]
