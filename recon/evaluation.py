"""Judging a method by views that it was not given."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange, ignore_progress, track_progress
from recon.field import LightField
from recon.geometry.neighbours import find_nearest_cameras
from recon.methods.registry import DEFAULT_METHOD, get_method
from recon.options import Options
from recon.pipeline import prepare, reconstruct, survey

FIVE = ((1, 0), (6, 1), (3, 3), (0, 5), (5, 6))
"""Columns and rows, on a 7×7 grid, of five cameras with no two in a row or column."""
PREDICTING_CAMERAS = 8
_DEFAULTS = Options()


def select_input_views(field: LightField, keep: str) -> list[int]:
    """The views that `five`, `corners` or `every:N` keeps. `every:N` keeps the last row and column too."""
    low, high = field.positions.min(axis=0), field.positions.max(axis=0)
    kind, _, stride = keep.partition(":")
    if keep == "five":
        is_rail = (high - low).min() < 0.5
        positions = np.linspace(low, high, 5) if is_rail else low + np.array(FIVE) / 6 * (high - low)
    elif keep == "corners":
        positions = np.array([low, (high[0], low[1]), (low[0], high[1]), high])
    elif kind == "every" and stride.isdecimal() and int(stride) > 1:
        lines = [np.append(np.arange(a, b - 0.5, int(stride)), b) for a, b in zip(low, high, strict=True)]
        positions = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, 2)
    else:
        raise PlenorigError(f"--keep must be five, corners or every:N with N of 2 or more, not {keep!r}")
    input_indices = sorted({field.nearest(position) for position in positions})
    if len(input_indices) == len(field):
        raise PlenorigError(f"--keep {keep} keeps all {len(field)} views, so none is left to judge by")
    return input_indices


def predict_views(
    sparse: LightField,
    positions: NDArray[Any],
    method: str = DEFAULT_METHOD,
    *,
    device: str | torch.device = "auto",
    options: Options = _DEFAULTS,
    progress: Progress = ignore_progress,
) -> NDArray[Any]:
    """Views at (T, 2) `positions`. The published methods give the nearest cell of the grid instead."""
    if get_method(method).grid_synthesizer:
        dense = reconstruct(sparse, None, method, device=device, options=options, progress=progress)
        return dense.views[[dense.nearest(position) for position in positions]]
    estimated, matching = survey(sparse, device), create_progress_subrange(progress, 0, 0.4)
    renderer = prepare(estimated, method, device=device, options=options, progress=matching)
    return renderer.render(positions, progress=create_progress_subrange(progress, 0.4, 1))


def predict_cameras(
    field: LightField,
    method: str = DEFAULT_METHOD,
    *,
    device: str | torch.device = "auto",
    options: Options = _DEFAULTS,
    progress: Progress = ignore_progress,
) -> NDArray[Any]:
    """Each view as the others predict it, shaped like `field.views`.

    The gaps are wider than those of a real reconstruction, so the error is an upper estimate.
    """
    if len(field) < 3:
        raise PlenorigError("predicting each camera from the others needs three cameras or more")
    field = survey(field, device)
    others = find_nearest_cameras(field.positions, field.positions, 1 + PREDICTING_CAMERAS)[:, 1:]
    predicted = np.empty_like(field.views)
    for view in track_progress(range(len(field)), "Predicting each camera", progress):
        rest, position = field.subset(others[view]), field.positions[[view]]
        predicted[view] = predict_views(rest, position, method, device=device, options=options)[0]
    return predicted
