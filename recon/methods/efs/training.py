"""`plenorig train efs`."""

from dataclasses import dataclass

import torch

from common.progress import Progress, create_progress_subrange
from recon.devices import choose_device
from recon.geometry.stack import StackFusion
from recon.methods.efs.network import StackNetwork
from recon.options import parse_settings, require_counts
from recon.training.config import TrainingPlan
from recon.training.examples import make_examples
from recon.training.weighting_trainer import train_weighting_model


@dataclass(frozen=True)
class Settings:
    scenes: int = 1200
    crops: int = 10
    """In each step."""


def train(plan: TrainingPlan, progress: Progress) -> None:
    settings = parse_settings(Settings, plan.settings)
    require_counts(settings, "scenes", "crops")
    examples = make_examples(plan, settings.scenes, create_progress_subrange(progress, 0, 0.1))
    torch.manual_seed(plan.seed)
    network = StackNetwork().to(choose_device(plan.device))
    train_weighting_model(
        network,
        StackFusion(network),
        examples,
        plan,
        create_progress_subrange(progress, 0.1, 1),
        kind="efs",
        crops=settings.crops,
        default_steps=32_000,
        learning_rate=1.5e-3,
    )
