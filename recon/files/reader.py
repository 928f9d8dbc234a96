"""The one way in: choose a reader by what the path holds, then apply the user's hints."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from common.errors import PlenorigError
from common.images import IMAGE_SUFFIXES
from common.progress import Progress, ignore_progress
from common.video import is_video
from recon.field import Grid, LightField
from recon.files.adjustments import apply_layout_hints, apply_overrides
from recon.files.file_source import create_directory_source, is_image_name, list_directory, open_archive
from recon.files.hci import PARAMETERS
from recon.files.hints import NO_HINTS, Hints, LoadResult
from recon.files.image_series import read_image_series
from recon.files.limits import check_grid
from recon.files.names import pick_frame
from recon.files.native import INDEX
from recon.files.sequences import SEQUENCE, get_frame_directory, list_finished_frames, read_sequence_index
from recon.files.tables import TABLE_SUFFIXES, read_table

ARRAY_SUFFIXES = (".npy", ".mat", ".h5", ".hdf5")


def load(
    path: str | PathLike[str],
    grid: Grid | None = None,
    hints: Hints = NO_HINTS,
    progress: Progress = ignore_progress,
) -> LightField:
    """Open a light field in any supported format. `grid` places it on that grid; `read` also says how."""
    return read(path, grid, hints, progress).field


def read(
    path: str | PathLike[str],
    grid: Grid | None = None,
    hints: Hints = NO_HINTS,
    progress: Progress = ignore_progress,
) -> LoadResult:
    path = Path(path)
    validate_request(path, grid, hints)
    if hints.raw or hints.from_scene or _needs_application(path):
        raise PlenorigError(
            f"{path} needs raw development or rectification; open it with app.workflows.source.open_source"
        )
    load_result = apply_layout_hints(read_stored(path, grid, hints, progress), path, grid, hints)
    return load_result.changed(apply_overrides(load_result.field, hints))


def validate_request(path: Path, grid: Grid | None, hints: Hints) -> None:
    """Raise `PlenorigError` if `path` is missing or a requested grid exceeds the limits."""
    for requested_grid in filter(None, (grid, hints.views, hints.central)):
        check_grid(requested_grid)
    if not path.exists():
        raise PlenorigError(f"{path} does not exist")


def _needs_application(path: Path) -> bool:
    """Whether `path` is a take, an MPO file, or holds a directory or a video for each camera."""
    if not path.is_dir():
        return path.suffix.lower() == ".mpo"
    files, subdirectories = list_directory(path)
    if SEQUENCE in files or any(
        is_image_name(name) or name.lower().endswith(TABLE_SUFFIXES) for name in files
    ):
        return False
    return bool(subdirectories) or any(is_video(Path(name)) for name in files)


def read_directory(directory: Path, grid: Grid | None, hints: Hints, progress: Progress) -> LoadResult:
    file_source = create_directory_source(directory)
    return replace(read_image_series(file_source, grid, hints, progress), files=frozenset(file_source.opened))


def _read_sequence(path: Path, grid: Grid | None, hints: Hints, progress: Progress) -> LoadResult:
    read_sequence_index(path)
    frames, notes = list_finished_frames(path), list[str]()
    if not frames:
        raise PlenorigError(f"{path} is a sequence with no finished frame yet")
    frame = pick_frame(path, frames, hints.frame, notes)
    load_result = read_directory(get_frame_directory(path, frame), grid, hints, progress)
    return replace(load_result, kind="Plenorig sequence", notes=tuple(notes), frames=tuple(frames))


def read_stored(path: Path, grid: Grid | None, hints: Hints, progress: Progress) -> LoadResult:
    """Read the views as the files have them, before `apply_layout_hints` and `apply_overrides`."""
    load_result = _read_any(path, grid, hints, progress)
    if hints.frame and not load_result.frames:
        raise PlenorigError(f"{path} holds one instant, so it has no frame {hints.frame}")
    return load_result


def _read_any(path: Path, grid: Grid | None, hints: Hints, progress: Progress) -> LoadResult:
    """Readers of rarer formats are imported as they are needed, to keep the common case quick to start."""
    suffix = path.suffix.lower()
    if path.name.lower() in (INDEX, PARAMETERS, SEQUENCE):
        path = path.parent
    if path.is_dir():
        return (_read_sequence if (path / SEQUENCE).is_file() else read_directory)(
            path, grid, hints, progress
        )
    if suffix == ".zip":
        return read_image_series(open_archive(path), grid, hints, progress)
    if suffix in TABLE_SUFFIXES:
        file_source = create_directory_source(path.parent)
        return replace(
            read_table(file_source, path.name, grid, progress), files=frozenset(file_source.opened)
        )
    if suffix in IMAGE_SUFFIXES:
        from recon.files.mosaics import read_sheet

        return read_sheet(path, hints)
    if suffix in ARRAY_SUFFIXES:
        from recon.files.arrays import read_array

        return read_array(path, grid, hints)
    if is_video(path):
        from recon.files.video import read_sweep

        return read_sweep(path, grid, hints, progress)
    raise PlenorigError(
        f"{path} is not a light field: give a folder of views, a picture, a video, "
        "or a .zip, .csv, .mat, .h5 or .npy file"
    )
