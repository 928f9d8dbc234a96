"""`plenorig train efs --quality best`: disparity and synthesis, trained together on ray-traced scenes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Any, cast

import torch
from torch import Tensor

from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange
from recon.devices import choose_device, enable_autocast
from recon.geometry.filters import downsample_planes
from recon.geometry.learned.plane_sweep import STRIDE
from recon.geometry.neighbours import Neighbours
from recon.geometry.sampling import Atlas
from recon.methods.efs.fusion import SynthesisFusion
from recon.methods.efs.losses import compute_image_loss, compute_mixture_loss, compute_sweep_loss
from recon.methods.efs.model import WEIGHTS_KIND, ViewSynthesisModel, load_model
from recon.methods.efs.training import Settings as StackSettings
from recon.options import parse_settings, require_counts
from recon.training.config import TrainingPlan
from recon.training.crops import compute_batch_psnr
from recon.training.examples import MIN_SIDE_PX, make_examples
from recon.training.loop import run_training
from recon.training.muon import Muon
from recon.training.scene_batches import SceneBatch, SceneRenderer
from recon.training.weighting_trainer import train_weighting_model

DEFAULT_STEPS = 30_000
FINE_TUNING_STEPS = 2000
VALIDATION_BATCHES = 4
"""The first batches of the stream; training takes the rest."""
MIN_TRACED_SIDE_PX = 32


@dataclass(frozen=True)
class Settings:
    scenes: int = 6
    """In each step."""
    height: int = 192
    width: int = 288
    textures: int = 2048
    learning_rate: float = 2e-3


def _estimate_disparity(model: ViewSynthesisModel, batch: SceneBatch) -> tuple[Tensor, Tensor]:
    """The (N, 1, H, W) disparity, and its loss."""
    encodings = model.sweep.encode_cameras(batch.images)
    estimate, logits = model.sweep(
        model.sweep.create_atlas(encodings), encodings, batch.matching, batch.planes / STRIDE
    )
    loss = compute_sweep_loss(logits, batch.planes, batch.disparity)
    for factor, images in ((2, downsample_planes(batch.images)), (1, batch.images)):
        encodings = model.refiner.encode_cameras(images, estimate)
        estimate, mixture = model.refiner(model.refiner.create_atlas(encodings), encodings, batch.matching)
        loss = (
            loss + compute_mixture_loss(mixture, batch.disparity[..., ::factor, ::factor] / factor) / factor
        )
    return estimate[:, :1].detach().contiguous(), loss


def _synthesize_views(
    model: ViewSynthesisModel, images: Tensor, disparity: Tensor, cameras: Neighbours, expected: Tensor
) -> tuple[Tensor, Tensor]:
    """The views' mean PSNR, and their loss."""
    atlas = Atlas(model.encoder(images, disparity), density=2)
    views = model.synthesis.forward(atlas, disparity, cameras, (images.shape[2], images.shape[3]))
    return compute_batch_psnr(views.detach(), expected).mean(), compute_image_loss(views, expected)


def _run_batch(model: ViewSynthesisModel, batch: SceneBatch, *, use_compiler: bool) -> tuple[Tensor, Tensor]:
    """The targets' mean PSNR, and the loss of both stages."""
    estimate, synthesize = _estimate_disparity, _synthesize_views
    if use_compiler:
        estimate, synthesize = _compile_stage(estimate), _compile_stage(synthesize)
        torch.compiler.cudagraph_mark_step_begin()
    with enable_autocast(batch.images.device):
        disparity, disparity_loss = estimate(model, batch)
        psnr_db, image_loss = synthesize(model, batch.images, disparity, batch.blending, batch.targets)
    return psnr_db, disparity_loss + image_loss


@cache
def _compile_stage[Stage: Callable[..., Any]](stage: Stage) -> Stage:
    return cast(Stage, torch.compile(stage, dynamic=False, mode="reduce-overhead"))


def _create_optimizers(model: torch.nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the hidden convolutions, and AdamW for the biases and output layers."""
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in model.named_parameters():
        (hidden if parameter.ndim == 4 and "head" not in name else others).append(parameter)
    adam = torch.optim.AdamW(others, 0.4 * learning_rate, (0.9, 0.98), weight_decay=0.01, fused=True)
    return [adam, Muon(hidden, learning_rate, weight_decay=0.04)]


def _fine_tune_synthesis(plan: TrainingPlan, progress: Progress) -> None:
    """The user's light fields have no true disparity, so the shipped disparity networks stay as they are."""
    settings = parse_settings(StackSettings, {"crops": "4", **plan.settings})
    require_counts(settings, "scenes", "crops")
    model = load_model(None, choose_device(plan.device))
    examples = make_examples(
        plan, settings.scenes, create_progress_subrange(progress, 0, 0.2), model.estimate_disparity
    )
    train_weighting_model(
        model,
        SynthesisFusion(model),
        examples,
        plan,
        create_progress_subrange(progress, 0.2, 1),
        kind=WEIGHTS_KIND,
        crops=settings.crops,
        default_steps=FINE_TUNING_STEPS,
        learning_rate=1e-4,
        crop_px=MIN_SIDE_PX,
    )


def train(plan: TrainingPlan, progress: Progress) -> None:
    if plan.fields:
        _fine_tune_synthesis(plan, progress)
        return
    settings, device = parse_settings(Settings, plan.settings), choose_device(plan.device)
    require_counts(settings, "scenes", "textures")
    size = settings.height, settings.width
    if min(size) < MIN_TRACED_SIDE_PX:
        raise PlenorigError(
            f"the settings height and width must be at least {MIN_TRACED_SIDE_PX}, not {size}"
        )
    renderer = SceneRenderer(
        plan.seed,
        settings.scenes,
        size,
        settings.textures,
        device,
        create_progress_subrange(progress, 0, 0.01),
    )
    validation = list(renderer.render_batches(range(VALIDATION_BATCHES)))
    torch.manual_seed(plan.seed)
    model = ViewSynthesisModel().to(device)

    def generate_losses(steps: range) -> Iterator[Tensor]:
        indices = range(VALIDATION_BATCHES + steps.start, VALIDATION_BATCHES + steps.stop)
        for batch in renderer.render_batches(indices):
            yield _run_batch(model, batch, use_compiler=device.type == "cuda")[1]

    def validate() -> float:
        return fmean(float(_run_batch(model, batch, use_compiler=False)[0]) for batch in validation)

    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        run_training(
            model,
            _create_optimizers(model, settings.learning_rate),
            generate_losses,
            validate,
            plan,
            create_progress_subrange(progress, 0.01, 1),
            kind=WEIGHTS_KIND,
            default_steps=DEFAULT_STEPS,
            weights_dtype=torch.float16,
        )
