"""The simulated camera: supersampled radiance to 8-bit images."""

import math
from dataclasses import astuple, dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from recon.geometry.filters import blur_planes, compute_luma, pad_edges
from recon.training.raytracer import SUPERSAMPLING
from recon.training.textures import sample_log_uniform

FILTER_RADIUS = 6
"""In supersamples."""
DCT_SIZE = 8


@dataclass(frozen=True)
class Sensor:
    """Parameters that all cameras of a scene share. Intensities are fractions of white."""

    mean_level: float = 0.45
    gamma: float = 2.2
    """The pixel filter averages intensities raised to this power."""
    tone_exponent: float = 1.0
    saturation: float = 1.0
    sharpening: float = 0.0
    chroma_blur: float = 0.0
    noise: float = 0.0
    noise_correlation: float = 0.0
    """Between neighbouring pixels, from 0 to 1."""
    luma_noise_fraction: float = 0.0
    jpeg_step: float = 0.0
    """The quantization step of the lowest DCT frequencies."""


@dataclass(frozen=True)
class CameraModel:
    """A scene's optics and sensor, and how much its cameras differ."""

    sensor: Sensor = Sensor()
    blur_px: float = 0.42
    blur_spread: float = 0.0
    defocus_px: float = 0.0
    gain_spread: float = 0.0
    misalignment_px: float = 0.0


IDEAL_CAMERAS = CameraModel()


def sample_camera_model(rng: Generator) -> CameraModel:
    """A random imperfect camera, or 4 times in 10 a renderer: aligned, aliased and almost noise-free."""
    is_photograph = rng.random() < 0.6

    def occurs(probability: float) -> bool:
        return is_photograph and rng.random() < probability

    sensor = Sensor(
        mean_level=rng.uniform(0.2, 0.62),
        gamma=float(rng.choice([1, 2.2])),
        tone_exponent=rng.uniform(0.7, 1.35),
        saturation=0 if rng.random() < 0.06 else rng.uniform(0.4, 1.2),
        sharpening=rng.uniform(0, 1.5) * (rng.random() < 0.35),
        chroma_blur=rng.random() * occurs(0.5),
        noise=sample_log_uniform(rng, 0.001, 0.02)
        if is_photograph
        else sample_log_uniform(rng, 0.0002, 0.008),
        noise_correlation=rng.random() * is_photograph,
        luma_noise_fraction=rng.random(),
        jpeg_step=sample_log_uniform(rng, 1, 7) / 255 * occurs(0.2),
    )
    return CameraModel(
        sensor,
        blur_px=rng.uniform(0.33, 0.9) if is_photograph else rng.uniform(0.17, 0.5),
        blur_spread=0.08 * rng.random() * is_photograph,
        defocus_px=rng.uniform(0.3, 1.6) * occurs(0.3),
        gain_spread=sample_log_uniform(rng, 0.002, 0.05) * occurs(0.7),
        misalignment_px=sample_log_uniform(rng, 0.03, 0.9) * occurs(0.7),
    )


def sample_sensor_table(
    rng: Generator, model: CameraModel, mixing: NDArray[np.float64]
) -> NDArray[np.float32]:
    """One row per view: the `Sensor` fields, the blur, and a gain plane for each channel.

    `mixing` is (views, cameras): the weight of each camera's random error in each view.
    """
    view_count, camera_count = mixing.shape
    blur_px = model.blur_px * np.exp(rng.normal(0, model.blur_spread, (camera_count, 1)))
    gain = rng.normal(0, model.gain_spread, (camera_count, 3, 3)) * np.array([0.4, 0.3, 0.3])[:, None]
    gain[:, 0] += rng.normal(0, model.gain_spread, (camera_count, 1))
    per_view = mixing @ np.hstack([blur_px, gain.reshape(camera_count, -1)])
    return np.hstack([np.tile(astuple(model.sensor), (view_count, 1)), per_view]).astype(np.float32)


def measure_mean_radiance(radiance: Tensor) -> Tensor:
    """(views,), from a subsample of (views, 3, height, width)."""
    return radiance[..., ::16, ::16].mean((1, 2, 3))


