"""Sparse views -> dense light field -> pictures. Names load on first use, because torch is slow to import."""

from importlib import import_module
from typing import TYPE_CHECKING

from recon.field import LightField, Optics, SceneMaps, grid_positions
from recon.options import DEFAULT_METHOD, METHODS, Options

if TYPE_CHECKING:
    from recon.files import load, save
    from recon.pictures import epi, focal_stack, refocus
    from recon.pipeline import estimate_geometry, prepare, reconstruct, select_quality, survey

__all__ = [
    "DEFAULT_METHOD",
    "METHODS",
    "LightField",
    "Optics",
    "Options",
    "SceneMaps",
    "epi",
    "estimate_geometry",
    "focal_stack",
    "grid_positions",
    "load",
    "prepare",
    "reconstruct",
    "refocus",
    "save",
    "select_quality",
    "survey",
]

_HOMES = {
    **dict.fromkeys(["load", "save"], "recon.files"),
    **dict.fromkeys(["epi", "focal_stack", "refocus"], "recon.pictures"),
    **dict.fromkeys(
        ["estimate_geometry", "prepare", "reconstruct", "select_quality", "survey"], "recon.pipeline"
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'recon' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
