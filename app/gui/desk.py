"""What the three workspaces share: the project, the workers, and news of changes."""

import sys
from collections.abc import Sequence
from pathlib import Path

from PyQt6.QtCore import QObject, pyqtSignal

import calibration
from app.gui.jobs import Workers, format_error_message
from app.workflows.project import Project
from app.workflows.reconstruct import Recipe
from common.errors import PlenorigError


class Desk(QObject):
    project_changed = pyqtSignal()
    rig_changed = pyqtSignal()
    takes_changed = pyqtSignal()
    noticed = pyqtSignal(str)
    """Something that the operator should read, which stays until it is dismissed."""
    done = pyqtSignal(str)
    """A passing word that something succeeded."""

    def __init__(self, project: Project, parent: QObject) -> None:
        super().__init__(parent)
        self.project = project
        self.workers = Workers(self)
        self.recipe = Recipe(project.choices.method)
        self.rig: calibration.Rig | None = None
        """The one in force for the project's array."""

    @property
    def ready_device(self) -> str | None:
        """The recipe's device, once torch has loaded in the background. Nothing on screen waits for that."""
        return self.recipe.device if hasattr(sys.modules.get("recon.devices"), "choose_device") else None

    def switch_to(self, project: Project) -> None:
        self.project = project
        self.recipe = Recipe(project.choices.method, self.recipe.device, self.recipe.options)
        self.project_changed.emit()
        self.takes_changed.emit()
        self.load_rig()

    def load_rig(self) -> None:
        """A rig that cannot be read is reported, and the array counts as not calibrated."""
        self.rig, path = None, self.project.rig_path
        try:
            self.rig = calibration.load(path) if path else None
        except PlenorigError as error:
            self.workers.failed.emit(format_error_message(error))
        self.rig_changed.emit()

    def announce_saved(self, path: Path, notes: Sequence[str] = ()) -> None:
        self.done.emit(f"Saved {path}")
        if notes:
            self.noticed.emit("\n".join(notes))
