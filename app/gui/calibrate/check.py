"""The rectified views, live, under guide lines that show whether the rig lines them up."""

import numpy as np
from PyQt6.QtCore import QEvent, QLineF, QObject, QPointF, Qt
from PyQt6.QtGui import QColor, QMouseEvent, QPainter, QPen
from PyQt6.QtWidgets import QWidget

from app.gui import theme
from app.gui.widgets.controls import create_column, create_label, create_row
from app.gui.widgets.tiles import CameraTileGrid, Tile
from calibration import Rectifier, Rig
from common.images import Image
from drivers import FrameSet, develop_set

GUIDES = 6
"""Cells along the image's width."""


class RectifiedCheck(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.wall, self._advice = CameraTileGrid(), create_label(role="dim", wrap=True)
        self.setLayout(
            create_column(self.wall, create_row(self._advice, margin=10), spacing=0, grow=self.wall)
        )
        self.pointed: tuple[str, tuple[float, float]] | None = None
        """The camera and pixel under the pointer."""
        self._rig: Rig | None = None
        self._rectifier: Rectifier | None = None

    def set_rig(self, rig: Rig) -> None:
        if rig is self._rig:
            return
        self._rig, self.pointed = rig, None
        self.wall.set_cameras(rig.names, rig.positions_mm[:, :2])
        for tile in self.wall.tiles.values():
            tile.overlay = self._draw_guides
            tile.setMouseTracking(True)
            tile.installEventFilter(self)
        metres = rig.viewport.convergence_mm / 1000
        where = f"{metres:.2f} m away" if np.isfinite(metres) else "far away"
        where = where if rig.has_metric_scale else "at the calibration scene's median depth"
        self._advice.setText(
            f"Things {where} meet the grid alike in every view. "
            "Point at any detail: in the other views it must lie on the orange line."
        )

    def rectify(self, frames: FrameSet, rig: Rig) -> dict[str, Image]:
        """On the preview's worker."""
        if self._rectifier is None or self._rectifier.rig is not rig:
            self._rectifier = Rectifier(rig, fast=True)
        images = develop_set(frames, bits=8, fast=True)
        return {name: self._rectifier.rectify(name, image) for name, image in images.items()}

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if isinstance(watched, Tile) and isinstance(event, QMouseEvent):
            self.pointed = watched.name, watched.to_picture(event.position())
            self.wall.update()
        return False

    def _draw_guides(self, tile: Tile, painter: QPainter) -> None:
        whole = tile.whole()
        pitch = whole.width() / GUIDES
        painter.setPen(QColor(255, 255, 255, 110))
        for offset in np.arange(pitch / 2, max(whole.width(), whole.height()), pitch).tolist():
            painter.drawLine(
                QLineF(whole.left() + offset, whole.top(), whole.left() + offset, whole.bottom())
            )
            painter.drawLine(QLineF(whole.left(), whole.top() + offset, whole.right(), whole.top() + offset))
        if self.pointed and self._rig:
            name, pixel = self.pointed
            at = tile.to_widget(*pixel)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(QColor(theme.CAMERA), 1.5))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            if name == tile.name:
                painter.drawEllipse(at, 6, 6)
            else:
                # Parallax moves a point only along the line between two cameras.
                baseline = (
                    self._rig.get_camera(tile.name).position_mm - self._rig.get_camera(name).position_mm
                )[:2]
                reach = QPointF(*baseline / np.linalg.norm(baseline) * 2 * whole.width())
                painter.drawLine(at - reach, at + reach)
