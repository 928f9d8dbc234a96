from functools import cache

import numpy as np
import pytest

import recon
from common.errors import PlenorigError
from recon.methods.efs.network import StackNetwork
from recon.metrics import compute_psnr, compute_ssim, measure_flicker, render_error_map
from recon.training.scenes import generate_field
from recon.weights import get_shipped_path, load_into, load_weights, save_weights
from tests.recon.scenes import BETWEEN, mean_psnr, scene


@cache
def quality(method):
    scenes = [scene(seed) for seed in range(1, 7)]
    return np.mean([mean_psnr(recon.prepare(f, method).render(BETWEEN), truths) for f, truths in scenes])


def test_each_method_beats_the_simpler_one():
    assert quality("efs") > quality("dictionary") + 0.1 > quality("warp") + 0.3


def test_efs_flickers_less_than_warp_along_a_rail():
    cameras, steps = ((0, 0), (6, 0), (12, 0)), tuple((column, 0) for column in range(13))
    errors = {"efs": 0, "warp": 0}
    for seed in (1, 2, 3):
        field = generate_field(seed, steps, (96, 128), 2.0)
        for method in errors:
            views = recon.prepare(field.subset([x for x, _ in cameras]), method).render(steps)
            errors[method] += measure_flicker(views, field.views)
    assert errors["efs"] < errors["warp"]


@pytest.mark.parametrize("method", ["efs", "dictionary", "efs-classic"])
def test_shipped_weights_are_small_and_say_what_made_them(method):
    assert get_shipped_path(method).stat().st_size < 5e6
    about = load_weights(get_shipped_path(method), method)[1]
    assert about["version"] == 1 and about["command"].startswith(f"plenorig train {method}")


def test_wrong_weights_are_named(tmp_path):
    (tmp_path / "cut").write_bytes(get_shipped_path("efs").read_bytes()[:999])
    save_weights(tmp_path / "empty", {}, "efs", {})
    save_weights(tmp_path / "newer", {}, "efs", {"version": 99})
    complaints = {
        "cut": "not a readable",
        "empty": "does not hold",
        "newer": "upgrade",
        "absent": "no weights",
    }
    for name, complaint in {
        **complaints,
        get_shipped_path("dictionary"): "not a Plenorig efs weights",
    }.items():
        with pytest.raises(PlenorigError, match=complaint):
            load_into(StackNetwork(), tmp_path / name, "efs")


def test_metrics_follow_their_definitions():
    truth = scene()[1][0] // 2
    brighter = truth + 10
    assert compute_psnr(brighter, truth) == pytest.approx(20 * np.log10(255 / (10 * 219 / 255)))
    assert compute_ssim(truth, truth) == pytest.approx(1) and compute_ssim(truth[::-1], truth) < 0.9
    assert render_error_map(truth, truth).max() < 5 < render_error_map(brighter, truth).max()
    assert measure_flicker([brighter, brighter], [truth, truth]) == pytest.approx(0, abs=1e-9)
    assert measure_flicker([truth, brighter], [truth, truth]) == pytest.approx(10 * 219 / 255)
