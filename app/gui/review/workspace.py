"""Lays out the Review workspace: analysis on the left, the image in the middle, controls on the right."""

from collections.abc import Callable
from dataclasses import replace

from PyQt6.QtCore import Qt, pyqtSignal
from PyQt6.QtGui import QHideEvent, QKeySequence, QShortcut
from PyQt6.QtWidgets import QSpinBox, QSplitter, QStackedWidget, QTabWidget

from app.gui.desk import Desk
from app.gui.review.analysis import QualityPanel, SpectrumPanel
from app.gui.review.exports import ExportMenu
from app.gui.review.options import ask_how_to_compute, ask_how_to_read
from app.gui.review.panel import LENSES, ViewStatePanel
from app.gui.review.tasks import Tasks
from app.gui.review.viewer import Viewer
from app.gui.widgets import dialogs
from app.gui.widgets.controls import (
    Choice,
    EmptyState,
    Slider,
    create_button,
    create_column,
    create_container_widget,
    create_label,
    create_row,
    create_sidebar,
)
from app.models.review import Review
from app.models.scene import CAPTURED, Scene
from app.workflows.source import Source
from recon import METHODS
from recon.field import Grid
from recon.files.grids import find_enclosing_grid

MAX_CELLS = 999


class ReviewWorkspace(QStackedWidget):
    opening = pyqtSignal()

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk = desk
        self.review = review = Review()
        self.tasks = Tasks(desk, review)
        self.source: Source | None = None
        """The last one asked for, even if it would not open."""
        self.viewer, self.panel = Viewer(review, desk), ViewStatePanel(review)
        self.exports = ExportMenu(desk, review, self)
        self.spectrum = SpectrumPanel(review, desk.workers)
        self.quality = QualityPanel(
            review, self.tasks.estimate_quality, self._ask_truth, self.tasks.hold_out, self.tasks.render_truth
        )
        self.analysis = QTabWidget()
        self.analysis.addTab(self.spectrum, "Spectrum")
        self.analysis.addTab(self.quality, "Quality")
        self.timeline = Slider("Frame", lambda place: str(self._frame_at(place)))
        self.timeline.moved.connect(self._scrub)
        self.timeline.held.connect(lambda held: None if held else self._scrub(self.timeline.track.value()))
        self._timeline_bar = create_container_widget(create_row(self.timeline, margin=10))

        self.name = create_label()
        self.method = Choice({method: method for method in METHODS}, self._choose_method)
        self.method.setMinimumContentsLength(13)
        for index, spec in enumerate(METHODS.values()):
            self.method.setItemData(index, spec.description, Qt.ItemDataRole.ToolTipRole)
        self.rows, self.columns = QSpinBox(), QSpinBox()
        for box, axis in ((self.rows, "Rows"), (self.columns, "Columns")):
            box.setRange(1, MAX_CELLS)
            box.setFixedWidth(58)
            box.setToolTip(f"{axis} of the dense grid")
        self.run = create_button(
            "Run", self.reconstruct, tip="Reconstruct, and save the result in the project (Ctrl+R)"
        )
        grid = create_label("Grid", "dim"), self.rows, create_label("×", "dim"), self.columns
        self.options = create_button("Options…", lambda: ask_how_to_compute(self, desk), "quiet")
        toolbar = create_row(self.name, *grid, self.method, self.run, self.options, margin=6, grow=self.name)
        self.name.setIndent(8)
        self.name.setMinimumWidth(40)

        self.splitter = QSplitter()
        self.splitter.setObjectName("review")
        self.splitter.setHandleWidth(1)
        self.splitter.addWidget(self.analysis)
        self.splitter.addWidget(
            create_container_widget(create_column(toolbar, self.viewer, self._timeline_bar, spacing=0))
        )
        self.splitter.setCollapsible(1, False)
        self.splitter.setStretchFactor(0, 1)
        self.splitter.setStretchFactor(1, 3)
        self.splitter.setSizes([300, 770])
        self.empty = EmptyState(
            "Nothing to review yet",
            "Capture a take and press Reconstruct, or drop a light field on this window.",
            create_button("Open a folder…", self.ask_folder, "primary"),
            create_button("Open a file…", self.ask_file),
        )
        self.addWidget(self.empty)
        self.addWidget(
            create_container_widget(create_row(self.splitter, create_sidebar(self.panel), spacing=0))
        )
        self._shown: Scene | None = None
        review.listeners.append(self._refresh)
        desk.workers.jobs_changed.connect(self._refresh_run)
        desk.project_changed.connect(lambda: self.method.select(desk.recipe.method))
        self.method.select(desk.recipe.method)
        self._add_shortcuts()

    def _add_shortcuts(self) -> None:
        review, viewer = self.review, self.viewer
        keys: dict[str, Callable[[], object]] = {
            "Space": self.panel.play.click,
            "Home": self.panel.recentre,
            "[": lambda: review.step_focus(-0.02),
            "]": lambda: review.step_focus(0.02),
            "A": lambda: review.step_viewpoint(-1, 0),
            "D": lambda: review.step_viewpoint(1, 0),
            "W": lambda: review.step_viewpoint(0, -1),
            "S": lambda: review.step_viewpoint(0, 1),
            "Z": lambda: viewer.show_actual_pixels(viewer.zoom.scale is None),
            ",": lambda: self.timeline.track.setValue(self.timeline.track.value() - 1),
            ".": lambda: self.timeline.track.setValue(self.timeline.track.value() + 1),
        }
        keys |= {str(number): self.panel.lens.buttons[lens].click for number, lens in enumerate(LENSES, 1)}
        for key, action in keys.items():
            QShortcut(QKeySequence(key), viewer).activated.connect(lambda action=action: action())

    @property
    def is_idle(self) -> bool:
        """Whether everything on screen is up to date."""
        return self.viewer.is_idle and self.spectrum.worker.is_idle and self.tasks.frames.is_idle

    def open(self, source: Source, *, reconstruct: bool = False) -> None:
        self.source = source
        self.opening.emit()
        self.tasks.open(source, reconstruct=reconstruct)

    def toggle_analysis(self) -> None:
        self.splitter.setSizes([0, 1] if self.splitter.sizes()[0] else [300, self.splitter.width() - 300])

    def ask_folder(self) -> None:
        if path := dialogs.ask_folder(
            self, "Open a light field, a take or other footage", self._desk.project.folder
        ):
            self.open(Source(path))

    def ask_file(self) -> None:
        if path := dialogs.ask_file(self, "Open a light field", self._desk.project.folder):
            self.open(Source(path))

    def ask_how_to_read(self) -> None:
        if self.source:
            ask_how_to_read(self, self.source, self.open)

    def _ask_truth(self) -> None:
        if path := dialogs.ask_folder(self, "The folder of true views", self._desk.project.folder):
            self.tasks.open_truth(path)

    def _choose_method(self, method: str) -> None:
        self._desk.recipe = replace(self._desk.recipe, method=method)
        self._desk.project.choose(method=method)

    @property
    def grid(self) -> Grid:
        """The one that the toolbar asks for."""
        return self.rows.value(), self.columns.value()

    def reconstruct(self) -> None:
        if self.run.isEnabled():
            self.tasks.reconstruct(self.grid)

    def _frame_at(self, place: float) -> int:
        assert self.review.scene
        return self.review.scene.frames[round(place)]

    def _scrub(self, place: float) -> None:
        if self.review.scene and len(self.review.scene.frames) > 1:
            self.tasks.show_frame(self._frame_at(place), settled=not self.timeline.track.isSliderDown())

    def hideEvent(self, event: QHideEvent | None) -> None:
        if self.panel.play.isChecked():
            self.panel.set_playing(False)

    def _refresh(self) -> None:
        scene, before = self.review.scene, self._shown
        if scene is None or scene is before:
            return
        self._shown = scene
        self.setCurrentIndex(1)
        self.name.setText("{}   {}×{} px".format(scene.name, *scene.original.size[::-1]))
        if before is None or before.original.positions is not scene.original.positions:
            rows, columns = scene.original.grid or find_enclosing_grid(scene.original.positions)
            self.rows.setValue(rows)
            self.columns.setValue(columns)
        self._timeline_bar.setVisible(len(scene.frames) > 1)
        if len(scene.frames) > 1 and self.tasks.frames.is_idle and not self.timeline.track.isSliderDown():
            last = len(scene.frames) - 1
            self.timeline.set_steps(last)
            self.timeline.display(
                scene.frames.index(scene.frame) if scene.frame in scene.frames else 0, (0, last)
            )
        self._refresh_run()

    def _refresh_run(self) -> None:
        self.run.setEnabled(not self._desk.workers.is_running(self.tasks.reconstruction))

    @property
    def awaits_reconstruction(self) -> bool:
        scene = self.review.scene
        return bool(scene and scene.best == CAPTURED and not scene.original.is_dense)
