"""The views themselves, in formats that `recon.load` also reads."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.images import write_image
from common.progress import Progress
from recon.export.settings import ExportSettings, ensure_optics
from recon.field import LightField
from recon.files.containers import DOCUMENT, import_h5py
from recon.files.document import map_layers, serialize_field
from recon.files.grids import find_lattice, normalize_orientation, require_lattice, select_views
from recon.files.hci import ESTIMATED_DISPARITY, EXTRAS, PARAMETERS, create_parser
from recon.files.limits import GIB, MAX_SHEET_PIXELS, check_pixels
from recon.files.maps import write_map
from recon.files.native import create_view_names, write_field
from recon.files.pixels import write_views
from recon.rendering import get_disparity_at

POSITIONS = "positions.csv"
SENSOR_MM = 35.0
"""HCI files give the focal length relative to a sensor; any size serves."""


def write_views_directory(
    field: LightField, output_directory: Path, settings: ExportSettings, progress: Progress
) -> None:
    write_field(field, output_directory, progress)


def write_table(
    field: LightField, output_directory: Path, settings: ExportSettings, progress: Progress
) -> None:
    names = create_view_names(field)
    write_views([output_directory / name for name in names], field.views, progress)
    with (output_directory / POSITIONS).open("w", newline="", encoding="utf-8") as file:
        rows = [
            (name, row, column) for name, (column, row) in zip(names, field.positions.tolist(), strict=True)
        ]
        csv.writer(file).writerows([("file", "row", "column"), *rows])


def write_hci(
    field: LightField, output_directory: Path, settings: ExportSettings, progress: Progress
) -> None:
    measured = field.optics is not None
    field, optics = ensure_optics(normalize_orientation(field, "An HCI folder"))
    rows, columns = require_lattice(field, "An HCI folder").shape
    height, width = field.size
    far, near = field.disparity_range or settings.span(field)
    sections: dict[str, dict[str, object]] = {
        "intrinsics": {
            "focal_length_mm": optics.focal_px * SENSOR_MM / max(height, width),
            "image_resolution_x_px": width,
            "image_resolution_y_px": height,
            "sensor_size_mm": SENSOR_MM,
            "fstop": 100.0,
        },
        "extrinsics": {
            "num_cams_x": columns,
            "num_cams_y": rows,
            "baseline_mm": optics.mm_per_step,
            "focus_distance_m": optics.convergence_mm / 1000,
            **{f"center_cam_{axis}_m": 0.0 for axis in "xyz"},
            **{f"center_cam_r{axis}_rad": 0.0 for axis in "xyz"},
            "offset": -optics.disparity(np.inf),
        },
        "meta": {
            # On one line, and escaped as configparser's default interpolation expects.
            "scene": " ".join(settings.title.split()).replace("%", "%%"),
            "category": "plenorig",
            **dict.fromkeys(["date", "version", "authors", "contact"], ""),
            "cycles_seed": 0,
            "disp_min": far,
            "disp_max": near,
            "frustum_disp_min": far,
            "frustum_disp_max": near,
            "depth_map_scale": 1.0,
        },
        EXTRAS: {
            "optics": "measured" if measured else "assumed",
            "principal_x_px": optics.principal_px[0],
            "principal_y_px": optics.principal_px[1],
            "transfer": field.transfer,
        },
    }
    parser = create_parser()
    parser.read_dict(sections)
    with (output_directory / PARAMETERS).open("w", encoding="utf-8", errors="replace") as file:
        parser.write(file)
    write_views(
        [output_directory / f"input_Cam{index:03}.png" for index in range(len(field))], field.views, progress
    )
    if field.maps:
        write_map(output_directory / ESTIMATED_DISPARITY, get_disparity_at(field))


def _convert_to_array(field: LightField) -> tuple[NDArray[Any], str]:
    """[row, column, y, x, channel], or [view, y, x, channel] for an irregular field, and its description."""
    table = find_lattice(field.positions)
    if table is not None:
        field = select_views(field, table)
    views = field.views if table is None else field.views.reshape(*table.shape, *field.views.shape[1:])
    return views, json.dumps({**serialize_field(field), "bits": 8 * field.views.itemsize})


def write_mat(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    from scipy.io import savemat

    if field.views.size * 4 >= 2 * GIB:
        raise PlenorigError(
            "this light field passes the 2 GiB that a .mat variable holds; MATLAB also reads .h5"
        )
    views, document = _convert_to_array(field)
    scaled = np.divide(views, np.float32(field.white), dtype=np.float32)
    savemat(path, {"LF": scaled, **map_layers(field), DOCUMENT: document})


def write_h5(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    h5py = import_h5py("writing an HDF5 file")
    views, document = _convert_to_array(field)
    # From format 1.8 on, HDF5 guards its structure and fixed-length attributes with checksums.
    # Through Python's file, a full disk is a plain OSError.
    with path.open("w+b") as stream, h5py.File(stream, "w", libver=("v108", "v108")) as file:
        file.attrs[DOCUMENT] = np.bytes_(document)
        for name, values in {"LF": views, **map_layers(field)}.items():
            file[name] = values
        labels = ["row", "column"] if views.ndim == 5 else ["view"]
        for axis, label in zip(file["LF"].dims, [*labels, "y", "x", "channel"], strict=True):
            axis.label = label


def write_npy(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    views = np.ascontiguousarray(field.views[require_lattice(field, "A .npy array")])
    with path.open("wb") as file:  # not `np.save`, which cannot say that the disk is full
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(views))
        file.write(views.data)


def _write_sheet(field: LightField, path: Path, purpose: str, axes: tuple[int, ...]) -> None:
    table = require_lattice(field, purpose)
    height, width = np.multiply(table.shape, field.size).tolist()
    check_pixels(f"{purpose} of these views", width, height, MAX_SHEET_PIXELS)
    write_image(path, field.views[table].transpose(axes).reshape(height, width, -1))


def write_mosaic(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    _write_sheet(field, path, "A mosaic", (0, 2, 1, 3, 4))


def write_lenslet(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    _write_sheet(field, path, "A lenslet image", (2, 0, 3, 1, 4))
