"""A video of a camera sliding along a rail."""

from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.progress import Progress
from common.video import Video
from recon.field import Grid, LightField, grid_positions
from recon.files.arrange import arrange_sequence, resolve_axes
from recon.files.hints import Hints, LoadResult
from recon.files.limits import check_bytes, check_count, check_pixels
from recon.files.similarity import compute_distances, find_unordered_views, measure_motion

KIND = "video of a sweep"
CLEAR_MOTION_PX = 0.3
UNEVEN = 0.05
"""How far, as a share of the sweep, the camera must lead or lag even motion for its speed to be measured."""
_HINT = "; --every N keeps fewer frames"


def read_sweep(path: Path, grid: Grid | None, hints: Hints, progress: Progress) -> LoadResult:
    views = _read_frames(Video(path), hints.every, progress)
    if hints.views:
        return resolve_axes(
            arrange_sequence(views, np.arange(len(views)), KIND, path, hints.views, grid), path
        )
    return _arrange_as_rail(views, path)


def _read_frames(video: Video, step: int, progress: Progress) -> NDArray[Any]:
    view_count = -(-len(video) // step)
    check_pixels(video.path, *video.size)
    check_count(video.path, view_count, _HINT)
    check_bytes(video.path, view_count * video.frame_bytes, _HINT)
    views, decoded_count = np.empty(0), 0
    for image in islice(video.iter_frames(step), view_count):
        progress("Reading frames", decoded_count / view_count)
        if not decoded_count:
            views = np.empty((view_count, *image.shape), image.dtype)
        if image.shape != views.shape[1:]:
            raise PlenorigError(f"{video.path} changes its rotation at frame {decoded_count * step}")
        views[decoded_count] = image
        decoded_count += 1
    if not decoded_count:
        raise PlenorigError(f"{video.path} is not a complete video: no frame can be decoded")
    return views[:decoded_count]


def _measure_steps(views: NDArray[Any]) -> NDArray[np.float64]:
    """How far the scene moves from each view to the next, in pixels of a thumbnail."""
    return np.array([measure_motion(first, second, 160).max() for first, second in pairwise(views)])


def _arrange_as_rail(views: NDArray[Any], path: Path) -> LoadResult:
    """One step a frame. Frames in which the camera rests are dropped, and uneven speed is measured."""
    steps, notes = _measure_steps(views), []
    usual_px = float(np.percentile(steps, 75)) if len(steps) >= 4 else 0.0
    if usual_px >= CLEAR_MOTION_PX:
        moving = np.flatnonzero(steps >= 0.1 * usual_px)
        if dropped := len(steps) - (moving[-1] + 1 - moving[0]):
            views = views[moving[0] : moving[-1] + 2]
            notes.append(f"left out {dropped} frame(s) in which the camera rests")
    spread = views[:: max(len(views) // 12, 1)]
    if find_unordered_views(compute_distances(spread), np.arange(len(spread))[None]):
        raise PlenorigError(
            f"the camera in {path} does not keep to one direction; trim it to one sweep, "
            "or pass --views ROWSxCOLS if it scans a grid"
        )
    grid = 1, len(views)
    load_result = resolve_axes(
        LoadResult(LightField(views, grid_positions(grid), grid), KIND, tuple(notes)), path
    )
    if not usual_px or (travelled := _estimate_travel_fractions(views, usual_px)) is None:
        return load_result
    field = replace(load_result.field, positions=np.outer(travelled, load_result.field.positions[-1]))
    return load_result.changed(field, "the speed is uneven, so positions were measured from the pictures")


def _estimate_travel_fractions(views: NDArray[Any], usual_px: float) -> NDArray[np.float64] | None:
    """The fraction of the sweep done at each view, or None if the speed is even or cannot be measured."""
    # Compression hides slight motion, so it is measured between views about a pixel apart.
    last = len(views) - 1
    knots = np.linspace(0, last, min(int(last * usual_px), last) + 1).round().astype(int)
    steps = _measure_steps(views[knots])
    if len(steps) < 4 or np.median(steps) < CLEAR_MOTION_PX:
        return None
    distance = np.cumsum([0, *np.maximum(steps, 0.02 * steps.max())])
    travelled = np.interp(np.arange(len(views)), knots, distance / distance[-1])
    return travelled if np.abs(travelled - np.linspace(0, 1, len(views))).max() > UNEVEN else None
