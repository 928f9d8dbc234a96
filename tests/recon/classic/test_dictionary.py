from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from common.errors import PlenorigError
from common.images import read_image
from common.progress import ignore_progress
from recon.field import LightField, grid_positions
from recon.methods.dictionary_classic import training
from recon.methods.dictionary_classic.patches import PatchPool, find_dominant_disparity
from recon.methods.dictionary_classic.synthesis import (
    build_measurement_matrix,
    select_dictionary_grid,
    split_into_subgrids,
    synthesize_views,
)
from recon.methods.dictionary_classic.training import train
from recon.methods.dictionary_classic.windows import PatchSolver, Plane, Settings, compute_median
from recon.metrics import compute_psnr
from recon.options import Options
from recon.training.config import TrainingPlan
from recon.training.layered_scenes import IDEAL_LAYER_CAMERAS, generate_layered_field

CPU = torch.device("cpu")
GRID = (3, 3)
CORNERS, OTHERS = [0, 2, 6, 8], [1, 3, 4, 5, 7]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    out = tmp_path_factory.mktemp("dictionary") / "atoms.safetensors"
    settings = {"parallax": "3", "scenes": "20"}
    train(TrainingPlan(out, steps=20, device="cpu", grid=GRID, settings=settings), ignore_progress)
    return out


def scene(seed=3, grid=GRID, size=(45, 61)):
    return generate_layered_field(
        seed, grid_positions(grid), size, 3.0, grid=grid, cameras=IDEAL_LAYER_CAMERAS
    )


def solve(field, weights, cameras=CORNERS, others=OTHERS, memory_mb=1024, **settings):
    options = Options(weights, memory_mb, {name: str(value) for name, value in settings.items()})
    return synthesize_views(field.subset(cameras), field.positions[others], CPU, options, ignore_progress)


def quality(views, truth):
    return np.mean([compute_psnr(*pair) for pair in zip(views, truth, strict=True)])


def test_training_gives_the_papers_redundancy_and_a_picture(weights):
    atoms = training.load_atoms(weights).float()
    assert atoms.shape == (980, 3, 3, 8, 8)  # 1.7 × 576
    torch.testing.assert_close(atoms.flatten(1).norm(dim=1), torch.ones(980), atol=1e-3, rtol=0)  # float16
    assert read_image(weights.with_name("atoms.atoms.png")).std() > 30


def test_it_beats_a_blend_and_the_disaster_pass_adds_to_that(weights):
    field = scene()
    pairs = [[0, 2], [0, 6], CORNERS, [2, 8], [6, 8]]
    blend = [field.views[each].mean(axis=0).round().astype(np.uint8) for each in pairs]
    (distinct, none), (slid, some) = (solve(field, weights, sliding=how) for how in ("off", "local"))
    scores = [quality(views, field.views[OTHERS]) for views in (blend, distinct, slid)]
    assert scores[0] < scores[1] < scores[2] - 0.5
    assert scores[2] > scores[0] + 1
    assert not none.any()
    assert some.shape == field.size
    assert 0 < some.mean() < 1


@pytest.mark.parametrize("step", [2, 4])
def test_a_disaster_is_the_median_of_the_windows_within_half_a_block_of_one(weights, step):
    cells = torch.eye(9)
    atoms = training.load_atoms(weights).float().flatten(1, 2)
    settings = Settings(step=step, mu_m=1, mu_alpha=1, max_atoms=3)
    solver = PatchSolver(atoms, cells[CORNERS], cells[[4]], settings, 64)
    pixels = torch.tensor(scene(size=(32, 40)).views[CORNERS, ..., 1] / np.float32(255))
    plane = Plane(solver, pixels.permute(1, 2, 0))
    found = torch.cat([piece for _, _, piece in plane.pieces()])[..., 0]

    padded = F.pad(pixels, (8, 8, 8, 8), mode="replicate")
    corners = 8 * plane.disasters.nonzero() + 8
    assert 0 < len(corners) < 20
    estimates = []
    for y in range(0, 41, step):
        for x in range(0, 49, step):
            distinct = y % 8 == x % 8 == 0
            if distinct or (corners - torch.tensor([y, x])).abs().amax(1).min() <= 4:
                window = padded[:, y : y + 8, x : x + 8].permute(1, 2, 0)[None]
                patch = solver.decode(window, solver.code(window))[0, ..., 0]
                estimates.append((distinct, F.pad(patch, (x - 8, 40 - x, y - 8, 32 - y), value=torch.nan)))
    slid = torch.stack([each for _, each in estimates]).nanquantile(0.5, dim=0)
    blocks = torch.stack([each for distinct, each in estimates if distinct]).nansum(0)
    expected = torch.where(plane.disasters.repeat_interleave(8, 0).repeat_interleave(8, 1), slid, blocks)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)  # float32, in other batches


