"""The tiles of the connected array, or what to do while there is none."""

from PyQt6.QtWidgets import QStackedWidget

from app.gui.cameras import Cameras
from app.gui.widgets.controls import EmptyState, create_button
from app.gui.widgets.tiles import CameraTileGrid


class CameraWall(QStackedWidget):
    def __init__(self, cameras: Cameras) -> None:
        super().__init__()
        self._cameras = cameras
        self.wall = CameraTileGrid()
        self.retry = create_button("Try again", cameras.connect_array, "primary")
        self.empty = EmptyState("", "", self.retry)
        self.addWidget(self.empty)
        self.addWidget(self.wall)
        cameras.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        array, problem = self._cameras.array, self._cameras.problem
        if array:
            self.wall.set_cameras(array.names, self._cameras.places())
        self.empty.say("No cameras" if problem else "Connecting to the cameras…", problem)
        self.retry.setVisible(bool(problem))
        self.setCurrentWidget(self.wall if array else self.empty)
