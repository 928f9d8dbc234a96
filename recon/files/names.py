"""Which images in a directory are views, and what their names say about where each was taken."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.images import IMAGE_SUFFIXES
from recon.files.camera_names import (
    CAMERA_FIELD,
    DIGITS,
    FRAME_FIELD,
    CameraFiles,
    compile_pattern,
    find_side_positions,
    get_directory,
    get_stem,
    group_by_label,
    group_by_pattern,
    resolve_camera_name,
    select_cameras,
)
from recon.files.file_source import FileSource
from recon.files.frame_numbers import number_frames
from recon.files.hints import Hints

_NATIVE_NAME = re.compile(r"view_(\d{1,9})_(\d{1,9})", re.IGNORECASE)
_WELL_KNOWN = re.compile(rf"{_NATIVE_NAME.pattern}|input_Cam\d+", re.IGNORECASE)
_MEASURED_NAME = re.compile(r"(.*?)(\d{1,9})_(\d{1,9})_([-+]?\d+\.\d+)_([-+]?\d+\.\d+)((?:_\d*)*)")
_NUMBER = re.compile(r"(?:(?<![^_])[-+])?[0-9]{1,18}")
"""A dash is a minus sign only at the start or after an underscore."""
_COLUMN_FIRST = re.compile(r"(col(umn)?|(?<![a-z])[cx])[ _.-]?#.*(row|(?<![a-z])[ry])[ _.-]?#")
FRAME_DIGITS = 4
"""A number padded this wide, before a shorter one, counts frames and not rows."""


@dataclass(frozen=True)
class Series:
    """Images whose names differ only in their numbers, in natural order."""

    names: list[str]
    numbers: NDArray[np.int64]
    """(names, 1) for a running index, or (names, 2) for column and row."""
    own: bool = False
    """Whether the names are `view_RR_CC`."""
    coordinates: NDArray[np.float64] | None = None
    """(names, 2): the camera's measured place, where the names carry it."""
    camera_names: tuple[str, ...] = ()
    has_stated_sides: bool = False
    """Whether `numbers` come from words such as left and right, which also give the handedness."""


@dataclass(frozen=True)
class SeriesIndex:
    """The files of every camera and frame, parsed once."""

    cameras: Series
    """One entry for each camera, with the name of its first file."""
    files: dict[int, dict[str, str]]
    """By frame number, then by camera name; both in order. A frame may lack cameras."""
    is_sequence: bool = False
    """Whether the names count frames."""
    is_labelled: bool = False
    """Whether the names identify cameras, and not cells of a grid."""
    notes: tuple[str, ...] = ()

    def select_series(self, frame: int, camera_names: Collection[str] | None = None) -> Series:
        """Return the views of one frame, from `camera_names` if given."""
        files, cameras = self.files[frame], self.cameras
        indices = [
            index
            for index, name in enumerate(cameras.camera_names)
            if name in files and (camera_names is None or name in camera_names)
        ]
        return replace(
            cameras,
            names=[files[cameras.camera_names[index]] for index in indices],
            numbers=cameras.numbers[indices],
            coordinates=None if cameras.coordinates is None else cameras.coordinates[indices],
            camera_names=tuple(cameras.camera_names[index] for index in indices),
        )


def number_cameras(camera_names: Sequence[str]) -> Series:
    """Number cameras by the sides, cells or consecutive numbers in their names, or else in order."""
    if sides := find_side_positions(camera_names):
        numbers = np.array(list(sides.values()), np.int64)
    else:
        digits = [DIGITS.findall(name) for name in camera_names]
        numbers = np.array(digits if len(set(map(len, digits))) == 1 else [[]] * len(digits), np.int64)
        numbers = numbers[:, np.ptp(numbers, axis=0) > 0]
        if not _COLUMN_FIRST.search(_create_template(camera_names[0])):
            numbers = numbers[:, ::-1]
        is_distinct = numbers.shape[1] in (1, 2) and len(np.unique(numbers, axis=0)) == len(numbers)
        is_ordered = numbers.shape[1] != 1 or (np.diff(numbers[:, 0]) > 0).all()
        if not (is_distinct and is_ordered and np.ptp(numbers, axis=0).max() < 2 * len(numbers)):
            numbers = np.arange(len(camera_names))[:, None]
    return Series(list(camera_names), numbers, camera_names=tuple(camera_names), has_stated_sides=bool(sides))


