"""Describing and checking a take, other footage, a rig or a light field, quickly and without torch."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import calibration
import drivers
from app.workflows.image_sources.base import NOT_RAW, ImageSource
from app.workflows.image_sources.light_field import LightFieldSource
from app.workflows.image_sources.rectified import RECTIFIED, RectifiedSource
from app.workflows.image_sources.take import TAKE_HEADER, is_take
from app.workflows.source import FrameReader, Source
from app.workflows.source_geometry import find_nominal_layout
from app.workflows.source_rig import measure_alignment
from calibration.rig import describe_rig
from common.progress import Progress, ignore_progress, track_progress
from recon import LightField
from recon.files import LoadResult
from recon.files.document import map_layers
from recon.files.file_source import create_directory_source
from recon.files.grids import find_lattice
from recon.files.hints import LayoutError
from recon.files.native import INDEX, read_native
from recon.files.pixels import describe_image as describe_picture
from recon.files.sequences import SEQUENCE, get_frame_directory, list_finished_frames, read_sequence_index


@dataclass(frozen=True)
class Report:
    lines: list[str]
    notes: list[str] = field(default_factory=list)
    """Worth knowing, though everything that is there can be used."""
    faults: list[str] = field(default_factory=list)
    """Data that should be there and cannot be read."""


def describe(source: Source, *, thorough: bool = False, progress: Progress = ignore_progress) -> Report:
    """Our own directories are checked by their files' sizes and ends, unless `thorough`."""
    path = (
        source.path.parent if source.path.name in (INDEX, SEQUENCE, TAKE_HEADER, RECTIFIED) else source.path
    )
    if is_take(path):
        report = _describe_take(path, thorough, progress)
        if source == Source(source.path) or report.faults:
            return report
        load_result = FrameReader.checked(source, progress, device="cpu").read_selected_frame()
        lines = _describe_field(replace(load_result, frames=()))
        return Report([*report.lines, *lines], [*report.notes, *load_result.notes])
    if path.suffix.lower() == ".json":
        return Report([f"{path}: rig", *describe_rig(calibration.load(path))])
    as_stored = source == Source(source.path)
    if as_stored and (path / SEQUENCE).is_file():
        return _describe_sequence(path, thorough, progress)
    if as_stored and (path / INDEX).is_file():
        load_result = read_native(create_directory_source(path), INDEX, progress, skim=not thorough)
        return Report([f"{path}: {load_result.kind}", *_describe_field(load_result)], list(load_result.notes))
    return _describe_images(source, thorough, progress)


def _describe_images(source: Source, thorough: bool, progress: Progress) -> Report:
    """Describe any input as it would be read, but without solving a rig from the scene."""
    images = source.open_images(progress)
    frame = images.default_frame if source.hints.frame is None else source.hints.frame
    notes, rows = [], dict[str, object]()
    if problem := images.find_bayer_problem(frame):
        notes.append(problem)
        images.hints = replace(images.hints, raw=NOT_RAW)
    is_stored = isinstance(images, LightFieldSource)
    is_readable = len(images.cameras_by_frame[frame]) > 1
    if not is_stored:
        rows["Cameras"] = f"{len(images.camera_names)}: {', '.join(images.camera_names)}"
        notes += images.describe_gaps()
    has_rig = source.rig or isinstance(images, RectifiedSource)
    if (
        is_readable
        and not has_rig
        and (not isinstance(images, LightFieldSource) or images.may_be_unrectified)
    ):
        rows["Alignment"], is_aligned = _describe_alignment(images, frame, source)
        is_readable = is_aligned or is_stored
    if is_readable or is_stored:
        load_result = FrameReader.checked(
            source, device="cpu", images=images, may_solve=False
        ).read_selected_frame()
        lines, notes = _describe_field(load_result), [*load_result.notes, *notes]
    else:
        formats = Counter(map(describe_picture, images.read_images(frame).values()))
        frames = tuple(images.cameras_by_frame)
        views = "; ".join(f"{count} of {text}" for text, count in formats.items())
        lines = _format_table(
            {"Frames": len(frames) > 1 and f"{len(frames)}: {_format_ranges(frames)}", "Views": views}
        )
        notes = [*images.notes, *notes]
    for number in track_progress(images.cameras_by_frame if thorough else (), "Checking frames", progress):
        images.read_raw(number)
    return Report([f"{images.path}: {images.kind}", *lines, *_format_table(rows)], notes)


def _describe_alignment(images: ImageSource, frame: int, source: Source) -> tuple[str, bool]:
    """Return a line on how well the views are rectified, and whether they can be used as they are."""
    consequence = "without --rig, the array is calibrated from the scene"
    layout = find_nominal_layout(images, frame, source.grid)
    if isinstance(layout, LayoutError):
        return f"not a rectified rail or grid, unless --views states one; {consequence}", False
    error = measure_alignment(images, frame, layout)
    extent_px = error.shift_px + error.warp_px
    if error.requires_scene_calibration:
        return f"not rectified, by up to {extent_px:.1f} px; {consequence}", source.hints.from_scene is False
    return (
        f"rectified to {extent_px:.1f} px" if error.match_count else "unknown; too few features match",
        True,
    )


def _format_table(rows: dict[str, object]) -> list[str]:
    return [f"{name:<12}{value}" for name, value in rows.items() if value]


