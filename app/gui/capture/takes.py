"""The project's takes, newest first, each with a thumbnail."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from PyQt6.QtCore import QPoint, QSize, Qt, pyqtSignal
from PyQt6.QtGui import QColor, QIcon, QPainter, QPaintEvent, QPixmap
from PyQt6.QtWidgets import QListView, QListWidget, QListWidgetItem, QMenu

from app.gui import theme
from app.gui.desk import Desk
from app.gui.jobs import LatestTaskRunner
from app.gui.widgets.canvas import convert_to_qimage
from app.gui.widgets.dialogs import show_outside
from app.models.monitor import downsample_image
from app.workflows.project import Project
from common.errors import PlenorigError
from common.images import Image
from drivers import develop, open_take

THUMBNAIL = QSize(80, 60)


@dataclass(frozen=True, eq=False)
class Card:
    path: Path
    length: str
    troubles: list[str]
    thumbnail: Image | None = None

    @classmethod
    def of(cls, path: Path) -> "Card":
        try:
            take = open_take(path)
            frames = list(take.read().frames.values())
        except PlenorigError as error:
            return cls(path, "unreadable", [str(error)])
        thumbnail = downsample_image(
            develop(frames[len(frames) // 2], bits=8, fast=True), 2 * THUMBNAIL.width()
        )
        length = "1 set" if len(take) == 1 else f"{len(take)} sets, {take.duration_s:.1f} s"
        return cls(
            path, f"{length}\n{datetime.fromisoformat(take.created):%d %b, %H:%M}", take.losses(), thumbnail
        )


class TakeList(QListWidget):
    opened = pyqtSignal(Path)
    replayed = pyqtSignal(Path)
    described = pyqtSignal(Path)

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk, self.reader = desk, LatestTaskRunner(desk.workers, "takes")
        self.cards: list[Card] = []
        self.setFlow(QListView.Flow.LeftToRight)
        self.setIconSize(THUMBNAIL)
        self.setSpacing(6)
        self.setFixedHeight(THUMBNAIL.height() + 28)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.customContextMenuRequested.connect(self._offer_menu)
        self.itemDoubleClicked.connect(lambda item: self.opened.emit(self.cards[self.row(item)].path))
        desk.takes_changed.connect(self._refresh)

    @property
    def chosen(self) -> Path | None:
        return self.cards[max(self.currentRow(), 0)].path if self.cards else None

    def _refresh(self) -> None:
        self.reader.ask(
            partial(self._read, self._desk.project, {c.path: c for c in self.cards}), self._display
        )

    def _read(self, project: Project, known: dict[Path, Card]) -> list[Card]:
        paths = (path for path in reversed(project.takes()) if not self._desk.workers.closed)
        return [known.get(path) or Card.of(path) for path in paths]

    def _display(self, cards: list[Card]) -> None:
        self.clear()
        self.cards = cards
        for card in cards:
            item = QListWidgetItem(f"{card.path.name}\n{card.length}")
            item.setToolTip("\n".join(card.troubles) or "Double-click to review")
            item.setForeground(QColor(theme.CAMERA if card.troubles else theme.TEXT))
            if card.thumbnail is not None:
                icon, pixmap = QIcon(), QPixmap.fromImage(convert_to_qimage(card.thumbnail))
                for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):  # or selecting would tint it
                    icon.addPixmap(pixmap, mode)
                item.setIcon(icon)
            self.addItem(item)
        self.setCurrentRow(0)

    def _offer_menu(self, point: QPoint) -> None:
        if item := self.itemAt(point):
            path, menu = self.cards[self.row(item)].path, QMenu(self)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.addAction("Review", lambda: self.opened.emit(path))
            menu.addAction("Replay as an array", lambda: self.replayed.emit(path))
            menu.addAction("Details", lambda: self.described.emit(path))
            menu.addAction("Show the folder", lambda: show_outside(path))
            menu.popup(self.mapToGlobal(point))

    def paintEvent(self, event: QPaintEvent | None) -> None:
        super().paintEvent(event)
        if not self.cards:
            with QPainter(self.viewport()) as painter:
                painter.setPen(QColor(theme.DIM))
                advice = "No takes yet. Press Still or Record, and they appear here."
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, advice)
