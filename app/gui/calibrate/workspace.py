"""Lays out the Calibrate workspace, and shows each camera's detections and coverage as they come."""

from typing import Any

import cv2
import numpy as np
from PyQt6.QtCore import QPointF, Qt, QTimer
from PyQt6.QtGui import (
    QColor,
    QHideEvent,
    QImage,
    QKeySequence,
    QPainter,
    QPen,
    QPolygonF,
    QShortcut,
    QShowEvent,
)
from PyQt6.QtWidgets import QStackedWidget, QWidget

from app.gui import theme
from app.gui.calibrate.check import RectifiedCheck
from app.gui.calibrate.panel import CalibratePanel
from app.gui.calibrate.plots import ResidualPlots, RigPlots
from app.gui.calibrate.session import Session
from app.gui.cameras import Cameras
from app.gui.desk import Desk
from app.gui.widgets.controls import (
    Segments,
    create_checkbox,
    create_column,
    create_label,
    create_row,
    create_sidebar,
)
from app.gui.widgets.tiles import Tile
from app.gui.widgets.wall import CameraWall
from app.models.monitor import downsample_image
from app.workflows.poses import DetectionResult, Poses
from common.images import Image
from drivers import FrameSet, VirtualArray, develop_set

PAGES = {
    "cameras": ("Cameras", "Live detections, and where the board has been"),
    "residuals": ("Residuals", "What the solve left unexplained"),
    "rig": ("Rig", "Where the cameras stand"),
    "check": ("Rectified", "The rectified views, under guide lines"),
}
WELL_COVERED = 4
"""Views of a cell at which the heat map is at its greenest."""


