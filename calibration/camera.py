"""The camera model: OpenCV's pinhole and fisheye lenses, sensor readout, shading and pose."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibration.geometry import Floats, Size, make_rotation_matrix

PINHOLE_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4")
FISHEYE_TERMS = ("k1", "k2", "k3", "k4")
MAX_LOG_FALLOFF = 5.0
"""Clamps the vignetting polynomial, which diverges outside the region where it was fitted."""


def distort_rays(x: Floats, y: Floats, terms: Floats, fisheye: bool) -> tuple[Floats, Floats]:
    """Return the distorted coordinates of the rays (x, y, 1), in focal lengths from the principal point."""
    r2 = x * x + y * y
    if fisheye:
        radius = np.sqrt(r2 + 1e-18)
        angle = np.arctan(radius)
        a2 = angle * angle
        scale = angle / radius * (1 + a2 * (terms[0] + a2 * (terms[1] + a2 * (terms[2] + a2 * terms[3]))))
        return x * scale, y * scale
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = terms
    scale = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    scale += 2 * (p1 * y + p2 * x)
    return x * scale + r2 * (p2 + s1 + s2 * r2), y * scale + r2 * (p1 + s3 + s4 * r2)


@dataclass(frozen=True)
class Lens:
    """The projection from rays to image pixels. Pixel centres are at integer coordinates."""

    size: Size
    focal_px: tuple[float, float]
    """Negative along an axis on which the image is mirrored."""
    principal_px: tuple[float, float]
    distortion: tuple[float, ...] = ()
    """The leading `PINHOLE_TERMS`, or `FISHEYE_TERMS`."""
    fisheye: bool = False

    @cached_property
    def terms(self) -> Floats:
        """`distortion`, padded with zeros."""
        count = len(FISHEYE_TERMS if self.fisheye else PINHOLE_TERMS)
        return np.pad(np.array(self.distortion, np.float64), (0, count - len(self.distortion)))

    @property
    def trimmed_terms(self) -> Floats:
        """`terms`, truncated to the minimum of OpenCV's conventional lengths (5, 8 or 12)."""
        return self.terms[: next(count for count in (5, 8, 12) if not self.terms[count:].any())]

    @property
    def matrix(self) -> Floats:
        (fx, fy), (cx, cy) = self.focal_px, self.principal_px
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])

    @property
    def mean_focal_px(self) -> float:
        return float(np.sqrt(abs(self.focal_px[0] * self.focal_px[1])))

    @property
    def mirrored(self) -> bool:
        return self.focal_px[0] * self.focal_px[1] < 0

    @cached_property
    def max_radius(self) -> float:
        """The tangent of the maximum ray angle up to which the distortion is monotonic."""
        tangents = np.tan(np.radians(np.linspace(0, 88, 353)))
        right, left = (distort_rays(s * tangents, 0 * tangents, self.terms, self.fisheye)[0] for s in (1, -1))
        return float(tangents[np.append(np.diff(right - left) <= 0, True).argmax()])

    def project_rays(self, rays: Floats) -> Floats:
        """Return the (..., 2) pixels of (..., 3) `rays`; NaN behind the camera and beyond `max_radius`."""
        depth = np.where(rays[..., 2] > 0, rays[..., 2], np.nan)
        x, y = rays[..., 0] / depth, rays[..., 1] / depth
        x = np.where(x * x + y * y <= self.max_radius**2, x, np.nan)
        distorted = np.stack(distort_rays(x, y, self.terms, self.fisheye), axis=-1)
        return np.asarray(distorted * self.focal_px + self.principal_px)

    def unproject_pixels(self, pixels: Floats) -> Floats:
        """Return (..., 3) rays with z = 1, by Newton's method; NaN where no ray projects to the pixel."""

        def distort_ray(ray: Floats) -> Floats:
            x, y = distort_rays(ray.real, ray.imag, self.terms, self.fisheye)
            return np.asarray(x + 1j * y)

        target = (np.asarray(pixels, np.float64) - self.principal_px) / self.focal_px @ [1, 1j]
        ray, step = target, 1e-7
        with np.errstate(all="ignore"):
            for _ in range(30):
                ray = ray * np.minimum(1, self.max_radius / (np.abs(ray) + 1e-30))
                distorted = distort_ray(ray)
                residual = target - distorted
                if not (np.abs(residual) > 1e-12).any():
                    break
                by_x, by_y = ((distort_ray(ray + delta) - distorted) / step for delta in (step, 1j * step))
                update = (residual.conj() * by_y).imag + 1j * (by_x.conj() * residual).imag
                ray = ray + update / (by_x.conj() * by_y).imag
        rays = np.stack([ray.real, ray.imag, np.ones(ray.shape)], axis=-1)
        return np.where((np.abs(residual) < 1e-8)[..., None], rays, np.nan)

    def resample_pixels(self, scale: Floats, shift: Floats, size: Size) -> "Lens":
        """Return this lens for an image whose pixel coordinates are `scale` × the current ones + `shift`."""
        (fx, fy), (cx, cy) = (scale * self.focal_px).tolist(), (scale * self.principal_px + shift).tolist()
        return replace(self, size=size, focal_px=(fx, fy), principal_px=(cx, cy))

    def flip_horizontally(self) -> "Lens":
        """Return this lens for a horizontally mirrored image."""
        return self.resample_pixels(np.array([-1.0, 1.0]), np.array([self.size[0] - 1.0, 0.0]), self.size)


