"""Images made ready for a screen."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.colour import linear_to_srgb
from common.images import Image
from recon.field import LightField
from recon.rendering import view_at

MAX_CROP = 0.2
"""The fraction of the image that may be cut from each side to hide the edges that a shift uncovers."""


@cache
def _display_levels(white: int, transfer: str) -> NDArray[np.uint8]:
    levels = np.arange(white + 1) / white
    return np.asarray(np.rint(255 * (linear_to_srgb(levels) if transfer == "linear" else levels)), np.uint8)


def convert_for_display(image: Image, field: LightField) -> Image:
    """One of the field's images as 8-bit sRGB with three channels."""
    if (field.white, field.transfer) != (255, "srgb"):
        image = _display_levels(field.white, field.transfer)[image]
    return np.ascontiguousarray(np.broadcast_to(image, (*image.shape[:2], 3)))


def resize_image(image: Image, width: int, height: int) -> Image:
    shrinking = width * height < image.shape[0] * image.shape[1]
    result = cv2.resize(
        image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC
    )
    return result.reshape(height, width, -1)


def render_pivoted_view(field: LightField, viewpoints: NDArray[Any], index: int, disparity: float) -> Image:
    """The view from one of `viewpoints`, for display, shifted so that content at `disparity` stands still."""
    shifts = disparity * (viewpoints - viewpoints.mean(axis=0)) * field.signs
    size = np.array(field.size[::-1])
    margin = np.minimum(np.ceil(np.abs(shifts).max(axis=0) - 1e-6), size * MAX_CROP).astype(int)
    return cv2.warpAffine(
        convert_for_display(view_at(field, viewpoints[index]), field),
        np.column_stack([np.eye(2), shifts[index] - margin]),
        (size - 2 * margin).tolist(),
        flags=cv2.INTER_CUBIC,
        borderMode=cv2.BORDER_REPLICATE,
    )
