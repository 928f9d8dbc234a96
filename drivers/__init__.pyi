from .array import CameraArray
from .development import develop, develop_set
from .exposure import auto_balance, auto_expose
from .factory import ARRAY_KINDS, find_cameras, open_array
from .frames import CameraHealth, CameraInfo, Frame, FrameSet
from .recorder import Recorder
from .replay import ReplayArray
from .settings import (
    PIXEL_FORMATS,
    SYNC_MODES,
    ArraySettings,
    CameraSettings,
    Wiring,
    load_settings,
    save_settings,
)
from .take import Take, is_take, open_take
from .virtual.array import LAYOUTS, Faults, VirtualArray
from .virtual.optics import Camera
from .virtual.scene import BoardPose

__all__ = [
    "ARRAY_KINDS",
    "LAYOUTS",
    "PIXEL_FORMATS",
    "SYNC_MODES",
    "ArraySettings",
    "BoardPose",
    "Camera",
    "CameraArray",
    "CameraHealth",
    "CameraInfo",
    "CameraSettings",
    "Faults",
    "Frame",
    "FrameSet",
    "Recorder",
    "ReplayArray",
    "Take",
    "VirtualArray",
    "Wiring",
    "auto_balance",
    "auto_expose",
    "develop",
    "develop_set",
    "find_cameras",
    "is_take",
    "load_settings",
    "open_array",
    "open_take",
    "save_settings",
]
