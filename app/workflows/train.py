"""Training any method's weights."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import recon
from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange, ignore_progress, track_progress
from recon.methods.registry import METHODS, list_trainable_methods
from recon.options import validate_quality
from recon.training.config import TrainingPlan


def train(
    method: str,
    plan: TrainingPlan,
    field_paths: Sequence[Path] = (),
    *,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> None:
    """Train on the dense light fields at `field_paths`, or with none on generated scenes."""
    validate_quality(plan.quality)
    if method not in (names := list_trainable_methods(plan.quality)):
        raise PlenorigError(
            f"{method!r} cannot be trained at {plan.quality} quality; choose from {', '.join(names)}"
        )
    if plan.out.suffix != ".safetensors":
        raise PlenorigError(f"weights are written as a .safetensors file, not {plan.out}")
    if plan.out.exists() and not (overwrite or plan.resume):
        raise PlenorigError(
            f"{plan.out} already exists; pass --resume to go on, or --overwrite to start again"
        )
    paths = track_progress(field_paths, "Reading light fields", create_progress_subrange(progress, 0, 0.01))
    fields = tuple(recon.survey(recon.load(path), plan.device) for path in paths)
    resolve_name(METHODS[method].trainers[plan.quality])(replace(plan, fields=plan.fields + fields), progress)
