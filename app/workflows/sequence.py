"""Light-field video: many frames, in constant memory, with steady geometry, and resumable."""

import json
import re
import secrets
import shutil
import sys
import zlib
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

import calibration
import recon
from app.workflows.image_sources.base import ImageSource
from app.workflows.image_sources.light_field import LightFieldSource
from app.workflows.image_sources.take import TakeSource
from app.workflows.reconstruct import Recipe, validate_memory_requirement
from app.workflows.sequence_frame import (
    POLL_S,
    Job,
    SequenceGeometry,
    clear_reader_cache,
    find_cameras,
    list_temporary_directories,
    reconstruct_frame,
)
from app.workflows.source import FrameReader, Source
from common.errors import CancelledError, PlenorigError
from common.progress import Progress, create_progress_subrange, ignore_progress, track_progress
from common.storage import require_free, write_directory_atomically, write_document
from recon.files.document import parse_document
from recon.files.hints import NO_HINTS
from recon.files.native import INDEX
from recon.files.sequences import (
    SEQUENCE,
    SEQUENCE_VERSION,
    get_frame_directory,
    list_finished_frames,
    read_sequence_index,
)

SAMPLED_FRAME_COUNT = 8
RANGE_MARGIN = 0.1
"""Of the disparity range, added at each end for what moves between the surveyed frames."""
FRAMES_IN_FLIGHT = 3
"""One being read, one computed and one written."""

Runner = Callable[[Job, Sequence[int]], Generator[int | None, None, None]]
"""Yields each frame as it is finished, and None while it waits, so that the caller can cancel."""


@dataclass(frozen=True)
class SequenceResult:
    written: tuple[int, ...]
    kept: tuple[int, ...]
    """Frames that an earlier run had finished."""
    notes: tuple[str, ...]


def parse_frames(text: str) -> range:
    """From "10:50", "10:", ":" or "0:100:5". As in Python, the end is not included."""
    match = re.fullmatch(r"(\d*):(\d*)(?::([1-9]\d*))?", text.strip())
    frames = (
        range(int(match[1] or 0), int(match[2] or sys.maxsize), int(match[3] or 1)) if match else range(0)
    )
    if not frames:
        raise PlenorigError(f"--frames must be A:B with A below B, such as 0:100, or : for all; not {text!r}")
    return frames


