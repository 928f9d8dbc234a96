"""Batches of small, randomly mirrored and recoloured windows onto training examples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from recon.geometry.filters import compute_luma
from recon.geometry.neighbours import Neighbours
from recon.geometry.warp import Fusion, Sources, Warps, warp_sources
from recon.training.examples import Example

SOURCE_MARGIN_PX = 20
STUDIO_RANGE = 219 / 255


def compute_batch_psnr(actual: Tensor, expected: Tensor) -> Tensor:
    """(B,) luma PSNR, on the scale of `recon.metrics.compute_psnr`."""
    error = compute_luma(actual.clamp(0, 1) - expected) * STUDIO_RANGE
    return -10 * error.square().mean((1, 2)).add(1e-10).log10()


@dataclass(frozen=True)
class Batch:
    sources: Sources
    cameras: Neighbours
    truth: Tensor
    """(B, 3, h, w)."""

    @property
    def size(self) -> tuple[int, int]:
        return self.truth.shape[2], self.truth.shape[3]

    @cached_property
    def warps(self) -> Warps:
        return warp_sources(self.sources, self.cameras, self.size)

    def render_views(self, fusion: Fusion) -> Tensor:
        sources = fusion.create_sources(self.sources.images, self.sources.maps)
        return fusion.render_views(sources, self.cameras, self.size)

    def psnr(self, pictures: Tensor) -> Tensor:
        return compute_batch_psnr(pictures, self.truth)


def _create_batch(
    pictures: Tensor, maps: Tensor, cameras: Neighbours, truth: Tensor, device: torch.device
) -> Batch:
    sources = Sources(pictures.to(device) / 255, maps.to(device).float())
    return Batch(sources, cameras.to(device), truth.to(device) / 255)


def create_full_view_batch(example: Example, target: int, device: torch.device) -> Batch:
    """One withheld view, uncropped, for validation."""
    one = slice(target, target + 1)
    return _create_batch(example.pictures, example.maps, example.cameras[one], example.truths[one], device)


def _sample_crop(rng: Generator, example: Example, side: int, source_side: int) -> tuple[Tensor, ...]:
    """The images, maps and truth of one window, and its cameras' steps, shifts and priors."""
    target = int(rng.integers(len(example.truths)))
    index, step, shift, prior = (tensor[target] for tensor in vars(example.cameras).values())
    frame = np.array(example.truths.shape[:1:-1])
    # Overshooting and clipping puts a fair share of windows against the frame's edge.
    corner = np.clip(rng.integers(-side // 8, frame - side + side // 8), 0, frame - side)
    x, y = corner
    # Each camera's window follows the median surface, so wide baselines stay within the margin.
    disparity = example.maps[index[0], 0, y : y + side, x : x + side].median().float()
    source = corner - (source_side - side) // 2 - (disparity * step).round().long().numpy()
    source = np.clip(source, 0, frame - source_side)
    regions = [
        (camera, slice(None), slice(top, top + source_side), slice(left, left + source_side))
        for camera, (left, top) in zip(index.tolist(), source.tolist(), strict=True)
    ]
    planes = [
        torch.stack([tensor[region] for region in regions]) for tensor in (example.pictures, example.maps)
    ]
    planes.append(example.truths[target, :, y : y + side, x : x + side])
    shift = shift + torch.from_numpy(corner - source)

    step = step.clone()
    for axis in np.flatnonzero(rng.random(2) < 0.5).tolist():
        planes = [plane.flip(-1 - axis) for plane in planes]
        step[:, axis], shift[:, axis] = -step[:, axis], source_side - side - shift[:, axis]
    if rng.random() < 0.4:
        planes, step, shift = [plane.mT for plane in planes], step.flip(1), shift.flip(1)
    pictures, maps, truth = planes
    channels = torch.from_numpy(rng.permutation(3))
    return pictures[:, channels], maps, truth[channels], step, shift, prior


def sample_batch(
    rng: Generator, examples: list[Example], count: int, side: int, device: torch.device
) -> Batch:
    selected = [examples[number] for number in rng.integers(len(examples), size=count)]
    source_side = min(side + 2 * SOURCE_MARGIN_PX, *(min(example.truths.shape[2:]) for example in selected))
    crops = [_sample_crop(rng, example, side, source_side) for example in selected]
    pictures, maps, truth, step, shift, prior = (torch.stack(part) for part in zip(*crops, strict=True))
    cameras = Neighbours(torch.arange(prior.numel()).view_as(prior), step, shift, prior)
    return _create_batch(pictures.flatten(0, 1), maps.flatten(0, 1), cameras, truth, device)
