"""The parameters of the bundle adjustment, and its residuals and Jacobian."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibration.camera import FISHEYE_TERMS, PINHOLE_TERMS, Lens, distort_rays
from calibration.geometry import Floats, Indices, Size, make_rotation_matrix
from common.board import BoardSpec

FOCAL, ASPECT, PRINCIPAL, TERMS = 0, 1, slice(2, 4), 4
"""Indices into a lens parameter vector: log fx, log(fy / fx), the principal point, the distortion terms."""
LENS_PARAMETER_COUNT = TERMS + len(PINHOLE_TERMS)
FLEX_MODE_COUNT = 3
"""The number of leading deformation modes (the bow) that may also vary per frame."""


@dataclass(frozen=True)
class LensModel:
    """The lens parameters to estimate. The others are fixed at 0."""

    terms: tuple[str, ...]
    fisheye: bool = False
    square_pixels: bool = True

    def __str__(self) -> str:
        family = "fisheye" if self.fisheye else "pinhole"
        return f"{family} {' '.join(self.terms)}" + ("" if self.square_pixels else ", fx ≠ fy")

    @cached_property
    def free_indices(self) -> Indices:
        family = FISHEYE_TERMS if self.fisheye else PINHOLE_TERMS
        basic = [FOCAL, 2, 3] if self.square_pixels else [FOCAL, ASPECT, 2, 3]
        return np.array(basic + [TERMS + family.index(term) for term in self.terms])

    def compute_prior_sigmas(self, size: Size, focal_px: float) -> Floats:
        """Return the (LENS_PARAMETER_COUNT,) prior standard deviations around an ideal lens.

        Radial terms are bounded by their effect at the image corner. The data dominate the prior where the
        board was observed; elsewhere the prior limits the distortion.
        """
        r2 = min((size[0] ** 2 + size[1] ** 2) / (2 * focal_px) ** 2, 1.0)
        k1, k2, k3, k4 = np.array([0.5, 0.1, 0.03, 0.01]) / r2 ** np.arange(1, 5)
        tilt = 0.003
        pinhole_terms = [k1, k2, tilt, tilt, k3, k1, k2, k3, *[tilt] * 4]
        terms = [k1, k2, k3, k4, *[1] * 8] if self.fisheye else pinhole_terms
        return np.array([1.0, 0.1, 0.05 * max(size), 0.05 * max(size), *terms])


RADIAL = LensModel(("k1", "k2"))
STANDARD = LensModel(("k1", "k2", "p1", "p2", "k3"))
FISHEYE = LensModel(FISHEYE_TERMS, fisheye=True)
LENS_MODELS = {
    "k1": LensModel(("k1",)),
    "radial": RADIAL,
    "tangential": LensModel(("k1", "k2", "p1", "p2")),
    "standard": STANDARD,
    "rational": LensModel(PINHOLE_TERMS[:8]),
    "prism": LensModel((*STANDARD.terms, "s1", "s3")),
    "fisheye": FISHEYE,
}


@dataclass(frozen=True, eq=False)
class BoardShape:
    """The board's points relative to its centre, and the smooth deformation modes of a printed board."""

    flat: Floats
    """(N, 3) in mm."""
    modes: Floats
    """(modes, N, 3), each scaled to its expected amplitude for a mounted print."""

    @classmethod
    def from_spec(cls, board: BoardSpec) -> "BoardShape":
        points = board.points_mm() - board.points_mm().mean(axis=0)
        (x, y), radius = (points / points.max(axis=0)).T, float(np.linalg.norm(points[0]))
        xx, yy, zero = x * x - np.mean(x * x), y * y - np.mean(y * y), 0 * x
        bow = [(zero, zero, 4e-3 * height) for height in (xx, yy, x * y)]
        cubic = (x * (x * x - 0.6), y * (y * y - 0.6), xx * y, yy * x)
        ripple = [(zero, zero, 1e-3 * height) for height in cubic]
        dx, dy = 1e-3 * points.T / radius
        print_errors = [(dx, -dy, zero), (dy, dx, zero)]  # Anisotropic scale, and shear.
        modes = radius * np.array(bow + ripple + print_errors).transpose(0, 2, 1)
        return cls(np.pad(points, ((0, 0), (0, 1))), modes)

    @property
    def radius_mm(self) -> float:
        return float(np.linalg.norm(self.flat[0]))

    def remove_modes(self) -> "BoardShape":
        return replace(self, modes=self.modes[:0])


