"""Robust Levenberg-Marquardt over cameras and board poses, with the poses eliminated by Schur complement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibration.geometry import Floats, Mask
from calibration.solver.model import (
    FOCAL,
    LENS_PARAMETER_COUNT,
    PRINCIPAL,
    CameraObservations,
    State,
    compute_jacobian,
    compute_residuals,
)

STUDENT_DOF = 6.0
"""Degrees of freedom of the Student's t loss: 96% efficient on Gaussian noise, and robust to outliers."""
REJECT_SIGMAS = 4.5
"""The outlier threshold. Gaussian noise exceeds it for one corner in 25,000."""
MAX_VIEW_NOISE_RATIO = 5.0
"""A view is rejected if its noise exceeds this multiple of its camera's median noise."""
MIN_SIGMA_PX = 0.003
CORRECTION_DAMPING = 1e-6
"""A damping factor at which only the well-determined parameters change."""
MEDIAN_SIGMAS = 1.1774
"""The median norm of a 2-D standard Gaussian."""


@dataclass(frozen=True, eq=False)
class RobustLoss:
    """The noise model and inlier mask of one camera's corners."""

    sigma_px: Floats
    """(V,): the standard deviation of one coordinate in each view."""
    inliers: Mask
    """(V, N)."""

    def compute_loss(self, errors: Floats) -> Floats:
        """Return the (V, N) loss of (V, 2, N) residuals; χ² for small residuals."""
        loss = (STUDENT_DOF + 2) * np.log1p(self._normalize_errors(errors) / STUDENT_DOF)
        return np.asarray(loss * self._inlier_weights)

    def compute_weights(self, errors: Floats) -> Floats:
        """Return (V, N) least-squares weights that have the same gradient as the loss."""
        weights = (STUDENT_DOF + 2) / (STUDENT_DOF + self._normalize_errors(errors)) * self._inlier_weights
        return np.asarray(weights / self.sigma_px[:, None] ** 2)

    def _normalize_errors(self, errors: Floats) -> Floats:
        return np.asarray((errors[:, 0] ** 2 + errors[:, 1] ** 2) / self.sigma_px[:, None] ** 2)

    @property
    def _inlier_weights(self) -> Floats:
        """A small outlier weight keeps a frame's pose determined when all its views are rejected."""
        return np.where(self.inliers, 1.0, 1e-6)

    @classmethod
    def estimate_noise(cls, errors: Floats, observed: CameraObservations, reject: bool) -> "RobustLoss":
        """Estimate each view's noise from its residuals, which down-weights blurred and moving views."""
        lengths = np.where(observed.present, np.hypot(errors[:, 0], errors[:, 1]), np.inf)
        counts = observed.present.sum(axis=1)
        view_sigma = np.sort(lengths, axis=1)[np.arange(len(counts)), counts // 2] / MEDIAN_SIGMAS
        median = max(float(np.median(view_sigma)), MIN_SIGMA_PX)
        sigma = np.maximum(np.sqrt((counts * view_sigma**2 + 30 * median**2) / (counts + 30)), 0.7 * median)
        if not reject:
            return cls(sigma, observed.present)
        valid_views = view_sigma < max(MAX_VIEW_NOISE_RATIO * median, 0.3)
        return cls(sigma, (lengths < REJECT_SIGMAS * sigma[:, None]) & valid_views[:, None])


@dataclass(frozen=True, eq=False)
class Problem:
    observations: Sequence[CameraObservations]
    focal_guesses_px: Floats
    """(C,): the mean of each focal length's weak prior."""
    losses: Sequence[RobustLoss] = ()
    flex_sigma: float = 0.1
    """The standard deviation of the bow between frames, in units of `BoardShape.modes`."""

    def compute_residuals(self, state: State) -> list[Floats]:
        return [compute_residuals(state, camera, views) for camera, views in enumerate(self.observations)]

    def reweight_residuals(self, state: State, *, reject: bool = False) -> "Problem":
        pairs = zip(self.compute_residuals(state), self.observations, strict=True)
        return replace(self, losses=[RobustLoss.estimate_noise(*pair, reject) for pair in pairs])

    def compute_prior(self, state: State) -> tuple[Floats, Floats]:
        """Return each shared parameter's offset from its prior mean, and the prior's precision."""
        offsets, precisions = np.zeros((2, len(self.observations), state.camera_stride))
        free = state.model.free_indices
        for camera, observed in enumerate(self.observations):
            mean, focal = np.zeros(LENS_PARAMETER_COUNT), self.focal_guesses_px[camera]
            mean[FOCAL], mean[PRINCIPAL] = np.log(focal), (np.array(observed.size) - 1) / 2
            offsets[camera, :-6] = (state.lenses[camera] - mean)[free]
            precisions[camera, :-6] = state.model.compute_prior_sigmas(observed.size, focal)[free] ** -2
        precisions[:, -6:] = 1e-8
        precisions[0, -6:] = 1e20  # The first camera fixes the gauge.
        return np.append(offsets, state.shape), np.append(precisions, np.ones_like(state.shape))

    def compute_cost(self, state: State, errors: Sequence[Floats]) -> float:
        offsets, precisions = self.compute_prior(state)
        data = sum(loss.compute_loss(error).sum() for loss, error in zip(self.losses, errors, strict=True))
        return float(data + precisions @ offsets**2 + np.sum((state.flex / self.flex_sigma) ** 2))


class NormalEquations:
    """The Gauss-Newton normal equations at one state. The gradient is stored as the last shared column."""

    def __init__(
        self, problem: Problem, state: State, errors: Sequence[Floats], weight_errors: Sequence[Floats] = ()
    ) -> None:
        """The robust weights are computed from `weight_errors` if given, else from `errors`."""
        self._offsets, self._precisions = problem.compute_prior(state)
        size, stride, (frames, flex) = len(self._offsets), state.camera_stride, state.flex.shape
        modes = len(state.shape)
        common = np.r_[: stride + modes, stride + modes + 6]
        local = np.r_[stride + modes : stride + modes + 6, stride : stride + flex]
        self._views = []
        self.frame_blocks = np.zeros((frames, 6 + flex, 6 + flex))
        self._coupling = np.zeros((frames, 6 + flex, size + 1))
        for camera, (observed, loss) in enumerate(zip(problem.observations, problem.losses, strict=True)):
            rows = np.concatenate([compute_jacobian(state, camera, observed), errors[camera][:, None]], 1)
            weights = loss.compute_weights((weight_errors or errors)[camera]) * observed.present
            rows *= np.sqrt(weights)[:, None, None]
            rows = rows.reshape(*rows.shape[:2], -1)
            blocks = rows @ rows.mT
            indices = np.r_[camera * stride : (camera + 1) * stride, size - modes : size + 1]
            self._views.append((observed.frames, np.ix_(indices, indices), blocks[:, common][:, :, common]))
            frame_rows = blocks[:, local]
            self.frame_blocks[observed.frames] += frame_rows[:, :, local]
            self._coupling[np.ix_(observed.frames, np.arange(6 + flex), indices)] += frame_rows[:, :, common]
        self.frame_blocks += np.diag([1e-9] * 6 + [problem.flex_sigma**-2] * flex)
        self._coupling[:, 6:, -1] += state.flex / problem.flex_sigma**2
        self._eliminated = np.linalg.solve(self.frame_blocks, self._coupling)

    def reduce_system(self, frames: Mask | None = None, damping: float = 0.0) -> Floats:
        """Return the (P + 1, P + 1) Schur complement of `frames` for the P shared parameters."""
        frames = np.ones(len(self._coupling), bool) if frames is None else frames
        width = self._coupling.shape[2]
        matrix = -self._coupling[frames].reshape(-1, width).T @ self._eliminated[frames].reshape(-1, width)
        matrix /= 1 + damping
        for view_frames, indices, blocks in self._views:
            matrix[indices] += blocks[frames[view_frames]].sum(axis=0)
        return np.asarray(matrix)

    def solve_step(self, reduced: Floats, damping: float = 0.0) -> tuple[Floats, Floats]:
        """Solve the `reduced` system with the prior, and return the arguments of `State.apply_step`."""
        matrix, scale = self._scale_system(reduced)
        gradient = reduced[:-1, -1] + self._precisions * self._offsets
        shared = -scale * np.linalg.solve(matrix + damping * np.eye(len(matrix)), scale * gradient)
        return shared, -self._eliminated @ np.append(shared, 1) / (1 + damping)

    def compute_covariance(self) -> Floats:
        """Return the (P, P) covariance, assuming independent corner errors."""
        matrix, scale = self._scale_system(self.reduce_system())
        return np.asarray(np.linalg.inv(matrix) * np.outer(scale, scale))

    def _scale_system(self, reduced: Floats) -> tuple[Floats, Floats]:
        matrix = reduced[:-1, :-1] + np.diag(self._precisions)
        scale = 1 / np.sqrt(np.abs(np.diag(matrix)))
        return matrix * np.outer(scale, scale) + 1e-13 * np.eye(len(scale)), scale


def adjust_bundle(
    problem: Problem, state: State, *, iterations: int = 50, cost_tolerance: float = 0.5
) -> State:
    """Iterate until a step reduces χ² by less than `cost_tolerance`, which is well within 1 σ."""

    def try_step(start: State, normal: NormalEquations, damping: float) -> tuple[State, list[Floats], float]:
        with np.errstate(all="ignore"):
            moved = start.apply_step(*normal.solve_step(normal.reduce_system(damping=damping), damping))
            moved_errors = problem.compute_residuals(moved)
            return moved, moved_errors, problem.compute_cost(moved, moved_errors)

    errors = problem.compute_residuals(state)
    cost, damping = problem.compute_cost(state, errors), 0.0
    for _ in range(iterations):
        normal = NormalEquations(problem, state, errors)
        while True:
            trial, trial_errors, trial_cost = try_step(state, normal, damping)
            if cost + cost_tolerance < trial_cost and max(np.abs(e).max() for e in trial_errors) < 1e3:
                # Focal length and distance are coupled along a curved valley, which a long step overshoots.
                # A second, damped step returns to the valley; damping alone would converge slowly.
                correction = NormalEquations(problem, trial, trial_errors, errors)
                correction_damping = max(damping, CORRECTION_DAMPING)
                trial, trial_errors, trial_cost = try_step(trial, correction, correction_damping)
            if trial_cost < cost:
                break
            if trial_cost < cost + 0.01 * cost_tolerance or damping > 1e3:
                return state
            damping = max(damping * 10, 1e-7)
        state, errors, cost, gain = trial, trial_errors, trial_cost, cost - trial_cost
        if gain < cost_tolerance and damping < CORRECTION_DAMPING:
            break
        damping /= 30
    return state


def optimize_with_reweighting(
    problem: Problem, state: State, *, cost_tolerance: float = 0.5
) -> tuple[Problem, State]:
    """Optimize from a rough estimate, re-estimating the noise as the fit improves."""
    problem = problem.reweight_residuals(state)
    for _ in range(12):
        before = np.concatenate([loss.sigma_px for loss in problem.losses])
        state = adjust_bundle(problem, state, iterations=4, cost_tolerance=10.0)
        problem = problem.reweight_residuals(state)
        if np.mean(np.log(before / np.concatenate([loss.sigma_px for loss in problem.losses]))) < 0.03:
            break
    return problem, adjust_bundle(problem, state, cost_tolerance=cost_tolerance)
