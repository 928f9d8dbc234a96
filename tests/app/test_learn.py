import csv

import numpy as np
import pytest
from typer.testing import CliRunner

import recon
from app.cli import cli
from common.errors import PlenorigError
from common.images import read_image
from recon.evaluation import predict_cameras, select_input_views
from recon.placement import shortlist
from recon.training.scenes import IDEAL_CAMERAS, generate_field
from recon.weights import load_weights
from tests.recon.scenes import card_before_wall, mean_psnr


def run(*words):
    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense") / "views"
    field = generate_field(1, recon.grid_positions((4, 4)), (72, 88), 3.0, grid=(4, 4), cameras=IDEAL_CAMERAS)
    recon.save(field, folder)
    return folder


@pytest.mark.parametrize("method", ["efs", "dictionary"])
def test_weights_trained_on_a_users_field_can_be_used(dense, tmp_path, method):
    weights = tmp_path / "mine.safetensors"
    words = "train", method, dense, "--out", weights, "--steps", 3, "--set", "scenes=2", "--set", "crops=2"
    run(*words)
    assert len(load_weights(weights, method)[1]["curve"]) == 3
    assert (tmp_path / "mine.atoms.png").exists() == (method == "dictionary")
    with pytest.raises(PlenorigError, match="--resume"):
        run(*words)
    means = [
        run("evaluate", dense, "--method", method, *flag).splitlines()[-1]
        for flag in ([], ["--weights", weights])
    ]
    assert means[0] != means[1] and all(float(mean.split()[1]) > 30 for mean in means)


def test_train_takes_a_quality_for_efs_only(tmp_path):
    weights = tmp_path / "mine.safetensors"
    settings = [f"--set={setting}" for setting in ("scenes=1", "height=32", "width=32", "textures=1")]
    run("train", "efs", "--quality", "best", "--out", weights, "--steps", 1, *settings)
    assert len(load_weights(weights, "efs-best")[1]["curve"]) == 1
    with pytest.raises(PlenorigError, match=r"cannot be trained at best quality; choose from efs$"):
        run("train", "dictionary", "--quality", "best", "--out", tmp_path / "atoms.safetensors")


def test_evaluate_scores_each_withheld_view(dense, tmp_path):
    printed = run("evaluate", dense, "--keep", "corners", "--method", "warp", "--out", tmp_path / "report")
    with (tmp_path / "report" / "scores.csv").open() as file:
        scores = {row["view"]: row for row in csv.DictReader(file)}
    assert len(scores) == 12 and "view_00_00" not in scores and "from 4 views" in printed
    field = recon.load(dense)
    view = recon.reconstruct(field.subset([0, 3, 12, 15]), method="warp").views[6:7]
    assert float(scores["view_01_02"]["psnr_db"]) == pytest.approx(
        mean_psnr(view, field.views[6:7]), abs=0.01
    )
    assert read_image(tmp_path / "report" / "view_01_02_error.png").shape == (72, 88, 3)


@pytest.mark.parametrize(
    ("grid", "keep", "expected"),
    [
        ((7, 7), "five", [1, 13, 24, 35, 47]),
        ((1, 9), "five", [0, 2, 4, 6, 8]),
        ((3, 4), "corners", [0, 3, 8, 11]),
        ((1, 8), "every:3", [0, 3, 6, 7]),
        ((3, 3), "every:2", [0, 2, 6, 8]),
        ((2, 2), "corners", "none is left"),
        ((3, 3), "every:x", "must be five, corners"),
    ],
)
def test_which_views_are_kept(grid, keep, expected):
    field = recon.LightField(np.zeros((grid[0] * grid[1], 1, 1, 1), np.uint8), recon.grid_positions(grid))
    if isinstance(expected, str):
        with pytest.raises(PlenorigError, match=expected):
            select_input_views(field, keep)
    else:
        assert select_input_views(field, keep) == expected


def test_each_camera_is_predicted_without_seeing_itself():
    field = card_before_wall([(0, 0), (2, 0), (0, 2), (2, 2), (1, 1)], -1, 1, size=(64, 80))
    assert 28 < mean_psnr(predict_cameras(field, "warp"), field.views) < 50


def test_layouts_are_distinct_and_include_the_classic_ones():
    layouts = shortlist(5, (7, 7), 8)
    assert len(set(layouts)) == 8 and all(len(set(cells)) == 5 for cells in layouts)
    assert any(len({c // 7 for c in cells}) == len({c % 7 for c in cells}) == 5 for cells in layouts)
    assert (0, 4, 8) in shortlist(3, (1, 9), 8)
    with pytest.raises(PlenorigError, match="2 to 8 cameras"):
        shortlist(9, (3, 3), 8)


@pytest.mark.parametrize("given", [False, True])
def test_layout_ranks_and_draws(dense, tmp_path, given):
    scenes = [dense] if given else ["--generated", 1]
    printed = run(
        "layout", *scenes, "--cameras", 3, "--grid", "3x3", "--candidates", 3, "--out", tmp_path / "a.png"
    )
    means = [float(line.split()[0]) for line in printed.splitlines()[1:-1]]
    assert len(means) > 1 and means == sorted(means, reverse=True) and means[-1] > 25
    assert read_image(tmp_path / "a.png").std() > 10
