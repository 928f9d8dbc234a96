"""Works the real window from a script, with mouse events, in a throwaway home and project."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from PyQt6.QtCore import QEventLoop, QPointF, Qt, QTimer
from PyQt6.QtTest import QTest
from PyQt6.QtWidgets import QWidget

from app.gui.application import launch
from app.gui.window import MainWindow
from app.workflows.project import Project

MOUSE_PERIOD_MS = 8
"""An ordinary mouse reports 125 times a second."""


def pause(seconds: float) -> None:
    """Let the window run."""
    loop = QEventLoop()
    QTimer.singleShot(round(1000 * seconds), loop.quit)
    loop.exec()


class Pilot:
    def __init__(self, window: MainWindow) -> None:
        self.window = window
        self._errors: list[str] = []
        window.desk.workers.failed.connect(self._errors.append)

    def wait(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._errors:
                sys.exit(self._errors[0])
            pause(0.02)

    def settle(self) -> None:
        window = self.window
        pause(0.05)
        self.wait(
            lambda: (
                not window.desk.workers.jobs and window.review.is_idle and window.capture.takes.reader.is_idle
            )
        )

    def click(self, widget: QWidget) -> None:
        self.wait(widget.isEnabled)
        QTest.mouseClick(widget, Qt.MouseButton.LeftButton)
        self.settle()

    def drag(self, widget: QWidget, path: Callable[[float], QPointF], seconds: float) -> None:
        """Hold the button and follow `path`, a function of the time since the press."""
        began, timer = time.perf_counter(), QTimer()
        timer.setTimerType(Qt.TimerType.PreciseTimer)
        timer.timeout.connect(lambda: QTest.mouseMove(widget, path(time.perf_counter() - began).toPoint()))
        QTest.mousePress(widget, Qt.MouseButton.LeftButton, pos=path(0).toPoint())
        timer.start(MOUSE_PERIOD_MS)
        pause(seconds)
        timer.stop()
        QTest.mouseRelease(widget, Qt.MouseButton.LeftButton, pos=path(seconds).toPoint())


@contextmanager
def piloted(home: Path, size: tuple[int, int], method: str) -> Iterator[Pilot]:
    project = Project(home / "Valley")
    project.choose(method=method)
    _application, window = launch(project)
    sys.excepthook = sys.__excepthook__
    window.setGeometry(0, 0, *size)
    try:
        yield Pilot(window)
    finally:
        window.close()
