"""Small light fields with known answers."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from recon import LightField
from recon.evaluation import FIVE
from recon.metrics import compute_psnr
from recon.training.scenes import IDEAL_CAMERAS, generate_field

BETWEEN = ((2, 2), (4, 1), (4, 5))


def unsurveyed(field):
    return replace(field, handedness=None, disparity_range=None)


@cache
def scene(seed=1, cameras=FIVE, targets=BETWEEN, size=(96, 128), parallax_px=2.5):
    """Sparse views of a generated scene, and the true views at `targets`."""
    field = generate_field(seed, cameras + targets, size, parallax_px, cameras=IDEAL_CAMERAS)
    return field.subset(list(range(len(cameras)))), field.views[len(cameras) :]


def card_before_wall(positions, far, near, size=(96, 128), shifts=None):
    """A textured card at disparity `near`, in the middle of a wall at `far`. Drawn without product code."""
    rng, (height, width) = np.random.default_rng(0), size
    wall, card = (cv2.GaussianBlur(rng.normal(0, 150, (*size, 3)), (0, 0), 1.2) + tone for tone in (90, 160))
    mask = np.zeros((*size, 3))
    mask[height // 3 : 2 * height // 3, width // 3 : 2 * width // 3] = 1

    def moved(picture, offset, border):
        matrix = np.column_stack([np.eye(2), offset])
        return cv2.warpAffine(picture, matrix, size[::-1], flags=cv2.INTER_CUBIC, borderMode=border)

    positions = np.array(positions, float)
    views = []
    for step, shift in zip(
        positions - positions.max(axis=0) / 2, shifts or [0] * len(positions), strict=True
    ):
        cover = moved(mask, shift - near * step, cv2.BORDER_CONSTANT)
        behind, before = (moved(p, shift - d * step, cv2.BORDER_WRAP) for p, d in ((wall, far), (card, near)))
        views.append(behind + cover * (before - behind))
    return LightField(np.clip(views, 0, 255).round().astype(np.uint8), positions)


def mean_psnr(pictures, truths):
    return np.mean([compute_psnr(picture, truth) for picture, truth in zip(pictures, truths, strict=True)])
