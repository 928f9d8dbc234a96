"""Smaller stand-ins for a light field, for drawing while a control is dragged."""

from dataclasses import replace
from itertools import product
from math import ceil, sqrt
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from recon.field import LightField, SceneMaps

COARSE_SIDE = 9
"""Views kept along each axis. Fewer views cost smooth blur; fewer pixels cost the sharpness being judged."""


def shrink_field(field: LightField, factor: int) -> LightField:
    """The field with `factor` times fewer pixels each way, so disparities are `factor` times smaller.

    Rows and columns that do not fill a whole block are dropped from the bottom and the right.
    """
    return _downsample_views(field, np.arange(len(field)), factor)


def create_coarse_field(field: LightField, samples: int = 32_000_000) -> tuple[LightField, int]:
    """A field of at most about `samples` values with the same aperture, and how much it was shrunk."""
    if field.views.size <= samples:
        return field, 1
    kept = np.arange(len(field))
    if len(field) > COARSE_SIDE**2:
        low, high = field.positions.min(axis=0), field.positions.max(axis=0)
        cells = np.rint(high - low).astype(int) + 1
        side = COARSE_SIDE**2 // min(*cells, COARSE_SIDE)
        lines = (
            np.linspace(first, last, min(count, side))
            for first, last, count in zip(low, high, cells, strict=True)
        )
        kept = np.unique([field.nearest(place) for place in product(*lines)])
    factor = min(ceil(sqrt(len(kept) * field.views[0].size / samples)), *field.size)
    return _downsample_views(field, kept, factor), factor


def _downsample_views(field: LightField, kept: NDArray[np.intp], factor: int) -> LightField:
    height, width = (length // factor for length in field.size)

    def small(image: NDArray[Any], method: int = cv2.INTER_AREA) -> NDArray[Any]:
        blocks = image[: height * factor, : width * factor]
        return cv2.resize(blocks, (width, height), interpolation=method).reshape(
            height, width, *image.shape[2:]
        )

    maps, optics, span = field.maps, field.optics, field.disparity_range
    if maps:
        disparity = small(maps.disparity, cv2.INTER_NEAREST_EXACT) / factor
        disaster = None if maps.disaster is None else small(maps.disaster)
        maps = SceneMaps(maps.position, disparity, small(maps.confidence), disaster)
    if optics:
        x, y = ((pixel + 0.5) / factor - 0.5 for pixel in optics.principal_px)
        optics = replace(optics, focal_px=optics.focal_px / factor, principal_px=(x, y))
    return replace(
        field,
        views=np.stack([small(field.views[index]) for index in kept]),
        positions=field.positions[kept],
        disparity_range=(span[0] / factor, span[1] / factor) if span else None,
        optics=optics,
        synthesised=frozenset(new for new, old in enumerate(kept) if old in field.synthesised),
        maps=maps,
    )
