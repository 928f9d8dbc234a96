"""What the operator is looking at, and how: focus, aperture, viewpoint, slices and comparisons."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import cos, sin, tau
from typing import Any, Literal

import numpy as np

from app.models.scene import CAPTURED, Scene
from recon import LightField, rendering

Lens = Literal["refocus", "pinhole", "all-in-focus", "median"]
Overlay = Literal["none", "disparity", "confidence", "disaster", "error"]
Point = tuple[float, float]

UNKNOWN_RANGE = (-4.0, 4.0)
"""The focus slider's reach until the scene has been surveyed."""


@dataclass(frozen=True)
class ViewState:
    version: str = CAPTURED
    against: str | None = None
    """The version on the other side of the wipe."""
    lens: Lens = "refocus"
    focus: float = 0.0
    """A disparity, in pixels per step."""
    aperture: float = 1.0
    """From 0, a pinhole, to 1, every view."""
    shape: str = "circle"
    tilt: Point = (0.0, 0.0)
    linear: bool = True
    viewpoint: Point = (0.0, 0.0)
    overlay: Overlay = "none"
    crosshair: Point = (0.0, 0.0)
    shear: float | None = 0.0
    """The disparity that stands upright in the EPIs; None follows the focus."""
    dragging: bool = False
    """While it holds, images may be coarse."""

    def radius(self, field: LightField) -> float | None:
        """The aperture as `recon.rendering` takes it."""
        return (
            None if self.aperture >= 1 else self.aperture * rendering.compute_full_aperture(field, self.shape)
        )

    @property
    def upright(self) -> float:
        return self.focus if self.shear is None else self.shear


def compute_focus_range(field: LightField) -> Point:
    """The scene's disparities with a margin, but not beyond infinity."""
    far, near = field.disparity_range or UNKNOWN_RANGE
    margin = max(0.15 * (near - far), 0.1)
    horizon = field.optics.disparity(np.inf) if field.optics else -np.inf
    return min(max(far - margin, horizon), far), near + margin


def describe_disparity(field: LightField, disparity: float) -> str:
    """In metres where the rig is known."""
    if field.optics is None:
        return f"{disparity:+.2f} px"
    metres = field.optics.depth_mm(disparity) / 1000
    return "∞" if metres > 999 else f"{metres:.{2 if metres < 10 else 1}f} m"


class Review:
    """Listeners hear of every change, and read `scene` and `look` for themselves."""

    def __init__(self) -> None:
        self.scene: Scene | None = None
        self.look = ViewState()
        self.listeners: list[Callable[[], object]] = []
        self._focus_is_chosen = False

    @property
    def field(self) -> LightField:
        """The version displayed."""
        assert self.scene
        return self.scene.versions[self.look.version]

    def open(self, scene: Scene) -> None:
        """Start afresh, from the middle of the grid and of the image."""
        field = scene.versions[scene.best]
        (height, width), (column, row) = field.size, field.centre.tolist()
        middle = sum(compute_focus_range(field)) / 2
        self.look = ViewState(focus=middle, viewpoint=(column, row), crosshair=(width // 2, height // 2))
        self._focus_is_chosen = False
        self.update(scene, scene.best)

    def update(self, scene: Scene, version: str | None = None) -> None:
        """Take a later state of the same scene, or another instant of it, and keep the look."""
        self.scene = scene
        version = version or self.look.version
        look = replace(self.look, version=version if version in scene.versions else scene.best)
        self.look = replace(look, against=look.against if look.against in scene.versions else None)
        if not self._focus_is_chosen and (found := self._disparity_under(*self.look.crosshair)) is not None:
            self.look = replace(self.look, focus=found)
        self._announce()

    def adjust(self, **changes: Any) -> None:
        look = replace(self.look, **changes)
        if look != self.look:
            self.look = look
            self._announce()

    def _announce(self) -> None:
        for listener in self.listeners:
            listener()

    def overlays(self) -> list[Overlay]:
        """Those that the version displayed has the data for."""
        maps = self.field.maps
        present: dict[Overlay, object] = {
            "none": True,
            "disparity": maps,
            "confidence": maps,
            "disaster": maps and maps.disaster is not None,
            "error": self.scene and self.look.version in self.scene.scores,
        }
        return [overlay for overlay, data in present.items() if data]

    def adjust_lens(self, **changes: Any) -> None:
        """Change something that only shows through a lens with depth of field, and bring that lens back."""
        self.adjust(lens="median" if self.look.lens == "median" else "refocus", **changes)

    def focus_to(self, disparity: float) -> None:
        self._focus_is_chosen = True
        self.adjust_lens(focus=float(np.clip(disparity, *compute_focus_range(self.field))))

    def step_focus(self, share: float) -> None:
        far, near = compute_focus_range(self.field)
        self.focus_to(self.look.focus + share * (near - far))

    def _disparity_under(self, x: float, y: float) -> float | None:
        if self.field.maps is None:
            return None
        column, row = round(x), round(y)
        seen = rendering.get_disparity_at(self.field, self.look.viewpoint)
        patch = seen[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
        return float(np.quantile(patch, 0.5, method="nearest"))

    def focus_at(self, x: float, y: float) -> None:
        """Move the crosshair to a pixel, and the focal plane, however it is tilted, through what is there."""
        self.move_crosshair(x, y)
        found = self._disparity_under(*self.look.crosshair)
        if found is not None:
            from_middle = (
                np.divide(self.look.crosshair, np.maximum(np.subtract(self.field.size[::-1], 1), 1)) - 0.5
            )
            self._focus_is_chosen = True
            self.adjust_lens(focus=found - float(from_middle @ self.look.tilt))

    def move_crosshair(self, x: float, y: float) -> None:
        height, width = self.field.size
        self.adjust(crosshair=(min(max(round(x), 0), width - 1), min(max(round(y), 0), height - 1)))

    def reach(self) -> tuple[Any, Any]:
        """The first and last (column, row) that the viewpoint may take."""
        field = self.field
        if field.grid:
            return np.zeros(2), np.array(field.grid[::-1]) - 1.0
        return field.positions.min(axis=0), field.positions.max(axis=0)

    def move_viewpoint(self, column: float, row: float) -> None:
        """A lens that is wide open has nowhere to move, so it gives way to a pinhole."""
        stuck = self.look.aperture >= 1 and self.look.lens != "all-in-focus"
        viewpoint = tuple(np.clip((column, row), *self.reach()).tolist())
        self.adjust(viewpoint=viewpoint, lens="pinhole" if stuck else self.look.lens)

    def step_viewpoint(self, right: float, down: float) -> None:
        """Move the camera by grid steps, whichever way the field's columns and rows run."""
        self.move_viewpoint(*(self.look.viewpoint + np.multiply((right, down), self.field.signs)))

    def pull(self, right: float, down: float) -> None:
        """Drag the scene by shares of the image: what is near follows, so the camera goes the other way."""
        steps = 1.5 * np.ptp(self.reach(), axis=0).max()
        self.step_viewpoint(-right * steps, -down * steps)

    def orbit(self, turns: float) -> None:
        """Stand at a point of the parallax loop."""
        first, last = self.reach()
        self.move_viewpoint(*((first + last) / 2 + (last - first) / 2 * (cos(tau * turns), sin(tau * turns))))
