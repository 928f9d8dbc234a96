"""Images to and from files, many at a time. OpenCV's codecs release the GIL, so threads use every core."""

import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.images import (
    PNG_END,
    PNG_HEADER,
    Image,
    apply_orientation,
    decode_image,
    read_png_shape,
    undo_orientation,
    write_image,
)
from common.progress import Progress, ignore_progress, run_in_thread_pool
from recon.files.file_source import FileSource
from recon.files.hints import LayoutError
from recon.files.limits import MAX_VIEW_PIXELS, check_bytes, check_count, check_pixels
from recon.files.similarity import create_thumbnail


def read_source_image(
    file_source: FileSource,
    name: str,
    limit: int = MAX_VIEW_PIXELS,
    approve: Callable[[int, int, int], None] | None = None,
) -> Image:
    """`approve` sees the height, width and channels before they take any memory, and may raise."""
    label = file_source.label(name)

    def check(height: int, width: int, channels: int) -> None:
        check_pixels(label, width, height, limit)
        if approve:
            approve(height, width, channels)

    return decode_image(file_source.read(name), str(label), check)


def describe_image(image: Image) -> str:
    height, width, channels = image.shape
    return f"{width}×{height}, {8 * image.itemsize}-bit {'grey' if channels == 1 else 'RGB'}"


def _match_orientation(view: Image, orientation: int, reference: Image, reference_orientation: int) -> Image:
    """Return `view` as tagged, or with the same sensor orientation as `reference`, whichever resembles it.

    One camera's tag can flicker as it moves, whereas another camera may really be mounted differently.
    """
    candidates = view, apply_orientation(undo_orientation(view, orientation), reference_orientation)
    target = create_thumbnail(reference, 32)
    fitting = [candidate for candidate in candidates if candidate.shape == reference.shape]
    return min(
        fitting, key=lambda image: float(np.abs(create_thumbnail(image, 32) - target).sum()), default=view
    )


def read_views(file_source: FileSource, names: Sequence[str], progress: Progress) -> NDArray[Any]:
    """(views, height, width, channels)."""
    check_count(file_source.path, len(names))
    orientations = [file_source.read_orientation(name) for name in names]
    reference = orientations.index(Counter(orientations).most_common(1)[0][0])
    first = read_source_image(
        file_source,
        names[reference],
        approve=lambda *shape: check_bytes(file_source.path, len(names) * math.prod(shape)),
    )
    check_bytes(file_source.path, len(names) * first.nbytes)
    views = np.empty((len(names), *first.shape), first.dtype)

    def read_one(index: int) -> None:
        def unlike(what: str, found: str) -> PlenorigError:
            label = file_source.label(names[index])
            return PlenorigError(
                f"the views differ in {what}: {label} is {found}, "
                f"but {names[reference]} is {describe_image(first)}"
            )

        def approve(height: int, width: int, channels: int) -> None:
            if sorted((height, width)) != sorted(first.shape[:2]):  # EXIF may yet turn it
                raise unlike("size", f"{width}×{height}")

        view = read_source_image(file_source, names[index], approve=approve) if index != reference else first
        if orientations[index] != orientations[reference]:
            view = _match_orientation(view, orientations[index], first, orientations[reference])
        if (view.shape, view.dtype) != (first.shape, first.dtype):
            raise unlike(
                "size" if view.shape[:2] != first.shape[:2] else "pixel format", describe_image(view)
            )
        views[index] = view

    run_in_thread_pool(read_one, len(names), "Reading views", progress)
    return views


def stack_views(images: Mapping[str, Image], source: object) -> NDArray[Any]:
    """Return (views, height, width, channels). Raise `LayoutError` if the images differ in format."""
    first_name, first = next(iter(images.items()))
    for name, image in images.items():
        if (image.shape, image.dtype) != (first.shape, first.dtype):
            raise LayoutError(
                f"the cameras of {source} differ: {name} gives {describe_image(image)}, "
                f"but {first_name} {describe_image(first)}"
            )
    return np.stack(list(images.values()))


def skim_views(file_source: FileSource, names: Sequence[str]) -> NDArray[Any]:
    """Black stand-ins for a directory's PNG views, once each file is seen to be whole and like the first."""
    headers = set()
    for name in names:
        with file_source.label(name).open("rb") as file:
            headers.add(header := file.read(PNG_HEADER.size))
            file.seek(max(file.seek(0, os.SEEK_END) - len(PNG_END), 0))
            whole = file.read() == PNG_END and len(header) == PNG_HEADER.size
        if not whole or len(headers) > 1:
            return read_views(file_source, names, ignore_progress)  # which names the fault
    black = np.zeros((), np.uint16 if PNG_HEADER.unpack(header)[2] == 16 else np.uint8)
    return np.broadcast_to(black, (len(names), *read_png_shape(header)))


def write_views(paths: Sequence[Path], views: Sequence[Image] | NDArray[Any], progress: Progress) -> None:
    run_in_thread_pool(
        lambda index: write_image(paths[index], views[index]), len(paths), "Writing views", progress
    )
