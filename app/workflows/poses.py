"""Board poses collected at the rig. Each is on the disk as soon as it is kept, so a session can resume."""

import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import calibration
from calibration import Detection, Observations, Readout
from common.board import BoardSpec
from common.images import Image, write_image
from common.progress import Progress, ignore_progress
from common.storage import read_document, write_document, write_file_atomically
from drivers.settings import parse

if TYPE_CHECKING:
    from calibration import Coverage

DOCUMENT, VERSION = "poses.json", 1


@dataclass(frozen=True)
class _Header:
    board: str
    readouts: dict[str, Readout]


@dataclass(frozen=True, eq=False)
class DetectionResult:
    """One look at the board."""

    images: Mapping[str, Image]
    detections: Mapping[str, Detection | None]
    hint: str
    kept: bool


class Poses:
    """A `calibration.Guide` with a directory that `plenorig calibrate` also reads. Any thread may use it."""

    def __init__(self, folder: Path, board: BoardSpec, readouts: Mapping[str, Readout]) -> None:
        self.folder, self.board, self.readouts = folder, board, dict(readouts)
        self._guide = calibration.Guide(board, readouts)
        self._lock = threading.Lock()
        self.observations = self._guide.observations.drop_frames(())
        """A snapshot, which later poses do not change."""

    @classmethod
    def resume(cls, folder: Path, progress: Progress = ignore_progress) -> "Poses":
        from app.workflows.calibrate import observe_files

        document = folder / DOCUMENT
        header = parse(_Header, read_document(document, "poses", VERSION), str(document))
        poses = cls(folder, BoardSpec.parse(header.board), header.readouts)
        views = observe_files([folder], poses.board, progress=progress).views
        stored = [int(path.stem) for path in folder.glob("*/[0-9]*.png") if path.stem.isdecimal()]
        for frame in range(max(stored, default=-1) + 1):
            poses._guide.add_detections({name: views.get(name, {}).get(frame) for name in header.readouts})
        poses.observations = poses._guide.observations.drop_frames(())
        return poses

    @property
    def coverage(self) -> "Coverage":
        return self._guide.coverage

    def look(self, images: Mapping[str, Image], *, keep: bool | None = False) -> DetectionResult:
        """Find the board. `keep=None` keeps the set only if the board is still and in a new pose."""
        with self._lock:
            detections = self._guide.detect_board(images, quick=not keep)
            advice = self._guide.evaluate_pose(detections)
            sighting = DetectionResult(images, detections, advice.hint, kept=False)
            if not (advice.keep if keep is None else keep and any(detections.values())):
                return sighting
            self._store(self._guide.add_detections(detections), images)
            self.observations = self._guide.observations.drop_frames(())
            return replace(sighting, hint=self._guide.hint, kept=True)

    def _store(self, frame: int, images: Mapping[str, Image]) -> None:
        if not (self.folder / DOCUMENT).exists():
            write_document(
                self.folder / DOCUMENT, "poses", VERSION, asdict(_Header(str(self.board), self.readouts))
            )
        for name, image in images.items():
            with write_file_atomically(self.folder / name / f"{frame:03}.png") as temporary_path:
                write_image(temporary_path, image)


def count_detections_per_frame(observations: Observations) -> dict[int, int]:
    """For each frame, how many cameras found the board."""
    return {
        frame: sum(frame in views for views in observations.views.values()) for frame in observations.frames
    }
