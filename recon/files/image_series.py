"""A directory or archive of views: find what describes it, or else go by the images' names."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.progress import Progress
from recon.field import Grid, LightField
from recon.files.arrange import arrange_sequence, resolve_axes, restore_order
from recon.files.file_source import FileSource, is_image_name
from recon.files.grids import find_enclosing_grid, require_inside
from recon.files.hci import PARAMETERS, read_hci
from recon.files.hints import Hints, LoadResult
from recon.files.limits import check_count, check_grid
from recon.files.names import Series, SeriesIndex, index_series, list_images, pick_frame
from recon.files.native import INDEX, read_native
from recon.files.pixels import read_views
from recon.files.tables import find_table, read_table

KIND = "numbered views"
type ViewLoader = Callable[[], NDArray[Any]]


def read_described_views(
    file_source: FileSource, grid: Grid | None, hints: Hints, progress: Progress
) -> LoadResult | None:
    """Read views that `field.json` or a list describes; None if the shelf has neither."""
    if hints.pattern:
        return None
    if len(indexes := file_source.find(INDEX)) == 1:
        return read_native(file_source, indexes[0], progress)
    if table := find_table(file_source):
        return read_table(file_source, table, grid, progress)
    if file_source.find(PARAMETERS) and not any(map(is_image_name, file_source.names)):
        raise PlenorigError(
            f"{file_source.path} has {PARAMETERS}, but none of its views (input_Cam000.png and on)"
        )
    return None


def read_image_series(
    file_source: FileSource, grid: Grid | None, hints: Hints, progress: Progress
) -> LoadResult:
    if load_result := read_described_views(file_source, grid, hints, progress):
        return load_result
    # `--cameras` is applied to the arranged views.
    index = index_series(file_source, list_images(file_source, hints.pattern), replace(hints, cameras=None))
    return read_series(file_source, index, grid, hints, progress)


def read_series(
    file_source: FileSource, index: SeriesIndex, grid: Grid | None, hints: Hints, progress: Progress
) -> LoadResult:
    """Read the views of `hints.frame`."""
    notes, frames = list(index.notes), tuple(index.files) * index.is_sequence
    series = index.select_series(pick_frame(file_source.path, frames, hints.frame, notes) if frames else 0)
    is_numbered = series.numbers.shape[1] == 1 and not hints.views
    if is_numbered and (parameters := file_source.find_sibling(series.names[0], PARAMETERS)):
        load_result = read_hci(file_source, parameters, series, progress)
    else:
        load_result = arrange_series(
            file_source.path, series, partial(read_views, file_source, series.names, progress), grid, hints
        )
    return replace(
        load_result, notes=(*notes, *load_result.notes), frames=frames, view_names=series.camera_names
    )


def arrange_series(
    path: Path, series: Series, load_views: ViewLoader, grid: Grid | None, hints: Hints
) -> LoadResult:
    """Position the views of `series`. `load_views` is called once the names are known to be valid."""
    if series.has_stated_sides:
        cells = series.numbers.astype(np.float64)
        field = LightField(load_views(), cells, find_enclosing_grid(cells), handedness=(1, 1))
        return LoadResult(field, "views named by side")
    arrange = _arrange_cells if series.numbers.shape[1] == 2 else _arrange_sequence
    return arrange(path, series, load_views, grid, hints)


def _arrange_sequence(
    path: Path, series: Series, load_views: ViewLoader, grid: Grid | None, hints: Hints
) -> LoadResult:
    order = series.numbers[:, 0] - (series.numbers[0, 0] if hints.origin is None else hints.origin)
    if order[0] < 0:
        raise PlenorigError(f"{path / series.names[0]} comes before --origin {hints.origin}")
    specified = hints.views or grid
    if len(np.unique(np.diff(order))) == 1 and not (
        specified and specified[0] * specified[1] == order[-1] + 1
    ):
        order = np.arange(len(order))  # every Nth frame of a longer sequence
    elif hints.views and hints.views[0] * hints.views[1] == len(order):
        order = np.arange(len(order))  # the numbers give only an order, as times do
    check_count(f"the numbering of {path}", int(order[-1]) + 1, "; pass --views if it gives only an order")
    views = load_views()
    load_result = arrange_sequence(views, order, KIND, path, hints.views, grid)
    if gaps := order[-1] + 1 - len(order):
        load_result = load_result.changed(
            load_result.field, f"{gaps} number(s) are missing, and their cells are left empty"
        )
    return resolve_axes(restore_order(load_result, series.names), path)


def _find_origin(series: Series, grid: Grid | None) -> NDArray[np.int64]:
    """The column and row that the names give the first cell."""
    first, last = series.numbers.min(axis=0), series.numbers.max(axis=0)
    if not series.own:
        return np.asarray(first)
    # Ours count from 0. Other tools' count from 1, which shows in a full block from `view_01_01`.
    from_one = (first == 1).all() and last.prod() == len(series.names) and grid in (None, tuple(last[::-1]))
    return np.full(2, int(from_one))


def _arrange_cells(
    path: Path, series: Series, load_views: ViewLoader, grid: Grid | None, hints: Hints
) -> LoadResult:
    origin = _find_origin(series, grid) if hints.origin is None else np.full(2, hints.origin)
    cells = (series.numbers - origin).astype(np.float64)
    pinned = series.own or hints.origin is not None
    own_grid = (grid if pinned else None) or hints.views or find_enclosing_grid(cells)
    check_grid(own_grid, f" (from the names in {path})")
    require_inside(cells, own_grid, [str(path / name) for name in series.names])
    measured = None if series.coordinates is None else _convert_to_steps(series.coordinates, cells)
    views = load_views()
    field = LightField(views, cells, own_grid)
    if measured is not None:
        field = LightField(views, measured, own_grid if pinned else find_enclosing_grid(measured))
        return resolve_axes(LoadResult(field, "views with measured positions", pinned=pinned), path)
    if series.own:
        notes = ("the names fill a grid from view_01_01, so they count from 1; --origin 0 overrides this",)
        return LoadResult(
            field, "views named by cell", notes * bool(origin.any() and hints.origin is None), pinned
        )
    load_result = LoadResult(field, "views named by row and column", pinned=pinned)
    return resolve_axes(restore_order(load_result, series.names), path)


def _convert_to_steps(
    coordinates: NDArray[np.float64], cells: NDArray[np.float64]
) -> NDArray[np.float64] | None:
    """Measured camera places, scaled and turned to follow the named cells; None if they say nothing."""
    if len(np.unique(coordinates, axis=0)) < len(cells):
        return None
    first_row = cells[:, 1] == cells[0, 1]
    along_row = np.ptp(coordinates[first_row], axis=0)
    if along_row[1] > along_row[0]:
        coordinates = coordinates[:, ::-1]
    # The first row alone gives the columns' direction, since some gantries scan back and forth.
    signs = [
        np.sign(np.dot(named - named.mean(), measured)) or 1
        for named, measured in (
            (cells[first_row, 0], coordinates[first_row, 0]),
            (cells[:, 1], coordinates[:, 1]),
        )
    ]
    centred = (coordinates - coordinates.mean(axis=0)) * signs
    positions = centred * np.sqrt(cells.var(axis=0).sum() / centred.var(axis=0).sum()) + cells.mean(axis=0)
    # Unequal spacing of rows and columns can push cameras before the first cell.
    return np.asarray(positions - np.minimum(np.rint(positions.min(axis=0)), 0))
