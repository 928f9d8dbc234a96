"""Initial estimates: each camera alone, then all in one frame with consistent corner numbering."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from calibration.geometry import (
    Floats,
    Indices,
    Size,
    apply_homography,
    find_nearest_rotation,
    make_rotation_matrix,
)
from calibration.observations import Detection
from calibration.solver.bundle_adjustment import Problem, optimize_with_reweighting
from calibration.solver.model import (
    FISHEYE,
    FLEX_MODE_COUNT,
    FOCAL,
    LENS_PARAMETER_COUNT,
    PRINCIPAL,
    RADIAL,
    BoardShape,
    CameraObservations,
    LensModel,
    State,
)
from common.board import BoardSpec

RETRY_SIGMA_PX = 0.3
"""A single-camera fit with more noise is repeated from other initial values."""
MAX_HYPOTHESES = 30
"""The maximum number of frames that each give a hypothesis for a camera's pose."""
MAX_FRAME_OFFSET = 5


@dataclass(frozen=True, eq=False)
class CameraFit:
    """One camera at the origin, with one board pose for each of its views."""

    observed: CameraObservations
    state: State
    sigma_px: float

    @property
    def focal_px(self) -> float:
        return float(np.exp(self.state.lenses[0, FOCAL]))


def pack_detections(size: Size, views: Sequence[Detection]) -> CameraObservations:
    counts = np.array([len(view.ids) for view in views])
    ids = np.array([np.resize(view.ids, counts.max()) for view in views])
    pixels = np.array([np.resize(view.pixels, (counts.max(), 2)).T for view in views], np.float64)
    present = np.arange(counts.max()) < counts[:, None]
    return CameraObservations(size, np.arange(len(views)), ids, pixels, present)


def fit_board_homography(board_points: Floats, pixels: Floats) -> Floats:
    """Fit the board-to-image homography, robustly if a few residuals are much larger than the median."""
    homography = cv2.findHomography(board_points, pixels)[0]
    if homography is None:
        return np.eye(3)
    residuals = np.linalg.norm(apply_homography(homography, board_points) - pixels, axis=1)
    if residuals.max() > max(5.0, 6 * np.median(residuals)):
        robust = cv2.findHomography(board_points, pixels, cv2.LMEDS)[0]
        homography = homography if robust is None else robust
    return homography


def _remove_intrinsics(homographies: Floats, size: Size, focal_px: float) -> Floats:
    """Return (V, 3, 3): each board's x axis, y axis and centre in the camera frame, given `focal_px`."""
    camera = np.array([[focal_px, 0, (size[0] - 1) / 2], [0, focal_px, (size[1] - 1) / 2], [0, 0, 1]])
    poses = np.linalg.inv(camera) @ homographies
    scale = np.linalg.norm(poses[..., :2], ord=2, axis=(1, 2)) * np.sign(poses[:, 2, 2])
    return np.asarray(poses / scale[:, None, None])


def estimate_focal_length(homographies: Floats, size: Size) -> float:
    """Find the focal length that makes the board axes most orthonormal. A grid search never gives NaN."""
    candidates = max(size) * np.geomspace(0.2, 12, 40)
    axes = np.array([_remove_intrinsics(homographies, size, focal)[..., :2] for focal in candidates])
    skew = 1 - np.linalg.svd(axes, compute_uv=False)[..., 1]
    # Fronto-parallel boards fit any focal length; the regularizer then selects a normal lens.
    return float(candidates[(skew.mean(axis=1) + 1e-3 * np.log(candidates / max(size)) ** 2).argmin()])


def estimate_board_poses(homographies: Floats, size: Size, focal_px: float) -> tuple[Floats, Floats]:
    """Return the (V, 3, 3) rotations and (V, 3) positions of the board, assuming no distortion."""
    x, y, centres = _remove_intrinsics(homographies, size, focal_px).transpose(2, 0, 1)
    return find_nearest_rotation(np.stack([x, y, np.cross(x, y)], axis=-1)), centres


