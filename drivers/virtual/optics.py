"""Simulated lenses and sensors. World axes: x right, y down, z forward, in millimetres."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.colour import LUMA_WEIGHTS
from common.errors import PlenorigError
from drivers.development import get_mosaic_channels
from drivers.settings import CameraSettings

Floats = NDArray[Any]
"""Images are float32; geometry is float64."""

NO_MAP: Any = None
"""The second map of `cv2.remap`, when the first holds both coordinates."""

FOCAL_PER_WIDTH = 1.1
"""Nominal focal length in image widths: a 49° horizontal field of view."""
BLUR_PX = 0.7
"""σ of the combined lens and pixel point spread function. It also applies to ideal cameras."""
Window = tuple[slice, slice]
"""Row and column slices of an image."""
NOMINAL_EXPOSURE_US = 10_000.0
"""At this exposure and 0 dB gain, white reaches full scale."""
BLACK_LEVEL = 2 / 255
DARK_VARIANCE = 0.02
"""Read noise variance, as a fraction of the variance at full scale."""
NOISE_OFFSET_COUNT = 1 << 18


def create_rotation_matrix(degrees: Any) -> Floats:
    """Convert a rotation vector in degrees to a rotation matrix."""
    return np.asarray(cv2.Rodrigues(np.radians(np.asarray(degrees, np.float64)))[0])


@dataclass(frozen=True, eq=False)
class Camera:
    """World point X has camera coordinates `rotation @ (X - position_mm)`. Defaults are ideal."""

    size: tuple[int, int]
    """Width and height."""
    matrix: Floats
    """(3, 3): focal lengths and principal point. Pixel centres are at integers."""
    position_mm: Floats = field(default_factory=lambda: np.zeros(3))
    rotation: Floats = field(default_factory=lambda: np.eye(3))
    distortion: Floats = field(default_factory=lambda: np.zeros(5))
    """k1, k2, p1, p2, k3, with OpenCV's meaning."""
    gains: Floats = field(default_factory=lambda: np.ones(3))
    """Sensitivity to red, green and blue."""
    vignetting: float = 0.0
    """Light falls to 1 / (1 + vignetting × tan²(angle from the axis))²."""
    noise: float = 0.0
    """Noise σ at full scale, as a fraction of full scale."""

    @classmethod
    def ideal(cls, size: tuple[int, int], position_mm: Any = (0, 0, 0)) -> "Camera":
        """Create a camera with the nominal lens and no rotation."""
        width, height = size
        focal = FOCAL_PER_WIDTH * width
        matrix = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        return cls(size, matrix, np.asarray(position_mm, np.float64))

    @classmethod
    def create_perturbed(cls, size: tuple[int, int], position_mm: Any, rng: np.random.Generator) -> "Camera":
        """Create a camera with random manufacturing errors, mounted within 1 mm of `position_mm`."""

        def sample_errors(*limits: float) -> Floats:
            return rng.uniform(-1, 1, len(limits)) * limits

        matrix = cls.ideal(size).matrix
        matrix[:2, :2] *= 1 + sample_errors(0.015)
        matrix[:2, 2] += sample_errors(0.01, 0.01) * size[0]
        return cls(
            size,
            matrix,
            position_mm + sample_errors(0.65, 0.65, 0.35),
            create_rotation_matrix(sample_errors(0.5, 0.5, 0.5)),
            np.array([-0.09, 0.04, 0, 0, 0]) + sample_errors(0.03, 0.02, 6e-4, 6e-4, 0),
            (1 + sample_errors(0.06)) * (1 + sample_errors(0.03, 0, 0.03)),
            rng.uniform(0.2, 0.4),
            rng.uniform(0.005, 0.008),
        )


