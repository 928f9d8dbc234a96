"""What the window remembers between runs, whatever the project: its layout, and recent projects."""

from pathlib import Path

import platformdirs
from PyQt6.QtCore import QSettings
from PyQt6.QtWidgets import QMainWindow, QSplitter

MAX_RECENT_PROJECTS = 8


class Memory:
    def __init__(self) -> None:
        path = platformdirs.user_config_path("plenorig", appauthor=False) / "window.ini"
        self._settings = QSettings(str(path), QSettings.Format.IniFormat)

    def recent_projects(self) -> list[Path]:
        return [Path(name) for name in self._settings.value("recent", [], list) if Path(name).is_dir()]

    def note_project(self, folder: Path) -> None:
        recent = dict.fromkeys([folder, *self.recent_projects()])
        self._settings.setValue("recent", [str(each) for each in recent][:MAX_RECENT_PROJECTS])

    def restore_layout(self, window: QMainWindow) -> None:
        if geometry := self._settings.value("geometry"):
            window.restoreGeometry(geometry)
        for splitter in window.findChildren(QSplitter):
            if state := self._settings.value(f"splitters/{splitter.objectName()}"):
                splitter.restoreState(state)

    def save_layout(self, window: QMainWindow) -> None:
        self._settings.setValue("geometry", window.saveGeometry())
        for splitter in window.findChildren(QSplitter):
            self._settings.setValue(f"splitters/{splitter.objectName()}", splitter.saveState())
        self._settings.sync()
