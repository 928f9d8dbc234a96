"""Which cameras serve a viewpoint, and how much each counts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recon.field import LightField

MATCHED_CAMERAS = 4
MAX_MATCHING_BASELINES = 2.3


@dataclass(frozen=True)
class Neighbours:
    """For each of B viewpoints, its K cameras, nearest first.

    A point at pixel p and disparity d in the viewpoint lies at p − d × step + shift in the camera.
    """

    index: Tensor
    """(B, K) camera numbers."""
    step: Tensor
    """(B, K, 2): the camera's position minus the viewpoint's, in baselines."""
    shift: Tensor
    """(B, K, 2), pixels: the camera's misalignment, plus the origin of the window in view."""
    prior: Tensor
    """(B, K): each camera's share of a blend, by nearness alone."""

    def __getitem__(self, viewpoints: slice) -> "Neighbours":
        return Neighbours(**{name: tensor[viewpoints] for name, tensor in vars(self).items()})

    def __len__(self) -> int:
        return len(self.index)

    def select_cameras(self, cameras: slice) -> "Neighbours":
        """Some of each viewpoint's cameras."""
        return Neighbours(**{name: tensor[:, cameras] for name, tensor in vars(self).items()})

    def to(self, device: torch.device) -> "Neighbours":
        return Neighbours(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    @property
    def distance(self) -> Tensor:
        """(B, K), in baselines."""
        return self.step.square().sum(-1).sqrt()

    @property
    def affine_prior(self) -> Tensor:
        """(B, K): the prior, tilted to predict exactly anything that varies linearly with position."""
        centroid = (self.step * self.prior[..., None]).sum(1, keepdim=True)
        offset = self.step - centroid
        x, y = offset.unbind(-1)
        # The 2×2 covariance is inverted by hand, with a ridge because a rail's is singular.
        xx, xy, yy = ((self.prior * product).sum(1, keepdim=True) for product in (x * x, x * y, y * y))
        xx, yy, (at_x, at_y) = xx + 0.01, yy + 0.01, centroid.unbind(-1)
        tilt = (x * (yy * at_x - xy * at_y) + y * (xx * at_y - xy * at_x)) / (xx * yy - xy * xy)
        return self.prior * (1 - tilt)

    def scale_to_level(self, level: int) -> "Neighbours":
        """For images halved `level` times, with disparity in the smaller pixels."""
        return replace(self, shift=self.shift / 2**level)

    def shift_origin(self, x: int, y: int) -> "Neighbours":
        """For a window whose first pixel is (x, y)."""
        return replace(self, shift=self.shift + self.shift.new_tensor([x, y]))

    def split_groups(self, max_cameras: int) -> Iterator[tuple[slice, list[int], "Neighbours"]]:
        """Runs of viewpoints that need few cameras between them, so memory is bounded for any rig.

        Yields the run, its cameras, and its neighbours numbered within those cameras.
        """
        rows: list[list[int]] = self.index.tolist()
        start = 0
        while start < len(rows):
            end, needed = start + 1, set(rows[start])
            while end < len(rows) and len(needed.union(rows[end])) <= max_cameras:
                needed.update(rows[end])
                end += 1
            run, cameras = slice(start, end), sorted(needed)
            renumbered = torch.from_numpy(np.searchsorted(cameras, rows[run]))
            yield run, cameras, replace(self[run], index=renumbered)
            start = end


def find_nearest_cameras(cameras: NDArray[Any], viewpoints: NDArray[Any], count: int) -> NDArray[np.intp]:
    """(viewpoints, count) indices, nearest first."""
    distance = np.linalg.norm(cameras[None] - viewpoints[:, None], axis=2)
    return np.argsort(distance.round(6), axis=1, kind="stable")[:, :count]


class Layout:
    """A light field's cameras, measured in baselines: the typical distance between matched cameras.

    Geometry works in pixels per baseline, so that one pixel means the same on a rail and on a grid.
    """

    def __init__(self, field: LightField) -> None:
        positions = field.camera_positions
        spread = np.linalg.svd(positions - positions.mean(axis=0), compute_uv=False)
        self.is_rail = bool(spread[1] < 0.05 * spread[0])
        self.surrounding_count = 2 if self.is_rail else 4
        """How many cameras surround a viewpoint."""
        self._matched = find_nearest_cameras(positions, positions, 1 + self.surrounding_count)
        gaps = np.linalg.norm(positions[self._matched[:, 1:]] - positions[:, None], axis=2)
        self.baseline_steps = float(np.median(gaps))
        self._scale = np.array(field.signs) / self.baseline_steps
        self._positions = field.positions * self._scale
        self._misalignment = (
            np.zeros_like(positions) if field.misalignment_px is None else field.misalignment_px
        )

    @classmethod
    def from_positions(cls, positions: NDArray[Any]) -> "Layout":
        """The layout of aligned cameras at (N, 2) `positions`, with x right and y down."""
        return cls(LightField(np.zeros((len(positions), 1, 1, 1), np.uint8), positions))

    def _create_neighbours(self, index: Any, viewpoints: Any, misalignment: Any, prior: Any) -> Neighbours:
        step = self._positions[index] - viewpoints[:, None]
        shift = self._misalignment[index] - misalignment[:, None]
        floats = (torch.tensor(values, dtype=torch.float32) for values in (step, shift, prior))
        return Neighbours(torch.tensor(index), *floats)

    def select_matching_cameras(self) -> Neighbours:
        """Each camera itself, and then those that it is matched against."""
        equal = np.full(self._matched.shape, 1 / self._matched.shape[1])
        return self._create_neighbours(self._matched, self._positions, self._misalignment, equal)

    def select_weighted_matching_cameras(self) -> Neighbours:
        """Each camera itself, then up to `MATCHED_CAMERAS` others, weighted by inverse square distance."""
        index = find_nearest_cameras(self._positions, self._positions, 1 + MATCHED_CAMERAS)
        distance = np.linalg.norm(self._positions[index[:, 1:]] - self._positions[:, None], axis=2)
        weight = (distance <= np.maximum(MAX_MATCHING_BASELINES, distance[:, :1])) / distance**2
        prior = np.pad(weight / weight.sum(axis=1, keepdims=True), ((0, 0), (1, 0)))
        return self._create_neighbours(index, self._positions, self._misalignment, prior)

    def select_blending_cameras(
        self, positions: NDArray[Any], count: int, *, softness: float = 1e-4
    ) -> Neighbours:
        """The `count` cameras nearest to each of (B, 2) grid `positions`. A small rig repeats its farthest.

        Distances under `softness` baselines count as that, which keeps a coincident camera from taking all.
        """
        viewpoints = positions * self._scale
        index = find_nearest_cameras(self._positions, viewpoints, count)
        distance = np.linalg.norm(self._positions[index] - viewpoints[:, None], axis=2)
        prior = np.maximum(distance, softness) ** (-1 if self.is_rail else -1.4)
        prior[:, self.surrounding_count :] *= 0.05
        missing = ((0, 0), (0, count - index.shape[1]))
        index, prior = (
            np.pad(index, missing, "edge"),
            np.pad(prior / prior.sum(axis=1, keepdims=True), missing),
        )
        misalignment = np.sum(self._misalignment[index] * prior[..., None], axis=1)
        return self._create_neighbours(index, viewpoints, misalignment, prior)
