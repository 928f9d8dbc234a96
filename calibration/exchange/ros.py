"""ROS camera_info files, one per camera. Stereo poses are in the rectification and projection matrices."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from calibration.camera import Camera
from calibration.exchange.parsing import Document, ImportResult, parse_array, parse_lens
from calibration.geometry import Size

IS_FISHEYE = {"plumb_bob": False, "rational_polynomial": False, "equidistant": True, "fisheye": True}
"""Maps each distortion model to whether it is a fisheye model."""


def can_read(document: Document) -> bool:
    return "projection_matrix" in document


def read_calibration(documents: Mapping[Path, Document], size: Size | None) -> ImportResult:
    names = [document.get("camera_name") or path.stem for path, document in documents.items()]
    if len(set(names)) < len(names):
        names = [path.stem for path in documents]
    cameras = []
    for name, entry in zip(names, documents.values(), strict=True):
        if (model := entry.get("distortion_model", "plumb_bob")) not in IS_FISHEYE:
            raise ValueError(f"the {model!r} model is not supported")
        image_size = entry["image_width"], entry["image_height"]
        matrix, distortion = entry["camera_matrix"], entry["distortion_coefficients"]
        lens = parse_lens(image_size, matrix, distortion, IS_FISHEYE[model])
        projection = parse_array(entry["projection_matrix"]).reshape(3, 4)
        position = -np.linalg.solve(projection[:, :3], projection[:, 3])
        # Drop the namespace of "narrow_stereo/left", because a camera name is also a directory name.
        rotation = parse_array(entry["rectification_matrix"]).reshape(3, 3).T
        cameras.append(Camera(str(name).rsplit("/")[-1], lens, rotation, position))
    if sum(not camera.position_mm.any() for camera in cameras) > 1:
        raise ValueError("its cameras were calibrated separately, so the files contain no poses")
    return ImportResult(cameras, "m", True, ["The file has one lens and no pose."] * (len(cameras) == 1))
