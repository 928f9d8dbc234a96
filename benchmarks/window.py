"""Times the real window under mouse drags.

python -m benchmarks.window [PART ...] [--live-minutes 10]; without a screen, put `xvfb-run` before it.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from math import sin

import numpy as np
import psutil
from PyQt6.QtCore import QEvent, QObject, QPointF, Qt, QTimer
from PyQt6.QtWidgets import QWidget

import recon
from app.models.scene import CAPTURED, Scene
from benchmarks.measure import private_home
from benchmarks.pilot import Pilot, pause, piloted
from benchmarks.refocus import landscape

PARTS = "start", "path", "drag", "large", "live"
DRAG_S = 3.0
FIRST_PAINT = """
import os, main
from app.gui.window import MainWindow
MainWindow.paintEvent = lambda *_: os._exit(0)
main.main()
"""


def time_start() -> None:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", FIRST_PAINT], check=True)
        times.append(time.perf_counter() - began)
    print(f"From the command to the window's first paint: {statistics.median(times):.2f} s")


class Stalls:
    """The longest time for which the GUI thread has not answered a timer."""

    def __init__(self) -> None:
        self._last, self._longest, self._timer = time.perf_counter(), 0.0, QTimer()
        self._timer.setTimerType(Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._tick)
        self._timer.start(5)

    def _tick(self) -> None:
        now = time.perf_counter()
        self._last, self._longest = now, max(self._longest, now - self._last)

    def report(self, what: str) -> None:
        print(f"{what}; longest stall {1000 * self._longest:.0f} ms", flush=True)
        self._longest = 0.0


class Paints(QObject):
    """Counts the paints of a widget that show something new."""

    def __init__(self, widget: QWidget, content: Callable[[], object]) -> None:
        super().__init__()
        self._content, self._shown, self.count = content, content(), 0
        widget.installEventFilter(self)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:  # noqa: N802
        if event and event.type() == QEvent.Type.Paint and self._content() is not self._shown:
            self._shown = self._content()
            self.count += 1
        return False


def time_drags(pilot: Pilot, stalls: Stalls, field: recon.LightField) -> None:
    space, name = pilot.window.review, "{}×{}×{}×{}".format(*field.grid, *field.size)
    viewer, track, lenses = space.viewer, space.panel.focus.track, space.panel.lens.buttons
    space.review.open(Scene(name, {CAPTURED: field}))
    pilot.window.show_workspace(space)
    pilot.settle()

    def measure(
        what: str, widget: QWidget, path: Callable[[float], QPointF], content: Callable[[], object]
    ) -> None:
        paints = Paints(viewer, content)
        pilot.drag(widget, path, DRAG_S)
        rate, shown, released = paints.count / DRAG_S, viewer.frame.picture.shape, time.perf_counter()
        pilot.wait(lambda: viewer.is_idle)
        exact_ms = 1000 * (time.perf_counter() - released)
        assert viewer.frame.picture.shape[:2] == field.size
        pilot.settle()
        stalls.report(
            f"{name}, {what}: {rate:.0f} a second at {shown[1]}×{shown[0]}, exact in {exact_ms:.0f} ms"
        )

    def along_track(t: float) -> QPointF:
        return QPointF(track.width() * (0.5 + 0.4 * sin(6 * t)), track.height() / 2)

    def over_picture(x: float, y: float) -> Callable[[float], QPointF]:
        return lambda t: viewer.to_widget(x + 100 * sin(4 * t), y + 80 * sin(5 * t))

    for what, lens, tilt in (
        ("focus", "refocus", 0),
        ("tilted focus", "refocus", 1),
        ("median", "median", 0),
    ):
        space.review.adjust(focus=0.0, tilt=(0.0, tilt))
        pilot.click(lenses[lens])
        measure(what, track, along_track, lambda: viewer.frame)
    pilot.click(lenses["refocus"])
    measure("EPIs", viewer, over_picture(*space.review.look.crosshair), lambda: viewer.epis)
    measure("viewpoint", viewer, over_picture(30, 30), lambda: viewer.frame)


def time_live(pilot: Pilot, stalls: Stalls, minutes: float) -> None:
    capture, process = pilot.window.capture, psutil.Process()
    pilot.window.show_workspace(capture)
    pilot.click(capture.live)
    stage = capture.live_view.stage
    pause(min(20, 30 * minutes))
    paints, began, megabytes = Paints(stage, lambda: stage.frame), time.perf_counter(), []
    for _ in range(60):
        pause(minutes)
        megabytes.append(process.memory_info().rss / 2**20)
    rate, (height, width) = paints.count / (time.perf_counter() - began), stage.frame.size
    tenths = ", ".join(f"{each:.0f}" for each in np.median(np.reshape(megabytes, (10, -1)), axis=1))
    stalls.report(f"Live light field for {minutes:g} min: {rate:.1f} sets a second at {width}×{height}")
    print(f"Resident memory in each tenth of that, MB: {tenths}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--live-minutes", type=float, default=0.5)
    parser.add_argument(
        "--size", type=int, nargs=2, default=(1366, 768), help="the window's width and height"
    )
    parser.add_argument("--method", default=recon.DEFAULT_METHOD)
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    shapes = {"drag": (7, 384, 512), "large": (17, 1024, 1024)}
    fields = [landscape(*shape) for part, shape in shapes.items() if part in parts]
    with private_home() as home:
        if "start" in parts:
            time_start()
        if set(parts) <= {"start"}:
            return
        with piloted(home, tuple(arguments.size), arguments.method) as pilot:
            stalls, window = Stalls(), pilot.window
            pilot.wait(lambda: window.capture.histogram.levels and "recon.spectrum" in sys.modules)
            pause(0.5)
            stalls.report("Connecting and importing torch")
            for step in window.steps[: 3 if "path" in parts else int("live" in parts)]:
                began = time.perf_counter()
                pilot.click(step)
                pause(0.2)
                stalls.report(f"{step.text()}: {time.perf_counter() - began - 0.2:.1f} s")
            while fields:
                time_drags(pilot, stalls, fields.pop(0))
            if "live" in parts:
                time_live(pilot, stalls, arguments.live_minutes)


if __name__ == "__main__":
    main()
