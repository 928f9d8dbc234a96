"""Where to mount a few cameras on a grid: shortlist layouts by coverage, then try them on scenes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.progress import Progress, ignore_progress, track_progress
from recon.evaluation import predict_views
from recon.field import Grid, LightField, grid_positions
from recon.metrics import compute_psnr
from recon.training.layered_scenes import IDEAL_LAYER_CAMERAS, generate_layered_field

SCENE_SIZE = (128, 160)
GRID_PARALLAX_PX = 18.0
STARTS = 6
EXTRAPOLATION_PENALTIES = (0.0, 0.5, 1.5, 4.0)
"""How much a view outside its cameras costs. Each value favours another spread, from huddled to cornered."""


@dataclass(frozen=True, eq=False)
class Placement:
    cells: tuple[int, ...]
    """The cameras' cells, counted row by row."""
    psnr_db: NDArray[np.float64]
    """(rows, columns): each view's mean over the scenes; NaN at the cameras."""

    @property
    def rows_and_columns(self) -> list[tuple[int, int]]:
        return [divmod(cell, self.psnr_db.shape[1]) for cell in self.cells]

    @property
    def mean_db(self) -> float:
        return float(np.nanmean(self.psnr_db))

    @property
    def worst_db(self) -> float:
        return float(np.nanmin(self.psnr_db))


def _compute_coverage_cost(cells: NDArray[Any], layouts: NDArray[Any], reach_penalty: float) -> NDArray[Any]:
    """For (L, N) `layouts`: how far the views are from their cameras, and from being surrounded by them."""
    steps = cells[layouts][:, None] - cells[:, None]
    distance = np.linalg.norm(steps, axis=-1) + 1e-6
    weights = distance**-3 / np.sum(distance**-3, axis=-1, keepdims=True)
    reach = np.linalg.norm(np.sum(steps * weights[..., None], axis=2), axis=-1)
    return np.asarray(np.mean(np.sum(distance * weights, axis=-1) ** 2 + reach_penalty * reach**2, axis=1))


def _optimize_layout(
    cells: NDArray[Any], layout: NDArray[Any], reach_penalty: float, fixed: int = 0
) -> NDArray[Any]:
    """Move each camera but the first `fixed` to a nearby cell, for as long as coverage improves."""
    while True:
        before = layout
        for camera in range(fixed, len(layout)):
            nearby = np.flatnonzero(np.abs(cells - cells[layout[camera]]).max(axis=1) <= 2)
            places = [layout[camera], *np.setdiff1d(nearby, layout)]
            moved = np.tile(layout, (len(places), 1))
            moved[:, camera] = places
            layout = moved[_compute_coverage_cost(cells, moved, reach_penalty).round(9).argmin()]
        if np.array_equal(layout, before):
            return layout


def _normalize_layout(layout: NDArray[Any], grid: Grid) -> tuple[int, ...]:
    """One name for a layout and its mirror images."""
    mounted = np.isin(np.arange(math.prod(grid)), layout).reshape(grid)
    turns = [mounted, mounted.T] if grid[0] == grid[1] else [mounted]
    images = (turn[::down, ::across] for turn in turns for down in (1, -1) for across in (1, -1))
    return min(tuple(np.flatnonzero(image).tolist()) for image in images)


def shortlist(cameras: int, grid: Grid, count: int, seed: int = 0) -> list[tuple[int, ...]]:
    """Up to `count` distinct layouts that cover the grid well, taken in turn from several families."""
    cells, rng = grid_positions(grid), np.random.default_rng(seed)
    if not 2 <= cameras < len(cells):
        raise PlenorigError(f"a {grid[0]}x{grid[1]} grid takes 2 to {len(cells) - 1} cameras, not {cameras}")

    def best_first(layouts: Sequence[NDArray[Any]], penalty: float) -> list[tuple[int, ...]]:
        costs = [_compute_coverage_cost(cells, layout[None], penalty)[0] for layout in layouts]
        return list(dict.fromkeys(_normalize_layout(layouts[number], grid) for number in np.argsort(costs)))

    families = [
        best_first(
            [_optimize_layout(cells, rng.permutation(len(cells))[:cameras], p) for _ in range(STARTS)], p
        )
        for p in EXTRAPOLATION_PENALTIES
    ]
    corners = np.unique([0, grid[1] - 1, len(cells) - grid[1], len(cells) - 1])
    if cameras >= len(corners):  # Every view then lies among the cameras.
        inner = np.setdiff1d(np.arange(len(cells)), corners)
        starts = (np.append(corners, rng.permutation(inner))[:cameras] for _ in range(STARTS))
        families.append(
            best_first([_optimize_layout(cells, start, 1.0, len(corners)) for start in starts], 1.0)
        )
    if cameras <= min(grid):  # No two in a row or column, as Cao, Geng and Li (2014) recommend.
        rows, columns = (np.linspace(0, side - 1, cameras).round().astype(int) for side in grid)
        families.append(best_first([rows * grid[1] + rng.permutation(columns) for _ in range(200)], 1.0))
    in_turn = (family[rank] for rank in range(count) for family in families if rank < len(family))
    return list(dict.fromkeys(in_turn))[:count]


def generate_scenes(
    grid: Grid, count: int, seed: int = 0, progress: Progress = ignore_progress
) -> list[LightField]:
    cells, parallax_px = grid_positions(grid), GRID_PARALLAX_PX / max(max(grid) - 1, 1)
    seeds = np.random.default_rng(seed).integers(2**62, size=count).tolist()
    fields = (
        generate_layered_field(each, cells, SCENE_SIZE, parallax_px, grid=grid, cameras=IDEAL_LAYER_CAMERAS)
        for each in track_progress(seeds, "Generating scenes", progress)
    )
    return [replace(field, misalignment_px=np.zeros_like(cells)) for field in fields]


def rank_layouts(
    layouts: Sequence[tuple[int, ...]],
    scenes: Sequence[LightField],
    method: str,
    device: str | torch.device = "auto",
    progress: Progress = ignore_progress,
) -> list[Placement]:
    """Reconstruct every scene from every layout; best first. Each scene has one view a cell, row by row."""
    grid = scenes[0].grid
    assert grid is not None
    quality = np.full((len(layouts), len(scenes), math.prod(grid)), np.nan)
    for layout, number in track_progress(list(np.ndindex(quality.shape[:2])), "Trying layouts", progress):
        scene, cameras = scenes[number], list(layouts[layout])
        withheld = np.setdiff1d(np.arange(len(scene)), cameras)
        views = predict_views(scene.subset(cameras), scene.positions[withheld], method, device=device)
        quality[layout, number, withheld] = list(map(compute_psnr, views, scene.views[withheld]))
    placements = map(Placement, layouts, quality.mean(axis=1).reshape(-1, *grid))
    return sorted(placements, key=lambda placement: -placement.mean_db)
