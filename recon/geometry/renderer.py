"""New views of a light field whose geometry is known, tile by tile."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from common.progress import Progress, ignore_progress
from recon.devices import run_with_memory_retry
from recon.field import LightField, SceneMaps
from recon.geometry.disparity import compute_search_radius_px, get_disparity_range_px
from recon.geometry.exposure import Exposure
from recon.geometry.filters import blur_planes, compute_gradients, compute_luma
from recon.geometry.neighbours import Layout, Neighbours
from recon.geometry.tiles import Window, limit_tile_px, plan_tiles, split_batches
from recon.geometry.warp import OUTLIER_DIFFERENCE, Fusion, Sources, warp_sources

CAMERAS_AT_ONCE = 20
CAMERA_BYTES_PER_PX = 130
BLANK = 0.002
"""The change in brightness per pixel below which a surface has nothing to match."""
ON_CELL_PX = 0.1
"""A captured view within this much parallax of a position stands for it, unchanged."""


def find_captured_views(field: LightField, positions: NDArray[Any]) -> dict[int, int]:
    """Which of `positions` a view of the surveyed `field` sits on: position number -> view number."""
    assert field.disparity_range is not None, "survey the field first"
    # A scene without parallax must not make every camera sit on every cell.
    px_per_step = max(*map(abs, field.disparity_range), 2 * ON_CELL_PX)
    parallax_px = np.linalg.norm(positions[:, None] - field.positions, axis=2) * px_per_step
    return {at: int(row.argmin()) for at, row in enumerate(parallax_px) if row.min() < ON_CELL_PX}


class Renderer:
    """Draws any viewpoint of one light field, by one method."""

    def __init__(
        self, field: LightField, disparity: Tensor, fusion: Fusion, memory_mb: int, quality: str
    ) -> None:
        """`field` is surveyed, and `disparity` is (views, 2, height, width), estimated at `quality`."""
        self.field, self.disparity, self.quality = field, disparity, quality
        self._fusion, self._layout = fusion, Layout(field)
        self._exposure, self._memory_mb = Exposure(field), memory_mb

    def replace_fusion(self, fusion: Fusion) -> "Renderer":
        """The same geometry, rendered by another method."""
        return Renderer(self.field, self.disparity, fusion, self._memory_mb, self.quality)

    def _render_tiles(
        self,
        around: Neighbours,
        region: Window,
        draw: Callable[[Sources, Neighbours, tuple[int, int]], Tensor],
        memory_mb: int,
    ) -> Iterator[tuple[slice, Window, Tensor]]:
        """What `draw` makes of each batch of viewpoints, over each tile of `region`."""
        field, device, context_px = self.field, self.disparity.device, self._fusion.context_px
        bytes_per_px = self._fusion.bytes_per_px + CAMERA_BYTES_PER_PX * min(len(field), CAMERAS_AT_ONCE)
        max_px = limit_tile_px(memory_mb * 2**20 // bytes_per_px, device)
        radius_px = compute_search_radius_px(around, get_disparity_range_px(field, self._layout)) + 4
        for job in plan_tiles(around, region, field.size, max_px, context_px, radius_px, CAMERAS_AT_ONCE):
            images = self._exposure.convert_to_planes(field.views[job.cameras, *job.source.slices], device)
            sources = self._fusion.create_sources(images, self.disparity[job.cameras, :, *job.source.slices])
            neighbours, first = job.neighbours.to(device), job.viewpoints.start
            for batch in split_batches(len(neighbours), job.window.area, max_px, device):
                drawn = draw(sources, neighbours[batch], job.window.size)
                views = slice(first + batch.start, first + batch.stop)
                yield (
                    views,
                    job.tile.translate_into(region),
                    drawn[..., *job.tile.translate_into(job.window).slices],
                )

    @torch.inference_mode()
    def render(
        self,
        positions: Any,
        rows: slice | None = None,
        columns: slice | None = None,
        progress: Progress = ignore_progress,
    ) -> NDArray[Any]:
        """Views at (T, 2) `positions`, or only some rows and columns of them, shaped like `field.views`."""
        positions = np.asarray(positions, np.float64).reshape(-1, 2)
        field, region = self.field, Window.of(self.field.size, rows, columns)
        views = np.empty((len(positions), *region.size, field.views.shape[3]), field.views.dtype)
        captured = find_captured_views(field, positions)
        for at, view in captured.items():
            views[at] = field.views[view, *region.slices]
        new = [at for at in range(len(positions)) if at not in captured]

        def draw_new(memory_mb: int) -> None:
            around = self._layout.select_blending_cameras(
                positions[new], self._fusion.get_camera_count(self._layout)
            )
            done_px = 0
            for batch, tile, images in self._render_tiles(
                around, region, self._fusion.render_views, memory_mb
            ):
                views[new[batch], *tile.slices] = self._exposure.convert_to_views(images)
                done_px += len(images) * tile.area
                progress("Drawing views", done_px / (len(new) * region.area))

        if new and region.area:
            run_with_memory_retry(draw_new, self._memory_mb)
        return views

    def _map_planes(self, sources: Sources, cameras: Neighbours, size: tuple[int, int]) -> Tensor:
        warps = warp_sources(sources, cameras, size)
        deviation = compute_luma(warps.colours) - compute_luma(warps.image)[:, None, None]
        votes = warps.inside * cameras.prior[:, None, :, None, None] + 1e-9
        variance = (deviation.square() * votes).sum((1, 2)) / votes.sum((1, 2))
        agreement = 1 / (1 + blur_planes(variance, 1) / OUTLIER_DIFFERENCE**2)
        # Cameras agree on a blank surface at any disparity, which tells nothing.
        contrast = blur_planes(
            torch.hypot(*compute_gradients(blur_planes(compute_luma(warps.image), 1))).square_(), 4
        )
        planes = [warps.surface / self._layout.baseline_steps, agreement * contrast / (contrast + BLANK**2)]
        disaster = self._fusion.find_disaster_areas(sources, cameras, warps)
        return torch.stack(planes if disaster is None else [*planes, disaster], 1)

    @torch.inference_mode()
    def maps(self, position: Any) -> SceneMaps:
        """Disparity, confidence and any disaster areas, as seen from a (column, row)."""
        column, row = map(float, position)
        count = self._fusion.get_camera_count(self._layout)
        around = self._layout.select_blending_cameras(np.array([[column, row]]), count, softness=0.4)
        frame = Window.of(self.field.size)
        pieces = run_with_memory_retry(
            lambda mb: list(self._render_tiles(around, frame, self._map_planes, mb)), self._memory_mb
        )
        planes = np.empty((pieces[0][2].shape[1], *self.field.size), np.float32)
        for _, tile, piece in pieces:
            planes[:, *tile.slices] = piece[0].cpu().numpy()
        return SceneMaps((column, row), *planes)
