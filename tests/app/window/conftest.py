"""A real window on a small virtual array, and a user who works it with the mouse."""

import shutil
import threading
from pathlib import Path

import pytest
from PyQt6.QtCore import QPoint, QPointF, Qt
from PyQt6.QtWidgets import QApplication, QDialog, QStyle, QStyleOptionSlider

import calibration
import recon
from app.gui.theme import apply_theme
from app.gui.window import MainWindow
from app.workflows.calibrate import calibrate_array
from app.workflows.project import Project
from drivers import VirtualArray, open_array
from recon.training.scenes import generate_field

SENSOR = (320, 240)
PATIENCE_MS = 200_000
LEFT = Qt.MouseButton.LeftButton


def small_array(kind, serials=None, settings=None, fit_rate=None):
    if kind == "virtual":
        return VirtualArray(size=SENSOR, settings=settings, realtime=True)
    return open_array(kind, serials, settings, fit_rate=fit_rate)


class User:
    def __init__(self, qtbot, window):
        self.qtbot, self.window, self.errors = qtbot, window, []
        window.desk.workers.failed.connect(self.errors.append)

    def wait(self, condition):
        """An error that the test has not taken out of `errors` ends the wait at once."""
        self.qtbot.waitUntil(lambda: bool(self.errors or condition()), timeout=PATIENCE_MS)
        assert not self.errors

    def wait_for_error(self):
        self.qtbot.waitUntil(lambda: bool(self.errors), timeout=PATIENCE_MS)
        assert self.window.banner.isVisible()
        return self.errors.pop()

    def settle(self):
        window = self.window
        self.wait(
            lambda: (
                not window.desk.workers.jobs and window.review.is_idle and window.capture.takes.reader.is_idle
            )
        )

    def click(self, widget, point=None):
        self.wait(widget.isEnabled)
        assert widget.isVisible()
        if point is None:
            point = QPoint(8, widget.height() // 2)  # a check box takes no clicks to the right of its text
        self.qtbot.mouseClick(widget, LEFT, pos=QPointF(point).toPoint())

    def drag(self, widget, start, end, *, release=True):
        start, end = QPointF(start), QPointF(end)
        self.qtbot.mousePress(widget, LEFT, pos=start.toPoint())
        for share in (0.3, 0.7, 1.0):
            self.qtbot.mouseMove(widget, (start + (end - start) * share).toPoint())
        if release:
            self.release(widget, end)

    def release(self, widget, point):
        self.qtbot.mouseRelease(widget, LEFT, pos=QPointF(point).toPoint())

    def slide(self, slider, share, *, release=True):
        """Drag a slider's handle to a share of its travel. Gives the point where it ends."""
        track, option = slider.track, QStyleOptionSlider()
        self.wait(track.isEnabled)
        track.initStyleOption(option)
        handle = track.style().subControlRect(
            QStyle.ComplexControl.CC_Slider, option, QStyle.SubControl.SC_SliderHandle, track
        )
        end = QPointF(handle.width() / 2 + share * (track.width() - handle.width()), handle.center().y())
        self.drag(track, handle.center(), end, release=release)
        return end

    def choose(self, box, text):
        """Pick the first entry of a drop-down list that starts with `text`."""
        place = box.findText(text, Qt.MatchFlag.MatchStartsWith)
        assert place >= 0, f"no {text!r} among {[box.itemText(n) for n in range(box.count())]}"
        while box.currentIndex() != place:
            self.qtbot.keyClick(box, Qt.Key.Key_Down if box.currentIndex() < place else Qt.Key.Key_Up)

    def press(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        self.window.activateWindow()
        self.wait(self.window.isActiveWindow)
        self.qtbot.keyClick(self.window, key, modifier)

    def menu(self, *titles):
        """Trigger the action at the end of a path of titles, each given by its start."""
        actions = self.window.menuBar().actions()
        for title in titles:
            action = next(each for each in actions if each.text().replace("&", "").startswith(title))
            if action.menu() is not None:
                action.menu().aboutToShow.emit()
                actions = action.menu().actions()
        assert action.isEnabled()
        action.trigger()

    def dialog(self):
        def shown():
            return [each for each in self.window.findChildren(QDialog) if each.isVisible()]

        self.wait(shown)
        return shown()[0]

    def fill(self, **texts):
        """Type into the open form, and confirm it."""
        form = self.dialog()
        for name, text in texts.items():
            form.entries[name].widget.clear()
            self.qtbot.keyClicks(form.entries[name].widget, text)
        self.click(form.confirm)
        return form


@pytest.fixture(scope="session")
def themed(qapp):
    apply_theme(qapp)


@pytest.fixture(scope="session")
def rig_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("rig") / "rig.json"
    with VirtualArray(size=SENSOR) as array:
        calibration.save(calibrate_array(array).rig, path)
    return path


@pytest.fixture(scope="session")
def fields(tmp_path_factory):
    """One generated scene: `truth` has every view of a 5×5 grid, and `sparse` five of them."""
    folder = tmp_path_factory.mktemp("fields")
    truth = generate_field(3, recon.grid_positions((5, 5)), size=(72, 96), parallax_px=2.0, grid=(5, 5))
    bare = recon.LightField(truth.views, truth.positions, truth.grid, handedness=(1, 1))
    recon.save(bare, folder / "truth")
    recon.save(bare.subset([0, 4, 12, 20, 24]), folder / "sparse")
    return folder


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "Gärten & co")
    project.choose(method="warp")
    return project


@pytest.fixture
def calibrated(project, rig_file):
    (project.folder / "rigs").mkdir()
    project.put_in_force(Path(shutil.copy(rig_file, project.new_path("rigs", "rig", ".json"))))
    return project


@pytest.fixture
def launch(qtbot, themed):
    """Opens windows, and checks at the end that closing them leaves no thread and no unread error."""
    users, threads = [], set(threading.enumerate())

    def open_window(project, source=None, opener=small_array):
        window = MainWindow(Project(project.folder), source, opener)
        users.append(User(qtbot, window))
        window.show()
        return users[-1]

    yield open_window
    for user in users:
        user.window.close()
        user.window.deleteLater()
    QApplication.processEvents()
    assert set(threading.enumerate()) <= threads
    assert not [error for user in users for error in user.errors]


@pytest.fixture
def answer(monkeypatch):
    """Stands in for the system's file dialogs."""

    def give(path):
        for name in ("ask_folder", "ask_file", "ask_new_file"):
            monkeypatch.setattr(f"app.gui.widgets.dialogs.{name}", lambda *_: path)
        monkeypatch.setattr("app.gui.widgets.dialogs.ask_files", lambda *_: (path,))

    return give
