"""What a user can choose about an export, and the defaults that come from the scene."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from recon.field import Grid, LightField, Optics, SceneMaps
from recon.rendering import view_at
from recon.rendering.aperture import require_aperture
from recon.rendering.focus import require_disparities

MAX_IMAGE_COUNT = 10_000


@dataclass(frozen=True)
class ExportSettings:
    """Each kind of export reads the settings that apply to it. None means a default that suits the scene."""

    disparity: float | None = None
    """The plane in focus, or at the surface of a display, in pixels per step."""
    aperture: float | None = None
    """A radius in steps; None takes every view."""
    shape: str = "circle"
    position: tuple[float, float] | None = None
    """The viewpoint, as column and row."""
    tilt: tuple[float, float] = (0.0, 0.0)
    median: bool = False
    linear: bool = True
    """Whether blur averages light, as a lens does, or else the stored values."""
    focus_range: tuple[float, float] | None = None
    """The first and last disparity of a focal stack or focus pull."""
    slices: int = 16
    pixel: tuple[float, float] | None = None
    """The (x, y) through which the EPIs run."""
    seconds: float = 4.0
    fps: int = 25
    display: str = "portrait"
    """A Looking Glass model."""
    tiles: Grid | None = None
    """A custom quilt's rows and columns."""
    quilt_px: tuple[int, int] | None = None
    """A custom quilt's width and height."""
    title: str = "Light field"
    device: str = "cpu"
    """Where to refocus. `app.workflows.export` sets it from its recipe."""

    def __post_init__(self) -> None:
        if not 1 <= self.slices <= MAX_IMAGE_COUNT:
            raise PlenorigError(f"a focal stack has 1 to {MAX_IMAGE_COUNT:,} slices, not {self.slices}")
        if not (1 <= self.fps <= 240 and 2 <= self.seconds * self.fps <= MAX_IMAGE_COUNT):
            raise PlenorigError(f"a clip has 2 to {MAX_IMAGE_COUNT:,} frames, at 1 to 240 a second")
        require_disparities(self.disparity or 0, *self.tilt, *self.focus_range or ())
        require_aperture(self.aperture, self.shape)

    def focus(self, field: LightField) -> float:
        """By default, the subject: whatever fills the middle of the image."""
        if self.disparity is not None:
            return self.disparity
        if field.maps is None:
            return sum(self.span(field)) / 2
        top, left = np.array(field.size) // 3
        return float(
            np.median(
                _select_textured_disparities(
                    field, field.maps, np.s_[top : -top or None, left : -left or None]
                )
            )
        )

    def span(self, field: LightField) -> tuple[float, float]:
        """By default, from the farthest content to the nearest."""
        if self.focus_range is None and field.maps:
            far, near = np.percentile(
                _select_textured_disparities(field, field.maps, np.s_[:, :]), [1, 99]
            ).tolist()
            if far < near:
                return far, near
        return self.focus_range or field.disparity_range or (-1.0, 1.0)


def _select_textured_disparities(
    field: LightField, maps: SceneMaps, window: tuple[slice, slice]
) -> NDArray[np.float32]:
    """The disparities of the pixels with more than the mean detail. On blank surfaces they are guesses."""
    grey = view_at(field, maps.position)[window].mean(axis=2, dtype=np.float32)
    detail = cv2.blur(np.abs(cv2.Laplacian(grey, cv2.CV_32F)), (5, 5))
    return np.asarray(maps.disparity[window][detail >= min(detail.mean(), detail.max())])


def ensure_optics(field: LightField) -> tuple[LightField, Optics]:
    """The field's optics or, without a rig, plausible ones that agree with the images.

    Those are a normal lens, with the far plane four times as distant as the near one, at one metre.
    """
    if field.optics:
        return field, field.optics
    height, width = field.size
    far, near = field.disparity_range or (-1.0, 1.0)
    if field.maps:
        far, near = min(far, float(field.maps.disparity.min())), max(near, float(field.maps.disparity.max()))
    focal_px, near_mm, far_mm = 1.2 * max(height, width), 1000.0, 4000.0
    mm_per_step = max(near - far, 1e-3) / (focal_px * (1 / near_mm - 1 / far_mm))
    per_mm = 1 / near_mm - near / (focal_px * mm_per_step)
    optics = Optics(
        focal_px, mm_per_step, 1 / per_mm if per_mm else math.inf, ((width - 1) / 2, (height - 1) / 2)
    )
    return replace(field, optics=optics), optics
