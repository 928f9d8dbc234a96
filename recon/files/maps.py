"""Disparity and the other scene maps, as PFM files."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from recon.field import MAX_DISPARITY
from recon.files.file_source import FileSource


def write_map(path: Path, values: NDArray[Any]) -> None:
    """Store (height, width) values as a PFM file: float32, exactly."""
    path.write_bytes(cv2.imencode(".pfm", np.ascontiguousarray(values, np.float32))[1].data)


def read_map(file_source: FileSource, name: str, size: tuple[int, int]) -> NDArray[np.float32]:
    """A PFM file that must have the views' height and width."""
    data = file_source.read(name)
    fits = data[:64].split()[:3] == [b"Pf", b"%d" % size[1], b"%d" % size[0]]
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if fits else None
    if values is None:
        raise PlenorigError(f"{file_source.label(name)} is not a complete {size[1]}×{size[0]} PFM map")
    return convert_to_map(values, file_source.label(name))


def convert_to_map(values: NDArray[Any], label: object) -> NDArray[np.float32]:
    if not (abs(values) < MAX_DISPARITY).all():
        raise PlenorigError(f"{label} holds NaN, or values beyond a million")
    return np.asarray(values, np.float32)
