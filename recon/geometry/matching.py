"""How badly cameras disagree at a supposed disparity, and how that cost is pooled over a surface."""

from functools import cached_property

import torch
from torch import Tensor

from recon.geometry.filters import (
    blur_planes,
    compute_gradients,
    compute_luma,
    downsample_planes,
    upsample_lanczos,
)
from recon.geometry.neighbours import Neighbours
from recon.geometry.sampling import Atlas

HALF_COST_DIFFERENCE = 0.12
"""Costs saturate towards 1, and reach a half at this summed feature difference."""
UNSEEN_COST = 0.5
"""The cost where no camera can say: worse than a match, better than a mismatch."""


class Level:
    """The cameras' images at one scale, prepared for matching on first use."""

    def __init__(self, colour: Tensor) -> None:
        self.colour = colour
        """(N, 1 or 3, height, width)."""
        self.luma = compute_luma(colour)

    @cached_property
    def coarser(self) -> "Level":
        return Level(downsample_planes(self.colour))

    def get_coarser(self, levels: int) -> "Level":
        return self.coarser.get_coarser(levels - 1) if levels else self

    @cached_property
    def features(self) -> Tensor:
        """(N, 3 or 5, height, width): brightness, its gradients, and colour differences."""
        planes = [self.luma * 0.5, *compute_gradients(self.luma)]
        if self.colour.shape[1] == 3:
            planes += [(self.colour[:, channel] - self.luma) * 0.5 for channel in (0, 2)]
        return torch.stack(planes, 1)

    @cached_property
    def feature_atlas(self) -> Atlas:
        return Atlas(self.features)

    @cached_property
    def luma_atlas(self) -> Atlas:
        return Atlas(upsample_lanczos(self.luma[:, None]), density=2)


class Matcher:
    """Compares B cameras of a level with their neighbours."""

    def __init__(self, level: Level, cameras: Neighbours) -> None:
        """`cameras` lists each camera itself first."""
        self._cameras = cameras
        self.level, self.reference = level, cameras.index[:, 0]
        self.others = cameras.select_cameras(slice(1, None))
        self.luma = level.luma[self.reference]

    def get_coarser(self, levels: int) -> "Matcher":
        """The same cameras on images halved `levels` times."""
        return (
            Matcher(self.level.get_coarser(levels), self._cameras.scale_to_level(levels)) if levels else self
        )

    @cached_property
    def _features(self) -> Tensor:
        return self.level.features[self.reference][:, None, None]

    def locate(self, disparity: Tensor) -> tuple[Tensor, Tensor]:
        """For (B, S, h, w) disparities, the places in each neighbour, and `inside` (B, S, K, h, w)."""
        return self.level.feature_atlas.locate(self.others, disparity[:, :, None])

    def compute_differences(self, positions: Tensor) -> Tensor:
        """(B, S, K, h, w): how far each neighbour is from the camera's own image."""
        return self.level.feature_atlas.read(positions).sub_(self._features).abs_().sum(3)

    def compute_camera_costs(self, positions: Tensor) -> Tensor:
        """`compute_differences`, saturated so that no outlier dominates."""
        difference = self.compute_differences(positions)
        return difference.div_(difference + HALF_COST_DIFFERENCE)

    def compute_cost(self, disparity: Tensor) -> Tensor:
        """(B, S, h, w), mostly from the better half of the neighbours: the rest may be occluded."""
        positions, inside = self.locate(disparity)
        costs = self.compute_camera_costs(positions)
        costs = torch.lerp(compute_visible_mean(costs, inside, 0.5)[:, :, None], costs, inside)
        if costs.shape[2] == 4:
            a, b, c, d = costs.unbind(2)
            best = torch.minimum(torch.minimum(a, b) + torch.minimum(c, d), torch.minimum(a + b, c + d)) * 0.5
        else:
            best = costs.amin(2)
        return best.lerp_(costs.mean(2), 0.4)

    @cached_property
    def _guide(self) -> tuple[Tensor, Tensor, Tensor]:
        guide = self.luma[:, None]
        mean = blur_planes(guide, 2)
        return guide, mean, 1 / (blur_planes(guide * guide, 2) - mean * mean + 1e-3)

    def aggregate_costs(self, cost: Tensor) -> Tensor:
        """Smooth (B, S, h, w) costs without crossing the image's edges: a guided filter."""
        guide, guide_mean, inverse_variance = self._guide
        mean = blur_planes(cost, 2)
        slope = blur_planes(cost * guide, 2).addcmul_(mean, guide_mean, value=-1).mul_(inverse_variance)
        return blur_planes(mean.addcmul_(slope, guide_mean, value=-1), 2).addcmul_(
            blur_planes(slope, 2), guide
        )


def compute_visible_mean(costs: Tensor, visibility: Tensor, prior_count: float) -> Tensor:
    """The mean over cameras (axis 2), with `prior_count` cameras' worth of `UNSEEN_COST` mixed in."""
    return (
        (costs * visibility).sum(2).add_(prior_count * UNSEEN_COST).div_(visibility.sum(2).add_(prior_count))
    )


def find_min_cost_index(cost: Tensor) -> Tensor:
    """`cost.argmin(1, keepdim=True)`, by arithmetic that is ten times as fast on a CPU."""
    rank = torch.arange(cost.shape[1], dtype=cost.dtype, device=cost.device).view(-1, 1, 1)
    excess = (cost - cost.amin(1, keepdim=True)).sign_()
    return torch.add(rank, excess, alpha=cost.shape[1]).amin(1, keepdim=True).long()
