"""Generated light fields: ray-traced scenes seen by imperfect cameras."""

from typing import Any

import numpy as np
import torch

from common.progress import ignore_progress, run_in_thread_pool
from recon.devices import convert_to_views
from recon.field import Grid, LightField
from recon.training.raytracer import SUPERSAMPLING, trace_view
from recon.training.scene_tables import sample_scene
from recon.training.sensor import (
    IDEAL_CAMERAS,
    CameraModel,
    measure_mean_radiance,
    sample_camera_model,
    simulate_sensor,
)
from recon.training.texture_banks import generate_banks
from recon.training.textures import Size

__all__ = ["IDEAL_CAMERAS", "generate_field"]

BANK_SIZES = (8, 4)


def generate_field(
    seed: int,
    positions: Any,
    size: Size = (192, 256),
    parallax_px: float = 3.0,
    *,
    grid: Grid | None = None,
    cameras: CameraModel | None = None,
) -> LightField:
    """A random scene, seen from (N, 2) `positions`, with its true disparity range.

    Objects are placed within a disparity range that is `parallax_px` per step wide and includes zero.
    `cameras` fixes the optics and the sensor, which are otherwise random too.
    """
    rng, positions = np.random.default_rng(seed), np.asarray(positions, np.float64)
    centred = positions - (positions.min(axis=0) + positions.max(axis=0)) / 2
    far, model = -parallax_px * rng.uniform(0.15, 0.85), cameras or sample_camera_model(rng)
    scene = sample_scene(
        rng, centred, np.eye(len(positions)), size, (far, far + parallax_px), model, BANK_SIZES
    )
    banks = generate_banks(seed, *BANK_SIZES)
    views, z_ranges = np.empty((len(positions), *size, 3), np.uint8), np.empty((len(positions), 2))

    def trace_radiance(index: int) -> torch.Tensor:
        radiance = np.empty((3, size[0] * SUPERSAMPLING, size[1] * SUPERSAMPLING), np.float32)
        depth = np.empty(size, np.float32)
        trace_view(scene.objects, scene.views[index], scene.bounds[index], *banks, radiance, depth)
        z_ranges[index] = depth.min(), depth.max()
        return torch.from_numpy(radiance[None])

    first_radiance = trace_radiance(0)
    mean_radiance = measure_mean_radiance(first_radiance)

    def render_view(index: int) -> None:
        noise = np.random.default_rng([seed, index, 3]).standard_normal((1, 4, *size), np.float32)
        radiance, sensor = trace_radiance(index) if index else first_radiance, scene.sensors[[index]]
        image, _ = simulate_sensor(radiance, mean_radiance, torch.from_numpy(sensor), torch.from_numpy(noise))
        views[index] = convert_to_views(image, views.dtype)[0]

    run_in_thread_pool(render_view, len(positions), "Rendering views", ignore_progress)
    far, near = (float(z * scene.disparity_per_z) for z in (z_ranges.min(), z_ranges.max()))
    return LightField(views, positions, grid, handedness=(1, 1), disparity_range=(far, near))
