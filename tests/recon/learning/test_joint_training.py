from dataclasses import replace

import pytest
import torch

import recon
from common.errors import CancelledError, PlenorigError
from common.progress import ignore_progress
from recon.methods.efs.joint_training import train
from recon.methods.efs.model import WEIGHTS_KIND
from recon.training.config import TrainingPlan
from recon.training.muon import Muon, orthogonalize_matrices
from recon.training.scenes import generate_field
from recon.weights import load_weights
from tests.recon.scenes import BETWEEN, scene

SMALL_SETTINGS = {"scenes": "1", "height": "32", "width": "40", "textures": "2"}


def test_orthogonalization_equalizes_singular_values_and_ignores_padding():
    matrix = torch.randn(1, 8, 30, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 9)[:, None]
    result = orthogonalize_matrices(torch.nn.functional.pad(matrix, (0, 5, 0, 3)))[0]
    singular_values = torch.linalg.svdvals(result[:8, :30])
    # The quintic iteration trades exact convergence for speed.
    assert singular_values.min() > 0.6 and singular_values.max() < 1.25
    assert not result[8:].any() and not result[:, 30:].any()


def test_muon_fits_wide_and_tall_weights():
    torch.manual_seed(0)
    expected = [torch.randn(4, 3, 3, 3) * 0.2, torch.randn(12, 2, 1, 1) * 0.2]
    weights = [torch.zeros_like(weight, requires_grad=True) for weight in expected]
    optimizer = Muon(weights, learning_rate=0.02, weight_decay=0)
    for _ in range(150):
        optimizer.zero_grad()
        sum(
            (weight - target).square().sum() for weight, target in zip(weights, expected, strict=True)
        ).backward()
        optimizer.step()
    torch.testing.assert_close(weights, expected, atol=0.04, rtol=0)


def test_a_resumed_run_equals_an_uninterrupted_one_and_its_weights_load(tmp_path):
    uninterrupted = TrainingPlan(tmp_path / "a.safetensors", steps=2, device="cpu", settings=SMALL_SETTINGS)
    interrupted = replace(uninterrupted, out=tmp_path / "b.safetensors")

    def cancel_second_step(message, fraction):
        if fraction > 0.5:
            raise CancelledError

    train(uninterrupted, ignore_progress)
    with pytest.raises(CancelledError):
        train(interrupted, cancel_second_step)
    train(replace(interrupted, resume=True), ignore_progress)
    expected, actual = (
        load_weights(plan.get_sidecar_path("checkpoint.safetensors"), f"{WEIGHTS_KIND} checkpoint")[0]
        for plan in (uninterrupted, interrupted)
    )
    torch.testing.assert_close(actual, expected)
    renderer = recon.prepare(scene(size=(48, 64))[0], options=recon.Options(interrupted.out))
    assert renderer.quality == "best" and renderer.render(BETWEEN[0]).shape == (1, 48, 64, 3)


def test_training_on_light_fields_changes_only_the_synthesis(tmp_path, best_weights):
    field = generate_field(1, recon.grid_positions((3, 3)), (64, 72), grid=(3, 3))
    settings = {"scenes": "1", "crops": "1"}
    train(
        TrainingPlan(tmp_path / "w.safetensors", steps=1, fields=(field,), settings=settings), ignore_progress
    )
    before, after = (
        load_weights(path, WEIGHTS_KIND)[0] for path in (best_weights, tmp_path / "w.safetensors")
    )
    changed = {
        name.partition(".")[0] for name in before if not torch.equal(before[name].float(), after[name])
    }
    assert changed == {"encoder", "synthesis"}


def test_a_training_image_below_the_minimum_size_is_rejected(tmp_path):
    with pytest.raises(PlenorigError, match="height and width must be at least 32"):
        train(TrainingPlan(tmp_path / "w.safetensors", settings={"height": "8"}), ignore_progress)
