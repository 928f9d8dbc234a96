"""Every kind of export, in one table that the command line and the window both list and call."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from enum import IntEnum
from importlib import import_module
from pathlib import Path

import recon
from app.workflows.reconstruct import Recipe, validate_memory_requirement
from app.workflows.source import Source, open_source
from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange, ignore_progress
from common.storage import write_directory_atomically, write_file_atomically
from recon import LightField
from recon.export.quilts import get_quilt_path
from recon.export.settings import ExportSettings

__all__ = [
    "EXPORTS",
    "ExportKind",
    "ExportSettings",
    "Exported",
    "export",
    "export_source",
    "resolve_export_kind",
]

Writer = Callable[[LightField, Path, ExportSettings, Progress], None]


class Needs(IntEnum):
    """What must be known about a field before a writer gets it. Each includes those before."""

    VIEWS = 0
    SURVEY = 1
    """Its handedness and disparity range."""
    MAPS = 2


@dataclass(frozen=True)
class ExportKind:
    title: str
    group: str
    suffixes: tuple[str, ...]
    """The file types, the usual one first; empty where the result is a directory."""
    writer: str
    """`module.function` in `recon.export`, imported when it is used."""
    needs: Needs = Needs.VIEWS
    dense: bool = False
    """Whether empty cells of the grid are reconstructed first."""
    metric: bool = False
    """Whether optics are assumed for a field that has none."""
    marker: str | None = None
    """For a directory, a glob that tells an earlier export, which may be replaced, from other data."""

    @property
    def suffix(self) -> str:
        return self.suffixes[0] if self.suffixes else ""


_LOSSLESS, _CLIP = (".png", ".tif", ".tiff"), (".mp4", ".gif")
_PICTURE = (*_LOSSLESS, ".jpg", ".jpeg")
_SURVEY, _MAPS = Needs.SURVEY, Needs.MAPS
EXPORTS = {
    "refocus": ExportKind(
        "Refocused picture", "Pictures", _PICTURE, "stills.write_refocused", _MAPS, dense=True
    ),
    "all-in-focus": ExportKind("All in focus", "Pictures", _PICTURE, "stills.write_all_in_focus", _MAPS),
    "focal-stack": ExportKind(
        "Focal stack", "Pictures", (), "stills.write_focal_stack", _SURVEY, dense=True, marker="focus.csv"
    ),
    "epi": ExportKind("EPIs", "Pictures", (), "stills.write_epis", _SURVEY, dense=True, marker="epi_*.png"),
    "html": ExportKind(
        "Web page that refocuses", "Sharing", (".html",), "page.write_page", _MAPS, dense=True
    ),
    "parallax": ExportKind("Parallax clip", "Sharing", _CLIP, "clips.write_parallax", _MAPS, dense=True),
    "focus-pull": ExportKind(
        "Focus-pull clip", "Sharing", _CLIP, "clips.write_focus_pull", _SURVEY, dense=True
    ),
    "quilt": ExportKind(
        "Looking Glass quilt", "Sharing", (".png", ".jpg"), "quilts.write_quilt", _MAPS, dense=True
    ),
    "disparity": ExportKind("Disparity map", "Geometry", (".pfm", ".png"), "geometry.write_disparity", _MAPS),
    "depth": ExportKind("Depth map", "Geometry", (".pfm", ".png"), "geometry.write_depth", _MAPS),
    "ply": ExportKind("Point cloud", "Geometry", (".ply",), "geometry.write_ply", _MAPS, metric=True),
    "colmap": ExportKind(
        "COLMAP model",
        "Geometry",
        (),
        "geometry.write_colmap",
        _MAPS,
        metric=True,
        marker="sparse/0/cameras.txt",
    ),
    "nerfstudio": ExportKind(
        "nerfstudio data",
        "Geometry",
        (),
        "geometry.write_nerfstudio",
        _MAPS,
        metric=True,
        marker="transforms.json",
    ),
    "views": ExportKind(
        "Folder of views", "Light field", (), "datasets.write_views_directory", marker="field.json"
    ),
    "csv": ExportKind(
        "Views with a CSV list", "Light field", (), "datasets.write_table", marker="positions.csv"
    ),
    "hci": ExportKind(
        "HCI folder", "Light field", (), "datasets.write_hci", _SURVEY, metric=True, marker="parameters.cfg"
    ),
    "mat": ExportKind("MATLAB file", "Light field", (".mat",), "datasets.write_mat"),
    "h5": ExportKind("HDF5 file", "Light field", (".h5", ".hdf5"), "datasets.write_h5"),
    "npy": ExportKind("NumPy array", "Light field", (".npy",), "datasets.write_npy"),
    "mosaic": ExportKind("Mosaic of views", "Light field", _LOSSLESS, "datasets.write_mosaic"),
    "lenslet": ExportKind("Lenslet image", "Light field", _LOSSLESS, "datasets.write_lenslet"),
}


@dataclass(frozen=True)
class Exported:
    path: Path
    """It can differ from the name asked for, by a suffix or a quilt's tag."""
    notes: tuple[str, ...] = ()


