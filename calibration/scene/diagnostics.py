"""Checks that the scene determines the rig. Each failure names its cause."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from calibration.geometry import Floats, Indices, Mask
from calibration.scene.model import POSITION, SceneModel
from common.errors import PlenorigError

MIN_FEATURE_COUNT = 25
MIN_INLIER_FRACTION = 0.7
MAX_MOVING_RATIO = 0.4
"""Of moving to off-surface features. On generated scenes, wrong fits occur from about 0.7."""
MIN_OFF_SURFACE_COUNT = 15
MAX_POSITION_SIGMA = 0.15
"""Relative to the distance from a camera to its nearest neighbour."""
MIN_SEPARATION = 0.05
"""Relative to the mean distance between adjacent cameras."""
MAX_TILT_DEG = 35.0


def _join_names(names: Sequence[str], selected: Mask) -> str:
    return ", ".join(name for name, is_selected in zip(names, selected, strict=True) if is_selected)


def create_error(reason: str) -> PlenorigError:
    """`reason` ends with a suggested fix, to which the board is the alternative."""
    return PlenorigError(f"cannot solve the array from the scene: {reason}, or calibrate with --board")


def require_texture(names: Sequence[str], corner_counts: Indices) -> None:
    if (blank := corner_counts < MIN_FEATURE_COUNT).any():
        raise create_error(
            f"the images of camera {_join_names(names, blank)} are blank or lack texture (fewer than "
            f"{MIN_FEATURE_COUNT} features); record a textured scene"
        )


def find_linked_cameras(tracks: Floats) -> Mask:
    """Return the largest group of cameras that shared features connect."""
    visible = np.isfinite(tracks[..., 0])
    labels = connected_components(visible.T.astype(float) @ visible >= MIN_FEATURE_COUNT, directed=False)[1]
    return np.asarray(labels == np.bincount(labels).argmax())


def require_overlap(names: Sequence[str], tracks: Floats) -> None:
    if not (linked := find_linked_cameras(tracks)).all():
        raise create_error(
            f"camera {_join_names(names, ~linked)} shares fewer than {MIN_FEATURE_COUNT} features with "
            f"camera {_join_names(names, linked)}; the views must overlap and show the same instant of a "
            f"scene that is not purely repetitive"
        )


def require_rigid_geometry(names: Sequence[str], visible: Mask, inliers: Mask) -> None:
    """Raise unless most of each camera's observations, in (C, T) masks, fit the solved rig."""
    fractions = inliers.sum(axis=1) / visible.sum(axis=1)
    if (failed := fractions < MIN_INLIER_FRACTION).any():
        raise create_error(
            f"only {fractions.min():.0%} of the features of camera {_join_names(names, failed)} fit one "
            "rigid array, so the scene moved between unsynchronised exposures, or the cameras moved between "
            f"frames; record a still scene, synchronise the cameras"
        )


def require_consistent_frames(rejected_frames: Sequence[int], frame_count: int) -> None:
    if 2 * len(rejected_frames) >= frame_count:
        raise create_error(
            f"{len(rejected_frames)} of {frame_count} frames do not fit the rig of the others, so the "
            "cameras moved between frames or are unsynchronised; select frames of one mounting"
        )


def require_parallax(off_surface_count: int, track_count: int) -> None:
    """Raise if one smooth surface holds the features: rotations and lenses then mimic any positions."""
    if off_surface_count < max(MIN_OFF_SURFACE_COUNT, 0.02 * track_count):
        raise create_error(
            "the features show almost no parallax, so the scene is one plane, it is too distant, or the "
            "cameras share one viewpoint; record objects at several distances"
        )


def require_still_scene(off_surface_count: int, moving_count: int) -> None:
    """Raise unless most parallax fits the rig. One moving object before a wall always fits some rig."""
    if moving_count >= MIN_FEATURE_COUNT and moving_count > MAX_MOVING_RATIO * off_surface_count:
        raise create_error(
            f"{moving_count} features move in groups that no depth explains, and {off_surface_count} show "
            "parallax, so the scene moved between unsynchronised exposures or is a repeating pattern; record "
            "a still and varied scene, synchronise the cameras"
        )


def require_determined_positions(names: Sequence[str], model: SceneModel, covariance: Floats) -> None:
    positions = model.positions[:, :2]
    distances = KDTree(positions).query(positions, 2)[0][:, 1]
    if (coincident := distances < MIN_SEPARATION * distances.max()).any():
        raise create_error(
            f"cameras {_join_names(names, coincident)} show no parallax between them; leave one out"
        )
    # Translation and scale of the whole array are gauge freedoms, so they are projected out.
    indices = np.arange(model.cameras.size).reshape(model.cameras.shape)[:, POSITION][:, :2].ravel()
    gauge = np.column_stack([np.tile(np.eye(2), (len(names), 1)), positions.ravel()])
    gauge = np.column_stack([gauge, (positions[:, ::-1] * [-1, 1]).ravel()])
    projector = np.eye(len(indices)) - gauge @ np.linalg.pinv(gauge)
    variances = (
        np.diag(projector @ covariance[np.ix_(indices, indices)] @ projector).reshape(-1, 2).sum(axis=1)
    )
    if (uncertain := variances > (MAX_POSITION_SIGMA * distances) ** 2).any():
        raise create_error(
            f"the parallax does not determine the position of camera {_join_names(names, uncertain)}; "
            f"record objects at several distances that adjacent cameras all see"
        )


def require_forward_array(names: Sequence[str], model: SceneModel) -> None:
    tilts_deg = np.degrees(np.arccos(model.compute_rotations()[:, 2, 2].clip(-1, 1)))
    if (tilted := tilts_deg > MAX_TILT_DEG).any():
        raise create_error(
            f"camera {_join_names(names, tilted)} points over {MAX_TILT_DEG:.0f}° away from the normal of "
            "the array; mount the cameras side by side"
        )
