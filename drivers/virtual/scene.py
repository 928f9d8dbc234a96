"""Subjects for the virtual cameras: a flat field, layered textured surfaces and a calibration board."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import cv2
import numpy as np

from common.board import BoardSpec
from drivers.virtual.optics import (
    BLUR_PX,
    NO_MAP,
    Camera,
    Floats,
    Rays,
    Subject,
    Window,
    create_rotation_matrix,
)

TEXELS_PER_SLOPE = 1408.0
"""The focal length of the camera at the world origin in whose image textures are defined."""
COARSE_STEP_PX = 8
"""The stride of the coarse pass that finds a surface's bounding box in the image."""
INK_REFLECTANCE, PAPER_REFLECTANCE, BACKGROUND_REFLECTANCE = 0.04, 0.8, 0.25
TEXELS_PER_PX = 3
BORDER_TEXELS = 16


@dataclass(frozen=True, eq=False)
class Surface:
    texture: Floats
    """(height, width, 4) float32 linear RGBA, with premultiplied alpha."""
    corner: tuple[float, float]
    """The top-left texel's coordinates, relative to the optical axis."""
    plane: Floats
    """(3,): the surface holds the points X with `plane @ X = 1`."""
    inverse_depth_offset: Floats | None = None
    """(height, width) float32: each texel's offset from the plane's inverse depth, in 1/mm."""
    trajectory: Callable[[float], tuple[float, float]] | None = None
    """For a moving surface: maps time in seconds to a shift in texels."""
    is_mirrored: bool = False
    """Whether the texture is mirrored beyond its edges."""


class FlatField(Subject):
    """A uniform grey field, for measuring gain and vignetting."""

    def __init__(self, level: float = 0.6) -> None:
        self.level = level

    def render_static(self, rays: Rays) -> Floats:
        return np.full((*rays.slopes.shape[:2], 3), self.level, np.float32)


class Scene(Subject):
    def __init__(self, surfaces: Sequence[Surface]) -> None:
        """`surfaces` are ordered from back to front."""
        self._surfaces = surfaces
        self._blurred: dict[float, list[Floats]] = {}

    def render_static(self, rays: Rays) -> Floats:
        return self._blend_surfaces(rays, rays.slopes, None)

    def render_moving_parts(self, rays: Rays, time_s: float) -> Iterator[tuple[Window, Floats]]:
        for surface in self._surfaces:
            if surface.trajectory and (
                window := _find_footprint(surface, _compute_homography(surface, rays, time_s), rays.slopes)
            ):
                yield window, self._blend_surfaces(rays, rays.slopes[window], time_s)

    def _get_blurred_textures(self, focal_px: float) -> list[Floats]:
        """Return the textures blurred for `focal_px`. Focal lengths within 10% share a cache entry."""
        cache_key = next((key for key in self._blurred if abs(key / focal_px - 1) < 0.1), None)
        if cache_key is None:
            # Quantizing the key makes the result independent of the order of requests.
            cache_key = TEXELS_PER_SLOPE * 2 ** (round(4 * np.log2(focal_px / TEXELS_PER_SLOPE)) / 4)
            sigma = BLUR_PX * TEXELS_PER_SLOPE / cache_key
            self._blurred[cache_key] = [cv2.GaussianBlur(s.texture, (0, 0), sigma) for s in self._surfaces]
        return self._blurred[cache_key]

    def _blend_surfaces(self, rays: Rays, slopes: Floats, time_s: float | None) -> Floats:
        """Alpha-composite the surfaces. If `time_s` is None, moving surfaces are omitted."""
        image = np.zeros((*slopes.shape[:2], 4), np.float32)
        for surface, texture in zip(self._surfaces, self._get_blurred_textures(rays.focal_px), strict=True):
            if surface.trajectory and time_s is None:
                continue
            homography = _compute_homography(surface, rays, time_s or 0.0)
            if window := _find_footprint(surface, homography, slopes):
                texels = cv2.perspectiveTransform(slopes[window], homography)
                if (offset := surface.inverse_depth_offset) is not None:
                    texels = _intersect_curved_surface(texels, offset, rays.camera.position_mm)
                border = cv2.BORDER_REFLECT if surface.is_mirrored else cv2.BORDER_CONSTANT
                layer = cv2.remap(texture, texels, NO_MAP, cv2.INTER_LINEAR, borderMode=border)
                background = image[window]
                cv2.multiply(background, cv2.merge([1 - layer[..., 3]] * 4), dst=background)
                cv2.add(background, layer, dst=background)
        return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB))


