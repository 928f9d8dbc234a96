"""From frames of an ordinary scene to a rig."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from calibration.geometry import Floats, compute_rectified_error
from calibration.rig import Rig, SceneQuality, summarize_scene_quality
from calibration.rig_io import validate_rig
from calibration.scene import diagnostics
from calibration.scene.adjustment import NormalEquations
from calibration.scene.color import match_color
from calibration.scene.depth_order import resolve_depth_order
from calibration.scene.estimation import fit_scene
from calibration.scene.fit import SceneFit
from calibration.scene.observations import observe_scene
from common.colour import Transfer
from common.errors import PlenorigError, require_within
from common.images import Image
from common.progress import Progress, create_progress_subrange, ignore_progress

MIN_LOG_ODDS = 2.0
"""Weaker evidence for the depth order is reported."""
MAX_MOVING_FRACTION = 0.05
MAX_ERROR_PX = 1.0
"""In tracked pixels. A greater error after rectification is reported."""


@dataclass(frozen=True, eq=False)
class SceneSolution:
    rig: Rig
    quality: SceneQuality
    """The rig's `scene_quality`."""
    handedness: tuple[int, int]
    """+1 or -1 for the columns, then the rows of the nominal positions: +1 where they run right or down."""
    rejected_frames: tuple[int, ...]
    """Indices of the sampled frames that the rig does not fit."""

    @property
    def error_before_px(self) -> float:
        return self.quality.error_before_px

    @property
    def error_after_px(self) -> float:
        return self.quality.error_after_px

    @property
    def summary(self) -> str:
        """One line for the user."""
        return summarize_scene_quality(self.quality)

    @property
    def notes(self) -> tuple[str, ...]:
        """Limits of this solution that the user should know."""
        return self.quality.notes


def solve_from_scene(
    frames: Sequence[Mapping[str, Image]],
    positions: Mapping[str, tuple[float, float]] | None = None,
    *,
    baseline_mm: float | None = None,
    focal_px: float | None = None,
    handedness: tuple[int, int] | None = None,
    transfer: Transfer = "srgb",
    progress: Progress = ignore_progress,
) -> SceneSolution:
    """Solve each camera's rotation, focal length, position, distortion and shading from scene features.

    A frame maps camera names to (H, W, C) images of one instant, and may lack cameras. `positions` are
    nominal (column, row) pairs in any handedness; they order the rig's cameras and give a starting layout.
    `handedness` states the directions of their axes, which are otherwise estimated. `baseline_mm` is the mean
    distance between adjacent cameras; without it the rig has no metric scale. `focal_px` is the cameras' mean
    focal length, if known. Raises `PlenorigError` if the scene does not determine the rig.
    """
    if baseline_mm is not None:
        require_within("the baseline", baseline_mm, 0.01, 1e6, "mm")
    if focal_px is not None:
        require_within("the focal length", focal_px, 10, 1e6, "px")
    if positions is not None and not np.isfinite(list(positions.values())).all():
        raise PlenorigError("positions must be finite (column, row) pairs")
    if handedness is not None and tuple(map(abs, handedness)) != (1, 1):
        raise PlenorigError(f"the handedness is two signs, such as (1, -1), not {handedness}")
    with threadpool_limits(1, "blas"):
        specified_names = None if positions is None else list(positions)
        observations = observe_scene(frames, specified_names, create_progress_subrange(progress, 0, 0.55))
        names = observations.names
        positions = positions or {name: (index, 0) for index, name in enumerate(names)}
        nominal = np.array([positions[name] for name in names], np.float64)
        nominal -= nominal.mean(axis=0)
        focal_length = focal_px / float(observations.sizes.max(axis=1).mean()) if focal_px else None
        try:
            fit = fit_scene(
                observations, nominal, focal_length, create_progress_subrange(progress, 0.55, 0.8)
            )
            progress("Finding the depth order", 0.8)
            fit, log_odds = resolve_depth_order(fit, nominal * (handedness or 1), handedness is not None)
            covariance = NormalEquations(fit.problem, fit.model).compute_covariance()
        except np.linalg.LinAlgError as error:
            raise diagnostics.create_error("the adjustment diverged; record another scene") from error
        diagnostics.require_determined_positions(names, fit.model, covariance)
        diagnostics.require_forward_array(names, fit.model)
        progress("Matching colour", 0.9)
        rig, disparity_range = fit.build_rig(baseline_mm)
        rig, notes = match_color(rig, fit.observations, disparity_range, transfer)
    if log_odds < MIN_LOG_ODDS:
        notes.append(
            "The scene shows only weakly which side is near, so depth may be inverted; --handedness states "
            "the directions of the camera order."
        )
    signs = np.where(np.sum(rig.positions_mm[:, :2] * nominal, axis=0) < 0, -1, 1)
    assumed_positions = fit.model.positions[:, :2] if specified_names is None else nominal * signs
    quality = _measure_quality(fit, rig, assumed_positions, notes)
    progress("Matching colour", 1.0)
    rig = validate_rig(replace(rig, scene_quality=quality))
    return SceneSolution(rig, quality, (int(signs[0]), int(signs[1])), fit.rejected_frames)


def _measure_quality(
    fit: SceneFit, rig: Rig, assumed_positions: Floats, notes: Sequence[str]
) -> SceneQuality:
    """`assumed_positions` are those that a reconstruction without the rig would use."""
    tracks, sizes = fit.observations.tracks, fit.observations.sizes
    rectified = np.stack([rig.rectify_points(name, tracks[:, k]) for k, name in enumerate(rig.names)], axis=1)
    error_px = compute_rectified_error(rectified, rig.positions_mm[:, :2])
    notes = [*notes, *rig.check_overlap()]
    if error_px > MAX_ERROR_PX * np.median(fit.observations.reductions):
        notes.append(
            "The cameras are too far from one plane to rectify at every depth, so edges may double away from "
            "the median depth."
        )
    if fit.moving_fraction > MAX_MOVING_FRACTION:
        notes.append(
            f"{fit.moving_fraction:.0%} of the features move in groups that no depth explains, and were left "
            "out: a repeating pattern, or an object that moved between unsynchronised exposures."
        )
    if fit.rejected_frames:
        notes.append(
            f"The rig does not fit {len(fit.rejected_frames)} of the sampled frames: the scene moved "
            "between unsynchronised exposures, or a camera moved."
        )
    if rig.has_metric_scale:
        notes.append(
            "A scene gives the focal length and the cameras' convergence only roughly, so distances from the "
            "array may be off by a factor of two; a board measures them."
        )
    else:
        notes.append("The rig has no metric scale; `calibrate --from-scene --baseline` gives it one.")
    return SceneQuality(
        frame_count=len(fit.observations.frames),
        feature_count=len(tracks),
        error_before_px=compute_rectified_error(tracks - (sizes - 1) / 2, assumed_positions),
        error_after_px=error_px,
        inlier_fraction=fit.inlier_fraction,
        notes=tuple(notes),
    )
