"""Robust Levenberg-Marquardt over cameras and scene points; the Schur complement eliminates the points."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibration.geometry import Floats, Mask
from calibration.scene.model import CAMERA_PARAMETER_COUNT, DISPARITY, Prior, SceneModel
from calibration.solver.bundle_adjustment import MEDIAN_SIGMAS

DIFFERENCE_STEP = 1e-7
LOSS_SCALE = 2.0
"""Of the Cauchy loss, in standard deviations."""
MIN_SIGMA_PX = 0.05
INDEPENDENT_TRACK_COUNT = 300
"""Tracks share systematic errors, so together they outweigh the priors no more than this many would."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Residuals and `sigma_px` are in tracked pixels, of which one is `reductions` source pixels."""

    tracks: Floats
    """(T, C, 2) source pixels; NaN where unobserved."""
    reductions: Floats
    """(C,)."""
    prior: Prior
    sigma_px: float = 1.0

    @cached_property
    def visible(self) -> Mask:
        """(C, T)."""
        return np.ascontiguousarray(np.isfinite(self.tracks[..., 0]).T)

    @cached_property
    def _observed(self) -> Floats:
        return np.ascontiguousarray(np.nan_to_num(self.tracks).transpose(1, 2, 0))

    @cached_property
    def _scales(self) -> Floats:
        return np.asarray((self.visible / self.reductions[:, None])[:, None])

    @property
    def _data_weight(self) -> float:
        return min(1.0, INDEPENDENT_TRACK_COUNT / float(self.visible.sum(axis=1).mean()))

    def compute_residuals(self, model: SceneModel) -> Floats:
        """Return (C, 2, T) residuals, which are 0 where unobserved."""
        return np.asarray((model.project() - self._observed) * self._scales)

    def compute_errors(self, model: SceneModel) -> Floats:
        """Return (C, T) residual lengths, corrected for the three coordinates that each point absorbs."""
        coordinate_counts = 2 * self.visible.sum(axis=0)
        lengths = np.linalg.norm(self.compute_residuals(model), axis=1)
        return np.asarray(lengths * np.sqrt(coordinate_counts / (coordinate_counts - 3)))

    def estimate_sigma(self, model: SceneModel) -> float:
        return max(float(np.median(self.compute_errors(model)[self.visible])) / MEDIAN_SIGMAS, MIN_SIGMA_PX)

    def compute_weights(self, residuals: Floats) -> Floats:
        """Return (C, T) least-squares weights that have the gradient of the loss."""
        return np.asarray(
            self._data_weight / (self.sigma_px**2 + np.sum(residuals**2, axis=1) / LOSS_SCALE**2)
        )

    def compute_cost(self, model: SceneModel) -> float:
        scaled = np.sum(self.compute_residuals(model) ** 2, axis=1) / (LOSS_SCALE * self.sigma_px) ** 2
        return float(self._data_weight * LOSS_SCALE**2 * np.log1p(scaled).sum()) + self.prior.compute_cost(
            model
        )


class _PointEquations:
    """The normal equations of each point for fixed cameras."""

    def __init__(self, problem: Problem, model: SceneModel) -> None:
        self.residuals = problem.compute_residuals(model)
        self.root_weights = np.sqrt(problem.compute_weights(self.residuals))[:, None]
        shifted = [replace(model, points=model.points + step) for step in DIFFERENCE_STEP * np.eye(3)]
        self.jacobian = self.compute_jacobian(problem, shifted)
        rows = self.jacobian.reshape(len(model.points), -1, 3)
        weighted = (self.residuals * self.root_weights).reshape(-1, len(model.points)).T
        precision = problem.prior.disparity_sigma**-2
        self.blocks = rows.mT @ rows + np.diag([1e-6, 1e-6, precision])
        self.gradient = rows.mT @ weighted[..., None]
        self.gradient[:, DISPARITY, 0] += precision * (
            model.points[:, DISPARITY] - problem.prior.disparity_means
        )

    def compute_jacobian(self, problem: Problem, shifted_models: list[SceneModel]) -> Floats:
        """Return the weighted (T, C, 2, len(shifted_models)) forward differences."""
        differences = np.array(
            [problem.compute_residuals(model) - self.residuals for model in shifted_models]
        )
        return np.ascontiguousarray(
            (differences * (self.root_weights / DIFFERENCE_STEP)).transpose(3, 1, 2, 0)
        )


