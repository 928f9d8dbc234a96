"""The flags that choose a method and its options."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.errors import PlenorigError
from recon.methods.registry import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from app.workflows.reconstruct import Recipe


Method = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"One of {', '.join(METHODS)}; by default {DEFAULT_METHOD}."),
]
Quality = Annotated[
    str | None,
    typer.Option(metavar="fast|best", help="best needs --weights from `train efs --quality best`."),
]
Weights = Annotated[Path | None, typer.Option(help="The output of `train`, in place of the shipped weights.")]
Memory = Annotated[
    int | None,
    typer.Option(
        metavar="MB", min=16, help="Working memory for tiles; by default 1024, or what a GPU has free."
    ),
]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A method's own setting. Repeatable.")
]


def parse_settings(settings: list[str] | None) -> dict[str, str]:
    pairs = {}
    for setting in settings or []:
        name, equals, value = setting.partition("=")
        if not name or not equals:
            raise PlenorigError(f"--set needs NAME=VALUE, not {setting!r}")
        pairs[name] = value
    return pairs


def parse_recipe(
    method: str | None,
    device: str,
    weights: Path | None,
    memory: int | None,
    settings: list[str] | None,
    quality: str | None,
) -> "Recipe":
    from app.workflows.reconstruct import Recipe
    from recon import Options

    options = Options(weights, memory, parse_settings(settings), quality)
    return Recipe(method or Recipe.method, device, options)
