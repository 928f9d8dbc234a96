"""An image that zooms with the wheel and pans with a drag. Subclasses draw on top of it."""

from dataclasses import dataclass

import numpy as np
from PyQt6.QtCore import QPointF, QRectF, QSizeF, Qt, pyqtSignal
from PyQt6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QWheelEvent
from PyQt6.QtWidgets import QSizePolicy, QWidget

from app.gui import theme
from common.images import Image

MAX_ZOOM = 16.0


def convert_to_qimage(picture: Image) -> QImage:
    """A copy of an 8-bit grey or RGB image, in the format that Qt draws fastest."""
    picture = np.ascontiguousarray(picture)
    height, width, channels = picture.shape
    layout = QImage.Format.Format_RGB888 if channels == 3 else QImage.Format.Format_Grayscale8
    borrowed = QImage(picture.data, width, height, width * channels, layout)  # type: ignore[call-overload]
    return QImage(borrowed.convertToFormat(QImage.Format.Format_RGB32))


def draw_tag(
    painter: QPainter, text: str, corner: QPointF, colour: str = theme.TEXT, *, right: bool = False
) -> QRectF:
    """Text on a dark plate whose top left (or top right) is `corner`, legible over any image."""
    metrics = painter.fontMetrics()
    size = QSizeF(metrics.horizontalAdvance(text) + 12, metrics.height() + 4)
    plate = QRectF(corner - QPointF(size.width() if right else 0, 0), size)
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(12, 13, 16, 195))
    painter.drawRoundedRect(plate, 3, 3)
    painter.setPen(QColor(colour))
    painter.drawText(plate, Qt.AlignmentFlag.AlignCenter, text)
    painter.restore()
    return plate


@dataclass(frozen=True)
class Zoom:
    scale: float | None = None
    """Widget pixels per image pixel; None fits the whole image."""
    centre: tuple[float, float] = (0.5, 0.5)
    """The point in the middle of the widget, as shares of the image's width and height."""


class Canvas(QWidget):
    zoomed = pyqtSignal(object)
    pan_buttons = Qt.MouseButton.LeftButton | Qt.MouseButton.MiddleButton | Qt.MouseButton.RightButton

    def __init__(self) -> None:
        super().__init__()
        self.image: QImage | None = None
        self.extent = QSizeF(4, 3)
        """The image's true size. `image` may be a smaller stand-in."""
        self.zoom = Zoom()
        self._pan_from: QPointF | None = None
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    def display(self, picture: Image, size: tuple[int, int] | None = None) -> None:
        """Show an 8-bit image that stands for one of `size` (height, width)."""
        height, width = size or picture.shape[:2]
        is_in_place = self.image is not None and self.extent == QSizeF(width, height)
        self.image, self.extent = convert_to_qimage(picture), QSizeF(width, height)
        self.update(self.visible().toAlignedRect() if is_in_place else self.rect())

    def area(self) -> QRectF:
        """Where the image may be drawn."""
        return QRectF(self.rect())

    def _fitting_scale(self) -> float:
        area = self.area()
        return max(min(area.width() / self.extent.width(), area.height() / self.extent.height()), 1e-3)

    @property
    def scale(self) -> float:
        return self.zoom.scale or self._fitting_scale()

    def whole(self) -> QRectF:
        """Where the whole image lies, which is beyond `area` when zoomed in."""
        area, size = self.area(), self.extent * self.scale

        def start(middle: float, room: float, length: float, centre: float) -> float:
            slack = max(length - room, 0) / 2
            return round(middle - length / 2 + float(np.clip((0.5 - centre) * length, -slack, slack)))

        left = start(area.center().x(), area.width(), size.width(), self.zoom.centre[0])
        top = start(area.center().y(), area.height(), size.height(), self.zoom.centre[1])
        return QRectF(left, top, round(size.width()), round(size.height()))

    def visible(self) -> QRectF:
        return self.whole().intersected(self.area())

    def to_widget(self, x: float, y: float) -> QPointF:
        """Pixel centres are at whole numbers."""
        return self.whole().topLeft() + QPointF(x + 0.5, y + 0.5) * self.scale

    def to_picture(self, point: QPointF) -> tuple[float, float]:
        inside = (point - self.whole().topLeft()) / self.scale
        return inside.x() - 0.5, inside.y() - 0.5

    def set_zoom(self, zoom: Zoom) -> None:
        if zoom != self.zoom:
            self.zoom = zoom
            self.update()
            self.zoomed.emit(zoom)

    def show_actual_pixels(self, on: bool) -> None:
        self.set_zoom(Zoom(1 / self.devicePixelRatioF(), self.zoom.centre) if on else Zoom())

    def _pin(self, pixel: tuple[float, float], point: QPointF, scale: float) -> None:
        """Zoom so that a pixel of the image lies under a point of the widget."""
        middle = QPointF(pixel[0] + 0.5, pixel[1] + 0.5) + (self.area().center() - point) / scale
        self.set_zoom(Zoom(scale, (middle.x() / self.extent.width(), middle.y() / self.extent.height())))

    def wheelEvent(self, event: QWheelEvent | None) -> None:
        assert event
        scale = min(self.scale * 1.25 ** (event.angleDelta().y() / 120), MAX_ZOOM)
        if scale <= self._fitting_scale():
            self.set_zoom(Zoom())
        else:
            self._pin(self.to_picture(event.position()), event.position(), scale)

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        assert event
        self._pan_from = event.position() if event.button() & self.pan_buttons else None

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        assert event
        if self._pan_from is not None and self.zoom.scale:
            self._pin(self.to_picture(self._pan_from), event.position(), self.zoom.scale)
            self._pan_from = event.position()

    def mouseReleaseEvent(self, event: QMouseEvent | None) -> None:
        self._pan_from = None

    def paintEvent(self, event: QPaintEvent | None) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.BACKDROP))
            if self.image is not None:
                self.draw_picture(painter, self.image, self.visible())
                self.decorate(painter)

    def draw_picture(self, painter: QPainter, image: QImage, clip: QRectF) -> None:
        painter.save()
        painter.setClipRect(clip)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, (self.zoom.scale or 0) < 3)
        painter.drawImage(self.whole(), image)
        painter.restore()

    def decorate(self, painter: QPainter) -> None:
        """Draw whatever goes over and around the image."""
