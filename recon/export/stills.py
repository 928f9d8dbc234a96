"""Refocused images, focal stacks and EPIs."""

import csv
from pathlib import Path

import numpy as np

from common.images import Image, write_image
from common.progress import Progress, track_progress
from recon.export.display import convert_for_display
from recon.export.settings import ExportSettings
from recon.field import LightField
from recon.rendering import all_in_focus, epi, refocus

STACK_INDEX = "focus.csv"


def refocus_with_settings(field: LightField, disparity: float, settings: ExportSettings) -> Image:
    return refocus(
        field,
        disparity,
        aperture=settings.aperture,
        shape=settings.shape,
        viewpoint=settings.position,
        tilt=settings.tilt,
        median=settings.median,
        linear=settings.linear,
        device=settings.device,
    )


def _write_still(path: Path, image: Image, field: LightField) -> None:
    """PNG and TIFF keep the field's bit depth and transfer curve. JPEG is 8-bit sRGB."""
    write_image(
        path, convert_for_display(image, field) if path.suffix.lower() in (".jpg", ".jpeg") else image
    )


def write_refocused(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    _write_still(path, refocus_with_settings(field, settings.focus(field), settings), field)


def write_all_in_focus(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    image = all_in_focus(
        field,
        aperture=settings.aperture,
        shape=settings.shape,
        viewpoint=settings.position,
        device=settings.device,
    )
    _write_still(path, image, field)


def write_focal_stack(
    field: LightField, output_directory: Path, settings: ExportSettings, progress: Progress
) -> None:
    disparities = np.linspace(*settings.span(field), settings.slices).tolist()
    with (output_directory / STACK_INDEX).open("w", newline="", encoding="utf-8") as file:
        index = csv.writer(file)
        index.writerow(["file", "disparity_px", "depth_mm"])
        for number, disparity in enumerate(track_progress(disparities, "Refocusing", progress)):
            name = f"focus_{number:03}.png"
            write_image(output_directory / name, refocus_with_settings(field, disparity, settings))
            index.writerow(
                [name, f"{disparity:.6g}", field.optics and f"{field.optics.depth_mm(disparity):.6g}"]
            )


def write_epis(
    field: LightField, output_directory: Path, settings: ExportSettings, progress: Progress
) -> None:
    """One line of pixels for each view, along each axis that the cameras span."""
    x, y = settings.pixel or (field.size[1] // 2, field.size[0] // 2)
    across, down = field.parallax_axes
    shear = settings.disparity or 0.0
    if across:
        write_image(
            output_directory / "epi_horizontal.png", epi(field, y=y, viewpoint=settings.position, shear=shear)
        )
    if down:
        write_image(
            output_directory / "epi_vertical.png", epi(field, x=x, viewpoint=settings.position, shear=shear)
        )
