import numpy as np
import pytest
from PyQt6.QtCore import QPoint, Qt

from app.models.monitor import CLIPPED_COLOUR, SHARP_COLOUR
from app.workflows.project import Project
from drivers import develop, load_settings, open_take
from drivers.settings import Wiring
from tests.app.window.conftest import small_array


@pytest.fixture
def user(launch, calibrated):
    user = launch(calibrated)
    user.space, user.cameras = user.window.capture, user.window.cameras
    user.wait(lambda: user.space.histogram.levels)
    return user


def has_colour(tile, colour):
    image = tile.image
    pixels = np.frombuffer(image.constBits().asstring(image.sizeInBytes()), np.uint8).reshape(-1, 4)
    return (pixels[:, 2::-1] == colour).all(axis=1).any()


def test_tiles_stand_as_mounted_and_zoom_together(user, qtbot):
    tiles = user.space.wall.tiles
    assert sorted(tiles, key=lambda name: tiles[name].x()) == ["cam3", "cam0", "cam2", "cam4", "cam1"]
    assert sorted(tiles, key=lambda name: tiles[name].y()) == ["cam0", "cam1", "cam2", "cam3", "cam4"]
    user.click(user.space.actual)
    user.drag(tiles["cam0"], tiles["cam0"].rect().center(), QPoint(5, 5))
    assert tiles["cam4"].scale == 1
    assert tiles["cam4"].zoom.centre[0] > 0.5
    qtbot.mouseDClick(tiles["cam2"], Qt.MouseButton.LeftButton)
    assert [name for name in tiles if tiles[name].isVisible()] == ["cam2"]


def test_one_camera_is_overexposed_and_the_aids_show_it(user, calibrated):
    space, tiles = user.space, user.space.wall.tiles
    user.click(tiles["cam1"], tiles["cam1"].rect().center())
    user.slide(space.settings.gain, 1.0)
    user.click(space.clipping)
    user.wait(
        lambda: list(space.histogram.levels) == ["cam1"] and space.histogram.levels["cam1"].clipped > 0.2
    )
    user.wait(
        lambda: has_colour(tiles["cam1"], CLIPPED_COLOUR) and user.cameras.array.actual["cam1"].gain_db == 18
    )
    user.settle()
    saved = load_settings(calibrated.settings_path)
    assert (saved.of("cam1").gain_db, saved.of("cam0").gain_db) == (18, 0)
    user.press(Qt.Key.Key_F)
    user.wait(lambda: has_colour(tiles["cam0"], SHARP_COLOUR) and "sharpness" in tiles["cam0"].note)
    user.click(space.settings.auto_expose)
    user.settle()
    assert len({camera.gain_db for camera in user.cameras.array.actual.values()}) == 1


def test_a_refused_setting_says_why_and_a_new_region_converts_the_rig(user):
    user.click(user.space.settings.sync)
    user.fill(rate_hz="500")
    assert "does not fit" in user.wait_for_error()
    assert user.cameras.array.rate_hz == 30
    user.click(user.space.settings.sensor)
    user.fill(region="32, 24, 256, 192")
    user.wait(lambda: user.space.wall.tiles["cam0"].extent.width() == 256)
    user.wait(lambda: user.cameras.rig.cameras[0].lens.size == (256, 192))


def test_recording_stills_and_takes_fills_the_list(user, calibrated):
    recorder, takes = user.space.recorder, user.space.takes
    user.press(Qt.Key.Key_Space)
    user.settle()
    user.click(recorder.record)
    user.wait(lambda: len(list(calibrated.folder.glob("takes/take-001/cam0/*.tif"))) > 2)
    user.press(Qt.Key.Key_Escape)
    assert not recorder.job.cancelled.is_set()
    user.click(recorder.record)
    user.settle()
    assert [card.path.name for card in takes.cards] == ["take-001", "still-001"]
    assert not takes.item(0).icon().isNull()
    take = open_take(takes.chosen)
    assert len(take) > 2
    assert not take.losses()

    takes.described.emit(take.path)
    assert "cam4" in user.dialog().text.toPlainText()
    user.dialog().accept()
    takes.replayed.emit(take.path)
    user.wait(lambda: user.cameras.array and user.cameras.array.kind == "replay")
    indices = []
    user.cameras.watch(lambda frames: frames.index, indices.append)
    user.wait(lambda: indices != sorted(indices))  # It goes round again.


def test_closing_during_a_recording_keeps_a_sound_take(user, calibrated):
    user.click(user.space.recorder.record)
    user.wait(lambda: list(calibrated.folder.glob("takes/take-001/cam0/*.tif")))
    user.window.close()
    take = open_take(calibrated.takes()[0])
    assert len(take) >= 1
    assert take.losses() == take.damage() == []
    assert user.cameras.array.closed


