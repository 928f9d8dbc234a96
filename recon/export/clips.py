"""Looping MP4 and GIF clips: a moving viewpoint, or a moving plane of focus."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from common.images import Image
from common.progress import Progress, track_progress
from recon.export.display import convert_for_display, render_pivoted_view, resize_image
from recon.export.settings import ExportSettings
from recon.export.stills import refocus_with_settings
from recon.field import LightField

GIF_MAX_SIDE_PX = 720
MAX_GIF_FPS = 50
"""Browsers slow down anything faster."""


def _compute_phases(settings: ExportSettings) -> list[float]:
    """One turn, in radians."""
    return list(np.linspace(0, 2 * np.pi, round(settings.seconds * settings.fps), endpoint=False))


def write_parallax(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    """An orbit inside a grid, or to and fro along a rail, about the plane in focus."""
    phases, focus = _compute_phases(settings), settings.focus(field)
    first, last = field.positions.min(axis=0), field.positions.max(axis=0)
    circle = np.column_stack([np.cos(phases), np.sin(phases)]) * field.signs
    viewpoints = (first + last) / 2 + (last - first) / 2 * circle
    _write_clip(path, lambda index: render_pivoted_view(field, viewpoints, index, focus), settings, progress)


def write_focus_pull(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    """From the far plane to the near one and back, slowing at each end."""
    far, near = settings.span(field)
    disparities = (far + near) / 2 - (near - far) / 2 * np.cos(_compute_phases(settings))
    _write_clip(
        path,
        lambda index: convert_for_display(refocus_with_settings(field, disparities[index], settings), field),
        settings,
        progress,
    )


def _write_clip(
    path: Path, render: Callable[[int], Image], settings: ExportSettings, progress: Progress
) -> None:
    frames = map(
        render, track_progress(range(len(_compute_phases(settings))), "Rendering the clip", progress)
    )
    write = _write_gif if path.suffix.lower() == ".gif" else _write_mp4
    write(path, frames, settings.fps)


def _write_mp4(path: Path, frames: Iterator[Image], fps: int) -> None:
    """H.264 in BT.709 4:2:0, which every player takes. That needs an even width and height."""
    import av

    bt709, srgb_curve = 1, 13
    first = next(frames)
    height, width = (side - side % 2 for side in first.shape[:2])
    with av.open(str(path), "w", format="mp4", options={"movflags": "+faststart"}) as video:
        stream = video.add_stream("libx264", fps, options={"crf": "17", "preset": "veryfast"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.colorspace, codec.color_primaries, codec.color_trc = bt709, bt709, srgb_curve
        for image in chain([first], frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image[:height, :width]), format="rgb24")
            video.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        video.mux(stream.encode())


def _write_gif(path: Path, frames: Iterator[Image], fps: int) -> None:
    """With one palette for the whole clip, so that colours do not flicker."""
    from PIL import Image as Picture

    def small(frame: Image) -> Image:
        scale = min(GIF_MAX_SIDE_PX / max(frame.shape), 1)
        return resize_image(frame, round(frame.shape[1] * scale), round(frame.shape[0] * scale))

    images = [small(frame) for frame in frames][:: -(-fps // MAX_GIF_FPS)]
    sample = np.concatenate(images[:: max(len(images) // 4, 1)])[::2, ::2]
    palette = Picture.fromarray(sample).quantize(256)
    first, *rest = (Picture.fromarray(image).quantize(palette=palette) for image in images)
    first.save(
        path,
        save_all=True,
        append_images=rest,
        duration=1000 * -(-fps // MAX_GIF_FPS) / fps,
        loop=0,
        optimize=False,
    )
