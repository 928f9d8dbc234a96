"""Learning the dictionary (sections 3.1 and 4.1), on request or on first use."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from numpy.typing import NDArray
from torch import Tensor

from common.errors import PlenorigError
from common.images import write_image
from common.progress import Progress, create_progress_subrange, track_progress
from common.storage import write_file_atomically
from recon.atoms import AtomLearner, atoms_picture
from recon.devices import choose_device, convert_to_tensor, convert_to_views
from recon.field import Grid, LightField, grid_positions
from recon.methods.dictionary_classic.patches import PATCH_PX, PatchPool, shift_to_disparity
from recon.options import parse_settings
from recon.training.config import TrainingPlan
from recon.training.layered_scenes import IDEAL_LAYER_CAMERAS, generate_layered_field
from recon.weights import load_weights, save_weights

KIND = "dictionary-classic"
MAX_VIEWS = 49
"""The cost of learning grows as the square of the views; larger grids are covered in sub-grids."""
DEFAULT_STEPS = 300
BATCH = 1024
SCENE_PX = 96


@dataclass(frozen=True)
class TrainingSettings:
    parallax: float = 2.0
    """The width of the generated scenes' disparity range, in pixels per step."""
    redundancy: float = 1.7
    """Atoms for each value in a patch."""
    scenes: int = 250

    def __post_init__(self) -> None:
        for name, least, most in (("parallax", 0.01, 32), ("redundancy", 0.01, 4), ("scenes", 1, 5000)):
            if not least <= getattr(self, name) <= most:
                raise PlenorigError(
                    f"the setting {name} must be from {least} to {most}, not {getattr(self, name):g}"
                )


def learn_atoms(
    pool: PatchPool, redundancy: float, steps: int, seed: int, device: torch.device, progress: Progress
) -> Tensor:
    """(atoms, rows, columns, 8, 8), of unit norm and zero mean."""
    rng = np.random.default_rng(seed)
    shape = pool.draw(rng, 1, device).shape[1:]
    learner = AtomLearner(pool.draw(rng, math.ceil(redundancy * shape.numel()), device).flatten(1))
    for _ in track_progress(range(steps), "Learning the dictionary", progress):
        learner.update(pool.draw(rng, BATCH, device).flatten(1))
    return learner.atoms.view(-1, *shape).permute(0, 3, 4, 1, 2)


def train(plan: TrainingPlan, progress: Progress) -> None:
    """Write the dictionary for `plan.grid`, and an image of its atoms beside it."""
    settings = parse_settings(TrainingSettings, plan.settings)
    rows, columns = plan.grid
    if not 2 <= rows * columns <= MAX_VIEWS:
        raise PlenorigError(
            f"a {KIND} dictionary spans 2 to {MAX_VIEWS} views, not {rows}x{columns}; "
            "one for a smaller grid covers a larger grid in parts"
        )
    if plan.resume:
        raise PlenorigError(f"{KIND} trains in a minute or two and keeps no checkpoint; leave out --resume")
    device, steps = choose_device(plan.device), plan.steps or DEFAULT_STEPS
    if plan.fields:
        scenes = [_create_centred_scene(field, plan.grid) for field in plan.fields]
    else:
        seeds = (
            np.random.default_rng(plan.seed).integers(2**62, size=min(settings.scenes, 4 * steps)).tolist()
        )
        positions, size = grid_positions(plan.grid), (SCENE_PX, SCENE_PX)
        scenes = [
            _create_centred_scene(
                generate_layered_field(
                    seed, positions, size, settings.parallax, grid=plan.grid, cameras=IDEAL_LAYER_CAMERAS
                ),
                plan.grid,
            )
            for seed in track_progress(
                seeds, "Generating scenes", create_progress_subrange(progress, 0, 0.35)
            )
        ]
    atoms = learn_atoms(
        PatchPool(scenes, plan.grid),
        settings.redundancy,
        steps,
        plan.seed,
        device,
        create_progress_subrange(progress, 0.35, 1),
    )
    save_weights(plan.out, {"atoms": atoms.half()}, KIND, {"command": plan.command, "seed": plan.seed})
    with write_file_atomically(plan.get_sidecar_path("atoms.png"), overwrite=True) as temporary_path:
        write_image(temporary_path, atoms_picture(atoms))


def _create_centred_scene(field: LightField, grid: Grid) -> NDArray[Any]:
    """A dense field as a scene for `PatchPool`, refocused on the middle of its disparity range."""
    assert field.grid and field.handedness and field.disparity_range
    if field.grid[0] < grid[0] or field.grid[1] < grid[1] or min(field.size) < PATCH_PX:
        raise PlenorigError(
            f"a {field.grid[0]}x{field.grid[1]} light field of {field.size[1]}x{field.size[0]} pixels is too "
            f"small to train a {grid[0]}x{grid[1]} dictionary; choose another with --grid"
        )
    middle, offsets = sum(field.disparity_range) / 2, (field.positions - field.centre) * field.handedness
    views = [
        convert_to_views(
            shift_to_disparity(convert_to_tensor(view[None], torch.device("cpu")), offset, middle), view.dtype
        )
        for view, offset in zip(field.views, offsets, strict=True)
    ]
    scene = np.reshape(views, (*field.grid, *field.views.shape[1:]))
    return scene[:: field.handedness[1], :: field.handedness[0]]


def load_atoms(path: Path) -> Tensor:
    """(atoms, rows, columns, 8, 8), float16, on the CPU."""
    atoms = load_weights(path, KIND)[0].get("atoms")
    if atoms is None or atoms.shape[3:] != (PATCH_PX, PATCH_PX):
        raise PlenorigError(f"{path} holds no light-field atoms")
    return atoms


def get_cache_path(grid: Grid, parallax_px: float) -> tuple[Path, float]:
    """Where the dictionary for a scene is kept, and the parallax that it is trained for."""
    # Octaves keep the cache small. Beyond these limits, patches show no parallax, or no common content.
    steps = max(grid) - 1
    octave = 2.0 ** round(math.log2(np.clip(parallax_px * steps, 3, 24) / steps))
    name = f"{KIND}-1-{grid[0]}x{grid[1]}-{octave:g}px.safetensors"
    return platformdirs.user_cache_path("plenorig") / name, octave


def load_or_train_atoms(grid: Grid, parallax_px: float, device: torch.device, progress: Progress) -> Tensor:
    """The dictionary for a grid and a scene's parallax. It is trained if the cache has no readable one."""
    path, octave = get_cache_path(grid, parallax_px)
    try:
        return load_atoms(path)
    except PlenorigError:
        command = f"plenorig train {KIND} --grid {grid[0]}x{grid[1]} --set parallax={octave:g}"
        settings = {"parallax": str(octave)}
        train(TrainingPlan(path, device=device.type, grid=grid, settings=settings, command=command), progress)
        return load_atoms(path)
