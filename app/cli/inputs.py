"""The argument and flags with which any command opens footage or a light field."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from app.cli.shared import parse_grid
from common.errors import PlenorigError

if TYPE_CHECKING:
    from app.workflows.source import Source
    from recon.files import Hints


def _create_input_option(metavar: str, text: str, least: int | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, min=least, rich_help_panel="Reading the input")


def _create_camera_option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Reading the cameras")


def _parse_camera_hints(
    views: Annotated[
        str | None,
        _create_camera_option("ROWSxCOLS", "How many rows and columns the files, or each frame, hold."),
    ] = None,
    pattern: Annotated[
        str | None,
        _create_camera_option("GLOB", "The files to read, such as 'img_*' or '{camera}-{frame}.png'."),
    ] = None,
    cameras: Annotated[
        str | None, _create_camera_option("A,B,...", "The cameras to use; -NAME leaves one out.")
    ] = None,
    offset: Annotated[
        list[str] | None,
        _create_camera_option("CAMERA=N", "The camera's frame N is frame 0 of the others. Repeatable."),
    ] = None,
    raw: Annotated[
        str | None,
        _create_camera_option(
            "FORMAT", "Develop Bayer or grey raw frames: BayerRG8, BayerGB12p, Mono16, ..., or none."
        ),
    ] = None,
    raw_size: Annotated[
        str | None, _create_camera_option("WIDTHxHEIGHT", "The size of headerless .raw frames.")
    ] = None,
    black_level: Annotated[
        float | None, _create_camera_option("FRACTION", "Of full scale, subtracted from raw frames.")
    ] = None,
    white_balance: Annotated[str | None, _create_camera_option("RED,BLUE", "Gains for raw frames.")] = None,
    handedness: Annotated[
        str | None,
        _create_camera_option("right|left,down|up", "Where the camera moves as columns, then rows, grow."),
    ] = None,
) -> "Hints":
    from recon.files.hints import HANDEDNESS, Hints

    if handedness is not None and handedness not in HANDEDNESS:
        raise PlenorigError(f"--handedness must be one of {' '.join(HANDEDNESS)}, not {handedness!r}")
    return Hints(
        views=parse_grid(views) if views else None,
        pattern=pattern,
        cameras=tuple(filter(None, map(str.strip, cameras.split(",")))) if cameras else None,
        offset=_parse_offsets(offset) if offset else None,
        raw=raw,
        raw_size=parse_size(raw_size, "--raw-size") if raw_size else None,
        black_level=black_level,
        white_balance=parse_pair(white_balance, "--white-balance") if white_balance else None,
        handedness=HANDEDNESS[handedness] if handedness else None,
    )


Crop = Annotated[
    str | None, _create_input_option("X,Y,WIDTH,HEIGHT", "Keep this part of the rectified views.")
]
Scale = Annotated[float | None, _create_input_option("FACTOR", "Resize the views, after any crop.")]
FromScene = Annotated[
    bool | None,
    typer.Option(
        "--from-scene/--no-from-scene",
        help="Calibrate from the scene. By default, only if there is no rig and the views are not rectified.",
        rich_help_panel="Reading the input",
    ),
]


def _parse_source(
    hints: "Hints",
    path: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A take, footage of several cameras, or a light field.")
    ],
    grid: Annotated[
        str | None, typer.Option(metavar="ROWSxCOLS", help="The grid of the dense field.")
    ] = None,
    upsample: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Make a complete grid or rail N times as dense.")
    ] = None,
    rig: Annotated[
        Path | None, _create_input_option("RIG", "The cameras' calibration. A take has its own.")
    ] = None,
    from_scene: FromScene = None,
    frame: Annotated[
        int | None, _create_input_option("N", "The frame or scene to read; the first by default.", 0)
    ] = None,
    crop: Crop = None,
    scale: Scale = None,
    layout: Annotated[
        Literal["mosaic", "lenslet", "quilt"] | None,
        _create_input_option("mosaic|lenslet|quilt", "How a picture holds views."),
    ] = None,
    origin: Annotated[
        int | None, _create_input_option("N", "The number that names give the first row and column.", 0)
    ] = None,
    dataset: Annotated[
        str | None, _create_input_option("NAME", "The variable in a .mat or .h5 file.")
    ] = None,
    axes: Annotated[
        str | None, _create_input_option("LETTERS", "An array's axes, such as rcyxk (k is the channel).")
    ] = None,
    every: Annotated[int, _create_input_option("N", "Keep every Nth frame of a video of a sweep.", 1)] = 1,
    central: Annotated[
        str | None, _create_input_option("ROWSxCOLS", "Keep only the middle of a complete grid.")
    ] = None,
    transfer: Annotated[
        Literal["srgb", "linear"] | None, _create_input_option("srgb|linear", "The pixels' encoding.")
    ] = None,
    optics: Annotated[
        str | None,
        _create_input_option(
            "FOCAL_PX,STEP_MM,ZERO_MM", "Focal length, grid step, and distance of zero disparity."
        ),
    ] = None,
    disparity_range: Annotated[
        str | None, _create_input_option("FAR:NEAR", "In pixels per grid step.")
    ] = None,
) -> "Source":
    from app.workflows.source import Source

    hints = replace(
        hints,
        layout=layout,
        origin=origin,
        dataset=dataset,
        axes=axes,
        frame=frame,
        every=every,
        central=parse_grid(central) if central else None,
        transfer=transfer,
        optics=_parse_optics(optics) if optics else None,
        disparity_range=parse_span(disparity_range, "--disparity-range") if disparity_range else None,
        crop=parse_crop(crop),
        scale=scale,
        from_scene=from_scene,
    )
    return Source(path, parse_grid(grid) if grid else None, upsample, rig, hints)


def _merge_flags[Result](build: Callable[..., Any], command: Callable[..., Result]) -> Callable[..., Result]:
    """Replace the first parameter of `command` with the parameters of `build`, which computes it."""
    flags = inspect.signature(build).parameters
    remaining = list(inspect.signature(command).parameters.values())[1:]
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*flags.values(), *remaining)
    ]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> Result:
        value = build(**{name: arguments.pop(name) for name in flags})
        return command(value, **arguments)

    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def add_camera_flags[Result](command: Callable[..., Result]) -> Callable[..., Result]:
    """Give a command the flags that identify cameras and frames, as its first parameter, a `Hints`."""
    return _merge_flags(_parse_camera_hints, command)


def add_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command INPUT and every input flag. It receives them as its first parameter, a `Source`."""
    return _merge_flags(add_camera_flags(_parse_source), command)


