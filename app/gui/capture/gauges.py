"""The histogram, and the table of each camera's sync health."""

from collections.abc import Mapping

import numpy as np
from PyQt6.QtCore import QPointF, QRectF, Qt
from PyQt6.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from PyQt6.QtWidgets import QWidget

from app.gui import theme
from app.gui.widgets.table import Table
from app.models.monitor import Levels
from drivers import CameraHealth


class Histogram(QWidget):
    """Raw values, one curve for each camera, so that a camera that differs stands out."""

    def __init__(self) -> None:
        super().__init__()
        self.levels: Mapping[str, Levels] = {}
        self.setFixedHeight(64)
        self.setToolTip("Raw sensor values, from black to full scale, for each camera")

    def display(self, levels: Mapping[str, Levels]) -> None:
        self.levels = levels
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        box = QRectF(self.rect())
        with QPainter(self) as painter:
            painter.fillRect(box, QColor(theme.BACKDROP))
            if not self.levels:
                return
            heights = np.sqrt([each.histogram for each in self.levels.values()])
            xs = np.linspace(1, box.width() - 1, heights.shape[1]).tolist()
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(QColor(226, 229, 234, 90 + 160 // len(heights)), 1))
            for ys in (box.height() - 1 - heights / heights.max() * (box.height() - 6)).tolist():
                painter.drawPolyline(QPolygonF(map(QPointF, xs, ys)))
            clipped = max(each.clipped for each in self.levels.values())
            painter.setPen(QColor(theme.BAD if clipped > 0.01 else theme.DIM))
            corner = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignTop
            painter.drawText(box.adjusted(0, 3, -6, 0), corner, f"{clipped:.1%} clipped")


class HealthTable(Table):
    def __init__(self) -> None:
        super().__init__("Camera", "Rate", "Skew", "Lost")

    def display(self, health: Mapping[str, CameraHealth]) -> None:
        self.fill(
            [
                (
                    name,
                    f"{each.rate_hz:.1f}/s" if each.state == "ok" else each.state,
                    f"{each.skew_us:.0f} µs",
                    each.missing,
                )
                for name, each in health.items()
            ],
            [each.trouble() for each in health.values()],
        )
