"""The sRGB transfer curve and luma, on values from 0 to 1."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Transfer = Literal["srgb", "linear"]
"""How an image's values encode light."""

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
"""BT.601, for R, G and B."""


def srgb_to_linear(encoded: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4))


def linear_to_srgb(linear: NDArray[Any]) -> NDArray[Any]:
    linear = np.clip(linear, 0, 1)
    return np.asarray(np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055))
