"""Board detection: in one image for every print variant, and in many images with a cache."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import cv2
import numpy as np

from calibration.camera import Readout
from calibration.geometry import Floats, Indices, Size, apply_homography
from calibration.observations import Detection, Observations, format_frame_ranges
from calibration.subpixel import measure_brightness, refine_points, sample_around_points
from common.board import BoardSpec
from common.errors import PlenorigError
from common.images import Image
from common.progress import Progress, ignore_progress
from common.storage import write_file_atomically

MAX_SEARCH_SIDE_PX = 1400
"""Larger images are first searched downsampled. Points are always refined at full resolution."""
MIN_IMAGE_SIDE_PX = 24
"""Images with a shorter side are not searched."""
DETECTOR_REVISION = 1
"""Increment when detection results change, to invalidate the cache."""


class BoardVariant(NamedTuple):
    legacy: bool
    inverted: bool
    mirrored: bool


class Detector:
    """Detects one board. The last detected variant is tried first, so use one instance per camera."""

    def __init__(self, board: BoardSpec, *, linear: bool = False) -> None:
        """`linear` is true if images contain linear light instead of sRGB."""
        self.board, self.linear = board, linear
        self._cells = board.points_mm() / board.pitch_mm
        has_markers = board.kind == "charuco"
        layouts = (board.legacy, not board.legacy) if has_markers and board.rows % 2 == 0 else (False,)
        options = product((False, True)[: 1 + has_markers], (False, True), layouts)
        self._variants = [BoardVariant(legacy, inverted, mirrored) for mirrored, inverted, legacy in options]
        self._variant_index = 0

    def __call__(self, image: Image, *, quick: bool = False) -> Detection | None:
        """Return the detection, or None. `quick` distributes the search over several calls, for video."""
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image[..., 0]
        detection = self._search_variants(grey, quick) if min(grey.shape) >= MIN_IMAGE_SIDE_PX else None
        if detection is None or detection.get_rejection_reason(self.board):
            return detection
        pixels, valid = refine_points(grey, self.board, self._cells[detection.ids], detection.pixels)
        if self.board.kind != "charuco" and valid.mean() < 0.5:
            return None
        detection = replace(detection, ids=detection.ids[valid], pixels=pixels[valid])
        if detection.get_rejection_reason(self.board):
            return detection
        if self.board.kind == "charuco":
            detection = self._extend_detection(grey, detection)
        cells = self._cells[detection.ids]
        light = measure_brightness(image, self.linear, self.board, cells, detection.pixels)
        return replace(detection, brightness=light)

    def _extend_detection(self, grey: Image, detection: Detection) -> Detection:
        """Add, ring by ring, the corners whose markers are too small, blurred or cropped to decode."""
        visited, max_px = np.zeros(len(self._cells), bool), np.array(grey.shape[::-1]) - 1
        while True:
            visited[detection.ids] = True
            distances = np.abs(self._cells[:, None] - self._cells[detection.ids]).max(axis=-1)
            ring = np.flatnonzero(~visited & (distances.min(axis=1) < 2.5))
            visited[ring] = True
            homography = cv2.findHomography(self._cells[detection.ids], detection.pixels)[0]
            projected = apply_homography(homography, self._cells)
            predicted = (
                projected[ring]
                + (detection.pixels - projected[detection.ids])[distances[ring].argmin(axis=1)]
            )
            if not (inside := ((predicted > 0) & (predicted < max_px)).all(axis=1)).any():
                return detection
            ids = np.append(detection.ids, ring[inside])
            initial_px = np.vstack([detection.pixels, predicted[inside]])
            pixels, valid = refine_points(grey, self.board, self._cells[ids], initial_px)
            extended = replace(detection, ids=ids[valid], pixels=pixels[valid])
            if extended.get_rejection_reason(self.board):
                return detection
            detection = extended

    def _search_variants(self, grey: Image, quick: bool) -> Detection | None:
        variants, best = self._variants, None
        if quick and len(variants) > 1:
            self._variant_index = self._variant_index % (len(variants) - 1) + 1
            variants = [variants[0], variants[self._variant_index]]
        reduction = -(-max(grey.shape) // MAX_SEARCH_SIDE_PX)
        for factor in dict.fromkeys([reduction] if quick else [reduction, 1]):
            resized = cv2.resize(grey, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
            # Stretch dark images, and 10-bit or 12-bit data in 16-bit files, to the full 8-bit range.
            white_level = max(float(np.quantile(resized[::4, ::4], 0.999)), 1)
            resized = cv2.convertScaleAbs(resized, alpha=255 / white_level)
            for variant in variants:
                positive = 255 - resized if variant.inverted else resized
                ids, pixels = self._find_points(positive, variant, quick)
                if len(ids) > (len(best.ids) if best else 0):
                    best = Detection(ids, (pixels + 0.5) * factor - 0.5, None, *variant)
                    if not best.get_rejection_reason(self.board):
                        self._variants = sorted(self._variants, key=lambda other: other != variant)
                        return best
        return best

    def _find_points(self, grey: Image, variant: BoardVariant, quick: bool) -> tuple[Indices, Floats]:
        if self.board.kind == "charuco":
            return _find_charuco(grey, self.board, variant)
        if self.board.kind == "circles":
            pixels = _find_circles(grey, self.board.point_grid)
        else:
            pixels = _find_chessboard(grey, self.board.point_grid, exhaustive=not (quick or variant.inverted))
        if pixels is None:
            return np.empty(0, np.intp), np.empty((0, 2))
        return np.arange(len(self._cells)), self._order_points(grey, pixels.astype(np.float64))

    def _order_points(self, grey: Image, pixels: Floats) -> Floats:
        """Order the points as viewed from the front: by square colour if unambiguous, else left to right."""
        grid = pixels.reshape(self.board.rows, self.board.columns, 2)
        (ax, ay), (bx, by) = grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]
        pixels = (grid[::-1] if ax * by < ay * bx else grid).reshape(-1, 2)
        is_reversed = ax < 0
        if self.board.kind == "chessboard" and (self.board.rows + self.board.columns) % 2:
            levels = sample_around_points(grey, self._cells, pixels, np.array([[-0.2, -0.2], [0.2, -0.2]]))
            parity = 1 - 2 * (np.indices(grid.shape[:2]).sum(axis=0).ravel() % 2)
            is_reversed = np.nansum(parity * (levels[:, 0] - levels[:, 1])) > 0
        return pixels[::-1] if is_reversed else pixels


def _find_chessboard(grey: Image, pattern: tuple[int, int], exhaustive: bool) -> Floats | None:
    flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_FAST_CHECK
    success, corners = cv2.findChessboardCorners(grey, pattern, flags=flags)
    if not success and exhaustive:
        success, corners = cv2.findChessboardCornersSB(grey, pattern)
    return corners if success else None


def _find_circles(grey: Image, pattern: tuple[int, int]) -> Floats | None:
    settings = cv2.SimpleBlobDetector.Params()
    settings.minArea, settings.maxArea = 12, max(grey.size / (pattern[0] * pattern[1]), 12)
    settings.minDistBetweenBlobs, settings.thresholdStep = 4, 25
    blobs = cv2.SimpleBlobDetector.create(settings)
    for method in (0, cv2.CALIB_CB_CLUSTERING):
        flags = cv2.CALIB_CB_SYMMETRIC_GRID | method
        success, centres = cv2.findCirclesGrid(grey, pattern, flags=flags, blobDetector=blobs)
        if success:
            return centres
    return None


def _find_charuco(grey: Image, board: BoardSpec, variant: BoardVariant) -> tuple[Indices, Floats]:
    square_counts = board.columns, board.rows
    pattern = cv2.aruco.CharucoBoard(square_counts, board.pitch_mm, board.marker_mm, board.markers)
    pattern.setLegacyPattern(variant.legacy)
    settings = cv2.aruco.CharucoParameters()
    settings.minMarkers = 1  # Border corners matter most, and `refine_points` validates every corner.
    image = cv2.flip(grey, 1) if variant.mirrored else grey
    pixels, ids, outlines, markers = cv2.aruco.CharucoDetector(pattern, settings).detectBoard(image)
    if ids is None or not len(ids) or not _has_consistent_markers(pattern, np.array(outlines), markers):
        return np.empty(0, np.intp), np.empty((0, 2))
    pixels = pixels.reshape(-1, 2).astype(np.float64)
    if variant.mirrored:
        pixels[:, 0] = grey.shape[1] - 1 - pixels[:, 0]
    return ids.ravel().astype(np.intp), pixels


def _has_consistent_markers(pattern: cv2.aruco.CharucoBoard, outlines: Floats, markers: Floats) -> bool:
    """Return whether the markers fit the board's layout. A wrong variant decodes a few by chance."""
    marker_points, in_range = np.array(pattern.getObjPoints()), markers.ravel() < len(pattern.getIds())
    board_points = marker_points[markers.ravel()[in_range], :, :2].reshape(-1, 2)
    pixels = outlines[in_range].reshape(-1, 2)
    homography = cv2.findHomography(pixels, board_points, cv2.LMEDS)[0] if len(pixels) >= 8 else None
    if homography is None:
        return False
    residuals = np.linalg.norm(apply_homography(homography, pixels) - board_points, axis=1)
    return bool(np.quantile(residuals, 0.7) < 0.3 * pattern.getSquareLength())