def index_cameras(
    files: CameraFiles, hints: Hints, notes: Sequence[str] = (), *, require_pairing: bool = True
) -> SeriesIndex:
    """Index files that are grouped by camera already. See `number_frames` for `require_pairing`."""
    offsets = {resolve_camera_name(name, files, "--offset"): n for name, n in (hints.offset or {}).items()}
    selected = {name: files[name] for name in select_cameras(files, hints.cameras)}
    numbered, numbering_notes = number_frames(
        selected, hints.pattern, offsets, require_pairing=require_pairing
    )
    by_frame: dict[int, dict[str, str]] = defaultdict(dict)
    for camera, camera_files in numbered.items():
        for frame, name in camera_files.items():
            by_frame[frame][camera] = name
    frames = {frame: by_frame[frame] for frame in sorted(by_frame) if frame >= 0}
    if not frames:
        raise PlenorigError("--offset leaves no frame with a number from 0")
    return SeriesIndex(number_cameras(list(files)), frames, True, True, (*notes, *numbering_notes))


def _create_template(name: str) -> str:
    """The name with `#` for each number."""
    surveyed = _MEASURED_NAME.fullmatch(stem := get_stem(name) or name)
    template = _NUMBER.sub("#", f"{surveyed[1]}#_#_#" if surveyed else stem).casefold()
    return f"{get_directory(name)}/{template}".removeprefix("/")


def _pick_family(file_source: FileSource, pictures: list[str]) -> tuple[list[str], list[str]]:
    """The views' names, and those of the other images."""
    families = defaultdict(list)
    for name in pictures:
        families[_create_template(name)].append(name)
    ranked = sorted(families.values(), key=len, reverse=True)
    ranked = [names for names in ranked if _WELL_KNOWN.fullmatch(PurePosixPath(names[0]).stem)] or ranked
    if len(ranked) > 1 and len(ranked[0]) == 1:
        raise PlenorigError(
            f"the names in {file_source.path}, such as {ranked[0][0]} and {ranked[1][0]}, "
            "do not say where the "
            "views were taken; list them in a CSV file with the columns file, row and column, or pass "
            "--pattern '{camera}'"
        )
    if sum(len(names) for names in ranked[1:] if len(names) > 1) > len(ranked[0]) / 2:
        example = re.sub("#.*", "*", _create_template(ranked[0][0]))
        raise PlenorigError(
            f"{file_source.path} holds several series, such as {ranked[0][0]} and {ranked[1][0]}; "
            f"choose one with --pattern, as in --pattern '{example}', or if each is a camera's, pass a "
            "--pattern such as '{camera}_{frame}'"
        )
    return ranked[0], sorted(set(pictures) - set(ranked[0]))


def list_images(
    file_source: FileSource, pattern: str | None, suffixes: Collection[str] = IMAGE_SUFFIXES
) -> list[str]:
    """Return the image files that match `pattern`; raise `PlenorigError` if there are none."""
    if pattern and CAMERA_FIELD in pattern:
        candidates = list(filter(compile_pattern(pattern).search, file_source.names))
    else:
        candidates = file_source.find(pattern.replace(FRAME_FIELD, "*")) if pattern else file_source.names
    if not (names := [name for name in candidates if f".{name.rpartition('.')[2].lower()}" in suffixes]):
        raise PlenorigError(
            f"{file_source.path} holds no pictures" + (f" that match {pattern}" if pattern else "")
        )
    return names


def _describe_ignored(names: Collection[str]) -> list[str]:
    return [f"ignored {len(names)} picture(s) named unlike the views, such as {min(names)}"] if names else []


