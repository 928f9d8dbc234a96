"""New views along one line of cameras: several reference views (V-E), in tiles, to a memory budget."""

import math
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from common.errors import PlenorigError
from common.progress import Progress, track_progress
from recon.devices import convert_to_tensor, convert_to_views
from recon.methods.efs_classic.model import (
    MARGIN_PX,
    MAX_GAPS,
    MAX_PARALLAX_PX,
    WIDEST_TILE_PX,
    Aperture,
    Model,
    Stage,
    resample_views,
)
from recon.methods.efs_classic.networks import WIDTH_MULTIPLE
from recon.spectrum import shear

_BYTES_PER_SAMPLE = 250
"""Working memory for each pixel of a focal stack or dense EPI."""
_BYTES_PER_PIXEL = 80
_CPU_STRIP_PX = 32
_CPU_SAMPLES = 300_000
"""Larger strips and batches fall out of the processor's cache."""


@dataclass(frozen=True)
class Settings:
    references: int = 0
    """Reference views along a line. 0 places one for every three gaps between cameras."""
    refocus_range: float = 1.0
    """The focal stack's range, as a multiple of the scene's."""
    layers: float = 1.0
    """The number of layers, as a multiple of the least that does not alias (Eq. 13)."""
    stage: Stage = "full"

    def __post_init__(self) -> None:
        if self.references < 0:
            raise PlenorigError(f"the setting references cannot be negative, as {self.references} is")
        for name, value in (("refocus-range", self.refocus_range), ("layers", self.layers)):
            if not 0.1 <= value <= 10:
                raise PlenorigError(f"the setting {name} is a factor from 0.1 to 10, not {value:g}")
        if self.stage not in get_args(Stage):
            raise PlenorigError(
                f"the setting stage must be one of {', '.join(get_args(Stage))}, not {self.stage!r}"
            )


def select_camera_windows(cameras: NDArray[np.float64], references: int) -> list[slice]:
    """The cameras of each reference view. Neighbouring windows overlap where they can."""
    gaps = np.diff(cameras)
    if not references and gaps.max() > 1.5 * gaps.min():
        return [slice(first, first + 2) for first in range(len(gaps))]  # The networks know even spacing only.
    count = references or max(1, math.ceil((len(gaps) - 1) / (MAX_GAPS - 1)))
    span = max(min(MAX_GAPS, len(gaps)), math.ceil(len(gaps) / count))
    firsts = np.unique(np.linspace(0, len(gaps) - span, min(count, len(gaps))).round().astype(int))
    return [slice(first, first + span + 1) for first in firsts.tolist()]


