"""Parsing shared by all formats: files to documents, and OpenCV parameters to cameras."""

import json
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from calibration.camera import FISHEYE_TERMS, PINHOLE_TERMS, Camera, Lens
from calibration.geometry import Floats, make_rotation_matrix
from common.errors import PlenorigError

Document = dict[str, Any]


@dataclass(frozen=True)
class ImportResult:
    cameras: list[Camera]
    """Positions are in `unit`."""
    unit: str
    has_explicit_unit: bool
    """False if `unit` is only the format's conventional default."""
    notes: list[str] = field(default_factory=list)


class _Loader(yaml.SafeLoader):
    """Loads YAML with OpenCV's tags. Scalars stay strings, so the camera name 0012 is not read as 10."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


_Loader.add_multi_constructor(
    "tag:yaml.org,2002:opencv-", lambda loader, _, node: loader.construct_mapping(node, True)
)


def _convert_file_node(node: cv2.FileNode) -> Any:
    if node.isMap():
        keys = node.keys()
        return {key: _convert_file_node(node.getNode(key)) for key in keys}
    if node.isSeq():
        return [_convert_file_node(node.at(index)) for index in range(node.size())]
    return node.string() if node.isString() else node.real()


def parse_file(path: Path) -> Document:
    """Parse a YAML, TOML, JSON or OpenCV XML file into built-in types."""
    try:
        text, suffix = path.read_text(encoding="utf-8-sig"), path.suffix.lower()
        if suffix == ".xml":
            storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
            document = _convert_file_node(storage.root())
        elif suffix in (".toml", ".json"):
            document = tomllib.loads(text) if suffix == ".toml" else json.loads(text)
        else:
            # OpenCV's header line, and its keys without a space after the colon, are not valid YAML.
            yaml_text = re.sub(r"(?m)^%YAML.*", "", text)
            document = yaml.load(re.sub(r"\b(rows|cols|dt|data):(?=\S)", r"\1: ", yaml_text), _Loader)
    except OSError as error:
        raise PlenorigError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, yaml.YAMLError, cv2.error, SystemError) as error:
        raise PlenorigError(f"cannot parse {path}: {' '.join(str(error).split())}") from error
    return document if isinstance(document, dict) else {}


def parse_array(value: Any) -> Floats:
    """Return a flat array from nested lists, or from an OpenCV or ROS matrix."""
    return np.array(value["data"] if isinstance(value, dict) else value, np.float64).ravel()


def parse_lens(size: Any, matrix: Any, distortion: Any, fisheye: bool = False) -> Lens:
    width, height = parse_array(size)
    fx, skew, cx, _, fy, cy = parse_array(matrix).reshape(9)[:6].tolist()
    terms, term_count = parse_array(distortion), len(FISHEYE_TERMS if fisheye else PINHOLE_TERMS)
    if skew or terms[term_count:].any():
        raise ValueError("lenses with skew or a tilted sensor are not supported")
    return Lens((int(width), int(height)), (fx, fy), (cx, cy), tuple(terms[:term_count].tolist()), fisheye)


def parse_camera(name: object, lens: Lens, rotation: Any = (0, 0, 0), translation: Any = (0, 0, 0)) -> Camera:
    """Create a camera from its world-to-camera pose. `rotation` is a matrix or an axis-angle vector."""
    matrix = parse_array(rotation)
    matrix = make_rotation_matrix(matrix) if len(matrix) == 3 else matrix.reshape(3, 3)
    return Camera(str(name), lens, matrix, -matrix.T @ parse_array(translation).reshape(3))


def compute_translation(camera: Camera) -> Floats:
    return np.asarray(-camera.rotation @ camera.position_mm)
