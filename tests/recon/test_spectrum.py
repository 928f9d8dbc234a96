import numpy as np
import pytest
import torch

from recon import spectrum

WIDTH = 256


def plane(offsets, disparity, top_frequency=0.25, seed=0):
    """The EPI of a textured plane, in closed form. It wraps round in width, and its spread is about 1."""
    rng = np.random.default_rng(seed)
    cycles = np.arange(4, int(top_frequency * WIDTH))
    x = np.arange(WIDTH) + disparity * np.asarray(offsets)[:, None]
    waves = np.cos(2 * np.pi * (x[..., None] * cycles / WIDTH + rng.random(len(cycles))))
    return torch.tensor(waves.sum(-1) * np.sqrt(2 / len(cycles)), dtype=torch.float32)


def test_a_shear_at_the_planes_disparity_lines_its_views_up():
    offsets = np.array([-3, -1.3, 0, 2.5])
    epi = plane(offsets, 1.7)
    # Lanczos interpolation errs by about 1% at half the Nyquist frequency.
    assert (spectrum.shear(epi, offsets, 1.7) - epi[2])[:, 12:-12].abs().max() < 0.04


def test_a_near_point_moves_left_and_comes_to_focus_at_a_positive_disparity():
    epi = torch.zeros(3, 21)
    epi[[0, 1, 2], [12, 10, 8]] = 1
    stack = spectrum.focal_stack(epi, [-1, 0, 1], [-2, 0, 2])
    assert stack[:, 10].tolist() == pytest.approx([0.5, 0.5, 1], abs=1e-6)


def test_the_two_constructions_agree():
    offsets, disparities = np.array([-4, -2.5, 0, 1, 4]), spectrum.layer_disparities((-1, 2), 12)
    fade = torch.hann_window(WIDTH) ** 2  # so that wrapping round and repeating the edge are the same
    epi = torch.stack([plane(offsets, 1.3), plane(offsets, -0.6, seed=1)]) * fade
    by_stack = spectrum.efs_from_stack(spectrum.focal_stack(epi, offsets, disparities))
    by_slices = spectrum.efs_from_slices(epi, offsets, disparities)
    assert spectrum.energy_loss(by_stack, by_slices).max() < 1e-4  # Lanczos: 1% in amplitude


@pytest.mark.parametrize("shape", [(8, 32), (7, 32), (8, 31), (1, 5)])
def test_the_spectrum_is_conjugate_symmetric_and_invertible(shape):
    stack = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    efs = spectrum.efs_from_stack(stack)
    torch.testing.assert_close(spectrum.mirrored(efs), efs)
    torch.testing.assert_close(spectrum.stack_from_efs(efs), stack)


@pytest.mark.parametrize("disparity", [-3.0, 0.4, 2.5])
def test_each_view_makes_one_line_whatever_the_depth(disparity):
    offsets, layers, gap = np.array([-8, -4, 0, 4, 8]), 64, 1 / 8
    disparities = spectrum.layer_disparities((-4, 4), layers)
    magnitude = spectrum.efs_from_slices(plane(offsets, disparity), offsets, disparities).abs()
    for cycles in (16, 32, 48):
        column = magnitude[:, WIDTH // 2 + cycles]
        lines = layers // 2 - offsets * gap * layers * cycles / WIDTH
        assert (column > 0.01 * column.max()).nonzero()[:, 0].tolist() == sorted(lines)


def test_the_layer_count_follows_the_papers_example():
    # Fig. 6: 200 views, kB = 9, and depths from 4 to 100.
    assert spectrum.layer_count((9 / 100, 9 / 4), 200) == 215
    assert spectrum.layer_count((0.3, 0.3), 7) == 1


def round_trip_loss(disparity, layers):
    offsets, disparities = np.arange(41) - 20, spectrum.layer_disparities((-1, 1), layers)
    epi = plane(offsets, disparity, top_frequency=0.45)
    restored = spectrum.back_project(
        spectrum.efs_from_slices(epi, offsets, disparities), offsets, disparities
    )
    return float(spectrum.energy_loss(restored, epi))


def test_back_projection_restores_what_lies_in_the_refocus_range():
    assert round_trip_loss(0.0, 40) < 1e-5  # exact but for the sum over layers standing for an integral
    assert round_trip_loss(0.5, 40) < 0.05  # the paper finds 0.3% to 9%: the aperture is finite
    assert round_trip_loss(1.6, 40) > 0.5


@pytest.mark.parametrize("layers", [4, 10, 20, 40])
def test_aliases_are_not_amplified(layers):
    # With n times too few layers, a view mixes with at most n others; a cancelled scale gives thousands.
    assert round_trip_loss(0.5, layers) < 2 * 40 / layers


def test_too_few_layers_alias_and_more_than_enough_add_nothing():
    enough = spectrum.layer_count((-1, 1), 41)
    assert round_trip_loss(0.5, enough // 3) > 10 * round_trip_loss(0.5, enough)
    assert round_trip_loss(0.5, 2 * enough) == pytest.approx(round_trip_loss(0.5, enough), abs=0.002)
