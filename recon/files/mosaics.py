"""Many views in one image: mosaics of whole views, lenslet images and Looking Glass quilts."""

import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.images import Image
from recon.field import Grid, LightField, grid_positions
from recon.files.arrange import remove_dark_rim, resolve_axes
from recon.files.file_source import FileSource
from recon.files.hints import Hints, LoadResult
from recon.files.limits import MAX_SHEET_PIXELS, check_grid
from recon.files.pixels import read_source_image
from recon.files.similarity import create_thumbnail

QUILT_NAME = re.compile(r"_qs(\d{1,5})x(\d{1,5})(?:a(\d+(?:\.\d+)?))?", re.IGNORECASE)
ESLF_VIEWS = (14, 14)
MIN_TILE_SIDE_PX = 24


def read_sheet(path: Path, hints: Hints) -> LoadResult:
    sheet = read_source_image(FileSource(path.parent, [path.name]), path.name, MAX_SHEET_PIXELS)
    quilt = QUILT_NAME.search(path.stem)
    if hints.layout == "quilt" or (quilt and not hints.layout):
        tiles = hints.views or (quilt and (int(quilt[2]), int(quilt[1])))
        if not tiles:
            raise PlenorigError(f"{path} does not say how many tiles it has; pass --views ROWSxCOLS")
        return _read_quilt(sheet, tiles, float(quilt[3]) if quilt and quilt[3] else None, path)
    if "eslf" in path.name.lower() and not hints.views and not any(np.mod(sheet.shape[:2], ESLF_VIEWS)):
        return split_sheet(sheet, ESLF_VIEWS, hints.layout, path, hints)
    return split_sheet(sheet, hints.views, hints.layout, path, hints)


def split_sheet(
    sheet: Image, grid: Grid | None, layout: str | None, source: object, hints: Hints
) -> LoadResult:
    """Cut a mosaic or lenslet image into views. With no `layout`, the image tells which it is."""
    height, width, channels = sheet.shape
    if not grid:
        raise PlenorigError(
            f"{source} is a single view, and a light field needs at least two; "
            "if it is a mosaic or lenslet image, pass --views ROWSxCOLS"
        )
    check_grid(grid, f" (for {source})")
    rows, columns = grid
    if height % rows or width % columns:
        raise PlenorigError(f"{source} is {width}×{height}, which --views {rows}x{columns} does not divide")
    mosaic = split_tiles(sheet, grid)
    lenslet = sheet.reshape(height // rows, rows, width // columns, columns, channels).transpose(
        1, 3, 0, 2, 4
    )
    if not layout:
        layout = "mosaic" if _tiles_repeat(mosaic) else "lenslet" if _has_lenslets(sheet, grid) else None
    if not layout and has_seams(sheet, grid):
        layout = "mosaic"
    if not layout:
        raise PlenorigError(
            f"{source} looks like neither a mosaic nor a lenslet image of {rows}x{columns} views; "
            "check --views, or pass --layout mosaic or --layout lenslet"
        )
    blocks = mosaic if layout == "mosaic" else lenslet
    field = LightField(
        np.ascontiguousarray(blocks).reshape(-1, *blocks.shape[2:]), grid_positions(grid), grid
    )
    load_result = LoadResult(field, "mosaic" if layout == "mosaic" else "lenslet image")
    return resolve_axes(load_result if hints.central else remove_dark_rim(load_result), source)


