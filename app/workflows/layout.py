"""Answering "where do I mount my cameras?" with a ranking and an image."""

from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import recon
from app.workflows.reconstruct import Recipe
from app.workflows.source import Source, open_source
from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange, ignore_progress
from common.storage import write_file_atomically
from recon.field import Grid
from recon.files.grids import require_lattice, select_central_views
from recon.files.limits import check_grid
from recon.placement import Placement, generate_scenes, rank_layouts, shortlist

LABELLED_CELLS = 400
"""Larger grids are drawn without a figure in each cell."""


def _load_scene(path: Path, grid: Grid, device: str, out: Path) -> recon.LightField:
    """The middle `grid` of a dense light field, row by row."""
    source = Source(path)
    load_result = open_source(source, device=device, check_light_fields=False)
    source.require_safe_from(out, load_result.files)
    field = load_result.field
    rows, columns = require_lattice(field, "trying layouts").shape
    if rows < grid[0] or columns < grid[1]:
        raise PlenorigError(f"{path} has {rows}x{columns} views, too few for a {grid[0]}x{grid[1]} grid")
    field = select_central_views(field, grid)
    in_order = field.subset(require_lattice(field, "trying layouts").ravel())
    return recon.survey(replace(in_order, grid=grid), device)


def _draw_layout(placement: Placement, method: str, path: Path) -> None:
    quality = placement.psnr_db
    rows, columns = quality.shape
    cell_in = min(0.7, 14 / max(rows, columns))
    figure = Figure(figsize=(max(5.5, 2 + columns * cell_in), 1.6 + rows * cell_in), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(quality, cmap="viridis"), label="PSNR (dB)")
    if quality.size <= LABELLED_CELLS and cell_in > 0.4:
        middle = (placement.worst_db + np.nanmax(quality)) / 2
        for row, column in np.argwhere(np.isfinite(quality)):
            ink = "black" if quality[row, column] > middle else "white"
            axes.text(column, row, f"{quality[row, column]:.1f}", ha="center", va="center", color=ink)
    camera_rows, camera_columns = zip(*placement.rows_and_columns, strict=True)
    axes.scatter(camera_columns, camera_rows, (cell_in * 40) ** 2, "black", edgecolors="tab:orange", lw=3)
    axes.locator_params(integer=True, min_n_ticks=1)
    title = f"{len(placement.cells)} cameras: {placement.mean_db:.2f} dB on average by {method}"
    axes.set(title=title, xlabel="Column", ylabel="Row")
    drawn = BytesIO()  # Matplotlib's PDF writer loses the cause when a disk fills.
    figure.savefig(drawn, format=path.suffix[1:], dpi=110)
    path.write_bytes(drawn.getvalue())


def plan_layout(
    cameras: int,
    grid: Grid,
    out: Path,
    recipe: Recipe,
    *,
    scene_paths: Sequence[Path] = (),
    generated: int = 6,
    candidates: int = 8,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> list[Placement]:
    """Rank layouts on the dense light fields at `scene_paths`, or else on generated ones; draw the best."""
    if out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise PlenorigError(f"the picture must be a .png, .pdf or .svg file, not {out}")
    check_grid(grid)
    with write_file_atomically(out, overwrite=overwrite) as temporary_path:
        layouts = shortlist(cameras, grid, candidates, seed)
        scenes = [_load_scene(path, grid, recipe.device, out) for path in scene_paths]
        scenes = scenes or generate_scenes(grid, generated, seed, create_progress_subrange(progress, 0, 0.1))
        ranking = rank_layouts(
            layouts, scenes, recipe.method, recipe.device, create_progress_subrange(progress, 0.1, 1)
        )
        _draw_layout(ranking[0], recipe.method, temporary_path)
    return ranking
