"""One tile for each camera, arranged as the cameras are mounted. They zoom and pan together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PyQt6.QtCore import QPointF, QRect, Qt, pyqtSignal
from PyQt6.QtGui import QColor, QMouseEvent, QPainter, QPen, QResizeEvent
from PyQt6.QtWidgets import QWidget

from app.gui import theme
from app.gui.widgets.canvas import Canvas, Zoom, draw_tag
from app.models.monitor import arrange_tiles
from common.images import Image

MARGIN = 10


class Tile(Canvas):
    picked = pyqtSignal(str)
    enlarged = pyqtSignal(str)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.note, self.trouble = name, "", ""
        self.is_selected = False
        self.overlay: Callable[[Tile, QPainter], None] | None = None

    def decorate(self, painter: QPainter) -> None:
        seen = self.visible()
        if self.overlay:
            painter.save()
            painter.setClipRect(seen)
            self.overlay(self, painter)
            painter.restore()
        draw_tag(painter, self.name, seen.topLeft() + QPointF(5, 5))
        if self.note:
            draw_tag(painter, self.note, seen.topRight() + QPointF(-5, 5), right=True)
        if self.trouble:
            draw_tag(painter, self.trouble, seen.bottomLeft() + QPointF(5, -24), theme.BAD)
        if self.is_selected or self.trouble:
            painter.setPen(QPen(QColor(theme.ACCENT if self.is_selected else theme.BAD), 2))
            painter.drawRect(seen.adjusted(1, 1, -1, -1))

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        super().mousePressEvent(event)
        if self.zoom.scale is None:
            self.picked.emit(self.name)

    def mouseDoubleClickEvent(self, event: QMouseEvent | None) -> None:
        self.enlarged.emit(self.name)


class CameraTileGrid(QWidget):
    """A double click gives one camera the whole wall, and another brings the rest back."""

    picked = pyqtSignal(str)
    zoomed = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self.tiles: dict[str, Tile] = {}
        self.wanted_width_px: int | None = 640
        """How many pixels across a tile can show; None when zoomed. Workers may read it."""
        self._places: Any = None
        self._alone: str | None = None
        self._aspect = 4 / 3
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.setProperty("role", "backdrop")
        self.setMinimumSize(320, 240)

    def set_cameras(self, names: Sequence[str], places: Any) -> None:
        """`places` is (cameras, 2), right and down, or None."""
        if list(names) != list(self.tiles):
            for tile in self.tiles.values():
                tile.deleteLater()
            self.tiles, self._alone = {name: Tile(name) for name in names}, None
            for tile in self.tiles.values():
                tile.setParent(self)
                tile.picked.connect(self.picked)
                tile.enlarged.connect(self._enlarge)
                tile.zoomed.connect(self._zoom_all)
        self._places = places
        self._arrange()

    def display(self, pictures: Mapping[str, tuple[Image, tuple[int, int]]]) -> None:
        """By camera name: an image, and the height and width that it stands for."""
        for name in pictures.keys() & self.tiles.keys():
            self.tiles[name].display(*pictures[name])
        aspect = max((width / height for _, (height, width) in pictures.values()), default=self._aspect)
        if aspect != self._aspect:
            self._aspect = aspect
            self._arrange()

    def select(self, chosen: str | None) -> None:
        for name, tile in self.tiles.items():
            tile.is_selected = name == chosen
            tile.update()

    def show_actual_pixels(self, on: bool) -> None:
        for tile in self.tiles.values():
            tile.show_actual_pixels(on)

    def _zoom_all(self, zoom: Zoom) -> None:
        for tile in self.tiles.values():
            tile.zoom = zoom
            tile.update()
        self._arrange()
        self.zoomed.emit(zoom)

    def _enlarge(self, name: str) -> None:
        self._alone = None if self._alone else name
        self._arrange()

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        self._arrange()

    def _arrange(self) -> None:
        shown = [tile for name, tile in self.tiles.items() if self._alone in (None, name)]
        if not shown:
            return
        room = self.width() - 2 * MARGIN, self.height() - 2 * MARGIN
        corners, size = arrange_tiles(
            self._places if len(shown) > 1 else None, len(shown), room, self._aspect
        )
        for tile, corner in zip(shown, corners + MARGIN, strict=True):
            tile.setGeometry(QRect(*corner.round().astype(int).tolist(), *size.astype(int).tolist()))
        for tile in self.tiles.values():
            tile.setVisible(tile in shown)
        self.wanted_width_px = None if shown[0].zoom.scale else round(size[0] * self.devicePixelRatioF())
