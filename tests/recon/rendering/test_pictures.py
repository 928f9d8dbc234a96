from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy import ndimage

from common.colour import linear_to_srgb, srgb_to_linear
from common.errors import PlenorigError
from recon import LightField, Optics, rendering
from tests.recon.rendering.scene import BAR, FAR, HEIGHT, INNER, NEAR, WIDTH, mirrored, scene, worst


def plain_refocus(field, disparity, weights, linear):
    """The definition, in float64 with SciPy: shifted light over shifted coverage."""
    light = field.views / field.white
    light = srgb_to_linear(light) if linear else light
    total, seen = 0, 0
    for view, (right, down), weight in zip(light, field.positions - field.centre, weights, strict=True):
        both = np.dstack([view, np.ones(view.shape[:2])])
        both = weight * ndimage.shift(
            both, (disparity * down, disparity * right, 0), order=1, mode="grid-constant"
        )
        total, seen = total + both[..., :-1], seen + both[..., -1:]
    mean = total / np.maximum(seen, 1e-12)
    return (linear_to_srgb(mean) if linear else mean) * field.white


@pytest.mark.parametrize("linear", [True, False])
@pytest.mark.parametrize(
    ("dtype", "channels"), [(np.uint8, 3), (np.uint8, 1), (np.uint16, 3), (np.uint16, 1)]
)
@pytest.mark.parametrize("disparity", [0, 0.37, -2.6, 31.3])
def test_refocus_follows_its_definition_to_the_borders(disparity, dtype, channels, linear):
    field, _ = scene(3, dtype, channels)
    field = replace(field, views=field.views[:, :, :-1], maps=None) if channels == 1 else field  # odd rows
    picture = rendering.refocus(field, disparity, aperture=0.8, linear=linear)
    expected = plain_refocus(field, disparity, rendering.compute_aperture_weights(field, 0.8), linear)
    assert picture.dtype == dtype
    assert worst(picture, expected) < 0.6  # half a level of rounding, and a little from the tables


def test_bands_join_without_seams(monkeypatch):
    field, _ = scene()
    sparse = replace(field.subset([0, 8, 12, 16, 24]), positions=field.positions[[0, 8, 12, 16, 24]] * 1.03)
    cases = [(f, more) for f in (field, sparse) for more in ({}, {"tilt": (1, 2)}, {"median": True})]
    whole = [rendering.refocus(f, 4.3, **more) for f, more in cases]
    monkeypatch.setattr("recon.rendering.bands.BAND_SAMPLES", 500)
    for (f, more), expected in zip(cases, whole, strict=True):
        assert worst(rendering.refocus(f, 4.3, **more), expected) <= 1  # float32 sums may round either way


def test_larger_disparity_focuses_nearer():
    field, wall = scene()
    assert worst(rendering.refocus(field, NEAR)[INNER[0], BAR], field.views[12][INNER[0], BAR]) == 0
    assert worst(rendering.refocus(field, FAR)[:, :16], wall[:, :16]) == 0


def test_blur_is_averaged_in_linear_light():
    views = np.zeros((2, 4, 4, 1), np.uint8)
    views[1] = 255
    field = LightField(views, [(0, 0), (1, 0)])
    assert (rendering.refocus(field, 0) == 188).all()
    assert worst(rendering.refocus(replace(field, transfer="linear"), 0), np.full((4, 4, 1), 127.5)) == 0.5


def test_every_level_survives_linear_light():
    for dtype in (np.uint8, np.uint16):
        ramp = np.arange(np.iinfo(dtype).max + 1, dtype=dtype).reshape(1, -1, 16, 1)
        assert worst(rendering.refocus(LightField(ramp.repeat(2, 0), [(0, 0), (1, 0)]), 0), ramp[0]) == 0


@pytest.mark.parametrize("signs", [(1, -1), (-1, 1), (-1, -1)])
def test_every_handedness_gives_the_same_pictures(signs):
    field, _ = scene()
    other = mirrored(field, signs)
    there = 2 + np.array(signs) * (0.5, -1.25)
    assert worst(rendering.refocus(other, 0.7), rendering.refocus(field, 0.7)) <= 1  # order of summation
    assert worst(rendering.view_at(other, there), rendering.view_at(field, (2.5, 0.75))) <= 1
    assert worst(rendering.epi(other, y=9, shear=0.5), rendering.epi(field, y=9, shear=0.5)) == 0
    assert worst(rendering.epi(other, x=9), rendering.epi(field, x=9)) == 0


def test_aperture_shapes_choose_their_views():
    field, _ = scene()

    def used(radius, shape):
        return rendering.compute_aperture_weights(field, radius, shape).reshape(5, 5) > 0

    counts = {shape: used(1, shape).sum() for shape in ("square", "diamond", "horizontal", "ring")}
    assert counts == {"square": 9, "diamond": 5, "horizontal": 3, "ring": 8}
    assert used(None, "vertical")[:, 2].all()
    assert worst(rendering.refocus(field, 1.3, aperture=0, viewpoint=(1, 3)), field.views[16]) == 0
    corners = field.subset([0, 4, 20, 24])
    assert rendering.compute_aperture_weights(corners, 0) == pytest.approx([0.25] * 4)