class CalibrateWorkspace(QWidget):
    def __init__(self, desk: Desk, cameras: Cameras) -> None:
        super().__init__()
        self._desk, self._cameras = desk, cameras
        self.session = session = Session(desk, cameras)
        self.panel = CalibratePanel(desk, cameras, session)
        tiles = CameraWall(cameras)
        self.wall, self.residuals, self.rig, self.check = (
            tiles.wall,
            ResidualPlots(),
            RigPlots(),
            RectifiedCheck(),
        )
        self._pages = QStackedWidget()
        for page in (tiles, self.residuals, self.rig, self.check):
            self._pages.addWidget(page)
        self.pages = Segments(PAGES, self.show_page)
        self.hint = create_label(role="hint", wrap=True)
        self.hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.hint.setMinimumWidth(40)
        self.heat = create_checkbox(
            "Coverage", lambda _: self.wall.update(), "Green where the board has been", on=True
        )
        toolbar = create_row(self.pages, self.hint, self.heat, margin=6, spacing=12, grow=self.hint)
        self.setLayout(
            create_row(create_column(toolbar, self._pages, spacing=0), create_sidebar(self.panel), spacing=0)
        )

        self.page = "cameras"
        self.sighting: DetectionResult | None = None
        self._poses: Poses | None = None
        self._plotted: dict[str, Any] = {}
        self._solution: Any = None
        self._plot_soon = QTimer(self)
        self._plot_soon.setSingleShot(True)
        self._plot_soon.timeout.connect(self._plot)
        session.sighted.connect(self._show_sighting)
        # Only that page looks for the board.
        self.panel.keep.clicked.connect(lambda: self.show_page("cameras"))
        self.residuals.frame_clicked.connect(lambda frame: session.drop(frame, frame not in session.dropped))
        for signal in (session.changed, cameras.changed, desk.workers.jobs_changed):
            signal.connect(self._refresh)
        for key, control in (("Space", self.panel.collect), ("K", self.panel.keep)):
            QShortcut(QKeySequence(key), self).activated.connect(control.click)
        self._refresh()

    def showEvent(self, event: QShowEvent | None) -> None:
        self.session.resume()
        self.show_page(self.page)

    def hideEvent(self, event: QHideEvent | None) -> None:
        self._cameras.unwatch(self._display)

    def show_page(self, page: str) -> None:
        self.page = page
        self.pages.select(page)
        self._pages.setCurrentIndex(list(PAGES).index(page))
        self.heat.setVisible(page == "cameras")
        if page in ("cameras", "check") and self.isVisible():
            self._cameras.watch(self._look_at, self._display)
        else:
            self._cameras.unwatch(self._display)
        self._refresh()

    def _refresh(self) -> None:
        session, solution = self.session, self.session.solution
        rig = solution.rig if solution else self._desk.rig
        data = {"cameras": True, "residuals": solution, "rig": rig, "check": self._cameras.rig}
        for page, present in data.items():
            self.pages.buttons[page].setEnabled(bool(present))
        is_newly_solved, self._solution = solution not in (None, self._solution), solution
        if is_newly_solved and self.page == "cameras":
            self.show_page("residuals")
        elif self.page != "cameras" and (session.is_collecting or not data[self.page]):
            self.show_page("cameras")
        if self.page == "check" and self._cameras.rig:
            self.check.set_rig(self._cameras.rig)
        self._plot_soon.start(20)
        if self.page != "cameras":
            self.hint.setText("")
        self._poses = None

    def _plot(self) -> None:
        """In its own turn of the event loop: plotting is the slowest thing that the GUI thread does."""
        solution = self.session.solution
        rig = solution.rig if solution else self._desk.rig
        if self._plotted.get(self.page) is not rig:
            self._plotted[self.page] = rig
            if self.page == "residuals" and solution:
                self.residuals.display(solution)
            elif self.page == "rig" and rig:
                self.rig.display(rig, solution)
        self.residuals.mark_dropped(self.session.dropped)

    def _look_at(self, frames: FrameSet) -> tuple[Poses | None, DetectionResult] | dict[str, Image]:
        """On the preview's worker."""
        if self.page == "check" and (rig := self._cameras.rig):
            return self.check.rectify(frames, rig)
        poses, images = self._poses, develop_set(frames)
        if poses is None:
            return None, DetectionResult(images, {}, "", kept=False)
        keep, self.panel.wants_one = self.panel.wants_one, False
        sighting = poses.look(images, keep=keep or (None if self.session.is_collecting else False))
        if keep and not sighting.kept:
            self._desk.workers.post(self._desk.noticed.emit, "No camera sees the board, so nothing was kept.")
        return poses, sighting

    def _display(self, result: tuple[Poses | None, DetectionResult] | dict[str, Image]) -> None:
        if isinstance(result, dict):
            self.check.wall.display(
                {name: (view, (view.shape[0], view.shape[1])) for name, view in result.items()}
            )
            return
        poses, sighting = result
        if poses and poses is self.session.poses and sighting.kept:
            self.session.take_up(poses)
        if not self.session.is_busy:
            self._poses = self.session.live_poses()
            self._show_sighting(sighting)

    def _show_sighting(self, sighting: DetectionResult) -> None:
        self.sighting, session = sighting, self.session
        if session.is_collecting or session.is_busy:
            hint = sighting.hint
        elif isinstance(self._cameras.array, VirtualArray):
            hint = "Press Collect poses: the virtual array holds up its own board."
        else:
            hint = "Print the board, press Collect poses, and show it to the cameras."
        self.hint.setText(hint if self.page == "cameras" else "")
        coverage = session.poses.coverage.cameras if session.poses else {}
        for name, tile in self.wall.tiles.items():
            tile.overlay = self._draw_findings
            tile.note = (
                f"{coverage[name].area:.0%} covered" if session.observations and name in coverage else ""
            )
        width_px = self.wall.wanted_width_px
        self.wall.display(
            {
                name: (_convert_to_uint8(downsample_image(image, width_px)), (image.shape[0], image.shape[1]))
                for name, image in sighting.images.items()
            }
        )

    def _draw_findings(self, tile: Tile, painter: QPainter) -> None:
        poses = self.session.poses
        if poses and self.heat.isChecked() and (coverage := poses.coverage.cameras.get(tile.name)):
            tint = np.empty((*coverage.heat.shape, 4), np.uint8)
            tint[..., :3], tint[..., 3] = (
                (60, 220, 120),
                np.sqrt(np.minimum(coverage.heat / WELL_COVERED, 1)) * 110,
            )
            rows, columns = coverage.heat.shape
            painter.drawImage(
                tile.whole(), QImage(tint.tobytes(), columns, rows, QImage.Format.Format_RGBA8888)
            )
        if self.sighting and (found := self.sighting.detections.get(tile.name)):
            origin = tile.to_widget(0, 0)
            points = found.pixels * tile.scale + (origin.x(), origin.y())
            pen = QPen(QColor(theme.CAMERA if self.sighting.kept else theme.ACCENT), 3.5)
            pen.setCapStyle(Qt.PenCapStyle.RoundCap)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(pen)
            painter.drawPoints(QPolygonF(map(QPointF, *points.T.tolist())))


def _convert_to_uint8(image: Image) -> Image:
    return image if image.dtype == np.uint8 else np.atleast_3d(cv2.convertScaleAbs(image, alpha=1 / 257))
