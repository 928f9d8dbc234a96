"""A model of a scene's tracks: which of them it explains, and the rig that it defines."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree

from calibration.geometry import Floats, Mask
from calibration.layout import compute_array_frame
from calibration.rig import Rig, find_common_viewport
from calibration.scene.adjustment import Problem
from calibration.scene.model import DISPARITY, SceneModel
from calibration.scene.observations import SceneObservations
from calibration.solver.bundle_adjustment import REJECT_SIGMAS

MIN_OUTLIER_PX, MAX_INLIER_PX = 0.6, 1.2
MIN_PARALLAX_PX = 0.5
NEIGHBOUR_COUNT, MIN_SUPPORT_COUNT = 12, 3


def _fit_surface_residuals(points: Floats) -> Floats:
    """Return the disparities minus the quadratic surface that fits most of them."""
    x, y, disparity = points.T
    design = np.column_stack([x**0, x, y, x * x, x * y, y * y])
    residuals = disparity - np.median(disparity)
    for _ in range(15):
        weights = 1 / (1 + (residuals / (2 * np.median(np.abs(residuals)) + 1e-12)) ** 2)
        residuals = disparity - design @ np.linalg.lstsq(design * weights[:, None], disparity * weights)[0]
    return np.asarray(residuals)


@dataclass(frozen=True, eq=False)
class SceneFit:
    observations: SceneObservations
    problem: Problem
    model: SceneModel
    inlier_fraction: float = 1.0
    """Of the matches, once the outliers have been removed from `observations`."""
    moving_fraction: float = 0.0
    """Of the tracks, likewise."""
    rejected_frames: tuple[int, ...] = ()

    @cached_property
    def inliers(self) -> Mask:
        """(C, T)."""
        threshold_px = np.clip(REJECT_SIGMAS * self.problem.sigma_px, MIN_OUTLIER_PX, MAX_INLIER_PX)
        return np.asarray(self.problem.visible & (self.problem.compute_errors(self.model) < threshold_px))

    @property
    def has_outliers(self) -> Mask:
        """(T,)."""
        return np.asarray((self.problem.visible & ~self.inliers).any(axis=0))

    @property
    def _side_px(self) -> float:
        return float(np.median(self.observations.sizes.max(axis=1) / self.observations.reductions))

    @property
    def disparity_scale_px(self) -> float:
        """The tracked pixels of parallax, over the whole array, of one unit of disparity."""
        return self._side_px * float(np.linalg.norm(np.ptp(self.model.positions, axis=0)))

    @cached_property
    def _neighbours(self) -> tuple[Floats, Floats]:
        """The (T, NEIGHBOUR_COUNT) distances and indices of the nearest tracks in the same frame."""
        coordinates = np.column_stack([self.model.points[:, :2], self.observations.frame_indices])
        distances, indices = KDTree(coordinates).query(coordinates, 1 + NEIGHBOUR_COUNT)
        return np.minimum(distances[:, 1:], 0.1), indices[:, 1:]

    @cached_property
    def _is_supported(self) -> Mask:
        """Whether a point has neighbours at a similar depth. A false match along a baseline has none."""
        disparity_px, (distances, nearest) = (
            self.model.points[:, DISPARITY] * self.disparity_scale_px,
            self._neighbours,
        )
        similar = np.abs(disparity_px[nearest] - disparity_px[:, None]) < 0.3 + 100 * distances
        supported = similar.sum(axis=1) >= MIN_SUPPORT_COUNT
        return np.asarray(supported | (supported.mean() < 0.25))

    @property
    def supported_points(self) -> Floats:
        return np.asarray(self.model.points[self._is_supported])

    @property
    def disparity_range(self) -> Floats:
        return np.asarray(np.quantile(self.supported_points[:, DISPARITY], [0.01, 0.99]))

    def find_off_surface_tracks(self) -> Mask:
        """Return the inlier tracks with parallax against the dominant surface, which fix the positions."""
        positions = np.where(self.problem.visible[..., None], self.model.positions[:, None], np.nan)
        baselines = np.linalg.norm(np.nanmax(positions, axis=0) - np.nanmin(positions, axis=0), axis=-1)
        parallax_px = np.abs(_fit_surface_residuals(self.model.points)) * baselines * self._side_px
        has_parallax = parallax_px > max(MIN_PARALLAX_PX, 6 * self.problem.sigma_px)
        return np.asarray(has_parallax & self._is_supported & ~self.has_outliers)

    def find_moving_tracks(self) -> Mask:
        """Return the outlier tracks whose neighbours have the same residuals, unlike random mismatches."""
        residuals, nearest = self.problem.compute_residuals(self.model), self._neighbours[1]
        residuals = residuals.reshape(-1, residuals.shape[-1]).T
        differences = np.linalg.norm(residuals[nearest] - residuals[:, None], axis=-1)
        similar = differences < 0.25 * np.linalg.norm(residuals, axis=1, keepdims=True)
        return np.asarray(self.has_outliers & (similar.sum(axis=1) >= MIN_SUPPORT_COUNT))

    def build_rig(self, baseline_mm: float | None) -> tuple[Rig, Floats]:
        """Return the rig, converged at the median depth, and its disparities in pixels per unit length."""
        model = self.model
        distances = np.linalg.norm(model.positions - model.positions[:, None], axis=-1)
        scale = (baseline_mm or 1.0) * (len(distances) - 1) / minimum_spanning_tree(distances).sum()
        cameras = model.build_cameras(self.observations.names, scale)
        # The adjustment chose the plane, so only the roll and the origin are left to choose.
        coplanar = [replace(camera, position_mm=camera.position_mm * [1, 1, 0]) for camera in cameras]
        axes, origin = compute_array_frame(coplanar)
        cameras = [camera.transform_to_frame(axes, origin) for camera in cameras]
        depth_scale = scale * model.focal_length
        median_disparity = max(float(np.median(self.supported_points[:, DISPARITY])), 1e-6)
        distance = float(f"{depth_scale / median_disparity:.4g}")
        viewport = find_common_viewport(cameras, distance)[0]
        rig = Rig(tuple(cameras), viewport, has_metric_scale=baseline_mm is not None)
        return rig, viewport.focal_px * (self.disparity_range / depth_scale - 1 / distance)
