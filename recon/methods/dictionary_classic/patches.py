"""Light-field patches: 8×8 pixels of one colour channel, across every view of a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from common.errors import PlenorigError
from recon.devices import convert_to_tensor
from recon.field import Grid, LightField
from recon.spectrum import shear

PATCH_PX = 8
FLAT_RMS = 0.01
"""A patch whose first and last views differ by less, on a scale of 0 to 1, shows no parallax."""


def shift_to_disparity(planes: Tensor, offset: NDArray[np.float64], disparity: float) -> Tensor:
    """Shift (..., height, width), seen from an (x, y) `offset`, so that `disparity` becomes zero."""
    across = shear(planes.unsqueeze(-2), offset[:1], disparity).squeeze(-2)
    return shear(across.mT.unsqueeze(-2), offset[1:], disparity).squeeze(-2).mT


def find_dominant_disparity(field: LightField) -> float:
    """The disparity at which a surveyed field's views agree best: patches are cut with it at zero.

    The views are first reduced until the whole range is a few pixels wide, which makes this about the
    mean disparity of the scene, weighted by contrast.
    """
    assert field.handedness and field.disparity_range
    far, near = field.disparity_range
    chosen = np.linalg.norm(field.positions - field.centre, axis=1).argsort()[:9]
    offsets = field.camera_positions[chosen] - field.camera_positions[chosen].mean(axis=0)
    factor = int(np.clip((near - far) * np.abs(offsets).max() / 4, 1, max(1, min(field.size) / 16)))
    grey = [
        F.avg_pool2d(convert_to_tensor(field.views[[view]], torch.device("cpu")).mean(1), factor)
        for view in chosen
    ]

    def disagreement(disparity: float) -> float:
        moved = [
            shift_to_disparity(view, offset, disparity / factor)
            for view, offset in zip(grey, offsets, strict=True)
        ]
        return float(torch.cat(moved).var(0).mean())

    return float(min(np.linspace(far, near, 21), key=disagreement))


class PatchPool:
    """Random patches from dense scenes, with the colour channels pooled and flat patches left out.

    Each scene is (rows, columns, height, width, channels), of integers, with its cameras running right
    and down. A patch is any `grid` of its views, in any mirror image that keeps them so.
    """

    def __init__(self, scenes: Sequence[NDArray[Any]], grid: Grid) -> None:
        self._grid = grid
        # (channel, y, x, first row, first column, 8, 8, rows, columns). Views come last, so reads are long.
        self._windows = [
            sliding_window_view(
                scene.transpose(4, 2, 3, 0, 1).copy(), (PATCH_PX, PATCH_PX, *grid), (1, 2, 3, 4)
            )
            for scene in scenes
        ]

    def draw(self, rng: Generator, count: int, device: torch.device) -> Tensor:
        """(count, 8, 8, rows, columns), each with its mean removed."""
        found, total = [], 0
        for attempt in range(1, 200 * count):
            windows = self._windows[rng.integers(len(self._windows))]
            pixels = windows[tuple(rng.integers(windows.shape[:5], size=(16, 5)).T)]
            white = np.iinfo(pixels.dtype).max
            change = pixels[..., 0, 0].astype(np.float32) - pixels[..., -1, -1]
            pixels = pixels[np.square(change).mean((1, 2)) > (FLAT_RMS * white) ** 2]
            patches = torch.from_numpy(pixels.astype(np.float32)).div_(white)
            if self._grid[0] == self._grid[1] and rng.random() < 0.5:
                patches = patches.permute(0, 2, 1, 4, 3)
            found.append(
                patches.flip([axis for pair in ((1, 3), (2, 4)) if rng.random() < 0.5 for axis in pair])
            )
            total += len(patches)
            if total >= count:
                patches = torch.cat(found)[:count].to(device)
                return patches.sub_(patches.mean((1, 2, 3, 4), keepdim=True))
            if attempt > 200 + 20 * total:
                break
        raise PlenorigError("these light fields are flat: their first and last views hardly differ")
