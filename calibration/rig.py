"""A calibrated array: its cameras, rectified viewport, quality metrics and text summary.

Errors are RMS distances in pixels; intervals are 95% half-widths.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from calibration.camera import Camera, Readout, Shading
from calibration.geometry import Floats, Mask, Size, make_homogeneous
from calibration.layout import Grid, GridFit, Layout, compute_array_frame, fit_grid, infer_layout
from common.errors import PlenorigError

SAMPLE_COUNT = 200
"""The number of samples per axis in the search for the common field of view."""
BORDER_PX = 1.0
"""The border of a source image that is reserved for interpolation."""
DEFAULT_STEPS = 6
"""The minimum number of steps along the longer side of a default grid."""


@dataclass(frozen=True)
class CameraQuality:
    frames: int
    corners: int
    rejected: int
    rms_px: float
    """Over all corners, including outliers."""
    held_out_px: float
    focal_interval_px: float
    position_interval_mm: tuple[float, float, float]
    """Along the rig's axes, excluding rigid motion of the array and any error in the board's size."""


@dataclass(frozen=True)
class SceneQuality:
    """The errors of a rig that was solved from scene features, in pixels of the source images."""

    frame_count: int
    feature_count: int
    error_before_px: float
    """The RMS part of the features' positions in the source images that no depth explains."""
    error_after_px: float
    """The same in the rectified views."""
    inlier_fraction: float
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Quality:
    verdict: Literal["good", "poor"]
    problems: tuple[str, ...]
    """The reasons for a poor verdict, with suggested fixes."""
    notes: tuple[str, ...]
    """Messages about skipped data, corrections and unusual mounting."""
    board: str
    lens_model: str
    rms_px: float
    """Over all corners, including outliers."""
    held_out_px: float
    """Over the inlier corners of each frame, with the cameras solved without that frame."""
    rectified_px: float
    """The residual of the inlier corners in the rectified views, after removing parallax."""
    board_bow_mm: float
    """The board's peak-to-valley deviation from a plane."""
    cameras: dict[str, CameraQuality]
    frame_rms_px: dict[int, float]


@dataclass(frozen=True)
class Viewport:
    """Pinhole cameras on the plane z = 0 that look along z, sheared to agree at `convergence_mm`."""

    size: Size
    focal_px: float
    principal_px: tuple[float, float]
    """For a view at the rig's origin."""
    convergence_mm: float
    """May be `math.inf`."""

    def get_principal_point(self, position_mm: Floats) -> Floats:
        """Return the (..., 2) principal points of the views at (..., 2) positions on the plane."""
        return np.asarray(self.principal_px + self.focal_px * np.asarray(position_mm) / self.convergence_mm)

    def compute_ray_matrix(self, camera: Camera) -> Floats:
        """Return the (3, 3) matrix from rectified pixels to rays of `camera`.

        For a camera off the plane, the mapping is exact only at the convergence distance.
        """
        cx, cy = self.principal_px
        rays = np.array([[1, 0, -cx], [0, 1, -cy], [0, 0, self.focal_px]]) / self.focal_px
        rays[:, 2] -= camera.position_mm / self.convergence_mm
        return np.asarray(camera.rotation @ rays)

    def is_visible(self, camera: Camera, pixels: Floats) -> Mask:
        """Return whether (..., 2) rectified `pixels` are inside the image of `camera`."""
        source = camera.lens.project_rays(make_homogeneous(pixels) @ self.compute_ray_matrix(camera).T)
        inside = (source >= BORDER_PX) & (source <= np.array(camera.lens.size) - 1 - BORDER_PX)
        return np.asarray(inside[..., 0] & inside[..., 1])

    def scale_resolution(self, scale: float) -> "Viewport":
        """Return the same field of view with `scale` times as many pixels along each side."""
        cx, cy = ((value + 0.5) * scale - 0.5 for value in self.principal_px)
        size = max(2, int(self.size[0] * scale / 2) * 2), max(2, int(self.size[1] * scale / 2) * 2)
        return replace(self, size=size, focal_px=self.focal_px * scale, principal_px=(cx, cy))


