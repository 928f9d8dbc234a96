"""What images say about their order: how alike two views are, and which way the scene moves."""

from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.images import Image
from recon.field import Grid

Floats = NDArray[np.float64]
MAX_PAIRS = 20_000
ANISOTROPIES = (0.25, 0.5, 0.7, 1.0, 1.4, 2.0, 4.0)
"""How much more a step down may change an image than a step across."""


def create_thumbnail(view: Image, longest_px: int) -> NDArray[np.float32]:
    """A small grey copy with zero mean and unit spread, so that exposure does not count as change."""
    height, width = view.shape[:2]
    scale = min(longest_px / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    small = cv2.resize(np.ascontiguousarray(view), size, interpolation=cv2.INTER_AREA)
    grey = small.reshape(*size[::-1], -1).mean(axis=2, dtype=np.float32)
    return np.asarray((grey - grey.mean()) / (grey.std() + 1e-6))


def compute_distances(views: NDArray[Any]) -> Floats:
    """(views, views): the RMS difference of blurred thumbnails, which grows as cameras move apart."""
    flat = np.array(
        [cv2.GaussianBlur(create_thumbnail(view, 64), (0, 0), 1).ravel() for view in views], np.float64
    )
    products = flat @ flat.T / flat.shape[1]
    return np.asarray(
        np.sqrt(np.maximum(products.diagonal() + products.diagonal()[:, None] - 2 * products, 0))
    )


def compute_layout_error(distance_matrix: Floats, positions: Floats) -> float:
    """The fraction of the variance in `compute_distances` that cameras at `positions` leave unexplained."""
    first, second = np.triu_indices(len(distance_matrix), 1)
    if len(first) > MAX_PAIRS:
        first, second = np.random.default_rng(0).choice(np.stack([first, second], axis=1), MAX_PAIRS).T
    change = np.log(distance_matrix[first, second] + 1e-4)
    across, down = (positions[first] - positions[second]).T
    best = 1.0
    if change.var() < 1e-4:
        return best
    for anisotropy in ANISOTROPIES if down.any() else (1.0,):
        reach = np.log(np.hypot(across, anisotropy * down))
        if np.cov(reach, change)[0, 1] > 0:
            # The square lets differences level off between distant cameras; a few pairs cannot support it.
            terms = np.vander(reach, 3 if len(reach) > 20 else 2)
            residual = change - terms @ np.linalg.lstsq(terms, change)[0]
            best = min(best, float(residual.var() / change.var()))
    return best


def find_unordered_views(distance_matrix: Floats, table: NDArray[np.intp]) -> list[int]:
    """The views in any run of three, along a row or column, whose middle is not between its ends."""
    candidates: set[int] = set()
    for lines in (table, table.T):
        before, middle, after = lines[:, :-2], lines[:, 1:-1], lines[:, 2:]
        broken = distance_matrix[before, after] + 1e-4 < 0.8 * np.maximum(
            distance_matrix[before, middle], distance_matrix[middle, after]
        )
        candidates.update(*(part[broken].tolist() for part in (before, middle, after)))
    return sorted(candidates)


def compute_neighbour_distances(distance_matrix: Floats, table: NDArray[np.intp]) -> list[Floats]:
    """The distances between neighbours, for each axis of `table` that has any."""
    return [distance_matrix[lines[:, :-1], lines[:, 1:]] for lines in (table, table.T) if lines.shape[1] > 1]


def measure_motion(first: Image, second: Image, longest_px: int = 256) -> Floats:
    """How far the scene moves across and down, in thumbnail pixels; 0 if the views do not match."""
    start, end = (40 * create_thumbnail(view, longest_px) + 128 for view in (first, second))
    if min(start.shape) < 12:
        return np.zeros(2)
    flow = cv2.calcOpticalFlowFarneback(start, end, np.empty(0), 0.5, 4, 15, 3, 5, 1.1, 0)
    targets = (flow + np.indices(start.shape)[::-1].transpose(1, 2, 0)).astype(np.float32)
    warped = cv2.remap(end, targets, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    gain = cv2.blur(np.abs(end - start) - np.abs(warped - start), (7, 7))
    if gain.sum() <= 0.15 * np.abs(end - start).sum():
        return np.zeros(2)
    return np.asarray(np.average(np.abs(flow).reshape(-1, 2), axis=0, weights=np.maximum(gain, 0).ravel()))


def find_motion_axes(views: NDArray[Any], table: NDArray[np.intp]) -> list[int | None]:
    """Along a row of `table`, then a column: 0 if the scene moves across, 1 if down, None if unclear."""
    return [_find_motion_axis(views, lines[len(lines) // 2]) for lines in (table, table.T)]


def _find_motion_axis(views: NDArray[Any], line: NDArray[np.intp]) -> int | None:
    """Near views serve where parallax is large, and the line's ends where it is slight."""
    for reach in sorted({max(len(line) // 8, 1), len(line) - 1}) if len(line) > 1 else []:
        first = (len(line) - 1 - reach) // 2
        moved = measure_motion(views[line[first]], views[line[first + reach]])
        if moved.max() > 2 * moved.min():
            return int(moved.argmax())
    return None


def has_two_axis_motion(views: NDArray[Any]) -> bool:
    """Whether a few views, taken in turn, move along both axes, as those of a rail cannot."""
    moved = np.sum([measure_motion(first, second) for first, second in pairwise(views)], axis=0)
    return bool(moved.min() > 0.5 * moved.max())


def list_grid_shapes(count: int) -> list[Grid]:
    """Every grid that `count` views could fill, and the square that they could nearly fill."""
    side = int(np.ceil(np.sqrt(count)))
    shapes = [(count // columns, columns) for columns in range(count, 1, -1) if count % columns == 0]
    return shapes + [(side, side)] * (side * (side - 1) < count < side * side and count > 4)
