"""An endless, seeded stream of ray-traced training batches with true disparity."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from common.errors import PlenorigError
from common.progress import Progress, ignore_progress, run_in_thread_pool
from recon.geometry.neighbours import MATCHED_CAMERAS, Layout, Neighbours
from recon.geometry.stack import CAMERAS
from recon.training import layouts
from recon.training.raytracer import SUPERSAMPLING, trace_view
from recon.training.scene_tables import sample_scene
from recon.training.sensor import measure_mean_radiance, sample_camera_model, simulate_sensor
from recon.training.texture_banks import generate_banks
from recon.training.textures import Size, sample_log_uniform

MEAN_CAMERA_COUNT = 4
"""Every batch has exactly this many cameras per scene in total, so that its shapes are static."""
TARGET_COUNT = 3
PLANE_COUNT = 24
PLANE_SPACING_PX = (0.4, 5.0)
MAX_PARALLAX_FRACTION = 0.32
"""Of the image width, per baseline."""
MAX_WORKERS = 6


class SceneBatch(NamedTuple):
    images: Tensor
    """(N, 3, H, W): the cameras of all scenes."""
    disparity: Tensor
    """(N, 1, H, W), true."""
    planes: Tensor
    """(N, PLANE_COUNT): the disparities to sweep."""
    matching: Neighbours
    """The cameras that each camera is matched against."""
    targets: Tensor
    """(T, 3, H, W): noise-free withheld views."""
    blending: Neighbours
    """The cameras around each target."""


def _sample_disparity_range(rng: Generator, width: int) -> tuple[float, float]:
    """Narrow and wide baselines equally often; mostly converged, and sometimes parallel cameras."""
    max_px = max(15, MAX_PARALLAX_FRACTION * width)
    span_px = sample_log_uniform(rng, 2, 20) if rng.random() < 0.5 else sample_log_uniform(rng, 14, max_px)
    far = -span_px * rng.uniform(0.1, 0.9)
    if rng.random() < 0.2:
        far = rng.uniform(0, min(0.6 * span_px, max(0, max_px - span_px)))
    return far, far + span_px


def _pad_neighbours(cameras: Neighbours, count: int, first_index: int, name: str) -> dict[str, np.ndarray]:
    """Arrays for `count` cameras per viewpoint, the added ones with a prior of 0."""
    columns = np.minimum(np.arange(count), cameras.index.shape[1] - 1)
    return {
        f"{name}_index": cameras.index.numpy()[:, columns] + first_index,
        f"{name}_step": cameras.step.numpy()[:, columns],
        f"{name}_prior": cameras.prior.numpy()[:, columns] * (columns == np.arange(count)),
    }


class SceneTableDataset(Dataset[dict[str, Tensor]]):
    """The tables of batch `index`, which depend only on `seed` and `index`. Camera rows precede targets."""

    def __init__(self, seed: int, scene_count: int, size: Size, bank_sizes: tuple[int, int]) -> None:
        self._seed, self._scene_count, self._size, self._bank_sizes = seed, scene_count, size, bank_sizes

    def _sample_tables(self, rng: Generator, camera_count: int, first_index: int) -> dict[str, np.ndarray]:
        cameras = layouts.sample_cameras(rng, camera_count)
        targets, layout = layouts.sample_targets(rng, cameras, TARGET_COUNT), Layout.from_positions(cameras)
        blending = layout.select_blending_cameras(targets, CAMERAS)
        # A target has the weighted mean of its cameras' errors; the remainder would be unpredictable.
        identity = np.eye(camera_count)
        mixing = np.vstack(
            [identity, (identity[blending.index] * blending.prior.numpy()[..., None]).sum(axis=1)]
        )
        far, near = _sample_disparity_range(rng, self._size[1])
        scene = sample_scene(
            rng,
            np.vstack([cameras, targets]),
            mixing,
            self._size,
            (far, near),
            sample_camera_model(rng),
            self._bank_sizes,
        )
        # An estimated disparity range is usually too wide, and occasionally too narrow.
        margin = rng.uniform(-0.04, 0.2, 2) * (near - far) + rng.uniform(0, 2, 2)
        margin += rng.uniform(0, 30, 2) * (rng.random() < 0.2)
        per_view = {
            "objects": np.broadcast_to(scene.objects, (len(mixing), *scene.objects.shape)),
            "views": scene.views,
            "bounds": scene.bounds,
            "sensors": scene.sensors,
            "first_camera": np.full(len(mixing), first_index),
        }
        return {
            **{f"camera_{name}": table[:camera_count] for name, table in per_view.items()},
            **{f"target_{name}": table[camera_count:] for name, table in per_view.items()},
            "disparity_per_z": np.full(camera_count, scene.disparity_per_z, np.float32),
            "plane_margin": np.tile(margin.astype(np.float32), (camera_count, 1)),
            **_pad_neighbours(
                layout.select_weighted_matching_cameras().select_cameras(slice(1, None)),
                MATCHED_CAMERAS,
                first_index,
                "matching",
            ),
            **_pad_neighbours(blending, CAMERAS, first_index, "blending"),
        }

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        rng, counts = np.random.default_rng([self._seed, index, 4]), np.zeros(1, np.int64)
        while counts.sum() != MEAN_CAMERA_COUNT * self._scene_count:
            counts = rng.choice(
                layouts.CAMERA_COUNTS, self._scene_count, p=layouts.CAMERA_COUNT_PROBABILITIES
            )
        scenes = [
            self._sample_tables(rng, *map(int, pair))
            for pair in zip(counts, counts.cumsum() - counts, strict=True)
        ]
        tables = {name: np.concatenate([scene[name] for scene in scenes]) for name in scenes[0]}
        for name in ("objects", "views", "bounds", "sensors", "first_camera"):
            tables[name] = np.concatenate([tables.pop(f"camera_{name}"), tables.pop(f"target_{name}")])
        tables["noise_seed"] = rng.integers(2**62, size=1)
        return {name: torch.from_numpy(np.ascontiguousarray(table)) for name, table in tables.items()}


def _assemble_batch(tables: dict[str, Tensor], radiance: Tensor, depth: Tensor, noise: Tensor) -> SceneBatch:
    camera_count, first_camera = len(tables["disparity_per_z"]), tables["first_camera"]
    images, clean = simulate_sensor(
        radiance, measure_mean_radiance(radiance)[first_camera], tables["sensors"], noise
    )
    disparity = depth[:camera_count, None] * tables["disparity_per_z"][:, None, None, None]
    is_same_scene = first_camera[:camera_count, None] == first_camera[:camera_count]
    far = (
        torch.where(is_same_scene, disparity.amin((1, 2, 3)), torch.inf).amin(1)
        - tables["plane_margin"][:, 0]
    )
    near = (
        torch.where(is_same_scene, disparity.amax((1, 2, 3)), -torch.inf).amax(1)
        + tables["plane_margin"][:, 1]
    )
    spacing = ((near - far) / (PLANE_COUNT - 1)).clamp(*PLANE_SPACING_PX)
    offsets = torch.arange(PLANE_COUNT, device=depth.device) - (PLANE_COUNT - 1) / 2
    planes = (near + far)[:, None] / 2 + spacing[:, None] * offsets

    def get_neighbours(name: str) -> Neighbours:
        step = tables[f"{name}_step"]
        return Neighbours(tables[f"{name}_index"], step, torch.zeros_like(step), tables[f"{name}_prior"])

    images, targets = images[:camera_count].contiguous(), clean[camera_count:].contiguous()
    return SceneBatch(
        images, disparity, planes, get_neighbours("matching"), targets, get_neighbours("blending")
    )


def _trace_views_on_cpu(*tensors: Tensor) -> None:
    objects, views, bounds, textures, masks, radiance, depth = (tensor.numpy() for tensor in tensors)

    def trace_one_view(index: int) -> None:
        trace_view(
            objects[index], views[index], bounds[index], textures, masks, radiance[index], depth[index]
        )

    run_in_thread_pool(trace_one_view, len(views), "Tracing views", ignore_progress)


def _load_cuda_tracer() -> Callable[..., None]:
    try:
        from recon.training.raytracer_cuda import trace_views
    except ImportError as error:
        raise PlenorigError(
            "training at best quality on CUDA needs numba-cuda; install Plenorig's cuda-training extra"
        ) from error
    return trace_views


class SceneRenderer:
    """Renders the batches of one seed: on the GPU for CUDA, and otherwise on the CPU."""

    def __init__(
        self,
        seed: int,
        scene_count: int,
        size: Size,
        texture_count: int,
        device: torch.device,
        progress: Progress,
    ) -> None:
        self._is_cuda = device.type == "cuda"
        self._trace_views = _load_cuda_tracer() if self._is_cuda else _trace_views_on_cpu
        self._assemble_batch = (
            torch.compile(_assemble_batch, dynamic=False) if self._is_cuda else _assemble_batch
        )
        self._device, self._size = device if self._is_cuda else torch.device("cpu"), size
        bank_sizes = texture_count, (texture_count + 1) // 2
        self._dataset = SceneTableDataset(seed, scene_count, size, bank_sizes)
        self._banks = [
            torch.from_numpy(bank).to(self._device)
            for bank in generate_banks(seed, *bank_sizes, progress, use_photographs=True)
        ]

    def _render_batch(self, tables: dict[str, Tensor]) -> SceneBatch:
        generator = torch.Generator(self._device).manual_seed(int(tables.pop("noise_seed")))
        tables = {name: table.to(self._device, non_blocking=True) for name, table in tables.items()}
        views, (height, width) = tables["views"], self._size
        depth = views.new_empty(len(views), height, width)
        radiance = views.new_empty(len(views), 3, height * SUPERSAMPLING, width * SUPERSAMPLING)
        self._trace_views(tables["objects"], views, tables["bounds"], *self._banks, radiance, depth)
        noise = torch.randn(len(views), 4, height, width, generator=generator, device=self._device)
        return self._assemble_batch(tables, radiance, depth, noise)

    def render_batches(self, indices: range) -> Iterator[SceneBatch]:
        """On CUDA, worker processes prepare the tables of long ranges ahead of the GPU."""
        worker_count = min(MAX_WORKERS, (os.cpu_count() or 1) - 1, len(indices) // 50) * self._is_cuda
        loader = DataLoader(
            self._dataset, None, sampler=indices, num_workers=worker_count, pin_memory=self._is_cuda
        )
        return map(self._render_batch, loader)
