"""One HTML file that refocuses in any browser, with nothing installed and no network."""

import base64
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
from jinja2 import Environment
from numpy.typing import NDArray

from common.progress import Progress, track_progress
from recon.export.display import convert_for_display, resize_image
from recon.export.settings import ExportSettings
from recon.field import LightField
from recon.rendering import get_disparity_at
from recon.rendering.aperture import compute_baselines

MAX_VIEWS = 121
MAX_PIXELS = 40_000_000
"""Over all views. A browser holds four bytes for each, which a phone can still afford."""
MAP_MAX_SIDE_PX = 256
JPEG = [cv2.IMWRITE_JPEG_QUALITY, 90]


def _select_spaced_views(field: LightField) -> NDArray[np.intp]:
    """Up to `MAX_VIEWS` views, evenly spaced, with the middle one among them."""
    offsets = np.rint(field.positions - field.positions[field.nearest(field.centre)])
    for stride in range(1, len(field) + 1):
        selected = np.flatnonzero(~(offsets % stride).any(axis=1))
        if len(selected) <= MAX_VIEWS:
            break
    return selected[:MAX_VIEWS]


def _encode_base64(data: NDArray[np.uint8]) -> str:
    return base64.b64encode(data.tobytes()).decode()


def write_page(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    selected = _select_spaced_views(field)
    scale = min(np.sqrt(MAX_PIXELS / (len(selected) * np.prod(field.size))), 1.0)
    height, width = (max(round(side * scale), 1) for side in field.size)
    images = []
    for index in track_progress(selected, "Packing views", progress):
        view = resize_image(convert_for_display(field.views[index], field), width, height)
        images.append(_encode_base64(cv2.imencode(".jpg", cv2.cvtColor(view, cv2.COLOR_RGB2BGR), JPEG)[1]))
    focus, (far, near) = settings.focus(field), settings.span(field)
    margin = 0.1 * abs(near - far) + 0.01
    far, near = min(far, near, focus) - margin, max(far, near, focus) + margin
    stride = -(-max(field.size) // MAP_MAX_SIDE_PX)
    normalized_disparity = (get_disparity_at(field)[stride // 2 :: stride, stride // 2 :: stride] - far) / (
        near - far
    )
    scene = {
        "width": width,
        "height": height,
        "scale": float(scale),
        "far": far,
        "near": near,
        "focus": focus,
        "aperture": settings.aperture,
        "linear": settings.linear or field.transfer == "linear",
        "cameras": compute_baselines(field, None)[selected].tolist(),
        "mapWidth": normalized_disparity.shape[1],
        "map": _encode_base64(np.rint(255 * np.clip(normalized_disparity, 0, 1)).astype(np.uint8)),
        "pictures": images,
    }
    template = Environment(autoescape=True).from_string(
        files(__package__).joinpath("page.html").read_text("utf-8")
    )
    path.write_text(template.render(title=settings.title, scene=scene), encoding="utf-8", errors="replace")
