"""The dark look: neutral greys, so that the images carry the colour."""

from pathlib import Path

import pyqtgraph
from PyQt6.QtGui import QColor, QPalette
from PyQt6.QtWidgets import QApplication

BACKDROP = "#111215"
PANEL = "#1b1d22"
CONTROL = "#2a2d35"
LINE = "#363a44"
TEXT = "#e2e5ea"
DIM = "#949ba8"
FAINT = "#5d636f"
ACCENT = "#56b4f5"
CAMERA = "#ffb454"
"""Marks what a camera captured, as against what was synthesised."""
GOOD = "#6fd08c"
BAD = "#ff6b6b"

_ICONS = (Path(__file__).parent / "icons").as_posix()
_STYLE = f"""
QWidget {{ font-size: 12px; }}
QToolTip {{ background: {CONTROL}; color: {TEXT}; border: 1px solid {LINE}; padding: 4px; }}
QLabel[role="dim"] {{ color: {DIM}; }}
QLabel[role="heading"] {{ color: {DIM}; font-size: 10px; font-weight: bold; letter-spacing: 1px; }}
QLabel[role="title"] {{ font-size: 19px; }}
QLabel[role="hint"] {{ font-size: 15px; }}
QLabel[role="good"] {{ color: {GOOD}; }}
QLabel[role="warning"] {{ color: {CAMERA}; }}
QLabel[role="bad"] {{ color: {BAD}; }}
QWidget[role="backdrop"] {{ background: {BACKDROP}; }}
QFrame[role="bar"] {{ background: {PANEL}; border-bottom: 1px solid {LINE}; }}
QFrame[role="error"] {{ background: #4a2226; }}
QFrame[role="notice"] {{ background: #3d3320; }}
QPushButton {{ background: {CONTROL}; border: 1px solid {LINE}; border-radius: 4px; padding: 4px 10px; }}
QPushButton:hover, QPushButton:focus {{ border-color: {FAINT}; }}
QPushButton:pressed, QPushButton:checked {{ background: #24455e; border-color: {ACCENT}; }}
QPushButton[role="primary"] {{ background: {ACCENT}; border-color: {ACCENT}; color: {BACKDROP}; }}
QPushButton[role="primary"]:hover, QPushButton[role="primary"]:focus {{ border-color: {TEXT}; }}
QPushButton[role="record"]:checked {{ background: #5c2428; border-color: {BAD}; }}
QPushButton[role="quiet"] {{ background: transparent; border-color: transparent; padding: 2px 8px; }}
QPushButton[role="quiet"]:hover {{ border-color: {FAINT}; }}
QPushButton:disabled {{ background: {PANEL}; border-color: {CONTROL}; color: {FAINT}; }}
QCheckBox::indicator, QAbstractItemView::indicator {{
    width: 12px; height: 12px; border: 1px solid {FAINT}; border-radius: 3px; background: {BACKDROP}; }}
QCheckBox::indicator:checked, QAbstractItemView::indicator:checked {{
    background: {ACCENT}; border-color: {ACCENT}; image: url("{_ICONS}/tick.svg"); }}
QComboBox, QAbstractSpinBox, QLineEdit {{
    background: {BACKDROP}; border: 1px solid {LINE}; border-radius: 4px; padding: 3px 6px;
    min-height: 16px; }}
QComboBox:!editable {{ background: {CONTROL}; }}
QComboBox:focus, QAbstractSpinBox:focus, QLineEdit:focus {{ border-color: {FAINT}; }}
QComboBox:disabled, QAbstractSpinBox:disabled {{ background: {PANEL}; color: {FAINT}; }}
QComboBox::drop-down, QAbstractSpinBox::up-button, QAbstractSpinBox::down-button {{
    border: none; width: 18px; }}
QComboBox::down-arrow, QAbstractSpinBox::down-arrow {{ image: url("{_ICONS}/down.svg"); }}
QAbstractSpinBox::up-arrow {{ image: url("{_ICONS}/up.svg"); }}
QMenuBar {{ padding: 2px 6px 0; }}
QMenuBar::item {{ padding: 3px 9px; border-radius: 3px; }}
QMenuBar::item:selected, QMenu::item:selected {{ background: #24455e; color: {TEXT}; }}
QMenu {{ background: {CONTROL}; border: 1px solid {LINE}; padding: 4px; }}
QMenu::item {{ padding: 4px 20px 4px 12px; border-radius: 3px; }}
QMenu::separator {{ height: 1px; background: {LINE}; margin: 4px 6px; }}
QListWidget::item {{ padding: 2px; }}
QSlider {{ min-height: 16px; }}
QSlider::groove:horizontal {{ height: 4px; background: {LINE}; border-radius: 2px; }}
QSlider::handle:horizontal {{ width: 14px; margin: -5px 0; border-radius: 7px; background: {TEXT}; }}
QSlider::handle:horizontal:hover, QSlider::handle:horizontal:focus {{ background: {ACCENT}; }}
QSlider::handle:horizontal:disabled {{ background: {FAINT}; }}
QTabBar::tab {{ color: {DIM}; padding: 7px 12px; border-bottom: 2px solid transparent; }}
QTabBar::tab:hover {{ color: {TEXT}; }}
QTabBar::tab:selected {{ color: {TEXT}; border-bottom-color: {ACCENT}; }}
QTabBar[role="workspaces"]::tab {{ font-size: 14px; padding: 10px 18px; }}
QTabWidget::pane, QScrollArea, QListWidget, QTableWidget {{ border: none; }}
QListWidget, QTableWidget {{ background: {PANEL}; outline: none; }}
QListWidget::item:selected, QTableWidget::item:selected {{ background: #24455e; color: {TEXT}; }}
QHeaderView::section {{ background: {PANEL}; color: {DIM}; border: none; padding: 2px 4px; }}
QSplitter::handle {{ background: {LINE}; }}
QStatusBar {{ border-top: 1px solid {LINE}; }}
QStatusBar::item {{ border: none; }}
QProgressBar {{ background: {LINE}; border: none; border-radius: 3px; max-height: 6px; }}
QProgressBar::chunk {{ background: {ACCENT}; border-radius: 3px; }}
QScrollBar {{ background: {PANEL}; }}
QScrollBar:vertical {{ width: 8px; }}
QScrollBar:horizontal {{ height: 8px; }}
QScrollBar::handle {{ background: {LINE}; border-radius: 4px; min-width: 24px; min-height: 24px; }}
QScrollBar::add-line, QScrollBar::sub-line {{ width: 0; height: 0; }}
QScrollBar::add-page, QScrollBar::sub-page {{ background: none; }}
"""


def apply_theme(application: QApplication) -> None:
    role = QPalette.ColorRole
    palette = QPalette(QColor(CONTROL), QColor(PANEL))
    for roles, colour in (
        ((role.WindowText, role.Text, role.ButtonText), TEXT),
        ((role.Base, role.HighlightedText), BACKDROP),
        ((role.Highlight, role.Link), ACCENT),
        ((role.PlaceholderText,), FAINT),
    ):
        for each in roles:
            palette.setColor(each, QColor(colour))
    for each in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(FAINT))
    application.setStyle("Fusion")
    application.setPalette(palette)
    application.setStyleSheet(_STYLE)
    pyqtgraph.setConfigOptions(background=PANEL, foreground=DIM, antialias=True, imageAxisOrder="row-major")
