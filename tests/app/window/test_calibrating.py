from itertools import cycle

import pytest
from PyQt6.QtCore import QPoint, QPointF, Qt

import calibration
from app.workflows.capture import record
from common.board import BoardSpec
from drivers import CameraArray, VirtualArray

SENSOR = (320, 240)
BOARD = BoardSpec.parse("chessboard:8x5:40mm")


@pytest.fixture(autouse=True)
def large_squares(project):
    project.choose(board=str(BOARD))


class HandHeld(CameraArray):
    """Not a virtual array, as far as the window can tell: someone holds each pose for four sets."""

    kind = "flir"

    def __init__(self, *_, **__):
        inner = self._inner = VirtualArray([(0, 0), (3, 0)], size=SENSOR)
        self.cameras, self.settings, self.actual, self.rate_hz = (
            inner.cameras,
            inner.settings,
            inner.actual,
            30,
        )
        self._poses = cycle(pose for pose in inner.board_poses(BOARD) for _ in range(4))
        self._pose = self._frames = None

    def _read(self, timeout_s):
        if (pose := next(self._poses)) is not self._pose:
            self._inner.show_board(BOARD, pose)
            self._pose, self._frames = pose, self._inner.still()
        return self._frames

    def health(self):
        return self._inner.health()

    def _apply(self, settings): ...

    def _start(self): ...


def at_the_board(user):
    user.click(user.window.tabs, user.window.tabs.tabRect(1).center())
    user.space = user.window.calibrate
    user.session, user.panel = user.space.session, user.space.panel
    return user


def test_guided_poses_survive_a_restart_and_solve_by_themselves(launch, project):
    user = at_the_board(launch(project, opener=HandHeld))
    user.wait(lambda: user.space.sighting and user.space.sighting.detections.get("cam0"))
    assert user.session.observations is None  # Nothing is kept until it is asked for.
    user.click(user.panel.collect)
    user.wait(lambda: user.panel.frames.count() >= 3)
    assert "the board" in user.space.hint.text()
    assert user.space.wall.tiles["cam0"].note.endswith("% covered")
    user.window.close()
    kept = len(list(project.folder.glob("boards/poses-001/cam0/*.png")))

    user = at_the_board(launch(project, opener=HandHeld))
    user.wait(lambda: user.panel.frames.count() == kept)
    user.click(user.panel.collect)
    user.wait(lambda: user.window.cameras.rig)
    assert user.window.desk.rig.quality.verdict == "good"
    assert not user.panel.collect.isChecked()
    assert [path.name for path in project.listing("boards")] == ["poses-001"]


def test_dropping_frames_solves_again_into_a_new_rig(launch, project, qtbot, answer, tmp_path):
    user = at_the_board(launch(project))
    user.click(user.panel.collect)
    user.settle()
    plots, frames = user.space.residuals, user.panel.frames
    user.wait(lambda: plots.bars and plots.bars.getViewBox().viewRange()[0][1] > 14)
    assert plots.isVisible()
    bar = plots.sheet.mapFromScene(plots.bars.getViewBox().mapViewToScene(QPointF(4, 0.001)))
    user.click(plots.sheet.viewport(), bar)
    assert frames.item(4).checkState() == Qt.CheckState.Unchecked
    user.click(frames.viewport(), frames.visualItemRect(frames.item(13)).topLeft() + QPoint(10, 9))
    user.click(user.panel.solve)
    user.settle()
    first, second = (calibration.load(path) for path in project.listing("rigs"))
    assert first.quality.frame_rms_px.keys() - second.quality.frame_rms_px.keys() == {4, 13}
    assert user.window.desk.project.rig_path.name == "rig-002.json"

    user.click(user.space.pages.buttons["rig"])
    user.wait(lambda: user.space.rig.sheet.getItem(0, 1))
    user.click(user.space.pages.buttons["check"])
    tile = user.space.check.wall.tiles["cam2"]
    user.wait(lambda: tile.image is not None)
    assert (tile.extent.width(), tile.extent.height()) == second.viewport.size
    user.drag(tile, tile.to_widget(9, 9), tile.to_widget(100, 80))
    assert user.space.check.pointed[1] == pytest.approx((100, 80), abs=1)
    assert not tile.grab().isNull()

    answer(tmp_path / "report.html")
    user.click(user.panel.report)
    user.settle()
    assert "cam4" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_cancelling_puts_the_board_away_and_makes_no_rig(launch, project):
    user = at_the_board(launch(project))
    user.click(user.panel.collect)
    user.window.status.cancel_job()
    user.settle()
    assert project.listing("rigs") == []
    user.wait(lambda: user.space.sighting and not any(user.space.sighting.detections.values()))
    assert user.panel.collect.isEnabled()


