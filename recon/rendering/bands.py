"""Form an image in bands of rows, to stay within the caches and in bounded memory."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from common.images import Image

BAND_SAMPLES = 540_000
"""The least in a band. OpenCV shares a table look-up among its threads only from about this size."""


def render_in_bands(form: Callable[[int, int], Image], height: int, row_samples: int) -> Image:
    """Join `form(top, bottom)` over all rows."""
    count = max(1, min(height, height * row_samples // BAND_SAMPLES))
    return np.concatenate([form(*band) for band in pairwise(height * n // count for n in range(count + 1))])
