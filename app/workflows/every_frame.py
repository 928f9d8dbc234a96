"""A whole take or video, reconstructed into a project."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from app.workflows.project import Project
from app.workflows.reconstruct import Recipe
from app.workflows.sequence import parse_frames, reconstruct_sequence
from app.workflows.source import FrameReader, Source
from common.errors import PlenorigError
from common.progress import Progress, ignore_progress, track_progress
from recon.files.hints import LayoutError
from recon.files.sequences import list_finished_frames


def reconstruct_frames(
    source: Source, project: Project, name: str, recipe: Recipe, progress: Progress = ignore_progress
) -> tuple[Path, tuple[str, ...]]:
    """Resume an earlier run of the same job, or start a new one. Returns its directory, and notes."""
    source, stem = replace(source, hints=replace(source.hints, frame=None)), f"{name}-{recipe.method}-frames"
    if _is_dense(source):
        raise PlenorigError(f"every cell of {name} has a view already; choose a larger grid")
    earlier = [path for path in project.listing("fields")[::-1] if path.name.rpartition("-")[0] == stem]
    same = (
        path
        for path in track_progress(earlier, "Checking earlier runs", progress)
        if _is_run_of(source, recipe, path)
    )
    out = next(same, None) or project.new_path("fields", stem)
    return out, reconstruct_sequence(source, parse_frames(":"), out, recipe, progress=progress).notes


def _is_dense(source: Source) -> bool:
    images = source.open_images()
    with suppress(LayoutError):  # Such cameras are calibrated from the scene, and get a denser grid.
        return (
            images.is_light_field
            and FrameReader.checked(source, images=images, may_solve=False).field().is_dense
        )
    return False


def _is_run_of(source: Source, recipe: Recipe, folder: Path) -> bool:
    """Asking for a frame that is finished computes nothing, but another job's directory is refused."""
    finished = list_finished_frames(folder)
    try:
        return bool(finished and reconstruct_sequence(source, range(finished[0] + 1), folder, recipe).kept)
    except PlenorigError:
        return False
