"""Sparse light field in, dense light field out."""

import math
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange, ignore_progress
from recon.devices import choose_device, run_with_memory_retry, select_memory_mb
from recon.field import Grid, LightField, grid_positions
from recon.geometry.disparity import estimate_disparity
from recon.geometry.neighbours import Layout
from recon.geometry.renderer import Renderer, find_captured_views
from recon.geometry.scene_estimation import estimate_scene_parameters
from recon.geometry.warp import Fusion
from recon.methods.efs.model import WEIGHTS_KIND, has_shipped_weights, load_model
from recon.methods.registry import DEFAULT_METHOD, METHODS, get_method
from recon.options import Options
from recon.weights import has_weights_kind

SMALLEST_SIDE_PX = 16
_DEFAULTS = Options()


def _require_usable(field: LightField) -> None:
    if len(field) < 2:
        raise PlenorigError("a single view has no parallax; reconstruction needs at least two")
    if min(field.size) < SMALLEST_SIDE_PX:
        height, width = field.size
        raise PlenorigError(f"views of {width}×{height} are too small; each side needs {SMALLEST_SIDE_PX} px")
    if field.disparity_range:
        far, near = field.disparity_range
        if not (math.isfinite(near - far) and far <= near):
            raise PlenorigError(f"the disparity range must run from low to high, not {far:g} to {near:g}")
        if max(-far, near) * Layout(field).baseline_steps > 4 * max(field.size):
            raise PlenorigError(
                f"a disparity range of {far:g} to {near:g} px per step is far beyond the views"
            )


def _require_inside(field: LightField, grid: Grid) -> None:
    """Cameras may stand a little outside the grid, as solved positions do, but not a whole cell."""
    rows, columns = grid
    if min(grid) < 1:
        raise PlenorigError(f"a grid needs at least one row and one column, not {rows}x{columns}")
    for column, row in field.positions:
        if not (-1 < row < rows and -1 < column < columns):
            raise PlenorigError(
                f"the view at row {row:g}, column {column:g} is outside the {rows}x{columns} grid"
            )


def select_quality(
    method: str, options: Options, device: str | torch.device = "auto", geometry: Renderer | None = None
) -> str:
    """The quality in `options`, or else that of its weights, of `geometry`, or of the device."""
    if get_method(method).has_weights_per_quality and options.weights:
        quality = "best" if has_weights_kind(options.weights, WEIGHTS_KIND) else "fast"
        if options.quality not in (None, quality):
            raise PlenorigError(
                f"{options.weights} holds weights for {quality} quality, not {options.quality}"
            )
        return quality
    if options.quality:
        return options.quality
    if geometry:
        return geometry.quality
    return "best" if choose_device(device).type != "cpu" and has_shipped_weights() else "fast"


@torch.inference_mode()
def survey(field: LightField, device: str | torch.device = "auto") -> LightField:
    """Fill in the handedness, disparity range and misalignment from the views, where they are None."""
    _require_usable(field)
    return estimate_scene_parameters(field, choose_device(device))


def estimate_geometry(
    field: LightField,
    method: str = DEFAULT_METHOD,
    *,
    device: str | torch.device = "auto",
    options: Options = _DEFAULTS,
    progress: Progress = ignore_progress,
    geometry: Renderer | None = None,
) -> Renderer:
    """The geometry that `method` uses with `options`, as a renderer of the `warp` method.

    A field that states its handedness and disparity range is not surveyed, which suits live use.
    `geometry` is an earlier result for the same field, and is reused if it has the same quality.
    """
    _require_usable(field)
    device = choose_device(device)
    quality, field = select_quality(method, options, device, geometry), geometry.field if geometry else field
    memory_mb = select_memory_mb(options.memory_mb, device)
    if geometry and geometry.quality == quality:
        return Renderer(field, geometry.disparity.to(device), Fusion(), memory_mb, quality)
    if not (field.handedness and field.disparity_range):
        field = survey(field, device)
    if quality == "best":
        weights = options.weights if get_method(method).has_weights_per_quality else None
        estimate = load_model(weights, device).estimate_disparity
    else:
        estimate = estimate_disparity
    with torch.inference_mode():
        disparity = run_with_memory_retry(
            lambda mb: estimate(field, Layout(field), device, mb, progress), memory_mb
        )
    return Renderer(field, disparity, Fusion(), memory_mb, quality)


