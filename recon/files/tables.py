"""Lists of images and their positions: CSV files, and the XML of Stanford's viewer."""

import csv
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.progress import Progress
from recon.field import Grid, LightField
from recon.files.arrange import resolve_axes
from recon.files.camera_names import get_stem
from recon.files.file_source import FileSource, is_image_name, normalize_name, resolve_sibling
from recon.files.grids import find_enclosing_grid, find_outside_positions, require_inside
from recon.files.hints import LoadResult
from recon.files.limits import MAX_TEXT_BYTES, check_count, check_grid
from recon.files.pixels import read_views

TABLE_SUFFIXES = (".csv", ".tsv", ".xml")
_HEADINGS = {
    "file": r"(file|image|picture|view)?(file|name|path)|image|picture|src",
    "column": r"col(umn)?",
    "row": r"row",
    "x": r"(pos(ition)?|cam(era)?)?[xu](?P<unit>mm|cm|m)?",
    "y": r"(pos(ition)?|cam(era)?)?[yv](mm|cm|m)?",
}


@dataclass(frozen=True)
class Table:
    names: list[str]
    places: NDArray[np.float64]
    """(names, 2)."""
    unit: str
    """"cells", "length", or "" where the headings do not say."""


def find_table(file_source: FileSource) -> str | None:
    """A list among the files that names images beside it."""
    tables = []
    for name in file_source.names:
        if name.lower().endswith(TABLE_SUFFIXES) and file_source.size(name) <= MAX_TEXT_BYTES:
            # A stray file may be anything at all, so bad bytes are no error yet.
            text = normalize_name(file_source.read(name).decode(errors="replace"))
            pictures = (
                normalize_name(PurePosixPath(other).name)
                for other in file_source.names
                if is_image_name(other)
            )
            if _has_headings(name, text) and any(image in text for image in pictures):
                tables.append(name)
    if len(tables) > 1:
        raise PlenorigError(
            f"{file_source.path} has two lists of views, {tables[0]} and {tables[1]}; open one of them"
        )
    return tables[0] if tables else None


def _has_headings(name: str, text: str) -> bool:
    return "<subaperture" in text if name.lower().endswith(".xml") else _find_heading(text) is not None


def _find_heading(text: str) -> tuple[int, str, dict[str, int], bool] | None:
    """The heading's line, the delimiter, each known column's index, and whether a unit of length is given."""
    for line_index, line in enumerate(text.splitlines()[:50]):
        for delimiter in ",;\t|":
            cells = [re.sub(r"[\W_]", "", cell.casefold()) for cell in line.split(delimiter)]
            found = {
                key: index
                for key, pattern in _HEADINGS.items()
                for index, cell in reversed(list(enumerate(cells)))
                if re.fullmatch(pattern, cell)
            }
            if "file" in found and len(found) > 1:
                return line_index, delimiter, found, "x" in found and cells[found["x"]].endswith("m")
    return None


