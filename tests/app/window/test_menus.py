"""The File and Rig menus' commands, each from the click to the files that it leaves."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import recon
from app.workflows.capture import record
from app.workflows.source import Source
from calibration.exchange import import_rig
from common.images import read_image, write_image
from drivers import ArraySettings, Take, VirtualArray, develop_set, load_settings, save_settings
from recon.files import Hints
from recon.files.sequences import get_frame_directory, list_finished_frames
from tests.app.files.layouts import write_tiled_images
from tests.app.window.conftest import SENSOR, User


@pytest.fixture
def user(launch, calibrated, fields):
    """In the Review workspace, so no camera is connected yet."""
    user = launch(calibrated, Source(fields / "sparse"))
    user.settle()
    return user


@pytest.fixture(scope="module")
def take(tmp_path_factory):
    """Two sets, recorded without a rig."""
    with VirtualArray(size=SENSOR) as array:
        return record(array, tmp_path_factory.mktemp("takes") / "walk", sets=2)


def test_the_system_check_covers_the_cameras_only_once_they_are_connected(user, monkeypatch):
    cameras, running = user.window.cameras, []

    def disk_bytes_s(folder, megabytes):
        running.append(bool(cameras.array and cameras.array.running))
        return 1e9

    def report():
        user.menu("Rig", "Check the system")
        text = user.dialog().text.toPlainText()
        user.dialog().accept()
        return text

    monkeypatch.setattr("app.workflows.doctor.disk_bytes_s", disk_bytes_s)
    monkeypatch.setattr("app.workflows.doctor.WIRING_TEST_S", 0.1)
    alone = report()
    assert all(f" {subject}: " in alone for subject in ("GPU", "Qt", "PySpin", "Aravis", "Disk"))
    assert "Camera cam" not in alone
    assert cameras.array is None

    user.click(user.window.tabs, user.window.tabs.tabRect(0).center())
    user.wait(lambda: user.window.capture.histogram.levels)
    connected = report()
    assert "takes 1000 MB/s; this array needs 12" in connected
    assert all(f"Camera {name}: " in connected for name in cameras.array.names)
    assert running == [False, False]  # Sets that nobody reads would count as lost frames.
    user.wait(lambda: cameras.array.running)


def test_a_take_and_then_camera_folders_are_rectified(user, calibrated, take, answer):
    rig = user.window.desk.rig
    answer(take.path)
    user.menu("Rig", "Rectify pictures")
    user.settle()
    out = calibrated.folder / "exports" / "walk-rectified-001"
    assert sorted(path.relative_to(out).as_posix() for path in out.glob("*/*")) == [
        f"{name}/{frame:06}.png" for name in rig.names for frame in (0, 1)
    ]
    assert read_image(out / "cam3/000001.png").shape == (*rig.viewport.size[::-1], 3)

    raw = calibrated.folder / "raw"
    (raw / "cam1").mkdir(parents=True)
    write_image(raw / "cam1" / "a.png", np.full((*SENSOR[::-1], 3), 128, np.uint8))
    answer(raw)
    user.menu("Rig", "Rectify pictures")
    user.settle()
    assert (calibrated.folder / "exports/raw-rectified-001/cam1/a.png").is_file()
    assert "no picture from camera cam0" in user.window.banner.text.text()


def test_tiled_footage_is_calibrated_from_its_scene_and_reviewed_through_that_rig(
    user: User, take: Take, answer: Callable[[Path], None], tmp_path: Path
) -> None:
    frames = [list(develop_set(frame_set).values())[:3] for frame_set in take]
    path = write_tiled_images(tmp_path / "tiled", frames)[0]
    user.menu("Rig", "Footage options")
    user.fill(views="1x3")
    answer(path)
    user.menu("Rig", "Calibrate from a scene")
    user.fill(baseline_mm="50")
    user.settle()
    assert user.window.desk.rig.scene_quality.error_after_px < 0.3

    user.window.review.open(Source(path, hints=Hints(views=(1, 3), from_scene=False)))
    user.settle()
    assert user.window.review.review.scene.original.optics is None
    user.menu("File", "Reading options")
    user.fill(rig=str(shutil.copy(user.window.desk.project.rig_path, tmp_path)))
    user.settle()
    scene = user.window.review.review.scene
    assert (len(scene.original), scene.frames) == (3, (0, 1))
    assert scene.original.optics


def test_kalibr_and_anipose_files_hold_the_rig(user, monkeypatch):
    def baselines_mm(rig):
        return np.linalg.norm(rig.positions_mm[:, None] - rig.positions_mm, axis=2)

    monkeypatch.setattr("app.gui.widgets.dialogs.ask_new_file", lambda _, __, suggestion: suggestion)
    rig, exports = user.window.desk.rig, user.window.desk.project.folder / "exports"
    for title, name in (("Kalibr", "rig-kalibr-001.yaml"), ("anipose", "rig-anipose-001.toml")):
        user.menu("Rig", "Export the rig", title)
        user.settle()
        found, _ = import_rig([exports / name])
        # Both formats write doubles in full, so only the change of frame rounds.
        np.testing.assert_allclose(baselines_mm(found), baselines_mm(rig), atol=1e-6)
        np.testing.assert_allclose(found.cameras[3].lens.focal_px, rig.cameras[3].lens.focal_px)


def test_settings_are_saved_and_loaded_and_a_bad_file_changes_nothing(user, calibrated, answer, tmp_path):
    path = tmp_path / "studio.json"
    answer(path)
    user.menu("Rig", "Save camera settings")
    user.settle()
    array = user.window.cameras.array
    assert load_settings(path) == array.settings

    wanted = array.settings.changed(exposure_us=4000).changed("cam2", gain_db=6)
    save_settings(wanted, path, overwrite=True)
    user.menu("Rig", "Load camera settings")
    user.settle()
    assert array.settings == wanted
    assert user.window.capture.settings.exposure.reading.text() == "4 ms"

    save_settings(ArraySettings().changed("left", gain_db=3), path, overwrite=True)
    user.menu("Rig", "Load camera settings")
    assert "camera left" in user.wait_for_error()
    user.settle()
    assert array.settings == load_settings(calibrated.settings_path) == wanted


def test_every_frame_is_reconstructed_as_the_toolbar_says_and_resumes(user, calibrated, take, qtbot):
    space, shelf = user.window.review, calibrated.folder / "fields"

    def run(columns):
        space.rows.setValue(3)
        space.columns.setValue(columns)
        user.menu("File", "Reconstruct every frame")
        user.settle()
        return sorted(shelf.iterdir())

    with qtbot.captureExceptions() as raised:
        user.menu("File", "Reconstruct every frame")
    assert "open a take" in str(raised[0][1])

    space.open(Source(take.path).at(1))  # as after scrubbing
    user.settle()
    (first,) = run(columns=3)
    assert list(list_finished_frames(first)) == [0, 1]
    kept = (get_frame_directory(first, 0) / "field.json").stat().st_mtime_ns
    shutil.rmtree(get_frame_directory(first, 1))  # as after cancelling
    assert run(columns=3) == [first]
    assert (get_frame_directory(first, 0) / "field.json").stat().st_mtime_ns == kept
    dense = recon.load(get_frame_directory(first, 1))
    assert (dense.grid, dense.is_dense, dense.method) == ((3, 3), True, "warp")

    _, second = run(columns=4)
    user.menu("File", "Open a reconstruction", second.name)
    user.settle()
    assert (space.review.scene.frames, space.review.field.grid) == ((0, 1), (3, 4))
    user.menu("File", "Reconstruct every frame")
    assert "has a view already" in user.wait_for_error()
