"""The output of `rectify`: a directory for each camera, and the ideal cameras in `rectified.json`."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from app.workflows.image_sources.image_files import ImageFileSource
from calibration import Camera, Lens, Rig, Viewport
from calibration.rig_io import validate_rig
from common.colour import Transfer
from common.errors import PlenorigError
from common.storage import read_document, write_document
from recon.files.document import create_damage_error

RECTIFIED, _KIND, _VERSION = "rectified.json", "rectified", 1


class RectifiedSource(ImageFileSource):
    @property
    def files(self) -> frozenset[Path]:
        return super().files | {self.path / RECTIFIED}

    def load_rig(self) -> Rig:
        """Return the ideal cameras, through which the views need no resampling."""
        return read_rectified(self.path / RECTIFIED)[0]


def write_rectified(path: Path, rig: Rig, transfer: Transfer) -> None:
    viewport = rig.viewport
    cameras = {
        name: {
            "position_mm": position.tolist(),
            "principal_px": viewport.get_principal_point(position).tolist(),
        }
        for name, position in zip(rig.names, rig.positions_mm[:, :2], strict=True)
    }
    content = {
        "size": viewport.size,
        "focal_px": viewport.focal_px,
        "convergence_mm": viewport.convergence_mm if math.isfinite(viewport.convergence_mm) else None,
        "has_metric_scale": rig.has_metric_scale,
        "transfer": transfer,
        "cameras": cameras,
    }
    write_document(path, _KIND, _VERSION, content)


def read_rectified(path: Path) -> tuple[Rig, Transfer]:
    document = read_document(path, _KIND, _VERSION)
    try:
        return validate_rig(_build_rig(document)), "linear" if document.get(
            "transfer"
        ) == "linear" else "srgb"
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError, PlenorigError) as error:
        raise create_damage_error(path, error) from error


def _build_rig(document: dict[str, Any]) -> Rig:
    (width, height), focal_px = map(int, document["size"]), float(document["focal_px"])
    convergence_mm = math.inf if document["convergence_mm"] is None else float(document["convergence_mm"])
    cameras = []
    for name, stored in document["cameras"].items():
        (x_mm, y_mm), (x_px, y_px) = map(float, stored["position_mm"]), map(float, stored["principal_px"])
        lens = Lens((width, height), (focal_px, focal_px), (x_px, y_px))
        cameras.append(Camera(name, lens, np.eye(3), np.array([x_mm, y_mm, 0.0])))
    x_px, y_px = (
        cameras[0].lens.principal_px - focal_px / convergence_mm * cameras[0].position_mm[:2]
    ).tolist()
    viewport = Viewport((width, height), focal_px, (x_px, y_px), convergence_mm)
    return Rig(tuple(cameras), viewport, has_metric_scale=bool(document.get("has_metric_scale", True)))
