"""Calibration diagnostics: errors for an invalid solve, and warnings for a poor one."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from calibration.coverage import MIN_SHARED_FRAMES, Coverage
from calibration.geometry import Floats
from calibration.observations import Observations
from calibration.rig import CameraQuality, Rig
from common.errors import PlenorigError

MIN_FRAME_COUNT = 3
MIN_TILT_SPREAD_DEG = 4.0
POOR_ERROR_PX, DIVERGED_SIGMA_PX = 0.5, 8.0
POOR_FOCAL, UNKNOWN_FOCAL = 0.005, 0.25
"""95% intervals, as a fraction of the focal length."""
POOR_AREA = 0.3
POOR_OUTLIER_RATE = 0.15
MAX_PLANE_OFFSET = 0.05
"""As a fraction of the array's width."""
MAX_HINT_COUNT = 4


def validate_observations(observations: Observations, coverage: Coverage) -> None:
    """Raise `PlenorigError` if `observations` cannot determine a rig."""
    counts = {name: len(views) for name, views in observations.views.items()}
    context = "".join(f" {note}" for note in observations.notes[:MAX_HINT_COUNT])
    if not any(counts.values()):
        units = {"chessboard": "inner corners", "charuco": "squares", "circles": "circles"}
        raise PlenorigError(
            f"the board {observations.board} was not found in any picture; its size must count "
            f"{units[observations.board.kind]}, columns first, and it must be sharp and well exposed"
        )
    if sparse := [f"{name} in {count}" for name, count in counts.items() if count < MIN_FRAME_COUNT]:
        raise PlenorigError(
            f"each camera must see the board in at least {MIN_FRAME_COUNT} frames, but camera "
            f"{', camera '.join(sparse)}.{context}"
        )
    corners = {
        name: {view.pixels.tobytes() for view in views.values()} for name, views in observations.views.items()
    }
    for first, second in combinations(corners, 2):
        if len(corners[first] & corners[second]) >= MIN_FRAME_COUNT:
            raise PlenorigError(f"cameras {first} and {second} have the very same images; one is a copy")
    if len(groups := coverage.find_groups()) > 1:
        raise PlenorigError(
            f"camera {', '.join(groups[-1])} never sees the board in the same frame as camera "
            f"{', '.join(groups[0])}; show it to both at once.{context}"
        )


def check_synchronization(
    names: Sequence[str], single_px: Floats, joint_px: Floats, offset_hint: str
) -> list[str]:
    """Compare single-camera and joint noise: warn if it grows, and raise if it grows tenfold."""
    if not (joint_px > np.maximum(4 * single_px, 0.5)).any():
        return []
    camera = int(np.argmax(joint_px / single_px))
    message = (
        f"camera {names[camera]} fits the board to {np.sqrt(2) * single_px[camera]:.2f} px alone but to "
        f"{np.sqrt(2) * joint_px[camera]:.1f} px with the others, so their frames do not show "
        f"the same instant{offset_hint or ', or a camera moved'}"
    )
    if joint_px[camera] > max(10 * single_px[camera], 1.5):
        raise PlenorigError(message)
    return [f"C{message[1:]}."]


def validate_convergence(names: Sequence[str], joint_px: Floats) -> None:
    if not (joint_px < DIVERGED_SIGMA_PX).all():
        camera = int(np.argmax(np.nan_to_num(joint_px, nan=np.inf)))
        raise PlenorigError(
            f"the solve diverged: camera {names[camera]} has a reprojection error of "
            f"{np.sqrt(2) * joint_px[camera]:.0f} px; check the board's description, and that no "
            "lens was refocused or zoomed"
        )


def find_problems(rig: Rig, cameras: Mapping[str, CameraQuality], coverage: Coverage) -> list[str]:
    """Return the reasons why the rig is poor, if any. Raise if the poses do not determine the lenses."""
    hints = (
        " ".join(coverage.list_missing_poses()[:MAX_HINT_COUNT])
        or "Add steeply tilted poses, close to the cameras."
    )
    uncertainty = {
        name: q.focal_interval_px / rig.get_camera(name).lens.mean_focal_px for name, q in cameras.items()
    }
    weakest, problems = max(uncertainty, key=lambda name: uncertainty[name]), []
    if max(camera.tilt_spread_deg for camera in coverage.cameras.values()) < MIN_TILT_SPREAD_DEG:
        raise PlenorigError(f"the board's angle never changes, so the lenses are unknown. {hints}")
    if not uncertainty[weakest] < UNKNOWN_FOCAL:
        raise PlenorigError(f"the poses leave the focal length of camera {weakest} unknown. {hints}")
    if uncertainty[weakest] > POOR_FOCAL:
        problems.append(f"The focal length of camera {weakest} is known only to ±{uncertainty[weakest]:.1%}.")
    areas = {name: camera.area for name, camera in coverage.cameras.items()}
    if uncovered := [f"{name} ({area:.0%})" for name, area in areas.items() if area < POOR_AREA]:
        problems.append(f"The board covered too little of the image of camera {', '.join(uncovered)}.")
    if len(groups := coverage.find_groups(MIN_SHARED_FRAMES)) > 1:
        names = ", ".join(groups[-1])
        problems.append(f"Camera {names} shares fewer than {MIN_SHARED_FRAMES} frames with any other.")
    if problems:
        problems.append(hints)
    errors = {name: quality.held_out_px for name, quality in cameras.items()}
    if inaccurate := [f"{name} ({error:.2f} px)" for name, error in errors.items() if error > POOR_ERROR_PX]:
        problems.append(
            f"The held-out error is poor for camera {', '.join(inaccurate)}; a good calibration stays "
            f"well under {POOR_ERROR_PX:g} px. Use a flat, accurately printed board, sharp and still."
        )
    if noisy := [name for name, q in cameras.items() if q.rejected > POOR_OUTLIER_RATE * q.corners]:
        names = ", ".join(noisy)
        problems.append(f"Over {POOR_OUTLIER_RATE:.0%} of the corners of camera {names} were rejected.")
    return problems


def describe_mounting(rig: Rig) -> list[str]:
    """Return notes on cameras with an unusual orientation, position or name."""
    notes, positions = [], rig.positions_mm
    width = float(np.ptp(positions[:, :2], axis=0).max())
    for camera in rig.cameras:
        roll = abs(np.degrees(np.arctan2(camera.rotation[0, 1], camera.rotation[0, 0])))
        if camera.lens.mirrored:
            notes.append(f"Camera {camera.name} gives mirrored images; rectification flips them back.")
        elif roll > 45:
            orientation = "upside down" if roll > 135 else "on its side"
            notes.append(f"Camera {camera.name} is {orientation}; rectification rotates its images upright.")
        if abs(z := camera.position_mm[2]) > max(MAX_PLANE_OFFSET * width, 1e-6):
            notes.append(
                f"Camera {camera.name} is {abs(z):.1f} mm {'ahead of' if z > 0 else 'behind'} "
                "the array's plane, so its view is exact only at the convergence distance."
            )
    for axis, (first, last) in ((0, ("left", "right")), (1, ("top", "bottom"))):
        named = [[c for c in rig.cameras if word in c.name.lower()] for word in (first, last)]
        if all(named) and named[0][0].position_mm[axis] - named[1][0].position_mm[axis] > 0.1 * width:
            notes.append(
                f"Camera {named[0][0].name} lies to the {last} of camera {named[1][0].name}, "
                "contrary to their names; the solved positions are used."
            )
    return [*notes, *rig.check_overlap()]
