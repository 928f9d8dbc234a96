from dataclasses import replace

import cv2
import numpy as np
import pytest

import drivers
from common.board import BoardSpec
from common.errors import PlenorigError
from drivers import LAYOUTS, Faults, VirtualArray, develop
from drivers.virtual.optics import Rays
from tests.drivers.helpers import read_sets

SMALL_SIZE = 160, 120


def project_points(camera, points_mm):
    """Project with OpenCV, which shares no code with the simulator."""
    rotation, shift = cv2.Rodrigues(camera.rotation)[0], -camera.rotation @ camera.position_mm
    return cv2.projectPoints(points_mm, rotation, shift, camera.matrix, camera.distortion)[0][:, 0]


def compute_psnr(a, b):
    return cv2.PSNR(*(cv2.cvtColor(image.astype(np.uint8), cv2.COLOR_RGB2GRAY) for image in (a, b)))


def develop_linear(frame):
    return develop(frame, bits=16, transfer="linear") / 65535


def test_layouts():
    columns, rows = zip(*LAYOUTS["five"], strict=True)
    assert len(set(columns)) == len(set(rows)) == 5
    grids = {name: VirtualArray(name, size=SMALL_SIZE).layout.grid for name in LAYOUTS}
    assert grids == {"five": (7, 7), "3x3": (7, 7), "corners": (7, 7), "rail": (1, 13)}
    array = VirtualArray([(0, 0), (2.5, 1)], size=SMALL_SIZE)
    for info, camera in zip(array.cameras, array.truth.values(), strict=True):
        assert 0 < np.linalg.norm(camera.position_mm - array.layout.get_position_mm(info.position)) <= 1
    for layout in ("ring", [], [(0, 0), (0, 0)]):
        with pytest.raises(PlenorigError, match="layout"):
            VirtualArray(layout)


def test_the_same_seed_gives_the_same_frames():
    first, again, other = (
        VirtualArray(size=SMALL_SIZE, seed=seed).still().frames["cam1"] for seed in (1, 1, 2)
    )
    assert np.array_equal(first.pixels, again.pixels)
    assert first.timestamp_ns == again.timestamp_ns
    assert not np.array_equal(first.pixels, other.pixels)


def test_rays_invert_opencvs_lens_model():
    camera = VirtualArray(seed=4).truth["cam3"]
    slopes = Rays(camera).slopes[::79, ::71].reshape(-1, 2)
    points = np.column_stack([slopes, np.ones(len(slopes))]) @ camera.rotation + camera.position_mm
    pixels = np.stack(np.meshgrid(np.arange(0, 640, 71), np.arange(0, 480, 79)), -1).reshape(-1, 2)
    assert np.abs(project_points(camera, points) - pixels).max() < 1e-3  # Five rounds, in float32.


def test_board_corners_lie_where_the_true_parameters_put_them():
    board, array = BoardSpec.parse("chessboard:9x6:25mm"), VirtualArray([(0, 0), (6, 6)])
    errors = []
    for pose in array.board_poses(board, 6):
        array.show_board(board, pose)
        for name, frame in array.still().frames.items():
            expected = project_points(array.truth[name], pose.transform_to_world(board, board.points_mm()))
            assert ((expected > 0) & (expected < (639, 479))).all()
            grey = cv2.GaussianBlur(develop_linear(frame).mean(axis=2).astype(np.float32), (0, 0), 1.2)
            start = (expected + 0.4).astype(np.float32)
            errors.append(cv2.cornerSubPix(grey, start, (6, 6), (-1, -1), (3, 50, 1e-4)) - expected)
    errors = np.vstack(errors)
    # OpenCV's refiner scatters by about 0.02 px on these; a half-texel offset would bias it by 0.15.
    assert np.abs(errors.mean(axis=0)).max() < 0.005
    assert np.sqrt((errors**2).mean()) < 0.04


def test_a_frame_shows_the_true_view_of_its_camera_and_instant():
    array = VirtualArray([(3, 3)], settings=drivers.ArraySettings(rate_hz=1))
    camera = array.truth["cam0"] = replace(array.truth["cam0"], gains=np.ones(3), vignetting=0.0)
    array.start()
    frames = read_sets(array, 3)[-1]
    image = develop(frames.frames["cam0"])
    assert frames.time_s == 2
    assert compute_psnr(image, array.true_view(camera, 2.0)) > 40  # Demosaicing and noise leave 42 dB.
    assert compute_psnr(image, array.true_view(camera, 0.0)) < 30  # The balloon has moved.