@dataclass(frozen=True, eq=False)
class RailSolver:
    model: Model
    settings: Settings
    device: torch.device
    memory_mb: int

    def __call__(
        self,
        views: NDArray[Any],
        cameras: NDArray[np.float64],
        targets: NDArray[np.float64],
        disparity_range: tuple[float, float],
        progress: Progress,
    ) -> NDArray[Any]:
        """(cameras, height, width, C) views at ascending positions along x -> the views at `targets`."""
        windows = select_camera_windows(cameras, self.settings.references)
        inside = targets.clip(cameras[0], cameras[-1])
        # A reference is trusted least at the ends of its window.
        depths = np.array([np.minimum(inside - cameras[w][0], cameras[w][-1] - inside) for w in windows])
        trust = np.where(depths >= 0, depths + 1e-6, 0)
        trust /= trust.sum(axis=0)

        height, width, channels = views.shape[1:]
        result = np.empty((len(targets), height, width, channels), views.dtype)
        # Half of the budget is for a strip of the views, and half for the networks.
        fitting = self.memory_mb * 2**19 // (_BYTES_PER_PIXEL * width * (len(targets) + len(views)))
        strip = max(1, min(fitting, _CPU_STRIP_PX if self.device.type == "cpu" else height))
        for top in track_progress(range(0, height, strip), "Completing spectra", progress):
            planes = convert_to_tensor(views[:, top : top + strip], self.device)
            epis = planes.permute(2, 1, 0, 3).expand(-1, 3, -1, -1)
            merged = epis.new_zeros((len(epis), 3, len(targets), width))
            for window, shares in zip(windows, trust, strict=True):
                if len(served := shares.nonzero()[0]):
                    found = self._around_reference(
                        epis[:, :, window], cameras[window], targets[served], disparity_range
                    )
                    found *= epis.new_tensor(shares[served, None])
                    merged.index_add_(2, torch.tensor(served, device=self.device), found)
            planes = merged if channels == 3 else merged.mean(1, keepdim=True)
            result[:, top : top + strip] = convert_to_views(planes.permute(2, 1, 0, 3), views.dtype)
        return result

    def _around_reference(
        self,
        epis: Tensor,
        cameras: NDArray[np.float64],
        targets: NDArray[np.float64],
        disparity_range: tuple[float, float],
    ) -> Tensor:
        """(rows, 3, cameras, width) -> (rows, 3, targets, width), with the reference in the middle."""
        reference, gap = (cameras[0] + cameras[-1]) / 2, float(np.diff(cameras).mean())
        cameras, targets = (cameras - reference) / gap, (targets - reference) / gap
        middle = sum(disparity_range) / 2 * gap
        parallax_px = max(
            1.0, abs(disparity_range[1] - disparity_range[0]) * gap * self.settings.refocus_range
        )
        width, border = epis.shape[3], math.ceil(abs(middle) * cameras[-1])
        centred = shear(_crop_columns(epis, -border, width + 2 * border), cameras, middle)
        # More parallax than the networks know is brought within reach at the cost of fine detail.
        narrowed = _resize_width(centred, math.ceil(centred.shape[3] * min(1, MAX_PARALLAX_PX / parallax_px)))
        aperture = Aperture(cameras, min(parallax_px, MAX_PARALLAX_PX), self.settings.layers)
        dense = resample_views(
            self._in_tiles(narrowed, aperture), aperture.lattice, targets.clip(cameras[0], cameras[-1])
        )
        return shear(_resize_width(dense, centred.shape[3]), targets, -middle)[..., border : border + width]

    def _in_tiles(self, epis: Tensor, aperture: Aperture) -> Tensor:
        width = epis.shape[3]
        tiles = math.ceil(width / (WIDEST_TILE_PX - 2 * MARGIN_PX))
        core = max(
            math.ceil(width / tiles / WIDTH_MULTIPLE) * WIDTH_MULTIPLE, WIDEST_TILE_PX // 2 - 2 * MARGIN_PX
        )
        tile = core + 2 * MARGIN_PX
        padded = _crop_columns(epis, -MARGIN_PX, tiles * core + 2 * MARGIN_PX)
        pieces = padded.unfold(3, tile, core).permute(0, 3, 1, 2, 4).flatten(0, 1)
        samples = self.memory_mb * 2**19 // _BYTES_PER_SAMPLE
        samples = min(samples, _CPU_SAMPLES) if epis.is_cpu else samples
        batch = max(1, samples // (tile * max(len(aperture.disparities), len(aperture.lattice))))
        done = [
            self.model(each, aperture, self.settings.stage)[0][..., MARGIN_PX:-MARGIN_PX]
            for each in pieces.split(batch)
        ]
        return torch.unflatten(torch.cat(done), 0, (-1, tiles)).permute(0, 2, 3, 1, 4).flatten(3)[..., :width]


def _crop_columns(epis: Tensor, left: int, width: int) -> Tensor:
    """`width` columns from `left`, repeating the edges for any that lie outside."""
    return epis[..., torch.arange(left, left + width, device=epis.device).clamp(0, epis.shape[3] - 1)]


def _resize_width(epis: Tensor, width: int) -> Tensor:
    if width == epis.shape[3]:
        return epis
    return F.interpolate(epis, (epis.shape[2], width), mode="bicubic", antialias=True)
