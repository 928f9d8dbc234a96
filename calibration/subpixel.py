"""Sub-pixel refinement of board points by point symmetry.

On the board, a corner or circle is invariant under a 180° rotation, for any blur, exposure or transfer curve.
Each point is moved until this holds for samples that are defined on the board and projected into the image.
The window therefore scales with the squares, and perspective and distortion add no bias.

Symmetry locates the centroid of the point spread function. If that is asymmetric, its peak is up to half a
pixel away, and image matching aligns the peak. OpenCV's `cornerSubPix` stays near the peak but is several
times noisier, so only the smooth trend of its difference is added.
"""

import cv2
import numpy as np

from calibration.geometry import (
    Floats,
    Mask,
    apply_homography,
    make_homogeneous,
    make_point_grid,
    sample_image,
)
from calibration.photometry import convert_to_linear
from common.board import BoardSpec
from common.images import Image

MAX_SHIFT = 0.25
"""In pitches. A point that moves farther has converged on another feature."""
MAX_ASYMMETRY = 0.35
"""As a fraction of the window's contrast. A point with more asymmetry is occluded."""


def _get_pattern_radius(board: BoardSpec) -> float:
    """Return the radius, in pitches, within which the pattern is identical around every point."""
    if board.kind != "charuco":
        return 0.4
    marker = board.marker_mm / board.pitch_mm
    return min(0.4, (1 - marker) / 2 + 0.5 * marker / (board.markers.markerSize + 2))


def _create_half_window(board: BoardSpec) -> Floats:
    """Return (S, 2) offsets in pitches near the pattern's edges. Their negatives complete the window."""
    if board.kind == "circles":
        radius, angle = np.meshgrid(np.linspace(0.08, 0.48, 11), np.linspace(0, np.pi, 20, endpoint=False))
        return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1).reshape(-1, 2)
    half_width = min(0.16, _get_pattern_radius(board))
    arm = make_point_grid(np.linspace(0.04, 0.42, 11), np.linspace(-half_width, half_width, 9))
    return np.concatenate([arm, arm[:, ::-1]])


def _compute_monomials(points: Floats) -> Floats:
    x, y = points[..., 0], points[..., 1]
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)


def _project_offsets(cells: Floats, pixels: Floats, offsets: Floats) -> Floats:
    """Project (S, 2) board offsets around each of N points to (N, S, 2) image offsets.

    A homography models the perspective; a local quadratic models lens distortion and board deformation.
    """
    homography = cv2.findHomography(cells, pixels)[0]
    deltas = cells[None] - cells[:, None]
    neighbours = np.argsort((deltas**2).sum(axis=-1), axis=1)[:, :25]
    design = _compute_monomials(np.take_along_axis(deltas, neighbours[..., None], axis=1))
    residuals = (pixels - apply_homography(homography, cells))[neighbours]
    terms = np.linalg.solve(design.mT @ design + 1e-2 * np.eye(6), design.mT @ residuals)
    centres = make_homogeneous(cells) @ homography.T
    samples = centres[:, None] + offsets @ homography[:, :2].T
    projected = samples[..., :2] / samples[..., 2:] - (centres[:, :2] / centres[:, 2:])[:, None]
    return np.asarray(projected + _compute_monomials(offsets)[:, 1:] @ terms[:, 1:], np.float32)


def _compute_gradients(image: Floats, blur_px: float) -> Floats:
    """Return (height, width, 3): the blurred image and its gradient; NaN where the blur read the border."""
    blurred = cv2.GaussianBlur(image, (0, 0), blur_px)
    gradients = [cv2.Sobel(blurred, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1))]
    planes, margin = cv2.merge([blurred, *gradients]), round(2 * blur_px)
    planes[:margin] = planes[-margin:] = planes[:, :margin] = planes[:, -margin:] = np.nan
    return planes


def _optimize_symmetry(
    planes: Floats, points: Floats, offsets: Floats, half_window: Floats, max_step_px: float
) -> tuple[Floats, Floats]:
    """Return the refined (N, 2) points and their residual asymmetry, as a fraction of the contrast."""
    for _ in range(8):
        positive, negative = np.split(sample_image(planes, points[:, None] + offsets), 2, axis=1)
        difference, level = positive - negative, (positive[..., :1] + negative[..., :1]) / 2
        finite = np.isfinite(level)
        # Unknowns: the point's shift, and an illumination gradient over the window.
        design = np.where(finite, np.concatenate([difference[..., 1:], level * half_window], axis=-1), 0.0)
        mismatch = np.where(finite, difference[..., :1], 0.0)
        step = -np.linalg.solve(design.mT @ design + 1e-6 * np.eye(4), design.mT @ mismatch)
        points = points + np.clip(step[:, :2, 0], -max_step_px, max_step_px)
        if np.quantile(np.abs(step[:, :2]), 0.95) < 0.003:
            break
    count, level = finite.sum(axis=(1, 2)), np.where(finite, level, 0.0)
    contrast = (level**2).sum(axis=(1, 2)) - level.sum(axis=(1, 2)) ** 2 / np.maximum(count, 1)
    residual = ((mismatch + design @ step) ** 2).sum(axis=(1, 2)) / 4
    measurable = (count > 0.3 * len(half_window)) & (contrast > 1e-6)
    return points, np.where(measurable, np.sqrt(residual / np.maximum(contrast, 1e-6)), np.inf)


