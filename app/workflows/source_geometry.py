"""Decides once, for all frames of an image source, how views are rectified and where they lie on the grid."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from app.workflows.image_sources.base import ImageSource, create_positioned_layout
from app.workflows.image_sources.light_field import LightFieldSource
from app.workflows.image_sources.rectified import RectifiedSource
from app.workflows.source_rig import (
    correct_drift,
    get_positions,
    match_orientations,
    measure_alignment,
    resize_viewport,
    select_rig_cameras,
    solve_scene_rig,
)
from calibration import GridFit, Rig
from calibration.rig import DEFAULT_STEPS
from calibration.scene.rectification_error import MAX_SHIFT_PX
from common.errors import PlenorigError
from common.progress import Progress, ignore_progress
from recon.field import Grid, Optics
from recon.files import Hints, LoadResult
from recon.files.adjustments import apply_layout_hints
from recon.files.grids import find_enclosing_grid, find_lattice
from recon.files.hints import LayoutError
from recon.files.limits import check_grid


@dataclass(frozen=True, eq=False)
class ArrayGeometry:
    """It holds no pixels and no maps, so a cluster job can carry it."""

    layout: LoadResult | None
    """Each camera's position on the final grid. None where light-field files are read as they are."""
    hints: Hints
    """With the overrides that are still to be applied to each frame."""
    rig: Rig | None = None
    """What the images are resampled through. None leaves them unchanged."""
    scene_rig: Rig | None = None
    """The rig as it was solved from the scene, if it was."""
    orientations: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def compute_optics(rig: Rig, fit: GridFit) -> Optics | None:
    """Return the optics of the rig's views on a grid; None if the rig has no metric scale."""
    viewport = rig.viewport
    x_px, y_px = viewport.get_principal_point(fit.centre_mm).tolist()
    optics = Optics(viewport.focal_px, fit.mm_per_step, viewport.convergence_mm, (x_px, y_px))
    return optics if rig.has_metric_scale else None


def find_nominal_layout(images: ImageSource, frame: int, grid: Grid | None) -> LoadResult | LayoutError:
    """Return the layout that names and images suggest, or the error that says why there is none."""
    is_complete = len(images.cameras_by_frame[frame]) == len(images.cameras_by_frame[images.default_frame])
    try:
        return images.arrange_cameras(frame if is_complete else images.default_frame, grid)
    except LayoutError as error:
        return error


