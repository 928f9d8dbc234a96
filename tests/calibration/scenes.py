"""Generated footage from hand-mounted cameras, with its true geometry. It uses no code of `calibration`."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

import drivers
from drivers.virtual.optics import create_rotation_matrix

PAIR = ((0, 0), (1, 0))
RAIL = ((0, 0), (1, 0), (2, 0), (3, 0))
SQUARE = ((0, 0), (1, 0), (0, 1), (1, 1))


def perturb_camera(camera, random, rotation_deg, focal_fraction, offset_mm):
    """Return `camera` with errors of exactly these sizes about and along each axis, in random directions."""
    matrix = camera.matrix.copy()
    matrix[:2, :2] *= 1 + focal_fraction * random.choice([-1, 1])
    return replace(
        camera,
        matrix=matrix,
        rotation=create_rotation_matrix(rotation_deg * random.choice([-1, 1], 3)) @ camera.rotation,
        position_mm=camera.position_mm + np.append(offset_mm * random.uniform(-1, 1, 2), 0),
    )


def create_hand_mounted_array(layout="five", seed=0, size=(640, 480)):
    """Return a virtual array with 3° about each axis, 5% of focal length and up to 8 mm of position error."""
    array, random = drivers.VirtualArray(layout, size=size, seed=seed), np.random.default_rng(seed)
    for name, camera in array.truth.items():
        array.truth[name] = perturb_camera(camera, random, 3.0, 0.05, 8.0)
    return array


def sample_scene_points(cameras, depth_range_mm, count=2000):
    """Return (T, 3) random points that all `cameras` see, and their (T, C, 2) pixels."""
    random, reference = np.random.default_rng(0), cameras[0]
    slopes = random.uniform(-0.6, 0.6, (count, 2)) * reference.size / reference.matrix[0, 0]
    depths = 1 / random.uniform(*np.reciprocal(depth_range_mm[::-1]), (count, 1))
    points = np.column_stack([slopes, np.ones(count)]) * depths
    pixels = np.stack([project_points(camera, points) for camera in cameras], axis=1)
    sizes = np.array([camera.size for camera in cameras])
    visible = ((pixels >= 0) & (pixels <= sizes - 1)).all(axis=(1, 2))
    return points[visible], pixels[visible]


def project_points(camera, points):
    local, zero = (points - camera.position_mm) @ camera.rotation.T, np.zeros(3)
    return cv2.projectPoints(local, zero, zero, camera.matrix, camera.distortion)[0].reshape(-1, 2)


def fit_disparities(rig, pixels):
    """Return each point's rectified position at the origin, its disparity, and the RMS error of all points.

    The error is a camera's distance from the fit. For a pair, it is the row mismatch.
    """
    rectified = np.stack([rig.rectify_points(name, pixels[:, k]) for k, name in enumerate(rig.names)], axis=1)
    design = np.column_stack([np.tile(np.eye(2), (len(rig.names), 1)), -rig.positions_mm[:, :2].ravel()])
    fits, squares = np.linalg.lstsq(design, rectified.reshape(len(pixels), -1).T)[:2]
    return fits[:2].T, fits[2], float(np.sqrt(2 * squares.mean() / (len(design) - 3)))


def score_rig(rig, cameras, depth_range_mm):
    """Return the true rectification error in pixels, and the correlation of disparity with inverse depth."""
    points, pixels = sample_scene_points([cameras[name] for name in rig.names], depth_range_mm)
    _, disparities, error_px = fit_disparities(rig, pixels)
    return error_px, float(np.corrcoef(disparities, 1 / points[:, 2])[0, 1])


@dataclass(frozen=True)
class CardScene:
    """Textured cards of random outline before a wall. Without a floor, only occlusion shows what is near."""

    seed: int = 0
    depth_range_mm: tuple[float, float] = (700.0, 2000.0)
    card_count: int = 7

    def render(self, camera, card_shifts_px=None):
        """Return the 8-bit RGB view of a distortion-free `camera`. The wall is card 0."""
        random, (width, height) = np.random.default_rng(self.seed), camera.size
        side, focal_px = 2 * width, 1.1 * width
        near, far = self.depth_range_mm
        view = np.zeros((height, width, 3), np.float32)
        for index, depth in enumerate(1 / np.linspace(1 / far, 1 / near, self.card_count + 1)):
            layer = _paint_card(random, side, is_wall=index == 0)
            to_rays = np.array([[1, 0, -side / 2], [0, 1, -side / 2], [0, 0, focal_px]]) / focal_px
            to_rays[:2, 2] += 0 if card_shifts_px is None else np.divide(card_shifts_px[index], focal_px)
            to_rays[:, 2] -= camera.position_mm / depth
            homography = camera.matrix @ camera.rotation @ to_rays
            warped = cv2.warpPerspective(layer, homography, camera.size, flags=cv2.INTER_CUBIC)
            view += warped[..., 3:].clip(0, 1) * (warped[..., :3] - view)
        noise = np.random.default_rng(abs(hash(tuple(camera.position_mm)))).normal(0, 1, view.shape)
        return np.clip(view * camera.gains ** (1 / 2.2) + noise, 0, 255).round().astype(np.uint8)


def _paint_card(random, side, is_wall):
    scales = random.uniform(3, 6), random.uniform(8, 20)
    noises = [random.standard_normal((int(side / scale),) * 2, np.float32) for scale in scales]
    texture = sum(cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC) for noise in noises)
    color = texture[..., None] * random.uniform(6, 20) + random.uniform(60, 190, 3).astype(np.float32)
    mask = np.full((side, side), 255 * is_wall, np.uint8)
    angles = np.sort(random.uniform(0, 2 * np.pi, 9))
    outline = np.column_stack([np.cos(angles), np.sin(angles)]) * random.uniform(0.04, 0.1, (9, 1))
    outline += 0.5 + random.uniform(-1, 1, 2) * (0.2, 0.14)
    cv2.fillPoly(mask, [np.round(outline * side).astype(np.int32)], 255, cv2.LINE_AA)
    return np.dstack([color, cv2.GaussianBlur(mask, (0, 0), 0.6) / np.float32(255)]).astype(np.float32)


def create_cameras(positions, seed=0, size=(320, 240), rotation_deg=3.0, focal_fraction=0.05, offset_mm=6.0):
    """Return distortion-free cameras by name, 40 mm apart at (column, row) `positions`."""
    random, centred = np.random.default_rng(seed), np.array(positions) - np.mean(positions, axis=0)
    return {
        f"cam{index}": perturb_camera(
            drivers.Camera.ideal(size, (*40 * position, 0)), random, rotation_deg, focal_fraction, offset_mm
        )
        for index, position in enumerate(centred)
    }


def render_frame(cameras, scene=CardScene()):
    return {name: scene.render(camera) for name, camera in cameras.items()}
