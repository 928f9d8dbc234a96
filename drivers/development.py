"""Raw development: black level, demosaicing, white balance and sRGB encoding."""

from functools import lru_cache
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from common.colour import Transfer, linear_to_srgb
from common.errors import PlenorigError
from common.images import Image
from drivers.frames import Frame, FrameSet
from drivers.settings import PIXEL_FORMATS

# The row and column of red in each 2×2 cell, and OpenCV's four-letter name for the order.
_BAYER_ORDERS = {
    "RG": ((0, 0), cv2.COLOR_BayerRGGB2RGB),
    "GR": ((0, 1), cv2.COLOR_BayerGRBG2RGB),
    "GB": ((1, 0), cv2.COLOR_BayerGBRG2RGB),
    "BG": ((1, 1), cv2.COLOR_BayerBGGR2RGB),
}


def _build_kernel(bilinear: list[list[float]], correction: list[list[float]]) -> NDArray[np.float32]:
    """Build a symmetric 5×5 kernel from the top-left quadrants of its two terms, given in eighths."""
    quadrant = (np.array(bilinear) + CORRECTION_GAIN * np.array(correction)) / 8
    return np.pad(quadrant.astype(np.float32), (0, 2), mode="reflect")


# Malvar, He and Cutler's filters: bilinear, corrected by the curvature of the measured channel.
# At full strength the correction speckles the edges of saturated colours.
CORRECTION_GAIN = 0.7
_GREEN = _build_kernel([[0, 0, 0], [0, 0, 2], [0, 2, 0]], [[0, 0, -1], [0, 0, 0], [-1, 0, 4]])
_ALONG_ROW = _build_kernel([[0, 0, 0], [0, 0, 0], [0, 4, 0]], [[0, 0, 0.5], [0, -1, 0], [-1, 0, 5]])
_DIAGONAL = _build_kernel([[0, 0, 0], [0, 2, 0], [0, 0, 0]], [[0, 0, -1.5], [0, 0, 0], [-1.5, 0, 6]])
_IDENTITY = np.pad(np.ones((1, 1), np.float32), 2)
DEMOSAIC_FILTERS = np.stack([_IDENTITY, _GREEN, _ALONG_ROW, _ALONG_ROW.T, _DIAGONAL])


def get_mosaic_channels(pixel_format: str) -> NDArray[np.intp]:
    """Return the (2, 2) RGB channel index that each pixel of a Bayer cell measures."""
    (row, column), _ = _BAYER_ORDERS[pixel_format[5:7]]
    return np.roll(np.array([[0, 1], [1, 2]]), (row, column), axis=(0, 1))


def get_filter_indices(pixel_format: str) -> NDArray[np.intp]:
    """Return (2, 2, 3) indices into `DEMOSAIC_FILTERS`, per Bayer cell pixel and RGB channel."""
    red_first = np.array([[(0, 1, 4), (2, 0, 3)], [(3, 0, 2), (4, 1, 0)]])
    return np.roll(red_first, _BAYER_ORDERS[pixel_format[5:7]][0], axis=(0, 1))


def _demosaic_malvar(mosaic: NDArray[Any], pixel_format: str) -> NDArray[Any]:
    planes = [mosaic, *(cv2.filter2D(mosaic, -1, kernel) for kernel in DEMOSAIC_FILTERS[1:])]
    channels = [mosaic.copy() for _ in range(3)]
    for (row, column, channel), index in np.ndenumerate(get_filter_indices(pixel_format)):
        if index:
            channels[channel][row::2, column::2] = planes[index][row::2, column::2]
    return cv2.merge(channels)


@lru_cache(maxsize=64)
def _build_level_table(white: int, black_level: float, gain: float, transfer: Transfer) -> NDArray[np.uint16]:
    """Return the lookup table from raw values to 16-bit output values."""
    linear = np.clip((np.arange(white + 1) / white - black_level) / (1 - black_level) * gain, 0, 1)
    return np.asarray(np.rint(65535 * (linear_to_srgb(linear) if transfer == "srgb" else linear)), np.uint16)


def get_level_tables(frame: Frame, transfer: Transfer) -> dict[tuple[int, int], NDArray[np.uint16]]:
    """Return the 16-bit output value of each raw value, for each (row, column) of a 2×2 cell."""
    if frame.pixel_format not in PIXEL_FORMATS:
        raise PlenorigError(f"cannot develop pixel format {frame.pixel_format}")
    gains = np.ones((2, 2))
    if frame.pixel_format.startswith("Bayer"):
        gains = np.insert(np.array(frame.white_balance, float), 1, 1)[get_mosaic_channels(frame.pixel_format)]
    white_level = int(np.iinfo(frame.pixels.dtype).max)
    return {
        (row, column): _build_level_table(white_level, frame.black_level, float(gain), transfer)
        for (row, column), gain in np.ndenumerate(gains)
    }


def develop(
    frame: Frame, *, bits: Literal[8, 16] | None = None, transfer: Transfer = "srgb", fast: bool = False
) -> Image:
    """Convert a raw frame to an image: RGB from a Bayer mosaic, greyscale from a monochrome sensor.

    `bits` defaults to the frame's bit depth. `fast` selects bilinear demosaicing, which is softer and suits
    previews.
    """
    raw, tables = frame.pixels, get_level_tables(frame, transfer)
    # Encoding before demosaicing keeps a bright channel's ringing out of a dark channel.
    shared_table = _build_level_table(int(np.iinfo(raw.dtype).max), frame.black_level, 1.0, transfer)
    image: NDArray[Any] = cv2.LUT(raw, shared_table)
    for (row, column), table in tables.items():
        if table is not shared_table:
            image[row::2, column::2] = table[raw[row::2, column::2]]
    if frame.pixel_format.startswith("Bayer"):
        conversion = _BAYER_ORDERS[frame.pixel_format[5:7]][1]
        image = cv2.cvtColor(image, conversion) if fast else _demosaic_malvar(image, frame.pixel_format)
    if (bits or 8 * raw.itemsize) == 8:
        image = cv2.convertScaleAbs(image, alpha=1 / 257)
    return np.atleast_3d(image)


def develop_set(
    frames: FrameSet, *, bits: Literal[8, 16] | None = None, transfer: Transfer = "srgb", fast: bool = False
) -> dict[str, Image]:
    """Apply `develop` to every frame, and return the images by camera name."""
    return {
        name: develop(frame, bits=bits, transfer=transfer, fast=fast) for name, frame in frames.frames.items()
    }
