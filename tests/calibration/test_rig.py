import json
import math
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import calibration
from calibration import Lens, Readout, Rectifier, Rig, Shading
from common.colour import linear_to_srgb, srgb_to_linear
from common.errors import PlenorigError
from tests.calibration.synthetic import SIZE, make_cameras, make_rotation, project_points

FIVE_CELLS = np.array([(1, 0), (6, 1), (3, 3), (0, 5), (5, 6)])


def make_rig(positions, convergence_mm=700.0):
    return Rig.from_cameras(make_cameras([(x, y, 0) for x, y in positions]), convergence_mm)


@pytest.mark.parametrize("convergence_mm", [700.0, math.inf])
def test_near_points_move_left_and_disparity_gives_depth(convergence_mm):
    rig = make_rig([(-30, 0), (30, 0)], convergence_mm)
    points = np.array([[20.0, -30, 500], [-50, 40, 700], [0, 90, 2000]])
    left, right = (rig.rectify_points(camera.name, project_points(camera, points)) for camera in rig.cameras)
    assert np.allclose(left[:, 1], right[:, 1], atol=1e-6)
    assert right[0, 0] < left[0, 0]
    assert np.allclose(rig.depth_mm((left - right)[:, 0] / 60), points[:, 2])
    assert np.isclose(left[1, 0], right[1, 0]) == (convergence_mm == 700)


def test_the_frame_does_not_depend_on_how_the_cameras_were_posed():
    cameras = make_cameras([(x, y, 0) for x, y in FIVE_CELLS * 12])
    moved = [
        camera.transform_to_frame(make_rotation(40, -70, 100), np.array([500.0, -20, 90]))
        for camera in cameras
    ]
    assert np.allclose(Rig.from_cameras(moved).positions_mm[:, :2], (FIVE_CELLS - 3) * 12, atol=1e-6)


def test_a_camera_off_the_plane_is_exact_at_the_convergence_distance():
    rig = Rig.from_cameras(make_cameras([(-60, 0, 0), (0, 0, 9), (60, 0, 0)]), 700)
    point = np.array([[150.0, 100, 700]])
    positions = [rig.rectify_points(camera.name, project_points(camera, point)) for camera in rig.cameras]
    assert np.ptp(positions, axis=0).max() < 1e-6


@pytest.mark.parametrize(
    ("positions", "kind", "grid", "default"),
    [
        (FIVE_CELLS * 12, "grid", (7, 7), (7, 7)),
        ([(x, y) for x in (0, 40, 80) for y in (0, 40, 80)], "grid", (3, 3), (7, 7)),
        ([(0, 0), (80, 0), (0, 40), (80, 40)], "grid", (2, 3), (4, 7)),
        ([(x, 0) for x in range(0, 150, 30)], "rail", (1, 5), (1, 9)),
        ([(0, y) for y in (0, 50)], "rail", (2, 1), (7, 1)),
        ([(0, 0), (97, 13), (41, 58), (17, 83), (71, 31), (88, 77)], "irregular", None, (6, 7)),
    ],
)
def test_the_layout_comes_from_the_positions(positions, kind, grid, default):
    rig = make_rig(positions + np.random.default_rng(0).uniform(-0.7, 0.7, (len(positions), 2)))
    assert (rig.layout.kind, rig.layout.grid, rig.choose_default_grid()) == (kind, grid, default)


def test_the_grid_is_fitted_and_cameras_are_not_snapped():
    rig = make_rig(FIVE_CELLS * 12 + np.random.default_rng(1).uniform(-1, 1, (5, 2)))
    fit = rig.fit_grid((7, 7))
    assert 0.02 < np.abs(fit.positions - FIVE_CELLS).max() < 0.12  # Up to 1 mm off, in steps of 12.
    assert np.allclose(fit.convert_to_mm(fit.positions), rig.positions_mm[:, :2])
    assert rig.fit_grid((13, 13)).mm_per_step == pytest.approx(fit.mm_per_step / 2)


def test_a_grid_perpendicular_to_a_rail_raises():
    with pytest.raises(PlenorigError, match="side by side"):
        make_rig([(0, 0), (50, 0)]).fit_grid((7, 1))


@pytest.mark.parametrize("scale", [1.0, 0.5])
@pytest.mark.parametrize("fisheye", [False, True])
def test_image_and_point_rectification_agree(fisheye, scale):
    cameras = make_cameras()
    if fisheye:
        cameras[1] = replace(
            cameras[1], lens=Lens(SIZE, (600, 600), (320, 240), (0.05, -0.02), True).flip_horizontally()
        )
    rig, spot = Rig.from_cameras(cameras, 600), np.array([150.3, 340.6])
    x, y = np.meshgrid(np.arange(640), np.arange(480))
    gaussian = np.exp(-((x - spot[0]) ** 2 + (y - spot[1]) ** 2) / 32)
    image = np.rint(6e4 * gaussian).astype(np.uint16)[..., None]
    view = Rectifier(rig, scale=scale).rectify("cam1", image)
    moments = cv2.moments(view)
    expected = (rig.rectify_points("cam1", spot[None])[0] + 0.5) * scale - 0.5
    assert (view.dtype, view.shape[2]) == (np.uint16, 1)
    # OpenCV's Lanczos filter works in steps of 1/32 px.
    assert np.allclose(np.array([moments["m10"], moments["m01"]]) / moments["m00"], expected, atol=0.03)