def test_a_board_is_typed_and_printed_and_a_wrong_one_is_refused(launch, project, qtbot, answer, tmp_path):
    user = at_the_board(launch(project))
    entry = user.panel.board.lineEdit()
    entry.setText("chessboard:10x7:20mm")
    qtbot.keyClick(entry, Qt.Key.Key_Return)
    with qtbot.captureExceptions() as raised:
        entry.setText("draughts")
        qtbot.keyClick(entry, Qt.Key.Key_Return)
    assert "draughts" in str(raised[0][1])
    assert entry.text() == "chessboard:10x7:20mm"
    answer(tmp_path / "board.pdf")
    user.click(user.panel.print)
    user.settle()
    assert (tmp_path / "board.pdf").read_bytes().startswith(b"%PDF")
    assert "at 100%" in user.window.banner.text.text()


def test_pictures_of_other_cameras_do_not_displace_the_rig_in_force(launch, calibrated, answer, tmp_path):
    with VirtualArray("corners", size=SENSOR, seed=7) as other:
        poses = iter(other.board_poses(BOARD, 12))
        other.show_board(BOARD, next(poses))
        record(other, tmp_path / "boards", sets=11, on_set=lambda _: other.show_board(BOARD, next(poses)))
    user = at_the_board(launch(calibrated))
    user.wait(lambda: user.window.cameras.rig)
    answer(tmp_path / "boards")
    user.click(user.panel.files)
    user.settle()
    assert len(user.session.solution.rig.cameras) == 4
    assert "not in force" in user.window.banner.text.text()
    assert len(user.window.cameras.rig.cameras) == 5


def test_a_rig_goes_out_to_opencv_and_comes_back(launch, calibrated, answer, tmp_path):
    user = at_the_board(launch(calibrated))
    answer(tmp_path / "rig.yml")
    user.menu("Rig", "Export the rig", "OpenCV")
    user.settle()
    user.menu("Rig", "Import a rig")
    user.fill(convergence_mm="800")
    user.settle()
    assert user.window.desk.rig.viewport.convergence_mm == 800
    assert user.panel.verdict.text().startswith("Imported")


def test_keep_this_one_keeps_the_board_from_any_page_and_says_when_there_is_none(launch, calibrated):
    user = at_the_board(launch(calibrated))
    user.click(user.panel.keep)
    user.wait(lambda: "nothing was kept" in user.window.banner.text.text())
    assert calibrated.listing("boards") == []

    user.window.cameras.use("Posing", lambda array, *_: array.show_board(BOARD, array.board_poses(BOARD)[0]))
    user.wait(lambda: any(user.space.sighting.detections.values()))
    user.click(user.panel.keep)
    user.wait(lambda: user.panel.frames.count() == 1)
    user.click(user.space.pages.buttons["rig"])
    user.press(Qt.Key.Key_K)
    assert user.space.page == "cameras"
    user.wait(lambda: user.panel.frames.count() == 2)  # even in the same pose
    assert len(list(calibrated.folder.glob("boards/poses-001/cam*/*.png"))) == 10


def test_the_options_reach_the_solve_and_bad_ones_are_refused_in_the_form(launch, project, tmp_path):
    user = at_the_board(launch(project))
    user.click(user.panel.options)
    assert "does not exist" in user.fill(flats=str(tmp_path / "wall")).problem.text()
    assert "above 0" in user.fill(flats="", focal_px="-300").problem.text()
    assert "above 0" in user.fill(focal_px="300", convergence_mm="0").problem.text()
    user.choose(user.dialog().entries["lens_model"].widget, "k1")
    user.fill(convergence_mm="inf")
    user.click(user.panel.collect)
    user.settle()
    rig = user.window.desk.rig
    assert rig.viewport.convergence_mm == float("inf")
    assert rig.quality.lens_model.split(",")[0] == "pinhole k1"
