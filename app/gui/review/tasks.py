"""The Review workspace's background work, and how its results enter the model."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import recon
from app.gui.desk import Desk
from app.gui.jobs import Job, LatestTaskRunner
from app.models.review import Review
from app.models.scene import CAPTURED, TRUTH, Scene
from app.workflows import review as steps
from app.workflows import scoring
from app.workflows.image_sources.take import TakeSource
from app.workflows.reconstruct import Recipe
from app.workflows.source import FrameReader, Source, open_source
from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange
from recon import LightField
from recon.field import Grid
from recon.files import LoadResult


def _strip_grid(source: Source) -> Source:
    return replace(source.at(0), grid=None, upsample=None)


class Tasks:
    """A reconstruction outlives the scene that it was started on: it is saved, but no longer shown."""

    def __init__(self, desk: Desk, review: Review) -> None:
        self._desk, self._review, self._workers = desk, review, desk.workers
        self._turn = 0
        """Counts changes of scene. Results of an earlier turn are dropped."""
        self._helpers: list[Job] = []
        """Jobs whose results matter only while their scene is displayed."""
        self.frames = LatestTaskRunner(desk.workers, "frames")
        self._reader: FrameReader | None = None
        """The reader that opened last. Its index and geometry serve every frame of its source."""
        self.reconstruction: Job | None = None

    def _next_turn(self) -> int:
        for job in self._helpers:
            job.cancel()
        self._helpers.clear()
        self._turn += 1
        return self._turn

    def _during(self, turn: int, apply: Callable[..., object]) -> Callable[..., object]:
        return lambda *results: apply(*results) if turn == self._turn else None

    def _help(self, title: str, work: Callable[[Progress], Any], apply: Callable[[Any], object]) -> None:
        self._helpers.append(self._workers.start(title, work, self._during(self._turn, apply)))

    @property
    def _scene(self) -> Scene:
        assert self._review.scene
        return self._review.scene

    def _read(self, source: Source, progress: Progress) -> Scene:
        """A take that was recorded before calibrating uses the rig that is in force now, if there is one."""
        images, previous = source.open_images(create_progress_subrange(progress, 0, 0.3)), self._reader
        take = images.take if isinstance(images, TakeSource) else None
        if take is not None and take.rig is None and source.rig is None and not source.hints.from_scene:
            source = replace(source, rig=self._desk.project.rig_path)
        # Another grid needs no new solve.
        is_regrid = (
            previous
            and previous.source.grid != source.grid
            and _strip_grid(previous.source) == _strip_grid(source)
        )
        reader = self._reader = FrameReader.checked(
            source,
            create_progress_subrange(progress, 0.3, 1),
            device=self._desk.recipe.device,
            images=images,
            scene_rig=previous.geometry.scene_rig if previous and is_regrid else None,
        )
        reading = reader.read_selected_frame()
        if reading.notes:
            self._workers.post(self._desk.noticed.emit, "\n".join(reading.notes))
        scene = Scene.of(source, reading)
        return replace(
            scene,
            default_frame=reader.reference_frame,
            is_virtual=take is not None and take.array == "virtual",
        )

    def open(self, source: Source, *, reconstruct: bool = False) -> None:
        def show(scene: Scene) -> None:
            self._review.open(scene)
            if reconstruct:
                self.reconstruct()
            else:
                self._find_depth()

        self._next_turn()
        self._help(f"Opening {source.path.name}", lambda progress: self._read(source, progress), show)

    def _find_depth(self) -> None:
        version, field, recipe = self._review.look.version, self._review.field, self._desk.recipe
        if not (field.maps and field.handedness and field.disparity_range):
            self._help(
                "Measuring depth",
                lambda progress: steps.ensure_maps(field, recipe, progress),
                lambda measured: self._review.update(self._scene.with_version(version, measured)),
            )

    def reconstruct(self, grid: Grid | None = None) -> None:
        """Show the preview as soon as it is ready, then the chosen method, and save that in the project."""
        scene, recipe, project = self._scene, self._desk.recipe, self._desk.project
        regrid = grid is not None and grid != scene.original.grid
        if not regrid and scene.original.is_dense:
            raise PlenorigError(
                "every cell of this grid has a view; choose a larger grid to add views between them"
            )
        turn = self._next_turn()
        stem = scene.name if len(scene.frames) < 2 else f"{scene.name}-frame{scene.frame}"

        def work(progress: Progress) -> Path:
            start = scene
            if regrid and scene.source:
                start = self._read(
                    replace(scene.source, grid=grid, upsample=None), create_progress_subrange(progress, 0, 0)
                )
                self._workers.post(self._during(turn, self._review.open), start)
            for dense in steps.reconstruct_in_stages(start.original, recipe, progress):
                self._workers.post(self._during(turn, self._add_result), dense)
            out = project.new_path("fields", f"{stem}-{recipe.method}")
            recon.save(dense, out)  # with no progress to cancel it: finished work is always kept
            return out

        self.reconstruction = self._workers.start(
            f"Reconstructing {scene.name}", work, self._desk.announce_saved
        )

    def _add_result(self, dense: LightField) -> None:
        method = dense.method or self._desk.recipe.method
        self._review.update(self._scene.with_version(method, dense), method)
        if TRUTH in self._scene.versions:
            self._score(method)

    def _keep_scores(self, version: str, work: Callable[[Progress], scoring.Scores]) -> None:
        self._help(
            f"Scoring {version}",
            work,
            lambda scores: self._review.update(self._scene.with_scores(version, scores)),
        )

    def _score(self, version: str) -> None:
        field, truth = self._scene.versions[version], self._scene.versions[TRUTH]
        self._keep_scores(version, lambda progress: scoring.score_against(field, truth, progress))

    def estimate_quality(self) -> None:
        version, captured, recipe = self._review.look.version, self._scene.original, self._desk.recipe
        if recipe.method != version:
            recipe = Recipe(version, recipe.device, recon.Options(quality=recipe.options.quality))
        self._keep_scores(version, lambda progress: scoring.score_by_prediction(captured, recipe, progress))

    def open_truth(self, path: Path) -> None:
        field = self._scene.original

        def work(progress: Progress) -> LightField:
            truth = open_source(Source(path, field.grid), progress, check_light_fields=False).field
            scoring.require_comparable(field, truth)
            return truth

        self._help("Opening the true views", work, self.set_truth)

    def render_truth(self) -> None:
        source = self._scene.source
        assert source
        self._help(
            "Simulating", lambda progress: scoring.render_simulated_truth(source, progress), self.set_truth
        )

    def set_truth(self, truth: LightField) -> None:
        self._review.update(self._scene.with_version(TRUTH, truth))
        for version, field in self._scene.versions.items():
            if version != TRUTH and field.synthesised:
                self._score(version)

    def hold_out(self) -> None:
        """Make a complete field the truth for a few of its own views."""
        scene = self._scene

        def show(five: LightField) -> None:
            self._review.update(Scene(scene.name, {CAPTURED: five, TRUTH: scene.original}, scene.source))
            self.reconstruct()

        self._help("Choosing five views", lambda _: scoring.select_five_views(scene.original), show)

    def _read_frame(self, source: Source) -> LoadResult:
        reader = self._reader
        if reader is None or reader.source.at(0) != source.at(0):
            reader = self._reader = FrameReader.checked(source, device=self._desk.recipe.device)
        return reader.read_frame(source.hints.frame)

    def show_frame(self, frame: int, *, settled: bool) -> None:
        """While scrubbing, only the captured views; once settled, the preview reconstruction as well."""
        scene, turn = self._scene, self._next_turn()
        assert scene.source
        source, span = scene.source.at(frame), scene.original.disparity_range

        def read() -> Scene:
            reading = self._read_frame(source)
            steady = reading.changed(replace(reading.field, disparity_range=span))
            return replace(Scene.of(source, steady), is_virtual=scene.is_virtual)

        def show(other: Scene) -> None:
            self._review.update(other)
            if settled and turn == self._turn:
                self._preview()

        def show_if_same_take(other: Scene) -> None:
            if self._scene.source and self._scene.source.at(frame) == source:
                show(other)

        self.frames.ask(read, show_if_same_take)

    def _preview(self) -> None:
        field, recipe = self._scene.original, steps.create_preview_recipe(self._desk.recipe)
        if field.is_dense:
            self._find_depth()
        else:
            self._help("Previewing", lambda progress: recipe.apply(field, progress), self._add_result)
