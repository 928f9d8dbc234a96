"""Stored pixel values to amounts of light and back, by table look-up. Light runs from 0 to 65535.

Without `srgb`, the values themselves stand for light, on that same scale.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.colour import linear_to_srgb, srgb_to_linear

FULL = 65535


def convert_to_light(values: NDArray[Any], *, srgb: bool) -> NDArray[Any]:
    """For values from 0 to 1."""
    return np.asarray((srgb_to_linear(values) if srgb else values) * FULL)


@cache
def _build_decoding_table(white: int, srgb: bool) -> NDArray[Any]:
    """Whole numbers keep every 8-bit level apart; the darkest 16-bit levels need fractions."""
    light = convert_to_light(np.arange(white + 1) / white, srgb=srgb)
    return np.asarray(light.round(), np.uint16) if white == 255 else np.asarray(light, np.float32)


@cache
def _build_pair_table(srgb: bool) -> NDArray[np.int32]:
    """The 8-bit table for two neighbouring bytes at once, which halves the look-ups."""
    return _build_decoding_table(255, srgb)[np.arange(FULL + 1, dtype=np.uint16).view(np.uint8)].view(
        np.int32
    )


@cache
def _build_encoding_table(srgb: bool) -> NDArray[np.uint8]:
    light = np.arange(FULL + 1) / FULL
    return np.asarray(np.rint((linear_to_srgb(light) if srgb else light) * 255), np.uint8)


def create_decoder(values: NDArray[Any], *, srgb: bool) -> tuple[NDArray[Any], NDArray[Any], np.dtype[Any]]:
    """How to turn `values` into light: indices, the table for `cv2.LUT`, and the type to view that as."""
    table = _build_decoding_table(np.iinfo(values.dtype).max, srgb)
    if values.dtype == np.uint8 and values.shape[-1] % 2 == 0 and values.flags.c_contiguous:
        return values.view(np.uint16), _build_pair_table(srgb), table.dtype
    return values, table, table.dtype


def decode_light(image: NDArray[Any], *, srgb: bool) -> NDArray[Any]:
    """The light in an image."""
    indices, table, light_type = create_decoder(image.reshape(len(image), -1), srgb=srgb)
    return cv2.LUT(indices, table).view(light_type).reshape(image.shape)


def encode_light(
    total: NDArray[Any], scale: NDArray[Any], dtype: np.dtype[Any], *, srgb: bool
) -> NDArray[Any]:
    """The stored values for the light `total × scale`, both float32 (height, width × channels)."""
    if srgb and dtype == np.uint16:
        return np.asarray(np.rint(linear_to_srgb(total * scale / FULL) * FULL), np.uint16)
    light = cv2.multiply(total, scale, dtype=cv2.CV_16U)
    return cv2.LUT(light, _build_encoding_table(srgb)) if dtype == np.uint8 else light
