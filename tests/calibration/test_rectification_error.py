import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from calibration import measure_rectification_error
from drivers.virtual.optics import create_rotation_matrix
from tests.calibration.scenes import PAIR, RAIL, SQUARE, create_cameras, render_frame


def create_ideal_cameras(positions):
    return create_cameras(positions, rotation_deg=0, focal_fraction=0, offset_mm=0)


def measure_cameras(cameras, positions):
    return measure_rectification_error(render_frame(cameras), dict(zip(cameras, positions, strict=True)))


@pytest.mark.parametrize("positions", [PAIR, RAIL, SQUARE])
def test_rectified_views_pass_in_every_handedness(positions):
    frame = render_frame(create_ideal_cameras(positions))
    for handedness in ((1, 1), (-1, 1), (1, -1), (-1, -1)):
        nominal = dict(zip(frame, np.multiply(positions, handedness), strict=True))
        error = measure_rectification_error(frame, nominal)
        assert not error.requires_scene_calibration
        assert error.match_count > 50 and max(error.shift_px, error.warp_px) < 0.1


@pytest.mark.parametrize("positions", [PAIR, RAIL, SQUARE])
def test_hand_mounted_cameras_require_calibration(positions):
    assert measure_cameras(create_cameras(positions), positions).requires_scene_calibration


@pytest.mark.parametrize(("shift_px", "expected"), [(2, False), (10, True)])
def test_only_a_large_shift_requires_calibration(shift_px, expected):
    cameras = create_ideal_cameras(PAIR)
    cameras["cam1"].matrix[1, 2] += shift_px
    error = measure_cameras(cameras, PAIR)
    assert error.shift_px == pytest.approx(shift_px, abs=0.1)
    assert error.requires_scene_calibration is expected


@pytest.mark.parametrize(("roll_deg", "expected"), [(0.2, False), (1, True), (180, True)])
def test_only_a_large_roll_requires_calibration(roll_deg, expected):
    cameras = create_ideal_cameras(PAIR)
    cameras["cam1"] = replace(cameras["cam1"], rotation=create_rotation_matrix([0, 0, roll_deg]))
    assert measure_cameras(cameras, PAIR).requires_scene_calibration is expected


def test_uneven_spacing_requires_calibration():
    cameras = create_ideal_cameras(((0, 0), (1.5, 0), (2, 0)))
    assert measure_cameras(cameras, RAIL[:3]).requires_scene_calibration


@pytest.mark.parametrize("noise", [0, 2, 60])
@pytest.mark.parametrize("shape", [(120, 160, 3), (4, 4, 1)])
def test_blank_or_unrelated_views_do_not_require_calibration(noise, shape):
    views = np.random.default_rng(0).normal(128, noise, (2, *shape)).clip(0, 255).astype(np.uint8)
    error = measure_rectification_error(
        dict(zip("ab", views, strict=True)), dict(zip("ab", PAIR, strict=True))
    )
    assert not error.requires_scene_calibration and error.match_count == 0


def test_the_measurement_imports_neither_scipy_nor_torch():
    script = (
        "import sys; from calibration import measure_rectification_error;"
        "sys.exit(bool({'scipy', 'torch'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