def fit_camera(
    observed: CameraObservations, board: BoardShape, focal_px: float | None, fisheye: bool = False
) -> CameraFit:
    """Fit a simple lens model, starting at `focal_px` if given, and at other values if the fit is poor."""
    views = zip(observed.ids, observed.pixels.mT, observed.present, strict=True)
    correspondences = [(board.flat[ids[present], :2], pixels[present]) for ids, pixels, present in views]
    homographies = np.array([fit_board_homography(*pair) for pair in correspondences])

    def fit_lens(focal: float, model: LensModel) -> CameraFit:
        lenses = np.zeros((1, LENS_PARAMETER_COUNT))
        lenses[0, FOCAL], lenses[0, PRINCIPAL] = np.log(focal), (np.array(observed.size) - 1) / 2
        poses = estimate_board_poses(homographies, observed.size, focal)
        origin, flex = (np.eye(3)[None], np.zeros((1, 3))), np.zeros((len(homographies), 0))
        state = State(model, lenses, *origin, *poses, board.remove_modes(), np.zeros(0), flex)
        problem = Problem([observed], np.array([focal]))
        problem, state = optimize_with_reweighting(problem, state, cost_tolerance=10.0)
        return CameraFit(observed, state, float(np.median(problem.losses[0].sigma_px)))

    estimate = estimate_focal_length(homographies, observed.size)
    best = fit_lens(focal_px or estimate, FISHEYE if fisheye else RADIAL)
    width = float(max(observed.size))
    fallbacks = [(width, replace(RADIAL, square_pixels=False)), (0.4 * width, FISHEYE)]
    for focal, model in [(estimate, RADIAL)] * bool(focal_px) + fallbacks:
        if not best.sigma_px < RETRY_SIGMA_PX:
            candidate = fit_lens(focal, model)
            best = best if candidate.sigma_px > 0.8 * best.sigma_px else candidate
    return best


@dataclass(frozen=True, eq=False)
class Symmetries:
    """The board rotations that a detector cannot distinguish. The first is the identity."""

    rotations: Floats
    """(S, 3, 3)."""
    ids: Indices
    """(S, N): the index that each point has after each rotation."""

    @classmethod
    def from_spec(cls, board: BoardSpec) -> "Symmetries":
        quarters = [0] if board.kind == "charuco" else [0, 1, 2, 3] if board.rows == board.columns else [0, 2]
        grid = np.arange(len(board.points_mm())).reshape(board.point_grid[::-1])
        rotations = make_rotation_matrix(np.outer(quarters, [0, 0, np.pi / 2]))
        return cls(rotations, np.array([np.rot90(grid, quarter).ravel() for quarter in quarters]))


@dataclass(frozen=True, eq=False)
class PoseEstimate:
    """A camera's pose relative to boards whose poses are known."""

    rotation: Floats
    position: Floats
    symmetry: Indices
    """(V,): the index of the symmetry that renumbers each shared view."""
    error: float
    """The trimmed mean disagreement between frames, as a fraction of the board's size."""


def estimate_pose(
    local: tuple[Floats, Floats], known: tuple[Floats, Floats], symmetries: Symmetries, radius_mm: float
) -> PoseEstimate:
    """Return the consensus camera pose from V board poses in the camera frame and the reference frame."""
    variants, centres = local[0][:, None] @ symmetries.rotations.mT, local[1]
    rotations = variants @ known[0][:, None].mT
    trials = np.unique(np.linspace(0, len(centres) - 1, MAX_HYPOTHESES).astype(int))
    hypotheses = rotations[trials].reshape(-1, 3, 3)
    origins = np.repeat(trials, len(symmetries.rotations))
    predicted = (known[1] - known[1][origins, None]) @ hypotheses.mT + centres[origins, None]
    angles = np.linalg.norm(hypotheses[:, None, None] - rotations, axis=(-2, -1)) / np.sqrt(2)
    errors = angles.min(axis=2) + np.linalg.norm(predicted - centres, axis=-1) / radius_mm
    others = np.sort(errors, axis=1)[:, min(1, len(centres) - 1) :]
    scores = others[:, : max(1, round(0.7 * others.shape[1]))].mean(axis=1)
    # If the frames are ambiguous, prefer the same orientation as the reference.
    best = (scores + 0.01 * np.linalg.norm(hypotheses - np.eye(3), axis=(1, 2))).argmin()
    symmetry, inliers = angles[best].argmin(axis=1), errors[best] <= 2 * np.median(errors[best]) + 1e-9
    rotation = find_nearest_rotation(rotations[np.arange(len(centres)), symmetry][inliers].sum(axis=0))
    position = np.median((known[1] - centres @ rotation)[inliers], axis=0)
    return PoseEstimate(rotation, position, symmetry, float(scores[best]))


def mirror_fit(fit: CameraFit, board: BoardSpec) -> CameraFit:
    """Return the fit for horizontally mirrored images."""
    observed, state, flip = fit.observed.flip_horizontally(), fit.state, np.array([-1.0, 1.0, 1.0])
    lenses = state.lenses.copy()
    lenses[:, 2] = observed.size[0] - 1 - lenses[:, 2]
    ids = observed.ids + board.columns - 1 - 2 * (observed.ids % board.columns)
    rotations, positions = state.board_rotations * np.outer(flip, flip), state.board_positions * flip
    state = replace(state, lenses=lenses, board_rotations=rotations, board_positions=positions)
    return replace(fit, observed=replace(observed, ids=ids), state=state)


