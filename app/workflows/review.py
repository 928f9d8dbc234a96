"""The slow steps behind reviewing a scene: finding its depth, and reconstructing in stages."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import recon
from app.workflows.reconstruct import Recipe, validate_memory_requirement
from common.progress import Progress, create_progress_subrange, ignore_progress
from recon import LightField

PREVIEW_METHOD = "warp"
DEPTH_PARALLAX_PX = 20.0


def ensure_maps(field: LightField, recipe: Recipe, progress: Progress = ignore_progress) -> LightField:
    """The field with all that clicking to focus needs: handedness, disparity range and maps."""
    progress("Finding the scene's depth", 0.0)
    if not (field.handedness and field.disparity_range):
        field = recon.survey(field, recipe.device)
    if field.maps:
        return field
    return replace(field, maps=recipe.geometry(_select_central_views(field), progress).maps(field.centre))


def _select_central_views(field: LightField) -> LightField:
    """About nine views of a surveyed field, far enough apart to tell depth. More would only take longer."""
    assert field.disparity_range
    if len(field) <= 9:
        return field
    steps = max(DEPTH_PARALLAX_PX / max(float(np.ptp(field.disparity_range)), 1e-3), 1)
    ring = {field.nearest(place) for place in field.centre + steps * (recon.grid_positions((3, 3)) - 1)}
    closest = np.linalg.norm(field.positions - field.centre, axis=1).argsort()[:2]
    return field.subset(sorted(ring if len(ring) > 2 else ring | set(closest.tolist())))


def reconstruct_in_stages(
    field: LightField, recipe: Recipe, progress: Progress = ignore_progress
) -> Iterator[LightField]:
    """Yield the quick preview, and then the result of the recipe's own method."""
    validate_memory_requirement(field)
    progress("Finding the scene's depth", 0.0)
    geometry = recipe.geometry(
        recon.survey(field, recipe.device), create_progress_subrange(progress, 0, 0.15)
    )
    progress = create_progress_subrange(progress, 0.15, 1)
    if recipe.method != PREVIEW_METHOD:
        yield create_preview_recipe(recipe).apply(
            field, create_progress_subrange(progress, 0, 0.15), geometry
        )
        progress = create_progress_subrange(progress, 0.15, 1)
    yield recipe.apply(field, progress, geometry)


def create_preview_recipe(recipe: Recipe) -> Recipe:
    """Weights and settings belong to the recipe's own method, so the preview goes without."""
    return Recipe(PREVIEW_METHOD, recipe.device, recon.Options(memory_mb=recipe.options.memory_mb))
