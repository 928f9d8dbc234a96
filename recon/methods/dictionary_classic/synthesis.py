"""From a sparse field to new views: sub-grids, the measurement matrix, and each colour channel in turn."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline
from torch import Tensor

from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange
from recon.devices import convert_to_tensor, convert_to_views, select_memory_mb
from recon.field import Grid, LightField
from recon.methods.dictionary_classic.patches import PATCH_PX, find_dominant_disparity, shift_to_disparity
from recon.methods.dictionary_classic.training import (
    KIND,
    MAX_VIEWS,
    get_cache_path,
    load_atoms,
    load_or_train_atoms,
)
from recon.methods.dictionary_classic.windows import PatchSolver, Plane, Settings
from recon.options import Options, parse_settings

Positions = NDArray[np.float64]

RADIUS_STEPS = 0.5
"""How far outside a dictionary's grid a camera or a new view may lie."""


@dataclass(frozen=True, eq=False)
class SubGrid:
    centre: Positions
    cameras: NDArray[np.intp]
    targets: NDArray[np.intp]


def build_measurement_matrix(offsets: Positions, grid: Grid) -> NDArray[np.float64]:
    """(views, cells): Φ for one pixel, from (x, y) offsets to the grid's centre.

    A view on a cell selects it, as in the paper; one between cells mixes its neighbours linearly.
    """
    across, down = (
        make_interp_spline(np.arange(cells) - (cells - 1) / 2, np.eye(cells), 1)(places)
        if cells > 1
        else np.ones((len(places), 1))
        for places, cells in zip(offsets.T, grid[::-1], strict=True)
    )
    return np.asarray(down[:, :, None] * across[:, None]).reshape(len(offsets), -1)


def select_dictionary_grid(field: LightField) -> Grid:
    """The field's grid if one dictionary can span it, or else that of the sub-grids."""
    assert field.grid
    rows, columns = field.grid
    if min(rows, columns) > 1:
        side = math.isqrt(MAX_VIEWS)
        return field.grid if rows * columns <= MAX_VIEWS else (min(rows, side), min(columns, side))
    widest_gap = np.diff(np.sort(field.positions[:, int(rows > 1)])).max()
    length = min(MAX_VIEWS, max(7, 2 * round(widest_gap) + 1))
    return min(rows, length), min(columns, length)


def split_into_subgrids(field: LightField, targets: Positions, grid: Grid) -> list[SubGrid]:
    """Cover the field with copies of `grid`. A target goes to the nearest that holds it and two cameras."""
    assert field.grid
    if grid[0] > field.grid[0] or grid[1] > field.grid[1]:
        raise PlenorigError(
            f"this dictionary is for {grid[0]}x{grid[1]} views, "
            f"more than the {field.grid[0]}x{field.grid[1]} grid has"
        )
    starts = (
        np.unique(np.minimum(np.arange(0, whole, max(1, part - 1)), whole - part))
        for whole, part in zip(field.grid[::-1], grid[::-1], strict=True)
    )
    half = (np.array(grid[::-1]) - 1) / 2
    centres = np.array(list(product(*starts))) + half
    has_camera, has_target = (
        (np.abs(each - centres[:, None]) <= half + RADIUS_STEPS).all(2) for each in (field.positions, targets)
    )
    usable = has_target & (has_camera.sum(1, keepdims=True) >= 2)
    if not usable.any(0).all():
        column, row = targets[usable.any(0).argmin()]
        raise PlenorigError(
            f"{KIND} works in sub-grids of {grid[0]}x{grid[1]} views, and none holds both row {row:g}, "
            f"column {column:g} and two cameras; use efs, dictionary or warp"
        )
    homes = np.where(usable, np.linalg.norm(targets - centres[:, None], axis=2), np.inf).argmin(0)
    return [
        SubGrid(centres[each], has_camera[each].nonzero()[0], (homes == each).nonzero()[0])
        for each in np.unique(homes)
    ]


@torch.no_grad()
def synthesize_views(
    field: LightField, targets: Positions, device: torch.device, options: Options, progress: Progress
) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """The views at (T, 2) `targets`, from a surveyed field, and the fraction of disasters at each pixel."""
    assert field.handedness and field.disparity_range
    settings = parse_settings(Settings, options.settings)
    far, near = field.disparity_range
    if options.weights:
        atoms = load_atoms(options.weights)
        grid = atoms.shape[1], atoms.shape[2]
        parts = split_into_subgrids(field, targets, grid)
    else:
        grid = select_dictionary_grid(field)
        parts = split_into_subgrids(field, targets, grid)
        training = 0.0 if get_cache_path(grid, near - far)[0].exists() else 0.6
        atoms = load_or_train_atoms(grid, near - far, device, create_progress_subrange(progress, 0, training))
        progress = create_progress_subrange(progress, training, 1)
    atoms = atoms.to(device, torch.float32).flatten(1, 2)

    views = np.empty((len(targets), *field.views.shape[1:]), field.views.dtype)
    disaster = np.zeros(field.size, np.float32)
    channels, middle = field.views.shape[3], find_dominant_disparity(field)
    jobs = len(parts) * channels
    for index, part in enumerate(parts):
        seen, wanted = (
            (each - part.centre) * field.handedness
            for each in (field.positions[part.cameras], targets[part.targets])
        )
        matrices = (atoms.new_tensor(build_measurement_matrix(each, grid)) for each in (seen, wanted))
        solver = PatchSolver(
            atoms, next(matrices), next(matrices), settings, select_memory_mb(options.memory_mb, device)
        )
        for channel in range(channels):
            job = index * channels + channel
            planes = convert_to_tensor(field.views[part.cameras, ..., channel, None], device)[:, 0]
            found, blocks = _solve_channel(
                solver,
                planes,
                seen,
                wanted,
                middle,
                views.dtype,
                create_progress_subrange(progress, job / jobs, (job + 1) / jobs),
            )
            views[part.targets, ..., channel] = found
            disaster += blocks
    return views, disaster / jobs


def _solve_channel(
    solver: PatchSolver,
    planes: Tensor,
    seen: Positions,
    wanted: Positions,
    middle: float,
    dtype: np.dtype[Any],
    progress: Progress,
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """(cameras, height, width) at offsets `seen` -> (targets, height, width), and the disasters' pixels.

    The work is done with the `middle` disparity at zero, on a canvas wide enough to shift every view back.
    """
    step = "Coding patches"
    progress(step, 0)
    height, width = planes.shape[1:]
    left, top = np.ceil(abs(middle) * np.abs(wanted).max(axis=0)).astype(int).tolist()
    picture = slice(top, top + height), slice(left, left + width)
    padded = F.pad(planes, (left, left, top, top), mode="replicate")
    plane = Plane(
        solver,
        torch.stack(
            [shift_to_disparity(view, offset, middle) for view, offset in zip(padded, seen, strict=True)], 2
        ),
    )
    canvas = np.empty((len(wanted), *padded.shape[1:], 1), dtype)
    done = 0
    for rows, columns, piece in plane.pieces():
        canvas[:, rows, columns] = convert_to_views(piece.permute(2, 0, 1)[:, None], dtype)
        done += piece[..., 0].numel()
        progress(step, done / padded[0].numel())
    views = [
        convert_to_views(
            shift_to_disparity(convert_to_tensor(view[None], planes.device), offset, -middle), dtype
        )[0, ..., 0][picture]
        for view, offset in zip(canvas, wanted, strict=True)
    ]
    return np.stack(views), plane.disasters.cpu().numpy().repeat(PATCH_PX, 0).repeat(PATCH_PX, 1)[picture]
