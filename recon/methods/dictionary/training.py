"""`plenorig train dictionary`."""

from dataclasses import dataclass

import numpy as np
import torch

from common.images import write_image
from common.progress import Progress, create_progress_subrange
from common.storage import write_file_atomically
from recon.atoms import AtomLearner, atoms_picture
from recon.devices import choose_device
from recon.geometry.filters import downsample_planes
from recon.geometry.stack import LumaStackFusion, Stack, build_stack
from recon.methods.dictionary.model import ATOMS, MEASUREMENTS, PATCH_CELLS, Dictionary, extract_patches
from recon.options import parse_settings, require_counts
from recon.training.config import TrainingPlan
from recon.training.crops import sample_batch
from recon.training.examples import Example, make_examples
from recon.training.weighting_trainer import CROP_PX, train_weighting_model

STARTING_BATCHES = 20


@dataclass(frozen=True)
class Settings:
    scenes: int = 1200
    crops: int = 10
    """In each step."""


@torch.no_grad()
def _initialize_dictionary(examples: list[Example], seed: int, device: torch.device) -> Dictionary:
    """Atoms learnt at sparsity 1, as the published method learns them. Their verdicts start at nothing."""
    rng, dictionary = np.random.default_rng(seed), Dictionary().to(device)

    def stack() -> Stack:
        batch = sample_batch(rng, examples, 12, CROP_PX, device)
        return build_stack(batch.sources.grey, batch.cameras, batch.warps.grey)

    stacks = [stack() for _ in range(min(STARTING_BATCHES, len(examples)))]
    cells = torch.cat(
        [downsample_planes(batch_stack.features).movedim(1, 3).flatten(0, 2) for batch_stack in stacks]
    )
    principal_axes = torch.linalg.eigh(cells.T.cov()).eigenvectors.T[-MEASUREMENTS:]
    dictionary.measurement.copy_(principal_axes)
    dictionary.centre[:, 0, 0] = principal_axes @ cells.mean(0)
    signals = torch.cat(
        [extract_patches(dictionary.measure(batch_stack)).flatten(0, 2) for batch_stack in stacks]
    )
    learner = AtomLearner(signals[rng.choice(len(signals), ATOMS, replace=False)])
    for part in np.array_split(rng.permutation(len(signals)), len(stacks)):
        learner.update(signals[part])
    # Only their directions matter; this length suits the learning rate.
    dictionary.atoms.copy_(2 * learner.atoms)
    return dictionary


def train(plan: TrainingPlan, progress: Progress) -> None:
    """Write the atoms, and an image of them beside it."""
    settings = parse_settings(Settings, plan.settings)
    require_counts(settings, "scenes", "crops")
    examples = make_examples(plan, settings.scenes, create_progress_subrange(progress, 0, 0.5))
    dictionary = _initialize_dictionary(examples[0], plan.seed, choose_device(plan.device))
    train_weighting_model(
        dictionary,
        LumaStackFusion(dictionary),
        examples,
        plan,
        create_progress_subrange(progress, 0.5, 1),
        kind="dictionary",
        crops=settings.crops,
        default_steps=10_000,
        learning_rate=2e-3,
    )
    planes = dictionary.atoms.detach().view(ATOMS, PATCH_CELLS, PATCH_CELLS, 4, -1).permute(0, 3, 4, 1, 2)
    with write_file_atomically(plan.get_sidecar_path("atoms.png"), overwrite=True) as temporary_path:
        write_image(temporary_path, atoms_picture(planes.repeat_interleave(2, 3).repeat_interleave(2, 4)))
