"""Algorithm 1 for a batch of EPIs around one reference view."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import make_interp_spline
from torch import Tensor, nn

from recon import spectrum
from recon.methods.efs_classic.networks import VIEWS_PER_GAP, DualStream, EpiNetwork

KIND = "efs-classic"
MAX_PARALLAX_PX = 32.0
"""The widest disparity range between neighbouring cameras that the networks are trained for."""
MAX_GAPS = 4
"""The widest aperture that they are trained for, in gaps between cameras."""
WIDEST_TILE_PX = 256
MARGIN_PX = 16
"""The ends of a tile, where the Fourier transform wraps round. They are neither trained nor kept."""

Stage = Literal["projection", "anchored", "spectrum", "full"]
"""How far to go: the linear projection of the aliased EFS; that, with its aliases shared out and tied to
the cameras; the same after the dual-stream network; or the EPI network too."""

# Brightness and two colour differences, orthonormal.
_OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


@dataclass(frozen=True, eq=False)
class Aperture:
    """The cameras around one reference view, in units of their mean gap, sheared to the middle disparity."""

    cameras: NDArray[np.float64]
    """Ascending offsets from the reference."""
    parallax_px: float
    """The width of the refocus range, which is centred on zero."""
    layer_factor: float = 1.0
    """Multiplies the number of layers that Eq. 13 asks for."""

    @cached_property
    def lattice(self) -> NDArray[np.float64]:
        """The offsets of the dense views that the networks work on."""
        steps = np.arange((len(self.cameras) - 1) * VIEWS_PER_GAP + 1) / VIEWS_PER_GAP
        return np.asarray(np.interp(steps, np.arange(len(self.cameras)), self.cameras))

    @cached_property
    def disparities(self) -> NDArray[np.float64]:
        half = self.parallax_px / 2
        least = spectrum.layer_count((-half / VIEWS_PER_GAP, half / VIEWS_PER_GAP), len(self.lattice))
        return spectrum.layer_disparities((-half, half), max(1, round(least * self.layer_factor)))


def resample_views(epi: Tensor, offsets: ArrayLike, wanted: ArrayLike, degree: int = 3) -> Tensor:
    """Interpolate (..., views, width) between its views with a spline."""
    spline = make_interp_spline(offsets, np.eye(epi.shape[-2]), degree)
    return epi.new_tensor(spline(wanted)) @ epi


@dataclass(frozen=True, eq=False)
class Levels:
    """Takes RGB EPIs to opponent colours of zero mean and like contrast, and back."""

    mean: Tensor
    spread: Tensor

    @classmethod
    def of(cls, epis: Tensor) -> "Levels":
        mean = epis.mean((2, 3), keepdim=True)
        return cls(mean, (epis - mean).square().mean((1, 2, 3), keepdim=True).sqrt() + 0.03)

    def remove(self, epis: Tensor) -> Tensor:
        return _mix_colours(_OPPONENTS, epis - self.mean) / self.spread

    def restore(self, epis: Tensor) -> Tensor:
        return _mix_colours(_OPPONENTS.T, epis * self.spread) + self.mean


def _mix_colours(matrix: NDArray[np.float64], epis: Tensor) -> Tensor:
    return (epis.new_tensor(matrix) @ epis.flatten(2)).view(epis.shape)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dual_stream = DualStream()
        self.epi_network = EpiNetwork()

    def forward(self, epis: Tensor, aperture: Aperture, stage: Stage = "full") -> tuple[Tensor, Tensor]:
        """(batch, 3, cameras, width) RGB -> the EPIs at `aperture.lattice`, and the EFS they came from.

        The EFS is that of the EPIs without their `Levels`.
        """
        levels = Levels.of(epis)
        sparse = levels.remove(epis)
        efs = spectrum.efs_from_slices(sparse, aperture.cameras, aperture.disparities)
        if stage == "anchored":
            efs = efs / self.dual_stream.aliases(efs, aperture.parallax_px)
        elif stage != "projection":
            # Each network learns only from the stage that it ends.
            with torch.set_grad_enabled(torch.is_grad_enabled() and stage == "spectrum"):
                efs = self.dual_stream(efs, aperture.parallax_px)
        dense = spectrum.back_project(efs, aperture.lattice, aperture.disparities)
        if stage != "projection":
            # The cone holds no brightness that varies with the view (V-G); the cameras supply it.
            missed = sparse - dense[:, :, ::VIEWS_PER_GAP]
            dense = dense + resample_views(missed, aperture.cameras, aperture.lattice, degree=1)
        if stage == "full":
            dense = self.epi_network(dense)
        return levels.restore(dense), efs
