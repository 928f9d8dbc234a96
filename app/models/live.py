"""The live light field: from each set of frames to what is on screen, and no more than that."""

import time
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

import recon
from app.models.drawing import Epi, Frame, Painter, draw_epis
from app.models.review import ViewState
from app.models.scene import CAPTURED, Scene
from app.workflows.rectify import LightFieldBuilder
from calibration import Rig
from drivers import FrameSet, develop_set
from recon import LightField, grid_positions, rendering

LIVE = "live"
MIN_SIZE = (320, 240)
SURVEY_EVERY_S = 5.0


@dataclass(frozen=True, eq=False)
class LiveImages:
    scene: Scene
    frame: Frame
    epis: tuple[Epi | None, Epi | None]


def find_visible_cells(field: LightField, look: ViewState) -> np.ndarray:
    """(T, 2): the cells within the aperture, and those along the two EPIs."""
    assert field.grid
    cells = grid_positions(field.grid)
    outline = LightField(np.zeros((len(cells), 1, 1, 1), np.uint8), cells, field.grid)
    radius, shape = (0, "square") if look.lens == "pinhole" else (look.radius(outline), look.shape)
    wanted = rendering.compute_aperture_weights(outline, radius, shape, look.viewpoint) > 0
    for vertical in (False, True):
        wanted[rendering.find_epi_views(outline, vertical=vertical, viewpoint=look.viewpoint)] = True
    # The corners keep the aperture's full size the same, whichever cells are drawn.
    wanted[[0, -1]] = True
    return cells[wanted]


class LiveField:
    """For one rig, on one worker."""

    def __init__(self, rig: Rig) -> None:
        scale = max(
            2 * ceil(least / 2 + 0.5) / own for least, own in zip(MIN_SIZE, rig.viewport.size, strict=True)
        )
        self._maker = LightFieldBuilder(rig, scale=min(scale, 1.0), fast=True)
        self._painter = Painter()
        self._span: tuple[float, float] | None = None
        self._surveyed_at = -np.inf

    def _with_span(self, field: LightField) -> LightField:
        """The range follows the scene, but ignores small changes, so that the focus slider stays still."""
        if time.monotonic() - self._surveyed_at > SURVEY_EVERY_S:
            found = recon.survey(field, "cpu").disparity_range
            assert found
            if self._span is None or abs(np.subtract(found, self._span)).max() > 0.15 * np.ptp(self._span):
                self._span = found
            self._surveyed_at = time.monotonic()
        return replace(field, disparity_range=self._span)

    def draw(self, frames: FrameSet, look: ViewState | None) -> LiveImages | None:
        """None for a set that lacks a camera. With no look yet, it is from the middle."""
        if not frames.complete:
            return None
        sparse = self._with_span(self._maker(develop_set(frames, bits=8, fast=True)))
        look = look or ViewState(LIVE, viewpoint=tuple(sparse.centre.tolist()))
        dense = rendering.synthesize_preview_views(sparse, find_visible_cells(sparse, look))
        scene = Scene(LIVE, {CAPTURED: sparse, LIVE: dense})
        height, width = sparse.size
        look = replace(
            look, crosshair=(min(look.crosshair[0], width - 1), min(look.crosshair[1], height - 1))
        )
        return LiveImages(scene, self._painter.frame(scene, look), draw_epis(scene, look))
