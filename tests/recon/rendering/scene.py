from dataclasses import replace

import numpy as np
from scipy import ndimage

from recon import LightField, SceneMaps, grid_positions

HEIGHT, WIDTH, FAR, NEAR = 40, 56, -1, 2
BAR = slice(24, 28)
INNER = np.s_[8:-8, 8:-8]


def texture(seed, dtype, channels):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).random((HEIGHT, WIDTH, channels)), (1, 1, 0))
    return ((noise - noise.min()) / np.ptp(noise) * np.iinfo(dtype).max).astype(dtype)


def scene(side=5, dtype=np.uint8, channels=3, bar=True):
    """A wall at disparity FAR behind an upright bar at NEAR. Shifts are whole pixels, so truth is exact."""
    wall, front = texture(1, dtype, channels), texture(2, dtype, channels)
    mask = np.zeros((HEIGHT, WIDTH, 1), bool)
    mask[:, BAR] = bar
    positions, middle = grid_positions((side, side)), side // 2

    def moved(layer, disparity, position):
        return np.roll(layer, (-disparity * (position - middle)).astype(int), axis=(1, 0))

    views = [np.where(moved(mask, NEAR, p), moved(front, NEAR, p), moved(wall, FAR, p)) for p in positions]
    disparity = np.where(mask[..., 0], NEAR, FAR).astype(np.float32)
    maps = SceneMaps((middle, middle), disparity, np.ones_like(disparity))
    return LightField(np.stack(views), positions, (side, side), disparity_range=(FAR, NEAR), maps=maps), wall


def mirrored(field, signs):
    views = field.views.reshape(*field.grid, *field.views.shape[1:])[:: signs[1], :: signs[0]]
    return replace(field, views=views.reshape(field.views.shape), handedness=signs)


def worst(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).max()
