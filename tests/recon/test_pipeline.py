from dataclasses import replace

import numpy as np
import pytest
import torch

import recon
from common.errors import CancelledError, PlenorigError
from common.progress import ignore_progress
from recon import LightField, Options, grid_positions
from recon.devices import convert_to_tensor
from recon.evaluation import FIVE
from recon.geometry.disparity import estimate_disparity
from recon.geometry.neighbours import Layout
from recon.geometry.stack import StackFusion
from recon.geometry.warp import Sources, warp_sources
from recon.methods.efs.network import StackNetwork
from tests.recon.scenes import BETWEEN, card_before_wall, mean_psnr, scene, unsurveyed

GEOMETRIC = ["warp", "dictionary", "efs"]


@pytest.mark.parametrize("method", GEOMETRIC)
def test_a_grid_is_filled_and_captured_views_pass_through(method):
    sparse, truths = scene(size=(75, 101))
    dense = recon.reconstruct(unsurveyed(sparse), (7, 7), method)
    assert dense.is_dense and dense.method == method and len(dense.synthesised) == 44
    assert np.array_equal(dense.views[[dense.nearest(p) for p in FIVE]], sparse.views)
    blend = sparse.views.mean(axis=0).astype(np.uint8)
    made = dense.views[[dense.nearest(p) for p in BETWEEN]]
    assert mean_psnr(made, truths) > mean_psnr([blend] * 3, truths) + 8
    assert (dense.maps.disaster is not None) == (method == "dictionary")


def test_the_disparity_map_is_in_pixels_per_step_and_larger_is_nearer():
    maps = recon.reconstruct(card_before_wall(FIVE, -0.6, 1.3), (7, 7), "warp").maps
    assert maps.position == (3, 3)
    # 0.02 px a step is a tenth of a pixel between cameras.
    assert np.median(maps.disparity[40:56, 50:78]) == pytest.approx(1.3, abs=0.02)
    assert np.median(maps.disparity[:20]) == pytest.approx(-0.6, abs=0.02)
    assert np.median(maps.confidence) > 0.9


def test_one_method_reuses_the_geometry_of_another(monkeypatch):
    sparse = unsurveyed(scene(size=(48, 64))[0])
    expected = recon.reconstruct(sparse, (7, 7), "efs")
    geometry = recon.prepare(recon.survey(sparse), "warp")
    monkeypatch.delattr("recon.pipeline.estimate_disparity")
    assert np.array_equal(recon.reconstruct(sparse, (7, 7), "efs", geometry=geometry).views, expected.views)


def test_a_blank_surface_has_no_confidence():
    field = card_before_wall(FIVE, -0.6, 1.3)
    field.views[:, :30] = 200
    confidence = recon.prepare(field, "warp").maps((3, 3)).confidence
    assert confidence[:10].max() < 0.1 < 0.9 < np.median(confidence[50:])


def test_only_a_view_within_a_tenth_of_a_pixel_of_its_cell_passes_through():
    field = card_before_wall([(0.02, 0), (2.2, 0), (4, 0)], -1, 1)
    assert recon.reconstruct(field, (1, 5), "warp").synthesised == {1, 2, 3}


@pytest.mark.parametrize(
    ("cameras", "target"),
    [
        ([(0, 0), (4, 0)], (1, 0)),
        ([(0, 0), (0, 3), (0, 6)], (0, 4)),
        ([(0, 0), (3, 3), (6, 6)], (2, 2)),
        ([(0.3, 0.1), (5.6, 0.9), (2.2, 5.8)], (2.5, 2.5)),
        ([(1, 1), (5, 1), (1, 5), (5, 5)], (6, 6)),
        (list(map(tuple, grid_positions((10, 10)) * 2)), (9, 9)),
    ],
    ids=["pair", "upright rail", "diagonal rail", "irregular", "outside the hull", "100 cameras"],
)
def test_any_layout(cameras, target):
    field = card_before_wall([*cameras, target], -0.4, 0.6, size=(64, 80))
    view = recon.prepare(field.subset(list(range(len(cameras)))), "efs").render(target)
    assert mean_psnr(view, field.views[-1:]) > 31  # The nearest camera's own view scores about 25.


@pytest.mark.parametrize("method", GEOMETRIC)
def test_sixteen_bit_grey_stays_so(method):
    sparse, truths = scene()
    deep, deep_truths = (views[..., 1:2].astype(np.uint16) * 257 for views in (sparse.views, truths))
    views = recon.prepare(unsurveyed(replace(sparse, views=deep)), method).render(BETWEEN)
    assert views.dtype == np.uint16 and views.shape == deep_truths.shape and (views % 257).any()
    eight_bits = recon.prepare(unsurveyed(replace(sparse, views=sparse.views[..., 1:2])), method).render(
        BETWEEN
    )
    assert mean_psnr(views, deep_truths) > mean_psnr(eight_bits, truths[..., 1:2]) - 0.1


