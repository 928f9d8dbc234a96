"""Picture quality, on BT.601 studio-range luma as the light-field literature reports it."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.colour import LUMA_WEIGHTS
from common.images import Image

BEST_PSNR_DB = 100.0
"""What identical images score, so that averages stay finite."""


def compute_studio_luma(image: Image) -> NDArray[Any]:
    """(height, width), 16 to 235."""
    weights = np.array(LUMA_WEIGHTS if image.shape[-1] == 3 else (1.0,))
    return np.asarray(16 + image @ (weights * 219 / np.iinfo(image.dtype).max))


def compute_psnr(image: Image, truth: Image) -> float:
    mean_square = np.mean((compute_studio_luma(image) - compute_studio_luma(truth)) ** 2)
    return float(10 * np.log10(255**2 / max(mean_square, 255**2 / 10 ** (BEST_PSNR_DB / 10))))


def compute_ssim(image: Image, truth: Image) -> float:
    """Structural similarity (Wang et al., 2004), with an 11-pixel Gaussian window."""
    a, b = compute_studio_luma(image), compute_studio_luma(truth)
    mean_a, mean_b, squares, product = (
        cv2.GaussianBlur(x, (11, 11), 1.5) for x in (a, b, a**2 + b**2, a * b)
    )
    mean_squares, mean_product = mean_a**2 + mean_b**2, mean_a * mean_b
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    brightness = (2 * mean_product + c1) / (mean_squares + c1)
    structure = (2 * (product - mean_product) + c2) / (squares - mean_squares + c2)
    return float(np.mean(brightness * structure))


def render_error_map(image: Image, truth: Image, full_scale: float = 25.0) -> Image:
    """An 8-bit RGB heat map: black is exact, and pale yellow is `full_scale` luma levels or more."""
    error = np.abs(compute_studio_luma(image) - compute_studio_luma(truth)) * (255 / full_scale)
    heat = cv2.applyColorMap(np.minimum(error, 255).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return np.asarray(cv2.cvtColor(heat, cv2.COLOR_BGR2RGB))


def measure_flicker(views: Iterable[Image], truths: Iterable[Image]) -> float:
    """The RMS error, in luma levels, of the change from each view to the next."""
    errors = [
        compute_studio_luma(view) - compute_studio_luma(truth)
        for view, truth in zip(views, truths, strict=True)
    ]
    return float(np.sqrt(np.mean(np.diff(errors, axis=0) ** 2)))
