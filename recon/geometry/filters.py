"""Small image filters over the last two axes of a tensor, with replicated borders.

They are written as sums of slices, and masks are floats: on a CPU, torch's pooling, comparisons and
`where` cost 10 to 100 times as much as plain arithmetic.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from common.colour import LUMA_WEIGHTS


def pad_edges(planes: Tensor, left: int, right: int, top: int, bottom: int) -> Tensor:
    flat = F.pad(planes.reshape(-1, 1, *planes.shape[-2:]), (left, right, top, bottom), mode="replicate")
    return flat.view(*planes.shape[:-2], *flat.shape[-2:])


def _reduce_window(planes: Tensor, radius: int, join: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """`join` over a window of 2 × radius + 1, by doubling."""
    planes = pad_edges(planes, radius, radius, radius, radius)
    for axis in (-2, -1):
        covered = 0
        while covered < 2 * radius:
            offset = min(covered + 1, 2 * radius - covered)
            length = planes.shape[axis] - offset
            planes = join(planes.narrow(axis, 0, length), planes.narrow(axis, offset, length))
            covered += offset
    return planes


def dilate_planes(planes: Tensor, radius: int) -> Tensor:
    return _reduce_window(planes, radius, torch.maximum)


def erode_planes(planes: Tensor, radius: int) -> Tensor:
    return _reduce_window(planes, radius, torch.minimum)


def blur_planes(planes: Tensor, radius: int) -> Tensor:
    """A mean over 2 × radius + 1 pixels each way, the ends at half weight. `radius` is a power of 2."""
    return _reduce_window(planes, radius, torch.add).mul_(0.25 ** (2 * radius).bit_length())


def downsample_planes(planes: Tensor) -> Tensor:
    """Means of 2×2 blocks."""
    height, width = planes.shape[-2:]
    if height % 2 or width % 2:
        planes = pad_edges(planes, 0, width % 2, 0, height % 2)
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)


def upsample_planes(planes: Tensor, size: tuple[int, ...], factor: int = 2, mode: str = "bilinear") -> Tensor:
    """The inverse of `downsample_planes`, cropped to `size`."""
    flat = F.interpolate(planes.reshape(-1, 1, *planes.shape[-2:]), scale_factor=factor, mode=mode)
    return flat.view(*planes.shape[:-2], *flat.shape[-2:])[..., : size[-2], : size[-1]]


def compute_gradients(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences along x and y."""
    padded = pad_edges(planes, 1, 1, 1, 1) * 0.5
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def compute_luma(colour: Tensor) -> Tensor:
    """(..., 1 or 3, height, width) -> (..., height, width)."""
    if colour.shape[-3] == 1:
        return colour.squeeze(-3)
    red, green, blue = colour.unbind(-3)
    return (red * LUMA_WEIGHTS[0]).add_(green, alpha=LUMA_WEIGHTS[1]).add_(blue, alpha=LUMA_WEIGHTS[2])


def map_channels(matrix: Tensor, planes: Tensor, *, channels_last: bool = False) -> Tensor:
    """A 1×1 convolution of (B, in, h, w) by an (out, in) matrix, with its result in either memory layout.

    A product for each row of pixels stays in a CPU's cache, and is twice as fast as one for the image.
    """
    rows = planes.transpose(1, 2).flatten(0, 1)
    matrices = matrix.to(rows.dtype).expand(len(rows), -1, -1)
    mixed = torch.bmm(rows.mT, matrices.mT).mT if channels_last else torch.bmm(matrices, rows)
    return torch.unflatten(mixed, 0, (len(planes), -1)).transpose(1, 2)


_LANCZOS_HALFWAY = (0.6196, -0.1660, 0.0596, -0.0132)
"""Lanczos-4 taps for the point between two samples, from the nearest pair outwards."""


def upsample_lanczos(planes: Tensor) -> Tensor:
    """Add a Lanczos sample between neighbours: pixel x becomes pixel 2x, and n samples become 2n − 1."""
    taps = len(_LANCZOS_HALFWAY)
    for axis, padding in ((-1, (taps - 1, taps - 1, 0, 0)), (-2, (0, 0, taps - 1, taps - 1))):
        padded, gaps = pad_edges(planes, *padding), planes.shape[axis] - 1
        halfway = torch.zeros_like(planes.narrow(axis, 0, gaps))
        for distance, weight in enumerate(_LANCZOS_HALFWAY):
            halfway.add_(padded.narrow(axis, taps - 1 - distance, gaps), alpha=weight)
            halfway.add_(padded.narrow(axis, taps + distance, gaps), alpha=weight)
        shape = list(planes.shape)
        shape[axis] += gaps
        doubled = planes.new_empty(shape)
        doubled.movedim(axis, 0)[::2] = planes.movedim(axis, 0)
        doubled.movedim(axis, 0)[1::2] = halfway.movedim(axis, 0)
        planes = doubled
    return planes
