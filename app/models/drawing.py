"""Turns a scene and a look into 8-bit images for the screen. It runs on workers."""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from app.models.review import ViewState, describe_disparity
from app.models.scene import Scene
from common.images import Image
from recon import LightField, rendering
from recon.export.display import convert_for_display

SHIFT_SAMPLES, GATHER_SAMPLES = 32_000_000, 8_000_000
"""How many values an image may read during a drag: for a flat focal plane, and for any other lens."""
ERROR_FULL_SCALE = 25


@dataclass(frozen=True, eq=False)
class Legend:
    colours: Image
    low: str
    high: str


@dataclass(frozen=True, eq=False)
class Frame:
    picture: Image
    size: tuple[int, int]
    """The height and width that it stands for; a coarse image is smaller."""
    caption: str
    other: Image | None = None
    other_caption: str = ""
    legend: Legend | None = None


@dataclass(frozen=True, eq=False)
class Epi:
    picture: Image
    captured: NDArray[np.bool_]
    """For each line: whether a camera stands at its cell."""


def apply_colour_map(values: NDArray[Any], span: tuple[float, float], colour_map: int) -> Image:
    levels = np.clip((values - span[0]) * (255 / max(span[1] - span[0], 1e-6)), 0, 255).astype(np.uint8)
    return np.ascontiguousarray(cv2.applyColorMap(levels, colour_map)[..., ::-1])


def _create_legend(colour_map: int, low: str, high: str) -> Legend:
    return Legend(apply_colour_map(np.arange(256)[None], (0, 255), colour_map), low, high)


def get_image_settings(look: ViewState) -> ViewState:
    """The look, less what only concerns the EPIs. The image needs drawing again only if this changes."""
    return replace(look, crosshair=(0, 0), shear=None, dragging=False)


class Painter:
    """Keeps the coarse stand-ins of large fields for as long as the fields live."""

    def __init__(self) -> None:
        self._stand_ins: WeakKeyDictionary[LightField, dict[int, tuple[LightField, int]]] = (
            WeakKeyDictionary()
        )

    def stand_in(self, field: LightField, samples: int = SHIFT_SAMPLES) -> tuple[LightField, int]:
        if field.views.size <= samples:
            return field, 1
        known = self._stand_ins.setdefault(field, {})
        if samples not in known:
            known[samples] = rendering.create_coarse_field(field, samples)
        return known[samples]

    def frame(self, scene: Scene, look: ViewState, device: str = "cpu") -> Frame:
        field, caption = scene.versions[look.version], scene.title(look.version)
        if look.overlay == "error" and look.version in scene.scores:
            view = scene.scores[look.version].nearest(look.viewpoint)
            legend = _create_legend(cv2.COLORMAP_INFERNO, "exact", f"{ERROR_FULL_SCALE} levels")
            where = f"column {view.position[0]:.3g}, row {view.position[1]:.3g}"
            return Frame(
                view.error, field.size, f"{look.version}, {where}: {view.psnr_db:.1f} dB", legend=legend
            )

        def draw(version: LightField) -> tuple[Image, Legend | None]:
            return _render_overlay(version, look) or (self._picture(version, look, device), None)

        picture, key = draw(field)
        frame = Frame(picture, field.size, caption, legend=key)
        if look.against in (None, look.version):
            return frame
        other, _ = draw(scene.versions[look.against])
        return replace(frame, other=other, other_caption=scene.title(look.against))

    def _picture(self, field: LightField, look: ViewState, device: str) -> Image:
        lens = "pinhole" if look.lens == "all-in-focus" and field.maps is None else look.lens
        if lens == "pinhole":
            hurried = look.dragging and field.is_dense and 4 * field.views[0].size > GATHER_SAMPLES
            plane = look.focus if hurried or field.maps is None else None
            return convert_for_display(rendering.view_at(field, look.viewpoint, disparity=plane), field)
        radius, factor = look.radius(field), 1
        if look.dragging:
            budget = SHIFT_SAMPLES if lens == "refocus" and not any(look.tilt) else GATHER_SAMPLES
            used = np.count_nonzero(
                rendering.compute_aperture_weights(field, radius, look.shape, look.viewpoint)
            )
            if used * field.views[0].size > budget:
                field, factor = self.stand_in(field, budget)
        if lens == "all-in-focus":
            picture = rendering.all_in_focus(
                field, aperture=radius, shape=look.shape, viewpoint=look.viewpoint, device=device
            )
        else:
            picture = rendering.refocus(
                field,
                look.focus / factor,
                aperture=radius,
                shape=look.shape,
                viewpoint=look.viewpoint,
                tilt=(look.tilt[0] / factor, look.tilt[1] / factor),
                median=lens == "median",
                linear=look.linear,
                device=device,
            )
        return convert_for_display(picture, field)


def _render_overlay(field: LightField, look: ViewState) -> tuple[Image, Legend] | None:
    """A map in colour over the view from which it was made; None if the field lacks that map."""
    maps = field.maps
    if maps is None:
        return None
    viewpoint, span = maps.position, (0.0, 1.0)
    if look.overlay == "disparity":
        viewpoint, values = look.viewpoint, rendering.get_disparity_at(field, look.viewpoint)
        span = field.disparity_range or (float(values.min()), float(values.max()))
        colour_map, ends = cv2.COLORMAP_TURBO, [describe_disparity(field, end) for end in span]
    elif look.overlay == "confidence":
        values, colour_map, ends = maps.confidence, cv2.COLORMAP_VIRIDIS, ["unsure", "sure"]
    elif look.overlay == "disaster" and maps.disaster is not None:
        values, colour_map, ends = maps.disaster, cv2.COLORMAP_MAGMA, ["coded once", "coded again"]
    else:
        return None
    view = convert_for_display(rendering.view_at(field, viewpoint), field)
    grey = cv2.cvtColor(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(apply_colour_map(values, span, colour_map), 0.7, grey, 0.3, 0), _create_legend(
        colour_map, *ends
    )


def find_captured_cells(
    original: LightField, indices: NDArray[np.intp], field: LightField
) -> NDArray[np.bool_]:
    """For each of `field`'s views in `indices` (-1 is none): whether a camera stood within half a step."""
    cameras = original.positions[original.captured]
    apart = abs(field.positions[indices][:, None] - cameras).max(axis=2)
    return np.asarray((apart < 0.5).any(axis=1) & (indices >= 0))


def draw_epis(scene: Scene, look: ViewState) -> tuple[Epi | None, Epi | None]:
    field = scene.versions[look.version]
    x, y = look.crosshair

    def one(vertical: bool) -> Epi | None:
        if not field.parallax_axes[vertical]:
            return None
        picture = rendering.epi(
            field,
            x=x if vertical else None,
            y=None if vertical else y,
            viewpoint=look.viewpoint,
            shear=look.upright,
            focus=0.0 if field.is_dense else look.focus,
        )
        indices = rendering.find_epi_views(field, vertical=vertical, viewpoint=look.viewpoint)
        return Epi(convert_for_display(picture, field), find_captured_cells(scene.original, indices, field))

    return one(False), one(True)
