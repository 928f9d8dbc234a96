"""Feature tracks across the cameras of one frame: SIFT finds the overlap, and Lucas-Kanade the subpixels."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from calibration.drift import track_correlated_points
from calibration.geometry import Floats, Size, make_homogeneous
from common.images import Image
from common.progress import Progress, track_progress
from common.tracking import (
    TrackerSettings,
    detect_corners,
    normalize_contrast,
    reduce_to_grey,
    select_textured,
)

TRACKING_SIDE_PX = 1280
DESCRIPTOR_SIDE_PX = 640
KEYPOINT_COUNT = 1500
CORNER_COUNT = 900
MAX_DISTANCE_RATIO = 0.85
MIN_SEED_COUNT = 8
MIN_SOURCE_COUNT, MAX_SOURCE_COUNT = 2, 8
MIN_OBSERVATION_COUNT = 150
"""A camera with fewer observations in a frame becomes the source of further tracks."""
SEED_RANKS = (0, 2, 6)
"""A corner starts from the flow of its nearest seed match. After a failure it tries these farther ones."""
TRACKER = TrackerSettings(window_px=13, max_iterations=20, tolerance_px=0.005, max_round_trip_px=0.2)


@dataclass(frozen=True, eq=False)
class ViewFeatures:
    """The features of one image, in pixels of `texture`."""

    texture: Image
    source_size: Size
    corners: Floats
    keypoints: Floats
    descriptors: Floats
    """(keypoints, 128) RootSIFT unit vectors."""

    def convert_to_source(self, points: Floats) -> Floats:
        return _rescale_points(points, self.texture.shape[::-1], self.source_size)


def get_tracking_reduction(size: Size) -> float:
    """Return the number of source pixels in one tracked pixel."""
    return max(1.0, max(size) / TRACKING_SIDE_PX)


def _rescale_points(points: Floats, size: tuple[int, ...], new_size: tuple[int, ...]) -> Floats:
    return np.asarray((points + 0.5) * np.divide(new_size, size) - 0.5)


def extract_features(image: Image) -> ViewFeatures:
    size = image.shape[1], image.shape[0]
    grey = reduce_to_grey(image, get_tracking_reduction(size))
    texture = normalize_contrast(grey)
    corners = detect_corners(texture, CORNER_COUNT, 0.01, 0.4 * np.sqrt(texture.size / CORNER_COUNT))
    small = reduce_to_grey(grey[..., None], max(1.0, max(grey.shape) / DESCRIPTOR_SIDE_PX))
    small = cv2.convertScaleAbs(small, alpha=255 / max(1.0, float(np.quantile(small[::4, ::4], 0.995))))
    detector = cv2.SIFT.create(KEYPOINT_COUNT, contrastThreshold=0.02)
    keypoints, descriptors = detector.detectAndCompute(cv2.createCLAHE(2.0, (4, 4)).apply(small), None)
    descriptors = descriptors if keypoints else np.empty((0, 128), np.float32)
    points = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2)
    return ViewFeatures(
        texture,
        size,
        select_textured(texture, corners),
        _rescale_points(points, small.shape[::-1], texture.shape[::-1]),
        np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-6)),
    )


def _match_descriptors(source: ViewFeatures, target: ViewFeatures) -> tuple[Floats, Floats]:
    """Return the keypoints of the mutual nearest neighbours that pass the ratio test."""
    similarities = source.descriptors @ target.descriptors.T
    rows, best = np.arange(len(similarities)), similarities.argmax(axis=1)
    first = similarities[rows, best]
    accepted = first >= similarities.max(axis=0)[best]
    similarities[rows, best] = -1
    accepted &= 1 - first < MAX_DISTANCE_RATIO**2 * (1 - similarities.max(axis=1))
    # SIFT repeats a keypoint for each of its orientations.
    starts, unique = np.unique(source.keypoints[accepted], axis=0, return_index=True)
    return starts, target.keypoints[best[accepted]][unique]


def _find_seeds(source: ViewFeatures, target: ViewFeatures) -> tuple[Floats, Floats, Floats] | None:
    """Return a (2, 3) affine map from source to target, and the matches that move like their neighbours."""
    if min(len(source.keypoints), len(target.keypoints)) < MIN_SEED_COUNT:
        return None
    starts, ends = _match_descriptors(source, target)
    if len(starts) < MIN_SEED_COUNT:
        return None
    side_px = max(target.texture.shape)
    affine = cv2.estimateAffinePartial2D(starts, ends, ransacReprojThreshold=0.03 * side_px)[0]
    if affine is None or not 1 / 16 < np.linalg.det(affine[:, :2]) < 16:
        return None
    flow = ends - make_homogeneous(starts) @ affine.T
    distances = np.abs((points := starts @ [1, 1j]) - points[:, None])
    nearest = np.argsort(distances, axis=1)[:, 1:11]
    tolerances = 0.003 * side_px + 0.15 * np.take_along_axis(distances, nearest, axis=1)
    consistent = (np.linalg.norm(flow[nearest] - flow[:, None], axis=-1) < tolerances).sum(axis=1) >= 3
    if consistent.sum() < MIN_SEED_COUNT:
        return None
    starts, ends, flow = starts[consistent], ends[consistent], flow[consistent]
    # The ridge keeps the similarity transform where the matches span too little of the image.
    centred = make_homogeneous(starts - starts.mean(axis=0))
    ridge = np.diag([1.0, 1.0, 0.0]) * (0.5 * side_px) ** 2
    affine[:, :2] += np.linalg.solve(centred.T @ centred + ridge, centred.T @ flow)[:2].T
    affine[:, 2] += np.median(ends - make_homogeneous(starts) @ affine.T, axis=0)
    return affine, starts, ends


def track_corners(source: ViewFeatures, target: ViewFeatures) -> Floats:
    """Return the source's corners in source pixels of the target; NaN where they have no match."""
    corners, ends = source.corners, np.full(source.corners.shape, np.nan)
    if not len(corners) or (seeds := _find_seeds(source, target)) is None:
        return ends
    affine, seed_starts, seed_ends = seeds
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(target.texture, affine, source.texture.shape[::-1], flags=flags, borderValue=128)
    seed_flow = make_homogeneous(seed_ends) @ cv2.invertAffineTransform(affine).T - seed_starts
    nearest = np.argsort(np.abs((corners @ [1, 1j])[:, None] - seed_starts @ [1, 1j]), axis=1)
    for rank in SEED_RANKS:
        pending = np.isnan(ends[:, 0])
        flow = seed_flow[nearest[pending, rank]]
        ends[pending] = track_correlated_points(source.texture, warped, corners[pending], flow, TRACKER)
    ends = make_homogeneous(ends) @ affine.T
    margin = TRACKER.window_px / 2
    for points, view in ((corners, source), (ends, target)):
        inside = (points >= margin) & (points <= np.array(view.texture.shape[::-1]) - 1 - margin)
        ends[~inside.all(axis=1)] = np.nan
    return target.convert_to_source(ends)


def match_frame(views: Mapping[int, ViewFeatures], camera_count: int, progress: Progress) -> Floats:
    """Return (T, camera_count, 2) source pixels, NaN where unobserved, from `views` by camera index."""
    tracks, remaining = np.empty((0, camera_count, 2)), list(views)
    source = remaining[len(remaining) // 2]
    for source_count in track_progress(range(1, MAX_SOURCE_COUNT + 1), "Matching features", progress):
        remaining.remove(source)
        view = views[source]
        new_tracks = np.full((len(view.corners), camera_count, 2), np.nan)
        for index, target in views.items():
            is_source = index == source
            new_tracks[:, index] = (
                view.convert_to_source(view.corners) if is_source else track_corners(view, target)
            )
        tracks = np.concatenate([tracks, new_tracks[np.isfinite(new_tracks[..., 0]).sum(axis=1) > 1]])
        if not remaining:
            break
        # The camera with the fewest observations in common with the first tracks extends the coverage most.
        visible = np.isfinite(tracks[..., 0])
        counts = visible[:, remaining].sum(axis=0)
        if source_count >= MIN_SOURCE_COUNT and counts.min() >= MIN_OBSERVATION_COUNT:
            break
        source = remaining[counts.argmin()]
    return tracks