def _format_ranges(numbers: list[int] | tuple[int, ...]) -> str:
    """Such as "0 to 4, 7, 9 to 12"."""
    held = set(numbers)
    ends = zip(
        (n for n in numbers if n - 1 not in held), (n for n in numbers if n + 1 not in held), strict=True
    )
    runs = [str(first) if first == last else f"{first} to {last}" for first, last in ends]
    return ", ".join(runs if len(runs) <= 6 else [*runs[:5], "…", runs[-1]])


def _describe_layout(views: LightField) -> str:
    rows, columns = views.grid or (0, 0)
    if views.is_dense:
        return f"a complete {rows}x{columns} grid"
    table = find_lattice(views.positions)
    if table is not None:
        cameras = f"{len(table)}x{table.shape[1]} evenly spaced cameras"
    else:
        cells = [f"({row:.3g}, {column:.3g})" for column, row in views.positions.round(2) + 0.0]
        cameras = "(row, column) " + " ".join(cells if len(cells) <= 9 else [*cells[:8], "…"])
    return cameras + f" on a {rows}x{columns} grid" * bool(views.grid)


def _describe_field(load_result: LoadResult) -> list[str]:
    views, optics, span = load_result.field, load_result.field.optics, load_result.field.disparity_range
    curve = "sRGB" if views.transfer == "srgb" else "linear"
    unknown = "not stated; found from the pictures when needed"
    handedness, distances, lens = unknown, "", ""
    if views.handedness:
        across, down = (sign > 0 for sign in views.handedness)
        handedness = (
            f"columns move the camera {'right' if across else 'left'}, rows {'down' if down else 'up'}"
        )
    if optics:
        meeting = (
            "parallel"
            if math.isinf(optics.convergence_mm)
            else f"converging at {optics.convergence_mm:.0f} mm"
        )
        lens = f"focal length {optics.focal_px:.1f} px, {optics.mm_per_step:.4g} mm a step, {meeting}"
        distances = (
            f" ({optics.depth_mm(span[0]):.0f} to {optics.depth_mm(span[1]):.0f} mm away)" if span else ""
        )
    method = f"{views.method} at {views.quality} quality" if views.quality else views.method
    return _format_table(
        {
            "Frames": len(load_result.frames) > 1
            and f"{len(load_result.frames)}: {_format_ranges(load_result.frames)}",
            "Views": f"{len(views)} of {describe_picture(views.views[0])}, {curve}",
            "Layout": _describe_layout(views),
            "Synthesised": views.synthesised and f"{len(views.synthesised)} views, by {method}",
            "Handedness": handedness,
            "Disparity": f"{span[0]:.2f} to {span[1]:.2f} px a step{distances}" if span else unknown,
            "Optics": lens,
            "Maps": ", ".join(map_layers(views)),
        }
    )


def _describe_sequence(path: Path, thorough: bool, progress: Progress) -> Report:
    planned, finished = read_sequence_index(path)["frames"], list_finished_frames(path)
    lines = [
        f"{path}: Plenorig sequence",
        *_format_table({"Frames": f"{len(finished)}: {_format_ranges(finished)}" if finished else "none"}),
    ]
    for frame in track_progress(finished if thorough else finished[:1], "Checking frames", progress):
        load_result = read_native(
            create_directory_source(get_frame_directory(path, frame)),
            INDEX,
            ignore_progress,
            skim=not thorough,
        )
        lines += _describe_field(load_result) * (frame == finished[0])
    left = sorted(set(planned) - set(finished))
    return Report(
        lines, [f"frames {_format_ranges(left)} are unfinished; run the same command to resume"] * bool(left)
    )


def _describe_take(path: Path, thorough: bool, progress: Progress) -> Report:
    take = drivers.open_take(path)
    pace = f"every {take.interval_s:g} s" if take.interval_s else f"at {take.rate_hz:.4g} a second"
    rig = "none; pass --rig, or the array is calibrated from the scene"
    if take.rig is not None:
        solved = calibration.from_document(take.rig, path / TAKE_HEADER)
        rig = f"{solved.layout}" + (f"; calibration {solved.quality.verdict}" if solved.quality else "")
    summary = {
        "Recorded": f"{take.created}, with the {take.array} array",
        "Sets": f"{len(take)} {pace}, over {take.duration_s:.2f} s",
        "Complete": f"{len(take.complete_frames)}: {_format_ranges(take.complete_frames)}"
        if take.complete_frames
        else "none",
        "Sync": f"{take.settings.sync}, worst skew {take.skew_us:.0f} µs",
        "Rig": rig,
        "Cameras": len(take.cameras),
    }
    lines, width = [f"{path}: take", *_format_table(summary)], max(map(len, take.names), default=0)
    for camera in take.cameras:
        actual = take.actual[camera.name]
        size = "×".join(map(str, actual.region[2:] if actual.region else camera.sensor_size))
        lines.append(
            f"  {camera.name:<{width}}  {camera.model} {camera.serial}  {size} {actual.pixel_format}  "
            f"{actual.exposure_us:g} µs  {actual.gain_db:g} dB"
        )
    faults = take.damage()
    for frame in track_progress(take.frames if thorough and not faults else (), "Checking frames", progress):
        take.read(frame)
    return Report(lines, take.losses(), faults)
