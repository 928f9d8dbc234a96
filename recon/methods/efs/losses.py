"""The training losses of `best` quality."""

import torch
from torch import Tensor

from recon.geometry.filters import compute_luma, dilate_planes, downsample_planes, erode_planes


def compute_sweep_loss(logits: Tensor, planes: Tensor, expected: Tensor) -> Tensor:
    """Cross-entropy with the histogram of the `expected` disparity over each 4×4 block."""
    position = (expected - planes[:, :1, None, None]) / (planes[:, 1] - planes[:, 0])[:, None, None, None]
    plane_index = torch.arange(planes.shape[1], device=planes.device)[:, None, None]
    histogram = downsample_planes(
        downsample_planes((1 - (position.clamp(0, planes.shape[1] - 1) - plane_index).abs()).clamp_min(0))
    )
    return -(histogram * logits.log_softmax(1)).sum(1).mean()


def compute_mixture_loss(mixture: Tensor, expected: Tensor) -> Tensor:
    """Negative log-likelihood under a Cauchy mixture, with depth edges weighted 3 times."""
    mean, log_weight, scale = mixture.unbind(1)
    error = mean - expected
    likelihood = (log_weight + scale.log() - torch.log(scale.square() + error.square())).logsumexp(1)
    loss = 0.5 * torch.log1p(error.abs().amin(1)) - likelihood
    weight = 1 + 2 * (dilate_planes(expected, 1) - erode_planes(expected, 1) > 1)[:, 0].float()
    return (loss * weight).mean() / weight.mean()


def compute_image_loss(actual: Tensor, expected: Tensor) -> Tensor:
    """Logarithms of the squared and absolute errors, mostly in luma, so that every view counts equally."""
    error = actual - expected
    luma_error = compute_luma(error)
    squared = 0.7 * luma_error.square().mean((1, 2)) + 0.3 * error.square().mean((1, 2, 3))
    absolute = 0.5 * luma_error.abs().mean((1, 2)) + 0.5 * error.abs().mean((1, 2, 3))
    return (torch.log(squared + 1e-5) + 0.7 * torch.log(absolute + 1e-3)).mean()