def index_series(
    file_source: FileSource, names: list[str], hints: Hints, *, expects_cameras: bool = False
) -> SeriesIndex:
    """Parse the names of one directory's images. See `group_by_label` for `expects_cameras`."""
    if hints.pattern and CAMERA_FIELD in hints.pattern:
        files = group_by_pattern(names, hints.pattern)
    elif not expects_cameras and any(_NATIVE_NAME.fullmatch(get_stem(name)) for name in names):
        files = {}
    else:
        files = group_by_label(names, expects_cameras=expects_cameras)
    if files:
        return index_cameras(files, hints, _describe_ignored(set(names).difference(*files.values())))
    names, others = _pick_family(file_source, names)
    return replace(_index_numbers(file_source, names), notes=tuple(_describe_ignored(others)))


def _index_numbers(file_source: FileSource, names: list[str]) -> SeriesIndex:
    stems = [get_stem(name) for name in names]
    own, coordinates = bool(_NATIVE_NAME.fullmatch(stems[0])), None
    surveyed = [match for stem in stems if (match := _MEASURED_NAME.fullmatch(stem))]
    if len(surveyed) == len(stems):
        digits = [[*_NUMBER.findall(match[1]), match[2], match[3]] for match in surveyed]
        coordinates = np.array([(float(match[5]), float(match[4])) for match in surveyed])
    else:
        digits = [_NUMBER.findall(stem) or ["0"] for stem in stems]
    if len({len(row) for row in digits}) > 1:
        raise PlenorigError(
            f"the names in {file_source.path} follow no one scheme; choose some with --pattern"
        )
    numbers = np.array(digits, dtype=np.int64)
    counting: list[int] = np.flatnonzero(np.ptp(numbers, axis=0)).tolist()
    if own or coordinates is not None:
        counting = sorted({*counting, numbers.shape[1] - 2, numbers.shape[1] - 1})
    widths = [min(len(row[column]) for row in digits) for column in counting]
    if len(counting) > 3:
        raise PlenorigError(
            f"too many numbers vary in names like {file_source.label(names[0])}; pass --pattern"
        )

    is_sequence = len(counting) == 3 or (
        len(counting) == 2 and not own and widths[0] >= FRAME_DIGITS > widths[1]
    )
    frames = numbers[:, counting.pop(0)].tolist() if is_sequence else [0] * len(names)
    numbers = numbers[:, counting or [0]]
    if not _COLUMN_FIRST.search(PurePosixPath(_create_template(names[0])).name):
        numbers = numbers[:, ::-1]
    files: dict[int, dict[str, str]] = {frame: {} for frame in sorted(set(frames))}
    cameras: dict[tuple[int, ...], tuple[str, int]] = {}
    for index in np.lexsort(numbers.T).tolist():
        label = "_".join(digits[index][column] for column in counting) if is_sequence else stems[index]
        camera, _ = cameras.setdefault(tuple(numbers[index].tolist()), (label, index))
        if (first := files[frames[index]].setdefault(camera, names[index])) != names[index]:
            raise PlenorigError(
                f"{file_source.label(first)} and {names[index]} name the same view; choose with --pattern"
            )
    indices = [index for _, index in cameras.values()]
    series = Series(
        [names[index] for index in indices],
        numbers[indices],
        own,
        None if coordinates is None else coordinates[indices],
        tuple(camera for camera, _ in cameras.values()),
    )
    return SeriesIndex(series, files, is_sequence)


def pick_frame(source: object, frames: Sequence[int], frame: int | None, notes: list[str]) -> int:
    """The frame asked for, or else the first, with a note that there are more."""
    held = f"{frames[0]} to {frames[-1]}"
    if frame is None:
        notes += [f"read frame {frames[0]} of {held}; --frame chooses another"] * (len(frames) > 1)
        return frames[0]
    if frame not in frames:
        raise PlenorigError(f"{source} has no frame {frame}; its {len(frames)} frame(s) run from {held}")
    return frame