@dataclass(frozen=True)
class GeometrySolver:
    images: ImageSource
    frame: int
    """The reference frame, on which a rig is checked and alignment is measured."""
    grid: Grid | None = None
    upsample: int | None = None
    progress: Progress = ignore_progress

    def _choose_grid(self, rig: Rig) -> Grid | None:
        if not self.upsample or self.images.hints.central:
            return None if self.images.hints.central else self.grid
        table, layout = find_lattice(rig.positions_mm[:, :2]), rig.layout
        if table is None and layout.grid is None and layout.kind != "rail":
            raise PlenorigError(
                "--upsample needs cameras on a grid or rail, but these are irregular; pass --grid"
            )
        width, height = np.ptp(rig.positions_mm[:, :2], axis=0)
        rail = (1, len(rig.cameras)) if width >= height else (len(rig.cameras), 1)
        rows, columns = (layout.grid or rail) if table is None else table.shape
        check_grid(grid := ((rows - 1) * self.upsample + 1, (columns - 1) * self.upsample + 1))
        return grid

    def _fit_layout(self, rig: Rig, grid: Grid | None) -> LoadResult:
        """Lay `grid` over the rig's cameras, which keep their solved positions."""
        fit, stated = rig.fit_grid(grid), self.images.hints.optics
        positions = dict(zip(rig.names, map(tuple, fit.positions.tolist()), strict=True))
        layout = create_positioned_layout(positions, fit.grid)
        optics = compute_optics(rig, fit)
        if stated:
            x_px, y_px = rig.viewport.get_principal_point(fit.centre_mm).tolist()
            optics = Optics(stated[0] * (self.images.hints.scale or 1), *stated[1:], (x_px, y_px))
        return layout.changed(replace(layout.field, handedness=(1, 1), optics=optics))

    def _arrange_rig(self, rig: Rig) -> LoadResult:
        layout, hints = self._fit_layout(rig, self._choose_grid(rig)), self.images.hints
        if hints.central:
            return apply_layout_hints(
                layout, self.images.path, self.grid, replace(hints, cameras=None), self.upsample
            )
        if (margin := layout.field.positions.min(axis=0).max()) > 1.25:
            rows, columns = rig.choose_default_grid()
            note = f"The grid reaches {margin:.0f} steps beyond the cameras; {rows}x{columns} suits this rig."
            return layout.changed(layout.field, note)
        return layout

    def _create_geometry(self, layout: LoadResult, rig: Rig | None, *notes: str) -> ArrayGeometry:
        hints = self.images.resolved_hints
        if rig:
            rig = rig.replace_cameras([rig.get_camera(name) for name in layout.camera_names])
            hints = replace(hints, crop=None, scale=None, optics=None)
        return ArrayGeometry(layout, hints, rig, None, self.images.orientations, (*notes, *layout.notes))

    def use_rig(self, rig: Rig) -> ArrayGeometry:
        self.progress("Checking the rig", 0)
        rig, notes = select_rig_cameras(rig, self.images)
        if isinstance(self.images, RectifiedSource):
            return self._create_geometry(self._arrange_rig(rig), None, *notes)
        match_orientations(rig, self.images, self.frame)
        rig, drift_notes = correct_drift(rig, self.images, self.frame)
        rig = resize_viewport(rig, self.images.hints)
        return self._create_geometry(self._arrange_rig(rig), rig, *notes, *drift_notes)

    def _arrange_nominal(self, nominal: LoadResult) -> LoadResult:
        """Place cameras that are rectified already. As with a rig, the default grid adds views."""
        hints, upsample = self.images.hints, self.upsample
        if not (self.grid or upsample or hints.central or self.images.is_light_field):
            upsample = math.ceil(DEFAULT_STEPS / max(max(nominal.field.grid or (1,)) - 1, 1))
        if not isinstance(self.images, LightFieldSource):
            hints = replace(hints, cameras=None)
        return apply_layout_hints(nominal, self.images.path, self.grid, hints, upsample)

    def use_scene_rig(self, scene_rig: Rig, nominal: LoadResult | None, *notes: str) -> ArrayGeometry:
        """Place the solved cameras on the grid, keeping the order in which they were given."""
        rig = resize_viewport(scene_rig, self.images.hints)
        origin = np.zeros(2)
        if nominal and nominal.pinned:
            nominal = self._arrange_nominal(nominal)
            rig = rig.replace_cameras([rig.get_camera(name) for name in nominal.camera_names])
            origin = np.rint(nominal.field.positions.min(axis=0))
            layout = self._fit_layout(rig, find_enclosing_grid(nominal.field.positions - origin))
        else:
            layout = self._arrange_rig(rig)
        solved = layout.field
        given = get_positions(nominal, self.images) if nominal else {}
        order = np.array([self.images.camera_names.index(name) for name in layout.camera_names], np.float64)
        expected = np.array([given.get(name, (0, 0)) for name in layout.camera_names], np.float64)
        expected = np.where(np.ptp(expected, axis=0) >= 0.5, expected, order[:, None])
        is_reversed = np.sum((solved.positions - solved.positions.mean(axis=0)) * expected, axis=0) < 0
        column_sign, row_sign = np.where(is_reversed & solved.parallax_axes, -1, 1).tolist()
        solved = replace(
            solved,
            positions=(solved.positions - solved.centre) * (column_sign, row_sign) + solved.centre + origin,
            grid=nominal.field.grid if nominal and nominal.pinned else solved.grid,
            handedness=(column_sign, row_sign),
            transfer=nominal.field.transfer if nominal else "srgb",
        )
        return replace(self._create_geometry(layout.changed(solved), rig, *notes), scene_rig=scene_rig)

    def _solve_scene(self, nominal: LoadResult | LayoutError, reason: str) -> ArrayGeometry:
        layout = nominal if isinstance(nominal, LoadResult) else None
        try:
            solution = solve_scene_rig(self.images, self.frame, layout, progress=self.progress)
            if 0 in solution.rejected_frames:  # The requested frame is sampled first.
                others = frozenset(self.images.usable_frames) - {self.frame}
                solution = solve_scene_rig(
                    self.images, self.frame, layout, excluded_frames=others, progress=self.progress
                )
        except PlenorigError as error:
            alternative = (
                "--no-from-scene to use the views as they are" if layout else "--views for rectified views"
            )
            raise PlenorigError(
                f"{reason}; {error}. Pass --rig to use a calibration, --cameras to leave a camera out, "
                f"or {alternative}"
            ) from error
        note = f"{reason}, so the array was calibrated from the scene. {solution.summary}"
        return self.use_scene_rig(solution.rig, layout, note, *solution.notes)

    def _solve_if_unrectified(self, nominal: LoadResult) -> ArrayGeometry | None:
        self.progress("Checking the alignment", 0)
        error = measure_alignment(self.images, self.frame, nominal)
        reason = f"the views of {self.images.path} are not rectified"
        if error.requires_scene_calibration:
            extent = f" (by up to {error.shift_px + error.warp_px:.1f} px)" * bool(error.match_count)
            return self._solve_scene(nominal, reason + extent)
        if not error.match_count:
            # The quick test matches nothing in featureless views, but also in views that are very far out.
            with suppress(PlenorigError):
                geometry = self._solve_scene(nominal, reason)
                quality = geometry.scene_rig and geometry.scene_rig.scene_quality
                return geometry if quality and quality.error_before_px > MAX_SHIFT_PX else None
        return None

    def solve_without_rig(self, from_scene: bool | None, scene_rig: Rig | None = None) -> ArrayGeometry:
        """Calibrate from the scene always, never, or for None if needed; or reuse `scene_rig`."""
        images, is_stored = self.images, isinstance(self.images, LightFieldSource)
        if is_stored and from_scene is False and not scene_rig:
            return ArrayGeometry(None, images.hints)
        nominal = find_nominal_layout(images, self.frame, self.grid)
        if scene_rig:
            return self.use_scene_rig(scene_rig, nominal if isinstance(nominal, LoadResult) else None)
        if isinstance(nominal, LayoutError):
            if from_scene is False:
                raise nominal
            return self._solve_scene(nominal, f"the views of {images.path} are not a rectified rail or grid")
        if from_scene:
            return self._solve_scene(nominal, "--from-scene was given")
        if from_scene is None and (geometry := self._solve_if_unrectified(nominal)):
            return geometry
        if is_stored:
            return ArrayGeometry(None, images.hints)
        return self._create_geometry(self._arrange_nominal(nominal), None)
