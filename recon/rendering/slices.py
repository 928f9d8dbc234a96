"""Slices along one line of the image: across the views (EPIs), or across focus."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.images import Image
from recon.field import LightField
from recon.rendering.aperture import Viewpoint, compute_aperture_weights, compute_baselines
from recon.rendering.focus import require_disparities
from recon.rendering.gather import Rays, gather_mean
from recon.rendering.parameters import RefocusParameters


def _get_line_pixels(field: LightField, y: float | None, x: float | None) -> tuple[Any, Any]:
    """The x and y of each pixel on the line, as a row. With neither given, it is the middle row."""
    height, width = field.size
    if x is not None and y is not None:
        raise PlenorigError("give y for a horizontal line or x for a vertical one, not both")
    if x is not None:
        if not 0 <= x <= width - 1:
            raise PlenorigError(f"column {x:g} is outside the picture, which is {width} pixels wide")
        return x, np.arange(height)[None]
    y = height // 2 if y is None else y
    if not 0 <= y <= height - 1:
        raise PlenorigError(f"row {y:g} is outside the picture, which is {height} pixels high")
    return np.arange(width)[None], y


def _find_nearest_cell(field: LightField, viewpoint: Viewpoint) -> NDArray[np.float64]:
    """Ties go to the same camera in every handedness."""
    signs = np.array(field.signs)
    return np.asarray(np.floor((field.centre if viewpoint is None else viewpoint) * signs + 0.5) * signs)


def find_epi_views(
    field: LightField, *, vertical: bool = False, viewpoint: Viewpoint = None
) -> NDArray[np.intp]:
    """The view behind each line of an EPI, from the leftmost (or top) cell on; -1 where there is none."""
    along = int(vertical)
    cells = np.rint(field.positions[:, along])
    first, last = (0, field.grid[1 - along] - 1) if field.grid else (cells.min(), cells.max())
    lines = np.arange(first, last + 1)[:: field.signs[along]]
    aside = abs(compute_baselines(field, _find_nearest_cell(field, viewpoint))[:, 1 - along])
    distance = np.where(cells == lines[:, None], aside, np.inf)
    return np.where(np.isfinite(distance).any(axis=1), distance.argmin(axis=1), -1)


def epi(
    field: LightField,
    *,
    y: float | None = None,
    x: float | None = None,
    viewpoint: Viewpoint = None,
    shear: float = 0.0,
    focus: float | None = None,
) -> Image:
    """The epipolar-plane image of pixel row `y`, (cells, width, channels), or column `x`, (height, cells, …).

    It runs through the cell nearest `viewpoint`. Content at disparity `shear` stands upright.
    In a sparse field a line without a camera is black, and a camera beside the line of cells stands in
    for its cell, exactly so for content at disparity `focus` (by default, `shear`).
    """
    vertical = x is not None
    rays = Rays.create_from_points(*_get_line_pixels(field, y, x), 1.0)
    focus = shear if focus is None else focus
    require_disparities(shear, focus)
    shifts = compute_baselines(field, _find_nearest_cell(field, viewpoint)) * (
        (focus, shear) if vertical else (shear, focus)
    )
    indices = find_epi_views(field, vertical=vertical, viewpoint=viewpoint)
    image = np.zeros((len(indices), rays.disparity.size, field.views.shape[3]), field.views.dtype)
    for line, index in zip(image, indices, strict=True):
        if index >= 0:
            samples, mask = rays.sample_view(field.views[index], shifts[index])
            np.copyto(line, samples[0], where=mask.T > 0)
    return np.ascontiguousarray(image.swapaxes(0, 1)) if vertical else image


def focal_slice(
    field: LightField,
    disparities: Sequence[float] | NDArray[Any],
    *,
    y: float | None = None,
    x: float | None = None,
    viewpoint: Viewpoint = None,
    linear: bool = True,
) -> Image:
    """(disparities, pixels, channels): row `y` or column `x` of a focal stack, without forming the rest."""
    require_disparities(*disparities)
    rays = Rays.create_from_points(*_get_line_pixels(field, y, x), np.asarray(disparities)[:, None])
    parameters = RefocusParameters(
        compute_baselines(field, viewpoint),
        compute_aperture_weights(field),
        linear and field.transfer == "srgb",
    )
    return gather_mean(field.views, parameters, rays)