@dataclass(frozen=True)
class Readout:
    """The device that captured an image, and the sensor region that the image covers."""

    serial: str
    region: tuple[int, int, int, int]
    """Left, top, width and height, in unbinned and unflipped sensor pixels."""
    binning: int = 1
    flips: tuple[bool, bool] = (False, False)
    """Horizontal and vertical."""

    @property
    def size(self) -> Size:
        return self.region[2] // self.binning, self.region[3] // self.binning

    def get_sensor_transform(self) -> tuple[Floats, Floats]:
        """Return the scale and shift from image coordinates to sensor coordinates."""
        scale = np.where(self.flips, -1.0, 1.0) * self.binning
        edge = np.add(self.region[:2], np.multiply(self.region[2:], self.flips)) - 0.5
        return scale, edge + scale / 2

    def convert_lens(self, lens: Lens, other: "Readout") -> Lens:
        """Convert `lens`, calibrated with this readout, exactly to the readout `other`."""
        scale, shift = self.get_sensor_transform()
        other_scale, other_shift = other.get_sensor_transform()
        return lens.resample_pixels(scale / other_scale, (shift - other_shift) / other_scale, other.size)


@dataclass(frozen=True)
class Shading:
    """A camera's response to linear light, relative to the mean of the rig."""

    gain: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """Red, green and blue, on the optical axis."""
    vignetting: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """a, b and c in exp(a r² + b r⁴ + c r⁶); r is in focal lengths from the principal point."""

    def compute_response(self, lens: Lens, pixels: Floats) -> Floats:
        """Return the (..., 3) ratio of recorded to true brightness at (..., 2) `pixels`."""
        x, y = ((pixels[..., k] - lens.principal_px[k]) / lens.focal_px[k] for k in (0, 1))
        r2, (a, b, c) = x * x + y * y, self.vignetting
        falloff = np.exp(np.clip(r2 * (a + r2 * (b + r2 * c)), -MAX_LOG_FALLOFF, MAX_LOG_FALLOFF))
        return np.stack([falloff * gain for gain in self.gain], axis=-1)


@dataclass(frozen=True, eq=False)
class Camera:
    """A point P in the rig's frame is `rotation @ (P - position_mm)` in the camera's frame."""

    name: str
    lens: Lens
    rotation: Floats
    position_mm: Floats
    shading: Shading = Shading()
    readout: Readout | None = None
    """None unless the calibration images came from a take or a live array."""

    def project_points(self, points_mm: Floats) -> Floats:
        """Return the (..., 2) source pixels of (..., 3) points in the rig's frame."""
        return self.lens.project_rays((points_mm - self.position_mm) @ self.rotation.T)

    def transform_to_frame(self, axes: Floats, origin_mm: Floats) -> "Camera":
        """Return this camera in the frame whose axes are the rows of `axes`."""
        position_mm = axes @ (self.position_mm - origin_mm)
        return replace(self, rotation=self.rotation @ axes.T, position_mm=position_mm)

    def apply_rotation(self, vector: Floats) -> "Camera":
        """Return this camera rotated about its centre by an axis-angle `vector` (rig frame, radians)."""
        return replace(self, rotation=self.rotation @ make_rotation_matrix(vector).T)
