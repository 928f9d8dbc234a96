import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PyQt6.QtCore import QMimeData, QPointF, Qt, QUrl
from PyQt6.QtGui import QDropEvent

import recon
from app.gui.jobs import LatestTaskRunner
from app.workflows.source import Source
from common.errors import PlenorigError
from drivers import open_take

ROOT = Path(__file__).parents[3]


def test_three_clicks_lead_from_the_live_array_to_refocus(launch, project):
    user = launch(project)
    window = user.window
    user.wait(lambda: [tile.image is not None for tile in window.capture.wall.tiles.values()] == [True] * 5)
    for step in window.steps:
        user.wait(lambda step=step: step.property("role") == "primary")
        user.click(step)
        user.settle()

    model, viewer = window.review.review, window.review.viewer
    assert viewer.isVisible()
    assert viewer.frame.caption == "warp, 7×7"
    assert open_take(project.takes()[0]).rig
    np.testing.assert_array_equal(recon.load(project.listing("fields")[0]).views, model.field.views)

    before = viewer.frame.picture
    user.slide(window.review.panel.focus, 0.8)
    user.settle()
    assert not np.array_equal(viewer.frame.picture, before)
    np.testing.assert_array_equal(viewer.frame.picture, recon.refocus(model.field, model.look.focus))
    assert window.review.panel.focus.reading.text().endswith(" m")

    x, y = model.look.crosshair
    user.drag(viewer, viewer.to_widget(20, y), viewer.to_widget(20, 150))
    user.drag(viewer, viewer.to_widget(x, 20), viewer.to_widget(60, 20))
    user.settle()
    assert model.look.crosshair == (60, 150)
    np.testing.assert_array_equal(viewer.epis[0].picture, recon.epi(model.field, y=150))
    np.testing.assert_array_equal(viewer.epis[1].picture, recon.epi(model.field, x=60))
    assert viewer.epis[0].captured.tolist() == [False] * 3 + [True] + [False] * 3

    window.review.analysis.setCurrentIndex(1)
    user.click(window.review.quality.simulate)
    user.settle()
    assert (
        model.scene.scores["warp"].mean_db > 28
    )  # A misplaced truth, like an unaligned blend, scores under 26.


def drop(window, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    buttons, keys = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    window.dropEvent(QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, data, buttons, keys))


def test_dropping_opens_views_rigs_and_projects(launch, project, fields, rig_file, tmp_path):
    user = launch(project)
    window = user.window
    drop(window, *(fields / "sparse").glob("*.png"))
    user.settle()
    assert window.review.isVisible()
    assert len(window.review.review.field) == 5

    drop(window, rig_file)
    user.wait(lambda: window.cameras.rig)
    (tmp_path / "other").mkdir()
    drop(window, tmp_path / "other")
    assert window.windowTitle().startswith("other")
    assert window.desk.rig is None
    user.menu("File", "Recent projects", str(project.folder).replace("&", ""))
    assert window.desk.rig is not None


def test_the_layout_is_remembered(launch, project, fields):
    first = launch(project, Source(fields / "sparse"))
    first.settle()
    first.press(Qt.Key.Key_B, Qt.KeyboardModifier.ControlModifier)
    first.window.close()
    second = launch(project, Source(fields / "sparse"))
    second.settle()
    assert second.window.review.splitter.sizes()[0] == 0
    assert second.window.cameras.array is None  # Reviewing touches no camera.


def test_every_workspace_fits_a_laptop(launch, calibrated, fields):
    user = launch(calibrated, Source(fields / "sparse"))
    user.settle()
    for key in (Qt.Key.Key_1, Qt.Key.Key_2):
        user.press(key, Qt.KeyboardModifier.ControlModifier)
    assert user.window.calibrate.isVisible()
    least = user.window.minimumSizeHint()
    assert least.width() <= 1280
    assert least.height() <= 680


def test_errors_are_plain_words_with_the_traceback_in_the_log(launch, project, tmp_path, caplog):
    user = launch(project, Source(tmp_path / "<b>gone"))
    assert user.wait_for_error().endswith("<b>gone does not exist")
    user.window.desk.workers.start("Dividing", lambda _: 1 / 0)
    assert "Division" not in user.wait_for_error().title()
    assert "ZeroDivisionError" in caplog.text
    assert "Traceback" in caplog.text


def test_cameras_that_will_not_open_say_why_and_can_be_tried_again(launch, project):
    from drivers import VirtualArray

    attempts = []

    def opener(*_, **__):
        attempts.append(1)
        if len(attempts) == 1:
            raise PlenorigError("camera 123 is in use")
        return VirtualArray("corners", size=(64, 48), realtime=True)

    user = launch(project, opener=opener)
    tiles = user.window.capture.wall.parent()
    user.wait(tiles.retry.isVisible)
    assert tiles.empty.advice.text() == "camera 123 is in use"
    user.click(tiles.retry)
    user.wait(lambda: len(user.window.capture.histogram.levels) == 4)


def test_the_newest_request_wins_and_finished_ones_still_show(launch, project, fields):
    user = launch(project, Source(fields / "sparse"))
    newest, shown = LatestTaskRunner(user.window.desk.workers, "test"), []
    started, gate = threading.Event(), threading.Event()
    newest.ask(lambda: started.set() or (gate.wait() and 0), shown.append)
    started.wait()
    for number in (1, 2, 3):
        newest.ask(lambda number=number: number, shown.append)
    gate.set()
    user.wait(lambda: newest.is_idle)
    assert shown == [0, 3]


def plenorig(*arguments, **environment):
    clean = {name: value for name, value in os.environ.items() if "DISPLAY" not in name and "QT_" not in name}
    command = [sys.executable, ROOT / "main.py", *arguments]
    return subprocess.run(command, env=clean | environment, capture_output=True, text=True, check=False)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        ((), {}, "no display"),
        ((), {"QT_QPA_PLATFORM": "absent"}, "cannot open the display"),
        (("review", "nowhere"), {}, "nowhere does not exist"),
    ],
)
def test_a_window_that_cannot_open_gives_one_line(arguments, environment, cause):
    result = plenorig(*arguments, **environment)
    assert result.returncode == 1
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_the_window_is_up_before_torch_and_survives_an_error_in_a_slot(tmp_path):
    script = f"""
import os, signal, sys
from pathlib import Path
from PyQt6.QtCore import QTimer
from app.gui import application, window
from app.workflows.project import Project

def shown(self, event):
    print("torch" in sys.modules)
    QTimer.singleShot(0, lambda: 1 / 0)
    QTimer.singleShot(1, lambda: signal.raise_signal(signal.SIGINT))

window.MainWindow.showEvent = shown
application.run(Project(Path({str(tmp_path)!r})))
print(application.log_path().read_text())
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True, timeout=200
    )
    assert result.stdout.startswith("False")
    assert "ZeroDivisionError" in result.stdout


def test_the_steps_connect_the_cameras_when_they_need_them(launch, calibrated, fields):
    user = launch(calibrated, Source(fields / "sparse"))
    user.click(user.window.steps[1])
    user.wait(lambda: user.window.capture.takes.chosen)
    assert open_take(user.window.capture.takes.chosen).rig
