"""The main window: three workspaces over one project, and the three steps that lead through them."""

from pathlib import Path

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QKeySequence, QShortcut
from PyQt6.QtWidgets import QFrame, QMainWindow, QStackedWidget, QTabBar, QWidget

from app.gui.calibrate.workspace import CalibrateWorkspace
from app.gui.cameras import Cameras, Opener
from app.gui.capture.workspace import CaptureWorkspace
from app.gui.desk import Desk
from app.gui.jobs import log_path
from app.gui.memory import Memory
from app.gui.menus import build_menus
from app.gui.review.workspace import ReviewWorkspace
from app.gui.status import StatusBar
from app.gui.tools import Tools
from app.gui.widgets import dialogs
from app.gui.widgets.banner import Banner, Remedy
from app.gui.widgets.controls import (
    create_button,
    create_column,
    create_container_widget,
    create_label,
    create_row,
    set_role,
)
from app.workflows.project import Project, classify_path
from app.workflows.source import Source
from drivers import open_array


class MainWindow(QMainWindow):
    closed = pyqtSignal()

    def __init__(self, project: Project, source: Source | None = None, opener: Opener = open_array) -> None:
        """It opens on `source` if there is one, and otherwise on the project's live array."""
        super().__init__()
        self.memory, self.desk = Memory(), Desk(project, self)
        desk, self.cameras = self.desk, Cameras(self.desk, opener)
        self.capture = CaptureWorkspace(desk, self.cameras)
        self.calibrate = CalibrateWorkspace(desk, self.cameras)
        self.review = ReviewWorkspace(desk)
        self.tools = Tools(self, desk, self.cameras, self.calibrate.session)
        self.status, self.banner = StatusBar(desk, self.cameras), Banner()

        self.tabs, self._pages = QTabBar(), QStackedWidget()
        self.tabs.setProperty("role", "workspaces")
        self.tabs.setDrawBase(False)
        for title, page in (
            ("Capture", self.capture),
            ("Calibrate", self.calibrate),
            ("Review", self.review),
        ):
            self.tabs.addTab(title)
            self._pages.addWidget(page)
        self.tabs.currentChanged.connect(self._pages.setCurrentIndex)
        self.steps = (
            create_button("1  Calibrate", self._calibrate, tip="Solve the rig from views of a board"),
            create_button("2  Capture", self._capture, tip="Take a still"),
            create_button(
                "3  Reconstruct", self.reconstruct, tip="Make a dense light field of the chosen take"
            ),
        )
        first, second, third = self.steps
        top = QFrame()
        top.setProperty("role", "bar")
        top.setLayout(
            create_row(
                self.tabs,
                None,
                first,
                create_label("→", "dim"),
                second,
                create_label("→", "dim"),
                third,
                create_label(" "),
            )
        )
        self.setCentralWidget(
            create_container_widget(create_column(top, self.banner, self._pages, spacing=0, grow=self._pages))
        )
        self.setStatusBar(self.status)
        for menu in build_menus(self):
            if bar := self.menuBar():
                bar.addMenu(menu)
        self.setAcceptDrops(True)
        self.resize(1366, 768)
        self.memory.restore_layout(self)

        self._connect()
        desk.switch_to(project)
        if source:
            self.review.open(source)

    def _connect(self) -> None:
        desk, takes = self.desk, self.capture.takes
        desk.workers.failed.connect(self.show_error)
        desk.noticed.connect(lambda words: self.banner.say(words, "notice", self._flag_remedy(words)))
        desk.project_changed.connect(self._enter_project)
        takes.opened.connect(self.open_path)
        takes.replayed.connect(self._replay)
        takes.described.connect(lambda path: self.tools.describe(Source(path)))
        self.review.opening.connect(lambda: self.show_workspace(self.review))
        self.review.opening.connect(self.banner.hide)
        signals = (
            desk.workers.jobs_changed,
            self.cameras.changed,
            takes.currentRowChanged,
            self.tabs.currentChanged,
        )
        for signal in signals:
            signal.connect(self._point_the_way)
        QShortcut(QKeySequence("Esc"), self).activated.connect(self._escape)

    def show_workspace(self, workspace: QWidget) -> None:
        self.tabs.setCurrentIndex(self._pages.indexOf(workspace))

    def _calibrate(self) -> None:
        self.show_workspace(self.calibrate)
        self.calibrate.show_page("cameras")
        self.cameras.when_connected(lambda: self.calibrate.session.collect(True))

    def _capture(self) -> None:
        self.show_workspace(self.capture)
        self.cameras.when_connected(self.capture.recorder.take_still)

    def reconstruct(self) -> None:
        """The scene under review if that is on screen, or else the chosen take."""
        if self._pages.currentWidget() is self.review and self.review.review.scene:
            self.review.reconstruct()
        elif take := self.capture.takes.chosen:
            self.review.open(Source(take), reconstruct=True)

    def _point_the_way(self) -> None:
        """Light up the step that comes next. It follows from what exists, so it cannot go stale."""
        take, scene = self.capture.takes.chosen, self.review.review.scene
        is_reviewing = self._pages.currentWidget() is self.review and scene is not None
        is_free = not self.calibrate.session.is_busy and not self.capture.recorder.is_busy
        has_cameras = not self.cameras.problem
        enabled = (
            is_free and has_cameras,
            is_free and has_cameras,
            is_free and (is_reviewing or take is not None),
        )
        if is_reviewing:
            following = 2 if self.review.awaits_reconstruction else None
        elif self.cameras.rig is None:
            following = 0
        else:
            is_seen = (
                scene and scene.source and scene.source.path == take and not self.review.awaits_reconstruction
            )
            following = 1 if take is None or is_seen else 2
        for place, step in enumerate(self.steps):
            step.setEnabled(enabled[place] and (place < 2 or self.review.run.isEnabled()))
            set_role(step, "primary" if place == following else "")

    def _escape(self) -> None:
        """It never ends a recording: a stray key must not cost a take."""
        jobs = self.desk.workers.jobs
        if self.banner.isVisible():
            self.banner.hide()
        elif jobs and jobs[-1] is not self.capture.recorder.job:
            self.status.cancel_job()

    def _replay(self, take: Path) -> None:
        self.capture.require_idle()
        self.cameras.connect_array(str(take))

    def _flag_remedy(self, words: str) -> Remedy | None:
        """The readers' messages name command-line flags, which the reading options stand for."""
        is_reading = self.review.source is not None and self._pages.currentWidget() is self.review
        return ("Reading options…", self.review.ask_how_to_read) if is_reading and " --" in words else None

    def show_error(self, words: str) -> None:
        self.banner.say(words, "error", self._flag_remedy(words) or ("Show the log", self.show_log))

    def show_log(self) -> None:
        dialogs.show_outside(log_path())

    def open_path(self, path: Path) -> None:
        """Whatever it is: a project, a rig, a take or a light field."""
        kind = classify_path(path)
        if kind == "project":
            self._switch_project(path)
        elif kind == "rig":
            self.tools.import_rig(path)
        else:
            self.review.open(Source(path))

    def ask_project(self) -> None:
        if folder := dialogs.ask_folder(
            self, "Choose or make a project's folder", self.desk.project.folder.parent
        ):
            self._switch_project(folder)

    def _switch_project(self, folder: Path) -> None:
        self.capture.require_idle()
        self.desk.switch_to(Project(folder))

    def _enter_project(self) -> None:
        self.setWindowTitle(f"{self.desk.project.folder.name} – Plenorig")
        self.memory.note_project(self.desk.project.folder)
        self.cameras.reconnect()

    def dragEnterEvent(self, event: QDragEnterEvent | None) -> None:
        if event and (data := event.mimeData()) and any(url.isLocalFile() for url in data.urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent | None) -> None:
        """Several files of one directory stand for that directory, as when all its views are dragged."""
        data = event.mimeData() if event else None
        assert data
        paths = [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]
        self.open_path(paths[0].parent if len(paths) > 1 and paths[0].is_file() else paths[0])

    def closeEvent(self, event: QCloseEvent | None) -> None:
        """Vanish at once, then let recordings and saves finish their files."""
        if not self.desk.workers.closed:
            self.memory.save_layout(self)
            self.hide()
            self.cameras.disconnect_array()
            self.desk.workers.close()
            self.closed.emit()
