"""The array's plane, layout and grid, inferred from the camera positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibration.camera import Camera
from calibration.geometry import Floats, find_nearest_rotation, make_rotation_matrix
from common.errors import PlenorigError

Grid = tuple[int, int]
"""Rows and columns."""

MAX_RAIL_THICKNESS = 0.08
"""The maximum ratio of the cameras' spread perpendicular to a rail to their spread along it."""
CELL_TOLERANCE = 0.2
"""The maximum distance of a camera from its grid cell, in grid steps."""
MAX_GRID_STEPS = 16
MAX_PLANE_TILT_DEG = 30.0


@dataclass(frozen=True)
class Layout:
    kind: Literal["grid", "rail", "irregular"]
    grid: Grid | None = None
    """The coarsest grid that has a cell near every camera, if there is one."""
    pitch_mm: float | None = None
    """None without a grid, and for a rig without metric scale."""

    def __str__(self) -> str:
        if self.grid is None:
            return self.kind
        pitch = "" if self.pitch_mm is None else f" {self.pitch_mm:.1f} mm apart"
        return f"{self.kind}, {self.grid[0]}×{self.grid[1]} cells{pitch}"


@dataclass(frozen=True, eq=False)
class GridFit:
    """A grid fitted to the cameras, whose positions may be fractional."""

    grid: Grid
    mm_per_step: float
    centre_mm: Floats
    """(2,): the centre of the grid, in the rig's frame."""
    positions: Floats
    """(cameras, 2): column and row."""

    def convert_to_mm(self, positions: Floats) -> Floats:
        """Convert (..., 2) columns and rows to positions on the rig's plane."""
        centred = positions - (np.array(self.grid[::-1]) - 1) / 2
        return np.asarray(centred * self.mm_per_step + self.centre_mm)


def is_rail(positions_mm: Floats) -> bool:
    spread = np.linalg.svd(positions_mm - positions_mm.mean(axis=0), compute_uv=False)
    return len(positions_mm) < 3 or bool(spread[1] <= MAX_RAIL_THICKNESS * spread[0])


def _fit_lattice(positions_mm: Floats) -> tuple[Floats, complex] | None:
    """Return the cells (column + row × j) and complex step of the coarsest grid that fits the positions."""
    points = (positions_mm - positions_mm.min(axis=0)) @ [1, 1j]
    span = np.ptp(positions_mm, axis=0).max()
    for steps in range(1, max(MAX_GRID_STEPS, len(positions_mm)) + 1 if span > 0 else 0):
        cells = np.round(points * steps / span)
        centred, offsets = cells - cells.mean(), points - points.mean()
        step = np.vdot(centred, offsets) / np.vdot(centred, centred)
        # A fine grid fits any positions, so the tolerance shrinks once steps outnumber cameras.
        tolerance = CELL_TOLERANCE * min(1, (len(positions_mm) + 1) / steps)
        fits = np.abs(offsets / step - centred).max() < tolerance and abs(np.angle(step)) < 0.1
        if fits and len(np.unique(cells)) == len(cells):
            return cells, complex(step)
    return None


def infer_layout(positions_mm: Floats) -> Layout:
    """Return the layout of cameras at (N, 2) `positions_mm`."""
    lattice, rail = _fit_lattice(positions_mm), is_rail(positions_mm)
    if lattice is None:
        return Layout("rail" if rail else "irregular")
    cells, step = lattice
    grid = int(cells.imag.max()) + 1, int(cells.real.max()) + 1
    return Layout("rail" if rail else "grid", grid, abs(step))


def fit_grid(positions_mm: Floats, grid: Grid) -> GridFit:
    """Fit a `grid` of square cells that spans (N, 2) `positions_mm`, with cells close to the cameras."""
    steps, extent = np.array(grid[::-1]) - 1, np.ptp(positions_mm, axis=0)
    if steps[extent.argmax()] == 0 and (is_rail(positions_mm) or not steps.any()):
        reason = "side by side, so it needs columns" if extent[0] > extent[1] else "stacked, so it needs rows"
        raise PlenorigError(f"a {grid[0]}x{grid[1]} grid does not suit this rig: its cameras are {reason}")
    step = float((extent[steps > 0] / steps[steps > 0]).max())
    centre = (positions_mm.min(axis=0) + positions_mm.max(axis=0)) / 2
    positions = (positions_mm - centre) / step + steps / 2
    cells = np.round(positions)
    if np.abs(positions - cells).max() < 1.5 * CELL_TOLERANCE:
        centred = cells - cells.mean(axis=0)
        step = float(np.sum(centred * positions_mm) / np.sum(centred**2))
        centre = np.mean(positions_mm - (cells - steps / 2) * step, axis=0)
    return GridFit(grid, step, centre, (positions_mm - centre) / step + steps / 2)


def _compute_mean_orientation(cameras: Sequence[Camera]) -> Floats:
    """Return the mean camera orientation, after removing rolls by multiples of 90°."""
    rotations = np.array([camera.rotation for camera in cameras])
    reference = rotations[np.round(rotations[:, 0] @ rotations[:, 0].T).sum(axis=1).argmax()]
    rolls = np.arctan2(rotations[:, 0] @ reference[1], rotations[:, 0] @ reference[0])
    upright = make_rotation_matrix(np.outer(np.round(rolls / (np.pi / 2)) * np.pi / 2, [0, 0, 1])) @ rotations
    return find_nearest_rotation(upright.sum(axis=0))


def compute_array_frame(cameras: Sequence[Camera]) -> tuple[Floats, Floats]:
    """Return the axes (as rows) and origin of a frame with the cameras on z = 0 and x along their rows."""
    positions = np.array([camera.position_mm for camera in cameras])
    offsets, axes = positions - positions.mean(axis=0), _compute_mean_orientation(cameras)
    rail = is_rail(offsets @ axes[:2].T)
    line, _, normal = np.linalg.svd(offsets)[2]
    if rail:
        normal = axes[2] - line * (line @ axes[2])
    tilt = normal @ axes[2] / max(np.linalg.norm(normal), 1e-12)
    if offsets.any() and abs(tilt) > np.cos(np.radians(MAX_PLANE_TILT_DEG)):
        normal = normal * np.sign(tilt) / np.linalg.norm(normal)
        y_axis = np.cross(normal, axes[0])
        y_axis /= np.linalg.norm(y_axis)
        axes = np.array([np.cross(y_axis, normal), y_axis, normal])
    roll = 0.0
    if rail and offsets.any():
        roll = (np.arctan2(axes[1] @ line, axes[0] @ line) + np.pi / 4) % (np.pi / 2) - np.pi / 4
    elif lattice := _fit_lattice(offsets @ axes[:2].T):
        roll = float(np.angle(lattice[1]))
    axes = make_rotation_matrix([0, 0, -roll]) @ axes
    planar = offsets @ axes[:2].T
    return axes, positions.mean(axis=0) + (planar.min(axis=0) + planar.max(axis=0)) / 2 @ axes[:2]
