"""Board detections by camera and frame."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from calibration.camera import Readout
from calibration.geometry import Floats, Indices, Size
from common.board import BoardSpec

MIN_POINT_COUNT = 8


@dataclass(frozen=True, eq=False)
class Detection:
    """The board points detected in one image."""

    ids: Indices
    """(N,): indices into `BoardSpec.points_mm()`."""
    pixels: Floats
    """(N, 2)."""
    brightness: Floats | None = None
    """(N, 3): the mean linear light around each point, 0 to 1; NaN where it is clipped."""
    legacy: bool = False
    inverted: bool = False
    mirrored: bool = False
    """`legacy`, `inverted` and `mirrored` identify the detected board variant."""

    def get_rejection_reason(self, board: BoardSpec) -> str | None:
        """Return why the detection cannot determine the board's pose, or None if it can."""
        if len(self.ids) < MIN_POINT_COUNT:
            return f"only {len(self.ids)} corners"
        cells = board.points_mm()[self.ids] / board.pitch_mm
        # Collinear points plus one other point do not determine a homography; that point has leverage 1.
        basis, singular, _ = np.linalg.svd(cells - cells.mean(axis=0), full_matrices=False)
        if singular[1] < 1e-6 or (basis**2).sum(axis=1).max() + 1 / len(cells) > 1 - 1e-6:
            return "corners on one line"
        return None


@dataclass(eq=False)
class Observations:
    """Detections by camera name and frame number. A camera may lack any frame."""

    board: BoardSpec
    sizes: dict[str, Size] = field(default_factory=dict)
    views: dict[str, dict[int, Detection]] = field(default_factory=dict)
    readouts: dict[str, Readout] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Messages about missing or skipped images."""

    @property
    def frames(self) -> list[int]:
        """The sorted frame numbers in which any camera detected the board."""
        return sorted({frame for views in self.views.values() for frame in views})

    def add_detections(self, frame: int, detections: Mapping[str, Detection | None]) -> None:
        for name, detection in detections.items():
            views = self.views.setdefault(name, {})
            if detection is not None:
                views[frame] = detection

    def drop_frames(self, frames: Collection[int]) -> "Observations":
        """Return a copy without `frames`."""
        views = {
            name: {frame: detection for frame, detection in detections.items() if frame not in frames}
            for name, detections in self.views.items()
        }
        return replace(self, views=views, notes=list(self.notes))

    def filter_usable(self) -> "Observations":
        """Return a copy without the views that cannot determine a pose, with a note on each."""
        views, notes = {}, list(self.notes)
        for name, detections in self.views.items():
            reasons = {frame: view.get_rejection_reason(self.board) for frame, view in detections.items()}
            views[name] = {frame: detections[frame] for frame in sorted(detections) if not reasons[frame]}
            if skipped := [f"frame {frame} ({reason})" for frame, reason in reasons.items() if reason]:
                notes.append(f"Camera {name}: skipped {', '.join(skipped)}.")
        return replace(self, views=views, notes=notes)


def format_frame_ranges(frames: Collection[int]) -> str:
    """Format frame numbers as ranges, such as "frames 1-4, 9"."""
    ordered = np.array(sorted(frames))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
    return f"frame {text}" if len(ordered) == 1 else f"frames {text}"
