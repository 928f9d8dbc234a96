"""Every other command, and the Python call behind it, at the usual size and at ten times the pixels."""

import shutil
from functools import partial

import calibration
import drivers
import recon
from app.workflows.calibrate import VIRTUAL_BOARD, observe_files
from app.workflows.capture import record
from app.workflows.export import export
from app.workflows.reconstruct import Recipe
from app.workflows.rectify import rectify_files
from app.workflows.sequence import reconstruct_sequence
from app.workflows.source import Source
from benchmarks.measure import heading, median_seconds, private_home, process_cost, row
from benchmarks.refocus import landscape
from common.images import write_image

USUAL, TENFOLD = (640, 480), (2048, 1536)
SEQUENCE_FLAGS = "--frames", "0:3", "--grid", "3x3", "--method", "warp"
OTHER_COMMANDS = {
    "--help": None,
    f"board {VIRTUAL_BOARD}": "board.pdf",
    "capture --seconds 1": "take",
    "demo": "demo",
    "evaluate {home}/demo/views --keep five": "report",
    "layout --cameras 5 --grid 7x7": "layout.png",
}
EXPORTS = {
    "refocus": "a.png",
    "all-in-focus": "a.png",
    "focal-stack": "a",
    "epi": "a",
    "html": "a.html",
    "parallax": "a.mp4",
    "quilt": "a.png",
    "ply": "a.ply",
    "views": "a",
    "h5": "a.h5",
}


def _photograph(array, home):
    """Board pictures in `boards`, the rig that they give in `rig.json`, and three sets in `take`."""
    for frame, pose in enumerate(array.board_poses(VIRTUAL_BOARD)):
        array.show_board(VIRTUAL_BOARD, pose)
        for name, image in drivers.develop_set(array.still()).items():
            (home / "boards" / name).mkdir(parents=True, exist_ok=True)
            write_image(home / "boards" / name / f"{frame}.png", image)
    array.show_scene()
    rig = calibration.solve(observe_files([home / "boards"], VIRTUAL_BOARD)).rig
    calibration.save(rig, home / "rig.json")
    return rig, record(array, home / "take", sets=3)


def _jobs(size, home):
    """By name: a command's words, and the same job as a call on what a program would already hold."""
    boards, out, rig_path = home / "boards", home / "out", home / "rig.json"
    with drivers.VirtualArray(size=size) as array:
        rig, take = _photograph(array, home)
    field = landscape(7, *size[::-1])
    recon.save(field, home / "field")
    jobs = {
        "info, and recon.load": (["info", home / "field"], partial(recon.load, home / "field")),
        "calibrate, 5 × 15 pictures": (
            ["calibrate", boards, "--board", VIRTUAL_BOARD, "--no-report", "--out", out / "rig.json"],
            lambda: calibration.solve(observe_files([boards], VIRTUAL_BOARD)),
        ),
        "rectify, 5 × 3 frames": (
            ["rectify", take.path, "--rig", rig_path, "--out", out],
            partial(rectify_files, take.path, rig, out),
        ),
        "reconstruct, 3 frames to 3×3 by warp": (
            ["reconstruct", take.path, "--rig", rig_path, "--out", out, *SEQUENCE_FLAGS],
            partial(
                reconstruct_sequence,
                Source(take.path, grid=(3, 3), rig=rig_path),
                range(3),
                out,
                Recipe("warp"),
            ),
        ),
    }
    for kind, name in EXPORTS.items():
        words = ["export", home / "field", "--as", kind, "--out", out / name]
        jobs[f"export {kind}"] = words, partial(export, field, kind, out / name)
    return jobs


def _costs(size):
    with private_home() as home:

        def forget():
            """Results, and cached detections."""
            for folder in ("out", "CACHE"):
                shutil.rmtree(home / folder, ignore_errors=True)

        costs = {}
        for name, (words, call) in _jobs(size, home).items():
            forget()
            costs[name] = process_cost("main", *words), median_seconds(call, before=forget)
        return costs


def run(tenfold):
    usual, large = _costs(USUAL), _costs(TENFOLD) if tenfold else {}
    growth = ["Command, 2048×1536", "Python", "Growth in Python"] * tenfold
    heading("Job", "Command, 640×480", "Python", *growth)
    for name, (cost, seconds) in usual.items():
        cells = [cost, f"{seconds:.3f} s"]
        if large:
            cost, longer = large[name]
            cells += [cost, f"{longer:.3f} s", f"{longer / seconds:.1f}×"]
        row(name, *cells)

    heading("Command", "Cost")
    with private_home() as home:
        for command, out in OTHER_COMMANDS.items():
            words = [word.format(home=home) for word in command.split()]
            row(words[0], process_cost("main", *words, *(["--out", home / out] if out else [])))
