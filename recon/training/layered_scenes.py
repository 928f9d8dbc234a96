"""Generated light fields of textured layers, for dense grids with little parallax.

A view costs a fraction of a ray-traced one. The published methods and the layout search need thousands.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from recon.field import Grid, LightField
from recon.training.textures import (
    FloatImage,
    Size,
    generate_blank_texture,
    generate_outline,
    generate_smooth_noise,
    generate_texture,
    sample_log_uniform,
)

SUPERSAMPLING = 2


@dataclass(frozen=True)
class Layer:
    """One surface, as the central viewpoint sees it. Lengths are in supersampled pixels."""

    origin: NDArray[np.float64]
    """(x, y) of its top-left corner."""
    colour: FloatImage
    """(height, width, 4): linear RGB, premultiplied, and opacity."""
    disparity: FloatImage
    """(height, width), pixels per step."""
    gloss: FloatImage | None
    """(height, width): a reflection, which moves as though it lay `gloss_disparity` nearer."""
    gloss_disparity: float

    def draw_onto(
        self, canvas: FloatImage, nearest: FloatImage, step: NDArray[np.float64], shift: Any
    ) -> None:
        """Paint over `canvas`, where not behind `nearest`, for a camera `step` from the centre."""
        origin = self.origin + shift
        moves = -np.outer(cv2.minMaxLoc(self.disparity)[:2], step)
        left, top = np.maximum(origin + moves.min(axis=0), 0).astype(int)
        far_corner = origin + moves.max(axis=0) + self.disparity.shape[::-1]
        right, bottom = np.minimum(far_corner + 1, nearest.shape[::-1]).astype(int)
        if right <= left or bottom <= top:
            return
        x0 = np.arange(left, right, dtype=np.float32)[None] - float(origin[0])
        y0 = np.arange(top, bottom, dtype=np.float32)[:, None] - float(origin[1])
        step_x, step_y = step.tolist()
        disparity: FloatImage = np.full((bottom - top, right - left), cv2.mean(self.disparity)[0], np.float32)
        for _ in range(4):  # Surfaces are gentle enough for a fixed-point search to find each ray's hit.
            x, y = x0 + disparity * step_x, y0 + disparity * step_y
            disparity = cv2.remap(self.disparity, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        x, y = x0 + disparity * step_x, y0 + disparity * step_y
        colour: FloatImage = cv2.remap(self.colour, x, y, cv2.INTER_LINEAR)
        opacity = cv2.extractChannel(colour, 3)
        if self.gloss is not None:
            x, y = x + self.gloss_disparity * step_x, y + self.gloss_disparity * step_y
            shine = cv2.remap(self.gloss, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
            colour += cv2.merge([shine * opacity] * 4)
        window, depth = canvas[top:bottom, left:right], nearest[top:bottom, left:right]
        in_front = disparity >= depth
        painted = window * cv2.merge([1 - opacity] * 4) + colour
        window[:] = cv2.copyTo(painted, in_front.view(np.uint8), window.copy())
        np.copyto(depth, disparity, where=in_front & (opacity > 0.5))


def _generate_surface(rng: Generator, size: Size, span: float, radius_steps: float) -> FloatImage:
    """Slant and curvature, in disparity, mild enough that no camera sees the surface fold over."""
    y, x = np.indices(size, np.float32)
    slant = rng.normal(0, 0.3, 2) * span / max(size) * (rng.random() < 0.75)
    surface = (x - size[1] / 2) * float(slant[0]) + (y - size[0] / 2) * float(slant[1])
    if rng.random() < 0.6:
        cell_px = sample_log_uniform(rng, 25, 200)
        surface += generate_smooth_noise(rng, size, cell_px) * (span * cell_px * rng.uniform(0, 0.0007))
    max_slope = max(np.abs(np.diff(surface[::4, ::4], axis=axis)).max() / 4 for axis in (0, 1))
    return np.asarray(surface * float(min(1, 0.35 / (max_slope * radius_steps + 1e-9))))


def _generate_layers(
    rng: Generator, size: Size, limits: tuple[float, float], radius_steps: float
) -> list[Layer]:
    """A backdrop, often a floor, and objects, from far to near."""
    far, near = limits
    span = near - far
    margin = int(max(abs(far), abs(near)) * radius_steps) + 12
    full_size = size[0] + 2 * margin, size[1] + 2 * margin
    focus = rng.uniform(far, near)
    defocus_px = rng.uniform(0, 9) * (rng.random() < 0.3)
    blank_fraction = rng.choice([0.05, 0.3, 0.6])
    gloss_fraction = rng.choice([0.0, 0.25, 0.7])

    def create_layer(origin: Any, opacity: FloatImage, disparity: FloatImage) -> Layer:
        extent = opacity.shape[0], opacity.shape[1]
        surface = (
            generate_blank_texture(rng, extent)
            if rng.random() < blank_fraction
            else generate_texture(rng, extent)
        )
        colour = cv2.merge([*cv2.split(surface**2), np.ones_like(opacity)])
        blur_px = 0.45 + defocus_px * abs(float(disparity.mean()) - focus) / span
        colour = cv2.GaussianBlur(colour * opacity[..., None], (0, 0), blur_px)
        gloss: Any = None
        if rng.random() < gloss_fraction:
            if rng.random() < 0.6:
                gloss = (
                    np.clip(generate_smooth_noise(rng, extent, sample_log_uniform(rng, 8, 80)) - 0.8, 0, None)
                    ** 2
                )
            else:
                gloss = cv2.GaussianBlur(
                    generate_texture(rng, extent)[..., 0], (0, 0), sample_log_uniform(rng, 0.7, 6)
                )
            gloss = gloss * sample_log_uniform(rng, 0.02, 0.4)
        disparity = np.clip(disparity, far, near).astype(np.float32)
        return Layer(np.array(origin, float), colour, disparity, gloss, rng.normal(-0.15, 0.25) * span)

    backdrop = _generate_surface(rng, full_size, span / 2, radius_steps)
    layers = [
        create_layer((-margin, -margin), np.ones(full_size, np.float32), backdrop - backdrop.min() + far)
    ]
    if rng.random() < 0.45:
        horizon = int(size[0] * rng.uniform(0.1, 0.7))
        floor = size[0] + margin - horizon, full_size[1]
        rise = min(span * rng.uniform(0.5, 1) / (size[0] - horizon), 0.35 / radius_steps)
        ramp = np.indices(floor, np.float32)[0] * rise + far
        layers.append(create_layer((-margin, horizon), np.ones(floor, np.float32), ramp))
    for depth_fraction in np.sort(rng.uniform(0.1, 1, rng.integers(2, 10))):
        height, width = (
            np.array(size) * sample_log_uniform(rng, 0.25, 0.9) * rng.uniform(0.6, 1.4, 2)
        ).astype(int)
        extent = max(int(height), 12), max(int(width), 12)
        origin = rng.random(2) * size[::-1] - np.array(extent[::-1]) / 2
        disparity = (
            _generate_surface(rng, extent, span / 2, radius_steps) + far + float(depth_fraction) * span
        )
        layers.append(create_layer(origin, generate_outline(rng, extent), disparity))
    return layers


@dataclass(frozen=True)
class LayerCameras:
    """What a scene's cameras have in common, and how much they differ."""

    blur_px: float
    sharpening: float
    point_sampled: bool
    noise: float
    gain_spread: float
    misalignment_px: float
    jpeg_quality: int | None

    @classmethod
    def sample_model(cls, rng: Generator) -> "LayerCameras":
        return cls(
            blur_px=rng.uniform(0.4, 1.5) * (rng.random() < 0.5),
            sharpening=rng.uniform(0.1, 0.6) * (rng.random() < 0.3),
            point_sampled=rng.random() < 0.08,
            noise=sample_log_uniform(rng, 0.001, 0.012) * (rng.random() < 0.75),
            gain_spread=sample_log_uniform(rng, 0.003, 0.04) * (rng.random() < 0.35),
            misalignment_px=sample_log_uniform(rng, 0.03, 0.6) * (rng.random() < 0.25),
            jpeg_quality=int(rng.integers(75, 98)) if rng.random() < 0.12 else None,
        )

    def record_view(self, rng: Generator, radiance: FloatImage, gain: float) -> FloatImage:
        """Supersampled linear RGBA -> an 8-bit RGB view."""
        if self.blur_px:
            radiance = cv2.GaussianBlur(radiance, (0, 0), self.blur_px)
        reduction = cv2.INTER_NEAREST if self.point_sampled else cv2.INTER_AREA
        small = cv2.resize(radiance, None, None, 1 / SUPERSAMPLING, 1 / SUPERSAMPLING, reduction)
        view = np.sqrt(np.maximum(cv2.cvtColor(small, cv2.COLOR_RGBA2RGB) * gain, 0))
        if self.noise:
            grain = rng.standard_normal((*view.shape[:2], 4), np.float32) * (self.noise * 0.5**0.5)
            view += grain[..., :3] + grain[..., 3:]
        if self.sharpening:
            view += self.sharpening * (view - cv2.GaussianBlur(view, (0, 0), 0.9))
        pixels: Any = np.clip(view * 255 + 0.5, 0, 255).astype(np.uint8)
        if self.jpeg_quality:
            _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])
            pixels = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
        return np.asarray(pixels)


