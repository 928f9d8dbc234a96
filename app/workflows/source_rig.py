"""The rig for an image source: a stored one, matched and checked, or one solved from the scene."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

import calibration
import drivers
from app.workflows.image_sources.base import ImageSource, LazyFrame
from app.workflows.image_sources.light_field import LightFieldSource
from app.workflows.image_sources.take import get_readouts
from calibration import Readout, RectificationError, Rig
from calibration.drift import MIN_TRACK_COUNT, track_features
from calibration.rig import validate_image_size
from common.errors import PlenorigError
from common.progress import Progress, ignore_progress
from recon.files import Hints, LoadResult
from recon.files.adjustments import CropAndScale
from recon.files.camera_names import match_camera_name

MAX_SCENE_FRAMES = 24
MAX_MEASURED_FRAMES = 5
MIN_FEATURE_RATIO = 1.1
"""How many times as many features the rig must match in another EXIF orientation for that one to be used."""


def _adapt_to_readouts(rig: Rig, readouts: Mapping[str, Readout]) -> tuple[Rig, list[str]]:
    has_readouts = all(camera.readout for camera in rig.cameras)
    rig, notes = rig.adapt_to_readouts(readouts)
    if not has_readouts and any(
        any(readout.flips) or any(readout.region[:2]) for readout in readouts.values()
    ):
        notes.append("The rig records no regions or flips, so it is taken to have been made with these.")
    return rig, notes


def _describe_quality(rig: Rig) -> list[str]:
    if rig.quality and rig.quality.verdict == "poor":
        return [" ".join(["The rig's calibration is poor.", *rig.quality.problems[:1]])]
    return []


def adapt_rig_to_array(rig: Rig, array: "drivers.CameraArray") -> tuple[Rig, list[str]]:
    """Convert `rig` to how a live array reads its cameras out. Also return notes."""
    rig, notes = _adapt_to_readouts(rig, get_readouts(array))
    return rig, [*notes, *_describe_quality(rig)]


def _match_camera_names(rig: Rig, images: ImageSource) -> dict[str, str]:
    """Return the rig's name for each selected camera."""
    matches = {name: match_camera_name(name, rig.names) for name in images.camera_names}
    is_exact = set(images.camera_names) <= set(rig.names)
    if not (is_exact or images.has_camera_names) and len(images.all_camera_names) == len(rig.names):
        return {name: rig.names[images.all_camera_names.index(name)] for name in images.camera_names}
    for name, match in matches.items():
        if match is None or (match != name and list(matches.values()).count(match) > 1):
            raise PlenorigError(
                f"the rig has no camera {name}; its cameras are {', '.join(rig.names)}. "
                f"Rename the camera, or pass --cameras=-{name} to leave it out"
            )
    return {name: match for name, match in matches.items() if match}


def select_rig_cameras(rig: Rig, images: ImageSource) -> tuple[Rig, list[str]]:
    """Return the rig of the selected cameras, under their names in `images`, with notes."""
    if readouts := images.readouts:
        # A camera that is left out need not be in the rig.
        serials = {camera.readout.serial for camera in rig.cameras if camera.readout}
        known = {
            name: readout
            for name, readout in readouts.items()
            if name in images.camera_names or (readout.serial in serials if serials else name in rig.names)
        }
        rig, notes = _adapt_to_readouts(rig, known)
        cameras = [camera for camera in rig.cameras if camera.name in images.camera_names]
    else:
        names = {rig_name: name for name, rig_name in _match_camera_names(rig, images).items()}
        cameras = [replace(camera, name=names[camera.name]) for camera in rig.cameras if camera.name in names]
        absent = [] if images.hints.cameras else [name for name in rig.names if name not in names]
        notes = [f"There is no picture from camera {name}." for name in absent]
    return rig.replace_cameras(cameras), [*notes, *_describe_quality(rig)]


def _check_drift(rig: Rig, images: ImageSource, frame: int) -> calibration.Drift:
    transfer = images.hints.transfer or "srgb"
    developed = images.read_images(frame, transfer)
    present = rig.replace_cameras([camera for camera in rig.cameras if camera.name in developed])
    for camera in present.cameras:
        height, width = developed[camera.name].shape[:2]
        validate_image_size(camera.name, (width, height), camera.lens.size)
    return calibration.check_drift(present, developed, transfer)


