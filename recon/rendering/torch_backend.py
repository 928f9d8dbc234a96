"""Shots on a torch device. Views go up once for each field, and images come down once for each call."""

from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from common.progress import Progress, ignore_progress, track_progress
from recon.devices import run_with_memory_retry
from recon.field import LightField
from recon.rendering.light import convert_to_light
from recon.rendering.parameters import AGREEMENT, GUIDE_WEIGHT, RefocusParameters

MEMORY_MB = 2048
BYTES_PER_SAMPLE = 32
"""Of a batch of views: as levels and as light, before and after sampling, and where to sample."""


class Resident:
    """A field's views on a device, at their stored depth."""

    def __init__(self, field: LightField, device: torch.device) -> None:
        self.device, self.white = device, field.white
        # torch can do little with uint16, so those bits travel as int16.
        self._type = torch.uint8 if field.white == 255 else torch.int16
        stored = np.require(field.views, None, ("C", "W")).view(np.uint8 if field.white == 255 else np.int16)
        self.views = torch.from_numpy(stored).to(device).permute(0, 3, 1, 2)
        half_levels = np.linspace(0, 1, 2 * field.white + 1)
        self._light = {
            srgb: self.upload_floats(convert_to_light(half_levels, srgb=srgb)) for srgb in (False, True)
        }

    def upload_floats(self, values: Any) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)).to(self.device)

    def get_levels(self, indices: Tensor) -> Tensor:
        return self.views[indices].int().bitwise_and_(self.white)

    def decode_light(self, levels: Tensor, srgb: bool) -> Tensor:
        return self._light[srgb][::2][levels]

    def encode_light(self, light: Tensor, srgb: bool) -> Tensor:
        return torch.bucketize(light.contiguous(), self._light[srgb][1::2].contiguous(), out_int32=True)

    def stack(
        self,
        parameters: RefocusParameters,
        disparities: Sequence[float],
        memory_mb: int = MEMORY_MB,
        progress: Progress = ignore_progress,
    ) -> Tensor:
        """(disparities, height, width, channels), still on the device."""
        lens, (_, channels, height, width) = _Lens(self, parameters, memory_mb), self.views.shape
        stack = torch.empty((len(disparities), height, width, channels), dtype=self._type, device=self.device)
        for index, disparity in enumerate(track_progress(disparities, "Refocusing", progress)):
            stack[index] = lens.render_image(disparity).permute(1, 2, 0)
        return stack


class _Lens:
    """One shot's constants on the device, ready to focus at any disparity."""

    def __init__(self, resident: Resident, parameters: RefocusParameters, memory_mb: int) -> None:
        self._resident, self._parameters = resident, parameters
        _, channels, height, width = resident.views.shape
        used, floats = parameters.used, resident.upload_floats
        self._size = floats([width, height])
        across, down = (torch.arange(side, device=resident.device) for side in (width, height))
        self._pixels = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1).float()
        self._disparity_offset = floats(
            0 if parameters.disparity_offset is None else parameters.disparity_offset[..., None]
        ).expand(height, width, 1)
        at_once = max(memory_mb * 2**20 // (BYTES_PER_SAMPLE * channels * height * width), 1)
        indices, weights = (
            torch.from_numpy(used).to(resident.device),
            parameters.weights[used] / parameters.weights.max(),
        )
        parts = indices, floats(parameters.offsets[used, None, None]), floats(weights[:, None, None, None])
        self._batches = list(zip(*(part.split(at_once) for part in parts), strict=True))
        self._guide = _Lens(resident, parameters.guide, memory_mb) if parameters.guide else None

    def render_image(self, disparity: float) -> Tensor:
        """(channels, height, width) levels."""
        return self._compute_median(disparity) if self._parameters.median else self._compute_mean(disparity)

    def _sample_views(self, disparity: float, rows: slice = slice(None)) -> Iterator[tuple[Tensor, Tensor]]:
        """For each batch of views: what they see, and how much it counts, which is 0 beyond their frames.

        As with OpenCV, a flat mean interpolates light, and the other shots interpolate levels.
        """
        resident, is_flat = self._resident, self._parameters.is_flat_mean
        for indices, offsets, weights in self._batches:
            at = torch.addcmul(
                self._pixels[rows], self._disparity_offset[rows] + disparity, offsets, value=-1
            )
            levels = resident.get_levels(indices)
            values = resident.decode_light(levels, self._parameters.srgb) if is_flat else levels.float()
            seen = F.grid_sample(values, (2 * at + 1) / self._size - 1, "bilinear", "border", False)
            inside = torch.minimum(at + 1, self._size - at).clamp_(0, 1)
            across, down = (inside if is_flat else inside >= 0.5)[:, None].unbind(-1)
            yield seen if is_flat else seen.round_().int(), weights * across * down

    def _compute_mean(self, disparity: float) -> Tensor:
        resident, srgb = self._resident, self._parameters.srgb
        guide = self._guide.render_image(disparity) if self._guide else None
        total = torch.zeros(resident.views.shape[1:], device=resident.device)
        weight = torch.full_like(total[:1], 1e-20)  # what no view sees stays black
        if guide is not None:
            total += GUIDE_WEIGHT * resident.decode_light(guide, srgb)
            weight += GUIDE_WEIGHT
        for seen, counts in self._sample_views(disparity):
            if guide is not None:
                counts *= (seen - guide).abs_().amax(1, keepdim=True) <= AGREEMENT * resident.white
            total += (
                (seen if self._parameters.is_flat_mean else resident.decode_light(seen, srgb))
                .mul_(counts)
                .sum(0)
            )
            weight += counts.sum(0)
        return resident.encode_light(total / weight, srgb)

    def _compute_median(self, disparity: float) -> Tensor:
        """It needs every view at once, so the image has as many bands as the views have batches."""
        height, bands = len(self._pixels), []
        rows = -(-height // len(self._batches))
        for top in range(0, height, rows):
            looks = self._sample_views(disparity, slice(top, top + rows))
            ranked = torch.cat([seen for seen, _ in looks]).sort(0).values
            bands.append((ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2)
        return torch.cat(bands, 1).round_().int()


_residents: WeakKeyDictionary[LightField, Resident] = WeakKeyDictionary()


@torch.inference_mode()
def render_stack(
    field: LightField,
    parameters: RefocusParameters,
    disparities: Sequence[float],
    device: torch.device,
    progress: Progress,
) -> NDArray[Any]:
    """The field's views stay on the device for as long as the field lives."""

    def form(memory_mb: int) -> Tensor:
        resident = _residents.get(field)
        if resident is None or resident.device != device:
            resident = _residents[field] = Resident(field, device)
        return resident.stack(parameters, disparities, memory_mb, progress)

    return run_with_memory_retry(form, MEMORY_MB).cpu().numpy().view(field.views.dtype)
