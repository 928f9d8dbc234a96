"""multical's calibration.json, in metres. The pose "b_to_a" transforms points from camera a to camera b."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from calibration.exchange.parsing import Document, ImportResult, parse_camera, parse_lens
from calibration.geometry import Size


def can_read(document: Document) -> bool:
    return isinstance(document.get("cameras"), dict)


def read_calibration(documents: Mapping[Path, Document], size: Size | None) -> ImportResult:
    (document,), cameras, notes = documents.values(), [], []
    stored_poses = document["camera_poses"] if len(document["cameras"]) > 1 else {}
    poses = {
        key: np.vstack([np.column_stack([pose["R"], pose["T"]]), [0, 0, 0, 1]])
        for key, pose in stored_poses.items()
    }
    poses = poses or dict.fromkeys(document["cameras"], np.eye(4))
    for name, entry in document["cameras"].items():
        parents = [parent for parent in poses if f"{name}_to_{parent}" in stored_poses]
        if name not in poses and not parents:
            notes.append(f"Camera {name} has no pose, so it is left out.")
            continue
        pose = poses[name] if name in poses else poses[f"{name}_to_{parents[0]}"] @ poses[parents[0]]
        poses[name] = pose  # A later camera's pose may be relative to this one.
        lens = parse_lens(entry["image_size"], entry["K"], entry["dist"], entry.get("model") == "fisheye")
        cameras.append(parse_camera(name, lens, pose[:3, :3], pose[:3, 3]))
    if not cameras:
        raise ValueError("no camera has a pose")
    return ImportResult(cameras, "m", True, notes)