@dataclass(frozen=True, eq=False)
class CameraObservations:
    """One camera's V views of the board, each padded to N corners."""

    size: Size
    frames: Indices
    """(V,): indices into the state's frames."""
    ids: Indices
    """(V, N)."""
    pixels: Floats
    """(V, 2, N)."""
    present: Floats
    """(V, N), boolean: false for padding."""

    def select_views(self, views: Floats) -> "CameraObservations":
        arrays = self.frames, self.ids, self.pixels, self.present
        return CameraObservations(self.size, *(array[views] for array in arrays))

    def flip_horizontally(self) -> "CameraObservations":
        """Return the observations for horizontally mirrored images."""
        return replace(self, pixels=self.pixels * [[-1], [1]] + [[self.size[0] - 1], [0]])


@dataclass(frozen=True, eq=False)
class State:
    """An estimate of C cameras and F board poses, in an arbitrary reference frame."""

    model: LensModel
    lenses: Floats
    """(C, LENS_PARAMETER_COUNT)."""
    rotations: Floats
    positions: Floats
    """(C, 3, 3) and (C, 3), as in `Camera`."""
    board_rotations: Floats
    board_positions: Floats
    """(F, 3, 3) and (F, 3): the transforms from the board to the reference frame."""
    board: BoardShape
    shape: Floats
    """(modes,): the amplitude of each deformation mode."""
    flex: Floats
    """(F, 0 or FLEX_MODE_COUNT): each frame's addition to `shape`."""

    @property
    def camera_stride(self) -> int:
        """The number of parameters per camera: free lens parameters, rotation and translation."""
        return len(self.model.free_indices) + 6

    def get_lens(self, camera: int, size: Size) -> Lens:
        params = self.lenses[camera]
        fx, fy = np.exp(np.cumsum(params[:2])).tolist()
        cx, cy = params[PRINCIPAL].tolist()
        last_term = self.model.free_indices.max() - TERMS
        count = 4 if self.model.fisheye else next(n for n in (5, 8, 12) if n > last_term)
        return Lens(size, (fx, fy), (cx, cy), tuple(params[TERMS:][:count].tolist()), self.model.fisheye)

    def convert_model(self, model: LensModel) -> "State":
        """Return the closest estimate in the lens model `model`."""
        lenses = self.lenses.copy()
        if model.fisheye != self.model.fisheye:
            lenses[:, TERMS] += 1 / 3 if model.fisheye else -1 / 3  # tan θ = θ + θ³/3 + ...
            lenses[:, TERMS + 1 :] = 0
        lenses[:, np.setdiff1d(np.arange(LENS_PARAMETER_COUNT), model.free_indices)] = 0
        return replace(self, model=model, lenses=lenses)

    def apply_step(self, shared: Floats, per_frame: Floats) -> "State":
        """Apply a flat step for the cameras and board shape, and an (F, 6 + flex) step for the frames."""
        count = len(self.lenses) * self.camera_stride
        cameras, lenses = shared[:count].reshape(len(self.lenses), -1), self.lenses.copy()
        lenses[:, self.model.free_indices] += cameras[:, :-6]
        return replace(
            self,
            lenses=lenses,
            rotations=make_rotation_matrix(cameras[:, -6:-3]) @ self.rotations,
            positions=self.positions + cameras[:, -3:],
            board_rotations=make_rotation_matrix(per_frame[:, :3]) @ self.board_rotations,
            board_positions=self.board_positions + per_frame[:, 3:6],
            shape=self.shape + shared[count:],
            flex=self.flex + per_frame[:, 6:],
        )

    @cached_property
    def board_points(self) -> Floats:
        """(F, N, 3): each frame's deformed board, relative to its centre."""
        points = self.board.flat + np.tensordot(self.shape, self.board.modes, 1)
        return np.asarray(points + np.tensordot(self.flex, self.board.modes[: self.flex.shape[1]], 1))


def _transform_corners(
    state: State, camera: int, observed: CameraObservations
) -> tuple[Floats, Floats, Floats]:
    """Return (V, 3, 3) board-to-camera rotations, and (V, 3, N) corners relative to board and camera."""
    rotation = state.rotations[camera]
    rotations = rotation @ state.board_rotations[observed.frames]
    arms = rotations @ state.board_points[observed.frames[:, None], observed.ids].mT
    centres = (state.board_positions[observed.frames] - state.positions[camera]) @ rotation.T
    return rotations, arms, arms + centres[..., None]


def _distort_to_pixels(state: State, camera: int, x: Floats, y: Floats) -> Floats:
    """Return (V, 2, N) distorted pixels, relative to the principal point."""
    params = state.lenses[camera]
    distorted = np.stack(distort_rays(x, y, params[TERMS:], state.model.fisheye), axis=1)
    return np.asarray(distorted * np.exp(np.cumsum(params[:2]))[:, None])


