"""One sparse light field, or one frame of any footage, to a dense directory of views."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import recon
from app.workflows.source import Source, open_source
from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange, ignore_progress
from common.storage import require_free
from recon import DEFAULT_METHOD, LightField, Options
from recon.files import LoadResult
from recon.files.limits import check_bytes
from recon.files.native import open_field_directory, write_field
from recon.methods.registry import get_method
from recon.options import DEVICES, MIN_MEMORY_MB

if TYPE_CHECKING:
    from recon.geometry.renderer import Renderer


@dataclass(frozen=True)
class Recipe:
    """How to reconstruct. Making one checks it, without importing torch."""

    method: str = DEFAULT_METHOD
    device: str = "auto"
    options: Options = Options()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        get_method(self.method)
        if self.device.partition(":")[0] not in DEVICES:
            raise PlenorigError(f"unknown device {self.device!r}; choose from {', '.join(DEVICES)}")
        if self.options.weights and not self.options.weights.exists():
            raise PlenorigError(f"{self.options.weights} does not exist")
        if self.options.memory_mb is not None and self.options.memory_mb < MIN_MEMORY_MB:
            raise PlenorigError(f"reconstruction needs at least {MIN_MEMORY_MB} MB of working memory")

    def geometry(self, field: LightField, progress: Progress = ignore_progress) -> "Renderer":
        """The scene's geometry, which every method shares at one quality."""
        return recon.estimate_geometry(
            field, self.method, device=self.device, options=self.options, progress=progress
        )

    def apply(
        self, field: LightField, progress: Progress = ignore_progress, geometry: "Renderer | None" = None
    ) -> LightField:
        return recon.reconstruct(
            field,
            None,
            self.method,
            device=self.device,
            options=self.options,
            progress=progress,
            geometry=geometry,
        )


def validate_memory_requirement(field: LightField) -> None:
    """Reject a field whose dense result would not fit in memory."""
    rows, columns = field.grid or (1, len(field))
    check_bytes(f"a {rows}x{columns} grid of these views", rows * columns * field.views[0].nbytes)


def reconstruct_to_directory(
    source: Source,
    out: Path,
    recipe: Recipe,
    *,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> LoadResult:
    """Returns the dense field, with the notes from reading the input."""
    require_free(out, overwrite=overwrite)
    load_result = open_source(source, create_progress_subrange(progress, 0, 0.05), device=recipe.device)
    source.require_safe_from(out, load_result.files)
    validate_memory_requirement(load_result.field)
    with open_field_directory(out, overwrite=overwrite) as temporary_path:
        dense = recipe.apply(load_result.field, create_progress_subrange(progress, 0.05, 0.92))
        write_field(dense, temporary_path, create_progress_subrange(progress, 0.92, 1))
    return load_result.changed(dense, *_describe_extrapolation(load_result.field))


def _describe_extrapolation(field: LightField) -> list[str]:
    """A grid that goes far past the cameras is usually a mistake for a denser one."""
    if field.grid is None:
        return []
    reach = max(field.positions.min(axis=0).max(), (field.grid[::-1] - field.positions.max(axis=0)).max() - 1)
    note = f"the grid reaches {reach:.0f} steps past the cameras, where views are poor; --upsample fills gaps"
    return [note] * bool(reach > 2.5)
