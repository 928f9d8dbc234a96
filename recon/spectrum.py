"""The Epipolar Focus Spectrum (EFS): shear, focal stack, spectrum, and the way back to the EPI.

Equation numbers refer to Li, Wang, Zhu, Zhou and Wang, "Epipolar Focus Spectrum: A Novel Light Field
Representation and Application in Dense-view Reconstruction". Their disparity has the opposite sign: here
a point at disparity d, seen at x from the reference view, is at x − d u from the view at offset u.

An EPI is a tensor (..., views, width), a focal stack (..., layers, width), and an EFS a complex
(..., layers, width) with zero frequency at [layers // 2, width // 2]. `offsets` are the views' ascending
positions minus the reference view's, and disparities are in pixels per unit of offset.
"""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

_LANCZOS_LOBES = 4


def layer_count(disparity_range: tuple[float, float], dense_views: int) -> int:
    """The fewest layers that do not alias (Eq. 9-13, with S = 1), for disparities per dense view."""
    far, near = disparity_range
    return max(1, math.ceil((near - far) * (dense_views - 1) / 2 - 1e-9))


def layer_disparities(disparity_range: tuple[float, float], layers: int) -> NDArray[np.float64]:
    """The middles of `layers` equal parts of the range (Eq. 11)."""
    far, near = disparity_range
    return far + (np.arange(layers) + 0.5) * (near - far) / layers


def shear(epi: Tensor, offsets: ArrayLike, disparity: float) -> Tensor:
    """Shift each view so that points at `disparity` line up with the reference (Eq. 3). Edges repeat."""
    sources = -disparity * np.asarray(offsets, np.float64)[:, None]
    whole = np.floor(sources)
    taps = np.arange(1 - _LANCZOS_LOBES, _LANCZOS_LOBES + 1)
    distances = taps - (sources - whole)
    kernels = np.sinc(distances) * np.sinc(distances / _LANCZOS_LOBES)
    weights = epi.new_tensor(kernels / kernels.sum(axis=1, keepdims=True))
    width = epi.shape[-1]
    columns = (whole + np.arange(taps[0], width + taps[-1])).clip(0, width - 1).astype(np.int64)
    moved = epi.gather(-1, torch.tensor(columns, device=epi.device).expand(*epi.shape[:-1], -1))
    sheared = moved[..., :width] * weights[:, :1]
    for tap in range(1, len(taps)):
        sheared.addcmul_(moved[..., tap : tap + width], weights[:, tap, None])
    return sheared


def aperture_shares(offsets: ArrayLike) -> NDArray[np.float64]:
    """Each view's weight in an integral over the aperture, by the trapezium rule. They sum to 1."""
    gaps = np.diff(np.asarray(offsets, np.float64))
    return np.convolve(gaps / gaps.sum(), (0.5, 0.5)) if len(gaps) else np.ones(1)


def focal_stack(epi: Tensor, offsets: ArrayLike, disparities: ArrayLike) -> Tensor:
    """The sheared EPI's mean over the aperture, at each disparity (Eq. 4)."""
    shares = epi.new_tensor(aperture_shares(offsets))
    return torch.stack([shares @ shear(epi, offsets, each) for each in np.asarray(disparities)], dim=-2)


def efs_from_stack(stack: Tensor) -> Tensor:
    """The focal stack's 2-D Fourier transform (Eq. 5), orthonormal, with phases about its middle layer."""
    spectrum = torch.fft.fft2(torch.fft.ifftshift(stack, dim=-2), norm="ortho")
    return torch.as_tensor(torch.fft.fftshift(spectrum, dim=(-2, -1)))


def stack_from_efs(efs: Tensor) -> Tensor:
    """The inverse of `efs_from_stack`. It drops whatever breaks conjugate symmetry."""
    stack = torch.fft.ifft2(torch.fft.ifftshift(efs, dim=(-2, -1)), norm="ortho").real
    return torch.as_tensor(torch.fft.fftshift(stack, dim=-2))


def efs_from_slices(epi: Tensor, offsets: ArrayLike, disparities: ArrayLike) -> Tensor:
    """The EFS from slices of the EPI's spectrum (Eq. 1-2). The EPI is taken to wrap round in width.

    Each slice is summed over the views exactly, so the views may lie anywhere and nothing is interpolated.
    """
    slicing = _shifts(epi, offsets, disparities) * epi.new_tensor(aperture_shares(offsets))
    return efs_from_stack(_filter_rows(slicing, epi))


def back_project(efs: Tensor, offsets: ArrayLike, disparities: ArrayLike) -> Tensor:
    """The EPI at `offsets`, which must sample the aperture densely (Eq. 17-18 and the inverse transform).

    Only the cone of the EPI's spectrum that `disparities` sweep is restored. The scale, for each view and
    frequency, is the one that restores a plane at the middle disparity.
    """
    stack = stack_from_efs(efs)
    offsets, disparities = np.asarray(offsets, np.float64), np.asarray(disparities, np.float64)
    layers = len(disparities)
    span = np.ptp(disparities) * layers / max(1, layers - 1)
    # The cone's kernel across the views, without aliases: those can cancel it, leaving nothing to divide by.
    slips_px = stack.new_tensor(span * (offsets[:, None] - offsets))
    kernel = torch.sinc(_frequencies(stack) * slips_px)
    response = layers * (kernel @ stack.new_tensor(aperture_shares(offsets)))[:, None]
    return _filter_rows((_shifts(stack, offsets, disparities) / response).mH, stack)


def mirrored(efs: Tensor) -> Tensor:
    """EFS*(−ω_f, −ω_x), which equals the EFS of any real focal stack."""
    layers, width = efs.shape[-2:]
    return efs.flip(-2, -1).roll((1 - layers % 2, 1 - width % 2), (-2, -1)).conj()


def energy_loss(estimate: Tensor, truth: Tensor) -> Tensor:
    """(...): the error's share of the energy in a spectrum or, by Parseval's theorem, in its signal."""
    return (estimate - truth).abs().square().sum((-2, -1)) / truth.abs().square().sum((-2, -1))


def _frequencies(like: Tensor) -> Tensor:
    """(frequencies, 1, 1): those of a real row of `like`, in cycles a pixel."""
    width = like.shape[-1]
    return torch.arange(width // 2 + 1, device=like.device, dtype=like.dtype)[:, None, None] / width


def _shifts(like: Tensor, offsets: ArrayLike, disparities: ArrayLike) -> Tensor:
    """(frequencies, layers, views): the phase factors that shear each view to each disparity."""
    shifts_px = like.new_tensor(np.outer(np.asarray(disparities), np.asarray(offsets)))
    angles = -2 * math.pi * _frequencies(like) * shifts_px
    return torch.complex(angles.cos(), angles.sin())


def _filter_rows(matrices: Tensor, rows: Tensor) -> Tensor:
    """Mix (..., n, width) into (..., m, width) with one (m, n) matrix for each spatial frequency."""
    spectra = torch.fft.rfft(rows).reshape(-1, *matrices.shape[::-2]).permute(2, 1, 0)
    mixed = (matrices @ spectra.contiguous()).permute(2, 1, 0).contiguous()
    return torch.as_tensor(torch.fft.irfft(mixed, rows.shape[-1])).view(*rows.shape[:-2], -1, rows.shape[-1])
