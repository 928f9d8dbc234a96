"""Image files as (height, width, channels) arrays: grey or RGB, 8 or 16 bits."""

import logging
import struct
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError

Image = NDArray[Any]
"""(height, width, 1 or 3), uint8 or uint16, RGB order."""

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".webp"})
MAX_PIXELS = 400_000_000
PNG_START, PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"
PNG_HEADER = struct.Struct(">16xIIBB")
"""Width, height, bits and colour type."""
_PNG_METADATA_BYTES = 2**16
"""How much of a PNG is searched for EXIF data. Without any, Pillow is not imported."""
_HEADER_ERRORS = SyntaxError, OSError, EOFError, ValueError, LookupError, TypeError, struct.error, UserWarning
_ORIENTATION_TAG, _MP_ENTRY_TAG = 0x0112, 0xB002
_ORIENTATIONS = {1: (0, 0), 2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}
"""By EXIF value: whether to mirror left to right, and then the number of anticlockwise quarter turns."""

# Pillow reads only headers here, so its remarks on broken metadata would just clutter our one-line errors.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")
logging.getLogger("PIL").addHandler(logging.NullHandler())


def _is_complete_png(data: bytes) -> bool:
    """Whether every chunk is there and matches its checksum. Otherwise libpng would print its own error."""
    start, view = len(PNG_START), memoryview(data)
    while (end := start + 12 + int.from_bytes(view[start : start + 4])) <= len(data):
        if zlib.crc32(view[start + 4 : end - 4]) != int.from_bytes(view[end - 4 : end]):
            break
        if view[start + 4 : end] == PNG_END:
            return start > PNG_HEADER.size
        start = end
    return False


def read_png_shape(header: bytes) -> tuple[int, int, int]:
    width, height, _, colour_type = PNG_HEADER.unpack_from(header)
    return height, width, 3 if colour_type & 2 else 1


def _parse_header(file: IO[bytes], codecs: Sequence[str]) -> Any:
    """Return Pillow's lazy image for the first of `codecs` that accepts the file, or None."""
    for codec in codecs:
        # Not `PIL.Image.open`, whose process-wide size limit is too low for mosaics.
        parser = getattr(import_module(f"PIL.{codec}ImagePlugin"), f"{codec}ImageFile")
        with suppress(*_HEADER_ERRORS):
            file.seek(0)
            return parser(file)
    return None


def _read_header_shape(data: bytes, name: str) -> tuple[int, int, int]:
    """Height, width and channels, from the header. PNG needs no Pillow, which a GPU node may lack."""
    if data.startswith(PNG_START) and _is_complete_png(data):
        return read_png_shape(data)
    if header := _parse_header(BytesIO(data), ("Jpeg", "Tiff", "Bmp", "Ppm", "WebP")):
        return header.height, header.width, 1 if header.mode[0] in "1LIF" else 3
    raise PlenorigError(f"{name} is not a readable image")


def read_orientation(file: IO[bytes]) -> int:
    """Return the EXIF orientation (1 to 8) in an image file's header; 1 if it has none or is unreadable."""
    file.seek(0)
    start = file.read(_PNG_METADATA_BYTES)
    if start.startswith(PNG_START) and b"eXIf" not in start:
        return 1
    header = _parse_header(file, ("Jpeg", "Png", "Tiff", "WebP"))
    # For a PNG without an early eXIf chunk, `getexif` would decode the pixels.
    if header is None or (header.format == "PNG" and "exif" not in header.info):
        return 1
    with suppress(*_HEADER_ERRORS):
        if (orientation := header.getexif().get(_ORIENTATION_TAG)) in _ORIENTATIONS:
            return int(orientation)
    return 1


def apply_orientation(image: Image, orientation: int) -> Image:
    """Turn an image from the sensor's orientation as the EXIF `orientation` prescribes."""
    is_mirrored, quarter_turns = _ORIENTATIONS[orientation]
    return np.ascontiguousarray(np.rot90(image[:, ::-1] if is_mirrored else image, quarter_turns))


def undo_orientation(image: Image, orientation: int) -> Image:
    """The inverse of `apply_orientation`."""
    return apply_orientation(image, {6: 8, 8: 6}.get(orientation, orientation))


def decode_sensor_image(
    data: bytes, name: str, approve: Callable[[int, int, int], None] | None = None
) -> Image:
    """Like `decode_image`, but return the pixels as stored, whatever the EXIF orientation."""
    image = _decode_pixels(data, name, approve, cv2.IMREAD_IGNORE_ORIENTATION)
    if data.startswith((b"II", b"MM")):  # OpenCV applies a TIFF's orientation in spite of the flag.
        return undo_orientation(image, read_orientation(BytesIO(data)))
    return image


def split_mpo(data: bytes, name: str) -> list[bytes]:
    """Return the JPEG files of a Multi-Picture Object's viewpoints, in order, without its previews."""
    header = _parse_header(BytesIO(data), ("Mpo",))
    if header is None:
        raise PlenorigError(f"{name} is not a readable MPO file")
    images = []
    for index, entry in enumerate(header.mpinfo[_MP_ENTRY_TAG]):
        if "Thumbnail" not in entry["Attribute"]["MPType"]:
            try:
                header.seek(index)
                if header.offset + entry["Size"] > len(data):
                    raise EOFError
            except _HEADER_ERRORS as error:
                raise PlenorigError(
                    f"{name} is not a complete MPO file: image {index + 1} is truncated"
                ) from error
            images.append(data[header.offset : header.offset + entry["Size"]])
    return images


def decode_image(data: bytes, name: str, approve: Callable[[int, int, int], None] | None = None) -> Image:
    """Decode a file's bytes, dropping any alpha. `name` is for messages.

    `approve` sees the height, width and channels before they take any memory, and may raise.
    """
    return _decode_pixels(data, name, approve, 0)


def _decode_pixels(
    data: bytes, name: str, approve: Callable[[int, int, int], None] | None, flags: int
) -> Image:
    height, width, channels = _read_header_shape(data, name)
    if approve:
        approve(height, width, channels)
    if width * height > MAX_PIXELS:
        raise PlenorigError(
            f"{name} is {width}×{height} pixels; the limit is {MAX_PIXELS // 10**6} megapixels"
        )
    image = None
    with suppress(cv2.error):
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image is None:
        raise PlenorigError(f"{name} is not a readable image")
    if image.dtype not in (np.uint8, np.uint16):
        raise PlenorigError(f"{name} holds {image.dtype} pixels; only 8 and 16 bits are supported")
    if image.ndim == 2:
        return image[..., None]
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)[..., :channels]  # OpenCV widens grey with alpha to RGB.


def read_image(path: Path) -> Image:
    try:
        return decode_image(path.read_bytes(), str(path))
    except OSError as error:
        raise PlenorigError(f"cannot read {path}: {error.strerror}") from error


def write_image(path: Path, image: Image) -> None:
    """Write in the format that the suffix names. Use it inside an atomic write of `common.storage`."""
    colour = image.ndim == 3 and image.shape[2] == 3
    _, encoded = cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if colour else image)
    path.write_bytes(encoded.data)