def prepare(
    field: LightField,
    method: str = DEFAULT_METHOD,
    *,
    device: str | torch.device = "auto",
    options: Options = _DEFAULTS,
    progress: Progress = ignore_progress,
    geometry: Renderer | None = None,
) -> Renderer:
    """A renderer of any viewpoint by `method`. The arguments are those of `estimate_geometry`."""
    device, factory = choose_device(device), get_method(method).fusion_factory
    if factory is None:
        names = ", ".join(name for name, spec in METHODS.items() if spec.fusion_factory)
        raise PlenorigError(f"{method} makes whole grids only; single views need one of {names}")
    options = replace(options, quality=select_quality(method, options, device, geometry))
    fusion = resolve_name(factory)(options, device)
    geometry = estimate_geometry(
        field, method, device=device, options=options, progress=progress, geometry=geometry
    )
    return geometry.replace_fusion(fusion)


def _synthesize_grid(
    field: LightField, synthesizer: str, device: torch.device, options: Options, progress: Progress
) -> tuple[NDArray[Any], NDArray[np.float32] | None]:
    """Every cell of the field's grid by a method's `grid_synthesizer`, and its disaster map if it has one."""
    assert field.grid is not None
    cells = grid_positions(field.grid)
    captured = find_captured_views(field, cells)
    new = [cell for cell in range(len(cells)) if cell not in captured]
    views = np.empty((len(cells), *field.views.shape[1:]), field.views.dtype)
    views[list(captured)] = field.views[list(captured.values())]
    disaster = None
    if new:
        synthesise = resolve_name(synthesizer)
        views[new], disaster = run_with_memory_retry(
            lambda mb: synthesise(field, cells[new], device, replace(options, memory_mb=mb), progress),
            select_memory_mb(options.memory_mb, device),
        )
    return views, disaster


def reconstruct(
    field: LightField,
    grid: Grid | None = None,
    method: str = DEFAULT_METHOD,
    *,
    device: str | torch.device = "auto",
    options: Options = _DEFAULTS,
    progress: Progress = ignore_progress,
    geometry: Renderer | None = None,
) -> LightField:
    """A view for every cell of `grid` (by default the field's own), in the order given, with scene maps.

    `geometry` is what `prepare` made of the same field, by any method, and saves that work.
    """
    synthesizer = get_method(method).grid_synthesizer
    grid = grid or field.grid
    if grid is None:
        raise PlenorigError("this light field does not say what grid it is on; give one, such as 7x7")
    _require_inside(field, grid)
    device, cells = choose_device(device), grid_positions(grid)
    progress("Surveying the views", 0.0)
    field = replace(geometry.field if geometry else survey(field, device), grid=(grid[0], grid[1]))
    prepared = partial(prepare, field, device=device, geometry=geometry)

    if synthesizer:
        views, disaster = _synthesize_grid(
            field, synthesizer, device, options, create_progress_subrange(progress, 0, 0.9)
        )
        warp_options = Options(memory_mb=options.memory_mb)
        renderer = prepared("warp", options=warp_options, progress=create_progress_subrange(progress, 0.9, 1))
        maps = replace(renderer.maps(field.centre), disaster=disaster)
    else:
        matching_fraction = len(field) / (len(field) + len(cells) / (5 if method == "warp" else 2))
        renderer = prepared(
            method, options=options, progress=create_progress_subrange(progress, 0, matching_fraction)
        )
        views = renderer.render(cells, progress=create_progress_subrange(progress, matching_fraction, 1))
        maps = renderer.maps(field.centre)

    copied = {
        cell for cell, view in find_captured_views(field, cells).items() if view not in field.synthesised
    }
    synthesised = frozenset(range(len(cells))) - copied
    return replace(
        field,
        views=views,
        positions=cells,
        method=method,
        synthesised=synthesised,
        maps=maps,
        misalignment_px=None,
        quality=None if synthesizer else renderer.quality,
    )
