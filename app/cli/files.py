"""Commands that turn files into other files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.inputs import add_source_options, parse_pair, parse_span, print_notes
from app.cli.recipe import Memory, Method, Quality, Settings, Weights, parse_recipe
from app.cli.shared import Device, Overwrite, parse_grid, show_progress_bar
from common.errors import PlenorigError

if TYPE_CHECKING:
    from app.workflows.source import Source

commands = typer.Typer()


@commands.command()
@add_source_options
def reconstruct(
    source: "Source",
    out: Annotated[Path, typer.Option(help="The folder for the dense views.")],
    frames: Annotated[
        str | None,
        typer.Option(
            metavar="A:B", help="Frames from A up to, not including, B, into OUT/<frame>/. Resumes."
        ),
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run --frames on.")
    ] = None,
    method: Method = None,
    quality: Quality = None,
    device: Device = "auto",
    weights: Weights = None,
    memory: Memory = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a dense light field from a take, other footage of several cameras, or sparse views."""
    from app.workflows.reconstruct import reconstruct_to_directory

    recipe = parse_recipe(method, device, weights, memory, settings, quality)
    if frames is not None:
        from app.workflows.sequence import parse_frames, reconstruct_sequence

        with show_progress_bar() as progress:
            done = reconstruct_sequence(
                source,
                parse_frames(frames),
                out,
                recipe,
                cluster=cluster,
                overwrite=overwrite,
                progress=progress,
            )
        print_notes(done.notes)
        typer.echo(
            f"Wrote {len(done.written)} frames to {out}"
            + f"; {len(done.kept)} were already there" * bool(done.kept)
            + "."
        )
        return
    if cluster:
        raise PlenorigError("--cluster shares out the frames of a sequence; pass --frames A:B too")
    with show_progress_bar() as progress:
        result = reconstruct_to_directory(source, out, recipe, overwrite=overwrite, progress=progress)
    print_notes(result.notes)
    dense = result.field
    typer.echo(f"Wrote {len(dense)} views to {out}; {recipe.method} synthesised {len(dense.synthesised)}.")


def _create_export_option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Pictures and clips")


def _list_exports(wanted: bool) -> None:
    if wanted:
        from app.workflows.export import EXPORTS

        for name, kind in EXPORTS.items():
            typer.echo(f"{name:<14}{kind.title:<26}{' '.join(kind.suffixes) or 'a folder'}")
        raise typer.Exit


@commands.command()
@add_source_options
def export(
    source: "Source",
    out: Annotated[Path, typer.Option(help="The file or folder to write.")],
    kind: Annotated[
        str | None,
        typer.Option(
            "--as", metavar="KIND", help="What to export; see --list. By default, as --out suggests."
        ),
    ] = None,
    list_kinds: Annotated[
        bool, typer.Option("--list", callback=_list_exports, is_eager=True, help="List the kinds and exit.")
    ] = False,
    focus: Annotated[
        float | None, _create_export_option("DISPARITY", "The plane in focus; by default, the subject.")
    ] = None,
    focus_range: Annotated[
        str | None, _create_export_option("FAR:NEAR", "For a focal stack or focus pull.")
    ] = None,
    slices: Annotated[int, _create_export_option("N", "Pictures in a focal stack.")] = 16,
    aperture: Annotated[
        float | None, _create_export_option("STEPS", "The lens's radius; by default, every view.")
    ] = None,
    shape: Annotated[
        str, _create_export_option("NAME", "The aperture's shape, such as circle, square or ring.")
    ] = "circle",
    tilt: Annotated[
        str,
        _create_export_option(
            "ACROSS,DOWN", "How much nearer the focus lies at the right edge, and at the bottom."
        ),
    ] = "0,0",
    median: Annotated[
        bool, _create_export_option("", "Take the views' median, which sees through occluders.")
    ] = False,
    linear_light: Annotated[
        bool, _create_export_option("", "Blur by averaging light, as a lens does, and not sRGB values.")
    ] = True,
    position: Annotated[
        str | None, _create_export_option("COLUMN,ROW", "The viewpoint; by default, the centre.")
    ] = None,
    pixel: Annotated[str | None, _create_export_option("X,Y", "The point through which EPIs run.")] = None,
    seconds: Annotated[float, _create_export_option("S", "A clip's length.")] = 4.0,
    fps: Annotated[int, _create_export_option("N", "A clip's frames a second.")] = 25,
    display: Annotated[
        str,
        _create_export_option(
            "MODEL", "Looking Glass: portrait, go, 16-landscape, 16-portrait, 32-landscape, 32-portrait, 65."
        ),
    ] = "portrait",
    tiles: Annotated[str | None, _create_export_option("ROWSxCOLS", "A custom quilt's layout.")] = None,
    quilt_size: Annotated[
        str | None, _create_export_option("WIDTHxHEIGHT", "A custom quilt's pixels.")
    ] = None,
    title: Annotated[
        str | None, _create_export_option("TEXT", "The web page's title; by default, the input's name.")
    ] = None,
    method: Method = None,
    quality: Quality = None,
    device: Device = "auto",
    weights: Weights = None,
    memory: Memory = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Write images, clips, geometry, a web page, or the light field in another tool's format."""
    from app.workflows.export import ExportSettings, export_source

    chosen = ExportSettings(
        disparity=focus,
        aperture=aperture,
        shape=shape,
        tilt=parse_pair(tilt, "--tilt"),
        median=median,
        linear=linear_light,
        position=parse_pair(position, "--position") if position else None,
        focus_range=parse_span(focus_range, "--focus-range") if focus_range else None,
        slices=slices,
        pixel=parse_pair(pixel, "--pixel") if pixel else None,
        seconds=seconds,
        fps=fps,
        display=display,
        tiles=parse_grid(tiles) if tiles else None,
        quilt_px=parse_grid(quilt_size) if quilt_size else None,
        title=title or source.path.resolve().stem,
    )
    recipe = parse_recipe(method, device, weights, memory, settings, quality)
    with show_progress_bar() as progress:
        result = export_source(
            source, kind, out, chosen, recipe=recipe, overwrite=overwrite, progress=progress
        )
    print_notes(result.notes)
    typer.echo(f"Wrote {result.path}")


@commands.command()
@add_source_options
def info(
    source: "Source",
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Decode every picture, not only check it.")
    ] = False,
) -> None:
    """Describe and check a take, other footage, a rig or a light field."""
    from app.workflows.info import describe

    with show_progress_bar() as progress:
        report = describe(source, thorough=thorough, progress=progress)
    typer.echo("\n".join(report.lines))
    print_notes(report.notes)
    if report.faults:
        raise PlenorigError(f"{source.path} is damaged: {'; '.join(report.faults)}")
