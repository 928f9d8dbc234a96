"""The state of a calibration in the window, and the jobs that move it on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from PyQt6.QtCore import QObject, pyqtSignal

import calibration
from app.gui.cameras import Cameras
from app.gui.desk import Desk
from app.gui.jobs import Job
from app.workflows import calibrate
from app.workflows.image_sources.take import get_readouts
from app.workflows.poses import DOCUMENT, DetectionResult, Poses
from app.workflows.source_rig import adapt_rig_to_array
from calibration import Observations, Rig
from common.board import BoardSpec
from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange, track_progress
from drivers import CameraArray, FrameSet, VirtualArray, develop_set
from recon.files import Hints

if TYPE_CHECKING:
    from calibration import Solution


@dataclass(frozen=True)
class SolveOptions:
    lens_model: str = "auto"
    focal_px: float | None = None
    convergence_mm: float | None = None
    flats: Path | None = None
    linear: bool = False

    def __post_init__(self) -> None:
        if self.focal_px is not None and not 0 < self.focal_px < inf:
            raise PlenorigError(f"the focal length must be above 0 px, not {self.focal_px:g}")
        if self.convergence_mm is not None and not self.convergence_mm > 0:
            raise PlenorigError(f"views must converge at a distance above 0 mm, not {self.convergence_mm:g}")
        if self.flats and not self.flats.exists():
            raise PlenorigError(f"{self.flats} does not exist")


class Session(QObject):
    changed = pyqtSignal()
    sighted = pyqtSignal(object)
    """A job's own look at the board, while the preview is paused."""

    def __init__(self, desk: Desk, cameras: Cameras) -> None:
        super().__init__(desk)
        self._desk, self._cameras, self._workers = desk, cameras, desk.workers
        self.options = SolveOptions()
        self.hints = Hints()
        """How to read stored footage, for calibrating and rectifying."""
        self.job: Job | None = None
        self.is_collecting = False
        self._forget()
        desk.project_changed.connect(self._forget)

    def _forget(self) -> None:
        if self.job:
            self.job.cancel()
        self.poses: Poses | None = None
        """Where live sets are kept. It is None for images that came from elsewhere."""
        self.observations: Observations | None = None
        self.dropped: frozenset[int] = frozenset()
        self.solution: Solution | None = None
        self.is_collecting = False
        self.changed.emit()

    @property
    def is_busy(self) -> bool:
        return self._workers.is_running(self.job)

    @property
    def board(self) -> BoardSpec:
        chosen = self._desk.project.choices.board
        return BoardSpec.parse(chosen) if chosen else calibrate.VIRTUAL_BOARD

    def choose_board(self, text: str) -> None:
        if (board := BoardSpec.parse(text)) != self.board:
            self._desk.project.choose(board=str(board))
            self.start_over()

    def start_over(self) -> None:
        """The poses so far stay in the project's `boards` directory."""
        self._desk.project.choose(poses=None)
        self._forget()

    def _begin(self, job: Job) -> None:
        self.job = job
        self.changed.emit()

    def _new_poses(self, array: CameraArray) -> Poses:
        return Poses(self._desk.project.new_path("boards", "poses"), self.board, get_readouts(array))

    def live_poses(self) -> Poses | None:
        """What the preview should look through; None while other images are on the table."""
        array = self._cameras.array
        if array is None or self.is_busy or (self.observations and self.poses is None):
            return None
        if self.poses and self.poses.readouts != get_readouts(array):
            self.start_over()
        self.poses = self.poses or self._new_poses(array)
        return self.poses

    def take_up(self, poses: Poses) -> None:
        """Note that `poses` has grown."""
        self.poses, self.observations = poses, poses.observations
        if (
            self._desk.project.choices.poses != poses.folder.name
            and poses.folder.parent.parent == self._desk.project.folder
        ):
            self._desk.project.choose(poses=poses.folder.name)
        if self.is_collecting and not poses.coverage.list_missing_poses():
            self.solve()
        self.changed.emit()

    def resume(self) -> None:
        """Carry on with the poses that the project was collecting when it was last closed."""
        project = self._desk.project
        if project.choices.poses and self.observations is None and not self.is_busy:
            folder = project.folder / "boards" / project.choices.poses
            if folder.is_dir():
                self._begin(
                    self._workers.start("Reading poses", lambda p: Poses.resume(folder, p), self.take_up)
                )

    def collect(self, on: bool) -> None:
        """Keep each new pose, and solve once there are enough. The virtual array holds up its own board."""
        if on and isinstance(self._cameras.array, VirtualArray):
            self.start_over()
            self._begin(self._cameras.use("Calibrating", self._pose_virtual_board, lambda _: self.solve()))
        else:
            if on and self.poses is None:
                self._forget()
            self.is_collecting = on
            self.changed.emit()

    def _pose_virtual_board(
        self, array: CameraArray, _: Callable[[FrameSet], None], progress: Progress
    ) -> None:
        assert isinstance(array, VirtualArray)
        poses = self._new_poses(array)

        def show(sighting: DetectionResult) -> None:
            if self.job and not self.job.cancelled.is_set():
                self.take_up(poses)
                self.sighted.emit(sighting)

        try:
            for pose in track_progress(
                array.board_poses(poses.board, calibrate.VIRTUAL_POSES), "Posing the board", progress
            ):
                array.show_board(poses.board, pose)
                self._workers.post(show, poses.look(develop_set(array.still()), keep=True))
        finally:
            array.show_scene()

    def open_pictures(self, path: Path) -> None:
        """Footage of any kind, or poses collected earlier."""
        board, linear, hints = self.board, self.options.linear, self.hints

        def work(progress: Progress) -> Poses | Observations:
            if (path / DOCUMENT).exists():
                return Poses.resume(path, progress)
            return calibrate.observe_files([path], board, linear=linear, hints=hints, progress=progress)

        def take(found: Poses | Observations) -> None:
            self.poses = None
            self.observations = found.observations if isinstance(found, Poses) else found
            self.solve()

        self._forget()
        self._begin(self._workers.start("Finding the board", work, take))

    def drop(self, frame: int, dropped: bool) -> None:
        self.dropped = self.dropped | {frame} if dropped else self.dropped - {frame}
        self.changed.emit()

    def solve(self) -> None:
        observations, dropped, options, project = (
            self.observations,
            self.dropped,
            self.options,
            self._desk.project,
        )
        assert observations
        hints = self.hints
        self.is_collecting = False

        def work(progress: Progress) -> tuple["Solution", Path]:
            solution = calibration.solve(
                observations,
                drop=dropped,
                lens_model=options.lens_model,
                focal_px=options.focal_px,
                convergence_mm=options.convergence_mm,
                progress=create_progress_subrange(progress, 0, 0.9),
            )
            if options.flats:
                solution = calibrate.apply_flats(solution, options.flats, linear=options.linear, hints=hints)
            out = project.new_path("rigs", "rig", ".json")
            calibrate.save_solution(solution, out)
            return solution, out

        def finish(result: tuple["Solution", Path]) -> None:
            if project is self._desk.project:
                self.solution = result[0]
                self.adopt(result[0].rig, result[1])
                self.changed.emit()

        self._begin(self._workers.start("Solving", work, finish))

    def adopt(self, rig: Rig, path: Path, notes: Sequence[str] = ()) -> None:
        """Put a saved rig in force, unless it is of other cameras than those that are connected."""
        try:
            notes = [
                *notes,
                *(adapt_rig_to_array(rig, self._cameras.array)[1] if self._cameras.array else ()),
            ]
        except PlenorigError as error:
            self._desk.noticed.emit(
                f"{path.name} is saved, but not in force for the connected array: {error}"
            )
            return
        self._desk.project.put_in_force(path)
        self._desk.load_rig()
        self._desk.announce_saved(path, notes)
