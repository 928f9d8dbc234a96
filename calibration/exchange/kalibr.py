"""Kalibr's camera chain. Lengths are in metres, and each pose is relative to the previous camera."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import yaml
from scipy.optimize import least_squares

from calibration.camera import Camera, Lens
from calibration.exchange.parsing import (
    Document,
    ImportResult,
    compute_translation,
    parse_array,
    parse_camera,
    parse_lens,
)
from calibration.geometry import Floats, Size, find_nearest_rotation, make_point_grid
from common.errors import PlenorigError

SUFFIXES = (".yaml", ".yml")
MAX_REFIT_ERROR_PX = 0.1


def can_read(document: Document) -> bool:
    return isinstance(document.get("cam0"), dict)


def read_calibration(documents: Mapping[Path, Document], size: Size | None) -> ImportResult:
    (document,), cameras, pose = documents.values(), list[Camera](), np.eye(4)
    for key in takewhile(document.__contains__, (f"cam{index}" for index in count())):
        entry = document[key]
        model = entry["camera_model"], entry["distortion_model"]
        if model[0] != "pinhole" or model[1] not in ("radtan", "equidistant", "equi", "none"):
            raise ValueError(
                f"{key} has the {'-'.join(model)!r} model; only pinhole radtan and equidistant are supported"
            )
        fx, fy, cx, cy = parse_array(entry["intrinsics"])
        matrix = [fx, 0, cx, 0, fy, cy, 0, 0, 1]
        lens = parse_lens(entry["resolution"], matrix, entry.get("distortion_coeffs", []), "equi" in model[1])
        if cameras and "T_cn_cnm1" not in entry and "T_cam_imu" in entry:
            imu_to_first = parse_array(document["cam0"]["T_cam_imu"]).reshape(4, 4)
            pose = parse_array(entry["T_cam_imu"]).reshape(4, 4) @ np.linalg.inv(imu_to_first)
        elif cameras:
            pose = parse_array(entry["T_cn_cnm1"]).reshape(4, 4) @ pose
        cameras.append(parse_camera(entry.get("name", key), lens, pose[:3, :3], pose[:3, 3]))
    return ImportResult(cameras, "m", True)


def _refit_lens(camera: Camera) -> Lens:
    """Return the lens refitted to Kalibr's four distortion terms. Raise if the RMS error is too large."""
    lens = camera.lens
    if not lens.terms[4:].any():
        return lens
    pixels = make_point_grid(*(np.linspace(0, side - 1, 21) for side in lens.size))
    rays = lens.unproject_pixels(pixels)
    pixels, rays = pixels[np.isfinite(rays[:, 0])], rays[np.isfinite(rays[:, 0])]

    def create_lens(values: Floats) -> Lens:
        fx, fy, cx, cy, *terms = values.tolist()
        return replace(lens, focal_px=(fx, fy), principal_px=(cx, cy), distortion=tuple(terms))

    def compute_residuals(values: Floats) -> Floats:
        return np.ravel(np.nan_to_num(create_lens(values).project_rays(rays) - pixels, nan=1e3))

    fit = least_squares(compute_residuals, [*lens.focal_px, *lens.principal_px, 0, 0, 0, 0], x_scale="jac")
    if (error := np.sqrt(2 * np.mean(fit.fun**2))) > MAX_REFIT_ERROR_PX:
        raise PlenorigError(
            f"Kalibr's four distortion terms give an error of {error:.2f} px for camera {camera.name}; "
            "calibrate with --lens tangential or --lens fisheye"
        )
    return create_lens(fit.x)


def serialize_cameras(cameras: Sequence[Camera], suffix: str) -> str:
    chain: Document = {}
    for index, camera in enumerate(cameras):
        lens = _refit_lens(camera)
        entry = chain[f"cam{index}"] = {
            "name": camera.name,
            "camera_model": "pinhole",
            "intrinsics": np.append(lens.focal_px, lens.principal_px).tolist(),
            "distortion_model": "equidistant" if lens.fisheye else "radtan",
            "distortion_coeffs": lens.terms[:4].tolist(),
            "resolution": list(lens.size),
            "cam_overlaps": [other for other in range(len(cameras)) if other != index],
            "rostopic": f"/cam{index}/image_raw",
        }
        if index:
            previous, pose = cameras[index - 1], np.eye(4)
            relative = camera.transform_to_frame(previous.rotation, previous.position_mm)
            pose[:3, :3] = find_nearest_rotation(relative.rotation)
            pose[:3, 3] = compute_translation(relative) / 1000
            entry["T_cn_cnm1"] = pose.tolist()
    return yaml.safe_dump(chain, default_flow_style=None, sort_keys=False, allow_unicode=True, width=200)
