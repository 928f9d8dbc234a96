"""The commands and workflows, on three small virtual cameras."""

import json
import shutil
from fractions import Fraction
from threading import Event

import av
import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

import calibration
import drivers
import recon
from app.cli import cli
from app.workflows.calibrate import observe_array, observe_files
from app.workflows.calibration_inputs import open_calibration_images, select_board_images
from app.workflows.demo import render_true_field, run_demo
from app.workflows.rectify import LightFieldBuilder, field_from_take
from app.workflows.source import FrameReader, Source
from common.board import BoardSpec
from common.errors import PlenorigError
from common.images import read_image, write_image
from recon.metrics import compute_psnr

BOARD = BoardSpec.parse("chessboard:9x6:35mm")
POSES = 9


def small_array(**options):
    return drivers.VirtualArray([(0, 0), (4, 0), (2, 3)], size=(400, 300), **options)


def run(*words):
    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False).output


def record(path, array, sets=1, rig=None):
    with (
        drivers.Recorder(path, array, rig=rig and calibration.to_document(rig)) as recorder,
        array.streaming(),
    ):
        for _ in range(sets):
            recorder.add(array.read())
    return drivers.open_take(path)


@pytest.fixture(scope="module")
def board_take(tmp_path_factory):
    """Each pose twice, as a still board gives."""
    path = tmp_path_factory.mktemp("boards") / "take"
    with small_array() as array, drivers.Recorder(path, array) as recorder, array.streaming():
        for pose in array.board_poses(BOARD, POSES):
            array.show_board(BOARD, pose)
            recorder.add(array.read())
            recorder.add(array.read())
    return drivers.open_take(path)


@pytest.fixture(scope="module")
def sets(board_take):
    return [drivers.develop_set(board_take.read(2 * pose)) for pose in range(POSES)]


@pytest.fixture(scope="module")
def rig(board_take):
    out = board_take.path.with_name("rig.json")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(out.parent))
        run(
            "calibrate",
            board_take.path,
            "--board",
            BOARD,
            "--out",
            out,
            "--no-report",
            "--most-frames",
            POSES,
            "--converge",
            900,
        )
    return calibration.load(out)


@pytest.fixture
def images(sets, tmp_path):
    for number, pictures in enumerate(sets, 5):
        for name, picture in pictures.items():
            (tmp_path / "images" / name).mkdir(parents=True, exist_ok=True)
            write_image(tmp_path / "images" / name / f"{name}_shot{number}.bmp", picture)
    return tmp_path / "images"


def assert_true_lenses(rig, rel=1e-3):
    truths = [camera.matrix[0, 0] for camera in small_array().truth.values()]
    assert sorted(camera.lens.mean_focal_px for camera in rig.cameras) == pytest.approx(
        sorted(truths), rel=rel
    )


def test_a_take_gives_a_rig_that_knows_its_cameras(rig):
    assert_true_lenses(rig)
    assert rig.cameras[1].readout == calibration.Readout("V000001", (0, 0, 400, 300))
    assert (rig.viewport.convergence_mm, rig.quality.cameras["cam0"].frames) == (900, POSES)


def test_folders_pair_by_number_and_gaps_are_listed(images, tmp_path):
    (images / "cam1" / "cam1_shot6.bmp").unlink()
    (images / "cam1" / "._cam1_shot7.bmp").write_bytes(b"resource fork")
    (images / "cam1" / "cam1_shot8.bmp").rename(images / "cam1" / "IMG_0008.BMP")
    (images / "cam2").rename(images / "<b>$\\x$ & é")
    output = run(
        "calibrate", images, "--board", BOARD, "--out", tmp_path / "rig.json", "--lens-mm", 4, "--pixel-um", 9
    )
    assert "Camera cam1: no picture for frame 6." in output
    assert_true_lenses(calibration.load(tmp_path / "rig.json"))
    report = (tmp_path / "rig.html").read_text(encoding="utf-8")
    assert report.count("data:image/png") == 3
    assert "&lt;b&gt;$\\x$ &amp; é" in report
    with pytest.raises(PlenorigError, match="already exists"):
        run("calibrate", images, "--board", BOARD, "--out", tmp_path / "rig.json")