def test_the_median_of_64_ignores_missing_values():
    values = torch.rand(64, 50, generator=torch.Generator().manual_seed(0))
    values[1:][values[1:] > torch.linspace(0, 1, 50)] = torch.nan
    found = compute_median(values.nan_to_num(torch.inf), values.isfinite().sum(0))
    torch.testing.assert_close(found, values.nanquantile(0.5, dim=0))


def test_a_small_memory_budget_leaves_no_seams(weights):
    field = scene(size=(16, 70))
    (whole, everywhere), (tiled, _) = (
        solve(field, weights, memory_mb=budget, sliding="global", max_atoms=2) for budget in (1024, 1)
    )
    assert everywhere.all()
    assert quality(tiled, whole) > 60  # Batches of another size round differently, which flips rare ties.


def test_handedness_depth_and_bit_depth_do_not_matter(weights):
    field = scene()
    field = replace(field, views=field.views[..., 1:2])
    plain = solve(field, weights, sliding="off")[0]
    reversed_columns = replace(field, positions=field.positions * (-1, 1) + (2, 0), handedness=(-1, 1))
    assert np.array_equal(solve(reversed_columns, weights, sliding="off")[0], plain)

    deep = solve(replace(field, views=field.views * np.uint16(257)), weights, sliding="off")[0]
    assert (deep.dtype, deep.shape) == (np.uint16, plain.shape)
    assert np.abs(deep / 257 - plain).mean() < 0.5  # the 8-bit result is rounded twice

    steps = (field.positions - 1).astype(int)
    nearer = np.stack([np.roll(v, -5 * step, (1, 0)) for v, step in zip(field.views, steps, strict=True)])
    moved = replace(field, views=nearer, disparity_range=tuple(np.add(field.disparity_range, 5)))
    inner = np.s_[:, 12:-12, 12:-12]
    scores = quality(solve(moved, weights, sliding="off")[0][inner], nearer[OTHERS][inner])
    assert scores > quality(plain[inner], field.views[OTHERS][inner]) - 1.5  # the blocks fall elsewhere


def test_the_main_disparity_of_a_plane_is_its_own():
    picture = scene(size=(96, 96)).views[0]
    positions = grid_positions(GRID)
    views = np.stack([np.roll(picture, -2 * step.astype(int), (1, 0)) for step in positions])
    field = LightField(views, positions, GRID, handedness=(1, 1), disparity_range=(-3, 7))
    assert find_dominant_disparity(field) == pytest.approx(2, abs=0.5)  # one step of the search


def test_the_measurement_matrix_selects_cells_and_mixes_between_them():
    matrix = build_measurement_matrix(np.array([[1, -0.5], [-0.75, 0.5]]), (2, 3))
    np.testing.assert_allclose(matrix, [[0, 0, 1, 0, 0, 0], [0, 0, 0, 0.75, 0.25, 0]])


def test_a_larger_grid_is_covered_in_sub_grids(weights):
    field = scene(grid=(3, 5))
    cameras, others = [0, 2, 4, 10, 12, 14], [1, 6, 8, 13]
    whole = solve(field, weights, cameras, others, sliding="off")[0]
    assert quality(whole, field.views[others]) > 3 + quality(field.views[[0, 0, 4, 14]], field.views[others])
    with pytest.raises(PlenorigError, match="none holds both row 1, column 3 and two cameras"):
        solve(field, weights, [0, 10, 14], [6, 8])
    with pytest.raises(PlenorigError, match="is for 3x3 views, more than the 1x9 grid"):
        solve(scene(grid=(1, 9)), weights)


