"""The registry of calibration formats, and rig import and export through it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from calibration.camera import Camera
from calibration.exchange import anipose, kalibr, multical, opencv, ros
from calibration.exchange.parsing import Document, ImportResult, parse_file
from calibration.geometry import Size
from calibration.rig import Rig
from calibration.rig_io import validate_camera, validate_rig
from common.errors import PlenorigError
from common.storage import write_file_atomically

UNITS_MM = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}
READERS = {"kalibr": kalibr, "anipose": anipose, "multical": multical, "ros": ros, "opencv": opencv}
WRITERS = {"opencv": opencv, "kalibr": kalibr, "anipose": anipose}
SUFFIXES = frozenset({".yml", ".yaml", ".xml", ".json", ".toml"})


def _detect_format(path: Path, document: Document) -> str:
    for name, reader in READERS.items():
        if reader.can_read(document):
            return name
    raise PlenorigError(f"{path} is not a calibration from {', '.join(READERS)}")


def _read_files(paths: Sequence[Path], size: Size | None, names: Sequence[str]) -> ImportResult:
    files: list[Path] = []
    for path in paths:
        children = (child for child in path.glob("[!.]*") if child.suffix.lower() in SUFFIXES)
        files += sorted(children) if path.is_dir() else [path]
    if not files:
        raise PlenorigError(f"{paths[0]} contains no calibration file")
    documents = {file: parse_file(file) for file in files}
    kind, *other_kinds = {_detect_format(file, document) for file, document in documents.items()}
    if other_kinds or (len(files) > 1 and kind not in ("ros", "opencv")):
        raise PlenorigError(f"{files[0]} and {files[-1]} are separate calibrations; import one at a time")
    try:
        with np.errstate(all="ignore"):  # `validate_camera` rejects values that overflow.
            imported: ImportResult = READERS[kind].read_calibration(documents, size)
        if names and len(names) != len(imported.cameras):
            raise PlenorigError(f"{len(names)} names were given for {len(imported.cameras)} cameras")
        for index, camera in enumerate(imported.cameras):
            imported.cameras[index] = validate_camera(replace(camera, name=names[index]) if names else camera)
    except KeyError as error:
        raise PlenorigError(f"{files[0]} is not a complete {kind} calibration: {error} is missing") from error
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        raise PlenorigError(f"{files[0]} is not a valid {kind} calibration: {error}") from error
    return imported


def _collect_import_warnings(cameras: Sequence[Camera]) -> list[str]:
    """Return a warning for each sign that the other tool's calibration failed."""
    notes = []
    for first, second in combinations(cameras, 2):
        if first.lens == second.lens and np.array_equal(first.position_mm, second.position_mm):
            names = f"{first.name} and {second.name}"
            notes.append(f"Cameras {names} have identical parameters; one is probably a copy.")
    for camera in cameras:
        (fx, fy), width = np.abs(camera.lens.focal_px), camera.lens.size[0]
        if max(fx / fy, fy / fx) > 1.2 or fx < 0.1 * width:
            notes.append(
                f"Camera {camera.name} has focal lengths of {fx:.0f} and {fy:.0f} px; "
                "its solve probably failed."
            )
    return notes


def import_rig(
    paths: Sequence[Path],
    *,
    size: Size | None = None,
    unit: str | None = None,
    names: Sequence[str] = (),
    convergence_mm: float = math.inf,
) -> tuple[Rig, list[str]]:
    """Return a rig and warnings from OpenCV, Kalibr, anipose, ROS or multical files, detected by content.

    `size` is required if the files have no image size. `unit` overrides the format's default length unit.
    `names` overrides the camera names, which must match those of takes and image directories.
    """
    imported = _read_files(paths, size, names)
    if not (scale := UNITS_MM.get((unit or imported.unit).lower())):
        raise PlenorigError(f"unknown unit {unit or imported.unit!r}; give --unit ({', '.join(UNITS_MM)})")
    cameras = [replace(camera, position_mm=camera.position_mm * scale) for camera in imported.cameras]
    notes = [*imported.notes, *_collect_import_warnings(cameras)]
    width_mm = max((math.dist(a.position_mm, b.position_mm) for a, b in combinations(cameras, 2)), default=0)
    if width_mm and not (unit or imported.has_explicit_unit):
        if width_mm < 5:
            raise PlenorigError(
                f"{paths[0]} states no unit, and its cameras are at most {width_mm / scale:.3g} apart; "
                f"give --unit ({', '.join(UNITS_MM)})"
            )
        notes.append(
            f"The file states no unit. Read as {imported.unit}, the array is {width_mm:.1f} mm wide; "
            "--unit changes that."
        )
    return validate_rig(Rig.from_cameras(cameras, convergence_mm)), notes


def export_rig(rig: Rig, path: Path, kind: str, *, overwrite: bool = False) -> None:
    """Write the lenses and poses in format `kind`, with the first camera as the reference frame."""
    if kind not in WRITERS:
        raise PlenorigError(f"the export format must be one of {', '.join(WRITERS)}, not {kind!r}")
    rig.require_metric_scale(f"export to {kind}")
    writer, reference = WRITERS[kind], rig.cameras[0]
    if path.suffix.lower() not in writer.SUFFIXES:
        raise PlenorigError(f"{path.name} must end in {' or '.join(writer.SUFFIXES)} for format {kind}")
    cameras = [camera.transform_to_frame(reference.rotation, reference.position_mm) for camera in rig.cameras]
    text = writer.serialize_cameras(cameras, path.suffix.lower())
    with write_file_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