def test_every_camera_fills_a_large_common_viewport():
    rig = make_rig(FIVE_CELLS * 12)
    views = Rectifier(rig).rectify_all(dict.fromkeys(rig.names, np.full((480, 640, 3), 90, np.uint8)))
    assert (views == 90).all()
    assert views.shape[1] * views.shape[2] > 0.75 * 640 * 480


@pytest.mark.parametrize("transfer", ["srgb", "linear"])
def test_gains_apply_to_linear_light_and_preserve_clipped_pixels(transfer):
    rig, gain = make_rig([(0, 0), (50, 0)]), np.array([1.2, 1.0, 0.85])
    rig = rig.replace_cameras([replace(camera, shading=Shading(tuple(gain))) for camera in rig.cameras])
    rectifier = pickle.loads(pickle.dumps(Rectifier(rig)))
    for level in (0, 20, 128, 255):
        actual = rectifier.rectify("cam0", np.full((480, 640, 3), level, np.uint8), transfer)[200, 300]
        expected = (
            linear_to_srgb(srgb_to_linear(np.array(level / 255)) / gain) * 255
            if transfer == "srgb"
            else level / gain
        )
        assert np.abs(actual - (255 if level == 255 else expected)).max() <= 0.51  # Rounding error.


def test_an_image_of_the_wrong_size_raises():
    with pytest.raises(PlenorigError, match="320×240 images, but was calibrated at 640×480"):
        Rectifier(make_rig([(0, 0), (50, 0)])).rectify("cam0", np.zeros((240, 320, 3), np.uint8))


def test_cameras_are_matched_by_serial():
    rig, (a, b, c) = make_rig([(0, 0), (50, 0)]), (Readout(serial, (0, 0, *SIZE)) for serial in "abc")
    rig = rig.replace_cameras(
        [replace(camera, readout=r) for camera, r in zip(rig.cameras, (a, b), strict=True)]
    )
    assert rig.adapt_to_readouts({"cam1": b, "cam0": a}) == (rig, [])
    swapped, notes = rig.adapt_to_readouts({"cam0": b, "cam1": a})
    assert swapped.get_camera("cam0").lens == rig.get_camera("cam1").lens
    assert "by its serial" in notes[0]
    with pytest.raises(PlenorigError, match=r"serial c\) is not in the rig"):
        rig.adapt_to_readouts({"cam0": a, "cam1": c})


def test_a_rig_round_trips_through_its_file(virtual_solution, tmp_path):
    rig = virtual_solution.rig.adjust_convergence(math.inf)
    calibration.save(rig, tmp_path / "rig.json")
    loaded = calibration.load(str(tmp_path / "rig.json"))
    assert calibration.to_document(loaded) == calibration.to_document(rig)
    assert (loaded.viewport, loaded.quality) == (rig.viewport, rig.quality)
    assert "Infinity" not in (tmp_path / "rig.json").read_text()


VERSION_1 = Path(__file__).parent / "fixtures" / "rig-v1.json"


def test_version_1_opens():
    rig = calibration.load(VERSION_1)
    assert (rig.names, rig.quality.verdict, rig.cameras[0].readout.serial) == (
        ("cam0", "cam1"),
        "good",
        "V000000",
    )
    assert np.allclose(rig.rectify_points("cam1", [[100, 100]]), [[100.9701, 86.1023]], atol=1e-3)


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda document: document.update(version=3), "upgrade"),
        (lambda document: document.pop("viewport"), "viewport is missing"),
        (lambda document: document.update(cameras=[]), "not a valid rig"),
        (lambda document: document["cameras"][0].update(rotation=[[1, 0, 0]] * 3), "not a rotation"),
        (
            lambda document: document["cameras"][0]["lens"].update(focal_px=[math.nan, 1]),
            "focal length .* not nan",
        ),
        (
            lambda document: document["cameras"][1]["lens"].update(size=[640]),
            r"cameras\[1\].lens.size cannot",
        ),
        (lambda document: document["cameras"][0]["lens"].update(distorsion=[0.1]), "no 'distorsion'"),
        (lambda document: document["cameras"][0]["shading"].update(gain=[0, 1, 1]), "gains must be from"),
        (lambda document: document["viewport"].update(size=[30000, 30000]), "from 2 to 5120 px"),
        (lambda document: document["viewport"].update(convergence_mm=0), "not in front of the cameras"),
        (lambda document: document["cameras"][0].update(name="../cam0"), "not a valid directory name"),
    ],
)
def test_a_corrupt_rig_raises(corrupt, expected_message):
    document = json.loads(VERSION_1.read_text())
    corrupt(document)
    with pytest.raises(PlenorigError, match=expected_message):
        calibration.from_document(document)


def test_loading_and_rectifying_import_no_slow_library():
    # A lazily loaded pydantic has a placeholder in sys.modules; importing it loads pydantic_core.
    code = (
        f"import sys, calibration, app.workflows.rectify; calibration.load({str(VERSION_1)!r});"
        "print([name for name in ('torch', 'matplotlib', 'scipy', 'pydantic_core') if name in sys.modules])"
    )
    root = Path(calibration.__file__).parents[1]
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True).stdout
        == "[]\n"
    )
