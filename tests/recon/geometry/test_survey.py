from dataclasses import replace

import cv2
import numpy as np
import pytest

import recon
from common.errors import PlenorigError
from recon.evaluation import FIVE
from tests.recon.scenes import card_before_wall, mean_psnr

HANDEDNESSES = [(1, 1), (-1, 1), (1, -1), (-1, -1)]


@pytest.mark.parametrize("handedness", HANDEDNESSES)
def test_every_handedness_is_found_and_gives_the_same_views(handedness):
    upright = card_before_wall(FIVE, -1, 1.5)
    given = recon.survey(replace(upright, positions=3 + (upright.positions - 3) * handedness))
    assert given.handedness == handedness
    far, near = given.disparity_range
    assert -2 < far < -1 and 1.5 < near < 2.5
    view = recon.prepare(given, "warp").render(3 + np.array([1, -2]) * handedness)
    assert mean_psnr(view, recon.prepare(upright, "warp").render((4, 1))) > 60


@pytest.mark.parametrize(("axis", "expected"), [((1, 0), (-1, 1)), ((0, 1), (1, -1))])
def test_a_reversed_rail_is_found(axis, expected):
    field = card_before_wall(np.outer([0, 4, 8], axis), -1, 1)
    assert recon.survey(replace(field, positions=field.positions[::-1])).handedness == expected


def test_what_the_user_states_is_kept():
    field = replace(card_before_wall(FIVE, -1, 1.5), handedness=(-1, -1), disparity_range=(-3, 3))
    surveyed = recon.survey(field)
    assert (surveyed.handedness, surveyed.disparity_range) == ((-1, -1), (-3, 3))


def test_a_hundred_pixels_of_parallax_are_found_and_matched():
    field = card_before_wall([(0, 0), (2, 0), (4, 0), (1, 0)], 5, 50, size=(200, 640))
    dense = recon.reconstruct(field.subset([0, 1, 2]), (1, 5), "warp")
    assert dense.disparity_range[0] < 5 and dense.disparity_range[1] > 50
    assert mean_psnr(dense.views[1:2], field.views[3:]) > 30  # A plain blend scores 17.


def test_a_misaligned_view_is_found_and_allowed_for():
    shifts = np.zeros((5, 2))
    shifts[2] = 1.2, -0.8
    field = recon.survey(card_before_wall(FIVE, -1, 1, shifts=list(shifts)))
    # A shift common to all views cannot be seen. Tracking is good to about a twentieth of a pixel.
    assert np.allclose(field.misalignment_px, shifts - shifts.mean(axis=0), atol=0.1)
    confidence = [
        recon.prepare(each, "warp").maps((2, 2)).confidence.mean()
        for each in (field, replace(field, misalignment_px=None))
    ]
    assert confidence[0] > confidence[1] + 0.1


def test_the_range_of_a_vertically_shifted_pair_is_found():
    field = card_before_wall([(0, 0), (1, 0)], 8, 14, shifts=[(0, 0), (0, 10)])
    far, near = recon.survey(replace(field, handedness=(1, 1))).disparity_range
    assert 5 < far < 8 and 14 < near < 17


def test_the_range_of_a_scene_without_corners_is_found():
    stripes = cv2.GaussianBlur(np.random.default_rng(0).normal(128, 150, (1, 200)), (0, 0), 2).clip(0, 255)
    views = np.stack([np.tile(stripes[:, start : start + 160, None], (96, 1, 1)) for start in (0, 20)])
    field = recon.LightField(views.astype(np.uint8), np.array([(0, 0), (2, 0)]), handedness=(1, 1))
    far, near = recon.survey(field).disparity_range
    assert 8 < far < 10 < near < 12


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_views_raise_unless_the_range_is_specified(seed):
    noise = np.random.default_rng(seed).normal(128, 150, (2, 96, 128, 3))
    views = np.stack([cv2.GaussianBlur(view, (0, 0), 1 + seed) for view in noise]).clip(0, 255)
    field = recon.LightField(views.astype(np.uint8), np.array([(0, 0), (1, 0)]))
    with pytest.raises(PlenorigError, match="--disparity-range"):
        recon.survey(field)
    assert recon.survey(replace(field, disparity_range=(1, 3))).disparity_range == (1, 3)


@pytest.mark.parametrize("noise", [0, 1])
def test_blank_views_get_a_range_around_zero(noise):
    views = np.random.default_rng(0).normal(128, noise, (2, 64, 80, 3)).round().astype(np.uint8)
    far, near = recon.survey(recon.LightField(views, np.array([(0, 0), (1, 0)]))).disparity_range
    assert far < 0 < near
