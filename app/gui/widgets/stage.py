"""A light field's image with its two EPIs, tied together by a crosshair."""

from typing import Literal

import numpy as np
from PyQt6.QtCore import QLineF, QPointF, QRectF, Qt, pyqtSignal
from PyQt6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPen

from app.gui import theme
from app.gui.widgets.canvas import Canvas, convert_to_qimage, draw_tag
from app.models.drawing import Epi, Frame

MARGIN, GAP, MARK, REACH = 12, 6, 8, 7
"""Widget pixels: around the stage, beside the image, for the cameras' marks, and to grab a line."""

Grip = Literal["row", "column", "crosshair", "wipe", "scene"]
CURSORS: dict[Grip | None, Qt.CursorShape] = {
    "row": Qt.CursorShape.SizeVerCursor,
    "column": Qt.CursorShape.SizeHorCursor,
    "crosshair": Qt.CursorShape.SizeAllCursor,
    "wipe": Qt.CursorShape.SplitHCursor,
    "scene": Qt.CursorShape.CrossCursor,
    None: Qt.CursorShape.ArrowCursor,
}


class Stage(Canvas):
    """Click to focus, drag the scene to look around it, and drag a line (or hover with Shift) to slice."""

    clicked = pyqtSignal(float, float)
    crosshair_moved = pyqtSignal(float, float)
    pulled = pyqtSignal(float, float)
    """The scene was dragged this far, as a share of the image's shorter side."""
    held = pyqtSignal(bool)
    pan_buttons = Qt.MouseButton.MiddleButton | Qt.MouseButton.RightButton

    def __init__(self) -> None:
        super().__init__()
        self.frame: Frame | None = None
        self.epis: tuple[Epi | None, Epi | None] = (None, None)
        """Horizontal, then vertical. A rail has only one."""
        self.crosshair = (0.0, 0.0)
        self.wipe = 0.35
        self._other: QImage | None = None
        self._epi_images: list[QImage | None] = [None, None]
        self._grip: Grip | None = None
        self._last, self._has_moved = QPointF(), False
        self.setMouseTracking(True)
        self.setMinimumSize(360, 280)

    def show_frame(self, frame: Frame) -> None:
        if self.frame is None or (self.frame.other is None) != (frame.other is None):
            self.update()  # The wipe's handle can overhang the image.
        self.frame = frame
        self._other = None if frame.other is None else convert_to_qimage(frame.other)
        self.display(frame.picture, frame.size)

    def show_epis(self, epis: tuple[Epi | None, Epi | None]) -> None:
        self.epis = epis
        self._epi_images = [convert_to_qimage(epi.picture) if epi else None for epi in epis]
        self.update()

    def place_crosshair(self, crosshair: tuple[float, float]) -> None:
        if crosshair != self.crosshair:
            self.crosshair = crosshair
            self.update()

    def _thickness(self) -> int:
        return int(np.clip(min(self.width(), self.height()) * 0.125, 42, 126))

    def area(self) -> QRectF:
        below, beside = (self._thickness() + GAP if epi else 0 for epi in self.epis)
        return QRectF(self.rect()).adjusted(MARGIN + MARK, MARGIN + MARK, -MARGIN - beside, -MARGIN - below)

    def strip(self, vertical: bool) -> QRectF:
        """Where an EPI is drawn; empty if there is none."""
        seen, thickness = self.visible(), self._thickness() if self.epis[vertical] else 0
        if vertical:
            return QRectF(seen.right() + GAP, seen.top(), thickness, seen.height())
        return QRectF(seen.left(), seen.bottom() + GAP, seen.width(), thickness)

    def wipe_x(self) -> float:
        return self.visible().left() + self.wipe * self.visible().width()

    def decorate(self, painter: QPainter) -> None:
        if self.frame is None:
            return
        seen = self.visible()
        if self._other is not None:
            self._draw_wipe(painter, self._other, seen)
        for vertical in (False, True):
            self._draw_epi(painter, vertical)
        self._draw_crosshair(painter, seen)
        draw_tag(painter, self.frame.caption, seen.topRight() + QPointF(-8, 8), right=True)
        if self._other is not None:
            draw_tag(painter, self.frame.other_caption, seen.topLeft() + QPointF(8, 8))
        if legend := self.frame.legend:
            low = draw_tag(painter, legend.low, seen.bottomLeft() + QPointF(8, -28))
            bar = QRectF(low.right() + 4, low.top() + 4, 110, low.height() - 8)
            painter.drawImage(bar, convert_to_qimage(legend.colours))
            draw_tag(painter, legend.high, QPointF(bar.right() + 4, low.top()))

    def _draw_wipe(self, painter: QPainter, other: QImage, seen: QRectF) -> None:
        x = round(self.wipe_x())
        self.draw_picture(painter, other, QRectF(seen.topLeft(), QPointF(x, seen.bottom())))
        painter.fillRect(QRectF(x - 1, seen.top(), 2, seen.height()), QColor(theme.TEXT))
        handle = QPointF(x - painter.fontMetrics().horizontalAdvance("◂ ▸") / 2 - 6, seen.bottom() - 60)
        draw_tag(painter, "◂ ▸", handle)

    def _draw_epi(self, painter: QPainter, vertical: bool) -> None:
        epi, image = self.epis[vertical], self._epi_images[vertical]
        if epi is None or image is None:
            return
        strip, whole = self.strip(vertical), self.whole()
        painter.save()
        painter.setClipRect(strip)
        if vertical:
            painter.drawImage(QRectF(strip.left(), whole.top(), strip.width(), whole.height()), image)
        else:
            painter.drawImage(QRectF(whole.left(), strip.top(), whole.width(), strip.height()), image)
        painter.restore()
        pitch = self._thickness() / len(epi.captured)
        inset = min(1.0, pitch / 4)
        for line in np.flatnonzero(epi.captured):
            start, length = line * pitch + inset, pitch - 2 * inset
            if vertical:
                mark = QRectF(strip.left() + start, strip.top() - MARK + 1, length, 4)
            else:
                mark = QRectF(strip.left() - MARK + 1, strip.top() + start, 4, length)
            painter.fillRect(mark, QColor(theme.CAMERA))

    def _draw_crosshair(self, painter: QPainter, seen: QRectF) -> None:
        at = self.to_widget(*self.crosshair)
        x, y = round(at.x()), round(at.y())
        lines = []
        if self.epis[0] and seen.top() <= y <= seen.bottom():
            lines.append(QLineF(seen.left(), y, max(seen.right(), self.strip(True).right() - GAP) - 1, y))
        if self.epis[1] and seen.left() <= x <= seen.right():
            lines.append(QLineF(x, seen.top(), x, max(seen.bottom(), self.strip(False).bottom() - GAP) - 1))
        for colour, width in ((QColor(0, 0, 0, 70), 3), (QColor(theme.ACCENT), 1)):
            painter.setPen(QPen(colour, width))
            for line in lines:
                painter.drawLine(line)

    def _grip_at(self, point: QPointF) -> Grip | None:
        if self.strip(False).contains(point):
            return "column"
        if self.strip(True).contains(point):
            return "row"
        if self.image is None or not self.visible().contains(point):
            return None
        if self._other is not None and abs(point.x() - self.wipe_x()) <= 2 * REACH:
            return "wipe"
        offset = point - self.to_widget(*self.crosshair)
        on_row = bool(self.epis[0]) and abs(offset.y()) <= REACH
        on_column = bool(self.epis[1]) and abs(offset.x()) <= REACH
        if on_row:
            return "crosshair" if on_column else "row"
        return "column" if on_column else "scene"

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        assert event
        super().mousePressEvent(event)
        if event.button() == Qt.MouseButton.LeftButton:
            self._grip, self._last, self._has_moved = self._grip_at(event.position()), event.position(), False

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        assert event
        super().mouseMoveEvent(event)
        point = event.position()
        if self._grip is None:
            self.setCursor(CURSORS[self._grip_at(point)])
            if event.modifiers() & Qt.KeyboardModifier.ShiftModifier and self.visible().contains(point):
                self._drag("crosshair", point)
        elif self._has_moved or (point - self._last).manhattanLength() > 3:
            if not self._has_moved:
                self._has_moved = True
                self.held.emit(True)
            self._drag(self._grip, point)
            self._last = point

    def _drag(self, grip: Grip, point: QPointF) -> None:
        seen = self.visible()
        if grip == "scene":
            pull = (point - self._last) / min(seen.width(), seen.height())
            self.pulled.emit(pull.x(), pull.y())
        elif grip == "wipe":
            self.wipe = float(np.clip((point.x() - seen.left()) / seen.width(), 0, 1))
            self.update()
        else:
            x, y = self.to_picture(point)
            self.crosshair_moved.emit(
                self.crosshair[0] if grip == "row" else x, self.crosshair[1] if grip == "column" else y
            )

    def mouseReleaseEvent(self, event: QMouseEvent | None) -> None:
        assert event
        super().mouseReleaseEvent(event)
        if event.button() != Qt.MouseButton.LeftButton or self._grip is None:
            return
        grip, self._grip = self._grip, None
        if self._has_moved:
            self.held.emit(False)
        elif self.visible().contains(event.position()):
            self.clicked.emit(*self.to_picture(event.position()))
        else:
            self._drag(grip, event.position())
