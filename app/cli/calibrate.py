"""Commands that calibrate and rectify."""

import math
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.inputs import Crop, FromScene, Scale, add_camera_flags, parse_crop, parse_size
from app.cli.shared import Device, Overwrite, show_progress_bar, stop_on_signal
from common.errors import PlenorigError
from common.progress import create_progress_subrange
from common.storage import require_free, validate_output_path
from recon.methods.registry import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from recon.files import Hints

commands = typer.Typer()
rig_commands = typer.Typer(help="Exchange rigs with other tools.")
commands.add_typer(rig_commands, name="rig")

BOARD_HELP = (
    "chessboard:9x6:25mm (inner corners), charuco:12x9:30mm:22mm:5X5_1000 (squares) or circles:10x8:25mm."
)
Linear = Annotated[bool, typer.Option("--linear", help="The pictures hold linear light, not sRGB.")]
Converge = Annotated[
    float | None, typer.Option(metavar="MM", help="The distance of zero disparity; inf for parallel views.")
]


def _parse_frame_spans(text: str) -> list[range]:
    """From "3,7-9"."""
    spans = []
    for part in filter(None, re.split(r"[,\s]+", text)):
        ends = re.fullmatch(r"(\d+)(?:-(\d+))?", part)
        if not ends or not (span := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise PlenorigError(f"frames to drop are written like 3,7-9, not {text!r}")
        spans.append(span)
    return spans


@commands.command()
def board(
    spec: Annotated[str, typer.Argument(help=BOARD_HELP)],
    out: Annotated[Path, typer.Option(help="A .pdf, .svg or .png file.")] = Path("board.pdf"),
    symmetric: Annotated[
        bool, typer.Option("--symmetric", help="Allow a chessboard that looks the same after a half turn.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a calibration target to print at true scale."""
    from calibration import write_board
    from common.board import BoardSpec

    paper = write_board(BoardSpec.parse(spec), out, overwrite=overwrite, symmetric=symmetric)
    print(f"Wrote {out}. Print it on {paper} paper at 100%, and check its 100 mm ruler.")


@commands.command()
@add_camera_flags
def calibrate(
    hints: "Hints",
    images: Annotated[
        list[Path] | None,
        typer.Argument(help="A take, footage of several cameras, or one video for each camera."),
    ] = None,
    board: Annotated[str | None, typer.Option(metavar="SPEC", help=BOARD_HELP)] = None,
    from_scene: Annotated[
        bool,
        typer.Option("--from-scene", help="Solve from the features of an ordinary scene, with no board."),
    ] = False,
    baseline: Annotated[
        float | None,
        typer.Option(metavar="MM", help="With --from-scene: the mean distance between adjacent cameras."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The rig file to write.")] = Path("rig.json"),
    array: Annotated[
        str | None, typer.Option(metavar="virtual|flir|aravis", help="Calibrate live; Ctrl-C solves early.")
    ] = None,
    report: Annotated[bool, typer.Option(help="Write an HTML report beside the rig.")] = True,
    drop: Annotated[str, typer.Option(metavar="3,7-9", help="Frames to leave out.")] = "",
    lens: Annotated[
        str, typer.Option(help="auto, k1, radial, tangential, standard, rational, prism or fisheye.")
    ] = "auto",
    lens_mm: Annotated[
        float | None,
        typer.Option(min=0.1, max=10_000, help="The lens's focal length, as a start. Needs --pixel-um."),
    ] = None,
    pixel_um: Annotated[
        float | None, typer.Option(min=0.1, help="The pitch of the pictures' pixels.")
    ] = None,
    converge: Converge = None,
    flats: Annotated[
        Path | None, typer.Option(help="Pictures of an evenly lit wall, for gain, colour and vignetting.")
    ] = None,
    most_frames: Annotated[int, typer.Option(min=3, help="Frames to use of a take or a video.")] = 60,
    linear: Linear = False,
    overwrite: Overwrite = False,
) -> None:
    """Solve a rig from images of a board, or from an ordinary scene."""
    import calibration
    import drivers
    from app.workflows import calibrate as workflow
    from app.workflows.calibration_inputs import open_calibration_images
    from calibration.rig import describe_rig
    from common.board import BoardSpec

    if bool(board) == from_scene:
        raise PlenorigError("give either --board SPEC or --from-scene")
    if baseline is not None and not from_scene:
        raise PlenorigError("--baseline is for --from-scene; a board gives the scale itself")
    if from_scene and lens != "auto":
        raise PlenorigError(
            "--lens needs a board; --from-scene fits only the distortion that the scene shows"
        )
    if from_scene and baseline is None and converge is not None and math.isfinite(converge):
        raise PlenorigError("--converge is in millimetres, so with --from-scene it needs --baseline")
    spec, dropped = BoardSpec.parse(board) if board else None, _parse_frame_spans(drop)
    if out.is_dir():
        raise PlenorigError(f"{out} is a folder; give a file name for the rig")
    page = out.with_suffix(".html") if report and spec else None
    if bool(images) == bool(array):
        raise PlenorigError("give either IMAGES or --array")
    if array and hints != type(hints)():
        raise PlenorigError("the flags that say how to read the cameras apply to IMAGES, not to --array")
    if (lens_mm is None) != (pixel_um is None):
        raise PlenorigError("--lens-mm and --pixel-um go together: their ratio is the focal length in pixels")
    for path in filter(None, (out, page)):
        require_free(path, overwrite=overwrite)
    focal_px = 1000 * lens_mm / pixel_um if lens_mm and pixel_um else None
    hints = replace(hints, transfer="linear") if linear and from_scene else hints

    def is_dropped(frame: int) -> bool:
        return any(frame in span for span in dropped)

    with show_progress_bar() as progress, ExitStack() as stack:
        finding = create_progress_subrange(progress, 0, 0.7)
        if images:
            footage = open_calibration_images(images, hints, create_progress_subrange(progress, 0, 0.1))
            workflow.validate_output_paths(footage, out, page)
        else:
            cameras = stack.enter_context(drivers.open_array(str(array)))
        if spec is None:
            if images:
                rig = workflow.calibrate_from_scene(
                    footage, baseline_mm=baseline, focal_px=focal_px, is_dropped=is_dropped, progress=progress
                )
            else:
                rig = workflow.calibrate_array_from_scene(
                    cameras, baseline_mm=baseline, focal_px=focal_px, progress=progress
                )
            rig = rig if converge is None else rig.adjust_convergence(converge)
            rig = workflow.match_flat_frames(rig, flats, linear=linear, hints=hints) if flats else rig
            calibration.save(rig, out, overwrite=overwrite)
        else:
            if images:
                seen = workflow.observe_images(
                    footage, spec, linear=linear, max_frame_count=most_frames, progress=finding
                )
            else:
                with stop_on_signal() as stop:
                    seen = workflow.observe_array(cameras, spec, stop=stop, progress=finding)
                stack.close()
            solution = calibration.solve(
                seen,
                drop=list(filter(is_dropped, seen.frames)),
                lens_model=lens,
                focal_px=focal_px,
                convergence_mm=converge,
                progress=create_progress_subrange(progress, 0.7, 0.9),
            )
            if flats:
                solution = workflow.apply_flats(solution, flats, linear=linear, hints=hints)
            progress("Writing the rig", 0.9)
            workflow.save_solution(solution, out, page, overwrite=overwrite)
            rig = solution.rig
    print(*describe_rig(rig), f"Wrote {out}" + (f" and {page}" if page else ""), sep="\n")


@commands.command()
@add_camera_flags
def rectify(
    hints: "Hints",
    images: Annotated[Path, typer.Argument(help="A take, or footage of several cameras.")],
    out: Annotated[Path, typer.Option(help="The folder for OUT/<camera>/<same stem>.png.")],
    rig: Annotated[
        Path | None, typer.Option(help="The rig. By default a take's own, or one solved from the scene.")
    ] = None,
    from_scene: FromScene = None,
    frame: Annotated[int | None, typer.Option(metavar="N", min=0, help="Rectify only this frame.")] = None,
    crop: Crop = None,
    scale: Scale = None,
    converge: Converge = None,
    match: Annotated[bool, typer.Option(help="Match gain and colour, and remove vignetting.")] = True,
    linear: Linear = False,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Resample every camera's images to one plane, with their brightness matched."""
    from app.workflows.rectify import rectify_files
    from app.workflows.source import Source

    require_free(out, overwrite=overwrite)
    hints = replace(hints, frame=frame, crop=parse_crop(crop), scale=scale, from_scene=from_scene)
    source = Source(images, rig=rig, hints=hints)
    source.require_safe_from(out)
    with show_progress_bar() as progress:
        notes = rectify_files(
            images,
            source.load_rig(),
            out,
            hints=hints,
            convergence_mm=converge,
            match=match,
            transfer="linear" if linear else None,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    print(*notes, f"Wrote {out}", sep="\n")


@commands.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder for the rig, views and pictures.")] = Path("demo"),
    method: Annotated[str, typer.Option(help=", ".join(METHODS))] = DEFAULT_METHOD,
    device: Device = "auto",
    seed: Annotated[int, typer.Option(min=0, help="Chooses the virtual cameras' flaws.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Calibrate the virtual array, capture, reconstruct, and score the result. It needs no display."""
    from app.workflows.demo import run_demo

    with show_progress_bar() as progress:
        scores = run_demo(out, method, device=device, seed=seed, overwrite=overwrite, progress=progress)
    print(
        f"Calibrated five 640×480 cameras: {scores.rectified_px:.3f} px after rectification",
        f"Parallax between neighbours: {scores.parallax_px:.0f} px",
        f"PSNR of {scores.views} new views by {scores.method}: {scores.mean_db:.2f} dB "
        f"(worst {scores.worst_db:.2f} dB)",
        f"PSNR of a plain blend of the inputs: {scores.blend_db:.2f} dB",
        f"Wrote the views, EPIs, focal stack and rig to {out}. To explore: plenorig review {out / 'views'}",
        sep="\n",
    )


@rig_commands.command("import")
def import_rig(
    files: Annotated[list[Path], typer.Argument(help="OpenCV, Kalibr, anipose, ROS or multical files.")],
    out: Annotated[Path, typer.Option(help="The rig file to write.")] = Path("rig.json"),
    size: Annotated[str | None, typer.Option(metavar="WIDTHxHEIGHT", help="Where the files lack it.")] = None,
    names: Annotated[str, typer.Option(metavar="A,B,...", help="New names for the cameras, in order.")] = "",
    unit: Annotated[str | None, typer.Option(metavar="mm|cm|m|in", help="Of the files' lengths.")] = None,
    converge: Converge = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a rig from another tool's calibration."""
    from calibration import exchange, save
    from calibration.rig import describe_rig

    rig, notes = exchange.import_rig(
        files,
        size=parse_size(size, "the size") if size else None,
        unit=unit,
        names=[name.strip() for name in names.split(",")] if names else (),
        convergence_mm=math.inf if converge is None else converge,
    )
    save(rig, out, overwrite=overwrite)
    print(*describe_rig(rig), *notes, f"Wrote {out}", sep="\n")


@rig_commands.command("export")
def export_rig(
    rig: Annotated[Path, typer.Argument(help="A rig file.")],
    to: Annotated[str, typer.Option("--to", "--format", metavar="opencv|kalibr|anipose")],
    out: Annotated[Path, typer.Option(help="The file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a rig's lenses and poses for another tool."""
    from calibration import exchange, load

    validate_output_path(rig, out)
    exchange.export_rig(load(rig), out, to, overwrite=overwrite)
    print(f"Wrote {out}")