def test_a_tilted_plane_is_sharp_where_it_meets_the_scene():
    field, wall = scene(bar=False)
    for tilt, meets, misses in (
        ((3, 0), np.s_[8:-8, 0], np.s_[8:-8, 45]),
        ((0, 3), np.s_[0, 8:-8], np.s_[30]),
    ):
        picture = rendering.refocus(field, FAR + 1.5, tilt=tilt)
        assert worst(picture[meets], wall[meets]) == 0
        assert worst(picture[misses], wall[misses]) > 30


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_median_sees_through_an_occluder(dtype):
    field, wall = scene(dtype=dtype)
    assert worst(rendering.refocus(field, FAR, median=True)[INNER], wall[INNER]) == 0
    assert worst(rendering.refocus(field, FAR)[INNER], wall[INNER]) > field.white / 10
    four = field.subset([0, 4, 20, 24])
    assert worst(rendering.refocus(four, 0, median=True), np.median(four.views, axis=0)) <= 0.5


def test_all_in_focus_is_sharp_at_both_depths_without_halos():
    field, _ = scene()
    # A hidden view that happens to agree to 6% of white still counts, but it is a minority of the mean.
    assert worst(rendering.all_in_focus(field)[INNER], field.views[12][INNER]) <= 6
    with pytest.raises(PlenorigError, match="no disparity map"):
        rendering.all_in_focus(replace(field, maps=None))


def test_the_disparity_map_moves_with_the_viewpoint():
    field, _ = scene()
    expected = np.roll(field.maps.disparity, -2 * NEAR, axis=1)
    assert worst(rendering.get_disparity_at(field, (4, 2)), expected) == 0


def test_a_view_between_cells_is_sharp_at_both_depths():
    field, _ = scene()
    without = replace(field.subset([index for index in range(25) if index != 13]), maps=field.maps)
    error = cv2.absdiff(rendering.view_at(without, (3, 2)), field.views[13])[INNER].max(axis=(0, 2))
    assert (error > 0).sum() <= 2 * (NEAR - FAR)  # only the strips that the bar hides from a neighbour
    assert worst(rendering.view_at(field, (3, 2)), field.views[13]) == 0
    assert worst(rendering.view_at(field, (3.001, 2)), field.views[13]) <= 1


def test_epis_are_slices_of_the_grid():
    field, _ = scene()
    views = field.views.reshape(5, 5, HEIGHT, WIDTH, 3)
    assert worst(rendering.epi(field, y=7, viewpoint=(2, 1)), views[1, :, 7]) == 0
    assert worst(rendering.epi(field, x=30), views[:, 2, :, 30].swapaxes(0, 1)) == 0
    upright = rendering.epi(field, y=7, shear=NEAR)[:, BAR]
    assert (upright == upright[0]).all()


def test_a_sparse_epi_is_black_where_there_is_no_camera():
    field, _ = scene(bar=False)
    sparse = field.subset([5, 12, 19])
    assert rendering.find_epi_views(sparse).tolist() == [0, -1, 1, -1, 2]
    picture = rendering.epi(sparse, y=20, focus=FAR)
    assert not picture[1::2].any()
    assert worst(picture[::2], rendering.epi(field, y=20)[::2]) == 0


def test_a_focal_slice_is_one_line_of_the_stack():
    field, _ = scene()
    stack = rendering.focal_stack(field, [-1, 0, 2])
    assert worst(rendering.focal_slice(field, [-1, 0, 2], y=11), stack[:, 11]) <= 1  # order of summation
    assert worst(rendering.focal_slice(field, [-1, 0, 2], x=26), stack[:, :, 26]) <= 1


def test_a_coarse_field_keeps_the_aperture_and_the_metres():
    field = replace(scene(11)[0], optics=Optics(100, 10, 2000, (27.5, 19.5)))
    small, factor = rendering.create_coarse_field(field, field.views.size // 5)
    assert (factor, len(small), small.size) == (2, 81, (20, 28))
    assert rendering.compute_full_aperture(small) == rendering.compute_full_aperture(field)
    assert small.optics.depth_mm(small.maps.disparity.max()) == pytest.approx(field.optics.depth_mm(NEAR))
    assert rendering.create_coarse_field(field) == (field, 1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda field: rendering.refocus(field, np.nan), "finite"),
        (lambda field: rendering.refocus(field, 0, aperture=-1), "radius"),
        (lambda field: rendering.refocus(field, 0, shape="star"), "star"),
        (lambda field: rendering.epi(field, y=HEIGHT), "outside the picture"),
        (lambda field: rendering.epi(field, y=1, x=1), "not both"),
    ],
)
def test_bad_requests_name_their_cause(call, cause):
    with pytest.raises(PlenorigError, match=cause):
        call(scene(3)[0])


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 3), (np.uint16, 1)])
@pytest.mark.parametrize("signs", [(1, 1), (-1, 1)])
def test_a_sketch_finds_the_depth_and_fills_the_grid(dtype, channels, signs):
    field = mirrored(scene(dtype=dtype, channels=channels, bar=False)[0], signs)
    sparse = replace(field.subset([0, 4, 12, 20, 24]), disparity_range=(-2.3, 2))
    dense = rendering.synthesize_preview_views(sparse, field.positions)
    # Planes lie a third of a pixel per step apart, and the parabola between them is only a model.
    assert abs(dense.maps.disparity[INNER] - FAR).max() < 0.2
    assert worst(dense.views[:, *INNER], field.views[:, *INNER]) == 0
