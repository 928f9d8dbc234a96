"""Reconstruction with the coupled atoms: distinct windows, then a sliding window over disaster areas."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from recon.geometry.filters import pad_edges, upsample_planes
from recon.geometry.neighbours import Neighbours
from recon.geometry.stack import LumaStackFusion, Stack, build_stack
from recon.geometry.warp import Sources, Warps
from recon.methods.dictionary.model import (
    ATOMS_PER_PATCH,
    LENGTH,
    PATCH_CELLS,
    PENALTY,
    Dictionary,
    extract_patches,
    merge_patches,
)
from recon.options import Options, parse_settings
from recon.weights import load_into


@dataclass(frozen=True)
class Settings:
    disaster_error: float = 0.2
    """A patch whose code leaves a larger mean square error is a disaster area.

    The published rule compares a patch with the image's mean, which would differ from tile to tile.
    """


class DictionaryFusion(LumaStackFusion):
    context_px = 32

    def __init__(self, options: Options, device: torch.device) -> None:
        super().__init__(self._predict_weights)
        self._settings = parse_settings(Settings, options.settings)
        self._dictionary = load_into(Dictionary(), options.weights, "dictionary").to(device)
        self._coder = self._dictionary.requires_grad_(False).create_coder()

    def _encode_distinct_patches(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The atoms' verdict for each cell, and (B, 1, rows, columns) with 1 for each disaster patch."""
        patches = extract_patches(cells)
        codes, shape = self._coder(patches.flatten(0, 2), ATOMS_PER_PATCH, PENALTY), patches.shape[:3]
        disasters = codes.residuals.view(shape) > self._settings.disaster_error * LENGTH
        return merge_patches(codes.combine(self._dictionary.gains).unflatten(0, shape)), disasters[
            :, None
        ].float()

    def _predict_weights(self, stack: Stack) -> Tensor:
        cells = self._dictionary.measure(stack)
        coded, disasters = self._encode_distinct_patches(cells)
        # The sliding window: patches that straddle the corners of the distinct ones, around each disaster.
        height, width = coded.shape[-2:]
        straddling = extract_patches(
            pad_edges(cells, 1, 1 + width - cells.shape[-1], 1, 1 + height - cells.shape[-2])
        )
        again = F.max_pool2d(disasters, 2, stride=1, padding=1)
        indices = again[:, 0].nonzero(as_tuple=True)
        second = coded.new_zeros(*straddling.shape[:3], self._dictionary.gains.shape[1])
        second[indices] = self._coder(straddling[indices], ATOMS_PER_PATCH, PENALTY).combine(
            self._dictionary.gains
        )
        weight = upsample_planes(again / 2, (height + 1, width + 1), PATCH_CELLS, "nearest")[..., 1:, 1:]
        return self._dictionary.compute_outputs(
            stack, coded.lerp_(merge_patches(second)[..., 1:-1, 1:-1], weight)
        )

    def find_disaster_areas(self, sources: Sources, cameras: Neighbours, warps: Warps) -> Tensor:
        _, disasters = self._encode_distinct_patches(
            self._dictionary.measure(build_stack(sources.grey, cameras, warps.grey))
        )
        return upsample_planes(disasters[:, 0], warps.surface.shape, 2 * PATCH_CELLS, "nearest")
