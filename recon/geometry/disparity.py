"""Two disparity maps for every captured view, computed tile by tile."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from common.progress import Progress, create_progress_subrange, track_progress
from recon.field import LightField
from recon.geometry.exposure import Exposure
from recon.geometry.filters import upsample_planes
from recon.geometry.flow import refine_by_flow
from recon.geometry.matching import Level, Matcher
from recon.geometry.neighbours import Layout, Neighbours
from recon.geometry.sweep import (
    BROAD_LEVELS,
    check_across_views,
    select_sweep_level,
    sweep_planes,
    upsample_disparity,
)
from recon.geometry.tiles import Window, split_batches

CAMERAS_AT_ONCE = 36
CONTEXT_PX = 32
WORKING_BYTES_PER_PX = 550
CAMERA_BYTES_PER_PX = 100

type DisparityEstimator = Callable[[LightField, Layout, torch.device, int, Progress], Tensor]
"""The signature of `estimate_disparity`."""


def get_disparity_range_px(field: LightField, layout: Layout) -> tuple[float, float]:
    """The surveyed disparity range, per baseline."""
    assert field.disparity_range is not None, "survey the field first"
    far, near = field.disparity_range
    return far * layout.baseline_steps, near * layout.baseline_steps


def compute_search_radius_px(cameras: Neighbours, limits: tuple[float, float]) -> int:
    """The farthest that any point lies from its pixel, in any of `cameras`."""
    return math.ceil(
        float(cameras.step.abs().max()) * max(map(abs, limits)) + float(cameras.shift.abs().max())
    )


def sweep_and_refine(matcher: Matcher, limits: tuple[float, float], max_px: int) -> tuple[Tensor, Tensor]:
    """The sweep at full size, and its broad companion at `select_sweep_level` + `BROAD_LEVELS`."""
    top = select_sweep_level(limits[1] - limits[0])
    detailed, broad = sweep_planes(matcher.get_coarser(top), limits[0] / 2**top, limits[1] / 2**top, max_px)
    for level in reversed(range(top)):
        detailed = upsample_disparity(matcher.get_coarser(level), detailed, max_px)
    return detailed, broad


def _estimate_sweep_and_flow(matcher: Matcher, limits: tuple[float, float], max_px: int) -> Tensor:
    detailed, smooth = sweep_and_refine(matcher, limits, max_px)
    for level in reversed(range(select_sweep_level(limits[1] - limits[0]) + BROAD_LEVELS)):
        smooth = refine_by_flow(matcher.get_coarser(level + 1), smooth, smoothness=3, warps=2)
        smooth = upsample_planes(smooth * 2, matcher.level.get_coarser(level).luma.shape)
    polished = refine_by_flow(matcher, detailed, smoothness=1, warps=1)
    return torch.stack([polished, refine_by_flow(matcher, smooth, smoothness=3, warps=2)], 1)


def estimate_disparity(
    field: LightField, layout: Layout, device: torch.device, memory_mb: int, progress: Progress
) -> Tensor:
    """(views, 2, height, width) in pixels per baseline: by plane sweep, then by flow."""
    limits, matching, exposure = (
        get_disparity_range_px(field, layout),
        layout.select_matching_cameras(),
        Exposure(field),
    )
    bytes_per_px = WORKING_BYTES_PER_PX + CAMERA_BYTES_PER_PX * min(len(field), CAMERAS_AT_ONCE)
    max_px = memory_mb * 2**20 // bytes_per_px
    margin = compute_search_radius_px(matching, limits) + CONTEXT_PX
    tiles = Window.of(field.size).split_tiles(max_px, margin)
    jobs = [(*group, tile) for group in matching.split_groups(CAMERAS_AT_ONCE) for tile in tiles]

    def fill_maps(
        out: Tensor, estimate: Callable[[Matcher, list[int], Window], Tensor], step: str, progress: Progress
    ) -> None:
        for job, (run, cameras, neighbours, tile) in enumerate(jobs):
            window = tile.expand_by(margin, field.size)
            level = Level(exposure.convert_to_planes(field.views[cameras, *window.slices], device))
            neighbours = neighbours.to(device)
            job_progress = create_progress_subrange(progress, job / len(jobs), (job + 1) / len(jobs))
            for batch in track_progress(
                split_batches(len(neighbours), window.area, max_px, device), step, job_progress
            ):
                result = estimate(Matcher(level, neighbours[batch]), cameras, window)
                out[run][batch][..., *tile.slices] = result[..., *tile.translate_into(window).slices]

    def match_views(matcher: Matcher, cameras: list[int], window: Window) -> Tensor:
        return _estimate_sweep_and_flow(matcher, limits, max_px)

    def check_views(matcher: Matcher, cameras: list[int], window: Window) -> Tensor:
        return check_across_views(matcher, maps[cameras, :, *window.slices], max_px)

    maps = torch.empty(len(field), 2, *field.size, device=device)
    checked = torch.empty_like(maps[:, 0])
    fill_maps(maps, match_views, "Matching views", create_progress_subrange(progress, 0, 0.7))
    fill_maps(
        checked, check_views, "Checking depth between views", create_progress_subrange(progress, 0.7, 1)
    )
    maps[:, 0] = checked
    return maps
