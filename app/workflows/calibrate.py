"""Calibrating from stored images or a live array, and saving the result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

from platformdirs import user_cache_path

import calibration
import drivers
from app.workflows.calibration_inputs import MAX_FRAME_COUNT, open_calibration_images, select_board_images
from app.workflows.image_sources.base import ImageSource, develop_image
from app.workflows.image_sources.discovery import open_image_source
from app.workflows.image_sources.take import get_readouts
from app.workflows.source_geometry import find_nominal_layout
from app.workflows.source_rig import solve_scene_rig
from calibration import Guide, Observations, Readout, Rig, Solution
from calibration.detection import CalibrationImageSource, ImageReference, detect_boards
from common.board import BoardSpec
from common.errors import PlenorigError
from common.images import Image
from common.progress import Progress, create_progress_subrange, ignore_progress
from common.storage import validate_output_path, write_file_atomically
from recon.files import Hints, LoadResult
from recon.files.hints import NO_HINTS

VIRTUAL_BOARD = BoardSpec.parse("chessboard:13x10:25mm")
VIRTUAL_POSES = 15
MAX_FLAT_FRAMES = 8


def observe_files(
    paths: Sequence[Path],
    board: BoardSpec,
    *,
    linear: bool = False,
    most_frames: int = MAX_FRAME_COUNT,
    hints: Hints = NO_HINTS,
    progress: Progress = ignore_progress,
) -> Observations:
    """Find the board in footage of any kind, or in one video for each camera. Results are cached."""
    images = open_calibration_images(paths, hints, create_progress_subrange(progress, 0, 0.2))
    return observe_images(images, board, linear=linear, max_frame_count=most_frames, progress=progress)


def observe_images(
    images: ImageSource,
    board: BoardSpec,
    *,
    linear: bool = False,
    max_frame_count: int = MAX_FRAME_COUNT,
    progress: Progress = ignore_progress,
) -> Observations:
    """`observe_files` for footage that is open already."""
    footage = select_board_images(images, max_frame_count)
    cache = user_cache_path("plenorig") / "detections"
    linear = linear and not images.is_raw  # Raw frames are developed to sRGB.
    return detect_boards(
        footage, board, linear=linear, cache=cache, progress=create_progress_subrange(progress, 0.2, 1)
    )


def observe_array(
    array: drivers.CameraArray,
    board: BoardSpec,
    *,
    stop: Event | None = None,
    progress: Progress = ignore_progress,
) -> Observations:
    """Collect poses until none is missing or `stop` is set. Each progress step is a hint for the next pose.

    The virtual array holds up its own board, and shows its scene again afterwards.
    """
    stop = stop or Event()
    if isinstance(array, drivers.VirtualArray):
        return _observe_virtual(array, board, stop, progress)
    guide = Guide(board, get_readouts(array))
    with array.streaming():
        while guide.coverage.list_missing_poses() and not array.finished and not stop.is_set():
            frames = array.latest()
            detections = guide.detect_board(drivers.develop_set(frames)) if frames else {}
            advice = guide.evaluate_pose(detections)
            if advice.keep:
                guide.add_detections(detections)
            progress(advice.hint if frames else "Waiting for the cameras.", guide.coverage.completeness)
    return guide.observations


def _observe_virtual(
    array: drivers.VirtualArray, board: BoardSpec, stop: Event, progress: Progress
) -> Observations:
    def shots() -> Iterator[ImageReference]:
        for number, pose in enumerate(array.board_poses(board, VIRTUAL_POSES)):
            array.show_board(board, pose)
            for name, frame in array.still().frames.items():
                yield ImageReference(name, number, partial(drivers.develop, frame))
            if stop.is_set():
                return

    try:
        footage = CalibrationImageSource(
            array.names, shots(), VIRTUAL_POSES * len(array.names), get_readouts(array)
        )
        return detect_boards(footage, board, progress=progress)
    finally:
        array.show_scene()


def calibrate_array(
    array: drivers.CameraArray,
    board: BoardSpec = VIRTUAL_BOARD,
    *,
    stop: Event | None = None,
    progress: Progress = ignore_progress,
) -> Solution:
    """`observe_array`, then `calibration.solve` with its defaults."""
    observations = observe_array(array, board, stop=stop, progress=create_progress_subrange(progress, 0, 0.7))
    return calibration.solve(observations, progress=create_progress_subrange(progress, 0.7, 1))


def _attach_readouts(solution: "calibration.SceneSolution", readouts: Mapping[str, Readout]) -> Rig:
    cameras = [replace(camera, readout=readouts.get(camera.name)) for camera in solution.rig.cameras]
    return solution.rig.replace_cameras(cameras)


def calibrate_from_scene(
    images: ImageSource,
    *,
    baseline_mm: float | None = None,
    focal_px: float | None = None,
    is_dropped: Callable[[int], bool] = lambda frame: False,
    progress: Progress = ignore_progress,
) -> Rig:
    """Solve a rig from ordinary footage. It has metric scale only with `baseline_mm`."""
    if len(images.camera_names) < 2:
        raise PlenorigError(
            f"{images.path} holds one camera, and --from-scene needs at least two; "
            "if each frame holds several, pass --views ROWSxCOLS"
        )
    layout = find_nominal_layout(images, images.default_frame, None)
    solution = solve_scene_rig(
        images,
        images.default_frame,
        layout if isinstance(layout, LoadResult) else None,
        baseline_mm=baseline_mm,
        focal_px=focal_px,
        excluded_frames=frozenset(filter(is_dropped, images.usable_frames)),
        progress=progress,
    )
    return _attach_readouts(solution, images.readouts)


def calibrate_array_from_scene(
    array: drivers.CameraArray,
    *,
    baseline_mm: float | None = None,
    focal_px: float | None = None,
    progress: Progress = ignore_progress,
) -> Rig:
    """`calibrate_from_scene` on one still from a live array."""
    positions = {camera.name: camera.position for camera in array.cameras if camera.position}
    solution = calibration.solve_from_scene(
        [drivers.develop_set(array.still())],
        positions if len(positions) == len(array.cameras) else None,
        baseline_mm=baseline_mm,
        focal_px=focal_px,
        progress=progress,
    )
    return _attach_readouts(solution, get_readouts(array))


def match_flat_frames(rig: Rig, path: Path, *, linear: bool = False, hints: Hints = NO_HINTS) -> Rig:
    """Return `rig` with its shading measured from footage of an evenly lit surface."""
    images = open_image_source([path], replace(hints, offset=None), rig=rig, require_pairing=False)
    images.require_known_format(images.default_frame)
    readouts = {name: readout for name, readout in images.readouts.items() if name in images.camera_names}
    if readouts and rig.adapt_to_readouts(readouts)[1]:
        raise PlenorigError(f"{path} was taken with other cameras, regions, binning or flips than the board")
    frames = images.select_board_frames(MAX_FLAT_FRAMES)

    def iter_flats(name: str) -> Iterator[Image]:
        for frame in frames:
            if name in images.cameras_by_frame[frame]:
                yield develop_image(images.read_raw(frame)[name])

    flats = {name: iter_flats(name) for name in images.camera_names}
    return calibration.match_flats(rig, flats, linear=linear and not images.is_raw)


def apply_flats(solution: Solution, path: Path, *, linear: bool = False, hints: Hints = NO_HINTS) -> Solution:
    """The solution with its shading measured from flat frames."""
    notes = [note for note in solution.quality.notes if not note.startswith("Brightness")]
    quality = replace(solution.quality, notes=(*notes, "Brightness is matched on flat frames."))
    rig = match_flat_frames(solution.rig, path, linear=linear, hints=hints)
    return replace(solution, rig=replace(rig, quality=quality), quality=quality)


def validate_output_paths(images: ImageSource, *output_paths: Path | None) -> None:
    """Raise `PlenorigError` if the rig or its report would replace a file of the footage."""
    for output_path in output_paths:
        if output_path and output_path.exists():
            for input_path in (images.path, *images.files):
                validate_output_path(input_path, output_path)


def save_solution(
    solution: Solution, out: Path, report: Path | None = None, *, overwrite: bool = False
) -> None:
    """Write the rig, and its HTML report if a path is given: both, or neither."""
    with ExitStack() as stack:
        if report:
            from calibration.report import render_report

            if report.resolve() == out.resolve():
                raise PlenorigError(f"the rig and its report cannot both be {out}")
            temporary_path = stack.enter_context(write_file_atomically(report, overwrite=overwrite))
            temporary_path.write_text(render_report(solution), encoding="utf-8")
        calibration.save(solution.rig, out, overwrite=overwrite)
