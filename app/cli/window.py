"""Commands that open the window."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.inputs import add_source_options
from common.errors import PlenorigError

if TYPE_CHECKING:
    from app.workflows.source import Source

commands = typer.Typer()


def _show_window(folder: Path | None, source: "Source | None") -> None:
    if source and not source.path.exists():
        raise PlenorigError(f"{source.path} does not exist")
    if sys.platform == "linux" and not any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))
    ):
        raise PlenorigError("there is no display for the window; `plenorig demo --out DIR` runs without one")
    from app.workflows.project import Project, get_default_directory

    project = Project(folder or get_default_directory())
    try:
        from app.gui.application import run
    except ImportError as error:
        raise PlenorigError(
            f"the window cannot start ({error}); `plenorig doctor` gives the remedy"
        ) from error
    run(project, source)


@commands.command("open")
def open_window(
    project: Annotated[Path | None, typer.Argument(help="A folder for rigs, takes and results.")] = None,
) -> None:
    """Open the window on a project's live array: at first, the virtual one."""
    from app.workflows.image_sources.discovery import has_images
    from app.workflows.project import classify_path
    from app.workflows.source import Source

    if project and project.is_dir() and classify_path(project) == "scene" and has_images(project):
        _show_window(None, Source(project))
    else:
        _show_window(project, None)


@commands.command()
@add_source_options
def review(
    source: "Source",
    project: Annotated[Path | None, typer.Option(help="Where reconstructions are saved.")] = None,
) -> None:
    """Open a light field, a take or other footage in the window."""
    _show_window(project, source)