def resolve_export_kind(name: str | None, out: Path) -> str:
    """Check the kind asked for against the output's suffix. With none, the suffix chooses."""
    suffix = out.suffix.lower()
    if name is None:
        name = (
            next((name for name, kind in EXPORTS.items() if suffix in kind.suffixes), None)
            if suffix
            else "views"
        )
        if name is None:
            raise PlenorigError(
                f"cannot tell what to export as {out}; pass --as with one of {', '.join(EXPORTS)}"
            )
    if name not in EXPORTS:
        raise PlenorigError(f"unknown export {name!r}; choose from {', '.join(EXPORTS)}")
    suffixes = EXPORTS[name].suffixes
    if suffixes and suffix and suffix not in suffixes:
        raise PlenorigError(f"{name} is exported as {' or '.join(suffixes)}, not {suffix}")
    return name


def export(
    field: LightField,
    name: str,
    out: Path,
    settings: ExportSettings | None = None,
    *,
    recipe: Recipe | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Exported:
    """Write one of the `EXPORTS`, atomically.

    `recipe` works out whatever the field still lacks, and its device does the refocusing.
    """
    kind, recipe = EXPORTS[resolve_export_kind(name, out)], recipe or Recipe()
    settings = replace(settings or ExportSettings(), device=recipe.device)
    out = _get_output_path(field, name, out, settings)
    module, function = kind.writer.split(".")
    write: Writer = getattr(import_module(f"recon.export.{module}"), function)
    if name == "refocus" and settings.disparity is not None:
        kind = replace(kind, needs=Needs.SURVEY)  # the map would only choose the focus
    with _open_output(kind, out, overwrite) as temporary_path:
        ready, notes = _prepare_field(field, kind, recipe, create_progress_subrange(progress, 0, 0.5))
        write(
            ready,
            temporary_path,
            settings,
            progress if ready is field else create_progress_subrange(progress, 0.5, 1),
        )
    if kind.metric and field.optics is None:
        notes.append("the optics are unknown, so plausible ones were assumed and distances are not true")
    return Exported(out, tuple(notes))


def export_source(
    source: Source,
    name: str | None,
    out: Path,
    settings: ExportSettings,
    *,
    recipe: Recipe,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Exported:
    """Open any input, and `export` it. Converting light-field files to another format keeps their views."""
    name = resolve_export_kind(name, out)
    needs_geometry = EXPORTS[name].needs > Needs.VIEWS
    load_result = open_source(
        source,
        create_progress_subrange(progress, 0, 0.1),
        device=recipe.device,
        check_light_fields=needs_geometry,
    )
    source.require_safe_from(_get_output_path(load_result.field, name, out, settings), load_result.files)
    rest = create_progress_subrange(progress, 0.1, 1)
    result = export(load_result.field, name, out, settings, recipe=recipe, overwrite=overwrite, progress=rest)
    return replace(result, notes=load_result.notes + result.notes)


def _get_output_path(field: LightField, name: str, out: Path, settings: ExportSettings) -> Path:
    if EXPORTS[name].suffix and not out.suffix:
        out = out.with_suffix(EXPORTS[name].suffix)
    return get_quilt_path(field, out, settings) if name == "quilt" else out


def _open_output(kind: ExportKind, out: Path, overwrite: bool) -> AbstractContextManager[Path]:
    if kind.suffixes:
        return write_file_atomically(out, overwrite=overwrite)
    return write_directory_atomically(out, overwrite=overwrite, marker=kind.marker)


def _prepare_field(
    field: LightField, kind: ExportKind, recipe: Recipe, progress: Progress
) -> tuple[LightField, list[str]]:
    rows, columns = field.grid or (0, 0)
    if kind.needs > Needs.VIEWS:
        field.require_workable_size()
    if kind.dense and len(field) < rows * columns:
        validate_memory_requirement(field)
        return recipe.apply(field, progress), [
            f"reconstructed the {rows}x{columns} grid with {recipe.method} first"
        ]
    if kind.needs >= Needs.SURVEY and not (field.handedness and field.disparity_range):
        progress("Surveying the scene", 0)
        field = recon.survey(field, recipe.device)
    if kind.needs >= Needs.MAPS and field.maps is None:
        field = replace(field, maps=recipe.geometry(field, progress).maps(field.centre))
    return field, []
