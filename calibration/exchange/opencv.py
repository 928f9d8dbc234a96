"""OpenCV's FileStorage, with the keys of its stereo sample: M1, D1, M2, D2, R and T.

Further cameras use M3, D3, R_3 and T_3, relative to the first. (R1 and R2 are rectification rotations.)
"""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path

import cv2

from calibration.camera import Camera
from calibration.exchange.parsing import Document, ImportResult, compute_translation, parse_camera, parse_lens
from calibration.geometry import Size
from common.errors import PlenorigError

SUFFIXES = (".yml", ".yaml", ".xml", ".json")
_ALIASES = {
    "K": "M",
    "cameraMatrix": "M",
    "camera_matrix": "M",
    "distCoeffs": "D",
    "distortion_coefficients": "D",
}


def _normalize_key(key: str) -> str:
    """Return the stereo sample's spelling of `key`."""
    stem = key.rstrip("0123456789")
    return _ALIASES[stem] + (key[len(stem) :] or "1") if stem in _ALIASES else key


def _get_pose_keys(number: int) -> tuple[str, str]:
    return ("R", "T") if number == 2 else (f"R_{number}", f"T_{number}")


def can_read(document: Document) -> bool:
    return "M1" in map(_normalize_key, document) or {"R", "T"} <= document.keys()


def read_calibration(documents: Mapping[Path, Document], size: Size | None) -> ImportResult:
    values: Document = {}
    for path, document in documents.items():
        for key, value in document.items():
            if values.setdefault(_normalize_key(key), value) != value and isinstance(value, dict):
                raise PlenorigError(f"{path} conflicts with an earlier file on {key}; import one at a time")
    common_size = values.get("imageSize")
    if "image_width" in values:
        common_size = values["image_width"], values["image_height"]
    cameras = []
    for number in [1, *takewhile(lambda n: f"M{n}" in values, count(2))]:
        matrix, image_size = values[f"M{number}"], values.get(f"size{number}") or common_size or size
        if image_size is None:
            raise PlenorigError(f"{next(iter(documents))} has no image size; give it, such as --size 640x480")
        fisheye = bool(float(values.get(f"fisheye{number}") or values.get("fisheye_model") or 0))
        pose = [values[key] for key in _get_pose_keys(number)] if number > 1 else []
        lens = parse_lens(image_size, matrix, values[f"D{number}"], fisheye)
        cameras.append(parse_camera(values.get(f"name{number}", f"cam{number - 1}"), lens, *pose))
    return ImportResult(cameras, str(values.get("unit", "mm")), "unit" in values)


def serialize_cameras(cameras: Sequence[Camera], suffix: str) -> str:
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("unit", "mm")
    for number, camera in enumerate(cameras, 1):
        lens = camera.lens
        storage.write(f"name{number}", camera.name)
        storage.startWriteStruct(f"size{number}", cv2.FILE_NODE_SEQ | cv2.FILE_NODE_FLOW)
        for side in lens.size:
            storage.write("", side)
        storage.endWriteStruct()
        storage.write(f"fisheye{number}", int(lens.fisheye))
        storage.write(f"M{number}", lens.matrix)
        storage.write(f"D{number}", lens.trimmed_terms[None])
        if number > 1:
            rotation_key, translation_key = _get_pose_keys(number)
            storage.write(rotation_key, camera.rotation)
            storage.write(translation_key, compute_translation(camera)[:, None])
    return storage.releaseAndGetString()
