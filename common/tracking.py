"""Corner detection and forward-backward Lucas-Kanade tracking. Callers choose the thresholds."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.images import Image

Points = NDArray[Any]
"""(N, 2) pixel coordinates or displacements."""

DESCRIPTOR_PATCH_PX = 19
MIN_TEXTURE_CONTRAST = 8
"""In levels of `normalize_contrast`. Sensor noise and fixed pattern on a blank wall stay below it."""


@dataclass(frozen=True)
class TrackerSettings:
    window_px: int
    max_iterations: int
    tolerance_px: float
    max_round_trip_px: float
    pyramid_levels: int = 1


@dataclass(frozen=True, eq=False)
class DescribedCorners:
    """Corners of one 8-bit image with their upright ORB descriptors, which are None without corners."""

    image: Image
    corners: Points
    descriptors: NDArray[Any] | None


def reduce_to_grey(image: Image, reduction: float) -> Image:
    """Return the (height, width) luma of an (H, W, C) image, with each side divided by `reduction`."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image[..., 0]
    size = [max(1, int(length / reduction)) for length in grey.shape[::-1]]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


def normalize_contrast(grey: Image) -> Image:
    """Return 8-bit band-pass detail of uniform contrast, so that gain and vignetting do not bias a match."""
    levels = grey.astype(np.float32)
    detail = cv2.GaussianBlur(levels, (0, 0), 0.8) - cv2.GaussianBlur(levels, (0, 0), 4)
    contrast = np.sqrt(np.abs(cv2.blur(detail * detail, (31, 31)))) + 0.01 * levels.max() + 1e-6
    return np.asarray(np.clip(128 + 40 * detail / contrast, 0, 255), np.uint8)


def detect_corners(image: Image, max_count: int, min_quality: float, min_distance_px: float) -> Points:
    """Return Shi-Tomasi corners, strongest first. `min_quality` is relative to the strongest."""
    corners = cv2.goodFeaturesToTrack(image, max_count, min_quality, min_distance_px)
    return np.empty((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)


def select_textured(texture: Image, corners: Points) -> Points:
    """Return the `corners` of a `normalize_contrast` image whose contrast exceeds sensor noise."""
    contrast = cv2.blur(cv2.absdiff(texture, np.full_like(texture, 128)), (13, 13))
    columns, rows = corners.astype(int).T
    return np.asarray(corners[contrast[rows, columns] >= MIN_TEXTURE_CONTRAST])


def describe_corners(image: Image, corners: Points) -> DescribedCorners:
    border = DESCRIPTOR_PATCH_PX + 1  # Gives corners at the image edge a descriptor too.
    padded = cv2.copyMakeBorder(image, border, border, border, border, cv2.BORDER_REPLICATE)
    keypoints = [cv2.KeyPoint(x, y, DESCRIPTOR_PATCH_PX, 0) for x, y in (corners + border).tolist()]
    extractor = cv2.ORB.create(nlevels=1, edgeThreshold=DESCRIPTOR_PATCH_PX, patchSize=DESCRIPTOR_PATCH_PX)
    return DescribedCorners(image, corners, extractor.compute(padded, keypoints)[1])


def estimate_initial_flow(source: DescribedCorners, target: DescribedCorners) -> Points:
    """Return, for each source corner, the flow of the nearest descriptor match, however long it is."""
    if source.descriptors is None or target.descriptors is None:
        return np.zeros_like(source.corners)
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(source.descriptors, target.descriptors)
    starts = source.corners[[match.queryIdx for match in matches]]
    ends = target.corners[[match.trainIdx for match in matches]]
    nearest = [match.trainIdx for match in cv2.BFMatcher().match(source.corners, starts)]
    return np.asarray((ends - starts)[nearest], np.float32)


def track_points(
    source: Image, target: Image, points: Points, initial_flow: Points, settings: TrackerSettings
) -> tuple[Points, NDArray[Any]]:
    """Return `points` in `target`, NaN where tracking back disagrees, and each window's mean difference."""
    if not len(points):
        return np.empty((0, 2), np.float32), np.empty(0, np.float32)
    stop_conditions = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS
    options: dict[str, Any] = {
        "winSize": (settings.window_px, settings.window_px),
        "maxLevel": settings.pyramid_levels,
        "flags": cv2.OPTFLOW_USE_INITIAL_FLOW,
        "criteria": (stop_conditions, settings.max_iterations, settings.tolerance_px),
    }
    points, flow = points.astype(np.float32), initial_flow.astype(np.float32)
    ends, forward_status, errors = cv2.calcOpticalFlowPyrLK(source, target, points, points + flow, **options)
    starts, backward_status, _ = cv2.calcOpticalFlowPyrLK(target, source, ends, ends - flow, **options)
    valid = np.logical_and(forward_status, backward_status).ravel()
    valid &= np.linalg.norm(starts - points, axis=1) < settings.max_round_trip_px
    return np.where(valid[:, None], ends, np.nan), errors.ravel()
