"""A compact table of figures, as tall as its rows."""

from collections.abc import Sequence

from PyQt6.QtCore import Qt
from PyQt6.QtGui import QColor
from PyQt6.QtWidgets import QAbstractItemView, QHeaderView, QTableWidget, QTableWidgetItem

from app.gui import theme

ROW_HEIGHT = 19


def _get_alignment(column: int) -> Qt.AlignmentFlag:
    return (
        Qt.AlignmentFlag.AlignRight if column else Qt.AlignmentFlag.AlignLeft
    ) | Qt.AlignmentFlag.AlignVCenter


class Table(QTableWidget):
    def __init__(self, *titles: str) -> None:
        super().__init__(0, len(titles))
        for column, title in enumerate(titles):
            heading = QTableWidgetItem(title)
            heading.setTextAlignment(_get_alignment(column))
            self.setHorizontalHeaderItem(column, heading)
        top, side = self.horizontalHeader(), self.verticalHeader()
        assert top is not None and side is not None
        top.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        top.setFixedHeight(ROW_HEIGHT)
        side.setMinimumSectionSize(ROW_HEIGHT)
        side.setDefaultSectionSize(ROW_HEIGHT)
        side.hide()
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QAbstractItemView.SelectionMode.NoSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.fill([])

    def fill(self, rows: Sequence[Sequence[object]], troubles: Sequence[str] = ()) -> None:
        """A row with a trouble is red, and has it as its tool tip."""
        self.setRowCount(len(rows))
        self.setFixedHeight((len(rows) + 1) * ROW_HEIGHT + 2)
        for place, values in enumerate(rows):
            trouble = troubles[place] if troubles else ""
            for column, value in enumerate(values):
                cell = QTableWidgetItem(str(value))
                cell.setTextAlignment(_get_alignment(column))
                cell.setForeground(QColor(theme.BAD if trouble else theme.TEXT))
                cell.setToolTip(trouble)
                self.setItem(place, column, cell)
