"""Camera tiles: where each goes, and its image with aids to exposure and focus."""

from dataclasses import dataclass
from math import ceil
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.images import Image
from drivers import Frame, FrameSet, develop

BINS = 64
CLIPPED_LEVEL = 0.995
"""Of full scale. A 12-bit sensor stored in 16 bits stops just short of it."""
PEAKING_LEVELS = 40
"""The curvature of 8-bit brightness from which an edge counts as sharp."""
CLIPPED_COLOUR, SHARP_COLOUR = (255, 40, 40), (60, 255, 90)


@dataclass(frozen=True)
class OverlayOptions:
    clipping: bool = False
    peaking: bool = False
    width_px: int | None = None
    """How wide a tile is drawn; None keeps every pixel."""


@dataclass(frozen=True, eq=False)
class Levels:
    histogram: NDArray[Any]
    """(BINS,): shares of the raw values, from black to full scale."""
    clipped: float
    """The share of raw values at full scale."""

    @classmethod
    def of(cls, frame: Frame) -> "Levels":
        sample = frame.pixels[::5, ::5].ravel()  # an odd stride visits every colour of a mosaic
        white = int(np.iinfo(sample.dtype).max)
        histogram = np.bincount(sample // ((white + 1) // BINS), minlength=BINS) / sample.size
        return cls(histogram, float(np.mean(sample >= CLIPPED_LEVEL * white)))


@dataclass(frozen=True, eq=False)
class TileImage:
    picture: Image
    size: tuple[int, int]
    """The camera's own height and width."""
    sharpness: float | None = None
    """Peaks as the lens comes into focus. It is measured with the focus aid on."""


def downsample_image(picture: Image, width_px: int | None) -> Image:
    """Shrunk by a whole factor, which is fast, to no less than `width_px`."""
    factor = picture.shape[1] // max(width_px, 1) if width_px else 1
    if factor < 2:
        return picture
    return np.atleast_3d(
        cv2.resize(picture, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    )


def render_tile_image(frame: Frame, aids: OverlayOptions) -> TileImage:
    picture, raw, sharpness = develop(frame, bits=8, fast=True), frame.pixels, None
    white = int(np.iinfo(raw.dtype).max)
    marks = [(raw >= CLIPPED_LEVEL * white, CLIPPED_COLOUR)] if aids.clipping else []
    if aids.peaking:
        edges = cv2.convertScaleAbs(cv2.Laplacian(picture[..., picture.shape[2] // 2], cv2.CV_16S))
        marks.insert(0, (edges > PEAKING_LEVELS, SHARP_COLOUR))
        sharpness = float(cv2.norm(edges) / np.sqrt(edges.size))
    if marks and picture.shape[2] == 1:
        picture = picture.repeat(3, axis=2)
    for mask, colour in marks:
        picture[cv2.dilate(mask.view(np.uint8), np.ones((2, 2), np.uint8)) > 0] = colour
    return TileImage(downsample_image(picture, aids.width_px), (raw.shape[0], raw.shape[1]), sharpness)


def render_tile_images(frames: FrameSet, aids: OverlayOptions) -> dict[str, TileImage]:
    return {name: render_tile_image(frame, aids) for name, frame in frames.frames.items()}


def arrange_tiles(
    places: NDArray[Any] | None, count: int, room: tuple[float, float], aspect: float, gap: float = 6
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The (count, 2) top-left corners and the one size of the largest tiles that fit `room`.

    Tiles stand as the cameras do, at their (count, 2) `places`. Without places, or where that would leave
    them tiny, as on a long rail, they fill rows.
    """
    space = np.add(room, gap)
    columns = max(range(1, count + 1), key=lambda n: min(space[0] / n, space[1] / ceil(count / n) * aspect))
    width = min(space[0] / columns, space[1] / ceil(count / columns) * aspect)
    cell = np.array([width, width / aspect])
    corners = np.column_stack(np.divmod(np.arange(count), columns)[::-1]) * cell
    if places is not None and count > 1 and (mounted := _arrange_as_mounted(places, space, cell)):
        corners, cell = mounted
    return corners + (space - cell - corners.max(axis=0)) / 2, cell - gap


def _arrange_as_mounted(
    places: NDArray[Any], space: NDArray[Any], largest: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]] | None:
    extent = np.ptp(places, axis=0)
    shares = (places - places.min(axis=0)) / np.where(extent > 0.05 * extent.max(), extent, np.inf)
    first, second = np.triu_indices(len(places), 1)
    apart = abs(shares[first] - shares[second])

    def fits(spread: NDArray[Any], cell: NDArray[Any]) -> bool:
        return bool((apart * spread >= cell - 1).any(axis=1).all())

    cell = next((c for c in np.outer(np.linspace(1, 0.55, 91), largest) if fits(space - c, c)), None)
    if cell is None:
        return None
    # Draw the tiles together, in the rig's own proportions where there is room, until they touch.
    spreads = np.minimum(np.outer(np.geomspace(1, 100, 200), cell * extent / extent.max()), space - cell)
    return shares * next((spread for spread in spreads if fits(spread, cell)), space - cell), cell