@pytest.mark.parametrize("transfer", ["srgb", "linear"])
def test_twelve_bits_stored_in_sixteen_reconstruct_as_well_as_eight(transfer):
    sparse, truths = scene()
    power = 2.2 if transfer == "linear" else 1
    stored = ((sparse.views / 255) ** power * 4095).round().astype(np.uint16)
    views = recon.prepare(unsurveyed(replace(sparse, views=stored, transfer=transfer)), "efs").render(BETWEEN)
    shown = (np.minimum(views / 4095, 1) ** (1 / power) * 255).round().astype(np.uint8)
    usual = recon.prepare(unsurveyed(sparse), "efs").render(BETWEEN)
    assert mean_psnr(shown, truths) > mean_psnr(usual, truths) - 0.3


@pytest.mark.parametrize("method", GEOMETRIC)
def test_tiles_leave_no_seams(method):
    sparse, truths = scene(size=(200, 260))
    whole = recon.prepare(sparse, method)
    tiled = recon.prepare(sparse, method, options=Options(memory_mb=16)).render(BETWEEN[0])
    one_piece = whole.render(BETWEEN[0])
    # Tiles see less of a blank area's surroundings, so the results are close but not equal.
    assert mean_psnr(tiled, one_piece) > mean_psnr(one_piece, truths[:1]) + 12
    strip = whole.render(BETWEEN[0], rows=slice(99, 102), columns=slice(35, None))
    assert mean_psnr(strip, one_piece[:, 99:102, 35:]) > 50


@pytest.mark.parametrize("method", GEOMETRIC)
@pytest.mark.parametrize("kind", ["black", "saturated", "identical", "tiny"])
def test_views_without_parallax_give_themselves_back(method, kind):
    image = scene()[0].views[0, :16, :17] if kind == "tiny" else scene()[0].views[0, :48, :64]
    image = {"black": image * 0, "saturated": image | 255}.get(kind, image)
    dense = recon.reconstruct(LightField(np.stack([image] * 3), [(0, 0), (2, 0), (0, 2)]), (3, 3), method)
    assert mean_psnr(dense.views, [image] * 9) > 45
    assert np.isfinite(dense.maps.disparity).all()


@pytest.mark.parametrize(
    ("change", "arguments", "complaint"),
    [
        (lambda f: f.subset([0]), {}, "single view"),
        (lambda f: f, {"grid": (5, 7)}, "row 5, column 0 is outside the 5x7 grid"),
        (lambda f: f, {"grid": None}, "what grid"),
        (lambda f: f, {"method": "magic"}, "unknown method"),
        (lambda f: f, {"device": "tpu"}, "unknown device"),
        (lambda f: f, {"options": Options(settings={"step": "2"})}, "no setting 'step'"),
        (lambda f: replace(f, views=f.views[:, :8]), {}, "too small"),
        (lambda f: replace(f, disparity_range=(2, 1)), {}, "low to high"),
        (lambda f: replace(f, disparity_range=(0, 1e6)), {}, "far beyond"),
        (lambda f: replace(f, positions=f.positions * np.nan), {}, "finite"),
        (lambda f: replace(f, positions=f.positions * 0), {}, "share one position"),
    ],
)
def test_bad_input_is_named(change, arguments, complaint):
    with pytest.raises(PlenorigError, match=complaint):
        recon.reconstruct(change(scene()[0]), **{"grid": (7, 7), "method": "warp", **arguments})


def test_progress_only_rises_and_can_cancel():
    fractions = []
    recon.reconstruct(scene()[0], (7, 7), "warp", progress=lambda _, fraction: fractions.append(fraction))
    assert fractions == sorted(fractions) and fractions[-1] == pytest.approx(1)

    def cancel(step, fraction):
        if fraction > 0.5:
            raise CancelledError

    with pytest.raises(CancelledError):
        recon.reconstruct(scene()[0], (7, 7), "warp", progress=cancel)


def test_geometry_and_the_network_stay_on_their_device():
    """The meta device holds no data, so a stray CPU tensor or a trip to the host raises."""
    field, device = scene()[0], torch.device("meta")
    layout = Layout(field)
    maps = estimate_disparity(field, layout, device, 1024, ignore_progress)
    sources = Sources(torch.empty(5, 3, *field.size, device=device), maps)
    cameras = layout.select_blending_cameras(np.array(BETWEEN), 4).to(device)
    views = StackFusion(StackNetwork().to(device)).fuse_warps(
        sources, cameras, warp_sources(sources, cameras, field.size)
    )
    assert views.is_meta and views.shape == (3, 3, *field.size)


@pytest.mark.parametrize("room_px", [45_000, 0])
def test_running_out_of_device_memory_shrinks_the_tiles(monkeypatch, room_px):
    sparse, truths = scene(size=(200, 260))

    def upload(views, device):
        if views[0, ..., 0].size > room_px:
            raise torch.OutOfMemoryError
        return convert_to_tensor(views, device)

    expected = mean_psnr(recon.prepare(sparse, "warp").render(BETWEEN), truths)
    monkeypatch.setattr("recon.geometry.exposure.convert_to_tensor", upload)
    if room_px:
        assert mean_psnr(recon.prepare(sparse, "warp").render(BETWEEN), truths) > expected - 0.1
    else:
        with pytest.raises(PlenorigError, match="out of memory"):
            recon.prepare(sparse, "warp")