IDEAL_LAYER_CAMERAS = LayerCameras(0.6, 0.0, False, 0.0, 0.0, 0.0, None)


def generate_layered_field(
    seed: int,
    positions: Any,
    size: Size = (192, 256),
    parallax_px: float = 3.0,
    *,
    grid: Grid | None = None,
    cameras: LayerCameras | None = None,
) -> LightField:
    """A random scene, seen from (N, 2) `positions`.

    `parallax_px` is the width of the disparity range per step; the range holds zero.
    `cameras` fixes the optics and noise, which are otherwise random too.
    """
    rng = np.random.default_rng(seed)
    positions = np.asarray(positions, np.float64)
    centre = (positions.min(axis=0) + positions.max(axis=0)) / 2
    steps = positions - centre
    radius_steps = max(float(np.linalg.norm(steps, axis=1).max()), 1e-3)
    far = -parallax_px * rng.uniform(0.15, 0.85)
    fine = size[0] * SUPERSAMPLING, size[1] * SUPERSAMPLING
    layers = _generate_layers(
        rng, fine, (far * SUPERSAMPLING, (far + parallax_px) * SUPERSAMPLING), radius_steps
    )
    cameras = cameras or LayerCameras.sample_model(rng)
    gain_slope = rng.normal(0, cameras.gain_spread, 2) / radius_steps

    views = []
    for step in steps:
        canvas, nearest = np.zeros((*fine, 4), np.float32), np.full(fine, -np.inf, np.float32)
        shift = rng.normal(0, cameras.misalignment_px * SUPERSAMPLING, 2)
        for layer in layers:
            layer.draw_onto(canvas, nearest, step, shift)
        gain = 1 + float(step @ gain_slope) + rng.normal(0, cameras.gain_spread / 3)
        views.append(cameras.record_view(rng, canvas, gain))
    return LightField(
        np.stack(views), positions, grid, handedness=(1, 1), disparity_range=(far, far + parallax_px)
    )