def _compute_homography(surface: Surface, rays: Rays, time_s: float) -> Floats:
    """Return the (3, 3) homography from ray slopes to texels on the surface's plane."""
    left, top = np.add(surface.corner, surface.trajectory(time_s) if surface.trajectory else 0)
    view = np.array([[TEXELS_PER_SLOPE, 0, -left], [0, TEXELS_PER_SLOPE, -top], [0, 0, 1]])
    return np.asarray(view @ rays.compute_plane_projection(surface.plane)[:3])


def _find_footprint(surface: Surface, homography: Floats, slopes: Floats) -> Window | None:
    if surface.is_mirrored:
        return np.s_[:, :]
    coarse_slopes = np.ascontiguousarray(slopes[::COARSE_STEP_PX, ::COARSE_STEP_PX])
    texels = cv2.perspectiveTransform(coarse_slopes, homography)
    height, width = surface.texture.shape[:2]
    margin = 2 * float(np.abs(texels[0, 0] - texels[:2, :2]).max()) + 16
    inside = cv2.inRange(texels, np.array([-margin, -margin]), np.array([width + margin, height + margin]))
    left, top, columns, rows = (COARSE_STEP_PX * length for length in cv2.boundingRect(inside))
    return np.s_[top : top + rows, left : left + columns] if rows else None


def _intersect_curved_surface(on_plane: Floats, depth_offset: Floats, position_mm: Floats) -> Floats:
    """Move each ray's hit from the plane to the curved surface. Low curvature needs only 3 iterations."""
    parallax = (TEXELS_PER_SLOPE * position_mm[:2]).astype(np.float32)
    texels = on_plane
    for _ in range(3):
        offset = cv2.remap(depth_offset, texels, NO_MAP, cv2.INTER_LINEAR)
        texels = on_plane + cv2.merge([offset * parallax[0], offset * parallax[1]])
    return texels


@dataclass(frozen=True, eq=False)
class BoardPose:
    rotation: Floats
    """(3, 3), board to world. The identity faces the cameras, upright."""
    centre_mm: Floats

    def transform_to_world(self, board: BoardSpec, points_mm: Floats) -> Floats:
        """Map (N, 2) board points, measured from the top-left corner, to (N, 3) world points."""
        return np.asarray((points_mm - np.divide(board.size_mm, 2)) @ self.rotation[:, :2].T + self.centre_mm)


@lru_cache(maxsize=4)
def _draw_reflectance(board: BoardSpec, texels_per_mm: float) -> Floats:
    """Return the board's reflectance, padded with the background's."""
    scale = np.float32((PAPER_REFLECTANCE - INK_REFLECTANCE) / 255)
    reflectance = np.float32(INK_REFLECTANCE) + scale * board.draw(texels_per_mm)
    return np.pad(reflectance, BORDER_TEXELS, constant_values=BACKGROUND_REFLECTANCE)


