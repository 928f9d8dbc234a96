"""Folders of the HCI 4D benchmark: `input_Cam000.png` and on, with `parameters.cfg`."""

import configparser
import math
from dataclasses import replace

import numpy as np

from common.errors import PlenorigError
from common.progress import Progress
from recon.field import MAX_DISPARITY, LightField, Optics, SceneMaps
from recon.files.file_source import FileSource
from recon.files.grids import require_inside
from recon.files.hints import LoadResult
from recon.files.limits import check_grid
from recon.files.maps import read_map
from recon.files.names import Series
from recon.files.pixels import read_views

PARAMETERS = "parameters.cfg"
TRUE_DISPARITY, ESTIMATED_DISPARITY = "gt_disp_lowres.pfm", "disp_lowres.pfm"
EXTRAS = "plenorig"
"""A section for what the format cannot say. Other readers pass over it."""


def create_parser() -> configparser.ConfigParser:
    return configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))


def _get_text(
    settings: configparser.ConfigParser, section: str, name: str, default: str | None = None
) -> str:
    if default is not None and not settings.has_option(section, name):
        return default
    return settings.get(section, name).strip("'\"")


def _get_number(
    settings: configparser.ConfigParser, section: str, name: str, default: str | None = None
) -> float:
    text = _get_text(settings, section, name, default)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise ValueError(f"{name} is {text!r}, which is not a number")
    return value


def _read_optics(settings: configparser.ConfigParser, width: int, height: int) -> Optics | None:
    if _get_text(settings, EXTRAS, "optics", "") == "assumed":
        return None
    focal_mm, sensor_mm = (
        _get_number(settings, "intrinsics", key) for key in ("focal_length_mm", "sensor_size_mm")
    )
    return Optics(
        focal_mm * max(width, height) / (sensor_mm or math.nan),
        _get_number(settings, "extrinsics", "baseline_mm"),
        1000 * _get_number(settings, "extrinsics", "focus_distance_m")
        or math.inf,  # 0 means parallel cameras
        (
            _get_number(settings, EXTRAS, "principal_x_px", str((width - 1) / 2)),
            _get_number(settings, EXTRAS, "principal_y_px", str((height - 1) / 2)),
        ),
    )


def read_hci(file_source: FileSource, parameters: str, series: Series, progress: Progress) -> LoadResult:
    settings, lines = create_parser(), file_source.text(parameters).splitlines()
    try:
        settings.read_string("\n".join(map(str.strip, lines)), parameters)
        rows, columns = (int(_get_number(settings, "extrinsics", f"num_cams_{axis}")) for axis in "yx")
        width, height = (
            int(_get_number(settings, "intrinsics", f"image_resolution_{axis}_px")) for axis in "xy"
        )
        optics, span = _read_optics(settings, width, height), None
        if settings.has_option("meta", "disp_min"):
            span = _get_number(settings, "meta", "disp_min"), _get_number(settings, "meta", "disp_max")
    except (configparser.Error, ValueError, OverflowError, PlenorigError) as error:
        cause = str(error).splitlines()[0]
        raise PlenorigError(
            f"{file_source.label(parameters)} is not a complete HCI parameter file: {cause}"
        ) from error
    check_grid((rows, columns), f" (from {file_source.label(parameters)})")
    positions = np.column_stack(np.divmod(series.numbers[:, 0], columns)[::-1]).astype(np.float64)
    require_inside(
        positions, (rows, columns), [str(file_source.label(name)) for name in series.names], "--views"
    )
    linear = _get_text(settings, EXTRAS, "transfer", "") == "linear"
    views = read_views(file_source, series.names, progress)
    field = LightField(views, positions, (rows, columns), "linear" if linear else "srgb", handedness=(1, 1))
    if field.size != (height, width):
        note = f"the views are not the {width}×{height} of {PARAMETERS}, so its figures are ignored"
        return LoadResult(field, "HCI folder", (note,))
    maps = None
    if name := file_source.find_sibling(parameters, TRUE_DISPARITY) or file_source.find_sibling(
        parameters, ESTIMATED_DISPARITY
    ):
        disparity = read_map(file_source, name, field.size)
        maps = SceneMaps(((columns - 1) / 2, (rows - 1) / 2), disparity, np.ones_like(disparity))
    span = span if span and -MAX_DISPARITY < span[0] < span[1] < MAX_DISPARITY else None
    return LoadResult(replace(field, disparity_range=span, optics=optics, maps=maps), "HCI folder")
