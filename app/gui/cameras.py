"""The window's one connection to an array, and the preview that the visible workspace draws from it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PyQt6.QtCore import QObject, pyqtSignal

from app.gui.desk import Desk
from app.gui.jobs import Job, LatestTaskRunner, format_error_message
from app.workflows.feed import AcquisitionLoop
from app.workflows.image_sources.take import get_readouts
from app.workflows.source_rig import adapt_rig_to_array
from calibration import Rig
from common.errors import PlenorigError
from common.progress import Progress
from drivers import CameraArray, FrameSet, load_settings, open_array, save_settings

Opener = Callable[..., CameraArray]


class Cameras(QObject):
    changed = pyqtSignal()
    """It connected, failed, or has new settings or a new rig."""

    def __init__(self, desk: Desk, opener: Opener = open_array) -> None:
        super().__init__(desk)
        self._desk, self._workers, self._opener = desk, desk.workers, opener
        self._preview = LatestTaskRunner(desk.workers, "preview")
        self._watcher: tuple[Callable[[FrameSet], Any], Callable[[Any], object]] | None = None
        self._feed: AcquisitionLoop | None = None
        self.problem = ""
        """Why there is no array, if connecting failed."""
        self.rig: Rig | None = None
        """The rig in force, converted to the array's regions, binning and flips; or else see `mismatch`."""
        self.mismatch = ""
        self._rig_basis: Any = None
        desk.rig_changed.connect(self._announce)

    @property
    def array(self) -> CameraArray | None:
        return self._feed.array if self._feed and not self.problem else None

    def _match_rig(self) -> None:
        self.rig, self.mismatch = None, ""
        if self.array and self._desk.rig:
            try:
                self.rig = adapt_rig_to_array(self._desk.rig, self.array)[0]
            except PlenorigError as error:
                self.mismatch = f"The rig does not fit these cameras: {error}"

    def _announce(self) -> None:
        """Converting a rig takes a while, so it waits for a change of rig or of geometry."""
        basis = self._desk.rig, self.array and get_readouts(self.array)
        if basis != self._rig_basis:
            self._rig_basis = basis
            self._match_rig()
        self.changed.emit()

    def places(self) -> Any:
        """(cameras, 2): where the cameras stand, from the rig or else as labelled; None if unknown."""
        assert self.array
        if self.rig:
            return self.rig.positions_mm[:, :2]
        nominal = [camera.position for camera in self.array.cameras]
        return np.array(nominal) if all(nominal) else None

    def connect_array(self, replay: str | None = None) -> None:
        """Open the project's array, or a take to replay, in place of any that is open."""
        previous, project = self._feed, self._desk.project
        kind, serials, settings_path = project.choices.array, project.choices.serials, project.settings_path
        self.disconnect_array()

        def open_chosen() -> CameraArray:
            if previous:
                previous.ended.wait()
            if replay:
                return self._opener(replay)
            settings = load_settings(settings_path) if settings_path.exists() else None
            return self._opener(kind, None if kind == "virtual" else serials, settings, fit_rate=True)

        def run() -> None:
            try:
                feed.run(opened=lambda: self._workers.post(self._announce))
            except Exception as error:
                self._workers.post(self._fail, feed, format_error_message(error))

        self._feed = feed = AcquisitionLoop(
            open_chosen, lambda frames: self._workers.post(self._show, feed, frames)
        )
        self.problem = ""
        feed.watch(self._watcher is not None)
        self._workers.spawn("cameras", run)
        self._announce()

    def when_connected(self, call: Callable[[], object]) -> None:
        if self.array:
            call()
        else:
            self.use("Connecting", lambda *_: None, lambda _: call())

    def reconnect(self) -> None:
        """Follow a change of project. Cameras that were never asked for stay untouched."""
        if self._feed:
            self.connect_array()

    def disconnect_array(self) -> None:
        if self._feed:
            self._feed.stop()

    def _fail(self, feed: AcquisitionLoop, problem: str) -> None:
        if feed is self._feed:
            self.problem = problem
            self._announce()

    def watch(self, work: Callable[[FrameSet], Any], show: Callable[[Any], object]) -> None:
        """Send the newest sets through `work`, on a worker, and its results to `show`."""
        self._watcher = work, show
        if self._feed is None:
            self.connect_array()
        else:
            self._feed.watch(True)

    def unwatch(self, show: Callable[[Any], object]) -> None:
        if self._watcher and self._watcher[1] == show:
            self._watcher = None
            if self._feed:
                self._feed.watch(False)

    def _show(self, feed: AcquisitionLoop, frames: FrameSet) -> None:
        if feed is not self._feed or self._watcher is None:
            return
        work, show = self._watcher

        def look_at() -> Any:
            feed.want_next()
            return work(frames)

        self._preview.ask(look_at, lambda result: show(result) if feed is self._feed else None)

    def use(
        self,
        title: str,
        work: Callable[[CameraArray, Callable[[FrameSet], None], Progress], Any],
        done: Callable[[Any], object] | None = None,
    ) -> Job:
        """Start a job that has the array to itself. It also gets a function that previews a set."""
        if self._feed is None:
            self.connect_array()
        feed = self._feed
        assert feed

        def run(progress: Progress) -> Any:
            with feed.borrow(progress) as array:
                return work(array, feed.on_set, progress)

        return self._workers.start(title, run, done)

    def configure(self, title: str, change: Callable[[CameraArray, Progress], object]) -> Job:
        """Change the array's settings, and keep them in the project."""
        path = self._desk.project.settings_path

        def work(array: CameraArray, _: object, progress: Progress) -> None:
            try:
                change(array, progress)
                save_settings(array.settings, path, overwrite=True)
            finally:
                self._workers.post(self._announce)  # after a refusal, too: the controls show what holds

        return self.use(title, work)