@pytest.mark.parametrize(
    ("grid", "every", "expected", "parts"),
    [((7, 7), 3, (7, 7), 1), ((17, 17), 2, (7, 7), 9), ((1, 101), 10, (1, 21), 5), ((5, 1), 4, (5, 1), 1)],
)
def test_no_dictionary_spans_more_than_49_views(grid, every, expected, parts):
    cells = grid_positions(grid)
    cameras = cells[(cells % every == 0).all(axis=1)]
    field = LightField(np.zeros((len(cameras), 1, 1, 1), np.uint8), cameras, grid)
    assert select_dictionary_grid(field) == expected
    cover = split_into_subgrids(field, cells, expected)
    assert len(cover) == parts
    assert sorted(np.concatenate([part.targets for part in cover])) == list(range(len(cells)))


def test_the_first_use_trains_and_later_uses_read_the_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(training, "DEFAULT_STEPS", 1)
    monkeypatch.setattr(training.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    field = scene(grid=(1, 3), size=(16, 24))

    def run():
        steps = []
        views, _ = synthesize_views(
            field.subset([0, 2]), field.positions[1:2], CPU, Options(), lambda *s: steps.append(s)
        )
        names, fractions = zip(*steps, strict=True)
        assert np.diff(fractions).min() > -1e-9
        return views, "Learning the dictionary" in names

    (first, trained), (second, trained_again) = run(), run()
    assert (trained, trained_again) == (True, False)
    assert np.array_equal(first, second)
    next(tmp_path.rglob("*.safetensors")).write_bytes(b"damaged")
    assert np.array_equal(run()[0], first)


def test_patches_from_a_users_field_run_right_and_down_whatever_its_handedness(tmp_path):
    field = scene(grid=(3, 4))
    flipped = replace(
        field, views=field.views.reshape(3, 4, 45, 61, 3)[::-1].reshape(field.views.shape), handedness=(1, -1)
    )
    for name, source in (("a", field), ("b", flipped)):
        plan = TrainingPlan(
            tmp_path / name,
            steps=2,
            device="cpu",
            grid=GRID,
            fields=(source,),
            settings={"redundancy": "0.1"},
        )
        train(plan, ignore_progress)
    assert torch.equal(training.load_atoms(tmp_path / "a"), training.load_atoms(tmp_path / "b"))


def test_flat_patches_are_left_out_and_channels_are_pooled():
    views = np.zeros((1, 2, 40, 40, 3), np.uint8)
    with pytest.raises(PlenorigError, match="flat"):
        PatchPool([views], (1, 2)).draw(np.random.default_rng(0), 20, CPU)
    views[0, 1, :20, :, 2] = 255
    patches = PatchPool([views], (1, 2)).draw(np.random.default_rng(0), 50, CPU)
    assert patches.flatten(1).std(dim=1).min() > 0.2  # One white row of 16 gives 0.24.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": (9, 9)}, "2 to 49 views"),
        ({"resume": True}, "no checkpoint"),
        ({"settings": {"redundancy": "0"}}, "redundancy must be"),
        ({"fields": (scene(size=(16, 16)),)}, "too small to train a 7x7"),
    ],
)
def test_impossible_training_is_refused(tmp_path, change, message):
    with pytest.raises(PlenorigError, match=message):
        train(TrainingPlan(tmp_path / "out", **change), ignore_progress)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("setting", [{"step": 3}, {"sliding": "on"}, {"penalty": -1}, {"max_atoms": 0}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(PlenorigError, match=next(iter(setting)).replace("_", "-")):
        solve(scene(size=(16, 16)), None, **setting)


def test_a_version_1_dictionary_opens():
    atoms = training.load_atoms(Path(__file__).parent / "fixtures" / "dictionary-classic-1.safetensors")
    assert atoms.shape == (7, 1, 2, 8, 8)