def compute_residuals(state: State, camera: int, observed: CameraObservations) -> Floats:
    """Return (V, 2, N) predicted minus detected pixels; 0 for padding."""
    x, y, z = _transform_corners(state, camera, observed)[2].transpose(1, 0, 2)
    z = np.maximum(z, 1e-3)
    predicted = _distort_to_pixels(state, camera, x / z, y / z) + state.lenses[camera, PRINCIPAL, None]
    return np.asarray((predicted - observed.pixels) * observed.present[:, None])


def _differentiate_terms(
    model: LensModel, terms: Floats, x: Floats, y: Floats
) -> list[tuple[Floats, Floats]]:
    """Return the derivative of the distortion with respect to each free term."""
    r2 = x * x + y * y
    if model.fisheye:
        radius = np.sqrt(r2 + 1e-18)
        angle = np.arctan(radius)
        scales = [angle ** (2 * int(name[1]) + 1) / radius for name in model.terms]
        return [(x * scale, y * scale) for scale in scales]
    k1, k2, _, _, k3, k4, k5, k6 = terms[:8]
    inverse = 1 / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    derivatives = []
    for name in model.terms:
        order = int(name[1])
        if name[0] == "k":
            scale = inverse * r2 ** ((order - 1) % 3 + 1)
            if order > 3:
                scale *= -inverse * (1 + r2 * (k1 + r2 * (k2 + r2 * k3)))
            derivatives.append((x * scale, y * scale))
        elif name[0] == "p":
            derivatives.append((2 * x * y, r2 + 2 * y * y) if order == 1 else (r2 + 2 * x * x, 2 * x * y))
        else:
            prism = r2 ** (2 - order % 2)
            derivatives.append((prism, 0 * x) if order < 3 else (0 * x, prism))
    return derivatives


def _compute_cross(arms: Floats, d: Floats) -> Floats:
    """Return (V, 3, 2, N) rotation derivatives: `arms` × translation derivatives. Faster than `np.cross`."""
    pairs = (1, 2), (2, 0), (0, 1)
    return np.stack([arms[:, i, None] * d[:, j] - arms[:, j, None] * d[:, i] for i, j in pairs], 1)


def compute_jacobian(state: State, camera: int, observed: CameraObservations) -> Floats:
    """Return (V, K, 2, N) residual derivatives for the camera, the board's shape and the board's pose."""
    params, rotation, modes = state.lenses[camera], state.rotations[camera], state.board.modes
    rotations, arms, points = _transform_corners(state, camera, observed)
    z = np.maximum(points[:, 2], 1e-3)
    x, y = points[:, 0] / z, points[:, 1] / z
    distorted, step = _distort_to_pixels(state, camera, x, y), 1e-7
    by_x = (_distort_to_pixels(state, camera, x + step, y) - distorted) / (step * z[:, None])
    by_y = (_distort_to_pixels(state, camera, x, y + step) - distorted) / (step * z[:, None])
    by_point = np.stack([by_x, by_y, -by_x * x[:, None] - by_y * y[:, None]], axis=1)

    def rotate_axes(matrix: Floats, derivatives: Floats) -> Floats:
        return np.asarray(matrix.mT @ derivatives.reshape(len(derivatives), 3, -1)).reshape(derivatives.shape)

    pose_start = state.camera_stride - 6
    rows = np.zeros((len(z), state.camera_stride + len(modes) + 6, 2, z.shape[1]))
    first_term = pose_start - len(state.model.terms)
    rows[:, FOCAL] = distorted
    if not state.model.square_pixels:
        rows[:, ASPECT, 1] = distorted[:, 1]
    rows[:, first_term - 2, 0] = rows[:, first_term - 1, 1] = 1
    fx, fy = np.exp(np.cumsum(params[:2]))
    for row, (dx, dy) in enumerate(_differentiate_terms(state.model, params[TERMS:], x, y), first_term):
        rows[:, row, 0], rows[:, row, 1] = fx * dx, fy * dy
    rows[:, pose_start : pose_start + 3] = _compute_cross(points, by_point)
    rows[:, -3:] = rotate_axes(rotation, by_point)
    rows[:, pose_start + 3 : pose_start + 6] = -rows[:, -3:]
    rows[:, -6:-3] = rotate_axes(rotation, _compute_cross(arms, by_point))
    by_board_point = rotate_axes(rotations, by_point)
    for row, mode in enumerate(modes, state.camera_stride):
        for axis in np.flatnonzero(mode.any(axis=0)):
            rows[:, row] += by_board_point[:, axis] * mode[:, axis][observed.ids][:, None]
    return rows
