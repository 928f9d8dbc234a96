"""The parameters of a scene calibration, their priors, and the projection that they define.

Angles and points are multiplied by the shared focal length, and distortion is relative to the image corner.
Nearly parallel cameras determine that focal length weakly, and in these units nothing else moves with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibration.camera import PINHOLE_TERMS, Camera, Lens, distort_rays
from calibration.geometry import Floats, make_homogeneous, make_rotation_matrix

TILT, ROLL, FOCAL, POSITION, PRINCIPAL, K1 = slice(0, 2), 2, 3, slice(4, 7), slice(7, 9), 9
"""Columns of `SceneModel.cameras`. `FOCAL` is a logarithm; `FOCAL` and `K1` add to the shared values."""
CAMERA_PARAMETER_COUNT = 10
SHARED_FOCAL, SHARED_RADIAL = 0, slice(1, 3)
DISPARITY = 2
"""The last column of `SceneModel.points`."""

CAMERA_SIGMAS = np.array([0.06, 0.06, 0.5, 0.1, 0.5, 0.5, 0.03, 0.015, 0.015, 0.01])
SHARED_SIGMAS = np.array([0.35, 0.1, 0.03])
"""Standard deviations of the priors. They select the least distorting of the rigs that fit equally well."""
FIXED_SIGMA = 1e-6


@dataclass(frozen=True, eq=False)
class SceneModel:
    """C cameras near the plane z = 0, and T points. The unit of image lengths is the longer side."""

    sizes: Floats
    """(C, 2): width and height in pixels."""
    cameras: Floats
    """(C, CAMERA_PARAMETER_COUNT)."""
    shared: Floats
    """(3,): the logarithm of the focal length, and two radial distortion terms."""
    points: Floats
    """(T, 3): x and y in an ideal view at the origin, and disparity per unit of camera position."""

    @property
    def positions(self) -> Floats:
        return self.cameras[:, POSITION]

    @property
    def focal_length(self) -> float:
        return float(np.exp(self.shared[SHARED_FOCAL]))

    @property
    def parameters(self) -> Floats:
        """All camera parameters, then the shared ones."""
        return np.append(self.cameras, self.shared)

    def apply_step(self, parameter_step: Floats, point_step: Floats | float = 0.0) -> "SceneModel":
        camera_step, shared_step = np.split(parameter_step, [self.cameras.size])
        cameras = self.cameras + camera_step.reshape(self.cameras.shape)
        return SceneModel(self.sizes, cameras, self.shared + shared_step, self.points + point_step)

    def reverse_depth(self) -> "SceneModel":
        """Return the model with positions and disparities negated, which projects identically."""
        cameras = self.cameras.copy()
        cameras[:, POSITION] *= -1
        return replace(self, cameras=cameras, points=self.points * [1, 1, -1])

    def compute_rotations(self) -> Floats:
        tilts = np.pad(self.cameras[:, TILT] / self.focal_length, ((0, 0), (0, 1)))
        return np.asarray(
            make_rotation_matrix(np.outer(self.cameras[:, ROLL], [0, 0, 1])) @ make_rotation_matrix(tilts)
        )

    def _compute_intrinsics(self) -> tuple[Floats, Floats, Floats]:
        """Return (C,) focal lengths, (C, 2) principal points and (terms, C) distortion, as in `Lens`."""
        sides = self.sizes.max(axis=1)
        focal_px = sides * self.focal_length * np.exp(self.cameras[:, FOCAL])
        principal_px = (self.sizes - 1) / 2 + sides[:, None] * self.cameras[:, PRINCIPAL]
        corner_radius_squared = np.sum(self.sizes**2, axis=1) / (2 * focal_px) ** 2
        terms, (k1, k2) = np.zeros((len(PINHOLE_TERMS), len(sides))), self.shared[SHARED_RADIAL]
        terms[:2] = (k1 + self.cameras[:, K1]) / corner_radius_squared, k2 / corner_radius_squared**2
        return focal_px, principal_px, terms

    def project(self) -> Floats:
        """Return (C, 2, T) source pixels."""
        rotations = self.compute_rotations()
        matrices = np.concatenate(
            [rotations[..., :2], -rotations @ self.positions[..., None], rotations[..., 2:]], axis=-1
        )
        rays = matrices @ make_homogeneous(self.points / self.focal_length).T
        depth = np.maximum(rays[:, 2], 0.05)
        focal_px, principal_px, terms = self._compute_intrinsics()
        distorted = distort_rays(rays[:, 0] / depth, rays[:, 1] / depth, terms[..., None], fisheye=False)
        return np.asarray(np.stack(distorted, axis=1) * focal_px[:, None, None] + principal_px[..., None])

    def build_cameras(self, names: Sequence[str], position_scale: float = 1.0) -> list[Camera]:
        focal_px, principal_px, terms = self._compute_intrinsics()
        cameras = []
        for index, (name, rotation) in enumerate(zip(names, self.compute_rotations(), strict=True)):
            (width, height), (cx, cy) = self.sizes[index].tolist(), principal_px[index].tolist()
            focal, distortion = float(focal_px[index]), tuple(np.trim_zeros(terms[:, index], "b").tolist())
            lens = Lens((width, height), (focal, focal), (cx, cy), distortion)
            cameras.append(Camera(name, lens, rotation, self.positions[index] * position_scale))
        return cameras


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent Gaussians on `SceneModel.parameters`, and on the points' disparities."""

    means: Floats
    sigmas: Floats
    disparity_means: Floats | float = 0.0
    disparity_sigma: float = 100.0

    @classmethod
    def from_model(cls, model: SceneModel, focal_length: float | None, *, fit_distortion: bool) -> "Prior":
        """Return the prior of an ideal array."""
        sigmas, shared_sigmas = np.tile(CAMERA_SIGMAS, (len(model.cameras), 1)), SHARED_SIGMAS.copy()
        if focal_length:
            shared_sigmas[SHARED_FOCAL] = 0.02
        if not fit_distortion:
            sigmas[:, K1] = shared_sigmas[SHARED_RADIAL] = FIXED_SIGMA
        means = np.append(np.zeros_like(model.cameras), [np.log(focal_length or 1.0), 0, 0])
        return cls(means, np.append(sigmas, shared_sigmas)).reset_gauge(model)

    def reset_gauge(self, model: SceneModel) -> "Prior":
        """Centre roll and in-plane position on `model`. This fixes the gauge without biasing the fit."""
        cameras = np.zeros_like(model.cameras)
        cameras[:, ROLL], cameras[:, POSITION][:, :2] = model.cameras[:, ROLL], model.positions[:, :2]
        return replace(self, means=np.append(cameras, self.means[cameras.size :]))

    def compute_cost(self, model: SceneModel) -> float:
        disparity_offsets = (model.points[:, DISPARITY] - self.disparity_means) / self.disparity_sigma
        return float(
            np.sum(((model.parameters - self.means) / self.sigmas) ** 2) + np.sum(disparity_offsets**2)
        )
