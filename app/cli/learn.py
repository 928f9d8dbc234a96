"""Commands that train and measure the methods."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.inputs import add_source_options, print_notes
from app.cli.recipe import Memory, Method, Quality, Settings, Weights, parse_recipe, parse_settings
from app.cli.shared import Device, Overwrite, parse_grid, show_progress_bar
from recon.methods.registry import list_trainable_methods

if TYPE_CHECKING:
    from app.workflows.source import Source

commands = typer.Typer()
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


@commands.command()
def train(
    method: Annotated[str, typer.Argument(help=f"One of {', '.join(list_trainable_methods())}.")],
    fields: Annotated[
        list[Path] | None, typer.Argument(help="Your dense light fields; with none, scenes are generated.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The weights; by default METHOD.safetensors.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="By default, as for the shipped weights.")] = None,
    grid: Annotated[str, typer.Option(metavar="ROWSxCOLS", help="For dictionary-classic.")] = "7x7",
    quality: Annotated[str, typer.Option(metavar="fast|best", help="Which weights of efs.")] = "fast",
    seed: Seed = 0,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last checkpoint.")] = False,
    settings: Settings = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Learn a method's weights, for `--weights` to load."""
    from app.workflows import train as workflow
    from recon.training.config import TrainingPlan

    plan = TrainingPlan(
        out or Path(f"{method}{'-best' * (quality == 'best')}.safetensors"),
        seed=seed,
        steps=steps,
        device=device,
        grid=parse_grid(grid),
        resume=resume,
        settings=parse_settings(settings),
        command=shlex.join(["plenorig", *sys.argv[1:]]),
        quality=quality,
    )
    with show_progress_bar() as progress:
        workflow.train(method, plan, fields or (), overwrite=overwrite, progress=progress)
    companions = [plan.get_sidecar_path(suffix) for suffix in ("curve.csv", "atoms.png")]
    typer.echo("Wrote " + ", ".join(str(path) for path in (plan.out, *companions) if path.exists()))


@commands.command()
@add_source_options
def evaluate(
    source: "Source",
    keep: Annotated[str, typer.Option(metavar="five|corners|every:N", help="The views to keep.")] = "five",
    out: Annotated[Path | None, typer.Option(help="A folder for the scores and error maps.")] = None,
    method: Method = None,
    quality: Quality = None,
    device: Device = "auto",
    weights: Weights = None,
    memory: Memory = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Withhold views of a dense light field, reconstruct them, and report PSNR and SSIM."""
    from app.workflows import evaluate as workflow

    recipe = parse_recipe(method, device, weights, memory, settings, quality)
    with show_progress_bar() as progress:
        result = workflow.evaluate_method(source, keep, recipe, out, overwrite=overwrite, progress=progress)
    print_notes(result.notes)
    typer.echo(f"{'view':<16}{'PSNR dB':>8}{'SSIM':>8}")
    for view in result.views:
        typer.echo(f"{view.name:<16}{view.psnr_db:8.2f}{view.ssim:8.4f}")
    mean = f"{result.mean_db:8.2f}{result.mean_ssim:8.4f}"
    typer.echo(f"{'mean':<16}{mean}  by {recipe.method} from {result.kept} views")


@commands.command()
def layout(
    scenes: Annotated[
        list[Path] | None, typer.Argument(help="Dense light fields to try layouts on; by default, generated.")
    ] = None,
    cameras: Annotated[int, typer.Option(metavar="N", help="How many cameras you have.")] = 5,
    grid: Annotated[str, typer.Option(metavar="ROWSxCOLS", help="The views that you want.")] = "7x7",
    out: Annotated[Path, typer.Option(help="The picture of the best layout.")] = Path("layout.png"),
    candidates: Annotated[int, typer.Option(min=1, help="How many layouts to try.")] = 8,
    generated: Annotated[int, typer.Option(min=1, help="How many scenes to generate.")] = 6,
    method: Annotated[str, typer.Option(metavar="NAME", help="The method to judge by.")] = "warp",
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Find where to mount your cameras."""
    from app.workflows.layout import plan_layout
    from app.workflows.reconstruct import Recipe

    with show_progress_bar() as progress:
        ranking = plan_layout(
            cameras,
            parse_grid(grid),
            out,
            Recipe(method, device),
            scene_paths=scenes or (),
            generated=generated,
            candidates=candidates,
            seed=seed,
            overwrite=overwrite,
            progress=progress,
        )
    typer.echo(f"{'mean dB':>7}{'worst':>7}  cameras (row,column)")
    for each in ranking:
        cells = " ".join(f"{row},{column}" for row, column in each.rows_and_columns)
        typer.echo(f"{each.mean_db:7.2f}{each.worst_db:7.2f}  {cells}")
    typer.echo(f"Drew the best in {out}. Its mirror images are as good.")
