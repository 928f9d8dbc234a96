"""The calibration pipeline: from board observations to a rig, per camera and then jointly."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from calibration.coverage import Coverage
from calibration.observations import Observations, format_frame_ranges
from calibration.solver import diagnostics
from calibration.solver.bundle_adjustment import Problem, adjust_bundle, optimize_with_reweighting
from calibration.solver.cross_validation import cross_validate, select_lens_model
from calibration.solver.initialization import describe_frame_offset, fit_camera, link_cameras, pack_detections
from calibration.solver.model import FISHEYE, LENS_MODELS, STANDARD, BoardShape, State
from calibration.solver.solution import Solution, build_solution
from common.board import BoardSpec
from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange, ignore_progress, track_progress


def solve(
    observations: Observations,
    *,
    drop: Collection[int] = (),
    lens_model: str = "auto",
    focal_px: float | None = None,
    convergence_mm: float | None = None,
    progress: Progress = ignore_progress,
) -> Solution:
    """Jointly solve lenses, poses, board shape and shading, excluding the frames in `drop`.

    `lens_model` is "auto" or a key of `LENS_MODELS`; `focal_px` is only an initial value. `convergence_mm`
    defaults to the median board distance. Raises `PlenorigError` if the solve diverges or is underdetermined.
    """
    if lens_model != "auto" and lens_model not in LENS_MODELS:
        raise PlenorigError(f"the lens model must be auto, {', '.join(LENS_MODELS)}, not {lens_model!r}")
    observations = observations.drop_frames(drop).filter_usable()
    if drop:
        observations.notes.append(f"Dropped {format_frame_ranges(drop)} on request.")
    diagnostics.validate_observations(observations, Coverage.from_observations(observations))
    with threadpool_limits(1, "blas"):  # BLAS threads slow down matrices this small.
        try:
            problem, state, mirrored, warnings = _initialize_fit(observations, lens_model, focal_px, progress)
            scores: dict[str, float] = {}
            if lens_model == "auto":
                progress("Choosing a lens model", 0.55)
                fit, scores = select_lens_model(problem, state)
                state = fit.state
            progress("Rejecting outliers", 0.85)
            problem = problem.reweight_residuals(state, reject=True)
            fit = cross_validate(problem, adjust_bundle(problem, state, cost_tolerance=0.1))
            progress("Measuring the result", 0.9)
            solution = build_solution(observations, problem, fit, mirrored, convergence_mm, warnings)
        except np.linalg.LinAlgError as error:
            raise PlenorigError(
                "the solve diverged; check the board's description, and add tilted poses"
            ) from error
    progress("Measuring the result", 1.0)
    quality = solution.quality
    return replace(solution, model_errors_px=scores or {quality.lens_model: quality.held_out_px})


def _resolve_board_variant(observations: Observations) -> tuple[BoardSpec, list[bool]]:
    """Return the detected board variant, and whether each camera sees mirrored markers. Appends notes."""
    views, board, notes = observations.views, observations.board, observations.notes
    detections = [view for by_frame in views.values() for view in by_frame.values()]
    legacy = bool(np.mean([view.legacy for view in detections]) > 0.5)
    if board.kind == "charuco" and board.rows % 2 == 0 and legacy != board.legacy:
        board = replace(board, legacy=legacy)
        versions = "before 4.6" if legacy else "since 4.6"
        notes.append(f"The board has the layout of OpenCV {versions}: it is {board}.")
    if np.mean([view.inverted for view in detections]) > 0.5:
        notes.append("The board is printed white on black.")
    mirrored = [bool(np.mean([v.mirrored for v in by_frame.values()]) > 0.5) for by_frame in views.values()]
    if all(mirrored):
        notes.append(
            "Every camera sees the markers mirrored. The print is assumed to be mirrored; "
            "if the images are mirrored instead, so is the rig."
        )
        mirrored = [False] * len(mirrored)
    return board, mirrored


def _initialize_fit(
    observations: Observations, lens_model: str, focal_px: float | None, progress: Progress
) -> tuple[Problem, State, list[bool], list[str]]:
    """Return the initial joint fit, whether each camera was mirrored for it, and synchronization warnings."""
    observations.board, flipped = _resolve_board_variant(observations)
    board, names, fits = observations.board, list(observations.views), []
    for name in track_progress(names, "Solving each camera", create_progress_subrange(progress, 0, 0.3)):
        observed = pack_detections(observations.sizes[name], list(observations.views[name].values()))
        observed = observed.flip_horizontally() if flipped[names.index(name)] else observed
        fits.append(fit_camera(observed, BoardShape.from_spec(board), focal_px, lens_model == "fisheye"))
    progress("Solving the array", 0.3)
    frame_numbers = [np.array(list(views)) for views in observations.views.values()]
    frame_indices = [np.searchsorted(observations.frames, frames) for frames in frame_numbers]
    has_fisheye = any(fit.state.model.fisheye for fit in fits)
    model = LENS_MODELS.get(lens_model, FISHEYE if has_fisheye else STANDARD)
    linked = link_cameras(fits, frame_indices, board, replace(model, square_pixels=False))
    if linked.renumbered:
        observations.notes.append(f"Corners were renumbered in {linked.renumbered} views for consistency.")
    problem = Problem(linked.observations, np.array([fit.focal_px for fit in fits]))
    problem, state = optimize_with_reweighting(problem, linked.state)
    single_px = np.array([fit.sigma_px for fit in fits])
    joint_px = np.array([np.median(loss.sigma_px) for loss in problem.losses])
    is_inconsistent = (joint_px > 4 * single_px).any()
    offset_hint = describe_frame_offset(names, fits, frame_numbers, board) if is_inconsistent else ""
    warnings = diagnostics.check_synchronization(names, single_px, joint_px, offset_hint)
    diagnostics.validate_convergence(names, joint_px)
    return problem, state, [a != b for a, b in zip(flipped, linked.mirrored, strict=True)], warnings
