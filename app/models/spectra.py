"""The focal-stack slice under the crosshair and its Epipolar Focus Spectrum, sparse beside dense."""

from dataclasses import dataclass

import cv2
import numpy as np

from app.models.drawing import apply_colour_map
from app.models.review import ViewState, compute_focus_range
from app.models.scene import Scene
from common.images import Image
from recon import LightField, rendering
from recon.export.display import convert_for_display

LAYERS = 128
LOG_MAGNITUDES = (-3.3, -0.3)
"""What the spectrum's colours span. It is fixed, so that two spectra compare."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    title: str
    focal_slice: Image
    """(layers, pixels): nearest at the top."""
    efs: Image


def draw_spectra(scene: Scene, look: ViewState, *, vertical: bool) -> list[Spectrum]:
    """For what is across the wipe, or else what was captured, and then for the version displayed."""
    versions = dict.fromkeys([look.against or next(iter(scene.versions)), look.version])
    return [_render_spectrum(scene.title(name), scene.versions[name], look, vertical) for name in versions]


def _render_spectrum(title: str, field: LightField, look: ViewState, vertical: bool) -> Spectrum:
    import torch

    from recon import spectrum

    layers = spectrum.layer_disparities(compute_focus_range(field), LAYERS)[::-1]
    x, y = (look.crosshair[0], None) if vertical else (None, look.crosshair[1])
    stack = convert_for_display(
        rendering.focal_slice(field, layers, x=x, y=y, viewpoint=look.viewpoint, linear=False), field
    )
    grey = stack.mean(axis=2, dtype=np.float32) / 255
    # Tapering the edges removes the cross that their jumps would draw through the spectrum.
    tapered = (grey - grey.mean()) * np.outer(*(np.hanning(length) for length in grey.shape))
    magnitude = spectrum.efs_from_stack(torch.from_numpy(tapered)).abs().numpy()
    # No view can put energy beyond the fan that the widest baseline draws, so the rest is cut away.
    widest = np.ptp(field.positions[:, int(vertical)]) / 2
    reach = int(np.clip(0.55 * widest * np.ptp(layers), 8, LAYERS // 2 - 1))
    magnitude = magnitude[LAYERS // 2 - reach : LAYERS // 2 + reach + 1]
    return Spectrum(
        title, stack, apply_colour_map(np.log10(magnitude + 1e-9), LOG_MAGNITUDES, cv2.COLORMAP_MAGMA)
    )
