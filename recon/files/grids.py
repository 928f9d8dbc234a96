"""Placing a light field on a grid: finding its rows and columns, stretching, cropping and turning it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from recon.field import Grid, LightField, grid_positions
from recon.files.hints import LoadResult
from recon.files.limits import check_grid

OFF_LATTICE = 0.3
"""How far, as a share of the spacing, a camera may stand from its place in a complete grid."""


def find_enclosing_grid(positions: NDArray[np.float64]) -> Grid:
    """The smallest grid, counted from 0, that has a cell for every position."""
    columns, rows = np.maximum(np.rint(positions.max(axis=0)), 0) + 1
    return int(rows), int(columns)


def find_lattice(positions: NDArray[np.float64]) -> NDArray[np.intp] | None:
    """(rows, columns) of view indices, if the positions fill an evenly spaced grid or rail."""
    count = len(positions)
    width, height = np.ptp(positions, axis=0)
    by_row = positions[:, 1].argsort(kind="stable")
    for rows in (rows for rows in range(1, count + 1) if count % rows == 0):
        table = by_row.reshape(rows, -1)
        table = np.take_along_axis(table, positions[table, 0].argsort(axis=1), axis=1)
        spacing = (width + height) / max(sum(table.shape) - 2, 1)
        error = positions[table.ravel()] - spacing * grid_positions((rows, count // rows))
        if np.abs(error - error.mean(axis=0)).max() <= OFF_LATTICE * spacing:
            return table
    return None


def require_lattice(field: LightField, purpose: str) -> NDArray[np.intp]:
    table = find_lattice(field.positions)
    if table is None:
        raise PlenorigError(
            f"{purpose} needs a complete grid or rail, but these {len(field)} views do not fill one; "
            "reconstruct them with --grid first"
        )
    return table


def transform_positions(
    field: LightField, grid: Grid, scale: float, offset: NDArray[np.float64]
) -> LightField:
    """The same views in other steps: each position becomes `position × scale + offset`."""
    span, optics, maps = field.disparity_range, field.optics, field.maps
    if optics:
        # The principal point is that of the grid's centre. It slides with the viewpoint where views converge.
        centre = ((np.array(grid[::-1]) - 1) / 2 - offset) / scale
        slide = -optics.disparity(np.inf) * (centre - field.centre) * field.signs
        x, y = (optics.principal_px + slide).tolist()
        optics = replace(optics, mm_per_step=optics.mm_per_step / scale, principal_px=(x, y))
    if maps:
        column, row = (np.array(maps.position) * scale + offset).tolist()
        maps = replace(maps, position=(column, row), disparity=maps.disparity / np.float32(scale))
    return replace(
        field,
        grid=grid,
        positions=(field.positions * scale + offset).round(12) + 0.0,
        disparity_range=span and (span[0] / scale, span[1] / scale),
        optics=optics,
        maps=maps,
    )


def _arrange_on_grid(field: LightField, table: NDArray[np.intp], factor: int) -> LightField:
    """Put the views in `table` `factor` steps apart, on a grid that just holds them."""
    rows, columns = table.shape
    grid = (rows - 1) * factor + 1, (columns - 1) * factor + 1
    check_grid(grid)
    cells, positions = grid_positions((rows, columns)), field.positions[table.ravel()]
    cells, middle = cells - cells.mean(axis=0), positions.mean(axis=0)
    spacing = (cells * (positions - middle)).sum() / (cells**2).sum() if table.size > 1 else 1.0
    return transform_positions(
        field, grid, factor / spacing, (np.array(grid[::-1]) - 1) / 2 - middle * factor / spacing
    )


def upsample_grid(field: LightField, factor: int) -> LightField:
    """A complete grid or rail, placed on a grid `factor` times as dense. Reconstruction fills the gaps."""
    if factor < 1:
        raise PlenorigError(f"--upsample must be 1 or more, not {factor}")
    return _arrange_on_grid(field, require_lattice(field, "--upsample"), factor)


def select_views(field: LightField, indices: NDArray[np.intp]) -> LightField:
    """Some of the views, in the order given, keeping all that is known about them."""
    indices = indices.ravel()
    synthesised = frozenset(new for new, old in enumerate(indices) if old in field.synthesised)
    return replace(
        field.subset(indices),
        method=field.method,
        quality=field.quality,
        synthesised=synthesised,
        maps=field.maps,
    )


def find_central_views(field: LightField, keep: Grid) -> NDArray[np.intp]:
    """(rows, columns) of view indices: the middle of a complete grid."""
    table = require_lattice(field, "--central")
    top, left = (np.array(table.shape) - keep) // 2
    if min(top, left) < 0:
        raise PlenorigError(f"--central {keep[0]}x{keep[1]} exceeds the {len(table)}x{table.shape[1]} views")
    return table[top : top + keep[0], left : left + keep[1]]


def select_central_views(field: LightField, keep: Grid) -> LightField:
    """The middle rows and columns of a complete grid."""
    table = find_central_views(field, keep)
    return _arrange_on_grid(select_views(field, table), np.arange(table.size).reshape(keep), 1)


def normalize_orientation(field: LightField, purpose: str) -> LightField:
    """A complete grid, row by row and one step apart, whose columns move the camera right and rows down."""
    across, down = field.signs
    table = require_lattice(field, purpose)[::down, ::across]
    field = select_views(field, table)
    flip, centre = np.array([across, down]), field.centre
    maps = field.maps and replace(field.maps, position=tuple((field.maps.position - centre) * flip + centre))
    field = replace(field, positions=(field.positions - centre) * flip + centre, handedness=(1, 1), maps=maps)
    return _arrange_on_grid(field, np.arange(table.size).reshape(table.shape), 1)


def assign_grid(load_result: LoadResult, grid: Grid, source: object) -> LoadResult:
    """Place a reading on the grid that the user asked for."""
    field, wanted = load_result.field, f"{grid[0]}x{grid[1]}"
    if field.grid == grid:
        return load_result
    if load_result.pinned:
        require_inside(field.positions, grid, [f"a view of {source}"] * len(field))
        return load_result.changed(transform_positions(field, grid, 1.0, np.zeros(2)))
    rows, columns = field.grid or find_enclosing_grid(field.positions)
    scale = (sum(grid) - 2) / max(rows + columns - 2, 1)
    if not scale or not np.allclose(np.array(grid) - 1, scale * np.array([rows - 1, columns - 1])):
        raise PlenorigError(
            f"{source} spans {rows}x{columns} views, which do not stretch evenly to a {wanted} grid; "
            "choose a grid of the same proportions, or pass --upsample"
        )
    note = f"stretched the {rows}x{columns} layout to span the {wanted} grid"
    return load_result.changed(transform_positions(field, grid, scale, np.zeros(2)), note)


def find_outside_positions(positions: NDArray[np.float64], grid: Grid) -> NDArray[np.bool_]:
    """Which positions have no cell."""
    return np.asarray(((positions < -0.5) | (positions > np.array(grid[::-1]) - 0.5)).any(axis=1))


def require_inside(
    positions: NDArray[np.float64], grid: Grid, names: list[str], flag: str = "a larger --grid"
) -> None:
    for index in np.flatnonzero(find_outside_positions(positions, grid)):
        column, row = positions[index]
        raise PlenorigError(
            f"{names[index]} is at row {row:g}, column {column:g}, outside the {grid[0]}x{grid[1]} grid, "
            f"whose cells count from 0; pass {flag}"
        )
