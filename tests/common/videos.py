"""Writes small videos for tests."""

import struct
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from common.images import Image


def write_video(
    path: Path,
    images: Sequence[Image],
    codec: str = "libx264rgb",
    pixel_format: str = "rgb24",
    *,
    frame_numbers: Iterable[int] | None = None,
    pixel_aspect: Fraction | None = None,
    options: dict[str, str] | None = None,
) -> Path:
    """Write `images` at 25 Hz, losslessly with the default codec."""
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, channel_count = images[0].shape
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options={"qp": "0"} if options is None else options)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = width, height, pixel_format
        if pixel_aspect:
            context.sample_aspect_ratio = pixel_aspect
        for number, image in zip(frame_numbers or range(len(images)), images, strict=True):
            source_format = "rgb24" if channel_count == 3 else pixel_format
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image.squeeze()), source_format)
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def set_rotation_tag(path: Path, clockwise_degrees: int) -> None:
    """Overwrite the display matrix in an MP4's track header."""
    angle = np.radians(clockwise_degrees)
    cosine, sine = round(np.cos(angle)) << 16, round(np.sin(angle)) << 16
    data = bytearray(path.read_bytes())
    matrix_offset = data.rindex(b"tkhd") + 44
    struct.pack_into(">9i", data, matrix_offset, cosine, sine, 0, -sine, cosine, 0, 0, 0, 1 << 30)
    path.write_bytes(data)
