"""Board pose coverage, and live guidance that selects frame sets and suggests the next pose."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from calibration.camera import Lens, Readout
from calibration.detection import Detector
from calibration.geometry import Floats, Size
from calibration.observations import Detection, Observations
from calibration.solver.initialization import (
    estimate_board_poses,
    estimate_focal_length,
    fit_board_homography,
)
from calibration.solver.model import BoardShape
from common.board import BoardSpec
from common.images import Image

HEAT_CELLS = (12, 9)
"""Columns and rows of the heat map. Both are multiples of 3, to align with `REGIONS`."""
TARGET_FRAME_COUNT = 12
MIN_SHARED_FRAMES = 3
MIN_TILT_DEG = 15.0
MIN_FILL = 0.35
"""For the largest view of the board, as a fraction of the image width or height."""
EDGES = ("left", "right", "top", "bottom")
REGIONS = ("top left", "top", "top right", "left", "middle", "right", "bottom left", "bottom", "bottom right")
MAX_MOTION = 0.002
"""The maximum corner motion between consecutive frame sets, as a fraction of the image width."""
MIN_POSE_DISTANCE = 0.04
"""The minimum corner distance from every stored frame set, as a fraction of the image width."""

Detections = Mapping[str, Detection | None]


@dataclass(frozen=True, eq=False)
class CameraCoverage:
    heat: Floats
    """(rows, columns): the number of views with a corner in each image cell."""
    tilts_deg: Floats
    """(V, 2): the tilt of each board's right edge and bottom edge away from the camera."""
    fill: float
    """The maximum fraction of the image width or height that a board spans."""

    @classmethod
    def from_views(cls, board: BoardSpec, size: Size, views: list[Detection], lens: Lens | None) -> Self:
        """If `lens` is None, tilts are computed with a focal length estimated from `views`."""
        heat, flat = np.zeros(HEAT_CELLS[::-1], int), BoardShape.from_spec(board).flat[:, :2]
        if not views:
            return cls(heat, np.zeros((0, 2)), 0.0)
        homographies, centre = [], (np.array(size) - 1) / 2
        for view in views:
            cells = np.clip(view.pixels / size * HEAT_CELLS, 0, np.subtract(HEAT_CELLS, 1)).astype(int)
            heat[cells[:, 1], cells[:, 0]] += 1
            ideal = (
                lens.unproject_pixels(view.pixels)[:, :2] * lens.mean_focal_px + centre
                if lens
                else view.pixels
            )
            ideal = np.where(np.isnan(ideal), view.pixels, ideal)
            homographies.append(fit_board_homography(flat[view.ids], ideal))
        focal = lens.mean_focal_px if lens else estimate_focal_length(np.array(homographies), size)
        normals = estimate_board_poses(np.array(homographies), size, focal)[0][..., 2]
        fill = max(float((np.ptp(view.pixels, axis=0) / size).max()) for view in views)
        return cls(heat, -np.degrees(np.arctan(normals[:, :2] / normals[:, 2:])), fill)

    @property
    def area(self) -> float:
        """The fraction of image cells that contain a corner."""
        return float(np.mean(self.heat > 0))

    @property
    def tilt_spread_deg(self) -> float:
        """The approximate maximum angle between two board poses."""
        return float(np.linalg.norm(self.tilts_deg - self.tilts_deg[:, None], axis=-1).max(initial=0))

    @property
    def missing_tilts(self) -> list[str]:
        """The `EDGES` that no pose tilts away by `MIN_TILT_DEG`."""
        tilts = (self.tilts_deg[:, [0, 0, 1, 1]] * [-1, 1, -1, 1]).max(axis=0, initial=0)
        return [edge for edge, tilt in zip(EDGES, tilts, strict=True) if tilt < MIN_TILT_DEG]

    @property
    def missing_regions(self) -> list[str]:
        """The `REGIONS` of the image that contain almost no corners."""
        fractions = (self.heat > 0).reshape(3, HEAT_CELLS[1] // 3, 3, -1).mean(axis=(1, 3))
        return [name for name, fraction in zip(REGIONS, fractions.ravel(), strict=True) if fraction < 0.15]


@dataclass(frozen=True, eq=False)
class Coverage:
    cameras: dict[str, CameraCoverage]
    shared: Floats
    """(C, C): the number of frames common to two cameras. The diagonal is each camera's frame count."""

    @classmethod
    def from_observations(cls, observations: Observations, lenses: Mapping[str, Lens] | None = None) -> Self:
        board, sizes, views = observations.board, observations.sizes, observations.filter_usable().views
        cameras = {
            name: CameraCoverage.from_views(board, sizes[name], [*frames.values()], (lenses or {}).get(name))
            for name, frames in views.items()
        }
        shared = [len(first.keys() & second.keys()) for first in views.values() for second in views.values()]
        return cls(cameras, np.reshape(shared, (len(views), len(views))))

    def find_groups(self, min_shared: int = 1) -> list[list[str]]:
        """Return the groups of cameras that shared frames connect, the largest first."""
        labels = np.arange(len(self.cameras))
        for first, second in combinations(range(len(labels)), 2):
            if self.shared[first, second] >= min_shared:
                labels[labels == labels[second]] = labels[first]
        names = np.array(list(self.cameras))
        return sorted((names[labels == label].tolist() for label in np.unique(labels)), key=len, reverse=True)

    def list_missing_poses(self) -> list[str]:
        """Return instructions for the missing poses, by priority; empty if coverage is sufficient."""
        if undetected := [name for name, camera in self.cameras.items() if not len(camera.tilts_deg)]:
            return [f"Show the board{self._format_subset(undetected, 'to')}."]
        hints, cameras = [], self.cameras.items()
        for edge in EDGES:
            if names := [name for name, camera in cameras if edge in camera.missing_tilts]:
                suffix = self._format_subset(names, "from")
                hints.append(f"Tilt the board's {edge} edge about 30° away{suffix}.")
        main, *others = self.find_groups(MIN_SHARED_FRAMES) or [[]]
        if max(np.diag(self.shared), default=0) >= MIN_SHARED_FRAMES:
            connected = _format_cameras(main, "or")
            for group in others:
                hints.append(f"Show the board to {_format_cameras(group)} and {connected} at once.")
        for region in REGIONS:
            if names := [name for name, camera in cameras if region in camera.missing_regions]:
                suffix = self._format_subset(names, "of")
                hints.append(f"Move the board to the {region} of the image{suffix}.")
        if names := [name for name, camera in cameras if camera.fill < MIN_FILL]:
            suffix = self._format_subset(names, "to")
            hints.append(f"Bring the board closer{suffix}, until it fills half the image.")
        if (remaining := TARGET_FRAME_COUNT - int(min(np.diag(self.shared), default=0))) > 0:
            hints.append(f"Add {remaining} more tilted pose{'s' * (remaining > 1)}.")
        return hints

    @property
    def completeness(self) -> float:
        """From 0 to 1; equal to 1 only if no pose is missing."""
        scores = [
            (1 - len(camera.missing_tilts) / 4 + 1 - len(camera.missing_regions) / 9) / 3
            + min(len(camera.tilts_deg) / TARGET_FRAME_COUNT, 1) / 3
            for camera in self.cameras.values()
        ]
        return min([0.95, *scores]) if self.list_missing_poses() else 1.0

    def _format_subset(self, names: list[str], preposition: str) -> str:
        return "" if len(names) == len(self.cameras) else f" {preposition} {_format_cameras(names)}"


def _format_cameras(names: list[str], joiner: str = "and") -> str:
    if len(names) == 1:
        return f"camera {names[0]}"
    return f"camera{'s' * (joiner == 'and')} {', '.join(names[:-1])} {joiner} {names[-1]}"


@dataclass(frozen=True)
class PoseEvaluation:
    keep: bool
    """Whether the board is still and in a new pose."""
    hint: str


class Guide:
    """Collects board observations from a live array. Not thread-safe.

    ```python
    detections = guide.detect_board(images)
    if guide.advise(detections).keep:
        guide.add_detections(detections)
    ```
    """

    def __init__(self, board: BoardSpec, readouts: Mapping[str, Readout]) -> None:
        sizes = {name: readout.size for name, readout in readouts.items()}
        self.observations = Observations(board, sizes, {name: {} for name in sizes}, dict(readouts))
        self.coverage = Coverage.from_observations(self.observations)
        self._detectors = {name: Detector(board) for name in sizes}
        self._previous: Detections = {}
        self._next_frame = 0

    def detect_board(self, images: Mapping[str, Image], *, quick: bool = True) -> dict[str, Detection | None]:
        return {name: self._detectors[name](image, quick=quick) for name, image in images.items()}

    @property
    def hint(self) -> str:
        """The instruction for the next pose."""
        return next(iter(self.coverage.list_missing_poses()), "There are enough poses: solve now.")

    def evaluate_pose(self, detections: Detections) -> PoseEvaluation:
        """Evaluate one frame set. Call it for every set, because motion is measured between calls."""
        board, previous = self.observations.board, self._previous
        usable = {
            name: view for name, view in detections.items() if view and not view.get_rejection_reason(board)
        }
        self._previous = usable
        if not usable:
            return PoseEvaluation(False, self.hint)
        views = self.observations.views
        for frame in self.observations.frames:
            pairs = ((name, view, views[name].get(frame)) for name, view in usable.items())
            if all(self._measure_distance(*pair) < MIN_POSE_DISTANCE for pair in pairs):
                return PoseEvaluation(False, self.hint)
        tracked = [name for name in usable if name in previous]
        motion = [self._measure_distance(name, usable[name], previous[name]) for name in tracked]
        still = bool(motion) and max(motion) < MAX_MOTION
        return PoseEvaluation(still, self.hint if still else "Hold the board still.")

    def add_detections(self, detections: Detections) -> int:
        """Store `detections` and return their frame number."""
        frame, self._next_frame = self._next_frame, self._next_frame + 1
        self.observations.add_detections(frame, detections)
        self.coverage = Coverage.from_observations(self.observations)
        return frame

    def _measure_distance(self, name: str, detection: Detection, other: Detection | None) -> float:
        """Return the mean distance between corresponding corners, as a fraction of the image width."""
        if other is None:
            return np.inf
        _, indices, other_indices = np.intersect1d(detection.ids, other.ids, return_indices=True)
        distances = np.linalg.norm(detection.pixels[indices] - other.pixels[other_indices], axis=1)
        return float(distances.mean() / self.observations.sizes[name][0]) if len(distances) else np.inf
