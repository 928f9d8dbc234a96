"""Settling from the images what names and arrays leave open: the grid's shape, axes and order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from recon.field import Grid, LightField
from recon.files.grids import find_lattice, select_central_views
from recon.files.hints import LayoutError, LoadResult
from recon.files.similarity import (
    Floats,
    compute_distances,
    compute_layout_error,
    compute_neighbour_distances,
    find_motion_axes,
    find_unordered_views,
    has_two_axis_motion,
    list_grid_shapes,
)

FEW_VIEWS = 16
MAX_LAYOUT_ERROR = 0.45
CLEAR_LEAD = 1.5
"""How many times worse the second-best layout must fit for the best to be believed."""
JUMP = 1.8
"""How many times the usual difference between neighbours suggests that one of them is misplaced."""
MAX_OUTLIER_CANDIDATES = 18


def _compute_cells(order: NDArray[Any], shape: Grid, snaking: bool) -> Floats:
    rows, columns = np.divmod(order, shape[1])
    columns = np.where(snaking & (rows % 2 == 1), shape[1] - 1 - columns, columns)
    return np.column_stack([columns, rows]).astype(np.float64)


def arrange_sequence(
    views: NDArray[Any],
    order: NDArray[Any],
    kind: str,
    source: object,
    specified: Grid | None,
    grid: Grid | None,
) -> LoadResult:
    """Lay out views that have only a running number, `order`, counted from 0.

    `specified` is the shape from `--views`. The output `grid` serves where the images cannot tell.
    """
    span, distance_matrix = int(order.max()) + 1, compute_distances(views)
    if specified and not (specified[0] - 1) * specified[1] < span <= specified[0] * specified[1]:
        raise PlenorigError(
            f"{source} has {span} numbered views, which do not fill --views {specified[0]}x{specified[1]}; "
            "if each holds that many cameras, pass --layout mosaic"
        )
    if not specified and (len(views) <= 2 or (grid and grid[0] * grid[1] == span)):
        specified = grid if grid and grid[0] * grid[1] == span else (1, span)
    layouts = [
        (shape, snaking)
        for shape in ([specified] if specified else list_grid_shapes(span))
        for snaking in (False, True)[: 1 + (min(shape) > 1)]
    ]
    errors = np.array(
        [compute_layout_error(distance_matrix, _compute_cells(order, *layout)) for layout in layouts]
    )
    best = int(errors.argmin())
    # A few scattered cameras can differ from one another much as those of a rail do.
    few = not specified and len(views) <= FEW_VIEWS
    scattered = (
        few
        and layouts[best][0][0] == 1
        and (errors[best] > MAX_LAYOUT_ERROR / 3 or has_two_axis_motion(views))
    )
    if scattered or errors[best] > MAX_LAYOUT_ERROR or (errors < CLEAR_LEAD * errors[best]).sum() > 1:
        if not specified:
            shapes = " or ".join(f"{r}x{c}" for r, c in sorted(list_grid_shapes(span), key=np.ptp)[:2])
            raise LayoutError(
                f"cannot tell how the {len(views)} views of {source} are laid out; pass --views ROWSxCOLS, "
                f"such as {shapes}, or list their positions in a CSV file"
            )
        best = 0
    shape, snaking = layouts[best]
    notes = [f"the pictures show {shape[0]}x{shape[1]} views; --views overrides this"] * (not specified)
    notes += ["every second row runs backwards, and was put in order"] * snaking
    return LoadResult(LightField(views, _compute_cells(order, shape, snaking), shape), kind, tuple(notes))


def _generate_rearrangements(table: NDArray[np.intp], candidates: list[int]) -> Iterator[NDArray[np.intp]]:
    """`table` with alternate rows reversed, or one suspect swapped or moved along the sequence."""
    yield np.where(np.arange(len(table))[:, None] % 2, table[:, ::-1], table)
    order = table.ravel()
    for place in np.flatnonzero(np.isin(order, candidates)):
        for other in range(order.size):
            yield np.insert(np.delete(order, place), other, order[place]).reshape(table.shape)
            swapped = order.copy()
            swapped[place], swapped[other] = order[other], order[place]
            yield swapped.reshape(table.shape)


def _compute_max_step(distance_matrix: Floats, table: NDArray[np.intp]) -> float:
    """The greatest difference between neighbours, as a multiple of the usual one along the same axis."""
    return max(
        float(step.max() / (np.median(step) + 1e-4))
        for step in compute_neighbour_distances(distance_matrix, table)
    )


def restore_order(load_result: LoadResult, names: Sequence[str]) -> LoadResult:
    """Undo one misplaced view, or rows that run back and forth, where that alone makes every line smooth."""
    field = load_result.field
    table = find_lattice(field.positions)
    if table is None or len(field) < 5:
        return load_result
    distance_matrix = compute_distances(field.views)
    candidates = find_unordered_views(distance_matrix, table)
    if not candidates and _compute_max_step(distance_matrix, table) < JUMP:
        return load_result
    # A view moved along the sequence shifts all those between, but it alone is unlike both its neighbours.
    order = table.ravel()
    links = distance_matrix[order[:-1], order[1:]]
    strangeness = np.minimum(np.append(links, np.inf), np.insert(links, 0, np.inf))[order.argsort()]
    ranked = sorted({*candidates, *strangeness.argsort()[-2:].tolist()}, key=lambda view: -strangeness[view])

    def roughness(trial: NDArray[np.intp]) -> float:
        return sum(float((step**2).sum()) for step in compute_neighbour_distances(distance_matrix, trial))

    best = min(_generate_rearrangements(table, ranked[:MAX_OUTLIER_CANDIDATES]), key=roughness)
    # A jump alone may be uneven spacing, so it is weaker evidence than a line that doubles back.
    if find_unordered_views(distance_matrix, best) or _compute_max_step(distance_matrix, best) >= (
        2.5 if candidates else JUMP
    ):
        note = (
            f"{names[ranked[0]]} is unlike its neighbours; if views are out of order, list them in a CSV file"
        )
        return load_result.changed(field, note) if candidates else load_result
    positions = np.empty_like(field.positions)
    positions[best] = field.positions[table]
    farthest = int(np.abs(positions - field.positions).sum(axis=1).argmax())
    note = f"{(best != table).sum()} views, such as {names[farthest]}, were out of order and were put back"
    return load_result.changed(replace(field, positions=positions), note)


def resolve_axes(load_result: LoadResult, source: object) -> LoadResult:
    """Exchange rows and columns if the scene moves down as the column grows."""
    field = load_result.field
    table = find_lattice(field.positions)
    if table is None:
        return load_result
    across, down = find_motion_axes(field.views, table)
    if across is not None and across == down:
        raise LayoutError(
            f"the rows and columns of {source} both move the camera {('sideways', 'up or down')[across]}; "
            f"it is a rail: pass --layout quilt for a quilt, or else --views 1x{len(field)}"
        )
    if (across == 1 or table.shape[1] == 1) and (down == 0 or len(table) == 1):
        grid = field.grid and (field.grid[1], field.grid[0])
        note = "the scene moves down along each row, so rows and columns were exchanged"
        return load_result.changed(replace(field, positions=field.positions[:, ::-1].copy(), grid=grid), note)
    return load_result


def remove_dark_rim(load_result: LoadResult) -> LoadResult:
    """Leave out the outer views of a lenslet camera, which its round aperture leaves nearly black."""
    field = load_result.field
    table = find_lattice(field.positions)
    if table is None or min(table.shape) < 7:
        return load_result
    brightness = field.views[:, ::4, ::4].mean(axis=(1, 2, 3))[table]
    rows, columns = table.shape
    lit = brightness >= 0.5 * brightness[rows // 2, columns // 2]
    if lit[:: rows - 1, :: columns - 1].any():
        return load_result
    for rim in range(1, (min(table.shape) - 1) // 2):
        if lit[rim:-rim, rim:-rim].all():
            keep = rows - 2 * rim, columns - 2 * rim
            note = f"kept the middle {keep[0]}x{keep[1]} views, as the rim is dark; --central overrides this"
            return load_result.changed(select_central_views(field, keep), note)
    return load_result
