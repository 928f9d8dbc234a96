"""`best` quality: its selection, and the guarantees that it shares with `fast`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import recon
from common.errors import PlenorigError
from recon import LightField, Options, grid_positions
from recon.devices import select_memory_mb
from recon.evaluation import FIVE
from recon.geometry.learned.estimation import PLANE_COUNT_RANGE, PLANE_SPACING_RANGE, plan_sweep
from recon.methods.efs.model import has_shipped_weights
from recon.weights import get_shipped_path
from tests.recon.scenes import BETWEEN, card_before_wall, mean_psnr, scene

BEST = Options(quality="best")
pytestmark = pytest.mark.usefixtures("best_weights")
requires_trained_weights = pytest.mark.skipif(not has_shipped_weights(), reason="no best weights are shipped")


def render_best(field, positions, options=BEST):
    return recon.prepare(field, "efs", options=options).render(positions)


@pytest.mark.parametrize(
    ("method", "options", "device", "expected"),
    [
        ("efs", Options(), "cpu", "fast"),
        ("efs", Options(), "cuda", "best"),
        ("warp", Options(), "mps", "best"),
        ("efs", Options(quality="fast"), "cuda", "fast"),
        ("efs", Options(get_shipped_path("efs")), "cuda", "fast"),
        ("dictionary", Options(get_shipped_path("dictionary"), quality="best"), "cpu", "best"),
    ],
)
def test_quality_follows_the_option_then_the_weights_then_the_device(method, options, device, expected):
    assert recon.select_quality(method, options, torch.device(device)) == expected


def test_without_shipped_weights_best_needs_the_users_weights(best_weights, monkeypatch, tmp_path):
    monkeypatch.setattr("recon.methods.efs.model.get_shipped_path", lambda kind: tmp_path / "absent")
    assert recon.select_quality("efs", Options(), torch.device("cuda")) == "fast"
    assert recon.select_quality("efs", Options(best_weights), "cpu") == "best"
    with pytest.raises(PlenorigError, match="plenorig train efs --quality best"):
        recon.prepare(scene()[0], options=BEST)


def test_the_default_memory_follows_the_free_memory_of_a_gpu(monkeypatch):
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda device: (9000 * 2**20, 16000 * 2**20))
    monkeypatch.setattr("torch.cuda.memory_reserved", lambda device: 1500 * 2**20)
    monkeypatch.setattr("torch.cuda.memory_allocated", lambda device: 500 * 2**20)
    assert select_memory_mb(None, torch.device("cuda")) == 6000
    assert select_memory_mb(64, torch.device("cuda")) == 64
    assert select_memory_mb(None, torch.device("cpu")) == 1024


def test_an_unknown_or_contradictory_quality_is_rejected():
    with pytest.raises(PlenorigError, match="unknown quality 'good'"):
        Options(quality="good")
    with pytest.raises(PlenorigError, match="holds weights for fast quality, not best"):
        recon.prepare(scene()[0], options=Options(get_shipped_path("efs"), quality="best"))


@pytest.mark.parametrize("method", ["warp", "dictionary", "efs"])
def test_the_result_records_its_quality_and_keeps_the_captured_views(method, tmp_path):
    sparse = card_before_wall([(0, 0), (2, 0), (0, 2)], -1, 2, size=(45, 51))
    recon.save(recon.reconstruct(sparse, (3, 3), method, options=BEST), tmp_path / "dense")
    dense = recon.load(tmp_path / "dense")
    assert dense.quality == "best" and np.array_equal(dense.views[[0, 2, 6]], sparse.views)
    assert np.median(dense.maps.disparity[19:26, 21:30]) == pytest.approx(2, abs=0.05)


def test_geometry_is_reused_only_at_its_own_quality():
    sparse = scene(size=(48, 64))[0]
    geometry = recon.estimate_geometry(sparse, options=BEST)
    assert recon.prepare(sparse, "warp", geometry=geometry).disparity is geometry.disparity
    fast = recon.prepare(sparse, "warp", options=Options(quality="fast"), geometry=geometry)
    assert torch.equal(fast.disparity, recon.prepare(sparse, "warp", device="cpu").disparity)


@requires_trained_weights
def test_best_beats_fast():
    gains_db = []
    for seed in (1, 2, 3):
        sparse, expected = scene(seed)
        fast = recon.prepare(sparse, "efs", device="cpu").render(BETWEEN)
        gains_db.append(mean_psnr(render_best(sparse, BETWEEN), expected) - mean_psnr(fast, expected))
    assert min(gains_db) > 1


@pytest.mark.parametrize("span_px", [0, 3, 80, 160, 300, 2000])
def test_the_sweep_covers_any_range_with_a_bounded_plane_count(span_px):
    planes, level = plan_sweep(10, 10 + span_px)
    assert planes[0] * 2**level < 10 and planes[-1] * 2**level > 10 + span_px
    assert len(planes) <= PLANE_COUNT_RANGE[1] and planes[1] - planes[0] < PLANE_SPACING_RANGE[1] * 1.05


@requires_trained_weights
def test_a_disparity_range_of_200_px_is_resolved():
    field = card_before_wall([(0, 0), (2, 0)], -10, 40, size=(96, 480))
    field = replace(field, handedness=(1, 1), disparity_range=(-50, 50))
    disparity = recon.estimate_geometry(field, options=BEST).maps((1, 0)).disparity
    assert np.median(disparity[40:56, 180:300]) == pytest.approx(40, abs=0.2)
    assert np.median(disparity[:20]) == pytest.approx(-10, abs=0.2)


@requires_trained_weights
@pytest.mark.parametrize(
    ("cameras", "target"),
    [
        ([(0, 0), (0, 3), (0, 6)], (0, 4)),
        ([(0, 0), (3, 3), (6, 6)], (2, 2)),
        ([(0.3, 0.1), (5.6, 0.9), (2.2, 5.8)], (2.5, 2.5)),
        ([(1, 1), (5, 1), (1, 5), (5, 5)], (6, 6)),
        (list(map(tuple, grid_positions((5, 5)) * 2)), (5, 5)),
    ],
    ids=["vertical rail", "diagonal rail", "irregular", "outside the hull", "25 cameras"],
)
def test_any_layout(cameras, target):
    field = card_before_wall([*cameras, target], -0.4, 0.6, size=(64, 80))
    view = render_best(field.subset(list(range(len(cameras)))), target)
    assert mean_psnr(view, field.views[-1:]) > 31  # The nearest camera's own view scores about 25.


def test_cameras_in_several_groups_get_their_own_disparity():
    field = card_before_wall(grid_positions((4, 4)) * 2, -1, 2, size=(48, 64))
    disparity = recon.estimate_geometry(field, options=BEST).disparity[:, 0] / 2  # 2 steps per baseline.
    for (column, row), camera_disparity in zip(field.positions - 3, disparity, strict=True):
        x, y = round(32 - 2 * column), round(24 - 2 * row)
        assert camera_disparity[y - 3 : y + 3, x - 4 : x + 4].median() == pytest.approx(2, abs=0.5)


def test_sixteen_bit_grey_keeps_its_format_and_precision():
    sparse, _ = scene()
    grey = sparse.views[..., 1:2].astype(np.uint16) * 257
    views = render_best(replace(sparse, views=grey), BETWEEN)
    assert views.dtype == np.uint16 and views.shape == (3, *grey.shape[1:]) and (views % 257).any()
    eight_bits = render_best(replace(sparse, views=sparse.views[..., 1:2]), BETWEEN)
    assert np.abs(views / 257 - eight_bits).max() < 0.6


def test_tiles_leave_no_seams():
    sparse, expected = scene(cameras=FIVE[:3], targets=((3, 2),), size=(203, 261))
    untiled, tiled = (render_best(sparse, (3, 2), replace(BEST, memory_mb=size)) for size in (1024, 100))
    # Tiles have less context, so the results are close but not equal.
    assert mean_psnr(tiled, untiled) > mean_psnr(untiled, expected) + 12


@pytest.mark.parametrize("kind", ["black", "saturated", "identical"])
def test_views_without_parallax_are_reproduced(kind):
    image = scene()[0].views[0, :16, :17]
    image = {"black": image * 0, "saturated": image | 255}.get(kind, image)
    field = LightField(np.stack([image] * 3), [(0, 0), (2, 0), (0, 2)])
    dense = recon.reconstruct(field, (3, 3), options=BEST)
    assert mean_psnr(dense.views, [image] * 9) > 45 and np.isfinite(dense.maps.disparity).all()
