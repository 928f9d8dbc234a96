"""anipose's calibration.toml. Lengths are in the unit in which the board was measured."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import tomli_w

from calibration.camera import Camera
from calibration.exchange.parsing import Document, ImportResult, compute_translation, parse_camera, parse_lens
from calibration.geometry import Size

SUFFIXES = (".toml",)


def can_read(document: Document) -> bool:
    return any(key.startswith("cam_") and isinstance(entry, dict) for key, entry in document.items())


def read_calibration(documents: Mapping[Path, Document], size: Size | None) -> ImportResult:
    (document,), cameras = documents.values(), []
    for key in sorted((key for key in document if key.startswith("cam_")), key=lambda key: (len(key), key)):
        entry = document[key]
        lens = parse_lens(entry["size"], entry["matrix"], entry["distortions"], entry.get("fisheye", False))
        cameras.append(parse_camera(entry["name"], lens, entry["rotation"], entry["translation"]))
    is_millimetres = document.get("metadata", {}).get("unit") == "mm"
    return ImportResult(cameras, "mm", is_millimetres)


def serialize_cameras(cameras: Sequence[Camera], suffix: str) -> str:
    document: Document = {}
    for index, camera in enumerate(cameras):
        lens = camera.lens
        # anipose sorts camera keys as strings, so indices are zero-padded to one width.
        document[f"cam_{index:0{len(str(len(cameras) - 1))}}"] = {
            "name": camera.name,
            "size": list(lens.size),
            "matrix": lens.matrix.tolist(),
            "distortions": lens.trimmed_terms.tolist(),
            "rotation": cv2.Rodrigues(camera.rotation)[0].ravel().tolist(),
            "translation": compute_translation(camera).tolist(),
        } | ({"fisheye": True} if lens.fisheye else {})
    return tomli_w.dumps({**document, "metadata": {"unit": "mm"}})