def _fit_trend(points: Floats, values: Floats) -> Floats:
    """Return the constant, linear and quadratic terms of (N, 2) `values`, shrunk by their noise."""
    errors = np.linalg.norm(values - np.median(values, axis=0), axis=1)
    basis = np.linalg.qr(_compute_monomials(points - points.mean(axis=0)))[0]
    fit = np.broadcast_to(np.median(values, axis=0), values.shape)
    for _ in range(3):
        values = fit + (values - fit) * np.minimum(1, 2.5 * np.median(errors) / (errors + 1e-9))[:, None]
        fit = basis @ (terms := basis.T @ values)
        errors = np.linalg.norm(values - fit, axis=1)
    noise = np.sum(errors**2) / (2 * (len(points) - 6))
    for part in np.split(terms, [1, 3]):
        part *= max(0.0, 1 - 2 * noise * part.size / (np.sum(part**2) + 1e-12))
    return np.asarray(basis @ terms)


def refine_points(grey: Floats, board: BoardSpec, cells: Floats, pixels: Floats) -> tuple[Floats, Mask]:
    """Return refined (N, 2) `pixels` for the points at `cells` (in pitches), and a validity mask."""
    half_window = _create_half_window(board)
    pitches = np.linalg.norm(_project_offsets(cells, pixels, np.eye(2) / 2), axis=-1).mean(axis=1) * 2
    pitch_px = float(np.median(pitches))
    left, top = corner = np.maximum(pixels.min(axis=0) - pitches.max(), 0).astype(int)
    right, bottom = (pixels.max(axis=0) + pitches.max() + 1).astype(int)
    image, initial = grey[top:bottom, left:right].astype(np.float32), pixels - corner
    planes, points = _compute_gradients(image, max(0.8, 0.025 * pitch_px)), initial
    for _ in range(2):  # The window is derived from the points, so it improves with them.
        offsets = _project_offsets(cells, points, np.concatenate([half_window, -half_window]))
        points, asymmetry = _optimize_symmetry(planes, points, offsets, half_window, 0.1 * pitch_px)
        shifts_px = np.linalg.norm(points - initial, axis=1)
        valid = (asymmetry < MAX_ASYMMETRY) & (shifts_px < MAX_SHIFT * pitches)
        points = np.where(valid[:, None], points, initial)

    radius = min(max(5, round(pitch_px / 20)), int(_get_pattern_radius(board) * np.quantile(pitches, 0.1)))
    valid &= ((points >= 0) & (points <= np.array(image.shape[::-1]) - 1)).all(axis=1)
    if board.kind != "circles" and radius >= 3 and valid.sum() >= 12:
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-3
        corners = points[valid].astype(np.float32)
        peaks = cv2.cornerSubPix(image, corners, (radius, radius), (-1, -1), criteria)
        points[valid] += _fit_trend(points[valid], peaks - points[valid])
    return points + corner, valid


def sample_around_points(grey: Floats, cells: Floats, pixels: Floats, offsets: Floats) -> Floats:
    """Return the (N, S) image values at (S, 2) `offsets`, in pitches, from each point."""
    return sample_image(grey.astype(np.float32), pixels[:, None] + _project_offsets(cells, pixels, offsets))


def measure_brightness(image: Image, linear: bool, board: BoardSpec, cells: Floats, pixels: Floats) -> Floats:
    """Return the (N, 3) mean linear light of one board patch around each point; blur does not alter it."""
    side = np.linspace(-1, 1, 14) * _get_pattern_radius(board)
    points_px = pixels[:, None] + _project_offsets(cells, pixels, make_point_grid(side, side))
    patches = sample_image(convert_to_linear(image, linear), points_px).reshape(*points_px.shape[:2], -1)
    patches[((points_px < 0) | (points_px > np.array(image.shape[1::-1]) - 1)).any(axis=(1, 2))] = np.nan
    return np.broadcast_to(patches.mean(axis=1), (len(pixels), 3)).astype(np.float64)
