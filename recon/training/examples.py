"""Training examples for the geometric methods: sparse views, their estimated geometry, and withheld views."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from common.errors import PlenorigError
from common.progress import Progress, ignore_progress, track_progress
from recon.devices import choose_device, select_memory_mb
from recon.field import LightField
from recon.geometry.disparity import DisparityEstimator, estimate_disparity
from recon.geometry.exposure import Exposure
from recon.geometry.neighbours import Layout, Neighbours, find_nearest_cameras
from recon.geometry.stack import CAMERAS
from recon.training.config import TrainingPlan
from recon.training.layouts import CAMERA_COUNT_PROBABILITIES, CAMERA_COUNTS, sample_cameras, sample_targets
from recon.training.scenes import generate_field
from recon.training.textures import sample_log_uniform
from recon.weights import load_weights, save_weights

SCENE_SIZE = (192, 256)
PARALLAX_RANGE_PX = (2.5, 80)
TARGETS = 5
VALIDATION_SCENES = 24
MIN_SIDE_PX = 64


@dataclass(frozen=True)
class Example:
    pictures: Tensor
    """(N, 3, height, width), uint8: the captured views."""
    maps: Tensor
    """(N, 2, height, width), float16: what the geometry stage made of them."""
    truths: Tensor
    """(T, 3, height, width), uint8: the withheld views."""
    cameras: Neighbours
    """The captured views around each withheld one."""


def _sample_rig(rng: Generator) -> tuple[NDArray[Any], NDArray[Any]]:
    """Camera positions in baselines, and positions between or just outside them."""
    cameras = sample_cameras(rng, int(rng.choice(CAMERA_COUNTS, p=CAMERA_COUNT_PROBABILITIES)))
    return cameras, sample_targets(rng, cameras, TARGETS)


def _generate_split(rng: Generator) -> tuple[LightField, int]:
    """A generated field, and how many of its first views count as captured."""
    cameras, targets = _sample_rig(rng)
    span = sample_log_uniform(rng, *PARALLAX_RANGE_PX)
    field = generate_field(int(rng.integers(2**62)), np.concatenate([cameras, targets]), SCENE_SIZE, span)
    assert field.disparity_range is not None
    margin = 0.05 * span + 1  # A survey's range is about this much too wide.
    far, near = field.disparity_range
    return replace(field, disparity_range=(far - margin, near + margin)), len(cameras)


def _sample_user_split(rng: Generator, field: LightField) -> tuple[LightField, int]:
    """A random crop of a user's dense field, with a random rig laid over its views."""
    if len(field) < 3 or min(field.size) < MIN_SIDE_PX:
        raise PlenorigError(f"a light field to train on needs 3 views or more, of {MIN_SIDE_PX} px or more")
    low, extent = field.positions.min(axis=0), np.ptp(field.positions, axis=0)
    while True:
        cameras, targets = _sample_rig(rng)
        offsets = (np.concatenate([cameras, targets]) - cameras.min(axis=0))[:, :: rng.choice([1, -1])]
        span = extent * rng.uniform(0.3, 1)
        placed = low + (extent - span) * rng.random(2) + offsets / np.ptp(cameras, axis=0).max() * span
        views = find_nearest_cameras(field.positions, placed, 1)[:, 0].tolist()
        captured = sorted(set(views[: len(cameras)]))
        withheld = sorted(set(views) - set(captured))
        if len(captured) >= 2 and withheld:
            break
    top, left = (
        rng.integers(max(1, side - crop + 1)) for side, crop in zip(field.size, SCENE_SIZE, strict=True)
    )
    crop = replace(field, views=field.views[:, top : top + SCENE_SIZE[0], left : left + SCENE_SIZE[1]])
    return crop.subset(captured + withheld), len(captured)


def _create_example(
    field: LightField, captured: int, device: torch.device, estimate: DisparityEstimator
) -> Example:
    sparse = field.subset(list(range(captured)))
    layout = Layout(sparse)
    with torch.no_grad():
        maps = estimate(sparse, layout, device, select_memory_mb(None, device), ignore_progress)
    planes = Exposure(sparse).convert_to_planes(field.views, torch.device("cpu"))
    pictures = planes.mul_(255).round_().clamp_(0, 255).to(torch.uint8).expand(-1, 3, -1, -1).contiguous()
    cameras = layout.select_blending_cameras(field.positions[captured:], CAMERAS)
    return Example(pictures[:captured].clone(), maps.half().cpu(), pictures[captured:].clone(), cameras)


def _load_or_create_example(
    plan: TrainingPlan, number: int, device: torch.device, estimate: DisparityEstimator
) -> Example:
    """Generated examples are kept beside the weights, so that a resumed run need not make them again."""
    rng = np.random.default_rng([plan.seed, number, 1])
    if plan.fields:
        return _create_example(
            *_sample_user_split(rng, plan.fields[number % len(plan.fields)]), device, estimate
        )
    path = plan.get_sidecar_path("scenes") / f"{plan.seed}-{number}.safetensors"
    if not path.exists():
        example = _create_example(*_generate_split(rng), device, estimate)
        tensors = {"pictures": example.pictures, "maps": example.maps, "truths": example.truths}
        save_weights(path, tensors | vars(example.cameras), "training scene", {})
    stored, _ = load_weights(path, "training scene")
    return Example(stored.pop("pictures"), stored.pop("maps"), stored.pop("truths"), Neighbours(**stored))


def make_examples(
    plan: TrainingPlan, count: int, progress: Progress, estimate: DisparityEstimator = estimate_disparity
) -> tuple[list[Example], list[Example]]:
    """`count` examples to train on, and a few others to validate on."""
    device, withheld = choose_device(plan.device), min(VALIDATION_SCENES, count)
    numbers = [*range(withheld), *range(VALIDATION_SCENES, VALIDATION_SCENES + count)]
    examples = [
        _load_or_create_example(plan, number, device, estimate)
        for number in track_progress(numbers, "Preparing scenes", progress)
    ]
    return examples[withheld:], examples[:withheld]
