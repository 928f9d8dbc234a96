"""Every camera's disparity by the learned sweep and refiner, level by level and tile by tile."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from common.progress import Progress, create_progress_subrange
from recon.devices import enable_autocast
from recon.field import LightField
from recon.geometry.disparity import compute_search_radius_px, get_disparity_range_px
from recon.geometry.exposure import Exposure
from recon.geometry.filters import downsample_planes
from recon.geometry.learned.plane_sweep import CONTEXT_CHANNELS, STRIDE, PlaneSweep
from recon.geometry.learned.refiner import Refiner
from recon.geometry.neighbours import Layout, Neighbours
from recon.geometry.sampling import Atlas
from recon.geometry.tiles import Window, limit_tile_px, plan_tiles, split_batches

SWEEP_LEVEL = STRIDE.bit_length() - 1
"""The finest pyramid level at which the sweep runs."""
PLANE_COUNT_RANGE = (24, 48)
PLANE_SPACING_RANGE = (0.1, 0.9)
"""In the sweep's own pixels."""
MAX_GROUP_CAMERAS = 12
CONTEXT_PX = 32
SWEEP_BYTES_PER_PX = 60_000
REFINER_BYTES_PER_PX = 3000


def plan_sweep(far_px: float, near_px: float) -> tuple[Tensor, int]:
    """The planes to sweep, in pixels of the returned pyramid level: the finest that needs few enough."""
    (min_count, max_count), (min_spacing, max_spacing) = PLANE_COUNT_RANGE, PLANE_SPACING_RANGE
    span_px = (near_px - far_px) * 1.1 + 2
    level = max(SWEEP_LEVEL, math.ceil(math.log2(span_px / max_spacing / max_count)))
    count = max(min_count, 4 * math.ceil(span_px / 2**level / max_spacing / 4))
    spacing = max(span_px / 2**level / (count - 1), min_spacing)
    return (near_px + far_px) / 2 / 2**level + spacing * (torch.arange(count) - (count - 1) / 2), level


@dataclass(frozen=True)
class _Stage:
    """The network of one pyramid level."""

    encode_cameras: Callable[[list[int], Window], Tensor]
    create_atlas: Callable[[Tensor], Atlas]
    estimate: Callable[[Atlas, Tensor, Neighbours], Tensor]
    bytes_per_px: int


class _Estimator:
    def __init__(self, field: LightField, layout: Layout, device: torch.device, memory_mb: int) -> None:
        self._field, self._device, self._memory_mb, self._exposure = field, device, memory_mb, Exposure(field)
        self._matching, self._limits_px = (
            layout.select_weighted_matching_cameras(),
            get_disparity_range_px(field, layout),
        )
        self.planes, self.top_level = plan_sweep(*self._limits_px)

    def _load_images(self, cameras: list[int], window: Window, level: int) -> Tensor:
        """(cameras, 3, h, w): `window` of pyramid `level`."""
        views = self._field.views[cameras, *window.scale(2**level).slices]
        images = self._exposure.convert_to_planes(views, self._device)
        for _ in range(level):
            images = downsample_planes(images)
        return images.expand(-1, 3, -1, -1)

    def create_sweep_stage(self, sweep: PlaneSweep) -> _Stage:
        planes = self.planes.to(self._device)

        def encode_cameras(cameras: list[int], window: Window) -> Tensor:
            images = self._load_images(cameras, window.scale(STRIDE), self.top_level - SWEEP_LEVEL)
            return sweep.encode_cameras(images)

        def estimate(atlas: Atlas, encodings: Tensor, cameras: Neighbours) -> Tensor:
            return sweep.forward(atlas, encodings, cameras, planes.expand(len(cameras), -1))[0]

        return _Stage(encode_cameras, sweep.create_atlas, estimate, SWEEP_BYTES_PER_PX)

    def create_refiner_stage(self, refiner: Refiner, coarse: Tensor, level: int) -> _Stage:
        def encode_cameras(cameras: list[int], window: Window) -> Tensor:
            images = self._load_images(cameras, window, level)
            return refiner.encode_cameras(images, coarse[cameras, :, *window.scale(0.5).slices])

        def estimate(atlas: Atlas, encodings: Tensor, cameras: Neighbours) -> Tensor:
            return refiner.forward(atlas, encodings, cameras)[0]

        return _Stage(encode_cameras, refiner.create_atlas, estimate, REFINER_BYTES_PER_PX)

    def run_stage(self, stage: _Stage, level: int, progress: Progress) -> Tensor:
        """Every camera's estimate at `level`; at level 0, only its disparity."""
        frame = Window.of(self._field.size).scale(2**-level)
        channel_count = 3 + CONTEXT_CHANNELS if level else 1
        estimates = torch.empty(len(self._field), channel_count, *frame.size, device=self._device)
        max_px = limit_tile_px(self._memory_mb * 2**20 // stage.bytes_per_px, self._device)
        radius_px = math.ceil(compute_search_radius_px(self._matching, self._limits_px) / 2**level) + 4
        matching, completed_px = self._matching.scale_to_level(level), 0
        for job in plan_tiles(matching, frame, frame.size, max_px, CONTEXT_PX, radius_px, MAX_GROUP_CAMERAS):
            parts = split_batches(len(job.cameras), job.source.area, max_px, self._device)
            encodings = torch.cat([stage.encode_cameras(job.cameras[part], job.source) for part in parts])
            atlas, neighbours = stage.create_atlas(encodings), job.neighbours.to(self._device)
            for batch in split_batches(len(neighbours), job.window.area, max_px, self._device):
                progress("Matching views", completed_px / (len(estimates) * frame.area))
                reference = encodings[
                    neighbours.index[batch, 0], :, *job.window.translate_into(job.source).slices
                ]
                result = stage.estimate(atlas, reference, neighbours[batch].select_cameras(slice(1, None)))
                cropped = result[:, :channel_count, *job.tile.translate_into(job.window).slices]
                estimates[job.viewpoints][batch][..., *job.tile.slices] = cropped
                completed_px += len(result) * job.tile.area
        return estimates


def estimate_learned_disparity(
    sweep: PlaneSweep,
    refiner: Refiner,
    field: LightField,
    layout: Layout,
    device: torch.device,
    memory_mb: int,
    progress: Progress,
) -> Tensor:
    """(views, 1, height, width) in pixels per baseline. `field` is surveyed."""
    estimator = _Estimator(field, layout, device, memory_mb)
    with enable_autocast(device):
        stage = estimator.create_sweep_stage(sweep)
        estimates = estimator.run_stage(
            stage, estimator.top_level, create_progress_subrange(progress, 0, 0.25)
        )
        for level in reversed(range(estimator.top_level)):
            start, end = (0.25 + 0.75 / 4**exponent for exponent in (level + 1, level))
            stage = estimator.create_refiner_stage(refiner, estimates, level)
            estimates = estimator.run_stage(stage, level, create_progress_subrange(progress, start, end))
    return estimates
