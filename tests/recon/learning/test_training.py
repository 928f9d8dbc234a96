from dataclasses import replace

import numpy as np
import pytest
import torch

import recon
from common.errors import CancelledError, PlenorigError
from common.progress import ignore_progress
from recon.evaluation import FIVE
from recon.methods.efs.training import train
from recon.training.config import TrainingPlan
from recon.training.crops import create_full_view_batch, sample_batch
from recon.training.examples import make_examples
from recon.training.scenes import generate_field
from recon.weights import load_weights

CPU = torch.device("cpu")
SMALL = {"scenes": "1", "crops": "2"}


def test_scenes_are_seeded_and_keep_to_their_disparity_range():
    field, again, other = (generate_field(seed, FIVE, (96, 128), 3.0) for seed in (1, 1, 2))
    assert np.array_equal(field.views, again.views) and not np.array_equal(field.views, other.views)
    far, near = field.disparity_range
    seen = recon.prepare(replace(field, disparity_range=(-5, 5)), "warp").maps((3, 3)).disparity
    assert np.mean((far - 0.2 < seen) & (seen < near + 0.2)) > 0.9


def test_mirrored_crops_keep_their_geometry(tmp_path):
    examples, _ = make_examples(TrainingPlan(tmp_path / "w.safetensors"), 1, ignore_progress)
    whole = create_full_view_batch(examples[0], 0, CPU)
    crops = sample_batch(np.random.default_rng(0), examples, 32, 64, CPU)
    # One wrong sign in a mirrored crop would cost it 10 dB or more, and half are mirrored each way.
    assert crops.psnr(crops.warps.image).quantile(0.25) > whole.psnr(whole.warps.image) - 4


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    unbroken = TrainingPlan(tmp_path / "a.safetensors", steps=4, settings=SMALL)
    broken = replace(unbroken, out=tmp_path / "b.safetensors")

    def interrupt(step, fraction):
        if fraction > 0.5:
            raise CancelledError

    train(unbroken, ignore_progress)
    with pytest.raises(CancelledError):
        train(broken, interrupt)
    with pytest.raises(PlenorigError, match="--seed 0"):
        train(replace(broken, resume=True, seed=1), ignore_progress)
    train(replace(broken, resume=True), ignore_progress)
    (ours, _), (theirs, _) = (
        load_weights(plan.get_sidecar_path("checkpoint.safetensors"), "efs checkpoint")
        for plan in (unbroken, broken)
    )
    torch.testing.assert_close(ours, theirs)
    assert (
        broken.get_sidecar_path("curve.csv").read_text() == unbroken.get_sidecar_path("curve.csv").read_text()
    )