def triangulate_points(problem: Problem, model: SceneModel, iteration_count: int = 1) -> SceneModel:
    """Refine the points for fixed cameras."""
    for _ in range(iteration_count):
        equations = _PointEquations(problem, model)
        model = replace(
            model, points=model.points - np.linalg.solve(equations.blocks, equations.gradient)[..., 0]
        )
    return model


class NormalEquations:
    """The Gauss-Newton equations of `SceneModel.parameters`, in units of their priors' deviations."""

    def __init__(self, problem: Problem, model: SceneModel) -> None:
        points, prior = _PointEquations(problem, model), problem.prior
        camera_count, track_count, width = len(model.cameras), len(model.points), CAMERA_PARAMETER_COUNT
        # A residual depends on one camera only, so one evaluation differentiates a column for all cameras.
        steps = DIFFERENCE_STEP * np.eye(width + len(model.shared))
        shifted = [
            model.apply_step(np.append(np.tile(step[:width], camera_count), step[width:])) for step in steps
        ]
        jacobian = points.compute_jacobian(problem, shifted)
        parameter_count, weighted = len(prior.means), points.residuals * points.root_weights
        matrix, gradient = np.zeros((parameter_count, parameter_count)), np.zeros(parameter_count)
        for camera in range(camera_count):
            indices = np.r_[camera * width : (camera + 1) * width, model.cameras.size : parameter_count]
            rows = jacobian[:, camera].reshape(2 * track_count, -1)
            matrix[np.ix_(indices, indices)] += rows.T @ rows
            gradient[indices] += rows.T @ weighted[camera].T.ravel()
        blocks = (points.jacobian.mT @ jacobian).transpose(0, 2, 1, 3)
        coupling = np.concatenate(
            [blocks[..., :width].reshape(track_count, 3, -1), blocks[..., width:].sum(axis=2)], axis=-1
        )
        inverses = np.linalg.inv(points.blocks)
        self._eliminated, self._point_step = inverses @ coupling, -(inverses @ points.gradient)[..., 0]
        coupling = coupling.reshape(-1, parameter_count)
        matrix -= coupling.T @ self._eliminated.reshape(-1, parameter_count)
        gradient += coupling.T @ self._point_step.ravel()
        self._sigmas = prior.sigmas
        self._matrix = matrix * np.outer(prior.sigmas, prior.sigmas) + np.eye(parameter_count)
        self._gradient = gradient * prior.sigmas + (model.parameters - prior.means) / prior.sigmas

    def solve_step(self, damping: float) -> tuple[Floats, Floats]:
        """Return the arguments of `SceneModel.apply_step`."""
        damped = self._matrix + damping * np.eye(len(self._matrix))
        step = -self._sigmas * np.linalg.solve(damped, self._gradient)
        return step, self._point_step - self._eliminated @ step

    def compute_covariance(self) -> Floats:
        return np.asarray(np.linalg.inv(self._matrix) * np.outer(self._sigmas, self._sigmas))


def adjust_model(problem: Problem, model: SceneModel, max_iterations: int, tolerance: float) -> SceneModel:
    """Minimize the cost, which is in units of χ², until a step lowers it by less than `tolerance`."""
    cost, damping = problem.compute_cost(model), 1.0
    for _ in range(max_iterations):
        equations = NormalEquations(problem, model)
        while True:
            with np.errstate(all="ignore"):
                candidate = triangulate_points(problem, model.apply_step(*equations.solve_step(damping)))
                candidate_cost = problem.compute_cost(candidate)
            if candidate_cost < cost:
                break
            if damping > 1e7:
                return model
            damping = max(10 * damping, 1.0)
        model, improvement, cost = candidate, cost - candidate_cost, candidate_cost
        if improvement < tolerance:
            break
        damping /= 10
    return model


def anneal_model(problem: Problem, model: SceneModel) -> tuple[Problem, SceneModel]:
    """Adjust from a rough estimate, narrowing the loss as the residuals shrink."""
    problem = replace(problem, sigma_px=problem.estimate_sigma(model))
    for _ in range(10):
        model = adjust_model(problem, model, max_iterations=4, tolerance=3.0)
        previous_sigma_px, problem = (
            problem.sigma_px,
            replace(problem, sigma_px=problem.estimate_sigma(model)),
        )
        if problem.sigma_px > 0.95 * previous_sigma_px:
            break
    return problem, model
