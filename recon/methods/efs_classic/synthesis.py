"""Full parallax (V-F): first along the rows that have cameras, then down every column."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange
from recon.devices import convert_to_tensor, convert_to_views, select_memory_mb
from recon.field import LightField
from recon.methods.efs_classic.model import KIND, Model
from recon.methods.efs_classic.rail import RailSolver, Settings
from recon.options import Options, parse_settings
from recon.spectrum import shear
from recon.weights import load_into

TOLERANCE_STEPS = 0.35
"""How far a camera may be from its row, and a new view beyond the last camera."""

Positions = NDArray[np.float64]


@torch.no_grad()
def synthesize_views(
    field: LightField, targets: Positions, device: torch.device, options: Options, progress: Progress
) -> tuple[NDArray[Any], None]:
    """The views at (T, 2) `targets`, from a surveyed field. The method has no disaster map."""
    assert field.handedness and field.disparity_range
    settings = parse_settings(Settings, options.settings)
    rows, columns = (_find_complete_rows(field.positions[:, ::way], targets[:, ::way]) for way in (1, -1))
    if not rows and not columns:
        raise PlenorigError(
            f"{KIND} needs complete rows: cameras at both ends of the grid's first and last rows; "
            "for this layout use efs, dictionary, warp or dictionary-classic"
        )
    solver = RailSolver(
        load_into(Model(), options.weights, KIND).to(device),
        settings,
        device,
        select_memory_mb(options.memory_mb, device),
    )
    far, near = field.disparity_range
    across, down = ((far * sign, near * sign) for sign in field.handedness)
    if _count_cameras(rows) >= _count_cameras(columns):
        return _synthesize_rows_then_columns(
            solver, field.views, field.positions, rows, targets, across, down, progress
        ), None
    turned = field.views.swapaxes(1, 2), field.positions[:, ::-1], columns, targets[:, ::-1]
    return np.ascontiguousarray(
        _synthesize_rows_then_columns(solver, *turned, down, across, progress).swapaxes(1, 2)
    ), None


def _contains_range(places: Positions, wanted: Positions) -> bool:
    return bool(
        places.min() - TOLERANCE_STEPS <= wanted.min() and wanted.max() <= places.max() + TOLERANCE_STEPS
    )


def _find_complete_rows(positions: Positions, targets: Positions) -> dict[int, NDArray[np.intp]]:
    """The cameras, left to right, of each row that spans the targets; empty unless those rows do too."""
    rows = {}
    for row in np.unique(positions[:, 1].round()):
        members = (np.abs(positions[:, 1] - row) <= TOLERANCE_STEPS).nonzero()[0]
        members = members[np.unique(positions[members, 0], return_index=True)[1]]
        if len(members) >= 2 and _contains_range(positions[members, 0], targets[:, 0]):
            rows[int(row)] = members
    return rows if rows and _contains_range(np.array(list(rows), float), targets[:, 1]) else {}


def _count_cameras(rows: dict[int, NDArray[np.intp]]) -> int:
    return sum(map(len, rows.values()))


def _synthesize_rows_then_columns(
    solver: RailSolver,
    views: NDArray[Any],
    positions: Positions,
    rows: dict[int, NDArray[np.intp]],
    targets: Positions,
    across: tuple[float, float],
    down: tuple[float, float],
    progress: Progress,
) -> NDArray[Any]:
    """`across` and `down` are the disparity range, signed for each direction."""
    columns, column_of = np.unique(targets[:, 0], return_inverse=True)
    vertical_gaps = (len(rows) - 1) * len(columns)
    shares = np.cumsum([0, *(len(members) - 1 for members in rows.values()), vertical_gaps])
    ends = shares / shares[-1]
    filled = []
    for (row, members), start, end in zip(rows.items(), ends, ends[1:], strict=False):
        level = _align_to_row(views[members], positions[members, 1] - row, sum(down) / 2, solver.device)
        filled.append(
            solver(
                level, positions[members, 0], columns, across, create_progress_subrange(progress, start, end)
            )
        )
    if len(rows) == 1:
        return filled[0][column_of]

    places = np.array(list(rows), float)
    result = np.empty((len(targets), *views.shape[1:]), views.dtype)
    ends = np.linspace(ends[-2], 1, len(columns) + 1)
    for column in range(len(columns)):
        wanted = column_of == column
        turned = np.stack([row[column].swapaxes(0, 1) for row in filled])
        part = create_progress_subrange(progress, ends[column], ends[column + 1])
        result[wanted] = solver(turned, places, targets[wanted, 1], down, part).swapaxes(1, 2)
    return result


def _align_to_row(
    views: NDArray[Any], offsets: Positions, disparity: float, device: torch.device
) -> NDArray[Any]:
    """Move cameras that sit `offsets` below their row onto it. That is exact at `disparity` only."""
    if not offsets.any():
        return views
    return np.concatenate(
        [
            convert_to_views(
                shear(convert_to_tensor(view[None], device).permute(1, 3, 0, 2), [offset], disparity).permute(
                    2, 0, 3, 1
                ),
                views.dtype,
            )
            for view, offset in zip(views, offsets, strict=True)
        ]
    )