@dataclass(frozen=True)
class ImageReference:
    camera: str
    frame: int
    load: Callable[[], Image]


@dataclass(frozen=True)
class CalibrationImageSource:
    """A source of board images."""

    cameras: tuple[str, ...]
    references: Iterable[ImageReference]
    count: int
    readouts: dict[str, Readout] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def _detect_with_cache(detector: Detector, image: Image, cache: Path | None) -> Detection | None:
    """Detect the board, with a cache keyed by a digest of the pixels. Cache errors are ignored."""
    if cache is None:
        return detector(image)
    digest = hashlib.sha256(f"{DETECTOR_REVISION} {detector.board} {detector.linear} {image.shape}".encode())
    digest.update(np.ascontiguousarray(image).data)
    path = cache / f"{digest.hexdigest()[:32]}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), path.open("rb") as file:
        stored: dict[str, Any] = {
            name: value if value.ndim else bool(value) for name, value in np.load(file).items()
        }
        return Detection(**stored) if stored else None
    detection = detector(image)
    fields = {key: value for key, value in vars(detection).items() if value is not None} if detection else {}
    with suppress(OSError), write_file_atomically(path, overwrite=True) as temporary_path:
        np.savez(temporary_path, **fields)
    return detection


def detect_boards(
    source: CalibrationImageSource,
    board: BoardSpec,
    *,
    linear: bool = False,
    cache: Path | None = None,
    progress: Progress = ignore_progress,
) -> Observations:
    """Detect the board in every image of `source`. `cache` is a directory for results between runs."""
    detectors = {name: Detector(board, linear=linear) for name in source.cameras}
    observations = Observations(board, {}, {name: {} for name in detectors}, source.readouts)
    observations.notes += source.notes
    processed: dict[str, list[int]] = {name: [] for name in detectors}
    pending: deque[Future[tuple[str, int, Size, Detection | None]]] = deque()

    def process_image(reference: ImageReference) -> tuple[str, int, Size, Detection | None]:
        image = reference.load()
        detection = _detect_with_cache(detectors[reference.camera], image, cache)
        return reference.camera, reference.frame, (image.shape[1], image.shape[0]), detection

    def collect_result() -> None:
        name, frame, size, detection = pending.popleft().result()
        if size != (first_size := observations.sizes.setdefault(name, size)):
            raise PlenorigError(
                f"frame {frame} of camera {name} is {size[0]}×{size[1]}, but its frame "
                f"{processed[name][0]} is {first_size[0]}×{first_size[1]}"
            )
        observations.add_detections(frame, {name: detection})
        processed[name].append(frame)
        progress("Finding the board", sum(map(len, processed.values())) / source.count)

    worker_count = min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(worker_count) as pool:
        for reference in source.references:
            pending.append(pool.submit(process_image, reference))
            if len(pending) > worker_count:  # Bounds the number of images in memory.
                collect_result()
        while pending:
            collect_result()
    for name, frames in processed.items():
        if not frames:
            raise PlenorigError(f"there is no picture from camera {name}")
        if undetected := set(frames) - observations.views[name].keys():
            observations.notes.append(f"Camera {name}: no board in {format_frame_ranges(undetected)}.")
    return observations
