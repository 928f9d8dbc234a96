"""Dialogs for the flags of `plenorig reconstruct`: how to read the input, and how to compute."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from PyQt6.QtWidgets import QWidget

from app.gui.camera_options import CAMERA_ROWS
from app.gui.desk import Desk
from app.gui.widgets.dialogs import Form, Rows
from app.workflows.reconstruct import Recipe
from app.workflows.source import Source
from recon.files.hints import Hints
from recon.options import DEVICES, QUALITIES, Options

_HINTS: Rows = {
    "rig": ("Rig", "The path of the cameras' calibration; a take has its own"),
    **CAMERA_ROWS,
    "layout": ("Layout", ""),
    "from_scene": ("Calibrate from the scene", {True: "always", False: "never"}),
    "crop": ("Crop", "Left, top, width and height"),
    "scale": ("Scale", "Resizes the views, such as 0.5"),
    "origin": ("Origin", "The number that names give the first row and column"),
    "dataset": ("Dataset", "The variable in a .mat or .h5 file"),
    "axes": ("Axes", "An array's axes, such as rcyxk"),
    "frame": ("Frame", "The first by default"),
    "every": ("Every", "Keep every Nth frame of a video"),
    "central": ("Central", "Keep only the middle of a grid, such as 7x7"),
    "transfer": ("Transfer", ""),
    "optics": ("Optics", "Focal length in px, grid step in mm, and the distance of zero disparity in mm"),
    "disparity_range": ("Disparity range", "Far and near, in pixels per step"),
}


@dataclass(frozen=True)
class _SourceOptions(Hints):
    rig: Path | None = None


def ask_how_to_read(parent: QWidget, source: Source, reopen: Callable[[Source], object]) -> Form:
    def apply_options(options: _SourceOptions) -> None:
        hints = Hints(**{name: getattr(options, name) for name in vars(source.hints)})
        reopen(replace(source, hints=hints, rig=options.rig))

    current = _SourceOptions(**vars(source.hints), rig=source.rig)
    return Form(parent, f"How to read {source.path.name}", current, _HINTS, apply_options, "Open")


@dataclass(frozen=True)
class _Computing:
    quality: str | None
    device: str
    memory_mb: int | None
    weights: Path | None
    settings: dict[str, str]


def ask_how_to_compute(parent: QWidget, desk: Desk) -> Form:
    def keep(chosen: _Computing) -> None:
        from recon.devices import choose_device

        choose_device(chosen.device)
        options = Options(chosen.weights, chosen.memory_mb, chosen.settings, chosen.quality)
        desk.recipe = Recipe(desk.recipe.method, chosen.device, options)

    options = desk.recipe.options
    rows: Rows = {
        "quality": ("Quality", {name: name for name in QUALITIES}),
        "device": ("Device", {name: name for name in DEVICES}),
        "memory_mb": ("Memory, MB", "Working memory for tiles; chosen by the device if empty"),
        "weights": ("Weights", "A file from `plenorig train`; the shipped ones if empty"),
        "settings": ("Settings", "The method's own, as NAME=VALUE NAME=VALUE"),
    }
    current = _Computing(
        options.quality, desk.recipe.device, options.memory_mb, options.weights, options.settings
    )
    return Form(parent, "Reconstruction options", current, rows, keep)
