"""Trains the two networks by turns, each under the paper's loss for it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange
from recon import spectrum
from recon.devices import choose_device
from recon.methods.efs_classic.examples import Batch, draw_batch, extract_rails, generate_rails
from recon.methods.efs_classic.losses import Perceptual, compute_epi_loss, compute_spectrum_loss
from recon.methods.efs_classic.model import KIND, MARGIN_PX, Levels, Model, Stage, resample_views
from recon.methods.efs_classic.networks import VIEWS_PER_GAP
from recon.options import parse_settings
from recon.training.config import TrainingPlan
from recon.training.loop import train_with_adamw

DEFAULT_STEPS = 18000
VALIDATION_BATCHES = 24
SPECTRUM_FRACTION = 0.12
"""The fraction of steps that go to the dual-stream network, which soon learns all that it can."""


@dataclass(frozen=True)
class TrainingSettings:
    scenes: int = 1200
    """Generated rails, unless the user gives light fields."""
    vgg: str = ""
    """VGG19's weights, as a file or a Hugging Face name. Without them there is no perceptual loss."""

    def __post_init__(self) -> None:
        if self.scenes < 2:
            raise PlenorigError(f"the setting scenes must be 2 or more, not {self.scenes}")


def predict_epis(model: Model, batch: Batch, stage: Stage = "full") -> tuple[Tensor, Tensor, Tensor]:
    """The predicted and true EPIs without their margins, and the completed EFS."""
    dense, efs = model(batch.epis[:, :, :: batch.factor], batch.aperture, stage)
    if batch.factor != VIEWS_PER_GAP:
        dense = resample_views(dense, batch.aperture.lattice, batch.offsets)
    return dense[..., MARGIN_PX:-MARGIN_PX], batch.epis[..., MARGIN_PX:-MARGIN_PX], efs


def compute_expected_efs(batch: Batch) -> Tensor:
    """What the dual-stream network should make of the batch's cameras."""
    levels = Levels.of(batch.epis[:, :, :: batch.factor])
    return spectrum.efs_from_slices(levels.remove(batch.epis), batch.offsets, batch.aperture.disparities)


def train(plan: TrainingPlan, progress: Progress) -> None:
    settings = parse_settings(TrainingSettings, plan.settings)
    device = choose_device(plan.device)
    perceptual = Perceptual(settings.vgg).to(device) if settings.vgg else None
    if plan.fields:
        # Each rail's first EPIs, a tenth of them, are kept out of training.
        rails, factor = extract_rails(plan.fields), None
        held_out = [replace(rail, epis=rail.epis[: len(rail.epis) // 10 + 1]) for rail in rails]
        rails = [replace(rail, epis=rail.epis[-(-len(rail.epis) // 10) % len(rail.epis) :]) for rail in rails]
    else:
        count = min(settings.scenes, 2 + (plan.steps or DEFAULT_STEPS))
        rails, factor = (
            generate_rails(plan.seed, count, create_progress_subrange(progress, 0, 0.05)),
            VIEWS_PER_GAP,
        )
        held_out, rails = rails[: 1 + count // 25], rails[1 + count // 25 :]
    rng = np.random.default_rng(plan.seed)
    validation = [
        draw_batch(held_out, rng, device, factor) for _ in range(min(VALIDATION_BATCHES, len(held_out)))
    ]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(plan.seed)
        model = Model().to(device)

    def compute_batch_loss(rng: np.random.Generator) -> Tensor:
        batch = draw_batch(rails, rng, device, factor)
        if rng.random() < SPECTRUM_FRACTION:
            epis, truth, efs = predict_epis(model, batch, "spectrum")
            return compute_spectrum_loss(efs, compute_expected_efs(batch)) + compute_epi_loss(epis, truth)
        epis, truth, _ = predict_epis(model, batch)
        return compute_epi_loss(epis, truth, perceptual)

    def compute_validation_score() -> float:
        errors = [
            (epis - truth).square().mean() for epis, truth, _ in (predict_epis(model, b) for b in validation)
        ]
        return float(-10 * torch.stack(errors).clamp(min=1e-10).log10().mean())

    train_with_adamw(
        model,
        compute_batch_loss,
        compute_validation_score,
        plan,
        create_progress_subrange(progress, 0.05, 1),
        kind=KIND,
        default_steps=DEFAULT_STEPS,
        learning_rate=9e-4,
        metadata={"perceptual": bool(perceptual)},
    )
