"""What tracked corners tell about a light field: its axes, its disparity range and its misalignment."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.tracking import (
    DescribedCorners,
    TrackerSettings,
    describe_corners,
    detect_corners,
    estimate_initial_flow,
    reduce_to_grey,
    track_points,
)
from recon.field import LightField
from recon.geometry.neighbours import find_nearest_cameras

WORKING_SIDE_PX = 800
"""Larger views are reduced by a whole factor to about this size before tracking."""
CORNERS = 600
OFF_LINE_PX = 2.5
"""How far from its epipolar line a match may fall, allowing for imperfect rectification."""
NEGLIGIBLE_MISALIGNMENT_PX = 0.15
MIN_ON_LINE_FRACTION = 0.25
"""Of the matches. With fewer on their epipolar lines, those few are there by chance."""
TRACKER = TrackerSettings(window_px=11, max_iterations=10, tolerance_px=0.02, max_round_trip_px=0.4)


@dataclass(frozen=True)
class Tracks:
    """Corners of one view, followed into its neighbours."""

    reference: int
    neighbours: NDArray[np.intp]
    """(K,)."""
    flow_px: NDArray[np.float64]
    """(K, corners, 2); NaN where a corner was lost."""

    def subtract_shifts(self, shifts_px: NDArray[Any]) -> "Tracks":
        """Return the tracks without the (N, 2) shifts of whole views."""
        relative_px = shifts_px[self.neighbours] - shifts_px[self.reference]
        return replace(self, flow_px=self.flow_px - relative_px[:, None])


class Tracker:
    """Follows corners between the views of one light field."""

    def __init__(self, field: LightField) -> None:
        self._field = field
        self.reduction = max(1, round(max(field.size) / WORKING_SIDE_PX))
        self._gain = 255 / max(1, int(field.views[0, ::4, ::4].max()))
        self._features: dict[int, DescribedCorners] = {}
        self._neighbours = find_nearest_cameras(field.positions, field.positions, 4)[:, 1:]

    def _describe_view(self, view: int) -> DescribedCorners:
        """Return the corners of the view in 8 bits, brightened so that dark views and 12-bit data track."""
        if view not in self._features:
            grey = reduce_to_grey(self._field.views[view], self.reduction)
            grey = cv2.convertScaleAbs(grey, alpha=self._gain)
            corners = detect_corners(grey, CORNERS, 0.002, 0.55 * np.sqrt(grey.size / CORNERS))
            self._features[view] = describe_corners(grey, corners)
        return self._features[view]

    def track(self, view: int) -> Tracks:
        source, neighbours = self._describe_view(view), self._neighbours[view]
        flow = np.empty((len(neighbours), len(source.corners), 2))
        for index, target in enumerate(map(self._describe_view, neighbours)):
            initial_flow = estimate_initial_flow(source, target)
            ends, errors = track_points(source.image, target.image, source.corners, initial_flow, TRACKER)
            if (valid := np.isfinite(ends[:, 0])).any():
                ends[errors >= 2.5 * np.median(errors[valid]) + 2] = np.nan
            flow[index] = ends - source.corners
        return Tracks(view, neighbours, flow * self.reduction)


def _fit_disparity(tracks: Tracks, positions: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each corner's best disparity (corners,), and what it leaves unexplained (K, corners, 2)."""
    steps = (positions[tracks.neighbours] - positions[tracks.reference])[:, None]
    is_tracked = np.isfinite(tracks.flow_px)
    disparity = -np.nansum(tracks.flow_px * steps, axis=(0, 2)) / (
        (is_tracked * steps**2).sum(axis=(0, 2)) + 1e-12
    )
    return disparity, tracks.flow_px + disparity[:, None] * steps


def select_spaced_views(count: int, max_count: int) -> list[int]:
    """Up to `max_count` view numbers, evenly spread."""
    return sorted({round(view) for view in np.linspace(0, count - 1, max_count)})


