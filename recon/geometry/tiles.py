"""Cutting an image into overlapping windows that fit a memory budget."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

import torch

from recon.geometry.neighbours import Neighbours

ALIGNMENT_PX = 16
"""Windows start on multiples of this, so that pyramids and patch grids agree from tile to tile."""
MIN_TILE_SIDE_PX = 96
MAX_TILE_PX = 8_000_000
"""With its margins, well within what float32 can count."""
CPU_TILE_PX = 400_000
CPU_BATCH_PX = 150_000
"""Larger tiles and batches fall out of a processor's cache and run slower."""


@dataclass(frozen=True)
class Window:
    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, size: tuple[int, int], rows: slice | None = None, columns: slice | None = None) -> "Window":
        top, bottom, _ = (rows or slice(None)).indices(size[0])
        left, right, _ = (columns or slice(None)).indices(size[1])
        return cls(top, left, bottom, right)

    @property
    def size(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return math.prod(self.size)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def translate_into(self, outer: "Window") -> "Window":
        """This window in the coordinates of `outer`."""
        y, x = outer.top, outer.left
        return Window(self.top - y, self.left - x, self.bottom - y, self.right - x)

    def scale(self, factor: float) -> "Window":
        """The window that covers this one in an image `factor` times as large."""
        top, left = (math.floor(edge * factor) for edge in (self.top, self.left))
        return Window(top, left, math.ceil(self.bottom * factor), math.ceil(self.right * factor))

    def expand_by(self, margin: int, frame: tuple[int, int]) -> "Window":
        """At least `margin` larger all round, as far as an image of size `frame` allows."""
        top, left = (max(0, edge - margin) // ALIGNMENT_PX * ALIGNMENT_PX for edge in (self.top, self.left))
        return Window(top, left, min(frame[0], self.bottom + margin), min(frame[1], self.right + margin))

    def split_tiles(self, max_px: int, margin: int) -> list["Window"]:
        """Near-equal parts that hold about `max_px` pixels at most, once grown by `margin`."""
        max_px = min(max_px, MAX_TILE_PX)
        if self.area <= max_px:
            return [self]
        side = max(MIN_TILE_SIDE_PX, margin, math.isqrt(max_px) - 2 * margin)

        def compute_boundaries(start: int, end: int) -> list[int]:
            parts = math.ceil((end - start) / side)
            inner = [start + (end - start) * part // parts for part in range(1, parts)]
            return [start, *(cut // ALIGNMENT_PX * ALIGNMENT_PX for cut in inner), end]

        spans = product(
            pairwise(compute_boundaries(self.top, self.bottom)),
            pairwise(compute_boundaries(self.left, self.right)),
        )
        return [Window(top, left, bottom, right) for (top, bottom), (left, right) in spans]


def split_batches(count: int, image_px: int, max_px: int, device: torch.device) -> list[slice]:
    """Split `count` images into the batches that run fastest within the budget."""
    size = max(1, (min(max_px, CPU_BATCH_PX) if device.type == "cpu" else max_px) // image_px)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def limit_tile_px(max_px: int, device: torch.device) -> int:
    return min(max_px, CPU_TILE_PX) if device.type == "cpu" else max_px


@dataclass(frozen=True)
class TileJob:
    """One tile of a run of viewpoints."""

    tile: Window
    window: Window
    """`tile` with its context."""
    source: Window
    """The part of the cameras' images that `window` can sample."""
    viewpoints: slice
    cameras: list[int]
    neighbours: Neighbours
    """Indexed within `cameras`, and shifted from `window` to `source`."""


def plan_tiles(
    neighbours: Neighbours,
    region: Window,
    frame_size: tuple[int, int],
    max_px: int,
    context_px: int,
    radius_px: int,
    max_cameras: int,
) -> Iterator[TileJob]:
    """Cover `region` for every viewpoint. No point lies over `radius_px` from its pixel in any camera."""
    for tile in region.split_tiles(max_px, context_px):
        window = tile.expand_by(context_px, frame_size)
        source = window.expand_by(radius_px, frame_size)
        origin = window.translate_into(source)
        for viewpoints, cameras, group in neighbours.split_groups(max_cameras):
            yield TileJob(
                tile, window, source, viewpoints, cameras, group.shift_origin(origin.left, origin.top)
            )
