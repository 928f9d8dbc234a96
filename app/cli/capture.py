"""Commands that drive cameras."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.shared import Overwrite, show_progress_bar, stop_on_signal
from common.errors import PlenorigError

if TYPE_CHECKING:
    from drivers import CameraArray

commands = typer.Typer()


def _create_camera_option(*names: str, metavar: str | None = None, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="Cameras")


ARRAYS = "virtual|flir|aravis|TAKE"
Serials = Annotated[
    list[str] | None,
    _create_camera_option("--serial", help="Use this camera; repeat it. Default: all that are found."),
]
SettingsFile = Annotated[Path | None, _create_camera_option("--settings", help="Start from saved settings.")]
Rate = Annotated[
    float | None, _create_camera_option(help="Sets a second. Default: 30, or as many as the links carry.")
]
SyncMode = Annotated[
    str | None, _create_camera_option(metavar="wired|external|software|ptp", help="Default: wired.")
]
Primary = Annotated[
    str | None, _create_camera_option(help="The camera that drives the wire. Default: the first.")
]
Assignments = Annotated[
    list[str] | None,
    _create_camera_option(
        "--set", metavar="[CAMERA:]NAME=VALUE", help="Any setting, for the array or for one camera."
    ),
]


def _open_array(
    kind: str,
    serials: list[str] | None,
    file: Path | None,
    shared: dict[str, Any],
    assignments: list[str],
    layout: str | None = None,
) -> "CameraArray":
    from app.workflows.capture_settings import is_chosen, with_changes
    from drivers import ArraySettings, load_settings, open_array

    settings = None
    if file or assignments or any(value is not None for value in shared.values()):
        settings = with_changes(load_settings(file) if file else ArraySettings(), shared, assignments)
    fit_rate = not (file or is_chosen(["rate_hz"], shared, assignments))
    array = open_array(kind, serials, settings, fit_rate=fit_rate, layout=layout)
    if fit_rate and array.kind != "replay" and array.settings.rate_hz < ArraySettings().rate_hz:
        typer.echo(f"The cameras and their links carry {array.settings.rate_hz:g} sets a second.", err=True)
    return array


@commands.command()
def capture(
    out: Annotated[Path | None, typer.Option(metavar="TAKE", help="The folder to record into.")] = None,
    array: Annotated[str, typer.Option(metavar=ARRAYS, help="The cameras, or a take to replay.")] = "virtual",
    seconds: Annotated[float | None, typer.Option(help="How long to record. Default: until Ctrl-C.")] = None,
    sets: Annotated[int | None, typer.Option(help="How many sets to record.")] = None,
    still: Annotated[bool, typer.Option("--still", help="Record one complete set.")] = False,
    interval: Annotated[float | None, typer.Option(help="Time-lapse: seconds between sets.")] = None,
    rig: Annotated[Path | None, typer.Option(help="The calibration in force, stored in the take.")] = None,
    overwrite: Overwrite = False,
    list_cameras: Annotated[
        bool, _create_camera_option("--list", help="List the cameras, and stop.")
    ] = False,
    serial: Serials = None,
    settings: SettingsFile = None,
    save: Annotated[
        Path | None, _create_camera_option("--save-settings", help="Save the settings used.")
    ] = None,
    rate: Rate = None,
    sync: SyncMode = None,
    primary: Primary = None,
    exposure_us: Annotated[
        float | None, _create_camera_option(help="Default for real cameras: found once.")
    ] = None,
    gain_db: Annotated[float | None, _create_camera_option(help="Amplifier gain.")] = None,
    white_balance: Annotated[
        str | None, _create_camera_option(metavar="RED,BLUE", help="Colour gains.")
    ] = None,
    auto: Annotated[
        bool, _create_camera_option("--auto", help="Find exposure and white balance, then lock.")
    ] = False,
    region: Annotated[
        str | None, _create_camera_option(metavar="LEFT,TOP,WIDTH,HEIGHT", help="After binning.")
    ] = None,
    binning: Annotated[int | None, _create_camera_option(help="Pixels joined along each axis.")] = None,
    pixel_format: Annotated[str | None, _create_camera_option(help="Such as Mono8 or BayerRG16.")] = None,
    assignments: Assignments = None,
    layout: Annotated[
        str | None, _create_camera_option(metavar="five|3x3|corners|rail", help="Virtual array.")
    ] = None,
    fault: Annotated[
        list[str] | None,
        _create_camera_option(metavar="NAME=VALUE", help="Virtual array: such as drop=0.01."),
    ] = None,
) -> None:
    """Record raw, synchronised frames: a still, a clip or a time-lapse."""
    import drivers
    from app.workflows.capture import describe, read_rig, record
    from app.workflows.capture_settings import is_chosen, parse_faults
    from common.storage import require_free, validate_output_path

    if list_cameras:
        return _list_cameras(array)
    if not (out or save):
        raise PlenorigError("name the take to record with --out")
    if still and (seconds, sets, interval) != (None, None, None):
        raise PlenorigError("--still records one set; leave out --seconds, --sets and --interval")
    if fault and array != "virtual":
        raise PlenorigError("--fault is for the virtual array")
    for path in filter(None, (out, save)):
        require_free(path, overwrite=overwrite)
    for source in (rig, settings, None if array in drivers.ARRAY_KINDS else Path(array)):
        if out and source:
            validate_output_path(source, out)
    shared = {
        "rate_hz": rate,
        "sync": sync,
        "primary": primary,
        "exposure_us": exposure_us,
        "gain_db": gain_db,
        "white_balance": white_balance,
        "region": region,
        "binning": binning,
        "pixel_format": pixel_format,
    }
    typed = assignments or []
    with (
        _open_array(array, serial, settings, shared, typed, layout) as cameras,
        show_progress_bar() as progress,
    ):
        if fault and isinstance(cameras, drivers.VirtualArray):
            cameras.inject_faults(parse_faults(fault))
        replayed = cameras.take.rig if isinstance(cameras, drivers.ReplayArray) else None
        document = read_rig(rig, cameras) if rig else replayed
        if auto or (array in ("flir", "aravis") and not settings):
            if not is_chosen(["exposure_us", "gain_db"], shared, typed):
                drivers.auto_expose(cameras, progress)
            if not is_chosen(["white_balance"], shared, typed):
                drivers.auto_balance(cameras)
        if save:
            drivers.save_settings(cameras.settings, save, overwrite=overwrite)
        if not out:
            return None
        if not still and seconds is None and sets is None and array in drivers.ARRAY_KINDS:
            typer.echo("Recording; press Ctrl-C to finish.", err=True)
        with stop_on_signal() as stop:
            take = record(
                cameras,
                out,
                seconds=seconds,
                sets=1 if still else sets,
                interval_s=interval,
                rig=document,
                overwrite=overwrite,
                stop=stop,
                progress=progress,
            )
    typer.echo(describe(take))
    for loss in take.losses():
        typer.echo(f"Warning: {loss}", err=True)
    return None


def _list_cameras(kind: str) -> None:
    from drivers import find_cameras, open_array

    if kind in ("flir", "aravis"):
        lines = [f"{each.serial}  {each.model}  {each.bus}" for each in find_cameras(kind)]
    else:
        with open_array(kind) as array:
            lines = [f"{each.name}  {each.model}" for each in array.cameras]
    typer.echo("\n".join(lines) or "No cameras were found.")


@commands.command()
def doctor(
    array: Annotated[
        str | None, typer.Option(metavar=ARRAYS, help="Also test these cameras' wiring.")
    ] = None,
    folder: Annotated[Path, typer.Option(help="Where takes will go, for the disk test.")] = Path(),
    serial: Serials = None,
    settings: SettingsFile = None,
    rate: Rate = None,
    sync: SyncMode = None,
    primary: Primary = None,
    assignments: Assignments = None,
) -> None:
    """Check this computer and the cameras, and print the remedy for whatever is wrong."""
    from app.workflows.doctor import CheckResult, check_computer, check_disk, check_wiring

    def findings() -> Iterator[CheckResult]:
        yield from check_computer()
        if not array:
            yield check_disk(folder)
            return
        try:
            shared = {"rate_hz": rate, "sync": sync, "primary": primary}
            with _open_array(array, serial, settings, shared, assignments or []) as cameras:
                yield check_disk(folder, cameras)
                yield from check_wiring(cameras)
        except PlenorigError as error:
            yield CheckResult("Cameras", "fail", str(error))

    failed = False
    for finding in findings():
        colour = {"ok": "green", "note": "yellow", "fail": "red"}[finding.verdict]
        typer.echo(f"{typer.style(f'{finding.verdict:5}', fg=colour)} {finding.subject}: {finding.detail}")
        if finding.remedy:
            typer.echo(f"      {finding.remedy}")
        failed |= finding.verdict == "fail"
    raise typer.Exit(int(failed))