def _find_largest_rectangle(mask: Mask) -> tuple[int, int, int, int] | None:
    """Return the left, top, right and bottom (inclusive) of the largest rectangle inside `mask`."""
    columns = np.arange(mask.shape[1])
    heights, left, right = np.zeros_like(columns), np.zeros_like(columns), np.full_like(columns, columns[-1])
    best, best_area = None, 0
    for bottom, row in enumerate(mask):
        heights = np.where(row, heights + 1, 0)
        run_left = np.maximum.accumulate(np.where(row, 0, columns + 1))
        run_right = np.minimum.accumulate(np.where(row, columns[-1], columns - 1)[::-1])[::-1]
        left = np.where(row, np.maximum(left, run_left), 0)
        right = np.where(row, np.minimum(right, run_right), columns[-1])
        areas = np.maximum(heights - 1, 0) * (right - left)
        if areas[column := areas.argmax()] > best_area:
            best = int(left[column]), bottom + 1 - int(heights[column]), int(right[column]), bottom
            best_area = areas[column]
    return best


def find_common_viewport(cameras: Sequence[Camera], convergence_mm: float) -> tuple[Viewport, bool]:
    """Return the largest viewport that all cameras fill, at their median resolution, and whether it exists.

    If it does not, the viewport has the median camera size, and the views have black regions.
    """
    focal = float(np.median([camera.lens.mean_focal_px for camera in cameras]))
    median_size = np.median([np.array(c.lens.size) * focal / c.lens.mean_focal_px for c in cameras], axis=0)
    probe = Viewport((0, 0), focal, (0.0, 0.0), convergence_mm)
    centres = []
    for camera in cameras:
        ray = np.append((np.array(camera.lens.size) / 2 - camera.lens.principal_px) / camera.lens.focal_px, 1)
        centre = np.linalg.lstsq(probe.compute_ray_matrix(camera), ray)[0]
        centres.append(centre[:2] / max(centre[2], 0.2))
    median_centre = np.median(centres, axis=0)
    x, y = (median_centre[k] + np.linspace(-0.65, 0.65, SAMPLE_COUNT) * median_size.max() for k in (0, 1))
    pixels, shared = np.stack(np.meshgrid(x, y), axis=-1), np.ones((SAMPLE_COUNT, SAMPLE_COUNT), bool)
    for camera in cameras:
        shared[shared] = probe.is_visible(camera, pixels[shared])
    corner, extent, is_filled = median_centre - median_size / 2, median_size, False
    if box := _find_largest_rectangle(shared):
        inner = np.array([x[box[2]] - x[box[0]], y[box[3]] - y[box[1]]])
        if is_filled := bool(inner.min() >= 0.1 * median_size.min()):
            corner, extent = np.array([x[box[0]], y[box[1]]]), inner
    width, height = (max(int(length) // 2 * 2, 2) for length in extent)  # Video codecs need even sizes.
    return Viewport((width, height), focal, (-float(corner[0]), -float(corner[1])), convergence_mm), is_filled


@dataclass(frozen=True, eq=False)
class Rig:
    """Cameras in the rectified frame: x right, y down, z towards the scene, origin at the array's centre."""

    cameras: tuple[Camera, ...]
    viewport: Viewport
    quality: Quality | None = None
    """The quality of a board calibration. None for a rig that was imported, or solved from the scene."""
    scene_quality: SceneQuality | None = None
    has_metric_scale: bool = True
    """If false, every `_mm` length of the rig is in baselines: the mean distance between adjacent cameras."""

    @classmethod
    def from_cameras(cls, cameras: Sequence[Camera], convergence_mm: float = math.inf) -> "Rig":
        """Create a rig from cameras in any common frame, by finding their plane and common field of view."""
        validate_camera_names(cameras)
        axes, origin = compute_array_frame(cameras)
        aligned = tuple(camera.transform_to_frame(axes, origin) for camera in cameras)
        return cls(aligned, _create_viewport(aligned, convergence_mm))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(camera.name for camera in self.cameras)

    @property
    def positions_mm(self) -> Floats:
        """(cameras, 3). z is the distance off the plane."""
        return np.array([camera.position_mm for camera in self.cameras])

    @property
    def layout(self) -> Layout:
        layout = infer_layout(self.positions_mm[:, :2])
        return layout if self.has_metric_scale else replace(layout, pitch_mm=None)

    @property
    def length_unit(self) -> str:
        """The unit of the rig's lengths, for display."""
        return "mm" if self.has_metric_scale else "baselines"

    def require_metric_scale(self, purpose: str) -> None:
        """Raise `PlenorigError` if the rig has no metric scale. `purpose` names what needs it."""
        if not self.has_metric_scale:
            raise PlenorigError(
                f"{purpose} needs a rig with metric scale, but this one was solved from the scene without a "
                "baseline; calibrate again with --baseline MM, or with a board"
            )

    def get_camera(self, name: str) -> Camera:
        if name not in self.names:
            raise PlenorigError(f"the rig has no camera {name}; its cameras are {', '.join(self.names)}")
        return self.cameras[self.names.index(name)]

    def choose_default_grid(self) -> Grid:
        """Return the array's grid, subdivided until its longer side has at least seven cells."""
        if native_grid := self.layout.grid:
            steps = np.array(native_grid) - 1
            steps *= math.ceil(DEFAULT_STEPS / steps.max())
        else:
            extent = np.ptp(self.positions_mm[:, 1::-1], axis=0)
            step_count = max(DEFAULT_STEPS, 2 * len(self.cameras) if self.layout.kind == "rail" else 0)
            steps = np.round(extent / max(extent.max(), 1e-9) * step_count).astype(int)
        return int(steps[0]) + 1, int(steps[1]) + 1

    def fit_grid(self, grid: Grid | None = None) -> GridFit:
        """Fit a grid of (rows, columns) to the cameras."""
        if len(self.cameras) < 2:
            raise PlenorigError("the rig has one camera, and a light field needs at least two")
        for first, second in combinations(self.cameras, 2):
            if math.dist(first.position_mm[:2], second.position_mm[:2]) < 1e-6:
                raise PlenorigError(f"the rig has cameras {first.name} and {second.name} at one position")
        return fit_grid(self.positions_mm[:, :2], grid or self.choose_default_grid())

    def adjust_convergence(self, distance_mm: float) -> "Rig":
        """Return this rig with zero disparity at `distance_mm` (`math.inf` for parallel views)."""
        if math.isfinite(distance_mm):
            self.require_metric_scale("a convergence distance in millimetres")
        return replace(self, viewport=_create_viewport(self.cameras, distance_mm))

    def check_overlap(self) -> list[str]:
        """Return a warning if the common field of view at the convergence distance is almost empty."""
        distance_mm = self.viewport.convergence_mm
        if find_common_viewport(self.cameras, distance_mm)[1]:
            return []
        location = f" at {distance_mm:g} {self.length_unit}" if math.isfinite(distance_mm) else ""
        return [f"The cameras share almost no field of view{location}, so rectified views have black parts."]

    def replace_cameras(self, cameras: Sequence[Camera]) -> "Rig":
        """Return this rig with `cameras` replaced, in the same frame and viewport."""
        return replace(self, cameras=tuple(cameras))

    def remove_shading(self) -> "Rig":
        """Return this rig without brightness and colour correction."""
        return self.replace_cameras([replace(camera, shading=Shading()) for camera in self.cameras])

    def rectify_points(self, name: str, points: ArrayLike) -> Floats:
        """Map (N, 2) source pixels to rectified pixels; NaN outside the lens model's valid range."""
        camera = self.get_camera(name)
        rays = camera.lens.unproject_pixels(np.asarray(points, np.float64))
        pixels = rays @ np.linalg.inv(self.viewport.compute_ray_matrix(camera)).T
        return np.asarray(pixels[..., :2] / np.where(pixels[..., 2:] > 0, pixels[..., 2:], np.nan))

    def depth_mm(self, disparity_px_per_mm: ArrayLike) -> Floats:
        """Return the depth of a point that shifts left by this many pixels per mm of rightward motion."""
        self.require_metric_scale("depth in millimetres")
        inverse = np.asarray(disparity_px_per_mm) / self.viewport.focal_px + 1 / self.viewport.convergence_mm
        with np.errstate(divide="ignore"):
            return np.asarray(1 / np.maximum(inverse, 0.0))

    def adapt_to_readouts(self, readouts: Mapping[str, Readout]) -> tuple["Rig", list[str]]:
        """Return the rig and notes for cameras that may be renamed, cropped, binned, flipped or absent.

        Cameras are matched by serial. Raises `PlenorigError` if no exact conversion exists.
        """
        by_serial = {camera.readout.serial: camera for camera in self.cameras if camera.readout}
        cameras, notes, unused = [], [], set(self.names)
        for name, readout in readouts.items():
            stored = by_serial.get(readout.serial) if by_serial else self.get_camera(name)
            if stored is None:
                raise PlenorigError(
                    f"camera {name} (serial {readout.serial}) is not in the rig, whose serials are "
                    f"{', '.join(by_serial)}; calibrate again, or choose the rig of these cameras"
                )
            unused.discard(stored.name)
            lens = stored.readout.convert_lens(stored.lens, readout) if stored.readout else stored.lens
            validate_image_size(name, readout.size, lens.size)
            if stored.name != name:
                notes.append(f"Camera {name} is the rig's camera {stored.name}, by its serial.")
            if stored.readout and stored.readout != readout:
                notes.append(f"Camera {name} has another region, binning or flip than the rig; converted.")
            cameras.append(replace(stored, name=name, lens=lens, readout=readout))
        if unused:
            notes.append(f"The rig's camera {', '.join(sorted(unused))} is absent.")
        if not notes:
            return self, notes
        viewport = _create_viewport(cameras, self.viewport.convergence_mm)
        return replace(self, cameras=tuple(cameras), viewport=viewport), notes


def validate_image_size(name: str, size: Size, calibrated: Size) -> None:
    """Raise `PlenorigError` if the image `size` of camera `name` differs from the `calibrated` size."""
    if size != calibrated:
        raise PlenorigError(
            f"camera {name} gives {size[0]}×{size[1]} images, but was calibrated at "
            f"{calibrated[0]}×{calibrated[1]}; use that size, or calibrate again"
        )


def validate_camera_names(cameras: Sequence[Camera]) -> None:
    if not cameras:
        raise PlenorigError("a rig needs at least one camera")
    name, count = Counter(camera.name for camera in cameras).most_common(1)[0]
    if count > 1:
        raise PlenorigError(f"{count} cameras are named {name}")


def validate_convergence_distance(cameras: Sequence[Camera], convergence_mm: float) -> None:
    if not convergence_mm > max(1e-4, *(camera.position_mm[2] for camera in cameras)):
        raise PlenorigError(f"the convergence distance {convergence_mm:g} mm is not in front of the cameras")


def _create_viewport(cameras: Sequence[Camera], convergence_mm: float) -> Viewport:
    validate_convergence_distance(cameras, convergence_mm)
    return find_common_viewport(cameras, convergence_mm)[0]


def summarize_scene_quality(quality: SceneQuality) -> str:
    frames = f"{quality.frame_count} frame{'s' * (quality.frame_count > 1)}"
    return (
        f"Solved the array from {quality.feature_count} scene features in {frames}: the rectification error "
        f"went from {quality.error_before_px:.2f} px to {quality.error_after_px:.2f} px."
    )


def describe_rig(rig: Rig) -> list[str]:
    """Return lines that describe the layout, each camera, and the verdict with its reasons."""
    view, quality, unit = rig.viewport, rig.quality, rig.length_unit
    distance = view.convergence_mm
    convergence = "parallel" if math.isinf(distance) else f"converging at {distance:g} {unit}"
    lines = [
        f"{len(rig.cameras)} camera{'s' * (len(rig.cameras) > 1)}: {rig.layout}",
        f"Rectified views: {view.size[0]}×{view.size[1]}, focal length {view.focal_px:.1f} px, {convergence}",
    ]
    width = max(map(len, rig.names))
    for camera in rig.cameras:
        (x, y, z), lens = camera.position_mm.round(2) + 0.0, camera.lens
        line = f"  {camera.name:<{width}}  {lens.size[0]}×{lens.size[1]}  at {x:8.2f} {y:8.2f} {z:6.2f}"
        line += f" {unit}  focal length {lens.mean_focal_px:.1f}"
        if metrics := quality and quality.cameras.get(camera.name):
            line += f" ± {metrics.focal_interval_px:.2f} px"
            line += f"  error {metrics.rms_px:.3f} px in {metrics.frames} frames"
        lines.append(line if metrics else f"{line} px")
    if rig.scene_quality:
        return [*lines, summarize_scene_quality(rig.scene_quality), *rig.scene_quality.notes]
    if quality is None:
        return [*lines, "The rig was imported, so its errors are unknown."]
    corners = sum(metrics.corners for metrics in quality.cameras.values())
    rejected = sum(metrics.rejected for metrics in quality.cameras.values())
    return [
        *lines,
        f"Lens model: {quality.lens_model}. Board: {quality.board}, bowed by {quality.board_bow_mm:.2f} mm",
        f"Error: {quality.rms_px:.3f} px RMS over all {corners} corners ({rejected} rejected), "
        f"{quality.held_out_px:.3f} px held out, {quality.rectified_px:.3f} px after rectification",
        *quality.notes,
        f"The calibration is {quality.verdict}.",
        *quality.problems,
    ]