def _decimate_rows(radiance: Tensor, taps: Tensor) -> Tensor:
    """Filter and decimate the second-last axis with per-view `taps`."""
    margin, height = FILTER_RADIUS - SUPERSAMPLING // 2, radiance.shape[-2]
    padded = pad_edges(radiance, 0, 0, margin, margin)
    filtered = torch.zeros_like(radiance[..., ::SUPERSAMPLING, :])
    for index, tap in enumerate(taps[..., None, None, None].unbind(1)):
        filtered = filtered.addcmul(tap, padded[..., index : index + height - 2 : SUPERSAMPLING, :])
    return filtered


def _compute_jpeg_error(brightness: Tensor, step: Tensor) -> Tensor:
    """The error that quantizing the 8×8 DCT blocks adds to (views, 1, height, width) `brightness`."""
    height, width = brightness.shape[-2:]
    frequency = torch.arange(DCT_SIZE, device=brightness.device)[:, None]
    basis = torch.cos((frequency.T + 0.5) * frequency * (math.pi / DCT_SIZE))
    basis = basis / basis.square().sum(1, keepdim=True).sqrt()
    padded = pad_edges(brightness, 0, -width % DCT_SIZE, 0, -height % DCT_SIZE)
    blocks = padded.unflatten(3, (-1, DCT_SIZE)).unflatten(2, (-1, DCT_SIZE))
    coefficients = torch.einsum("uy,ncaybx,vx->ncabuv", basis, blocks, basis)
    steps = (step[..., None, None] + 1e-7) * (1 + 0.4 * (frequency + frequency.T))
    error = (coefficients / steps).round() * steps - coefficients
    return torch.einsum("uy,ncabuv,vx->ncaybx", basis, error, basis).reshape_as(padded)[..., :height, :width]


def simulate_sensor(
    radiance: Tensor, mean_radiance: Tensor, table: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """The recorded 8-bit images and the noise-free ones, each (views, 3, height, width) in [0, 1].

    `mean_radiance` sets each view's exposure, and `noise` is (views, 4, height, width) of unit variance.
    """
    columns = table[..., None, None, None].unbind(1)
    level, gamma, tone, saturation, sharpening, chroma_blur, sigma, correlation, common, jpeg_step = columns[
        :10
    ]
    exposure = (level / mean_radiance[:, None, None, None].clamp_min(0.01)).clamp(0.3, 2.4)
    offsets = torch.arange(-FILTER_RADIUS, FILTER_RADIUS + 1, device=radiance.device) / SUPERSAMPLING
    taps = (-0.5 * (offsets / table[:, 10:11]).square()).softmax(1)
    light = (radiance * exposure).clamp(1e-4, 2) ** gamma
    images = _decimate_rows(_decimate_rows(light, taps).mT, taps).mT ** (tone / gamma)
    brightness = compute_luma(images)[:, None]
    chroma = images - brightness
    images = brightness + torch.lerp(chroma, blur_planes(chroma, 1), chroma_blur)
    images = images + sharpening * (images - blur_planes(images, 1))
    gain, slope_x, slope_y = table[:, 11:].view(-1, 3, 3, 1, 1).unbind(1)
    y, x = (torch.linspace(-1, 1, length, device=radiance.device) for length in images.shape[-2:])
    images = images * (1 + gain + slope_x * x + slope_y * y[:, None])
    noise = torch.lerp(noise[:, :3], noise[:, 3:], common)
    noise = (
        torch.lerp(noise, 2 * blur_planes(noise, 1), correlation * 0.8)
        * sigma
        * (0.7 + brightness.clamp(0, 1))
    )
    clean, noisy = (
        torch.lerp(compute_luma(rgb)[:, None], rgb, saturation).clamp(0, 1)
        for rgb in (images, images + noise)
    )
    compressed = noisy + _compute_jpeg_error(compute_luma(noisy)[:, None], jpeg_step)
    return (compressed.clamp(0, 1) * 255).round() / 255, clean
