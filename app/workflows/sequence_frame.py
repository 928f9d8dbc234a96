"""One frame of a sequence, from reading to writing, as threads and cluster workers both run it."""

import secrets
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.workflows.reconstruct import Recipe
from app.workflows.source import FrameReader, Source
from app.workflows.source_geometry import ArrayGeometry
from common.errors import PlenorigError
from common.progress import Progress, ignore_progress
from recon import LightField
from recon.files.document import create_damage_error
from recon.files.native import INDEX, write_field
from recon.files.sequences import get_frame_directory

POLL_S = 0.25
"""How often a waiting run looks up to see whether it is cancelled."""
_opening, _computing = Lock(), Lock()
"""One frame at a time has the device, while other threads read and write."""


@dataclass(frozen=True)
class SequenceGeometry:
    """What is estimated once for a whole sequence, so that nothing pumps from frame to frame."""

    handedness: tuple[int, int]
    disparity_range: tuple[float, float]
    positions: list[list[float]]
    misalignment_px: list[list[float]]

    @classmethod
    def from_document(cls, stored: Any, label: Path) -> "SequenceGeometry":
        try:
            (across, down), (far, near) = stored["handedness"], stored["disparity_range"]
            lists = np.array([stored["positions"], stored["misalignment_px"]], np.float64).tolist()
            return cls((int(across), int(down)), (float(far), float(near)), *lists)
        except (KeyError, TypeError, ValueError) as error:
            raise create_damage_error(label, error) from error

    def imposed_on(self, views: LightField, frame: int) -> LightField:
        """`views` may lack cameras; the others are recognised by their positions."""
        positions = np.array(self.positions)
        indices = np.arange(len(views)) if len(views) == len(positions) else find_cameras(views, positions)
        if len(set(indices.tolist())) < len(views):
            raise PlenorigError(f"frame {frame} has {len(views)} views, but the others have {len(positions)}")
        return replace(
            views,
            positions=positions[indices],
            handedness=self.handedness,
            disparity_range=self.disparity_range,
            misalignment_px=np.array(self.misalignment_px)[indices],
        )


def find_cameras(views: LightField, positions: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return, for each view, the index of the nearest of `positions`."""
    return np.asarray(np.linalg.norm(views.positions[:, None] - positions, axis=2).argmin(axis=1))


@dataclass(frozen=True)
class Job:
    """All that a worker needs for any frame. It is small: no pixels and no rectification maps."""

    run: str
    """Names this run, and alone decides whether two jobs are equal."""
    source: Source = field(compare=False)
    geometry: ArrayGeometry = field(compare=False)
    steady: SequenceGeometry = field(compare=False)
    recipe: Recipe = field(compare=False)
    out: Path = field(compare=False)


@lru_cache(maxsize=1)
def _get_reader(job: Job) -> FrameReader:
    return FrameReader.reopen(job.source, job.geometry, job.recipe.device)


def clear_reader_cache() -> None:
    _get_reader.cache_clear()


def list_temporary_directories(out: Path, frames: Iterable[int]) -> list[Path]:
    """The half-written copies of these frames."""
    requested_frames = {str(frame) for frame in frames}
    return [path for path in out.glob(".frame-*") if path.name.split("-")[1] in requested_frames]


def reconstruct_frame(job: Job, frame: int, progress: Progress = ignore_progress) -> int:
    """The frame's directory appears whole, and once, however many times and wherever this runs."""
    target = get_frame_directory(job.out, frame)
    if (target / INDEX).is_file():
        return frame
    with _opening:
        reader = _get_reader(job)
    sparse = job.steady.imposed_on(reader.field(frame), frame)
    with _computing:
        dense = job.recipe.apply(sparse, progress)
    temporary_path = job.out / f".frame-{frame}-{secrets.token_hex(4)}"
    temporary_path.mkdir()
    try:
        write_field(dense, temporary_path)
        temporary_path.rename(target)
    except OSError:
        if not (target / INDEX).is_file():  # or else a worker that was thought dead got there first
            raise
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
    return frame