def renumber(folder):
    for file in list(folder.iterdir()):
        file.rename(file.with_stem(file.stem.replace("shot", "1700000000")))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "does not exist"),
        (
            lambda images: (images / "cam1" / "cam1_shot7.bmp").write_text("?"),
            "cam1_shot7.bmp is not a readable image",
        ),
        (
            lambda images: shutil.copy(images / "cam1" / "cam1_shot7.bmp", images / "cam1" / "b07.bmp"),
            "both end in frame number 7",
        ),
        (
            lambda images: shutil.copytree(images / "cam1", images / "cam3"),
            "cam1 and cam3 have the very same",
        ),
        (lambda images: renumber(images / "cam2"), "cam2 has no frame number in common"),
        (
            lambda images: [file.unlink() for file in sorted((images / "cam0").iterdir())[2:]],
            "but camera cam0 in 2",
        ),
    ],
)
def test_bad_folders_are_refused_and_nothing_is_written(images, tmp_path, damage, cause):
    damage(images)
    with pytest.raises(PlenorigError, match=cause):
        run("calibrate", images, "--board", BOARD, "--out", tmp_path / "out" / "rig.json")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("board", [BOARD, "circles:10x8:25mm", "charuco:7x5:30mm:22mm:4X4_50"], ids=str)
@pytest.mark.parametrize(
    ("size", "level"),
    [((60, 80), 0), ((60, 80), 255), ((1, 1), 9), ((25, 25), 9), ((1, 3000), 9), ((24, 30000), 9)],
)
def test_blank_saturated_and_tiny_pictures_hold_no_board(tmp_path, board, size, level):
    (tmp_path / "cam0").mkdir()
    write_image(tmp_path / "cam0" / "1.png", np.full((*size, 3), level, np.uint8))
    with pytest.raises(PlenorigError, match="not found in any picture"):
        run("calibrate", tmp_path, "--board", board, "--out", tmp_path / "rig.json")


def test_only_frames_that_exist_are_dropped(images, tmp_path):
    words = "calibrate", images, "--board", BOARD, "--out", tmp_path / "rig.json", "--no-report", "--drop"
    with pytest.raises(PlenorigError, match="written like 3,7-9"):
        run(*words, "9-7")
    assert "Dropped frames 12-13 on request" in run(*words, "2,12-99999999999")


def test_rectify_keeps_its_rig_and_warns_of_views_with_nothing_in_common(rig, images, tmp_path):
    words = "rectify", images, "--out", tmp_path / "out", "--overwrite", "--rig"
    calibration.save(rig, tmp_path / "rig.json")
    assert "no field of view at 2 mm" in run(*words, tmp_path / "rig.json", "--converge", 2)
    calibration.save(rig, tmp_path / "out" / "rig.json")
    with pytest.raises(PlenorigError, match="would replace the input"):
        run(*words, tmp_path / "out" / "rig.json")


def test_counting_squares_for_corners_is_explained(images):
    for file in images.glob("*/*_shot[!5]*"):
        file.unlink()
    with pytest.raises(PlenorigError, match="must count inner corners"):
        run("calibrate", images, "--board", "chessboard:10x7:35mm", "--out", images / "rig.json")


def write_video(path, pictures, rate=30):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mjpeg", Fraction(rate), width=400, height=300, pix_fmt="yuvj420p")
        stream.codec_context.qmax = 2
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))


def test_videos_of_unequal_length_are_lined_up(sets, tmp_path):
    holds = [3, 7, 4, 5, 3, 6, 8, 4, 5]
    for name, early in (("cam0", 0), ("cam1", 41), ("cam2", 2)):
        frames = [pictures[name] for pictures, hold in zip(sets, holds, strict=True) for _ in range(hold)]
        write_video(tmp_path / f"{name}.avi", frames[:1] * early + frames)
    solution = calibration.solve(observe_files([tmp_path], BOARD, most_frames=12))
    notes = " ".join(solution.quality.notes)
    assert "cam1 has 86 frames, that of cam0 45" in notes
    assert "cam1 shows the same motion 41 frames later" in notes
    assert_true_lenses(solution.rig, rel=2e-3)  # Compression doubles the corners' noise.