def split_tiles(sheet: Image, grid: Grid) -> NDArray[Any]:
    """Return a (rows, columns, height, width, channels) view of an image that `grid` divides."""
    (rows, columns), (height, width, channels) = grid, sheet.shape
    return sheet.reshape(rows, height // rows, columns, width // columns, channels).swapaxes(1, 2)


def _correlate_tiles(first: Image, second: Image) -> float:
    """Return the best correlation of the middle of one tile's detail with any part of another's."""
    small = [create_thumbnail(tile, 64) for tile in (first, second)]
    details = [cv2.GaussianBlur(tile, (0, 0), 1) - cv2.GaussianBlur(tile, (0, 0), 4) for tile in small]
    height, width = details[0].shape
    template = details[0][height // 5 : height - height // 5, width // 5 : width - width // 5]
    return float(cv2.matchTemplate(details[1], template, cv2.TM_CCOEFF_NORMED).max())


def has_seams(sheet: Image, grid: Grid) -> bool:
    """Whether the image is discontinuous between `grid`'s tiles: sharply, or mildly where the tiles match."""
    tiles = split_tiles(sheet, grid)
    if max(grid) < 2 or min(tiles.shape[2:4]) < MIN_TILE_SIDE_PX:
        return False
    for lines, tile_count, neighbour in ((sheet, grid[1], (0, 1)), (sheet.swapaxes(0, 1), grid[0], (1, 0))):
        if tile_count > 1:
            sample = lines[:: max(len(lines) // 256, 1), :, sheet.shape[2] // 2].astype(np.float32)
            # Pixels two apart have the same colour in a Bayer mosaic; two such pairs span each boundary.
            change = np.abs(sample[:, 2:] - sample[:, :-2]).mean(axis=0)
            distance = np.abs((np.arange(len(change)) + 9) % (sample.shape[1] // tile_count) - 7.5)
            seam = change[distance < 1].mean()
            is_sharp = seam > 1.3 * np.percentile(change[distance > 1], 98)
            is_mild = seam > 1.5 * np.median(change[(distance > 1) & (distance < 8)])
            if not (is_sharp or (is_mild and _correlate_tiles(tiles[0, 0], tiles[neighbour]) > 0.65)):
                return False
    return True


def is_mosaic(sheet: Image, grid: Grid) -> bool:
    """Whether an image that `grid` divides looks like tiled views."""
    return has_seams(sheet, grid) or _tiles_repeat(split_tiles(sheet, grid))


def _tiles_repeat(tiles: NDArray[Any]) -> bool:
    """Whether neighbouring tiles match better as they stand than when one is rolled by a third."""
    small = np.array([[create_thumbnail(tile, 32) for tile in row] for row in tiles])
    aligned = rolled = 0.0
    for first, second, axis in ((small[:, 1:], small[:, :-1], 3), (small[1:], small[:-1], 2)):
        aligned += np.abs(first - second).sum()
        rolled += np.abs(first - np.roll(second, small.shape[axis] // 3, axis)).sum()
    return bool(aligned < 0.55 * rolled)


def _has_lenslets(sheet: Image, grid: Grid) -> bool:
    """Whether the change from pixel to pixel depends on the place in a lenslet, as in no photograph."""
    green = sheet[:2048, :2048, sheet.shape[2] // 2].astype(np.float32)
    for lines, period in ((green, grid[1]), (green.T, grid[0])):
        change = np.abs(np.diff(lines)).mean(axis=0)
        if period > 1 and len(change) > period:
            by_place = np.array([np.median(change[place::period]) for place in range(period)])
            if by_place.max() <= 1.15 * by_place.min():
                return False
    return True


def _read_quilt(sheet: Image, tiles: Grid, aspect: float | None, path: Path) -> LoadResult:
    check_grid(tiles, f" (for {path})")
    rows, columns = tiles
    height, width = sheet.shape[0] // rows, sheet.shape[1] // columns
    if not height or not width or (aspect is not None and not 0.1 <= aspect <= 10):
        raise PlenorigError(f"{path} cannot be a quilt of {columns} columns and {rows} rows at that aspect")
    # Tiles count from the bottom left, so spare pixels lie along the top and the right.
    used = sheet[sheet.shape[0] - rows * height :, : columns * width]
    views = (
        used.reshape(rows, height, columns, width, -1)[::-1]
        .swapaxes(1, 2)
        .reshape(rows * columns, height, width, -1)
    )
    notes = []
    if aspect and abs(width / height / aspect - 1) > 0.01:
        size = width, max(round(width / aspect), 1)
        views = np.array([cv2.resize(view, size, interpolation=cv2.INTER_CUBIC) for view in views])
        views = views.reshape(len(views), size[1], width, -1)
        notes.append(f"resized the tiles to {size[0]}×{size[1]}, the aspect at which they are displayed")
    grid = 1, len(views)
    return LoadResult(
        LightField(views, grid_positions(grid), grid, handedness=(1, 1)), "Looking Glass quilt", tuple(notes)
    )
