"""The command line. Commands import their libraries when they run, so that `--help` is instant."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from app import __version__
from app.cli import calibrate, capture, files, learn, window
from common.errors import CancelledError, PlenorigError

cli = typer.Typer(
    help="Dense light fields from a sparse camera array. `plenorig [PROJECT]` opens the window.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (window, capture, calibrate, files, learn):
    cli.add_typer(group.commands)


def _print_version(requested: bool) -> None:
    if requested:
        typer.echo(f"plenorig {__version__}")
        raise typer.Exit


@cli.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Typer reads the options that precede a command from this signature."""


def insert_default_command(arguments: list[str]) -> list[str]:
    """No arguments, or a project directory in place of a command, mean the window."""
    if not arguments or (
        Path(arguments[0]).is_dir() and arguments[0] not in typer.main.get_group(cli).commands
    ):
        return ["open", *arguments]
    return arguments


def run() -> None:
    """Run the command in `sys.argv`. What the user can put right ends in one line, not a traceback."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it looks into every installed package
    # SIGTERM, or a closed terminal, clears away half-written results as Ctrl-C does.
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    taken = [each for each in endings if signal.getsignal(each) == signal.SIG_DFL]
    for each in taken:
        signal.signal(each, signal.default_int_handler)
    try:
        cli(insert_default_command(sys.argv[1:]), prog_name="plenorig")
    except PlenorigError as error:
        sys.exit(f"plenorig: {error}")
    except OSError as error:
        sys.exit(f"plenorig: {error.filename}: {error.strerror}" if error.filename else f"plenorig: {error}")
    except MemoryError:
        sys.exit("plenorig: there is not enough memory; try a smaller grid, or a lower --memory")
    except CancelledError:
        sys.exit("plenorig: cancelled")
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
