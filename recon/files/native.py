"""Plenorig's own directory: `view_RR_CC.png`, `field.json` and the scene maps as PFM files."""

from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path

import numpy as np

from common.progress import Progress, ignore_progress
from common.storage import write_directory_atomically, write_document
from recon.field import LightField
from recon.files.camera_names import get_stem
from recon.files.document import (
    KIND,
    VERSION,
    create_damage_error,
    deserialize_field,
    map_layers,
    parse_document,
    serialize_field,
)
from recon.files.file_source import FileSource, resolve_sibling
from recon.files.hints import LoadResult
from recon.files.maps import read_map, write_map
from recon.files.pixels import read_views, skim_views, write_views

INDEX = "field.json"


def create_view_names(field: LightField) -> list[str]:
    """Each view is named after its nearest cell, unless two share a cell or one lies before the first."""
    cells = np.rint(field.positions).astype(int)
    if cells.min() < 0 or len(np.unique(cells, axis=0)) < len(field):
        return [f"camera_{index:03}.png" for index in range(len(field))]
    return [f"view_{row:02}_{column:02}.png" for column, row in cells]


def open_field_directory(output_directory: Path, *, overwrite: bool) -> AbstractContextManager[Path]:
    """A temporary directory for `write_field`. Entering it validates `output_directory`, so do so early."""
    return write_directory_atomically(output_directory, overwrite=overwrite, marker=INDEX)


def write_field(field: LightField, temporary_path: Path, progress: Progress = ignore_progress) -> None:
    names, document = create_view_names(field), serialize_field(field)
    write_views([temporary_path / name for name in names], field.views, progress)
    for name, values in map_layers(field).items():
        write_map(temporary_path / f"{name}.pfm", values)
    document["views"] = [{"file": name, **view} for name, view in zip(names, document["views"], strict=True)]
    write_document(temporary_path / INDEX, KIND, VERSION, document)


def save(
    field: LightField,
    output_directory: str | PathLike[str],
    *,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> None:
    """Write a directory from which `load` returns the same field. It appears atomically."""
    with open_field_directory(Path(output_directory), overwrite=overwrite) as temporary_path:
        write_field(field, temporary_path, progress)


def read_native(file_source: FileSource, index: str, progress: Progress, *, skim: bool = False) -> LoadResult:
    """With `skim`, the files are checked but not decoded, and every view is black."""
    label = file_source.label(index)
    document = parse_document(file_source.text(index), label)
    try:
        names = [resolve_sibling(index, Path(view["file"]).name) for view in document["views"]]
        if not names:
            raise ValueError("it lists no views")
        if missing := set(names) - set(file_source.names):
            raise ValueError(f"its view {min(missing)} is missing; to read the rest, pass --pattern 'view_*'")
    except (KeyError, TypeError, ValueError) as error:
        raise create_damage_error(label, error) from error
    views = skim_views(file_source, names) if skim else read_views(file_source, names, progress)
    size = views.shape[1], views.shape[2]
    field = deserialize_field(
        document,
        label,
        views,
        lambda name: read_map(file_source, resolve_sibling(index, f"{name}.pfm"), size),
    )
    return LoadResult(field, "Plenorig light field", pinned=True, view_names=tuple(map(get_stem, names)))