def _parse_csv(text: str, label: object) -> Table:
    heading = _find_heading(text)
    if heading is None:
        raise PlenorigError(
            f"{label} needs a heading line: file,row,column for cells, or file,x,y for places"
        )
    start, delimiter, found, has_unit = heading
    in_cells = "x" not in found and "y" not in found
    keys = ("column", "row") if in_cells else ("x", "y")
    width = len(text.splitlines()[start].split(delimiter))
    if not all(key in found for key in keys) and width > 2:
        raise PlenorigError(f"{label} needs a heading for both {keys[0]} and {keys[1]}")
    names, places = [], []
    lines = csv.reader(text.splitlines()[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    for cells in lines:
        cells = [cell.strip() for cell in cells] + [""] * (max(found.values()) + 1)
        where, name = f"{label}, line {start + 1 + lines.line_num}", cells[found["file"]]
        if not any(cells) or (cells[0].startswith("#") and not is_image_name(name)):
            continue
        if not is_image_name(name):
            raise PlenorigError(f"{where}: {name!r} is not the name of a picture")
        if any(cells[width:]):
            raise PlenorigError(f"{where} has more cells than the heading; is there a decimal comma?")
        for cell in (cells[found[key]] for key in keys if key in found and delimiter == ","):
            if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
                raise PlenorigError(f"{where}: the comma in {cell!r} may mark thousands; use a decimal point")
        names.append(name.replace("\\", "/"))
        places.append(
            [_parse_number(cells[found[key]], f"{where}: the {key}") if key in found else 0 for key in keys]
        )
    return Table(names, np.array(places, np.float64), "cells" if in_cells else "length" * has_unit)


def _parse_number(text: str, where: str) -> float:
    """With a decimal point or comma."""
    try:
        value = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        value = np.nan
    if not abs(value) < 1e12:
        raise PlenorigError(f"{where} is {text!r}, which is not a number")
    return value


def _parse_xml(data: bytes, label: object) -> Table:
    from xml.etree import ElementTree

    try:
        entries = [entry.attrib for entry in ElementTree.fromstring(data).iter("subaperture")]
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise PlenorigError(f"{label} is not valid XML: {error}") from error
    places = [[_parse_number(entry.get(key, ""), f"{label}: a {key}") for key in "uv"] for entry in entries]
    return Table([entry.get("src", "") for entry in entries], np.array(places), "length")


def _convert_to_steps(table: Table, grid: Grid | None) -> tuple[NDArray[np.float64], str | None]:
    """Places as grid positions, with a note if they had to be scaled."""
    places = table.places
    if table.unit == "cells":
        return places, None
    spacing = float(np.median([np.partition(np.hypot(*(places - place).T), 1)[1] for place in places]))
    if grid:
        fits = spacing >= 0.75 and not find_outside_positions(places, grid).any()
    else:
        fits = 0.75 <= spacing < 5 and float(places.min()) >= -0.5
    if fits and not table.unit:
        return places, None
    extent = np.ptp(places, axis=0)
    if grid:
        room = np.array(grid[::-1]) - 1
        spacing = float((extent[room > 0] / room[room > 0]).max(initial=0)) or spacing
    else:
        spacing = float(extent.max() / round(extent.max() / spacing))
        room = np.rint(extent / spacing)
    positions = (places - places.min(axis=0) - extent / 2) / spacing + room / 2
    return positions.round(9) + 0.0, f"one grid step is {spacing:.4g} of the list's units"


def read_table(file_source: FileSource, name: str, grid: Grid | None, progress: Progress) -> LoadResult:
    label, is_xml = file_source.label(name), name.lower().endswith(".xml")
    try:
        table = (
            _parse_xml(file_source.read(name, MAX_TEXT_BYTES), label)
            if is_xml
            else _parse_csv(file_source.text(name), label)
        )
    except csv.Error as error:
        raise PlenorigError(f"{label} is not a CSV file: {error}") from error
    if len(table.names) < 2:
        raise PlenorigError(f"{label} lists {len(table.names)} view(s); a light field needs at least two")
    check_count(label, len(table.names))
    seen: dict[tuple[float, float], str] = {}
    for image, (x, y) in zip(table.names, table.places, strict=True):
        if (x, y) in seen:
            raise PlenorigError(f"{label} gives {seen[x, y]} and {image} the same position")
        if image in seen.values():
            raise PlenorigError(f"{label} lists {image} twice")
        seen[x, y] = image
    positions, note = _convert_to_steps(table, grid)
    grid = grid or find_enclosing_grid(positions)
    check_grid(grid, f" (from {label})")
    require_inside(positions, grid, [f"{image} in {label}" for image in table.names])
    files = [file_source.find_sibling(name, image) or resolve_sibling(name, image) for image in table.names]
    field = LightField(read_views(file_source, files, progress), positions, grid)
    load_result = LoadResult(
        field, "list of views", (note,) if note else (), pinned=True, view_names=tuple(map(get_stem, files))
    )
    return resolve_axes(load_result, label) if is_xml else load_result
