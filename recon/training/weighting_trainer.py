"""Training a judge of focal stacks, as `efs` and `dictionary` both are."""

import numpy as np
import torch
from torch import Tensor, nn

from common.progress import Progress
from recon.geometry.filters import compute_gradients, compute_luma
from recon.geometry.warp import Fusion
from recon.training.config import TrainingPlan
from recon.training.crops import create_full_view_batch, sample_batch
from recon.training.examples import Example
from recon.training.loop import train_with_adamw

CROP_PX = 48
NUISANCE_DISCOUNT = 0.75


def compute_validation_psnr(fusion: Fusion, examples: list[Example], device: torch.device) -> float:
    """The mean over two whole withheld views of each example."""
    views = (
        create_full_view_batch(example, target, device)
        for example in examples
        for target in range(len(example.truths))[:2]
    )
    return float(torch.cat([v.psnr(v.render_views(fusion)) for v in views]).mean())


def compute_crop_loss(images: Tensor, truth: Tensor) -> Tensor:
    """The log of each crop's mean square error, mostly in luma, as PSNR would have it.

    No method can know the true view's own exposure or misalignment. Error of those kinds is discounted,
    or its random gradient would drown the rest.
    """
    error = (images - truth).flatten(1)
    nuisances = torch.stack([torch.ones_like(truth), *compute_gradients(truth)], 1).flatten(2)
    ridge = 1e-3 * torch.eye(3, device=truth.device)
    amounts: Tensor = torch.linalg.solve(nuisances @ nuisances.mT + ridge, nuisances @ error[..., None])
    error = (error - NUISANCE_DISCOUNT * (amounts.mT @ nuisances)[:, 0]).view_as(truth)
    mean_square = compute_luma(error).square().mean((1, 2)) + 0.15 * error.square().mean((1, 2, 3))
    return (mean_square + 3e-5).log().mean()  # The floor keeps blank crops from dominating.


def train_weighting_model(
    model: nn.Module,
    fusion: Fusion,
    examples: tuple[list[Example], list[Example]],
    plan: TrainingPlan,
    progress: Progress,
    *,
    kind: str,
    crops: int,
    default_steps: int,
    learning_rate: float,
    crop_px: int = CROP_PX,
) -> None:
    """Train `model`, which `fusion` consults, on the first of `examples`, and validate on the second."""
    (training, validation), device = examples, next(model.parameters()).device

    def compute_batch_loss(rng: np.random.Generator) -> Tensor:
        batch = sample_batch(rng, training, crops, crop_px, device)
        return compute_crop_loss(batch.render_views(fusion), batch.truth)

    def compute_validation_score() -> float:
        model.eval()
        score = compute_validation_psnr(fusion, validation, device)
        model.train()
        return score

    train_with_adamw(
        model,
        compute_batch_loss,
        compute_validation_score,
        plan,
        progress,
        kind=kind,
        default_steps=default_steps,
        learning_rate=learning_rate,
    )