class Board(Subject):
    """A printed board. A symmetric blur in linear light precedes sampling, so corners are not shifted."""

    def __init__(self, board: BoardSpec, pose: BoardPose) -> None:
        self.board, self.pose = board, pose
        self._blurred: dict[float, tuple[Floats, float]] = {}

    def _get_blurred_texture(self, focal_px: float) -> tuple[Floats, float]:
        """Return (texture, texels per mm). Focal lengths within 5% share a cache entry."""
        cache_key = next((key for key in self._blurred if abs(key / focal_px - 1) < 0.05), focal_px)
        if cache_key not in self._blurred:
            centre, axes = self.pose.centre_mm, self.pose.rotation[:, :2]
            px_per_mm = cache_key / centre[2] * (axes[:2] - np.outer(centre[:2] / centre[2], axes[2]))
            # An even integer number of texels per square gives every corner the same sampling phase.
            pitch = self.board.pitch_mm
            texels_per_mm = 4 * ceil(TEXELS_PER_PX * cache_key / centre[2] * pitch / 4) / pitch
            sigma_x, sigma_y = BLUR_PX * texels_per_mm * np.linalg.norm(np.linalg.inv(px_per_mm), axis=1)
            reflectance = _draw_reflectance(self.board, texels_per_mm)
            blurred = cv2.GaussianBlur(reflectance, (0, 0), sigma_x, sigmaY=sigma_y)
            self._blurred[cache_key] = blurred, texels_per_mm
        return self._blurred[cache_key]

    def render_static(self, rays: Rays) -> Floats:
        texture, texels_per_mm = self._get_blurred_texture(rays.focal_px)
        rotation, centre = self.pose.rotation, self.pose.centre_mm
        normal = rotation[:, 2]
        axes = rotation[:, :2].T * texels_per_mm
        origin = np.divide(self.board.size_mm, 2) * texels_per_mm + BORDER_TEXELS - 0.5 - axes @ centre
        to_texels = np.vstack([np.column_stack([axes, origin]), [0, 0, 0, 1]])
        homography = to_texels @ rays.compute_plane_projection(normal / (normal @ centre))
        texels = cv2.perspectiveTransform(rays.slopes, homography)
        grey = cv2.remap(texture, texels, NO_MAP, cv2.INTER_LINEAR, borderValue=BACKGROUND_REFLECTANCE)
        return np.asarray(cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB))


def sample_board_poses(board: BoardSpec, cameras: Sequence[Camera], count: int, seed: int) -> list[BoardPose]:
    """Generate steeply tilted poses that reach every image edge and are fully visible to all `cameras`."""
    rng = np.random.default_rng(seed)
    width, height = board.size_mm
    outline = np.array([[0, 0], [width, 0], [0, height], [width, height]])
    half_fov_slopes = np.divide(cameras[0].size, 2 * cameras[0].matrix[0, 0])

    def is_fully_visible(pose: BoardPose) -> bool:
        corners = pose.transform_to_world(board, outline)
        for camera in cameras:
            projected = (corners - camera.position_mm) @ (camera.matrix @ camera.rotation).T
            pixels = projected[:, :2] / projected[:, 2:]
            if (pixels < 0).any() or (pixels > np.subtract(camera.size, 1)).any():
                return False
        return True

    directions = [(0, 0), (-1, -1), (1, 1), (1, -1), (-1, 1), (0, -1), (0, 1), (-1, 0), (1, 0)]
    poses = []
    for index in range(count):
        heading, tilt = index * 2.4 + rng.uniform(-0.2, 0.2), rng.uniform(26, 40)  # The golden angle.
        rotation = create_rotation_matrix([tilt * np.cos(heading), tilt * np.sin(heading), 0])
        rotation = rotation @ create_rotation_matrix([0, 0, rng.uniform(-10, 10)])
        distance = max(width / half_fov_slopes[0], height / half_fov_slopes[1]) / 2
        while not is_fully_visible(BoardPose(rotation, np.array([0, 0, distance]))):
            distance *= 1.03
        centre = np.array([0, 0, distance * (1.02, 1.3, 1.15, 1.4)[index % 4]])
        for axis, sign in enumerate(directions[index % len(directions)]):
            step = np.eye(3)[axis] * sign * 0.01 * distance
            while sign and is_fully_visible(BoardPose(rotation, centre + step)):
                centre = centre + step
        poses.append(BoardPose(rotation, centre))
    return poses