@dataclass(frozen=True, eq=False)
class ArrayEstimate:
    observations: list[CameraObservations]
    state: State
    mirrored: list[bool]
    """Whether each camera's images had to be mirrored."""
    renumbered: int
    """The number of views whose corners were renumbered."""


def link_cameras(
    fits: Sequence[CameraFit], frames: Sequence[Indices], board: BoardSpec, model: LensModel
) -> ArrayEstimate:
    """Combine single-camera fits into one array. `frames` has the frame indices of each camera's views."""
    linked = _link_greedily(fits, frames, board, model)
    if 2 * sum(linked.mirrored) <= len(fits):
        return linked
    # The majority is mirrored relative to the first camera, so the first camera is the mirrored one.
    opposite = _link_greedily([mirror_fit(fit, board) for fit in fits], frames, board, model)
    return replace(opposite, mirrored=[not flag for flag in opposite.mirrored])


def _link_greedily(
    fits: Sequence[CameraFit], frames: Sequence[Indices], board: BoardSpec, model: LensModel
) -> ArrayEstimate:
    """Add cameras incrementally, in descending order of shared frames."""
    shape, symmetries = BoardShape.from_spec(board), Symmetries.from_spec(board)
    count, frame_count = len(fits), max(indices.max() for indices in frames) + 1
    rotations, positions = np.tile(np.eye(3), (count, 1, 1)), np.zeros((count, 3))
    board_rotations, board_positions = np.zeros((frame_count, 3, 3)), np.zeros((frame_count, 3))
    has_pose, fits, radius_mm = np.zeros(frame_count, bool), list(fits), shape.radius_mm
    mirrored, renumbered, pending = [False] * count, 0, list(range(count))
    while pending:
        camera = max(pending, key=lambda c: (has_pose[frames[c]].sum(), len(frames[c])))
        pending.remove(camera)
        shared = has_pose[frames[camera]]
        if shared.any():
            known = board_rotations[frames[camera][shared]], board_positions[frames[camera][shared]]
            options = [fits[camera]] + [mirror_fit(fits[camera], board)] * (board.kind != "charuco")
            poses = [(o.state.board_rotations[shared], o.state.board_positions[shared]) for o in options]
            estimates = [estimate_pose(pose, known, symmetries, radius_mm) for pose in poses]
            mirrored[camera] = bool(shared.sum() > 2 and estimates[0].error > 0.05 + 3 * estimates[-1].error)
            fit, estimate = options[mirrored[camera]], estimates[mirrored[camera]]
            ids = fit.observed.ids.copy()
            ids[shared] = symmetries.ids[estimate.symmetry[:, None], ids[shared]]
            fits[camera] = replace(fit, observed=replace(fit.observed, ids=ids))
            rotations[camera], positions[camera] = estimate.rotation, estimate.position
            renumbered += int(np.count_nonzero(estimate.symmetry))
        new, local = frames[camera][~shared], fits[camera].state
        board_rotations[new] = rotations[camera].T @ local.board_rotations[~shared]
        board_positions[new] = local.board_positions[~shared] @ rotations[camera] + positions[camera]
        has_pose[new] = True
    lenses = np.concatenate([fit.state.convert_model(model).lenses for fit in fits])
    deformation = np.zeros(len(shape.modes)), np.zeros((frame_count, FLEX_MODE_COUNT))
    state = State(model, lenses, rotations, positions, board_rotations, board_positions, shape, *deformation)
    observations = [replace(fit.observed, frames=frames[k]) for k, fit in enumerate(fits)]
    return ArrayEstimate(observations, state, mirrored, renumbered)


def describe_frame_offset(
    names: Sequence[str], fits: Sequence[CameraFit], frame_numbers: Sequence[Indices], board: BoardSpec
) -> str:
    """Return a message suffix that names a camera with offset frame numbers, or "" if there is none."""
    symmetries, radius_mm = Symmetries.from_spec(board), BoardShape.from_spec(board).radius_mm
    first = fits[0].state
    for name, fit, frames in zip(names[1:], fits[1:], frame_numbers[1:], strict=True):
        errors = {}
        for shift in range(-MAX_FRAME_OFFSET, MAX_FRAME_OFFSET + 1):
            _, views, first_views = np.intersect1d(frames - shift, frame_numbers[0], return_indices=True)
            if len(views) > 3:
                local = fit.state.board_rotations[views], fit.state.board_positions[views]
                known = first.board_rotations[first_views], first.board_positions[first_views]
                errors[shift] = estimate_pose(local, known, symmetries, radius_mm).error
        best = min(errors, key=lambda shift: errors[shift], default=0)
        if best and errors[best] < 0.3 * errors.get(0, np.inf):
            return f": frame N{best:+} of camera {name} matches frame N of camera {names[0]}"
    return ""
