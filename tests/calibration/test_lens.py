from dataclasses import replace

import numpy as np
import pytest

from calibration import Camera, Lens, Readout
from tests.calibration.synthetic import project_points

PINHOLE = Lens(
    (640, 480), (500, 505), (322, 236), (-0.3, 0.1, 1e-3, -2e-3, -0.01, 0.02, 0.01, 0.003, *[1e-3] * 4)
)
FISHEYE = Lens((640, 480), (280, 281), (322, 236), (-0.01, 0.02, -0.01, 0.002), fisheye=True)
RAYS = np.column_stack([np.random.default_rng(0).uniform(-0.7, 0.7, (200, 2)), np.ones(200)])


@pytest.mark.parametrize("lens", [PINHOLE, FISHEYE, PINHOLE.flip_horizontally()])
def test_projection_matches_opencv_and_is_invertible(lens):
    pixels = lens.project_rays(RAYS)
    # Both are double precision, and Newton's method runs to 1e-12.
    assert np.allclose(pixels, project_points(Camera("a", lens, np.eye(3), np.zeros(3)), RAYS), atol=1e-8)
    assert np.allclose(lens.unproject_pixels(pixels), RAYS, atol=1e-9)


def test_projection_is_nan_beyond_the_monotonic_radius():
    lens = replace(PINHOLE, distortion=(-0.6,))  # r - 0.6 r³ peaks at r = 0.745.
    assert lens.max_radius == pytest.approx(0.745, abs=0.01)
    assert np.isnan(lens.project_rays(np.array([[1.2, 0, 1], [0, 0, -1]]))).all()
    assert np.isnan(lens.unproject_pixels(np.array([[0.0, 0.0]]))).all()


def test_readouts_convert_exactly():
    full, cropped = Readout("a", (0, 0, 640, 480)), Readout("a", (100, 40, 400, 300), 2, (True, False))
    converted = full.convert_lens(PINHOLE, cropped)
    # The cropped image's first pixel bins sensor columns 498 and 499, and rows 40 and 41.
    assert converted.size == (200, 150)
    assert np.allclose(
        converted.project_rays(PINHOLE.unproject_pixels(np.array([498.5, 40.5]))), 0, atol=1e-8
    )
    assert np.allclose(cropped.convert_lens(converted, full).matrix, PINHOLE.matrix)
