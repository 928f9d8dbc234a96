"""Options and the progress bar that several commands share."""

import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from common.errors import PlenorigError
from common.progress import Progress, ignore_progress

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing result.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="Where to compute.")]


def parse_grid(text: str) -> tuple[int, int]:
    """Rows and columns from "7x7"."""
    match = re.fullmatch(r"([1-9]\d*)[x×]([1-9]\d*)", text.strip().lower())
    if not match:
        raise PlenorigError(f"the grid must be ROWSxCOLS, such as 7x7, not {text!r}")
    return int(match[1]), int(match[2])


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """A bar on the terminal that vanishes when the job ends. Nothing is drawn into a pipe."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1.0)
        yield lambda step, fraction: bar.update(task, description=step, completed=fraction)


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """Ctrl-C, or a request to terminate, sets the event, so that a job can end in good order."""
    stop = threading.Event()
    previous = {each: signal.signal(each, lambda *_: stop.set()) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
