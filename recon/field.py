"""The one light-field type: views, and a position for each."""

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from common.colour import Transfer
from common.errors import PlenorigError

Grid = tuple[int, int]
"""Rows and columns."""

Handedness = tuple[int, int]
"""+1 or -1 for columns, then rows: +1 where a growing column moves the camera right (a row, down)."""

MIN_SIDE_PX = 16
"""Of a view whose depth is to be found, or of which images are to be exported."""
MAX_STEPS = MAX_DISPARITY = 1e6
"""Far beyond any rig or image, and well within what float32 holds."""


def grid_positions(grid: Grid) -> NDArray[np.float64]:
    """(rows × columns, 2): the column and row of every cell, row by row."""
    return np.indices(grid, dtype=np.float64)[::-1].reshape(2, -1).T.copy()


@dataclass(frozen=True)
class Optics:
    """What ties a light field to metres. Every view is a pinhole camera that looks straight ahead."""

    focal_px: float
    mm_per_step: float
    convergence_mm: float
    """The distance at which disparity is zero; `math.inf` for parallel views."""
    principal_px: tuple[float, float]
    """The principal point (x, y) of a view at the centre of the grid."""

    def __post_init__(self) -> None:
        lengths = self.focal_px, self.mm_per_step
        in_range = all(1e-9 < length < 1e9 for length in lengths) and abs(self.convergence_mm) > 1e-9
        if not (in_range and np.isfinite(self.principal_px).all()):
            raise PlenorigError(
                f"these optics are impossible: a focal length of {self.focal_px:g} px, "
                f"{self.mm_per_step:g} mm a step, converging at {self.convergence_mm:g} mm, "
                f"with the principal point at {self.principal_px}"
            )

    def depth_mm(self, disparity: Any) -> Any:
        """Distance for a disparity (a number or an array); infinite at and beyond the horizon."""
        with np.errstate(divide="ignore"):
            inverse = disparity / (self.focal_px * self.mm_per_step) + 1 / self.convergence_mm
            return 1 / np.maximum(inverse, 0.0)

    def disparity(self, depth_mm: Any) -> Any:
        return self.focal_px * self.mm_per_step * (1 / depth_mm - 1 / self.convergence_mm)


@dataclass(frozen=True, eq=False)
class SceneMaps:
    """By-products of reconstruction, each (height, width), as seen from one position."""

    position: tuple[float, float]
    disparity: NDArray[np.float32]
    """Pixels per step. Larger is nearer, whatever the field's handedness."""
    confidence: NDArray[np.float32]
    """0 to 1: high where the surface has texture and the cameras agree on it."""
    disaster: NDArray[np.float32] | None = None
    """0 to 1: the fraction of views or channels in which a dictionary method coded the pixel again."""


@dataclass(frozen=True, eq=False)
class LightField:
    """Rectified views of one instant. Rails, grids and irregular rigs differ only in `positions`."""

    views: NDArray[Any]
    """(views, height, width, 1 or 3), uint8 or uint16, RGB."""
    positions: NDArray[np.float64]
    """(views, 2): column and row in grid steps, in the order that the source gave them."""
    grid: Grid | None = None
    """The grid that `positions` refer to, where it is known."""
    transfer: Transfer = "srgb"
    handedness: Handedness | None = None
    """None until it is known from a rig, the user or the images."""
    disparity_range: tuple[float, float] | None = None
    """Farthest and nearest, in pixels per step. None until it is given or estimated."""
    optics: Optics | None = None
    method: str | None = None
    """The method that synthesised views, if any did."""
    synthesised: frozenset[int] = frozenset()
    """Indices of the views that no camera captured."""
    maps: SceneMaps | None = None
    misalignment_px: NDArray[np.float64] | None = None
    """(views, 2): how far each view is shifted from true rectification. Estimated, and never stored."""
    quality: str | None = None
    """The quality at which `method` ran, if it has a choice."""

    def __post_init__(self) -> None:
        shape = self.views.shape
        if len(shape) != 4 or shape[3] not in (1, 3) or 0 in shape:
            raise PlenorigError(f"views must have shape (views, height, width, 1 or 3), not {shape}")
        if self.views.dtype not in (np.uint8, np.uint16):
            raise PlenorigError(f"views must be uint8 or uint16, not {self.views.dtype}")
        object.__setattr__(self, "positions", np.asarray(self.positions, np.float64))
        if self.positions.shape != (shape[0], 2) or not (abs(self.positions) < MAX_STEPS).all():
            raise PlenorigError(f"{shape[0]} views need {shape[0]} finite (column, row) positions")
        if self.transfer not in get_args(Transfer):
            raise PlenorigError(f"the transfer curve is srgb or linear, not {self.transfer!r}")
        if self.handedness and tuple(map(abs, self.handedness)) != (1, 1):
            raise PlenorigError(f"the handedness is two signs, such as (1, -1), not {self.handedness}")
        far, near = self.disparity_range or (0, 0)
        if not -MAX_DISPARITY <= far <= near <= MAX_DISPARITY:
            raise PlenorigError(
                f"the disparity range must run from low to high, within a million, not {far:g} to {near:g}"
            )
        distinct, counts = np.unique(self.positions.round(6) + 0.0, axis=0, return_counts=True)
        if counts.max() > 1:
            column, row = distinct[counts.argmax()]
            raise PlenorigError(f"two views share one position: row {row:g}, column {column:g}")

    def __len__(self) -> int:
        return len(self.views)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width of a view."""
        return self.views.shape[1], self.views.shape[2]

    @property
    def white(self) -> int:
        """The largest pixel value."""
        return int(np.iinfo(self.views.dtype).max)

    @property
    def centre(self) -> NDArray[np.float64]:
        """The middle of the grid, or else of the cameras, as a position."""
        if self.grid:
            return np.asarray(np.subtract(self.grid[::-1], 1) / 2)
        return np.asarray((self.positions.min(axis=0) + self.positions.max(axis=0)) / 2)

    @property
    def signs(self) -> Handedness:
        """The handedness, or right and down while that is unknown."""
        return self.handedness or (1, 1)

    @property
    def parallax_axes(self) -> tuple[bool, bool]:
        """Whether the views spread horizontally, and vertically."""
        has_columns, has_rows = np.ptp(self.positions, axis=0) >= 0.5
        return bool(has_columns), bool(has_rows)

    @property
    def captured(self) -> list[int]:
        """Indices of the views that cameras took."""
        return [index for index in range(len(self)) if index not in self.synthesised]

    @property
    def camera_positions(self) -> NDArray[np.float64]:
        """`positions` with the handedness applied, so that x runs right and y down."""
        return np.asarray(self.positions * self.signs)

    @property
    def is_dense(self) -> bool:
        """Whether there is one view for each cell of the grid, row by row."""
        return self.grid is not None and np.array_equal(self.positions, grid_positions(self.grid))

    def require_workable_size(self) -> None:
        if min(self.size) < MIN_SIDE_PX:
            height, width = self.size
            raise PlenorigError(f"views of {width}×{height} are too small; each side needs {MIN_SIDE_PX} px")

    def nearest(self, position: Any) -> int:
        """The index of the view closest to a (column, row)."""
        return int(np.linalg.norm(self.positions - position, axis=1).argmin())

    def subset(self, indices: Any) -> "LightField":
        """The chosen views alone, as though they had been captured."""
        return LightField(
            self.views[indices],
            self.positions[indices],
            self.grid,
            self.transfer,
            self.handedness,
            self.disparity_range,
            self.optics,
            misalignment_px=None if self.misalignment_px is None else self.misalignment_px[indices],
        )