def test_videos_at_different_rates_or_unreadable_are_refused(sets, tmp_path):
    for name, rate in (("cam0", 30), ("cam1", 25)):
        write_video(tmp_path / f"{name}.avi", [sets[0][name]] * 3, rate)
    with pytest.raises(PlenorigError, match="25 frames a second"):
        open_calibration_images([tmp_path])
    (tmp_path / "cam1.avi").write_text("?")
    with pytest.raises(PlenorigError, match=r"cam1\.avi is not a readable video"):
        open_calibration_images([tmp_path])


def test_skew_is_reported_apart_from_overlap(rig, tmp_path):
    with small_array(settings=drivers.ArraySettings(sync="software")) as array:
        take = record(tmp_path / "take", array)
    assert "4.0 ms apart" in select_board_images(open_calibration_images([take.path])).notes[0]
    assert "4.0 ms apart" in field_from_take(take, rig=rig)[1][0]


def test_a_live_array_is_guided_to_one_set_for_each_pose(board_take):
    hints = []
    with drivers.ReplayArray(board_take, realtime=False, loop=False) as array:
        observations = observe_array(array, BOARD, progress=lambda hint, _: hints.append(hint))
    assert len(observations.frames) == POSES
    assert "Hold the board still." in hints


def test_stopping_keeps_the_virtual_arrays_poses_so_far():
    stop = Event()
    seen = observe_array(small_array(), BOARD, stop=stop, progress=lambda _, done: done > 0.2 and stop.set())
    # Up to eight pictures are being searched when the request comes.
    assert 4 <= len(seen.frames) <= 7
    assert all(list(views) == seen.frames for views in seen.views.values())


def test_the_command_calibrates_an_array(tmp_path, monkeypatch):
    monkeypatch.setattr(drivers, "open_array", lambda kind: small_array())
    run("calibrate", "--array", "virtual", "--board", BOARD, "--out", tmp_path / "rig.json", "--no-report")
    assert_true_lenses(calibration.load(tmp_path / "rig.json"))


def test_rectify_writes_each_picture_under_its_stem(rig, images, tmp_path):
    calibration.save(rig, tmp_path / "rig.json")
    words = "rectify", images, "--rig", tmp_path / "rig.json", "--out", tmp_path / "out"
    run(*words)
    assert len(list((tmp_path / "out").glob("*/*.png"))) == 3 * POSES
    detect = calibration.Detector(BOARD)
    before, after = (
        detect(read_image(path))
        for path in (images / "cam1/cam1_shot7.bmp", tmp_path / "out/cam1/cam1_shot7.png")
    )
    assert (
        np.abs(rig.rectify_points("cam1", before.pixels)[after.ids] - after.pixels).mean() < 0.03
    )  # Detection twice.
    (images / "cam0" / "cam0_shot9.bmp").write_text("?")
    with pytest.raises(PlenorigError, match="not a readable image"):
        run(*words, "--overwrite")
    assert len(list((tmp_path / "out").glob("*/*.png"))) == 3 * POSES, "the earlier result is kept"
    with pytest.raises(PlenorigError, match="would replace the input"):
        run(*words[:-1], images, "--overwrite")


def test_flat_frames_from_a_take(images, tmp_path):
    with small_array() as array:
        array.show_flat()
        record(tmp_path / "flats", array, 2)
    output = run(
        "calibrate",
        images,
        "--board",
        BOARD,
        "--out",
        tmp_path / "rig.json",
        "--no-report",
        "--flats",
        tmp_path / "flats",
        "--drop",
        "5,12-13",
    )
    assert "matched on flat frames" in output
    assert "Dropped frames 5, 12-13" in output


def test_a_take_becomes_a_field_with_its_own_rig_and_a_bump_corrected(rig, tmp_path):
    with small_array() as array:
        clean, notes = field_from_take(record(tmp_path / "clean", array, rig=rig))
        assert (notes, clean.handedness, clean.grid, clean.optics.convergence_mm) == ([], (1, 1), (7, 9), 900)
        array.time_ns = 0
        array.bump("cam2", (0.3, 0.2, 0))
        bumped, notes = field_from_take(record(tmp_path / "bumped", array, rig=rig))
    assert notes[0].startswith("Camera cam2 has turned by 0.36°")
    inner = np.s_[2, 8:-8, 8:-8]
    assert (
        compute_psnr(bumped.views[inner], clean.views[inner]) > 36
    )  # Noise and the mosaic alone; uncorrected it is 22.