def test_an_unplugged_camera_and_a_bumped_one_are_named(user, monkeypatch):
    space = user.space
    monkeypatch.setattr("app.gui.capture.drift.CHECK_EVERY_S", 0)
    user.wait(lambda: "holds" in space.drift.label.text())
    user.cameras.use("Knocking", lambda array, *_: array.bump("cam3", (0.3, 0.3, 0)))
    space.drift._due = 0
    user.wait(lambda: "cam3 has turned" in space.drift.label.text())
    user.cameras.use("Pulling", lambda array, *_: array.unplug("cam1"))
    user.wait(lambda: space.wall.tiles["cam1"].trouble == "unplugged")
    assert space.health.item(1, 1).text() == "unplugged"
    user.wait(lambda: "cam1" in user.window.status.sync.toolTip())


def test_the_live_light_field_focuses_where_it_is_clicked(user):
    view = user.space.live_view
    user.click(user.space.live)
    user.wait(lambda: view.stage.frame)
    height, width = view.stage.frame.size
    depths_mm = []
    for y in (0.1 * height, 0.95 * height):  # the sky, and the grass
        user.click(view.stage, view.stage.to_widget(0.1 * width, y))
        depths_mm.append(view.review.field.optics.depth_mm(view.review.look.focus))
    assert depths_mm[0] > 2 * depths_mm[1]
    assert view.stage.epis[0].picture.shape == (7, width, 3)
    user.slide(view.aperture, 0.0)
    user.wait(lambda: len(view.review.field) == 15)  # two EPIs and two corners, of 49 cells


def test_white_balance_makes_the_scene_grey_in_every_camera(user, calibrated):
    user.cameras.configure(
        "Tinting", lambda array, _: array.apply(array.settings.changed("cam1", white_balance=(2, 0.5)))
    )
    user.settle()
    user.click(user.space.settings.auto_balance)
    user.settle()
    (gains,) = {camera.white_balance for camera in user.cameras.array.actual.values()}
    assert load_settings(calibrated.settings_path).of("cam1").white_balance == gains != (1, 1)
    user.click(user.space.recorder.still)
    user.settle()
    frame = open_take(calibrated.takes()[0]).read().frames["cam1"]
    light = develop(frame, bits=16, transfer="linear").mean(axis=(0, 1))
    # The gains suit the mean of five views without their highlights, so one view is only near grey.
    np.testing.assert_allclose(light / light[1], 1, atol=0.1)


def test_wiring_is_set_for_all_cameras_and_then_for_one(user, calibrated):
    settings = user.space.settings
    user.click(settings.wiring)
    user.choose(user.dialog().entries["supply_3v3"].widget, "off")
    user.fill(input_line="Line3")
    user.settle()
    user.choose(settings.camera, "cam2")
    user.click(settings.wiring)
    entries = user.dialog().entries
    assert (entries["input_line"].value(), entries["supply_3v3"].value()) == ("Line3", False)
    user.choose(entries["edge"].widget, "Falling")
    user.click(entries["invert_output"].widget)
    user.fill(input_line="")
    user.settle()
    saved = load_settings(calibrated.settings_path)
    assert saved == user.cameras.array.settings
    assert saved.get_wiring("cam0") == Wiring(input_line="Line3", supply_3v3=False)
    assert saved.get_wiring("cam2") == Wiring(supply_3v3=False, edge="FallingEdge", invert_output=True)


def test_serials_choose_the_cameras_and_are_remembered(launch, project):
    asked = []

    def stand_in(kind, serials, settings, fit_rate):
        asked.append((kind, serials))
        return small_array("virtual")

    project.choose(array="flir")
    user = launch(project, opener=stand_in)
    for typed, serials in (("0042, Basler-7x1;19", ("0042", "Basler-7x1", "19")), ("", ())):
        user.click(user.window.capture.serials)
        user.fill(serials=typed)
        user.wait(lambda serials=serials: asked[-1:] == [("flir", serials)] and user.window.cameras.array)
        assert Project(project.folder).choices.serials == serials


def test_a_time_lapse_keeps_one_set_an_interval_and_ends_by_itself(user, calibrated, qtbot):
    recorder = user.space.recorder
    for box, seconds in ((recorder.length, 0.9), (recorder.interval, 0.3)):
        box.selectAll()
        qtbot.keyClicks(box, box.textFromValue(seconds))
    user.click(recorder.record)
    user.settle()
    take = open_take(calibrated.takes()[0])
    assert take.interval_s == 0.3
    assert take.frames[0] == 0
    start_s = take.read(0).time_s
    for frame in take.frames:  # A busy machine may lose one, but none is early or out of its interval.
        assert frame == int((take.read(frame).time_s - start_s + 0.5 / 30) / 0.3) < 3
    assert len(take) == 3 or take.losses()
    assert not recorder.record.isChecked()
