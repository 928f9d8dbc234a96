"""The grid of views seen from behind the rig: where the cameras are, the aperture, and the viewpoint."""

from typing import Any

import cv2
import numpy as np
from PyQt6.QtCore import QPointF, QRectF, Qt
from PyQt6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from PyQt6.QtWidgets import QWidget

from app.gui import theme
from app.models.drawing import apply_colour_map
from app.models.review import Review
from recon import rendering


class GridView(QWidget):
    """Places (column, row) positions on a widget, right and down as the cameras stand."""

    def __init__(self, review: Review) -> None:
        super().__init__()
        self.review = review
        self._key: Any = None
        review.listeners.append(self._refresh)

    def _refresh(self) -> None:
        look = self.review.look
        key = (
            self.review.scene,
            look.version,
            look.lens,
            look.aperture,
            look.shape,
            look.viewpoint,
            look.overlay,
        )
        if key != self._key:
            self._key = key
            self.update()

    def _geometry(self) -> tuple[Any, Any, float]:
        """The middle position, the direction of each axis, and the widget pixels in a step."""
        first, last = self.review.reach()
        pitch = float(np.min(np.array([self.width(), self.height()]) / (last - first + 1)))
        return (first + last) / 2, np.array(self.review.field.signs), min(pitch, 64.0)

    def to_widget(self, positions: Any) -> list[QPointF]:
        middle, signs, pitch = self._geometry()
        offsets = (np.reshape(positions, (-1, 2)) - middle) * signs * pitch
        points = offsets + np.array([self.width(), self.height()]) / 2
        return [QPointF(x, y) for x, y in points.tolist()]

    def to_position(self, point: QPointF) -> Any:
        middle, signs, pitch = self._geometry()
        offset = point - QRectF(self.rect()).center()
        return middle + np.array([offset.x(), offset.y()]) * signs / pitch

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if self.review.scene:
            with QPainter(self) as painter:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                self.draw(painter, self._geometry()[2])

    def draw(self, painter: QPainter, pitch: float) -> None:
        raise NotImplementedError

    def draw_cameras(self, painter: QPainter, radius: float) -> None:
        assert self.review.scene
        original = self.review.scene.original
        if not original.is_dense or original.synthesised:
            painter.setPen(QPen(QColor(theme.CAMERA), 1.5))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            for point in self.to_widget(original.positions[original.captured]):
                painter.drawEllipse(point, radius, radius)


class ViewpointPad(GridView):
    def __init__(self, review: Review) -> None:
        super().__init__(review)
        self.setFixedSize(98, 98)
        self.setToolTip("Drag to move the viewpoint. Rings are cameras; bright dots are inside the aperture.")

    def draw(self, painter: QPainter, pitch: float) -> None:
        field, look = self.review.field, self.review.look
        radius = 0 if look.lens == "pinhole" else look.radius(field)
        weights = rendering.compute_aperture_weights(
            field, radius, "square" if radius == 0 else look.shape, look.viewpoint
        )
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(theme.BACKDROP))
        painter.drawRoundedRect(QRectF(self.rect()), 4, 4)
        points, levels = self.to_widget(field.positions), np.ceil(4 * weights / weights.max())
        for level in range(5):
            pen = QPen(QColor(226, 229, 234, 50 + 45 * level), max(min(pitch * 0.3, 5), 1.5))
            pen.setCapStyle(Qt.PenCapStyle.RoundCap)
            painter.setPen(pen)
            for index in np.flatnonzero(levels == level):
                painter.drawPoint(points[index])
        self.draw_cameras(painter, max(min(pitch * 0.38, 6), 2.5))
        painter.setPen(QPen(QColor(theme.BACKDROP), 1))
        painter.setBrush(QColor(theme.ACCENT))
        painter.drawEllipse(self.to_widget(look.viewpoint)[0], 4.5, 4.5)

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        self.review.adjust(dragging=True)
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        assert event
        self.review.move_viewpoint(*self.to_position(event.position()))

    def mouseReleaseEvent(self, event: QMouseEvent | None) -> None:
        self.review.adjust(dragging=False)


class ScoreGrid(GridView):
    """Each scored view's PSNR at its place. A click shows that view's error map."""

    def __init__(self, review: Review) -> None:
        super().__init__(review)
        self.setCursor(Qt.CursorShape.PointingHandCursor)

    def draw(self, painter: QPainter, pitch: float) -> None:
        assert self.review.scene
        look = self.review.look
        scores = self.review.scene.scores.get(look.version)
        if scores is None:
            return
        decibels = np.array([[view.psnr_db for view in scores.views]])
        span = scores.mean_db - 6, scores.mean_db + 6
        colours = apply_colour_map(decibels, span, cv2.COLORMAP_VIRIDIS)[0].tolist()
        points = self.to_widget([view.position for view in scores.views])
        for view, point, colour in zip(scores.views, points, colours, strict=True):
            cell = QRectF(0, 0, pitch - 2, pitch - 2)
            cell.moveCenter(point)
            shown = look.overlay == "error" and view is scores.nearest(look.viewpoint)
            painter.setPen(QPen(QColor(theme.TEXT), 2) if shown else QPen(Qt.PenStyle.NoPen))
            painter.setBrush(QColor(*colour))
            painter.drawRoundedRect(cell, 3, 3)
            if pitch >= 22:
                painter.setPen(QColor(theme.BACKDROP if colour[1] > 140 else theme.TEXT))
                painter.drawText(cell, Qt.AlignmentFlag.AlignCenter, f"{view.psnr_db:.{int(pitch > 36)}f}")

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        assert event
        scene = self.review.scene
        if scene and (scores := scene.scores.get(self.review.look.version)):
            view = scores.nearest(self.to_position(event.position()))
            self.review.adjust(viewpoint=view.position, overlay="error")