class Rays:
    """The ray direction of each output pixel."""

    def __init__(self, camera: Camera, settings: CameraSettings | None = None) -> None:
        settings = settings or CameraSettings()
        binning = settings.binning
        full_width, full_height = (length // binning for length in camera.size)
        left, top, width, height = settings.region or (0, 0, full_width, full_height)
        columns = np.arange(full_width)[:: -1 if settings.flip_x else 1][left : left + width]
        rows = np.arange(full_height)[:: -1 if settings.flip_y else 1][top : top + height]
        (focal_x, _, centre_x), (_, focal_y, centre_y), _ = camera.matrix
        x = (((columns + 0.5) * binning - 0.5 - centre_x) / focal_x).astype(np.float32)
        y = (((rows + 0.5) * binning - 0.5 - centre_y) / focal_y).astype(np.float32)
        distorted_x, distorted_y = np.meshgrid(x, y)
        self.camera = camera
        self.focal_px = float(focal_x + focal_y) / 2 / binning
        self.slopes: Floats = cv2.merge(_undistort_slopes(distorted_x, distorted_y, camera.distortion))
        """(height, width, 2): x/z and y/z in the camera's own axes."""

    def compute_falloff(self) -> Floats:
        """Return the (height, width) fraction of light left after vignetting."""
        x, y = cv2.split(self.slopes)
        return np.asarray(1 / (1 + np.float32(self.camera.vignetting) * (x * x + y * y)) ** 2)

    def compute_plane_projection(self, plane: Floats) -> Floats:
        """Return the (4, 3) map from (x/z, y/z, 1) to the homogeneous world point on `plane @ X = 1`."""
        origin, directions = self.camera.position_mm, self.camera.rotation.T
        weight = plane @ directions
        return np.vstack([np.outer(origin, weight) + (1 - plane @ origin) * directions, weight])


def _undistort_slopes(distorted_x: Floats, distorted_y: Floats, distortion: Floats) -> tuple[Floats, Floats]:
    """Invert `distortion`. Each iteration cuts the error at least tenfold; five leave under 0.001 px."""
    k1, k2, p1, p2, k3 = map(float, distortion)
    x, y = distorted_x, distorted_y
    for _ in range(5 if distortion.any() else 0):
        r2 = x * x + y * y
        # The tangential terms are 2 (p2 x + p1 y) (x, y) + r² (p2, p1).
        scale = 1 + r2 * (k1 + r2 * (k2 + r2 * k3)) + 2 * p2 * x + 2 * p1 * y
        x, y = (distorted_x - p2 * r2) / scale, (distorted_y - p1 * r2) / scale
    return x, y


class Subject(ABC):
    """What a camera images. Renders are (height, width, 3) float32 linear RGB, with white at 1."""

    @abstractmethod
    def render_static(self, rays: Rays) -> Floats:
        """Render the static content."""

    def render_moving_parts(self, rays: Rays, time_s: float) -> Iterator[tuple[Window, Floats]]:
        """Yield the windows of the static image to replace at `time_s`, each with its pixels."""
        return iter(())

    def render_at_time(self, rays: Rays, time_s: float) -> Floats:
        image = self.render_static(rays)
        for window, part in self.render_moving_parts(rays, time_s):
            image[window] = part
        return image


def resolve_settings(name: str, sensor_size: tuple[int, int], requested: CameraSettings) -> CameraSettings:
    """Validate `requested` against the sensor, and return the settings that the camera reads back."""
    width, height = (length // requested.binning // 2 * 2 for length in sensor_size)
    left, top, columns, rows = region = requested.region or (0, 0, width, height)
    if min(columns, rows) < 8 or left + columns > width or top + rows > height:
        raise PlenorigError(
            f"camera {name}: the region {region} must fit in {width}×{height}, and be 8×8 or more"
        )
    if not (10 <= requested.exposure_us <= 30e6 and 0 <= requested.gain_db <= 48):
        raise PlenorigError(f"camera {name}: the exposure must be 10 µs to 30 s, and the gain 0 to 48 dB")
    return replace(requested, region=region, pixel_format=requested.pixel_format or "BayerRG8")


@lru_cache(maxsize=2)
def _generate_noise_bank(pixel_count: int) -> Floats:
    """Generate noise that frames slice at random offsets, which is much faster than resampling."""
    return np.random.default_rng(0).standard_normal(pixel_count + NOISE_OFFSET_COUNT, np.float32)


class Sensor:
    """A camera's sensor with fixed geometry and pixel format. Caches the subject's static signal."""

    def __init__(self, camera: Camera, settings: CameraSettings) -> None:
        self.camera = camera
        self.pixel_format = str(settings.pixel_format)
        self.configuration = settings.geometry, settings.pixel_format
        self._rays = Rays(camera, settings)
        self._falloff = self._rays.compute_falloff()
        self._subject: Subject | None = None
        self._static_signal = self._falloff

    def _compute_signal(self, radiance: Floats, window: Window) -> Floats:
        """Return each pixel's signal in `window`, which must start at an even row and column."""
        if self.pixel_format.startswith("Mono"):
            signal = np.asarray(cv2.transform(radiance, (self.camera.gains * LUMA_WEIGHTS)[None]))
        else:
            signal = np.empty(radiance.shape[:2], np.float32)
            for (row, column), channel in np.ndenumerate(get_mosaic_channels(self.pixel_format)):
                gain = float(self.camera.gains[channel])
                signal[row::2, column::2] = radiance[row::2, column::2, channel] * gain
        return np.asarray(signal * self._falloff[window])

    def expose_frame(
        self, subject: Subject, time_s: float, settings: CameraSettings, rng: np.random.Generator
    ) -> NDArray[Any]:
        """Return the (height, width) raw pixels, with noise."""
        if subject is not self._subject:
            self._static_signal = self._compute_signal(subject.render_static(self._rays), np.s_[:, :])
            self._subject = subject
        exposure = settings.exposure_us / NOMINAL_EXPOSURE_US
        signal = self._static_signal * exposure
        for window, radiance in subject.render_moving_parts(self._rays, time_s):
            signal[window] = self._compute_signal(radiance, window) * exposure
        start = int(rng.integers(NOISE_OFFSET_COUNT))
        noise = np.sqrt(signal + DARK_VARIANCE)
        noise *= _generate_noise_bank(signal.size)[start : start + signal.size].reshape(signal.shape)
        white_level, depth = (65535, cv2.CV_16U) if self.pixel_format.endswith("16") else (255, cv2.CV_8U)
        scale = white_level * (1 - BLACK_LEVEL) * 10 ** (settings.gain_db / 20)
        noise_scale = scale * self.camera.noise / settings.binning
        return cv2.addWeighted(signal, scale, noise, noise_scale, white_level * BLACK_LEVEL, dtype=depth)
