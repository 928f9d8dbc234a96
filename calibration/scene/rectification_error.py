"""A fast test of whether views are rectified well enough to reconstruct without a rig."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from calibration.drift import track_correlated_points
from calibration.geometry import Floats, compute_rms, make_homogeneous
from calibration.scene.matching import extract_features, track_corners
from common.errors import PlenorigError
from common.images import Image
from common.tracking import (
    DescribedCorners,
    TrackerSettings,
    describe_corners,
    detect_corners,
    estimate_initial_flow,
    normalize_contrast,
    reduce_to_grey,
    select_textured,
)

WORKING_SIDE_PX = 720
"""Larger views are reduced by an integer factor to at most this size. The limits are in reduced pixels."""
MAX_SHIFT_PX = 4.0
"""On the virtual array, `warp` loses under 0.5 dB at this shift."""
MAX_WARP_PX = 0.75
"""On the virtual array, `warp` loses up to 0.9 dB at this error and 1.2 to 2.7 dB at twice as much."""
CORNER_COUNT = 300
MIN_MATCH_COUNT = 20
NEIGHBOUR_COUNT = 4
MAX_REFERENCE_COUNT = 8
MAX_RETRY_COUNT = 3
"""Pairs of views that the fast tracker cannot measure are matched again with SIFT, up to this count."""
MAX_RESIDUAL_PX = 0.5
"""A fit that leaves more than this, and finds no significant error, consists of false matches."""
MIN_SIGNIFICANCE = 3.0
"""An error counts only if it is this many times the median residual of its fit; false matches fit nothing."""
TRACKER = TrackerSettings(window_px=11, max_iterations=10, tolerance_px=0.02, max_round_trip_px=0.4)


@dataclass(frozen=True)
class RectificationError:
    """The part of the flow between neighbouring views that no depth explains, in source pixels."""

    shift_px: float
    """The largest displacement of a whole view."""
    warp_px: float
    """The largest RMS error that remains after that shift: roll, scale, keystone and uneven spacing."""
    match_count: int
    """0 if the views have too few features in common to be measured."""
    requires_scene_calibration: bool
    """Whether the error exceeds what reconstruction corrects by shifting whole views."""


@dataclass(frozen=True)
class _FlowFit:
    shift_px: float
    warp_px: float
    residual_px: float
    match_count: int

    @property
    def exceeds_limits(self) -> bool:
        # The model follows the noise of few matches closely, so they need a greater margin.
        noise_px = MIN_SIGNIFICANCE * self.residual_px * max(1.0, (100 / self.match_count) ** 0.5)
        return self.shift_px > max(MAX_SHIFT_PX, noise_px) or self.warp_px > max(MAX_WARP_PX, noise_px)

    @property
    def total_px(self) -> float:
        return self.shift_px + self.warp_px + self.residual_px


def _fit_flow(corners: Floats, flow: Floats, steps: Floats) -> _FlowFit:
    """Fit the (T, K, 2) `flow` into K neighbours, at (K, 2) `steps`, that is not along their baselines."""
    flow, direction = flow.reshape(len(flow), -1), steps.ravel() / np.linalg.norm(steps)
    disparity = flow @ direction
    errors = flow - np.outer(disparity, direction)
    centred = (corners - corners.mean(axis=0)) / (corners.std() + 1)
    design = np.column_stack(
        [disparity, centred[:, :1] * centred, centred[:, 1] ** 2, make_homogeneous(centred)]
    )
    fitted = np.broadcast_to(np.median(errors, axis=0), errors.shape)
    for _ in range(12):
        residuals = np.linalg.norm(errors - fitted, axis=1)
        weights = 1 / (1 + (residuals / (np.median(residuals) + 0.02)) ** 2)[:, None]
        fitted = design @ np.linalg.lstsq(design * weights, errors * weights)[0]
    residuals = np.linalg.norm(errors - fitted, axis=1)
    fitted = fitted[residuals <= 3 * np.median(residuals) + 0.02].reshape(-1, len(steps), 2)
    shifts = fitted.mean(axis=0)
    return _FlowFit(
        float(np.linalg.norm(shifts, axis=1).max()),
        max(compute_rms(fitted[:, index] - shift) for index, shift in enumerate(shifts)),
        float(np.median(residuals) / np.sqrt(len(steps))),
        len(fitted),
    )


def _measure_neighbours(corners: Floats, flow: Floats, steps: Floats) -> dict[tuple[int, ...], _FlowFit]:
    """Return the conclusive fits by neighbour indices. Neighbours that share corners are fit jointly."""
    visible = np.isfinite(flow[..., 0])
    groups: list[list[int]] = []
    for index in np.argsort(-visible.sum(axis=0)).tolist():
        if groups and visible[:, [*groups[0], index]].all(axis=1).sum() >= 2 * MIN_MATCH_COUNT:
            groups[0].append(index)
        elif visible[:, index].sum() >= MIN_MATCH_COUNT:
            groups.append([index])
    fits = {}
    for group in groups:
        shared = visible[:, group].all(axis=1)
        group_flow = flow[shared][:, group]
        candidates = [_fit_flow(corners[shared], group_flow, steps[group] * (1, sign)) for sign in (1, -1)]
        fit = min(candidates, key=lambda candidate: candidate.total_px)
        if fit.exceeds_limits or fit.residual_px < MAX_RESIDUAL_PX:
            fits[tuple(group)] = fit
    return fits


def _select_references(positions: Floats) -> dict[int, Floats]:
    """Return the neighbours of reference views that cover the array, or a uniform sample of a large one."""
    distances = np.linalg.norm(positions - positions[:, None], axis=-1).round(6)
    neighbours = np.argsort(distances, axis=1, kind="stable")[:, 1 : NEIGHBOUR_COUNT + 1]
    references = [int(distances.sum(axis=1).argmin())]
    while len(references) < MAX_REFERENCE_COUNT:
        gaps = distances[[*references, *neighbours[references].ravel()]].min(axis=0)
        if not gaps.any():
            break
        references.append(int(gaps.argmax()))
    return {index: neighbours[index] for index in references}


def measure_rectification_error(
    images: Mapping[str, Image], positions: Mapping[str, tuple[float, float]]
) -> RectificationError:
    """Measure how far (H, W, C) `images` are from rectified views at (column, row) `positions`.

    Any handedness is accepted. Views of unequal size always require calibration; views without matching
    features never do.
    """
    names = list(images)
    if missing := [name for name in names if name not in positions]:
        raise PlenorigError(f"positions has no entry for camera {', '.join(missing)}")
    shapes = {image.shape[:2] for image in images.values()}
    if len(names) < 2 or len(shapes) > 1:
        return RectificationError(0.0, 0.0, 0, len(shapes) > 1)
    reduction = -(-max(shapes.pop()) // WORKING_SIDE_PX)
    coordinates = np.array([positions[name] for name in names], np.float64)
    if len(np.unique(coordinates, axis=0)) < len(names):
        raise PlenorigError("positions gives two cameras the same column and row")

    @cache
    def reduce_view(index: int) -> Image:
        return reduce_to_grey(np.atleast_3d(images[names[index]]), reduction)

    @cache
    def describe_view(index: int) -> DescribedCorners:
        texture = normalize_contrast(reduce_view(index))
        corners = detect_corners(texture, CORNER_COUNT, 0.01, 0.4 * np.sqrt(texture.size / CORNER_COUNT))
        return describe_corners(texture, select_textured(texture, corners))

    fits: list[_FlowFit] = []
    unmeasured: list[tuple[int, int]] = []
    for index, neighbours in _select_references(coordinates).items():
        source = describe_view(index)
        ends = [
            track_correlated_points(
                source.image, target.image, source.corners, estimate_initial_flow(source, target), TRACKER
            )
            for target in map(describe_view, neighbours.tolist())
        ]
        flow = np.stack(ends, axis=1).astype(np.float64) - source.corners[:, None]
        group_fits = _measure_neighbours(source.corners, flow, coordinates[neighbours] - coordinates[index])
        fits += group_fits.values()
        others = np.delete(neighbours, [position for group in group_fits for position in group]).tolist()
        unmeasured += [(index, other) for other in others if len(source.corners) >= MIN_MATCH_COUNT]
    extract_view = cache(lambda index: extract_features(reduce_view(index)[..., None]))
    for index, other in unmeasured[:MAX_RETRY_COUNT]:
        if any(fit.exceeds_limits for fit in fits):
            break
        corners = extract_view(index).corners
        flow = track_corners(extract_view(index), extract_view(other)) - corners
        fits += _measure_neighbours(
            corners, flow[:, None], coordinates[[other]] - coordinates[index]
        ).values()
    return RectificationError(
        reduction * max((fit.shift_px for fit in fits), default=0.0),
        reduction * max((fit.warp_px for fit in fits), default=0.0),
        sum(fit.match_count for fit in fits),
        any(fit.exceeds_limits for fit in fits),
    )
