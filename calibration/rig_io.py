"""The rig file, a versioned JSON document, and wide range checks that detect corrupt values."""

import math
import os
import reprlib
from contextlib import suppress
from dataclasses import MISSING, asdict, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin

import numpy as np

from calibration.camera import FISHEYE_TERMS, PINHOLE_TERMS, Camera
from calibration.geometry import Floats
from calibration.rig import Rig, validate_camera_names, validate_convergence_distance
from common.errors import PlenorigError, require_within
from common.storage import check_stamp, is_valid_filename, read_document, write_document

VERSION = 2
"""Adds `scene_quality` and `has_metric_scale`. A rig that needs neither is written as version 1."""
MAX_SIDE_PX = 32766
"""The maximum image side that OpenCV can remap."""
MAX_COORDINATE_PX = 1_000_000


def to_document(rig: Rig) -> dict[str, Any]:
    """Return the JSON-serializable document that `save` writes. A take stores its rig in this form."""
    viewport = asdict(rig.viewport)
    if math.isinf(rig.viewport.convergence_mm):
        viewport["convergence_mm"] = None
    cameras = [
        {**asdict(camera), "rotation": camera.rotation.tolist(), "position_mm": camera.position_mm.tolist()}
        for camera in rig.cameras
    ]
    quality = rig.quality and asdict(rig.quality)
    document = {
        "format": "plenorig-rig",
        "version": 1,
        "viewport": viewport,
        "cameras": cameras,
        "quality": quality,
    }
    if rig.scene_quality or not rig.has_metric_scale:
        scene_quality = rig.scene_quality and asdict(rig.scene_quality)
        document.update(version=VERSION, scene_quality=scene_quality, has_metric_scale=rig.has_metric_scale)
    return document


def from_document(document: Any, source: Path = Path("the rig")) -> Rig:
    """Return the rig in `document`. `source` names the document in error messages."""
    check_stamp(source, document, "rig", VERSION)
    content = {field.name: document[field.name] for field in fields(Rig) if field.name in document}
    if isinstance(view := content.get("viewport"), dict) and view.get("convergence_mm", 0) is None:
        content["viewport"] = {**view, "convergence_mm": math.inf}
    try:
        return validate_rig(_parse_value(Rig, content, "rig"))
    except (PlenorigError, OverflowError) as error:
        raise PlenorigError(f"{source} is not a valid rig: {error}") from error


def save(rig: Rig, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    document = to_document(rig)
    write_document(Path(path), "rig", document["version"], document, overwrite=overwrite)


def load(path: str | os.PathLike[str]) -> Rig:
    return from_document(read_document(Path(path), "rig", VERSION), Path(path))


def _parse_value(kind: Any, value: Any, key_path: str) -> Any:
    """Convert the JSON `value` to the annotated type `kind`, without the import time of pydantic."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _parse_value(parts[0], value, key_path)
    if is_dataclass(kind) and isinstance(value, dict):
        return _parse_dataclass(kind, value, key_path)
    if kind == Floats and isinstance(value, list):
        with suppress(TypeError, ValueError):
            return np.array(value, np.float64)
    if origin is tuple and isinstance(value, list | tuple):
        parts = parts[:1] * len(value) if ... in parts else parts
        if len(parts) == len(value):
            return tuple(_parse_value(part, value[n], f"{key_path}[{n}]") for n, part in enumerate(parts))
    if origin is dict and isinstance(value, dict):
        with suppress(ValueError):  # JSON keys are strings, including frame numbers.
            return {parts[0](k): _parse_value(parts[1], v, f"{key_path}[{k!r}]") for k, v in value.items()}
    if isinstance(value, int | float) and (kind is float or (kind is int and value % 1 == 0)):
        return kind(value)
    if (kind in (str, bool) and isinstance(value, kind)) or (origin is Literal and value in parts):
        return value
    raise PlenorigError(f"{key_path} cannot be {reprlib.repr(value)}")


def _parse_dataclass(kind: Any, values: dict[str, Any], key_path: str) -> Any:
    known = {field.name: field for field in fields(kind)}
    for name, field in known.items():
        if name not in values and field.default is MISSING:
            raise PlenorigError(f"{key_path}.{name} is missing")
    if unknown := values.keys() - known.keys():
        raise PlenorigError(f"{key_path} has no {min(unknown)!r}; choose from {', '.join(known)}")
    return kind(**{key: _parse_value(known[key].type, values[key], f"{key_path}.{key}") for key in values})


def validate_camera(camera: Camera) -> Camera:
    if not is_valid_filename(camera.name):
        raise PlenorigError(f"the camera name {camera.name!r} is not a valid directory name")
    lens, rotation, prefix = camera.lens, camera.rotation, f"camera {camera.name}: its"
    max_terms = len(FISHEYE_TERMS if lens.fisheye else PINHOLE_TERMS)
    require_within(f"{prefix} size", lens.size, 2, MAX_SIDE_PX, "px")
    require_within(f"{prefix} focal length", map(abs, lens.focal_px), 1, MAX_COORDINATE_PX, "px")
    require_within(
        f"{prefix} principal point", lens.principal_px, -MAX_COORDINATE_PX, MAX_COORDINATE_PX, "px"
    )
    require_within(f"{prefix} number of distortion terms", len(lens.distortion), 0, max_terms)
    require_within(f"{prefix} distortion", lens.distortion, -1e15, 1e15)
    require_within(f"{prefix} vignetting", camera.shading.vignetting, -1e15, 1e15)
    require_within(f"{prefix} gains", camera.shading.gain, 0.001, 1000)
    if (rotation.shape, camera.position_mm.shape) != ((3, 3), (3,)):
        raise PlenorigError(f"{prefix} rotation must have 3×3 numbers, and its position 3")
    require_within(f"{prefix} position", camera.position_mm, -1e9, 1e9)
    require_within(f"{prefix} rotation", rotation.ravel(), -1.001, 1.001)
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3) or np.linalg.det(rotation) < 0:
        raise PlenorigError(f"{prefix} rotation is not a rotation matrix")
    if readout := camera.readout:
        if not readout.serial.isprintable():
            raise PlenorigError(f"{prefix} serial cannot be {readout.serial!r}")
        require_within(f"{prefix} binning", readout.binning, 1, 64)
        require_within(f"{prefix} region", readout.region, 0, MAX_COORDINATE_PX, "px")
    return camera


def validate_rig(rig: Rig) -> Rig:
    viewport, lenses = rig.viewport, [validate_camera(camera).lens for camera in rig.cameras]
    validate_camera_names(rig.cameras)
    validate_convergence_distance(rig.cameras, viewport.convergence_mm)
    max_side = min(8 * max(max(lens.size) for lens in lenses), MAX_SIDE_PX)
    focal = max(lens.mean_focal_px for lens in lenses)
    require_within("the size of the rectified views", viewport.size, 2, max_side, "px")
    require_within("the rectified focal length", viewport.focal_px, focal / 100, focal * 100, "px")
    require_within("the rectified principal point", viewport.principal_px, -1e15, 1e15, "px")
    return rig
