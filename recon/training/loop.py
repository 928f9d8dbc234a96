"""The one training loop: seeded, resumable, with checkpoints and a validation curve."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from common.errors import PlenorigError
from common.progress import Progress
from common.storage import write_file_atomically
from recon.training.config import TrainingPlan
from recon.weights import load_weights, save_weights

CHECKPOINTS = 25


def _compute_rate_factor(step: int, steps: int) -> float:
    """A short warm-up, then a half cosine down to almost nothing."""
    warm_up = min(1.0, (step + 1) / min(200, 1 + steps / 10))
    return warm_up * (0.01 + 0.495 * (1 + math.cos(math.pi * step / steps)))


def _get_state_prefix(optimizer_index: int) -> str:
    return f"optimiser{optimizer_index or ''}/"


def _get_optimizer_tensors(optimizers: Sequence[Optimizer]) -> dict[str, Tensor]:
    return {
        f"{_get_state_prefix(optimizer_index)}{parameter_index}/{name}": value
        for optimizer_index, optimizer in enumerate(optimizers)
        for parameter_index, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }


def _restore_checkpoint(
    model: nn.Module, optimizers: Sequence[Optimizer], tensors: dict[str, Tensor]
) -> None:
    for optimizer_index, optimizer in enumerate(optimizers):
        state: dict[int, dict[str, Tensor]] = {}
        for key in [key for key in tensors if key.startswith(_get_state_prefix(optimizer_index))]:
            _, parameter_index, name = key.split("/")
            state.setdefault(int(parameter_index), {})[name] = tensors.pop(key)
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    model.load_state_dict(tensors)


def _clip_gradients(parameters: list[nn.Parameter]) -> None:
    """Limit the gradient's norm to 1, and zero a non-finite gradient, without waiting for the device."""
    nn.utils.clip_grad_norm_(parameters, 1.0)
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad.nan_to_num_(0, 0, 0)


def run_training(
    model: nn.Module,
    optimizers: Sequence[Optimizer],
    generate_losses: Callable[[range], Iterator[Tensor]],
    validate: Callable[[], float],
    plan: TrainingPlan,
    progress: Progress,
    *,
    kind: str,
    default_steps: int,
    metadata: Mapping[str, Any] | None = None,
    weights_dtype: torch.dtype | None = None,
) -> None:
    """Train `model`, keeping in `plan.out` the weights that validate best.

    `generate_losses` yields the loss of each step of a range. Its batches must depend only on the seed and
    the step, so that a resumed run equals an uninterrupted one. `validate` returns a PSNR in dB.
    """
    step_count, parameters = plan.steps or default_steps, list(model.parameters())
    checkpoint = plan.get_sidecar_path("checkpoint.safetensors")
    about = {"command": plan.command, "seed": plan.seed, **(metadata or {})}
    curve: list[tuple[int, float]] = []
    if plan.resume:
        tensors, stored = load_weights(checkpoint, f"{kind} checkpoint")
        if stored["seed"] != plan.seed:
            raise PlenorigError(f"{checkpoint} was trained with --seed {stored['seed']}, not {plan.seed}")
        _restore_checkpoint(model, optimizers, tensors)
        curve = stored["curve"]

    steps = range(curve[-1][0] if curve else 0, step_count)
    losses = generate_losses(steps)
    for step in steps:
        progress(f"Training {kind}" + (f", {curve[-1][1]:.2f} dB" if curve else ""), step / step_count)
        for parameter in parameters:
            parameter.grad = None
        next(losses).backward()
        _clip_gradients(parameters)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * _compute_rate_factor(
                step, step_count
            )
            optimizer.step()
        if (step + 1) % math.ceil(step_count / CHECKPOINTS) and step + 1 < step_count:
            continue
        with torch.no_grad():
            score = validate()
        if not math.isfinite(score):
            raise PlenorigError(f"training diverged before step {step + 1}; earlier weights are kept")
        curve.append((step + 1, round(score, 4)))
        record, weights = {**about, "curve": curve}, model.state_dict()
        if curve[-1][1] >= max(psnr for _, psnr in curve):
            converted = {name: tensor.to(weights_dtype or tensor.dtype) for name, tensor in weights.items()}
            save_weights(plan.out, converted, kind, record)
        save_weights(checkpoint, weights | _get_optimizer_tensors(optimizers), f"{kind} checkpoint", record)
        with write_file_atomically(plan.get_sidecar_path("curve.csv"), overwrite=True) as temporary_path:
            header = "step,validation_psnr_db"
            np.savetxt(temporary_path, curve, ("%d", "%.4f"), ",", header=header, comments="")
    progress(f"Training {kind}", 1.0)


def train_with_adamw(
    model: nn.Module,
    batch_loss: Callable[[np.random.Generator], Tensor],
    validate: Callable[[], float],
    plan: TrainingPlan,
    progress: Progress,
    *,
    kind: str,
    default_steps: int,
    learning_rate: float = 2e-3,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """`run_training` with AdamW. `batch_loss` draws a batch with a generator seeded for that step."""
    optimizer = torch.optim.AdamW(
        model.parameters(), learning_rate, (0.9, 0.98), weight_decay=0.01, fused=True
    )

    def generate_losses(steps: range) -> Iterator[Tensor]:
        return (batch_loss(np.random.default_rng([plan.seed, step])) for step in steps)

    run_training(
        model,
        [optimizer],
        generate_losses,
        validate,
        plan,
        progress,
        kind=kind,
        default_steps=default_steps,
        metadata=metadata,
    )