def match_orientations(rig: Rig, images: ImageSource, frame: int) -> None:
    """Give each camera with EXIF tags the orientation, tagged or the sensor's, in which it was calibrated."""
    if not images.tagged_orientations:
        return
    default, images.orientations = images.orientations, {}
    candidates = {}
    for name, image in images.read_pixels(frame).items():
        tags = [default.get(name, 1), 1, *sorted(images.tagged_orientations.get(name, ()))]
        # EXIF orientations 5 to 8 exchange width and height.
        shape = rig.get_camera(name).lens.size[::-1]
        fitting = [tag for tag in dict.fromkeys(tags) if image.shape[:2][:: -1 if tag > 4 else 1] == shape]
        candidates[name] = fitting or tags[:1]
    initial = default | {name: tags[0] for name, tags in candidates.items()}
    trials = [initial | {name: 1 for name, tags in candidates.items() if 1 in tags}]
    trials += [initial | {name: tag} for name, tags in candidates.items() for tag in tags[1:]]

    def count_features(orientations: dict[str, int]) -> int:
        images.orientations = orientations
        return int(np.isfinite(track_features(present, images.read_images(frame))[..., 0]).sum())

    present = rig.replace_cameras([camera for camera in rig.cameras if camera.name in candidates])
    trials = [trial for trial in trials if trial != initial] if len(candidates) > 1 else []
    best = initial
    if trials:
        counts = [count_features(trial) for trial in trials]
        if max(counts) > MIN_FEATURE_RATIO * count_features(initial) + MIN_TRACK_COUNT:
            best = trials[counts.index(max(counts))]
    images.orientations = best


def correct_drift(
    rig: Rig, images: ImageSource, frame: int, tolerance_px: float | None = None
) -> tuple[Rig, list[str]]:
    """Check `rig` against one frame, and correct turned cameras and changes of brightness.

    With `tolerance_px`, the rig is returned unchanged unless it is misaligned by more than that.
    """
    if len(images.cameras_by_frame[frame]) < 2:
        return rig, []
    drift = _check_drift(rig, images, frame)
    if tolerance_px is not None and (drift.misalignment_px or 0) <= tolerance_px:
        return rig, []
    corrected = {camera.name: camera for camera in drift.rig.cameras}
    cameras = [corrected.get(camera.name, camera) for camera in rig.cameras]
    return rig.replace_cameras(cameras), [*images.describe_frame(frame), *drift.notes]


def resize_viewport(rig: Rig, hints: Hints) -> Rig:
    """Fold `--crop` and `--scale` into the rectification, so that images are resampled once."""
    viewport = rig.viewport
    transform = CropAndScale.from_hints(hints, viewport.size)
    focal_px, principal_px = (
        viewport.focal_px * transform.scale,
        transform.transform_point(viewport.principal_px),
    )
    return replace(
        rig, viewport=replace(viewport, size=transform.size, focal_px=focal_px, principal_px=principal_px)
    )


def get_positions(layout: LoadResult, images: ImageSource) -> dict[str, tuple[float, float]]:
    """Return the (column, row) of each selected camera."""
    positions = zip(layout.camera_names, layout.field.positions.tolist(), strict=True)
    return {name: (column, row) for name, (column, row) in positions if name in images.camera_names}


def _sample_frames(images: ImageSource, frame: int, usable: Sequence[int], count: int) -> list[int]:
    """Return `frame` if it is usable, followed by up to `count` frames spread over `usable`."""
    # The frames of a light-field file may be unrelated scenes.
    count = int(frame not in usable) if isinstance(images, LightFieldSource) else count
    indices = np.linspace(0, len(usable) - 1, min(len(usable), count)).round().astype(int)
    return list(dict.fromkeys([*[frame] * (frame in usable), *(usable[index] for index in indices)]))


def measure_alignment(images: ImageSource, frame: int, layout: LoadResult) -> RectificationError:
    """Measure `frame`, or if its features do not match, as in a fade from black, a few other frames."""
    positions = get_positions(layout, images)
    for number in _sample_frames(images, frame, images.usable_frames, MAX_MEASURED_FRAMES):
        developed = {name: image for name, image in images.read_images(number).items() if name in positions}
        error = calibration.measure_rectification_error(developed, positions)
        if error.match_count or error.requires_scene_calibration:
            break
    return error


def solve_scene_rig(
    images: ImageSource,
    frame: int,
    layout: LoadResult | None,
    *,
    baseline_mm: float | None = None,
    focal_px: float | None = None,
    excluded_frames: frozenset[int] = frozenset(),
    progress: Progress = ignore_progress,
) -> "calibration.SceneSolution":
    """Solve the array on `frame` and on others spread over the source. `layout` is the nominal one."""
    usable = [number for number in images.usable_frames if number not in excluded_frames]
    if not usable:
        raise PlenorigError(f"no frame of {images.path} has images from two cameras")
    numbers = _sample_frames(images, frame, usable, MAX_SCENE_FRAMES)
    positions = get_positions(layout, images) if layout else None
    if positions and any(
        name not in positions for number in numbers for name in images.cameras_by_frame[number]
    ):
        positions = None
    transfer = images.hints.transfer or (layout.field.transfer if layout else "srgb")
    return calibration.solve_from_scene(
        [LazyFrame(images, number, transfer) for number in numbers],
        positions,
        baseline_mm=baseline_mm,
        focal_px=focal_px,
        handedness=images.hints.handedness,
        transfer=transfer,
        progress=progress,
    )
