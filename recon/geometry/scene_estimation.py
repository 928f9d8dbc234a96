"""Finding from the images what a light field does not say: handedness, disparity range, misalignment."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from common.errors import PlenorigError
from recon.field import LightField
from recon.geometry import tracking
from recon.geometry.depth_order import estimate_depth_order
from recon.geometry.disparity import get_disparity_range_px, sweep_and_refine
from recon.geometry.exposure import Exposure
from recon.geometry.filters import blur_planes, compute_gradients
from recon.geometry.matching import Level, Matcher
from recon.geometry.neighbours import Layout, find_nearest_cameras

TRACKED_VIEWS = 3
VOTING_VIEWS = 3
DECISIVE_VOTE = 0.3
VOTE_TO_REVERSE = -0.03
"""Weaker evidence than this leaves the order as given."""
VOTING_BATCH_PX = 1_000_000
SEARCH_SIDE_PX = 160
"""Views without usable corners are reduced to about this size, and matched at every disparity."""
MIN_GRADIENT = 0.004
"""Of the smoothed luma, from 0 to 1. Sensor noise stays below it."""
MIN_MATCHED_FRACTION = 0.3
MAX_EQUAL_DIFFERENCE = 0.02


def _downsample_field(field: LightField, factor: int) -> LightField:
    assert field.misalignment_px is not None
    size = [max(1, length // factor) for length in field.size[::-1]]
    views = np.stack([np.atleast_3d(cv2.resize(v, size, interpolation=cv2.INTER_AREA)) for v in field.views])
    limits = field.disparity_range and (field.disparity_range[0] / factor, field.disparity_range[1] / factor)
    return replace(field, views=views, disparity_range=limits, misalignment_px=field.misalignment_px / factor)


def _match_first_view(field: LightField, device: torch.device) -> Matcher:
    level = Level(Exposure(field).convert_to_planes(field.views, device))
    return Matcher(level, Layout(field).select_matching_cameras()[:1].to(device))


def _score_depth_order(field: LightField, device: torch.device) -> Tensor:
    """The first view's vote that larger disparity is nearer."""
    matcher = _match_first_view(field, device)
    disparity, _ = sweep_and_refine(matcher, get_disparity_range_px(field, Layout(field)), VOTING_BATCH_PX)
    return estimate_depth_order(matcher, disparity[:, None])


def _search_disparity_range(field: LightField, device: torch.device) -> tuple[float, float] | None:
    """Return the range of the central view by exhaustive matching, which needs edges but no corners.

    Returns None if the views differ, but too little of their texture has one clear match.
    """
    factor = max(1, round(max(field.size) / SEARCH_SIDE_PX))
    neighbours = (
        Layout(field).select_matching_cameras().index[field.nearest(field.positions.mean(axis=0))].numpy()
    )
    small = _downsample_field(field.subset(neighbours), factor)
    matcher, radius_px = _match_first_view(small, device), max(small.size) // 3
    px_per_level = factor / Layout(small).baseline_steps
    detail = blur_planes(matcher.level.luma[:, None], 1) - blur_planes(matcher.level.luma[:, None], 8)
    levels = torch.arange(-radius_px, radius_px + 1.0, device=device).view(1, -1, 1, 1)
    costs = torch.cat(
        [
            blur_planes(matcher.compute_cost(batch.expand(-1, -1, *small.size)), 4)
            for batch in levels.split(16, 1)
        ],
        1,
    )
    min_costs, indices = costs.min(1, keepdim=True)
    disparities = indices - radius_px
    alternative_costs = costs.masked_fill((levels - disparities).abs() <= 4, 1).amin(1, keepdim=True)
    textured = torch.hypot(*compute_gradients(blur_planes(matcher.luma[:, None], 1))) > MIN_GRADIENT
    matched = disparities[textured & (min_costs < 0.6 * alternative_costs)].float().cpu().numpy()
    if len(matched) >= max(20, MIN_MATCHED_FRACTION * float(textured.sum())):
        far, near = np.quantile(matched, [0.02, 0.98]).tolist()
        margin = 0.1 * (near - far) + 1.5
        return (far - margin) * px_per_level, (near + margin) * px_per_level
    if float((detail - detail[:1]).abs().max()) < MAX_EQUAL_DIFFERENCE:
        return -px_per_level, px_per_level  # The views are equal or blank, so zero disparity explains them.
    return None


def _estimate_fallback_range(field: LightField, device: torch.device) -> tuple[float, float]:
    """Return a range for a field whose corners give none, in the directions of its handedness."""
    if field.disparity_range:  # The handedness may still be reversed, so both signs are covered.
        limit = max(map(abs, field.disparity_range))
        return -limit, limit
    if disparity_range := _search_disparity_range(field, device):
        return disparity_range
    raise PlenorigError(
        "cannot estimate the disparity range: the views differ, but too little of them matches along the "
        "baselines. If they are not rectified, give --rig (calibrate --from-scene makes one); if they are, "
        "give --disparity-range FAR:NEAR"
    )


def _is_reversed(field: LightField, reduction: int, device: torch.device) -> bool:
    """Whether the end of the disparity range that `field` calls near is really the far one."""
    matched = Layout(field).select_matching_cameras().index.numpy()
    votes = []
    for view in find_nearest_cameras(field.positions, field.positions.mean(axis=0)[None], VOTING_VIEWS)[0]:
        votes.append(
            float(_score_depth_order(_downsample_field(field.subset(matched[view]), reduction), device))
        )
        if abs(sum(votes)) > DECISIVE_VOTE:
            break
    return sum(votes) / len(votes) < VOTE_TO_REVERSE


def estimate_scene_parameters(field: LightField, device: torch.device) -> LightField:
    """`field` with its handedness, disparity range and misalignment filled in, where they were None."""
    if field.handedness and field.disparity_range and field.misalignment_px is not None:
        return field
    tracker = tracking.Tracker(field)
    tracks = [tracker.track(view) for view in tracking.select_spaced_views(len(field), TRACKED_VIEWS)]
    columns, rows = field.handedness or (1, tracking.estimate_row_direction(tracks, field.positions))
    positions = field.positions * (columns, rows)
    shifts = field.misalignment_px
    if shifts is None:
        shifts = tracking.estimate_misalignment(tracker, tracks, positions)
    aligned_tracks = [view_tracks.subtract_shifts(shifts) for view_tracks in tracks]
    tracked_range = tracking.estimate_disparity_range(aligned_tracks, positions, tracker.reduction)
    if tracked_range is None and field.misalignment_px is None:
        shifts = np.zeros_like(shifts)  # They came from the same unusable tracks.
    estimate = replace(field, handedness=(columns, rows), misalignment_px=shifts)
    far, near = tracked_range or _estimate_fallback_range(estimate, device)
    estimate = replace(estimate, disparity_range=(far, near))
    if field.handedness is None and _is_reversed(estimate, tracker.reduction, device):
        width, height = np.ptp(positions, axis=0)
        handedness = -columns if width else 1, -rows if height else 1
        estimate = replace(estimate, handedness=handedness, disparity_range=(-near, -far))
    return replace(estimate, disparity_range=field.disparity_range or estimate.disparity_range)
