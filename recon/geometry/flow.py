"""Disparity by variational flow along the baselines: the estimate that copes with blur and gloss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from recon.geometry.filters import blur_planes, compute_gradients, pad_edges
from recon.geometry.matching import Matcher

NOISE = 0.01
"""Brightness differences beyond this count less and less."""
JACOBI_PASSES = 6
DAMPING = 0.05


def _compute_coupling(disparity: Tensor, stiffness: Tensor, axis: int) -> Tensor:
    """How strongly adjacent pixels pull together; weakly across a step in disparity (total variation)."""
    pull = disparity.diff(dim=axis).mul_(10).square_().add_(1).rsqrt_().mul_(stiffness)
    return F.pad(pull, (1, 1) if axis == -1 else (0, 0, 1, 1))


def refine_by_flow(matcher: Matcher, disparity: Tensor, smoothness: float, warps: int) -> Tensor:
    """Move a (B, h, w) map, by up to a pixel for each warp, to where it best explains the images."""
    luma, step = matcher.luma, matcher.others.step[..., None, None]
    along_x, along_y = compute_gradients(luma[:, None])
    slope = (along_x * -step[:, :, 0]).addcmul_(along_y, -step[:, :, 1])  # Brightness per unit of disparity.
    stiff_x, stiff_y = (smoothness / luma.diff(dim=axis).mul_(15).square_().add_(1) for axis in (-1, -2))
    for _ in range(warps):
        warped, inside = matcher.level.luma_atlas.sample(matcher.others, disparity[:, None, None])
        error = warped[:, 0, :, 0].sub_(luma[:, None])
        error.sub_(blur_planes(error, 4), alpha=0.5)  # Discounts differences of exposure.
        robust_weight = (
            blur_planes(error * error, 1).add_(NOISE**2).rsqrt_().mul_(inside[:, 0]).mul_(slope).div_(NOISE)
        )
        certainty = (robust_weight * slope).mean(1)
        data_term = (certainty * disparity).sub_(robust_weight.mul_(error).mean(1))
        data_term = blur_planes(data_term, 1).add_(disparity, alpha=DAMPING)

        coupling_x, coupling_y = (
            _compute_coupling(disparity, stiff_x, -1),
            _compute_coupling(disparity, stiff_y, -2),
        )
        left, right, above, below = (
            coupling_x[..., :-1],
            coupling_x[..., 1:],
            coupling_y[:, :-1],
            coupling_y[:, 1:],
        )
        total = blur_planes(certainty, 1).add_(left).add_(right).add_(above).add_(below).add_(DAMPING)
        moved = disparity
        for _ in range(JACOBI_PASSES):
            around = pad_edges(moved, 1, 1, 1, 1)
            moved = torch.addcmul(data_term, left, around[:, 1:-1, :-2]).addcmul_(right, around[:, 1:-1, 2:])
            moved.addcmul_(above, around[:, :-2, 1:-1]).addcmul_(below, around[:, 2:, 1:-1]).div_(total)
        disparity = moved.sub_(disparity).clamp_(-1, 1).add_(disparity)
    return disparity
