"""Board pictures -> a rig; a rig and pictures -> rectified views. The solver and torch load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from calibration.camera import Camera, Shading
from calibration.detect import Detector
from calibration.drift import Drift, check_drift, match_overlap
from calibration.layout import GridFit, Layout
from calibration.lens import Lens, Readout
from calibration.observations import Detection, Observations
from calibration.photometry import match_flats
from calibration.printing import write_board
from calibration.quality import CameraQuality, Quality, SceneQuality
from calibration.rectifier import Rectifier
from calibration.rig import Rig
from calibration.rigfile import from_document, load, save, to_document
from calibration.scene.rectification_error import RectificationError, measure_rectification_error
from calibration.viewport import Viewport

if TYPE_CHECKING:
    from calibration.coverage import Coverage
    from calibration.guide import Guide
    from calibration.scene.pipeline import SceneSolution, solve_from_scene
    from calibration.solution import Solution
    from calibration.solving import solve
    from calibration.tensors import TensorRectifier

__all__ = [
    "Camera",
    "CameraQuality",
    "Coverage",
    "Detection",
    "Detector",
    "Drift",
    "GridFit",
    "Guide",
    "Layout",
    "Lens",
    "Observations",
    "Quality",
    "Readout",
    "RectificationError",
    "Rectifier",
    "Rig",
    "SceneQuality",
    "SceneSolution",
    "Shading",
    "Solution",
    "TensorRectifier",
    "Viewport",
    "check_drift",
    "from_document",
    "load",
    "match_flats",
    "match_overlap",
    "measure_rectification_error",
    "save",
    "solve",
    "solve_from_scene",
    "to_document",
    "write_board",
]

_HOMES = {
    "Coverage": "coverage",
    "Guide": "guide",
    "SceneSolution": "scene.pipeline",
    "Solution": "solution",
    "solve": "solving",
    "solve_from_scene": "scene.pipeline",
    "TensorRectifier": "tensors",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'calibration' has no attribute {name!r}")
        return getattr(import_module(f"calibration.{_HOMES[name]}"), name)