@pytest.mark.parametrize(
    "change",
    [
        {"region": (40, 20, 320, 240)},
        {"binning": 2},
        {"flip_x": True, "flip_y": True, "region": (0, 10, 380, 280)},
        {"flip_x": True},
    ],
    ids=str,
)
def test_another_region_binning_or_flip_is_converted_exactly(rig, tmp_path, change):
    with small_array() as array:
        array.apply(array.settings.changed(**change))
        pose = array.board_poses(BOARD, 1)[0]
        pose = drivers.BoardPose(pose.rotation, pose.centre_mm * 1.4)
        array.show_board(BOARD, pose)
        take = record(tmp_path / "take", array)
        reader = FrameReader.checked(Source(take.path, (4, 5)), rig=rig)
        maker = LightFieldBuilder(reader.geometry.rig, (4, 5))
        truth = render_true_field(array, maker, 0.0)
    assert "converted" in reader.notes[0]
    field, detect = reader.field(), calibration.Detector(BOARD)
    first, last = (detect(truth.views[cell]).pixels for cell in (0, 4))
    # A point moves linearly with the view's position, along both axes alike.
    expected = first + (last - first)[:, :1] / 4 * field.positions[2]
    assert np.abs(detect(field.views[2]).pixels - expected).mean() < 0.08  # Half a pixel's slip would show.


def test_a_take_from_other_cameras_is_refused(rig, tmp_path):
    with small_array(seed=1) as array, pytest.raises(PlenorigError, match="serial V001000"):
        field_from_take(record(tmp_path / "take", array), rig=rig)


def test_optics_give_the_true_distance(rig, tmp_path):
    with small_array() as array:
        array.show_board(BOARD, drivers.BoardPose(np.eye(3), np.array([0, 0, 650.0])))
        field, _ = field_from_take(record(tmp_path / "take", array), rig=rig)
    left, right = (calibration.Detector(BOARD)(view).pixels for view in field.views[:2])
    disparity = (left - right)[:, 0].mean() / (field.positions[1, 0] - field.positions[0, 0])
    assert field.optics.depth_mm(disparity) == pytest.approx(650, abs=1)  # 1 mm is 0.05 px here.


def test_rigs_go_out_and_come_back(rig, tmp_path):
    calibration.save(rig, tmp_path / "rig.json")
    run("rig", "export", tmp_path / "rig.json", "--to", "anipose", "--out", tmp_path / "rig.toml")
    run("rig", "import", tmp_path / "rig.toml", "--out", tmp_path / "back.json", "--names", "a, b,c")
    assert calibration.load(tmp_path / "back.json").names == ("a", "b", "c")
    assert np.allclose(calibration.load(tmp_path / "back.json").positions_mm, rig.positions_mm, atol=1e-6)
    assert "A4" in run("board", "chessboard:9x6:25mm", "--out", tmp_path / "board.svg")


def test_the_demo_beats_a_blend_and_writes_everything(tmp_path):
    scores = run_demo(tmp_path / "demo", "warp", device="cpu", size=(400, 300))
    assert scores.mean_db > 33 > 27 > scores.blend_db
    assert scores.parallax_px > 20
    assert json.loads((tmp_path / "demo" / "demo.json").read_text())["mean_db"] == scores.mean_db
    dense = recon.load(tmp_path / "demo" / "views")
    assert (dense.is_dense, dense.grid) == (True, (7, 7))
    assert read_image(tmp_path / "demo" / "epi_horizontal.png").shape[1] == dense.size[1]
    stack = [read_image(path) for path in sorted((tmp_path / "demo" / "focal_stack").iterdir())]
    assert cv2.PSNR(stack[0], stack[-1]) < 30


def test_a_poor_set_of_photographs_solves_and_is_called_poor(shared, tmp_path):
    folder, board = shared / "calibration" / "sets" / "charuco", "charuco:20x20:4mm:3.2mm:4X4_1000"
    run("calibrate", folder, "--board", board, "--out", tmp_path / "rig.json")
    assert calibration.load(tmp_path / "rig.json").quality.rms_px <= 2
    assert '<span class="poor">poor</span>' in (tmp_path / "rig.html").read_text(encoding="utf-8")
