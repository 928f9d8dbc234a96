"""From cameras' images and a rig to a sparse light field, or to rectified files."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import drivers
from app.workflows.image_sources.base import ImageSource, RawImage
from app.workflows.image_sources.discovery import open_image_source
from app.workflows.image_sources.processing import Device, ImageProcessor
from app.workflows.image_sources.rectified import RECTIFIED, RectifiedSource, write_rectified
from app.workflows.image_sources.take import TakeSource
from app.workflows.source import FrameReader, Source, find_stored_rig
from app.workflows.source_geometry import GeometrySolver, compute_optics
from app.workflows.source_rig import correct_drift, match_orientations, resize_viewport, select_rig_cameras
from calibration import Rectifier, Rig
from common.colour import Transfer
from common.errors import PlenorigError
from common.images import Image, write_image
from common.progress import Progress, create_progress_subrange, ignore_progress, run_pipelined, track_progress
from common.storage import is_valid_filename, write_directory_atomically
from recon.field import Grid, LightField
from recon.files import Hints
from recon.files.hints import NO_HINTS

DRIFT_TOLERANCE_PX = 1.0
"""Up to this misalignment, image files are rectified exactly as `Rig.rectify_points` predicts."""


class LightFieldBuilder:
    """Turns each set of images from one rig into a sparse light field. Make it once, and keep it."""

    def __init__(self, rig: Rig, grid: Grid | None = None, *, scale: float = 1.0, fast: bool = False) -> None:
        """`grid` defaults to the rig's own. `scale` and `fast` are those of `Rectifier`, for live use."""
        self.rig, self.fit = rig, rig.fit_grid(grid)
        self.rectifier = Rectifier(rig, scale=scale, fast=fast)
        self.optics = compute_optics(replace(rig, viewport=self.rectifier.viewport), self.fit)

    def __call__(self, images: Mapping[str, Image], transfer: Transfer = "srgb") -> LightField:
        """Views are in the rig's order."""
        views = self.rectifier.rectify_all(images, transfer)
        return LightField(views, self.fit.positions, self.fit.grid, transfer, (1, 1), optics=self.optics)


def field_from_take(
    take: "drivers.Take", frame: int | None = None, rig: Rig | None = None, grid: Grid | None = None
) -> tuple[LightField, list[str]]:
    """One set of a take as a sparse light field, and notes for the user on its geometry, drift and skew."""
    source = Source(take.path, grid, hints=Hints(frame=frame))
    load_result = FrameReader.checked(
        source, images=TakeSource(take, source.hints), rig=rig
    ).read_selected_frame()
    return load_result.field, list(load_result.notes)


def _resolve_rig(
    images: ImageSource, rig: Rig | None, frame: int, progress: Progress
) -> tuple[Rig, list[str]]:
    """Return the checked rig of the selected cameras, solving it from the scene if there is none."""
    if rig := find_stored_rig(images, rig):
        rig, notes = select_rig_cameras(rig, images)
        match_orientations(rig, images, frame)
        rig, drift_notes = correct_drift(
            rig, images, frame, None if isinstance(images, TakeSource) else DRIFT_TOLERANCE_PX
        )
        return rig, [*notes, *drift_notes]
    if images.hints.from_scene is False or not images.usable_frames:
        raise PlenorigError(f"{images.path} has no rig of its own; give one with --rig")
    geometry = GeometrySolver(images, frame, progress=progress).solve_without_rig(images.hints.from_scene)
    if geometry.scene_rig is None:
        raise PlenorigError(
            f"the views of {images.path} show no misalignment, so other commands can open them as they are; "
            "pass --rig or --from-scene to resample them anyway"
        )
    return geometry.scene_rig, list(geometry.notes)


def _write_views(
    images: ImageSource,
    frames: list[int],
    processor: ImageProcessor,
    transfer: Transfer,
    output_directory: Path,
    progress: Progress,
) -> None:
    """Read the frames in order, which videos need, while threads rectify and encode the earlier ones."""

    def write_batch(frame: int, raw_images: Mapping[str, RawImage]) -> None:
        for name, view in processor.process_images(raw_images, transfer).items():
            write_image(output_directory / name / f"{images.get_stem(frame, name)}.png", view)

    def iter_tasks() -> Iterator[Callable[[], None]]:
        for frame in track_progress(frames, "Rectifying", progress):
            raw_images = images.read_raw(frame)
            batches = (
                [raw_images]
                if processor.is_batched
                else [{name: image} for name, image in raw_images.items()]
            )
            yield from (partial(write_batch, frame, batch) for batch in batches)

    run_pipelined(iter_tasks())


def rectify_files(
    source: Path,
    rig: Rig | None,
    out: Path,
    *,
    hints: Hints = NO_HINTS,
    convergence_mm: float | None = None,
    match: bool = True,
    transfer: Transfer | None = None,
    device: Device = "auto",
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> list[str]:
    """Write `out/<camera>/<stem>.png` for every frame, or for `hints.frame` alone. Return notes."""
    Source(source).require_safe_from(out)
    hints = replace(hints, transfer=transfer or hints.transfer)
    images = open_image_source(
        [source],
        hints,
        rig=rig,
        expects_cameras=True,
        require_pairing=rig is None,
        progress=create_progress_subrange(progress, 0, 0.1),
    )
    Source(source).require_safe_from(out, images.files)
    if images.is_raw:  # `transfer` describes image files; raw frames are developed to sRGB.
        images.hints = replace(images.hints, transfer=None)
    if isinstance(images, RectifiedSource):
        raise PlenorigError(f"{source} is rectified already; rectify the original footage instead")
    frames = list(images.cameras_by_frame) if hints.frame is None else [hints.frame]
    reference_frame = images.default_frame if hints.frame is None else hints.frame
    images.require_known_format(reference_frame)
    with write_directory_atomically(out, overwrite=overwrite, marker=RECTIFIED) as temporary_directory:
        rig, notes = _resolve_rig(images, rig, reference_frame, create_progress_subrange(progress, 0.1, 0.2))
        rig = rig if match else rig.remove_shading()
        rig = rig if convergence_mm is None else rig.adjust_convergence(convergence_mm)
        notes = [*images.notes, *notes, *rig.check_overlap()]
        rig, transfer = resize_viewport(rig, hints), images.hints.transfer or "srgb"
        processor = ImageProcessor(rig, device)

        for name in rig.names:
            if not is_valid_filename(name):
                raise PlenorigError(f"camera {name!r} cannot name a directory")
            (temporary_directory / name).mkdir()
        _write_views(
            images,
            frames,
            processor,
            transfer,
            temporary_directory,
            create_progress_subrange(progress, 0.2, 1),
        )
        write_rectified(temporary_directory / RECTIFIED, rig, transfer)
    return notes