def test_the_scene_has_the_stated_parallax_and_near_things_move_left():
    array = VirtualArray()
    left, right = (array.true_view(array.ideal_camera((column, 3))) for column in (1, 4))
    shifts = []
    for window in (np.s_[10:70, 60:200], np.s_[378:402, 415:440]):  # Sky, and a poppy.
        rows, columns = window
        scores = cv2.matchTemplate(right[rows], left[window], cv2.TM_SQDIFF)
        shifts.append(columns.start - scores.argmin())
    expected = 704 * 3 * 12 / np.array(array.depth_range_mm[::-1])
    assert shifts == pytest.approx(expected, abs=0.6)  # Matching is to whole pixels.
    assert shifts[1] - shifts[0] > 20


def test_flat_frames_show_gain_vignetting_and_linearity():
    array = VirtualArray([(0, 0)], size=SMALL_SIZE)
    array.show_flat(0.3)
    camera = array.truth["cam0"]
    expected = 0.3 * camera.gains * Rays(camera).compute_falloff()[..., None]
    for values, scale in (({}, 1), ({"exposure_us": 5000, "gain_db": 12.04, "pixel_format": "BayerGB16"}, 2)):
        array.apply(array.settings.changed(**values))
        ratio = develop_linear(array.still().frames["cam0"]) / expected / scale
        assert ratio.mean(axis=(0, 1)) == pytest.approx(1, abs=0.002)  # 2% noise over 4,800 samples.
        assert 0.003 < ratio.std() < 0.04


def test_region_binning_and_flips_show_the_matching_part_of_the_sensor():
    array = VirtualArray(
        [(0, 0)], size=(320, 240), settings=drivers.ArraySettings().changed(pixel_format="Mono16")
    )
    full_image = develop_linear(array.still().frames["cam0"])
    array.apply(array.settings.changed(binning=2, flip_x=True, flip_y=True, region=(10, 4, 100, 60)))
    region_image = develop_linear(array.still().frames["cam0"])[::-1, ::-1, 0]
    left, top, width, height = array.actual["cam0"].get_sensor_region((320, 240))
    smooth = cv2.GaussianBlur(full_image, (0, 0), 1.1)[top : top + height, left : left + width]
    # Noise leaves 0.002. An offset of one sensor pixel gives 0.01.
    assert np.abs(region_image - cv2.resize(smooth, (100, 60), interpolation=cv2.INTER_AREA)).mean() < 0.004


def test_rotation_drift_affects_one_camera():
    array = VirtualArray([(0, 0), (1, 0)], size=(320, 240))
    before = array.still()
    array.bump("cam1", (0, 1, 0))
    after = array.still()
    greys = (
        [develop_linear(frame_set.frames[name])[100:200, :, 1].copy() for frame_set in (before, after)]
        for name in array.names
    )
    still, moved = (cv2.phaseCorrelate(*pair)[0][0] for pair in greys)
    assert still == pytest.approx(0, abs=0.1)
    assert moved == pytest.approx(
        352 * np.radians(1), rel=0.15
    )  # Perspective stretches it towards the sides.


def test_software_sync_shows_its_skew():
    assert (
        VirtualArray(size=SMALL_SIZE, settings=drivers.ArraySettings(sync="software")).still().skew_us == 8000
    )


def test_faults_on_request():
    array = VirtualArray(size=(32, 24), faults=Faults(0.05, 0.05, 0.05, drift_ppm=100, first_id=65500))
    array.show_flat()
    array.start()
    sets = read_sets(array, 200)
    assert all(
        frames.time_s == pytest.approx(frames.index / 30, abs=2e-4) for frames in sets
    )  # 1 s of drift.
    assert min(frame.frame_id for frame in sets[-1].frames.values()) < 200
    assert all(
        health.dropped and health.incomplete and health.missed_triggers for health in array.health().values()
    )
    array.inject_faults(Faults())
    array.unplug("cam2")
    assert array.read().missing == ("cam2",)
    with pytest.raises(PlenorigError, match="camera cam2: unplugged"):
        array.still(0)
    array.plug("cam2")
    assert array.read().complete


@pytest.mark.parametrize("start_us", [100, 30_000])
def test_auto_exposure_and_balance_converge_from_either_side(start_us):
    array = VirtualArray(size=SMALL_SIZE, settings=drivers.ArraySettings().changed(exposure_us=start_us))
    array.show_flat(0.9)
    array.truth = {
        name: replace(camera, gains=camera.gains * (0.5, 1, 0.8)) for name, camera in array.truth.items()
    }
    drivers.auto_expose(array)
    drivers.auto_balance(array)
    images = np.array([develop_linear(frame) for frame in array.still().frames.values()])
    highlight = np.percentile(images[..., 1], 99, axis=(1, 2)).max()
    assert highlight == pytest.approx(0.85, abs=0.05)  # The search stops within 4%.
    assert np.ptp(images.mean(axis=(0, 1, 2))) < 0.01  # Per-camera colour errors of 3% average out.
