"""Applies the user's hints to a light field: which views, on which grid, at which size."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from recon.field import Grid, LightField, Optics
from recon.files.camera_names import select_cameras
from recon.files.document import map_layers
from recon.files.grids import (
    assign_grid,
    find_central_views,
    find_enclosing_grid,
    find_lattice,
    select_central_views,
    select_views,
    transform_positions,
    upsample_grid,
)
from recon.files.hints import Hints, LoadResult
from recon.files.limits import check_bytes, check_grid, check_pixels


@dataclass(frozen=True)
class CropAndScale:
    """`--crop` followed by `--scale`, for views of one size."""

    crop: tuple[int, int, int, int]
    """Left, top, width and height."""
    scale: float

    @classmethod
    def from_hints(cls, hints: Hints, size: tuple[int, int]) -> "CropAndScale":
        """Raise `PlenorigError` unless the hints suit views of `size` (width, height)."""
        left, top, width, height = hints.crop or (0, 0, *size)
        if left + width > size[0] or top + height > size[1]:
            raise PlenorigError(
                f"--crop {left},{top},{width},{height} extends beyond the {size[0]}×{size[1]} views"
            )
        transform = cls((left, top, width, height), hints.scale or 1.0)
        if min(transform.size) < 1:
            raise PlenorigError(f"--scale {transform.scale:g} leaves no pixel of {width}×{height}")
        check_pixels("each scaled view", *transform.size)
        return transform

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the result."""
        return round(self.crop[2] * self.scale), round(self.crop[3] * self.scale)

    def transform_point(self, point_px: tuple[float, float]) -> tuple[float, float]:
        if self.scale == 1:
            return point_px[0] - self.crop[0], point_px[1] - self.crop[1]
        x, y = ((np.subtract(point_px, self.crop[:2]) + 0.5) * self.scale - 0.5).tolist()
        return x, y

    def transform_image(self, image: NDArray[Any], interpolation: int | None = None) -> NDArray[Any]:
        left, top, width, height = self.crop
        image = np.ascontiguousarray(image[top : top + height, left : left + width])
        if self.scale == 1:
            return image
        if interpolation is None:
            interpolation = cv2.INTER_AREA if self.scale < 1 else cv2.INTER_CUBIC
        # With fx and fy, OpenCV uses the exact factor on both axes, whatever the rounding of the size.
        resized = cv2.resize(image, None, fx=self.scale, fy=self.scale, interpolation=interpolation)
        return resized.reshape(*resized.shape[:2], *image.shape[2:])

    def transform_field(self, field: LightField) -> LightField:
        optics, maps, span, scale = field.optics, field.maps, field.disparity_range, self.scale
        shape = len(field), *self.size[::-1], field.views.shape[3]
        check_bytes("the scaled light field", int(np.prod(shape)) * field.views.itemsize)
        views = np.empty(shape, field.views.dtype)
        for index, view in enumerate(field.views):
            views[index] = self.transform_image(view)
        if optics:
            optics = replace(
                optics,
                focal_px=optics.focal_px * scale,
                principal_px=self.transform_point(optics.principal_px),
            )
        if maps:
            layers: dict[str, Any] = {
                name: self.transform_image(values, cv2.INTER_AREA)
                for name, values in map_layers(field).items()
            }
            maps = replace(maps, **layers | {"disparity": layers["disparity"] * np.float32(scale)})
        span = span and (span[0] * scale, span[1] * scale)
        return replace(field, views=views, optics=optics, maps=maps, disparity_range=span)


def apply_overrides(field: LightField, hints: Hints) -> LightField:
    """Replace what the files state with what `hints` state, and crop and scale the views."""
    if hints.handedness and field.handedness not in (None, hints.handedness):
        field = replace(field, disparity_range=None, maps=None)  # both were measured the other way round
    if hints.optics:
        middle = (field.size[1] - 1) / 2, (field.size[0] - 1) / 2
        field = replace(
            field, optics=Optics(*hints.optics, field.optics.principal_px if field.optics else middle)
        )
    if hints.crop or hints.scale:
        field = CropAndScale.from_hints(hints, field.size[::-1]).transform_field(field)
    return replace(
        field,
        transfer=hints.transfer or field.transfer,
        handedness=hints.handedness or field.handedness,
        disparity_range=hints.disparity_range or field.disparity_range,
    )


def _upsample_views(result: LoadResult, factor: int) -> LightField:
    """Like `upsample_grid`, but a grid or rail may have empty cells where cameras are missing."""
    field = result.field
    if factor < 1 or result.pinned or not field.grid or find_lattice(field.positions) is not None:
        return upsample_grid(field, factor)
    check_grid(grid := ((field.grid[0] - 1) * factor + 1, (field.grid[1] - 1) * factor + 1))
    return transform_positions(field, grid, factor, np.zeros(2))


def _select_views(result: LoadResult, selection: tuple[str, ...]) -> LoadResult:
    """Keep the selected cameras. Unless their cells are pinned, the grid shrinks to span them."""
    names = result.camera_names
    selected = select_cameras(names, selection)
    field = select_views(result.field, np.flatnonzero(np.isin(names, selected)))
    if not result.pinned:
        origin = np.rint(field.positions.min(axis=0))
        field = transform_positions(field, find_enclosing_grid(field.positions - origin), 1.0, -origin)
    return replace(result, field=field, view_names=tuple(selected))


def apply_layout_hints(
    result: LoadResult, source: object, grid: Grid | None, hints: Hints, upsample: int | None = None
) -> LoadResult:
    """Apply `--central`, `--upsample`, `--cameras` and `--grid`, in that order. No pixel is read."""
    if hints.central:
        names = np.array(result.camera_names)[find_central_views(result.field, hints.central).ravel()]
        field = select_central_views(result.field, hints.central)
        result = replace(result, field=field, pinned=False, view_names=tuple(names.tolist()))
    if upsample and len(result.field) > 1:
        result = result.changed(_upsample_views(result, upsample))
    if hints.cameras:
        result = _select_views(result, hints.cameras)
    if len(result.field) < 2:
        raise PlenorigError(f"{source} holds only one view; a light field needs at least two")
    return assign_grid(result, grid, source) if grid else result
