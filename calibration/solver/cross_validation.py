"""Cross-validation: held-out error, lens model selection and confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from calibration.geometry import Floats
from calibration.solver.bundle_adjustment import NormalEquations, Problem, adjust_bundle
from calibration.solver.model import FOCAL, LENS_MODELS, STANDARD, LensModel, State, compute_residuals

MAX_FOLD_COUNT = 15


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """A fit, and its error on each fold of frames when the cameras are solved without that fold."""

    state: State
    held_out: list[Floats]
    """For each camera, (V, 2, N) residuals."""
    losses: Floats
    """(folds,)."""
    steps: Floats
    """(folds, P): the change of the shared parameters without each fold."""
    normal: NormalEquations


def cross_validate(problem: Problem, state: State) -> CrossValidation:
    """Cross-validate with one Gauss-Newton step per fold, which suffices for so small a change."""
    errors = problem.compute_residuals(state)
    normal = NormalEquations(problem, state, errors)
    full, frame_folds = normal.reduce_system(), np.arange(len(state.flex)) % MAX_FOLD_COUNT
    held_out, steps = [np.zeros_like(error) for error in errors], []
    for fold in range(frame_folds.max() + 1):
        shared, per_frame = normal.solve_step(full - normal.reduce_system(frame_folds == fold))
        steps.append(shared)
        fold_state = state.apply_step(shared, per_frame)
        for camera, observed in enumerate(problem.observations):
            if (views := frame_folds[observed.frames] == fold).any():
                with np.errstate(all="ignore"):
                    fold_errors = compute_residuals(fold_state, camera, observed.select_views(views))
                    held_out[camera][views] = np.nan_to_num(fold_errors, nan=1e3)
    losses = np.zeros(len(steps))
    for observed, loss, error in zip(problem.observations, problem.losses, held_out, strict=True):
        np.add.at(losses, frame_folds[observed.frames], loss.compute_loss(error.clip(-1e3, 1e3)).sum(axis=1))
    return CrossValidation(state, held_out, losses, np.array(steps), normal)


def has_invertible_lenses(problem: Problem, state: State) -> bool:
    """Return whether every pixel has a ray. Fisheyes are exempt: corners may be outside the image circle."""
    for camera, observed in enumerate(problem.observations):
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * (np.array(observed.size) - 1.0)
        lens = state.get_lens(camera, observed.size)
        if not lens.fisheye and np.isnan(lens.unproject_pixels(corners)).any():
            return False
    return True


def _select_simplest_valid(problem: Problem, fits: Sequence[CrossValidation]) -> CrossValidation:
    """Return the fit with the fewest parameters whose loss equals the best, within the folds' variation."""
    best = min(fits, key=lambda fit: fit.losses.sum())

    def is_near_best(fit: CrossValidation, tolerance: float) -> bool:
        excess = fit.losses - best.losses
        return bool(excess.sum() <= tolerance * excess.std() * np.sqrt(len(excess)))

    # Distortion that is not monotonic within the image is invalid, however well it fits the boards.
    valid = [fit for fit in fits if has_invertible_lenses(problem, fit.state)]
    valid = [fit for fit in valid if fit.losses.sum() < 1.1 * best.losses.sum() or is_near_best(fit, 2.0)]
    valid = valid or list(fits)
    best = min(valid, key=lambda fit: fit.losses.sum())
    return min((fit for fit in valid if is_near_best(fit, 0.5)), key=lambda fit: fit.state.camera_stride)


def select_lens_model(problem: Problem, state: State) -> tuple[CrossValidation, dict[str, float]]:
    """Return the best lens model's fit by held-out error, and each model's held-out RMS in pixels."""

    def fit_model(start: State, model: LensModel) -> CrossValidation:
        adjusted = adjust_bundle(problem, start.convert_model(model), iterations=12, cost_tolerance=2.0)
        return cross_validate(problem, adjusted)

    aspects = [cross_validate(problem, state), fit_model(state, replace(state.model, square_pixels=True))]
    start = _select_simplest_valid(problem, aspects)
    models = [replace(model, square_pixels=start.state.model.square_pixels) for model in LENS_MODELS.values()]
    fits = [start if model == start.state.model else fit_model(start.state, model) for model in models]
    scores = {str(fit.state.model): compute_inlier_rms(problem, fit.held_out) for fit in fits + aspects}
    return _select_simplest_valid(problem, fits), scores


def compute_inlier_rms(problem: Problem, errors: Sequence[Floats]) -> float:
    squares = [(errors[camera] ** 2).sum(axis=1)[loss.inliers] for camera, loss in enumerate(problem.losses)]
    return float(np.sqrt(np.concatenate(squares).mean()))


def compute_intervals(problem: Problem, fit: CrossValidation, axes: Floats) -> tuple[Floats, Floats]:
    """Return 95% half-widths: (C,) for focal lengths in pixels, (C, 3) for positions along `axes` in mm.

    Each is the larger of two estimates. The normal equations assume independent corners; the jackknife over
    frames also captures errors common to a view. Both free the standard distortion terms, so that a simple
    lens model does not understate the uncertainty.
    """
    model = fit.state.model
    if not model.fisheye and len(model.terms) < len(STANDARD.terms):
        fit = cross_validate(problem, fit.state.convert_model(replace(model, terms=STANDARD.terms)))
    state, count, folds = fit.state, len(fit.state.lenses), len(fit.steps)
    # Positions are measured after the best rigid alignment of the array.
    centred = (state.positions - state.positions.mean(axis=0)) @ axes.T
    rigid = np.hstack([np.tile(np.eye(3), (count, 1)), np.cross(np.eye(3), centred[:, None]).reshape(-1, 3)])
    aligned = (np.eye(3 * count) - rigid @ np.linalg.pinv(rigid, 1e-6)) @ np.kron(np.eye(count), axes)
    starts = np.arange(count) * state.camera_stride
    outputs = np.zeros((4 * count, fit.steps.shape[1]))
    outputs[np.arange(count), starts + FOCAL] = np.exp(state.lenses[:, FOCAL])
    outputs[count:, np.add.outer(starts + state.camera_stride, [-3, -2, -1]).ravel()] = aligned
    formal = 1.96 * np.sqrt(np.abs(np.sum(outputs @ fit.normal.compute_covariance() * outputs, axis=1)))
    jackknife = stdtrit(folds - 1, 0.975) * np.sqrt((folds - 1) * np.var(fit.steps @ outputs.T, axis=0))
    widths = np.maximum(formal, jackknife)
    return widths[:count], widths[count:].reshape(count, 3)
