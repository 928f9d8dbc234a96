"""Looking Glass quilts: a row of views, tiled from the bottom left."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.errors import PlenorigError
from common.images import Image, write_image
from common.progress import Progress, track_progress
from recon.export.display import render_pivoted_view, resize_image
from recon.export.settings import ExportSettings
from recon.field import LightField
from recon.files.limits import MAX_SHEET_PIXELS, check_grid, check_pixels
from recon.files.mosaics import QUILT_NAME


@dataclass(frozen=True)
class Quilt:
    columns: int
    rows: int
    width: int
    height: int
    aspect: float
    """Of the view as displayed; a tile's pixels need not be square."""


DISPLAYS = {
    "portrait": Quilt(8, 6, 3360, 3360, 0.75),
    "go": Quilt(11, 6, 4092, 4092, 0.5625),
    "16-landscape": Quilt(7, 7, 5999, 5999, 1.777),
    "16-portrait": Quilt(11, 6, 5995, 6000, 0.5625),
    "32-landscape": Quilt(7, 7, 8190, 8190, 1.777),
    "32-portrait": Quilt(11, 6, 8184, 8184, 0.5625),
    "65": Quilt(8, 9, 8192, 8190, 1.777),
}


def choose_quilt(field: LightField, settings: ExportSettings) -> Quilt:
    if settings.display not in DISPLAYS:
        raise PlenorigError(f"unknown display {settings.display!r}; choose from {', '.join(DISPLAYS)}")
    if settings.tiles is None:
        if settings.quilt_px:
            raise PlenorigError("a custom quilt needs --tiles as well as --quilt-size")
        return DISPLAYS[settings.display]
    check_grid(settings.tiles)
    rows, columns = settings.tiles
    width, height = settings.quilt_px or (columns * field.size[1], rows * field.size[0])
    check_pixels("the quilt", width, height, MAX_SHEET_PIXELS)
    if width < columns or height < rows:
        raise PlenorigError(f"a quilt of {width}×{height} pixels cannot hold {rows}x{columns} tiles")
    # A given size is a panel's, whose shape the views take. Otherwise each tile is one whole view.
    aspect = width / height if settings.quilt_px else field.size[1] / field.size[0]
    return Quilt(columns, rows, width, height, aspect)


def get_quilt_path(field: LightField, out: Path, settings: ExportSettings) -> Path:
    """`out` with the tag from which Looking Glass software reads the layout."""
    quilt = choose_quilt(field, settings)
    return out.with_stem(f"{QUILT_NAME.sub('', out.stem)}_qs{quilt.columns}x{quilt.rows}a{quilt.aspect:.4g}")


def _crop_to_aspect(view: Image, aspect: float) -> Image:
    height, width = view.shape[:2]
    crop_width, crop_height = (
        max(min(width, round(height * aspect)), 1),
        max(min(height, round(width / aspect)), 1),
    )
    top, left = (height - crop_height) // 2, (width - crop_width) // 2
    return view[top : top + crop_height, left : left + crop_width]


def write_quilt(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    quilt, focus = choose_quilt(field, settings), settings.focus(field)
    ends = field.positions[:, 0].min(), field.positions[:, 0].max()
    if not field.parallax_axes[0]:
        raise PlenorigError("a quilt needs horizontal parallax, and this light field is a vertical rail")
    columns = np.linspace(*ends, quilt.columns * quilt.rows)[:: field.signs[0]]
    row = (settings.position or field.centre)[1]
    viewpoints = np.column_stack([columns.round(9), np.full(len(columns), row)])
    width, height = quilt.width // quilt.columns, quilt.height // quilt.rows
    sheet = np.zeros((quilt.height, quilt.width, 3), np.uint8)
    for index in track_progress(range(len(viewpoints)), "Rendering the quilt", progress):
        top, left = quilt.height - (index // quilt.columns + 1) * height, index % quilt.columns * width
        view = _crop_to_aspect(render_pivoted_view(field, viewpoints, index, focus), quilt.aspect)
        sheet[top : top + height, left : left + width] = resize_image(view, width, height)
    write_image(path, sheet)
