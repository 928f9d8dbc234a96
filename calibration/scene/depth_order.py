"""The choice between a fit and its mirror image in depth.

Negating every camera position and every disparity leaves all matches unchanged, so other evidence decides:
that no point lies behind the cameras, occluding contours, the slope of the ground, and the nominal order.
"""

from dataclasses import replace

import numpy as np

from calibration.geometry import Floats
from calibration.scene.adjustment import adjust_model
from calibration.scene.fit import SceneFit
from calibration.scene.model import DISPARITY
from calibration.scene.occlusion import score_occlusions

SHEARED_LOG_LIKELIHOOD = -5.0
"""Cropped or shifted views fit neither order as centred lenses, which bounds the evidence for both."""
OCCLUSION_WEIGHT, SLOPE_WEIGHT, ORDER_WEIGHT = 0.8, 1.5, 1.0
OCCLUSION_VIEW_COUNT = 3
MIN_AGREEMENT = 0.5
"""The correlation with the nominal positions at which a specified handedness applies to the solved ones."""
DISPARITY_SIGMA_PX = 3.0


def _move_points_in_front(fit: SceneFit) -> tuple[SceneFit, float]:
    """Turn the cameras inwards until the far points have positive disparity. Also return the rise in χ²."""
    problem = replace(fit.problem, prior=fit.problem.prior.reset_gauge(fit.model))
    far, near = fit.disparity_range
    if (offset := 0.02 * (near - far) - far) <= 0:
        return replace(fit, problem=problem), 0.0
    prior = replace(
        problem.prior,
        disparity_means=fit.model.points[:, DISPARITY] + offset,
        disparity_sigma=DISPARITY_SIGMA_PX / fit.disparity_scale_px,
    )
    constrained = replace(problem, prior=prior)
    model = adjust_model(constrained, fit.model, max_iterations=12, tolerance=0.1)
    cost_increase = problem.compute_cost(model) - problem.compute_cost(fit.model)
    return replace(fit, problem=constrained, model=model), cost_increase


def _compute_occlusion_score(fit: SceneFit) -> float:
    rig, disparity_range = fit.build_rig(None)
    frames, scores = sorted(fit.observations.frames.values(), key=len, reverse=True), []
    for index in range(min(OCCLUSION_VIEW_COUNT, sum(map(len, frames)))):
        images = frames[index % len(frames)]
        names = sorted(images, key=lambda name: float(np.linalg.norm(rig.get_camera(name).position_mm)))
        scores.append(score_occlusions(rig, images, disparity_range, names[index % len(names)]))
    return float(np.mean(scores))


def resolve_depth_order(
    fit: SceneFit, nominal_positions: Floats, is_specified: bool
) -> tuple[SceneFit, float]:
    """Return the likelier of `fit` and its reverse, with all points in front, and the log odds for it.

    `nominal_positions` are centred. With `is_specified`, their axes are known to run right and down.
    """
    positions = fit.model.positions[:, :2] - fit.model.positions[:, :2].mean(axis=0)
    norm = np.linalg.norm(positions) * np.linalg.norm(nominal_positions) + 1e-12
    agreement = float(np.vdot(positions, nominal_positions) / norm)
    reversed_fit = replace(fit, model=fit.model.reverse_depth())
    if is_specified and abs(agreement) > MIN_AGREEMENT:
        return _move_points_in_front(fit if agreement > 0 else reversed_fit)[0], np.inf
    (fit, cost), (reversed_fit, reversed_cost) = map(_move_points_in_front, (fit, reversed_fit))
    log_likelihoods = np.logaddexp([-cost / 2, -reversed_cost / 2], SHEARED_LOG_LIKELIHOOD)
    geometry = float(log_likelihoods[0] - log_likelihoods[1])
    # The less constrained fit is the better rectified one.
    occlusion = _compute_occlusion_score(fit) if geometry >= 0 else -_compute_occlusion_score(reversed_fit)
    slope = float(np.corrcoef(fit.supported_points[:, 1:].T)[0, 1])
    log_odds = geometry + OCCLUSION_WEIGHT * occlusion + SLOPE_WEIGHT * slope + ORDER_WEIGHT * agreement
    return fit if log_odds >= 0 else reversed_fit, abs(log_odds)
