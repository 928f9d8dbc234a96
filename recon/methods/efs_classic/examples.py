"""Dense EPIs to train on, from generated rails or from a user's light fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from common.errors import PlenorigError
from common.progress import Progress, track_progress
from recon.field import LightField, grid_positions
from recon.methods.efs_classic.model import MAX_GAPS, MAX_PARALLAX_PX, WIDEST_TILE_PX, Aperture
from recon.methods.efs_classic.networks import VIEWS_PER_GAP
from recon.spectrum import shear
from recon.training.layered_scenes import generate_layered_field
from recon.training.textures import sample_log_uniform

BATCH_PX = 6000
"""Gaps × width, summed over a batch."""


@dataclass(frozen=True, eq=False)
class Rail:
    """The EPIs of one scene, along one direction."""

    epis: NDArray[Any]
    """(EPIs, views, width, channels), integers."""
    disparity_range: tuple[float, float]
    """Pixels per view, in either order, signed as though the camera moved right."""

    @property
    def parallax_px(self) -> float:
        return abs(self.disparity_range[1] - self.disparity_range[0])


@dataclass(frozen=True, eq=False)
class Batch:
    epis: Tensor
    """(batch, 3, views, width), RGB from 0 to 1. Every `factor`-th view is a camera."""
    factor: int
    aperture: Aperture

    @property
    def offsets(self) -> NDArray[np.float64]:
        return np.linspace(self.aperture.cameras[0], self.aperture.cameras[-1], self.epis.shape[2])


def generate_rails(seed: int, count: int, progress: Progress) -> list[Rail]:
    rng = np.random.default_rng(seed)
    positions = grid_positions((1, MAX_GAPS * VIEWS_PER_GAP + 1))
    rails = []
    for _ in track_progress(range(count), "Generating scenes", progress):
        parallax_px = sample_log_uniform(rng, 2, MAX_PARALLAX_PX) / VIEWS_PER_GAP
        field = generate_layered_field(
            int(rng.integers(2**62)), positions, (24, WIDEST_TILE_PX + 64), parallax_px
        )
        assert field.disparity_range
        rails.append(Rail(field.views[:, ::2].swapaxes(0, 1).copy(), field.disparity_range))
    return rails


def extract_rails(fields: Sequence[LightField]) -> list[Rail]:
    """Every row and column of the fields that has a view to withhold."""
    rails = []
    for field in fields:
        assert field.grid and field.handedness and field.disparity_range
        views = field.views.reshape(*field.grid, *field.views.shape[1:])
        far, near = field.disparity_range
        for lines, sign in zip((views, views.transpose(1, 0, 3, 2, 4)), field.handedness, strict=True):
            if lines.shape[1] >= 3:
                rails += [Rail(line.swapaxes(0, 1), (far * sign, near * sign)) for line in lines]
    rails = [rail for rail in rails if 2 * rail.parallax_px <= MAX_PARALLAX_PX]
    if not rails:
        raise PlenorigError(
            "efs-classic learns from rows or columns of 3 or more views, with at most "
            f"{MAX_PARALLAX_PX / 2:g} px of parallax between neighbours; these fields have none"
        )
    return rails


def draw_batch(rails: Sequence[Rail], rng: Generator, device: torch.device, factor: int | None) -> Batch:
    """Random EPIs that share one aperture. `factor` views span a gap; None chooses that at random."""
    leader = rails[int(rng.integers(len(rails)))]
    views = leader.epis.shape[1]
    widest = min(views - 1, 16, int(MAX_PARALLAX_PX / (leader.parallax_px + 1e-9)))
    factor = factor or int(rng.integers(2, max(widest, 2) + 1))
    gaps = min(int(rng.choice([1, 2, 3, 4], p=[0.2, 0.2, 0.1, 0.5])), (views - 1) // factor)
    length = gaps * factor + 1
    width = int(rng.integers(2, 5)) * WIDEST_TILE_PX // 4
    parallax_px = float(np.clip(leader.parallax_px * factor * rng.uniform(1, 1.8), 1, MAX_PARALLAX_PX))
    # Most rows of a real image fill only a part of its disparity range, anywhere within it.
    fitting = [
        rail
        for rail in rails
        if rail.parallax_px * factor <= parallax_px + 1e-6 and rail.epis.shape[1] >= length
    ]
    odds = np.array([rail.parallax_px + 1e-3 for rail in fitting])
    offsets = (np.arange(length) - (length - 1) / 2) / factor

    epis = []
    for choice in rng.choice(len(fitting), BATCH_PX // (gaps * width), p=odds / odds.sum()):
        rail = fitting[choice]
        first = rng.integers(rail.epis.shape[1] - length + 1)
        pixels = rail.epis[rng.integers(len(rail.epis)), first : first + length]
        channels = rng.permutation(3) % pixels.shape[2]
        planes = pixels.transpose(2, 0, 1)[channels] * np.float32(1 / np.iinfo(pixels.dtype).max)
        slack = (parallax_px - rail.parallax_px * factor) / 2
        middle = np.mean(rail.disparity_range) * factor + slack * rng.uniform(-1, 1)
        epi = shear(torch.tensor(planes, device=device), offsets, middle)
        spare = epi.shape[2] - width
        columns = np.arange(width) + round(spare * rng.uniform(0.25, 0.75))
        epi = epi[..., torch.tensor(columns.clip(0, epi.shape[2] - 1), device=device)]
        # Reversing the views or the pixels negates every disparity, which the centred range allows.
        epi = epi.flip([axis for axis in (1, 2) if rng.random() < 0.5])
        epis.append(1 - epi if rng.random() < 0.3 else epi)
    return Batch(torch.stack(epis), factor, Aperture(offsets[::factor], parallax_px))
