"""Menu commands that run one workflow and report on it: the command line's smaller jobs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

from PyQt6.QtWidgets import QWidget

import calibration
from app.gui.calibrate.session import Session
from app.gui.camera_options import CAMERA_ROWS
from app.gui.cameras import Cameras
from app.gui.desk import Desk
from app.gui.widgets import dialogs
from app.models.scene import Scene
from app.workflows import doctor, info
from app.workflows.calibrate import calibrate_from_scene
from app.workflows.calibration_inputs import open_calibration_images
from app.workflows.every_frame import reconstruct_frames
from app.workflows.image_sources.take import is_take
from app.workflows.rectify import rectify_files
from app.workflows.source import Source
from calibration import exchange
from calibration.rig import summarize_scene_quality
from common.errors import PlenorigError
from common.progress import Progress
from drivers import CameraArray, open_take
from recon.field import Grid
from recon.files import Hints


@dataclass(frozen=True)
class _Foreign:
    """What another tool's rig file may leave unsaid."""

    size: tuple[int, int] | None = None
    unit: str | None = None
    convergence_mm: float = inf


_FOREIGN_ROWS: dialogs.Rows = {
    "size": ("Picture size", "Width and height, if the file lacks them"),
    "unit": ("Unit of length", {unit: unit for unit in exchange.UNITS_MM}),
    "convergence_mm": ("Converge at, mm", "inf for parallel views"),
}


@dataclass(frozen=True)
class _SceneOptions:
    baseline_mm: float | None = None


class Tools:
    def __init__(self, window: QWidget, desk: Desk, cameras: Cameras, session: Session) -> None:
        self._window, self._desk, self._cameras, self._session = window, desk, cameras, session

    def _report(self, title: str) -> Callable[[Iterable[str]], object]:
        return lambda lines: dialogs.Report(self._window, title, "\n".join(lines))

    def _rig(self) -> calibration.Rig:
        if self._desk.rig is None:
            raise PlenorigError("there is no rig yet; calibrate the array, or import one")
        return self._desk.rig

    def describe(self, source: Source | None) -> None:
        if source is None:
            raise PlenorigError("nothing is open yet")

        def work(progress: Progress) -> list[str]:
            report = info.describe(source, progress=progress)
            return [*report.lines, *report.notes, *report.faults]

        self._desk.workers.start(f"Checking {source.path.name}", work, self._report(source.path.name))

    def check_system(self) -> None:
        folder, title = self._desk.project.folder, "Checking the system"

        def work(array: CameraArray | None, _: object, progress: Progress) -> list[str]:
            if array:
                array.stop()  # Sets left unread during the other checks would count as lost.
            lines = []
            checks = (
                doctor.check_computer(),
                [doctor.check_disk(folder, array)],
                doctor.check_wiring(array) if array else [],
            )
            for done, findings in enumerate(checks):
                for finding in findings:
                    progress(finding.subject, done / len(checks))
                    lines += [f"{finding.verdict:5} {finding.subject}: {finding.detail}"]
                    lines += [f"      {finding.remedy}"] * bool(finding.remedy)
            return lines

        if self._cameras.array:
            self._cameras.use(title, work, self._report("System check"))
        else:
            self._desk.workers.start(
                title, lambda progress: work(None, None, progress), self._report("System check")
            )

    def import_rig(self, *paths: Path) -> None:
        """One of ours, or another tool's files. A copy goes into the project."""
        project = self._desk.project
        files = paths or dialogs.ask_files(self._window, "Import a rig", project.folder / "rigs")

        def start(read: Callable[[], tuple[calibration.Rig, list[str]]]) -> None:
            def work(_: Progress) -> tuple[calibration.Rig, Path, list[str]]:
                (rig, notes), out = read(), project.new_path("rigs", "rig", ".json")
                calibration.save(rig, out)
                return rig, out, notes

            self._desk.workers.start("Importing the rig", work, lambda saved: self._session.adopt(*saved))

        def convert(chosen: _Foreign) -> None:
            start(
                lambda: exchange.import_rig(
                    files, size=chosen.size, unit=chosen.unit, convergence_mm=chosen.convergence_mm
                )
            )

        if len(files) == 1 and b'"plenorig-' in files[0].read_bytes():
            start(lambda: (calibration.load(files[0]), []))
        elif files:
            dialogs.Form(
                self._window, f"Import {files[0].name}", _Foreign(), _FOREIGN_ROWS, convert, "Import"
            )

    def export_rig(self, kind: str, suffix: str) -> None:
        rig, suggestion = self._rig(), self._desk.project.new_path("exports", f"rig-{kind}", suffix)
        out = dialogs.ask_new_file(self._window, "Export the rig", suggestion)

        def work(_: Progress) -> Path:
            assert out
            exchange.export_rig(rig, out, kind, overwrite=True)
            return out

        if out:
            self._desk.workers.start("Exporting the rig", work, self._desk.announce_saved)

    def prompt_for_camera_options(self) -> None:
        def store_hints(hints: Hints) -> None:
            self._session.hints = hints

        dialogs.Form(self._window, "Footage options", self._session.hints, CAMERA_ROWS, store_hints)

    def calibrate_from_scene(self) -> None:
        project, hints = self._desk.project, self._session.hints
        path = dialogs.ask_folder(self._window, "Calibrate from a take, or other footage", project.folder)
        if path is None:
            return

        def start_solve(options: _SceneOptions) -> None:
            def solve_rig(progress: Progress) -> tuple[calibration.Rig, Path, list[str]]:
                images = open_calibration_images([path], hints)
                rig = calibrate_from_scene(images, baseline_mm=options.baseline_mm, progress=progress)
                calibration.save(rig, out := project.new_path("rigs", "rig", ".json"))
                assert rig.scene_quality
                return rig, out, [summarize_scene_quality(rig.scene_quality), *rig.scene_quality.notes]

            self._desk.workers.start("Calibrating", solve_rig, lambda saved: self._session.adopt(*saved))

        rows = {"baseline_mm": ("Baseline, mm", "Between adjacent cameras; no metric scale if empty")}
        dialogs.Form(self._window, f"Calibrate from {path.name}", _SceneOptions(), rows, start_solve, "Solve")

    def rectify(self) -> None:
        project = self._desk.project
        if source := dialogs.ask_folder(self._window, "Rectify a take, or other footage", project.folder):
            out = project.new_path("exports", f"{source.name}-rectified")
            rig, device, hints = self._desk.rig, self._desk.recipe.device, self._session.hints

            def work(progress: Progress) -> list[str]:
                has_own = is_take(source) and open_take(source).rig
                return rectify_files(
                    source, None if has_own else rig, out, hints=hints, device=device, progress=progress
                )

            self._desk.workers.start("Rectifying", work, lambda notes: self._desk.announce_saved(out, notes))

    def reconstruct_every_frame(self, scene: Scene | None, grid: Grid) -> None:
        if scene is None or scene.source is None or not scene.frames:
            raise PlenorigError("open a take or a light-field video first")
        source, project, recipe = scene.source, self._desk.project, self._desk.recipe
        if grid != scene.original.grid:
            source = replace(source, grid=grid, upsample=None)
        self._desk.workers.start(
            f"Reconstructing all of {scene.name}",
            lambda progress: reconstruct_frames(source, project, scene.name, recipe, progress),
            lambda saved: self._desk.announce_saved(*saved),
        )
