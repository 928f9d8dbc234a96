"""Which files of different cameras show the same instant. They are never paired by position in a list."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import lazy_loader

from common.errors import PlenorigError
from recon.files.camera_names import CAMERA_FIELD, DIGITS, FRAME_FIELD, CameraFiles, compile_pattern, get_stem

natsort = lazy_loader.load("natsort")

type NumberedFiles = dict[str, dict[int, str]]
"""File names by camera name, then by frame number."""

MIN_SERIAL_DIGITS = 6


def _remove_camera_name(camera: str, names: Sequence[str]) -> dict[str, str]:
    """Return each file's stem without the camera's name, unless that name could be a frame number."""
    if camera.isdecimal() and len(camera) < MIN_SERIAL_DIGITS:
        return {name: get_stem(name) for name in names}
    label = re.compile(re.escape(camera) + "(?![0-9])" * camera[-1].isdecimal(), re.IGNORECASE)
    # A one-letter name may also occur inside a word, so only its last occurrence counts.
    return {
        name: "@".join(label.sub("\0", get_stem(name)).rsplit("\0", 1)).replace("\0", camera)
        for name in names
    }


def _parse_numbers(stems: Mapping[str, str], pattern: str | None) -> dict[str, int]:
    """Return the frame number of each file that has one: its last number that is not a constant suffix."""
    if pattern and FRAME_FIELD in pattern and CAMERA_FIELD in pattern:
        regex = compile_pattern(pattern)
        return {name: int(match["frame"]) for name in stems if (match := regex.search(name))}
    numbers = {name: [*map(int, digits)] for name, stem in stems.items() if (digits := DIGITS.findall(stem))}
    indices = range(-1, -min(map(len, numbers.values()), default=0) - 1, -1)
    index = next((index for index in indices if len({row[index] for row in numbers.values()}) > 1), -1)
    return {name: row[index] for name, row in numbers.items()}


def _number_by_stem(stems: Mapping[str, Mapping[str, str]]) -> NumberedFiles:
    """Number the distinct stems in natural order."""
    distinct = {stem for camera_stems in stems.values() for stem in camera_stems.values()}
    numbers = {stem: number for number, stem in enumerate(natsort.natsorted(distinct))}
    numbered: NumberedFiles = {camera: {} for camera in stems}
    for camera, camera_stems in stems.items():
        for name, stem in camera_stems.items():
            if (first := numbered[camera].setdefault(numbers[stem], name)) != name:
                raise PlenorigError(f"{first} and {name} have the same stem; select files with --pattern")
    return numbered


def _number_by_digits(numbers: Mapping[str, Mapping[str, int]], offsets: Mapping[str, int]) -> NumberedFiles:
    numbered: NumberedFiles = {camera: {} for camera in numbers}
    for camera, camera_numbers in numbers.items():
        for name, number in camera_numbers.items():
            if (first := numbered[camera].setdefault(number - offsets.get(camera, 0), name)) != name:
                raise PlenorigError(
                    f"{first} and {name} both end in frame number {number}; select files with --pattern"
                )
    return numbered


def _require_shared_frames(numbered: NumberedFiles, files: CameraFiles) -> None:
    camera_counts = Counter(frame for camera_files in numbered.values() for frame in camera_files)
    for camera, camera_files in reversed(numbered.items()):
        if len(numbered) > 1 and all(camera_counts[frame] == 1 for frame in camera_files):
            raise PlenorigError(
                f"camera {camera} has no frame number in common with the others (its first file is "
                f"{files[camera][0]}); give the images of one instant the same number, pass "
                f"--offset {camera}=N to subtract N from its numbers, or --cameras=-{camera} to leave it out"
            )


def number_frames(
    files: CameraFiles, pattern: str | None, offsets: Mapping[str, int], *, require_pairing: bool = True
) -> tuple[NumberedFiles, list[str]]:
    """Return the files by frame number, less their camera's offset, and notes on skipped files.

    Without `require_pairing`, files that do not pair up are numbered by stem, and none is skipped.
    """
    stems = {camera: _remove_camera_name(camera, names) for camera, names in files.items()}
    if not require_pairing:
        with suppress(PlenorigError):
            numbered, notes = number_frames(files, pattern, offsets)
            if not notes:
                return numbered, notes
        return _number_by_stem(stems), []
    numbers = {camera: _parse_numbers(camera_stems, pattern) for camera, camera_stems in stems.items()}
    if all(len(names) == 1 for names in files.values()):
        stated = {number for camera_numbers in numbers.values() for number in camera_numbers.values()}
        return {
            camera: {min(stated) if len(stated) == 1 else 0: names[0]} for camera, names in files.items()
        }, []
    if all(2 * len(numbers[camera]) < len(names) for camera, names in files.items()):
        numbered, notes = _number_by_stem(stems), []
    else:
        numbered = _number_by_digits(numbers, offsets)
        notes = [
            f"Camera {camera}: skipped {name.rpartition('/')[2]}, which has no frame number."
            for camera, names in files.items()
            for name in names
            if name not in numbers[camera]
        ]
    _require_shared_frames(numbered, files)
    return numbered, notes
