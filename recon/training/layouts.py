"""Random camera layouts for training, and target positions among their cameras."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from recon.field import grid_positions
from recon.geometry.neighbours import Layout

type Positions = NDArray[np.float64]

CAMERA_COUNTS = (2, 3, 4, 5)
CAMERA_COUNT_PROBABILITIES = (0.12, 0.16, 0.34, 0.38)
RAIL_PROBABILITIES = {2: 1.0, 3: 0.85, 4: 0.27, 5: 0.18}


def _sample_rail(rng: Generator, camera_count: int) -> Positions:
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)], p=[0.86, 0.08, 0.06])
    offsets = np.arange(camera_count) + rng.uniform(-0.3, 0.3, camera_count) * (rng.random() < 0.2)
    return np.outer(offsets, [np.cos(angle), np.sin(angle)])


def _sample_planar_layout(rng: Generator, camera_count: int) -> Positions:
    corners, choice = grid_positions((2, 2)), rng.random()
    if camera_count == 4 and choice < 0.88:
        positions = corners
    elif camera_count == 5 and choice < 0.6:  # No two cameras share a row or a column.
        lines = np.linspace(0, 6, 5).round() if rng.random() < 0.5 else np.arange(5.0)
        positions = np.column_stack([lines, rng.permutation(lines)])
    elif camera_count == 5 and choice < 0.72:
        positions = np.vstack([corners, (0.5, 0.5)])
    elif camera_count == 5 and choice < 0.8:
        positions = np.array([(0.0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    else:
        cells = rng.permutation(grid_positions((2, 3)))[:camera_count, :: rng.choice([1, -1])]
        positions = cells + rng.normal(0, 0.15, cells.shape) * (rng.random() < 0.4)
    return np.asarray(positions * [1, rng.uniform(0.6, 1.1) if rng.random() < 0.15 else 1])


def sample_cameras(rng: Generator, camera_count: int) -> Positions:
    """(camera_count, 2) positions in baselines, centred on 0."""
    is_rail = rng.random() < RAIL_PROBABILITIES[camera_count]
    positions = (_sample_rail if is_rail else _sample_planar_layout)(rng, camera_count)
    positions = positions + rng.normal(0, 0.015, positions.shape) * (rng.random() < 0.25)
    positions = rng.permutation(positions - positions.mean(axis=0))
    return positions / Layout.from_positions(positions).baseline_steps


def sample_targets(rng: Generator, cameras: Positions, target_count: int) -> Positions:
    """Positions among `cameras`, or occasionally a little outside them."""
    low, high, is_rail = cameras.min(axis=0), cameras.max(axis=0), Layout.from_positions(cameras).is_rail
    order = cameras[:, np.argmax(high - low)].argsort()
    targets: list[Positions] = []
    while len(targets) < target_count:
        if is_rail:
            target = cameras[order[0]] + rng.random() * (cameras[order[-1]] - cameras[order[0]])
        else:
            target = low + (rng.integers(0, 7, 2) / 6 if rng.random() < 0.5 else rng.random(2)) * (high - low)
        if rng.random() < 0.06:
            target = target + rng.normal(0, 0.15, 2)
        if 0.04 < np.linalg.norm(cameras - target, axis=1).min() < 0.9:
            targets.append(target)
    return np.array(targets)