def estimate_row_direction(tracks: list[Tracks], positions: NDArray[Any]) -> int:
    """+1 if rows run down when columns run right, else -1. Matching alone cannot tell more."""

    def compute_error(sign: int) -> float:
        signed = positions * (1, sign)
        shifts_px = _solve_misalignment(tracks, signed)
        left_over = [
            _fit_disparity(view_tracks.subtract_shifts(shifts_px), signed)[1] for view_tracks in tracks
        ]
        return sum(np.nansum(np.log1p(np.sum(part**2, axis=-1) / 0.25)) for part in left_over)

    return -1 if compute_error(-1) < 0.98 * compute_error(1) else 1


def estimate_disparity_range(
    tracks: list[Tracks], positions: NDArray[Any], reduction: int
) -> tuple[float, float] | None:
    """The span of the corners that the cameras agree on, with a margin; None if too few agree."""
    estimates, witnesses, baselines = [], [], []
    match_count = on_line_count = 0
    for view_tracks in tracks:
        disparity, left_over = _fit_disparity(view_tracks, positions)
        error_px = np.linalg.norm(left_over, axis=-1) / reduction
        agreeing = (error_px < OFF_LINE_PX).sum(axis=0) * ~(error_px >= OFF_LINE_PX).any(axis=0)
        match_count += int(np.isfinite(error_px).sum())
        on_line_count += int((error_px < OFF_LINE_PX).sum())
        estimates.append(disparity[agreeing > 0])
        witnesses.append(agreeing[agreeing > 0])
        baselines.append(
            np.linalg.norm(positions[view_tracks.neighbours[0]] - positions[view_tracks.reference])
        )
    pixel = reduction / float(np.median(baselines))
    values, weights = np.concatenate(estimates), np.concatenate(witnesses) ** 2
    # A real surface has several corners at about one disparity, seen by several cameras; a false match
    # stands alone. So the threshold does not grow with the corners, and small near things count.
    if len(values):
        radius = pixel + 0.02 * np.abs(values - np.median(values))
        support = np.sum((np.abs(values[:, None] - values) < radius) * weights, axis=1)
        values = np.sort(values[support >= 1 + 3 * len(tracks[0].neighbours)])
    if not len(values) or on_line_count < MIN_ON_LINE_FRACTION * match_count:
        return None
    margin = 0.1 * float(np.ptp(values)) + pixel
    return float(values[0] - margin), float(values[-1] + margin)


def _solve_misalignment(tracks: list[Tracks], positions: NDArray[Any]) -> NDArray[np.float64]:
    """(N, 2) shifts of whole views that best explain the flow that disparity cannot."""
    normal, evidence = np.eye(positions.size) * 0.02, np.zeros(positions.size)
    for view_tracks in tracks:
        left_over = (
            _fit_disparity(view_tracks, positions)[1]
            .transpose(1, 0, 2)
            .reshape(-1, 2 * len(view_tracks.neighbours))
        )
        left_over = left_over[np.isfinite(left_over).all(axis=1)]
        if len(left_over) < 10:
            continue
        # Flow along the baselines is depth, so only the rest says anything about misalignment.
        steps = (positions[view_tracks.neighbours] - positions[view_tracks.reference]).ravel()
        orthogonal_projector = np.eye(len(steps)) - np.outer(steps, steps) / (steps @ steps)
        views = np.eye(len(positions))
        effect = orthogonal_projector @ np.kron(
            views[view_tracks.neighbours] - views[view_tracks.reference], np.eye(2)
        )
        normal += effect.T @ effect
        evidence += effect.T @ np.median(left_over, axis=0)
    return np.asarray(np.linalg.solve(normal, evidence).reshape(-1, 2), np.float64)


def estimate_misalignment(
    tracker: Tracker, tracks: list[Tracks], positions: NDArray[Any]
) -> NDArray[np.float64]:
    """(N, 2) pixels by which each view is shifted; zeros if the views in `tracks` show next to none."""
    shifts = _solve_misalignment(tracks, positions)
    if np.abs(shifts).max() < NEGLIGIBLE_MISALIGNMENT_PX:
        return np.zeros_like(shifts)
    tracks = list(tracks)
    covered = {
        int(view) for view_tracks in tracks for view in (view_tracks.reference, *view_tracks.neighbours)
    }
    for view in range(len(positions)):
        if view not in covered:
            tracks.append(tracker.track(view))
            covered.update(tracks[-1].neighbours.tolist())
    return _solve_misalignment(tracks, positions)