def reconstruct_sequence(
    source: Source,
    frames: range,
    out: Path,
    recipe: Recipe,
    *,
    cluster: str | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> SequenceResult:
    """Write each of the source's `frames` to `out/<frame>/`, here or on the Dask scheduler at `cluster`.

    Frames that an earlier run of the same job finished are kept, unless `overwrite`.
    """
    source.require_safe_from(out)
    if source.hints.frame is not None:
        raise PlenorigError("--frame and --frames both choose frames; pass one of them")
    # Workers have their own current directory.
    source = replace(source, path=source.path.absolute(), rig=source.rig and source.rig.absolute())
    if weights := recipe.options.weights:
        recipe = replace(recipe, options=replace(recipe.options, weights=weights.absolute()))
    with ExitStack() as stack:
        runner: Runner = _run_locally
        if cluster is not None:
            from app.workflows.cluster import connect_cluster

            runner = stack.enter_context(connect_cluster(cluster, progress)).run
        earlier = read_sequence_index(out) if (out / SEQUENCE).is_file() and not overwrite else None
        if earlier is None:
            require_free(out, overwrite=overwrite)
        # With a cluster this machine only surveys, and need not have the workers' kind of device.
        local_device = "auto" if cluster else recipe.device
        reader, requested_frames, notes = _open_reader(
            source, frames, earlier, out, local_device, create_progress_subrange(progress, 0, 0.02)
        )
        source, identity = reader.source, _compute_identity(reader, recipe)
        if earlier is None:
            kept = []
            # The first frame proves the job before anything appears, or an earlier result is replaced.
            with write_directory_atomically(out, overwrite=overwrite, marker=SEQUENCE) as temporary_path:
                steady = _estimate_sequence_geometry(
                    reader, requested_frames, local_device, create_progress_subrange(progress, 0.02, 0.05)
                )
                scene_rig = reader.geometry.scene_rig
                index = {
                    "identity": identity,
                    "reference_frame": source.hints.frame,
                    "steady": asdict(steady),
                    "frames": requested_frames,
                    "scene_rig": scene_rig and calibration.to_document(scene_rig),
                }
                write_document(temporary_path / SEQUENCE, "sequence", SEQUENCE_VERSION, index)
                job = Job(secrets.token_hex(8), source, reader.geometry, steady, recipe, temporary_path)
                _run_frames(job, requested_frames[:1], runner, create_progress_subrange(progress, 0.05, 0.1))
        else:
            kept = sorted(set(list_finished_frames(out)).intersection(requested_frames))
            steady = _resume_sequence(earlier, identity, requested_frames, out, notes)
        job = Job(
            secrets.token_hex(8), source, reader.geometry, steady, _pin_quality(recipe, out), out.absolute()
        )
        _run_frames(job, requested_frames, runner, create_progress_subrange(progress, 0.1, 1))
    return SequenceResult(tuple(sorted(set(requested_frames) - set(kept))), tuple(kept), tuple(notes))


def _pin_quality(recipe: Recipe, output_directory: Path) -> Recipe:
    """`recipe` with the quality of the first finished frame, because the default depends on the device."""
    for frame in list_finished_frames(output_directory)[:1]:
        path = get_frame_directory(output_directory, frame) / INDEX
        # Results without this key predate `best`, and the published methods store null.
        quality = parse_document(path.read_bytes(), path).get("quality", "fast") or recipe.options.quality
        if recipe.options.quality not in (None, quality):
            raise PlenorigError(
                f"cannot resume {output_directory}: its frames have {quality} quality, but this run has "
                f"{recipe.options.quality}; pass a different --out, or --overwrite"
            )
        return replace(recipe, options=replace(recipe.options, quality=quality))
    return recipe


def _run_frames(job: Job, requested_frames: list[int], runner: Runner, progress: Progress) -> None:
    todo = sorted(set(requested_frames) - set(list_finished_frames(job.out)))
    done = len(requested_frames) - len(todo)
    with closing(runner(job, todo)) as finishing:
        for frame in finishing:
            done += frame is not None
            progress("Reconstructing frames", done / len(requested_frames))
    for temporary_path in list_temporary_directories(
        job.out, requested_frames
    ):  # left by runs or workers that were killed
        shutil.rmtree(temporary_path, ignore_errors=True)


def _run_locally(job: Job, frames: Sequence[int]) -> Generator[int | None, None, None]:
    stopping = Event()

    def check(step: str, fraction: float) -> None:
        if stopping.is_set():
            raise CancelledError

    pool, waiting = ThreadPoolExecutor(FRAMES_IN_FLIGHT), iter(frames)
    running: set[Future[int]] = set()
    try:
        while running := running | {
            pool.submit(reconstruct_frame, job, frame, check)
            for frame in islice(waiting, FRAMES_IN_FLIGHT - len(running))
        }:
            finished, running = wait(running, POLL_S, FIRST_COMPLETED)
            yield None
            yield from (future.result() for future in finished)
    finally:
        stopping.set()
        pool.shutdown()
        clear_reader_cache()


def _create_mismatch_error(out: Path) -> PlenorigError:
    return PlenorigError(
        f"{out} was made from another input, or with other options; choose another name, or pass --overwrite"
    )


def _choose_reference(images: ImageSource, frames: list[int]) -> int:
    """Return the first of the frames that have the most cameras."""
    return max(frames, key=lambda frame: len(images.cameras_by_frame[frame]))


def _open_reader(
    source: Source, frames: range, earlier: dict[str, Any] | None, out: Path, device: str, progress: Progress
) -> tuple[FrameReader, list[int], list[str]]:
    """A reader, checked on the same frame as any earlier run's; the frames to write; and notes."""
    images = source.open_images(progress)
    source.require_safe_from(out, images.files)
    held = list(images.cameras_by_frame) if images.is_sequence else []
    requested_frames = [frame for frame in images.usable_frames if frame in frames] if held else []
    if not requested_frames:
        extent = f"its frames run from {held[0]} to {held[-1]}" if held else "it holds no sequence"
        raise PlenorigError(f"{source.path} has no frame with two cameras in that range: {extent}")
    reference = earlier["reference_frame"] if earlier else _choose_reference(images, requested_frames)
    if reference not in images.usable_frames:
        raise _create_mismatch_error(out)
    source, stored_rig = source.at(reference), earlier and earlier.get("scene_rig")
    reader = FrameReader.checked(
        source,
        progress,
        device=device,
        images=None if isinstance(images, LightFieldSource) else images,
        # A resumed run keeps the earlier run's geometry, whatever a new solve would give.
        scene_rig=calibration.from_document(stored_rig, out / SEQUENCE) if stored_rig else None,
        may_solve=earlier is None,
    )
    notes = list(reader.notes)
    if partial := [frame for frame in requested_frames if images.get_missing_cameras(frame)]:
        notes.append(f"{len(partial)} frame(s) lack a camera and use the others, first frame {partial[0]}")
    skipped_count = sum(frame in frames for frame in held) - len(requested_frames)
    if isinstance(images, TakeSource):
        skipped_count = len(range(held[-1] + 1)[frames.start : frames.stop : frames.step]) - len(
            requested_frames
        )
    if skipped_count:
        notes.append(f"skipped {skipped_count} frame(s) that were lost or have only one camera")
    return reader, requested_frames, notes


def _resume_sequence(
    earlier: dict[str, Any],
    identity: dict[str, Any],
    requested_frames: list[int],
    out: Path,
    notes: list[str],
) -> SequenceGeometry:
    if earlier.get("identity") != identity:
        raise _create_mismatch_error(out)
    if not set(requested_frames) <= set(earlier["frames"]):
        notes.append("the new frames use the disparity range of the earlier run; --overwrite surveys afresh")
        index = earlier | {"frames": sorted({*earlier["frames"], *requested_frames})}
        write_document(out / SEQUENCE, "sequence", SEQUENCE_VERSION, index, overwrite=True)
    return SequenceGeometry.from_document(earlier["steady"], out / SEQUENCE)


def _compute_identity(reader: FrameReader, recipe: Recipe) -> dict[str, Any]:
    """All that decides the result, as JSON. Paths, the device and memory do not, so a run can move house."""
    source, weights = reader.source, recipe.options.weights
    identity = {
        "input": reader.compute_checksum(),
        "rig": source.rig and zlib.crc32(source.rig.read_bytes()),
        "grid": source.grid,
        "upsample": source.upsample,
        "hints": {
            name: value for name, value in asdict(source.hints).items() if value != getattr(NO_HINTS, name)
        },
        "method": recipe.method,
        "weights": weights and (zlib.crc32(weights.read_bytes()) if weights.is_file() else weights.name),
        "settings": recipe.options.settings,
    }
    return dict(json.loads(json.dumps(identity)))


def _estimate_sequence_geometry(
    reader: FrameReader, frames: list[int], device: str, progress: Progress
) -> SequenceGeometry:
    """One handedness, disparity range and alignment for the whole sequence, from frames spread along it."""
    complete = [frame for frame in frames if not reader.images.get_missing_cameras(frame)]
    frames = complete if 2 * len(complete) > len(frames) else frames
    chosen = np.unique(np.linspace(0, len(frames) - 1, SAMPLED_FRAME_COUNT).round().astype(int))
    ranges, handedness = [], None
    layout = reader.geometry.layout
    positions = (layout.field if layout else reader.field()).positions
    camera_shifts: list[list[Any]] = [[] for _ in positions]
    for index in track_progress(chosen, "Surveying the sequence", progress):
        field = reader.field(frames[index])
        validate_memory_requirement(field)
        field = recon.survey(replace(field, handedness=handedness or field.handedness), device)
        handedness = field.handedness
        ranges.append(field.disparity_range)
        assert field.misalignment_px is not None
        cameras = range(len(field)) if len(field) == len(positions) else find_cameras(field, positions)
        for camera, shift in zip(cameras, field.misalignment_px, strict=True):
            camera_shifts[camera].append(shift)
    far, near = np.array(ranges)[:, 0].min(), np.array(ranges)[:, 1].max()
    margin = 0 if reader.source.hints.disparity_range else RANGE_MARGIN * (near - far)
    assert handedness is not None
    return SequenceGeometry(
        handedness,
        (float(far - margin), float(near + margin)),
        positions.tolist(),
        [np.median(shifts or [(0.0, 0.0)], axis=0).tolist() for shifts in camera_shifts],
    )
