"""Array types, rotations, point transforms and parallax removal."""

from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Size = tuple[int, int]
"""Width and height in pixels."""


_CROSS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)
"""Maps a vector to its flattened cross-product matrix."""


def make_rotation_matrix(vectors: Any) -> Floats:
    """Return (..., 3, 3) rotation matrices from (..., 3) axis-angle vectors in radians."""
    vectors = np.asarray(vectors, np.float64)
    angle = np.linalg.norm(vectors, axis=-1)[..., None, None]
    cross = (vectors @ _CROSS).reshape(*vectors.shape, 3)
    first, second = np.sinc(angle / np.pi), np.sinc(angle / (2 * np.pi)) ** 2 / 2
    return np.asarray(np.eye(3) + first * cross + second * cross @ cross)


def find_nearest_rotation(matrices: Floats) -> Floats:
    """Return the (..., 3, 3) proper rotations closest to `matrices`."""
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    return np.asarray(left @ right)


def compute_angle_deg(rotations: Floats) -> Floats:
    """Return the (...,) rotation angles of (..., 3, 3) `rotations`, in degrees."""
    chord = np.linalg.norm(rotations - np.eye(3), axis=(-2, -1)) / np.sqrt(8)
    return np.asarray(np.degrees(2 * np.arcsin(np.minimum(chord, 1))))


def make_homogeneous(points: Floats) -> Floats:
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)


def make_point_grid(x: Floats, y: Floats) -> Floats:
    """Return the (N, 2) Cartesian product of `x` and `y`, in row-major order."""
    return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)


def apply_homography(homography: Floats, points: Floats) -> Floats:
    """Return (..., 2) `points` transformed by a (3, 3) `homography`."""
    mapped = make_homogeneous(points) @ homography.T
    return np.asarray(mapped[..., :2] / mapped[..., 2:])


def sample_image(image: Floats, points: Floats, interpolation: int = cv2.INTER_LINEAR) -> Floats:
    """Return the values of `image` at (rows, columns, 2) `points`, with the border replicated."""
    xy_map, no_map = np.asarray(points, np.float32), cast(Floats, None)
    return cv2.remap(image, xy_map, no_map, interpolation, borderMode=cv2.BORDER_REPLICATE)


def compute_rms(vectors: Floats) -> float:
    """Return the root mean square length of (..., 2) `vectors`, or 0 if there are none."""
    return float(np.sqrt(2 * np.mean(np.square(vectors)))) if vectors.size else 0.0


def remove_parallax(values: Floats, baselines: Floats, weights: Floats) -> Floats:
    """Subtract from (T, C, 2, K) `values` the best-fit position and disparity of each of T points.

    `baselines` (T or 1, C, 2) is each camera's displacement per unit of disparity; `weights` (T, C) is 0
    where a camera does not see the point.
    """
    weight = (weights / weights.sum(axis=1, keepdims=True))[..., None, None]
    values = values - (weight * values).sum(axis=1, keepdims=True)
    centred = baselines[..., None] - (weight * baselines[..., None]).sum(axis=1, keepdims=True)
    variance = (weight * centred**2).sum(axis=(1, 2), keepdims=True) + 1e-30
    covariance = (weight * centred * values).sum(axis=(1, 2), keepdims=True)
    return np.asarray(values - centred * covariance / variance)


def compute_rectified_error(tracks: Floats, positions_mm: Floats) -> float:
    """Return the RMS error of (T, C, 2) rectified pixels (NaN if unobserved); for a pair, the row error."""
    tracks = tracks[np.isfinite(tracks[..., 0]).sum(axis=1) > 1]
    visible = np.isfinite(tracks[..., 0])
    residuals = remove_parallax(np.nan_to_num(tracks)[..., None], positions_mm[None], visible)[visible, :, 0]
    # Each point's position and disparity remove three degrees of freedom.
    return compute_rms(residuals) * float(np.sqrt(residuals.size / max(residuals.size - 3 * len(tracks), 1)))
