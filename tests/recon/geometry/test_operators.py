import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from recon import LightField
from recon.geometry import filters
from recon.geometry.matching import find_min_cost_index
from recon.geometry.neighbours import Layout
from recon.geometry.sampling import Atlas, splat_and_close
from recon.geometry.tiles import Window


def layout(positions):
    return Layout(LightField(np.zeros((len(positions), 1, 1, 1), np.uint8), positions))


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("radius", [1, 2, 4, 8])
def test_filters_agree_with_torch(radius):
    planes = noise(2, 3, 21, 30)
    assert torch.equal(filters.dilate_planes(planes, radius), F.max_pool2d(planes, 2 * radius + 1, 1, radius))
    assert torch.equal(filters.erode_planes(planes, radius), -filters.dilate_planes(-planes, radius))
    padded = F.pad(planes, [radius] * 4, "replicate")
    torch.testing.assert_close(
        filters.blur_planes(planes, radius), F.avg_pool2d(F.avg_pool2d(padded, 2 * radius, 1), 2, 1)
    )


def test_doubling_keeps_the_samples_and_interpolates_a_wave():
    def wave(x):
        return torch.sin(x * 1.2).expand(len(x), -1)

    doubled = filters.upsample_lanczos(wave(torch.arange(32.0)))
    assert torch.equal(doubled[::2, ::2], wave(torch.arange(32.0)))
    # Lanczos-4 is within 1% at 0.19 cycles a pixel, where linear interpolation loses 17%.
    assert (doubled - wave(torch.arange(63.0) / 2))[:, 8:-8].abs().max() < 0.01


def test_cheapest_is_argmin():
    cost = (noise(2, 9, 8, 8) * 4).round()  # Rounded, so that there are ties.
    assert torch.equal(find_min_cost_index(cost), cost.argmin(1, keepdim=True))


def test_near_content_lies_further_left_in_a_camera_to_the_right():
    pictures = noise(2, 3, 6, 12)
    cameras = layout([(0, 0), (1, 0)]).select_blending_cameras(np.array([[0.0, 0.0]]), 2)
    colours, inside = Atlas(pictures).sample(cameras, torch.full((1, 1, 1, 6, 12), 3.0))
    torch.testing.assert_close(colours[0, 0, 0], pictures[0])
    torch.testing.assert_close(colours[0, 0, 1, ..., 3:], pictures[1, ..., :-3])
    assert inside[0, 0, 1, 0].tolist() == [0] * 3 + [1] * 9


def test_a_splat_keeps_the_nearer_surface_and_leaves_a_hole_behind_it():
    maps = torch.zeros(2, 1, 5, 24)
    maps[0, ..., 10:16] = 4
    cameras = (
        layout([(0, 0), (1, 0)])
        .select_blending_cameras(np.array([[1.0, 0.0]]), 2)
        .select_cameras(slice(1, 2))
    )
    disparity, covered = splat_and_close(maps, cameras, (5, 24))
    assert disparity[0, 0, 0, 2].nonzero().flatten().tolist() == list(range(6, 12))
    assert (covered[0, 0, 0, 2] == 0).nonzero().flatten().tolist() == list(range(12, 16))


def test_the_affine_prior_predicts_a_linear_trend():
    cameras = layout([(0, 0), (6, 0), (0, 6), (6, 6)]).select_blending_cameras(
        np.array([[1.0, 0.0], [7.0, 2.0]]), 4
    )
    assert torch.allclose(cameras.affine_prior.sum(1), torch.ones(2))
    # The ridge leaves a little bias; the plain prior's is 0.1 to 0.5 baselines.
    assert (cameras.affine_prior[..., None] * cameras.step).sum(1).abs().max() < 0.03


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 900), st.integers(1, 900), st.integers(1, 300_000), st.integers(0, 200))
def test_tiles_cover_each_pixel_once(height, width, max_px, margin):
    covered = np.zeros((height, width), int)
    for tile in Window.of((height, width)).split_tiles(max_px, margin):
        covered[tile.expand_by(margin, covered.shape).slices][
            tile.translate_into(tile.expand_by(margin, covered.shape)).slices
        ] += 1
    assert (covered == 1).all()
