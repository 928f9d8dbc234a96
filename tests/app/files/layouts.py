"""Writes the same frames in each arrangement that other software saves."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from common.images import Image, write_image
from drivers.development import get_mosaic_channels
from tests.common.videos import write_video

type Frames = Sequence[Sequence[Image] | NDArray[np.uint8]]
"""Images by frame, then by camera."""
type Input = tuple[Path, tuple[str, ...]]
"""A path, and the flags that it needs."""


def write_named(directory: Path, frames: Frames, template: str) -> Path:
    for frame, images in enumerate(frames):
        for camera, image in enumerate(images):
            path = directory / template.format(camera=camera, frame=frame)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_image(path, image)
    return directory


def write_directories(directory: Path, frames: Frames) -> Input:
    return write_named(directory, frames, "cam{camera}/shot{frame}.png"), ()


def write_flat(directory: Path, frames: Frames) -> Input:
    return write_named(directory, frames, "img{frame:03}_cam{camera}.png"), ()


def write_archive(directory: Path, frames: Frames) -> Input:
    files = sorted(write_directories(directory, frames)[0].rglob("*.png"))
    with zipfile.ZipFile(directory / "in.zip", "w") as archive:
        for path in files:
            archive.write(path, path.relative_to(directory.parent))
    return directory / "in.zip", ()


def write_videos(directory: Path, frames: Frames, template: str = "cam{camera}.mp4") -> Input:
    for camera, images in enumerate(zip(*frames, strict=True)):
        write_video(directory / template.format(camera=camera), images)
    return directory, ()


def write_nested_videos(directory: Path, frames: Frames) -> Input:
    return write_videos(directory, frames, "cam{camera}/video.mkv")


def write_tiled_images(directory: Path, frames: Frames) -> Input:
    tiled = [[np.hstack(list(images))] for images in frames]
    return write_named(directory, tiled, "scene_{frame}.png"), ("--views", f"1x{len(frames[0])}")


def write_tiled_video(directory: Path, frames: Frames) -> Input:
    path = write_video(directory / "all.mp4", [np.hstack(list(images)) for images in frames])
    return path, ("--views", f"1x{len(frames[0])}")


LAYOUTS: list[Callable[[Path, Frames], Input]] = [
    write_directories,
    write_flat,
    write_archive,
    write_videos,
    write_nested_videos,
    write_tiled_images,
    write_tiled_video,
]


def create_mosaic(image: Image, layout: str) -> Image:
    channels = np.tile(get_mosaic_channels(layout), (len(image) // 2, image.shape[1] // 2))
    return np.take_along_axis(image, channels[..., None], axis=2)
