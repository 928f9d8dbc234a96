"""Starting values for the adjustment, by plane plus parallax."""

from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from calibration.geometry import Floats, make_homogeneous
from calibration.scene.adjustment import Problem, anneal_model, triangulate_points
from calibration.scene.model import CAMERA_PARAMETER_COUNT, FOCAL, POSITION, ROLL, TILT, Prior, SceneModel

TRIAL_TRACK_COUNT = 400


def _fit_similarity(source: Floats, target: Floats) -> Floats:
    """Return complex (a, b) such that a × source + b approximates target, robustly."""
    design, weights = make_homogeneous(source[:, None]), np.ones(len(source))
    for _ in range(5):
        coefficients = np.linalg.lstsq(design * weights[:, None], target * weights)[0]
        errors = np.abs(design @ coefficients - target)
        weights = 1 / np.sqrt(1 + (errors / (3 * np.median(errors) + 1e-9)) ** 2)
    return np.asarray(coefficients)


def _align_cameras(points: Floats) -> Floats:
    """Return (C, 2) similarities that take complex (T, C) `points` into one frame, along a spanning tree."""
    visible = np.isfinite(points)
    shared_counts = visible.T.astype(float) @ visible
    root = int(shared_counts.sum(axis=1).argmax())
    order, parents = breadth_first_order(minimum_spanning_tree(-shared_counts), root, directed=False)
    similarities = np.tile([1.0 + 0j, 0], (len(order), 1))
    for camera in order[1:]:
        parent = parents[camera]
        shared = visible[:, camera] & visible[:, parent]
        target = similarities[parent, 0] * points[shared, parent] + similarities[parent, 1]
        similarities[camera] = _fit_similarity(points[shared, camera], target)
    similarities[:, 1] -= similarities[:, 1].mean()
    # The frame has the mean scale, and the orientation that most cameras share.
    directions = similarities[:, 0] / np.abs(similarities[:, 0])
    majority = directions[np.round((directions * directions.conj()[:, None]).real).sum(axis=1).argmax()]
    return np.asarray(similarities / majority / np.exp(np.log(np.abs(similarities[:, 0])).mean()))


def _factorize_parallax(aligned: Floats) -> Floats:
    """Return (C, 2) positions up to a factor: the rank-one part of what no smooth warp explains."""
    centres = np.nanmean(aligned, axis=1)
    x, y = centres.real, centres.imag
    design, parallax = np.column_stack([x**0, x, y, x * x, x * y, y * y]), np.zeros_like(aligned)
    for camera, offsets in enumerate(aligned.T - centres):
        visible = np.isfinite(offsets)
        fitted = design[visible] @ np.linalg.lstsq(design[visible], offsets[visible])[0]
        parallax[visible, camera] = offsets[visible] - fitted
    lengths = np.linalg.norm(parallax, axis=1, keepdims=True)
    parallax /= np.maximum(lengths, np.quantile(lengths, 0.8) + 1e-12)  # Limits the pull of false matches.
    rows = np.stack([parallax.real, parallax.imag], axis=-1).reshape(len(parallax), -1)
    return np.asarray(np.linalg.eigh(rows.T @ rows)[1][:, -1].reshape(-1, 2))


def initialize_model(
    tracks: Floats, sizes: Floats, reductions: Floats, nominal_positions: Floats, focal_length: float | None
) -> tuple[Problem, SceneModel]:
    """Fit ideal lenses from the layout in the parallax and from the nominal one, and return the best fit."""
    points = (tracks - (sizes - 1) / 2) @ [1, 1j] / sizes.max(axis=1)
    scales, shifts = _align_cameras(points).T
    aligned = points * scales + shifts
    centres = np.nanmean(aligned, axis=1)
    cameras = np.zeros((len(sizes), CAMERA_PARAMETER_COUNT))
    cameras[:, TILT] = np.column_stack([shifts.imag, -shifts.real])
    cameras[:, ROLL], cameras[:, FOCAL] = -np.angle(scales), -np.log(np.abs(scales))
    initial_points = np.column_stack([centres.real, centres.imag, np.zeros(len(centres))])
    shared = np.array([np.log(focal_length or 1.0), 0, 0])
    layouts = [_factorize_parallax(aligned), nominal_positions]
    if np.ptp(nominal_positions, axis=0).all():
        layouts.append(nominal_positions * [1, -1])
    subset, fits = slice(None, None, -(-len(tracks) // TRIAL_TRACK_COUNT)), []
    for layout in layouts:
        centred = layout - layout.mean(axis=0)
        cameras[:, POSITION][:, :2] = centred / np.sqrt(np.mean(centred**2) * 2 + 1e-18)
        model = SceneModel(sizes, cameras.copy(), shared, initial_points[subset])
        problem = Problem(
            tracks[subset], reductions, Prior.from_model(model, focal_length, fit_distortion=False), 10.0
        )
        fits.append(anneal_model(problem, triangulate_points(problem, model, 2)))
    sigma_px = min(problem.sigma_px for problem, _ in fits)
    problem, model = min(fits, key=lambda fit: replace(fit[0], sigma_px=sigma_px).compute_cost(fit[1]))
    problem = replace(problem, tracks=tracks)
    return problem, initialize_points(problem, model)


def initialize_points(problem: Problem, model: SceneModel) -> SceneModel:
    """Return `model` with points for all of the problem's tracks, triangulated under a narrowing loss."""
    model = replace(model, points=np.zeros((len(problem.tracks), 3)))
    for sigma_px in (1e4, 30.0, 3.0, problem.sigma_px):
        model = triangulate_points(replace(problem, sigma_px=sigma_px), model, 2)
    return model
