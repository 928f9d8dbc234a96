"""The ray tracer's textures and masks: procedural ones, and crops of public-domain photographs."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.progress import Progress, ignore_progress, run_in_thread_pool
from recon.training.raytracer import Bank
from recon.training.textures import generate_outline, generate_texture

TEXTURE_SIZE_PX = 384
MASK_SIZE_PX = 256
PHOTOGRAPHS = {
    "astronaut.png": 3,
    "coffee.png": 2,
    "chelsea.png": 1,
    "rocket.jpg": 1,
    "camera.png": 2,
    "brick.png": 1,
    "grass.png": 1,
    "gravel.png": 1,
    "coins.png": 1,
    "ihc.png": 1,
    "text.png": 1,
    "hubble_deep_field.jpg": 0.5,
}
"""Sampling weights of the scikit-image sample images that are CC0 or have no copyright restrictions."""


class TextureBanks(NamedTuple):
    textures: Bank
    """(count, TEXTURE_SIZE_PX, TEXTURE_SIZE_PX, 3)."""
    masks: Bank
    """(count, MASK_SIZE_PX, MASK_SIZE_PX, 3)."""


@cache
def _load_photograph(name: str) -> NDArray[np.float32]:
    try:
        path = files("skimage") / "data" / name
    except ImportError as error:
        raise PlenorigError(
            "training at best quality needs scikit-image: install Plenorig's training extra (Python < 3.15)"
        ) from error
    return np.asarray(cv2.imread(str(path)), np.float32) / np.float32(255)


def _crop_photograph(rng: Generator) -> NDArray[np.float32]:
    weights = np.array(list(PHOTOGRAPHS.values()))
    photograph, scale = (
        _load_photograph(rng.choice(list(PHOTOGRAPHS), p=weights / weights.sum())),
        rng.uniform(0.45, 1),
    )
    image = np.rot90(cv2.resize(photograph, None, None, scale, scale, cv2.INTER_AREA), int(rng.integers(4)))
    top, left = (rng.integers(length) for length in image.shape[:2])
    image = np.pad(image, ((0, TEXTURE_SIZE_PX), (0, TEXTURE_SIZE_PX), (0, 0)), "reflect")
    crop = image[top : top + TEXTURE_SIZE_PX, left : left + TEXTURE_SIZE_PX, rng.permutation(3)]
    return np.asarray(crop ** np.exp(rng.normal(0, 0.25, 3)).astype(np.float32))


def _generate_bank_texture(rng: Generator, use_photographs: bool) -> Bank:
    size, choice = (TEXTURE_SIZE_PX, TEXTURE_SIZE_PX), rng.random()
    image = _crop_photograph(rng) if use_photographs and choice >= 0.6 else generate_texture(rng, size)
    if choice > 0.88:
        image = image * (0.4 + generate_texture(rng, size))
    if rng.random() < 0.65:
        mean, deviation = (np.float32(statistic[:, 0]) for statistic in cv2.meanStdDev(image))
        gain = np.clip(rng.uniform(0.1, 0.26) / (deviation.mean() + 1e-6), 1, 4)
        image = mean * 0.7 + 0.15 + (image - mean) * float(gain)
    return np.asarray(np.clip(image * 255 + 0.5, 0, 255), np.uint8)


def generate_banks(
    seed: int,
    texture_count: int,
    mask_count: int,
    progress: Progress = ignore_progress,
    *,
    use_photographs: bool = False,
) -> TextureBanks:
    textures = np.empty((texture_count, TEXTURE_SIZE_PX, TEXTURE_SIZE_PX, 3), np.uint8)
    masks = np.empty((mask_count, MASK_SIZE_PX, MASK_SIZE_PX, 3), np.uint8)

    def generate_entry(index: int) -> None:
        rng = np.random.default_rng([seed, index, 2])
        if index < texture_count:
            textures[index] = _generate_bank_texture(rng, use_photographs)
        else:
            mask = cv2.GaussianBlur(generate_outline(rng, (MASK_SIZE_PX, MASK_SIZE_PX)), (0, 0), 0.6)
            masks[index - texture_count] = mask[..., None] * 255

    run_in_thread_pool(generate_entry, texture_count + mask_count, "Generating textures", progress)
    return TextureBanks(textures, masks)