def _parse_offsets(entries: list[str]) -> dict[str, int]:
    offsets = {}
    for entry in ",".join(entries).split(","):
        if not (match := re.fullmatch(r"\s*(.+?)\s*=\s*([-+]?[0-9]{1,18})\s*", entry)):
            raise PlenorigError(f"--offset must be CAMERA=FRAMES, such as cam1=12, not {entry!r}")
        offsets[match[1]] = int(match[2])
    return offsets


def parse_size(text: str, flag: str) -> tuple[int, int]:
    """Return the width and height from "640x480"."""
    if not (match := re.fullmatch(r"([1-9]\d{0,8})[x×]([1-9]\d{0,8})", text.strip().lower())):
        raise PlenorigError(f"{flag} must be WIDTHxHEIGHT, such as 640x480, not {text!r}")
    return int(match[1]), int(match[2])


def parse_crop(text: str | None) -> tuple[int, int, int, int] | None:
    if text is None:
        return None
    numbers = _parse_numbers(text, ",", 4)
    if not all(number.is_integer() for number in numbers):
        raise PlenorigError(
            f"--crop must be X,Y,WIDTH,HEIGHT in pixels, such as 100,50,640,480, not {text!r}"
        )
    left, top, width, height = map(int, numbers)
    return left, top, width, height


def _parse_numbers(text: str, separator: str, count: int) -> list[float]:
    """`count` numbers, all NaN if the text is anything else."""
    with suppress(ValueError):
        if len(numbers := [float(part) for part in text.split(separator)]) == count:
            return numbers
    return [math.nan] * count


def parse_span(text: str, flag: str) -> tuple[float, float]:
    """Two ascending numbers from "-1.5:2"."""
    low, high = _parse_numbers(text, ":", 2)
    if not -math.inf < low < high < math.inf:
        raise PlenorigError(f"{flag} must be two ascending numbers, such as -1.5:2, not {text!r}")
    return low, high


def parse_pair(text: str, flag: str) -> tuple[float, float]:
    """Two finite numbers from "3,1.5"."""
    first, second = _parse_numbers(text, ",", 2)
    if not math.isfinite(first + second):
        raise PlenorigError(f"{flag} must be two numbers with a comma between, not {text!r}")
    return first, second


def _parse_optics(text: str) -> tuple[float, float, float]:
    focal_px, step_mm, zero_mm = _parse_numbers(text, ",", 3)
    if not (0 < focal_px < math.inf and 0 < step_mm < math.inf and zero_mm > 0):
        raise PlenorigError(f"--optics must be three positive numbers, such as 1400,20,inf, not {text!r}")
    return focal_px, step_mm, zero_mm


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(f"note: {note}")
