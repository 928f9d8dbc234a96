"""Conversion of a converged fit to a rig, with its residuals and quality metrics."""

from dataclasses import dataclass, replace

import numpy as np

from calibration.camera import Camera
from calibration.coverage import Coverage
from calibration.geometry import Floats, Indices, Mask, compute_rectified_error, compute_rms
from calibration.observations import Observations, format_frame_ranges
from calibration.photometry import match_patches
from calibration.rig import CameraQuality, Quality, Rig
from calibration.solver import diagnostics
from calibration.solver.bundle_adjustment import Problem
from calibration.solver.cross_validation import CrossValidation, compute_inlier_rms, compute_intervals
from calibration.solver.model import State
from common.board import BoardSpec


@dataclass(frozen=True, eq=False)
class ViewResiduals:
    """The residuals of one camera's N corners in one frame."""

    ids: Indices
    pixels: Floats
    errors_px: Floats
    """(N, 2): predicted minus detected."""
    inliers: Mask
    """False for rejected corners."""

    @property
    def rms_px(self) -> float:
        return compute_rms(self.errors_px)


@dataclass(frozen=True, eq=False)
class Solution:
    rig: Rig
    quality: Quality
    """Equal to `rig.quality`."""
    board: BoardSpec
    residuals: dict[str, dict[int, ViewResiduals]]
    """By camera and frame."""
    coverage: Coverage
    boards_mm: dict[int, Floats]
    """By frame: the (N, 3) points of the board, in the rig's frame."""
    model_errors_px: dict[str, float]
    """The held-out error of each lens model that was tried."""


def build_solution(
    observations: Observations,
    problem: Problem,
    fit: CrossValidation,
    mirrored: list[bool],
    convergence_mm: float | None,
    warnings: list[str],
) -> Solution:
    """`mirrored` marks the cameras that were flipped for the fit. Any `warnings` make the status poor."""
    state, frames, cameras = fit.state, observations.frames, []
    for index, name in enumerate(observations.views):
        lens = state.get_lens(index, observations.sizes[name])
        lens = lens.flip_horizontally() if mirrored[index] else lens
        readout = observations.readouts.get(name)
        cameras.append(Camera(name, lens, state.rotations[index], state.positions[index], readout=readout))
    rig = Rig.from_cameras(cameras)
    axes = rig.cameras[0].rotation.T @ cameras[0].rotation
    boards = state.board_points @ state.board_rotations.mT + state.board_positions[:, None]
    boards = (boards - cameras[0].position_mm) @ axes.T + rig.cameras[0].position_mm
    distance = max(float(np.median(boards[..., 2])), 2 * rig.positions_mm[:, 2].max(), 1e-3)
    rig = rig.adjust_convergence(float(f"{distance:.3g}") if convergence_mm is None else convergence_mm)

    residuals = _collect_residuals(observations, problem, state, mirrored)
    rig, rectified_px = _compare_views(rig, observations, residuals)
    focal_intervals, position_intervals = compute_intervals(problem, fit, axes)
    qualities = {}
    for index, (name, views) in enumerate(residuals.items()):
        inliers = problem.losses[index].inliers
        errors = np.concatenate([view.errors_px for view in views.values()])
        held_out = compute_rms(fit.held_out[index].mT[inliers])
        counts = len(views), len(errors), len(errors) - int(inliers.sum())
        x, y, z = position_intervals[index].tolist()
        focal_interval = float(focal_intervals[index])
        qualities[name] = CameraQuality(*counts, compute_rms(errors), held_out, focal_interval, (x, y, z))
        if rejected := [frame for frame, view in views.items() if not view.inliers.any()]:
            ranges = format_frame_ranges(rejected)
            observations.notes.append(f"Camera {name}: rejected {ranges} as blurred or unsynchronized.")
    coverage = Coverage.from_observations(observations, {camera.name: camera.lens for camera in rig.cameras})
    problems = (*warnings, *diagnostics.find_problems(rig, qualities, coverage))
    by_frame = {
        frame: np.concatenate([views[frame].errors_px for views in residuals.values() if frame in views])
        for frame in frames
    }
    quality = Quality(
        verdict="poor" if problems else "good",
        problems=problems,
        notes=(*observations.notes, *diagnostics.describe_mounting(rig)),
        board=str(observations.board),
        lens_model=str(state.model),
        rms_px=compute_rms(np.concatenate(list(by_frame.values()))),
        held_out_px=compute_inlier_rms(problem, fit.held_out),
        rectified_px=rectified_px,
        board_bow_mm=float(np.ptp(state.board_points[..., 2].mean(axis=0))),
        cameras=qualities,
        frame_rms_px={frame: compute_rms(errors) for frame, errors in by_frame.items()},
    )
    rig, boards_mm = replace(rig, quality=quality), dict(zip(frames, boards, strict=True))
    return Solution(rig, quality, observations.board, residuals, coverage, boards_mm, {})


def _collect_residuals(
    observations: Observations, problem: Problem, state: State, mirrored: list[bool]
) -> dict[str, dict[int, ViewResiduals]]:
    result: dict[str, dict[int, ViewResiduals]] = {name: {} for name in observations.views}
    for camera, (name, errors) in enumerate(zip(result, problem.compute_residuals(state), strict=True)):
        observed, inliers = problem.observations[camera], problem.losses[camera].inliers
        errors = errors.mT * [-1 if mirrored[camera] else 1, 1]
        for row, (frame, view) in enumerate(observations.views[name].items()):
            mask = row, observed.present[row]
            result[name][frame] = ViewResiduals(observed.ids[mask], view.pixels, errors[mask], inliers[mask])
    return result


def _compare_views(
    rig: Rig, observations: Observations, residuals: dict[str, dict[int, ViewResiduals]]
) -> tuple[Rig, float]:
    """Return the rig with shading matched on the board, and its rectification error. Appends notes."""
    frames, point_count = observations.frames, len(observations.board.points_mm())
    table = np.full((len(frames), point_count, len(rig.cameras), 5), np.nan)
    for camera, (name, views) in enumerate(residuals.items()):
        for frame, view in views.items():
            light = observations.views[name][frame].brightness
            rows = np.hstack([view.pixels, np.full((len(view.ids), 3), np.nan) if light is None else light])
            table[frames.index(frame), view.ids[view.inliers], camera] = rows[view.inliers]
    pixels, light = np.split(table.reshape(-1, *table.shape[2:]), [2], axis=-1)
    tracks = np.stack([rig.rectify_points(name, pixels[:, k]) for k, name in enumerate(rig.names)], axis=1)
    if matched := match_patches(rig.cameras, pixels, light, np.repeat(frames, point_count)):
        rig = rig.replace_cameras(matched)
    elif len(rig.cameras) > 1:
        message = "Brightness is not matched: the board is clipped or has reflections. Use flat frames."
        observations.notes.append(message)
    return rig, compute_rectified_error(tracks, rig.positions_mm[:, :2])
