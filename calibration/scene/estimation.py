"""The robust fit of all cameras to a scene's tracks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from calibration.geometry import Floats, Mask
from calibration.scene import diagnostics
from calibration.scene.adjustment import Problem, adjust_model, anneal_model
from calibration.scene.fit import SceneFit
from calibration.scene.initialization import initialize_model, initialize_points
from calibration.scene.model import Prior, SceneModel
from calibration.scene.observations import SceneObservations
from common.progress import Progress

STEP = "Solving the array"
MIN_DISTORTION_IMPROVEMENT = 25.0
"""The fall in χ² that justifies lens distortion. Generated scenes without any stay below it."""
MIN_FRAME_INLIER_FRACTION = 0.5
MAX_RESTART_FRAME_COUNT = 3
RESTART_TRACK_COUNT = 600


def _fit_tracks(
    observations: SceneObservations, tracks: Floats, nominal_positions: Floats, focal_length: float | None
) -> tuple[Problem, SceneModel]:
    """Fit `tracks` from no estimate, with lens distortion if they support it."""
    problem, model = initialize_model(
        tracks, observations.sizes, observations.reductions, nominal_positions, focal_length
    )
    problem = replace(problem, prior=Prior.from_model(model, focal_length, fit_distortion=False))
    problem, model = anneal_model(problem, model)
    distorted_problem = replace(problem, prior=Prior.from_model(model, focal_length, fit_distortion=True))
    distorted_problem, distorted_model = anneal_model(distorted_problem, model)
    improvement = distorted_problem.compute_cost(model) - distorted_problem.compute_cost(distorted_model)
    return (
        (distorted_problem, distorted_model) if improvement > MIN_DISTORTION_IMPROVEMENT else (problem, model)
    )


def _is_contested(fit: SceneFit) -> bool:
    """Return whether enough tracks disagree with `fit` that another rig may explain more of them."""
    min_moving_count = max(diagnostics.MIN_OFF_SURFACE_COUNT, 0.15 * fit.find_off_surface_tracks().sum())
    return bool(fit.find_moving_tracks().sum() >= min_moving_count or fit.has_outliers.mean() > 0.4)


def _propose_subsets(fit: SceneFit) -> Iterator[Mask]:
    """Yield subsets of the tracks that may exclude a moving object, or a frame with a moved camera."""
    off_surface = fit.find_off_surface_tracks()
    yield ~off_surface
    if len(fit.observations.frames) > 1:
        for index in list(fit.observations.frames)[:MAX_RESTART_FRAME_COUNT]:
            yield fit.observations.frame_indices == index
        return
    for offsets in (fit.model.points - np.median(fit.model.points[off_surface | fit.has_outliers], axis=0)).T[
        :2
    ]:
        yield ~(off_surface | fit.has_outliers) | (offsets < 0)
        yield ~(off_surface | fit.has_outliers) | (offsets > 0)


def _find_consensus(
    observations: SceneObservations, nominal_positions: Floats, focal_length: float | None, progress: Progress
) -> SceneFit:
    """Fit all tracks. While many disagree, restart from subsets, and keep the fit with the most inliers."""
    tracks = observations.tracks
    progress(STEP, 0.0)
    best = SceneFit(observations, *_fit_tracks(observations, tracks, nominal_positions, focal_length))
    for subset in _propose_subsets(best):
        progress(STEP, 0.6)
        if not _is_contested(best):
            break
        sample = tracks[subset][:: 1 + subset.sum() // RESTART_TRACK_COUNT]
        if diagnostics.find_linked_cameras(sample).all():
            problem, model = _fit_tracks(observations, sample, nominal_positions, focal_length)
            problem = replace(problem, tracks=tracks)
            model = adjust_model(problem, initialize_points(problem, model), max_iterations=4, tolerance=3.0)
            candidate = SceneFit(observations, problem, model)
            if _has_better_consensus(candidate, best):
                best = candidate
    return best


def _has_better_consensus(candidate: SceneFit, best: SceneFit) -> bool:
    """Compare squared errors, truncated at the lower noise level so that a compromise gains nothing."""
    limit_px = min(4 * candidate.problem.sigma_px, 4 * best.problem.sigma_px, 0.5)
    candidate_cost, best_cost = (
        np.square(np.minimum(fit.problem.compute_errors(fit.model), limit_px)).sum()
        for fit in (candidate, best)
    )
    return bool(candidate_cost < best_cost)


def _find_rejected_frames(fit: SceneFit) -> tuple[int, ...]:
    """Return the frames in which most features of some camera are outliers."""
    rejected = []
    for index in sorted(fit.observations.frames):
        in_frame = fit.observations.frame_indices == index
        counts = fit.problem.visible[:, in_frame].sum(axis=1)
        is_failed = fit.inliers[:, in_frame].sum(axis=1) < MIN_FRAME_INLIER_FRACTION * counts
        if (is_failed & (counts >= diagnostics.MIN_FEATURE_COUNT)).any():
            rejected.append(index)
    return tuple(rejected)


def fit_scene(
    observations: SceneObservations, nominal_positions: Floats, focal_length: float | None, progress: Progress
) -> SceneFit:
    """Return the fit of the inlier observations. Its depth order is arbitrary."""
    fit = _find_consensus(observations, nominal_positions, focal_length, progress)
    diagnostics.require_rigid_geometry(observations.names, fit.problem.visible, fit.inliers)
    rejected_frames = _find_rejected_frames(fit)
    diagnostics.require_consistent_frames(rejected_frames, len(observations.frames))
    accepted = ~np.isin(observations.frame_indices, rejected_frames)
    off_surface_count = int(fit.find_off_surface_tracks()[accepted].sum())
    moving_count = int(fit.find_moving_tracks()[accepted].sum())
    diagnostics.require_still_scene(off_surface_count, moving_count)
    diagnostics.require_parallax(off_surface_count, int(accepted.sum()))
    progress(STEP, 0.8)
    observations, remaining = observations.select_observations(fit.inliers & accepted)
    diagnostics.require_overlap(observations.names, observations.tracks)
    problem = replace(fit.problem, tracks=observations.tracks)
    model = replace(fit.model, points=fit.model.points[remaining])
    return SceneFit(
        observations,
        problem,
        adjust_model(problem, model, max_iterations=20, tolerance=0.1),
        inlier_fraction=float(problem.visible.sum() / fit.problem.visible.sum()),
        moving_fraction=moving_count / int(accepted.sum()),
        rejected_frames=rejected_frames,
    )
