"""Synthetic board observations, projected by OpenCV so that they are independent of the solver."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from calibration import Camera, Detection, Lens, Observations
from common.board import BoardSpec

CHESSBOARD = BoardSpec.parse("chessboard:9x6:30mm")
CHARUCO = BoardSpec.parse("charuco:10x8:30mm:22mm:4X4_100")
SIZE = (640, 480)
TRIANGLE = ((-40, -20, 0), (40, -20, 0), (0, 30, 0))


def make_rotation(*degrees):
    return Rotation.from_rotvec(degrees, degrees=True).as_matrix()


def make_cameras(positions=TRIANGLE, seed=0, focal=600.0, distortion=(-0.15, 0.06, 6e-4, -4e-4, 0)):
    random, cameras = np.random.default_rng(seed), []
    for index, position in enumerate(positions):
        focal_px, (cx, cy) = focal * random.uniform(0.98, 1.02), random.normal((319.5, 239.5), 5)
        lens = Lens(
            SIZE,
            (focal_px, focal_px),
            (cx, cy),
            tuple(distortion * random.uniform(0.8, 1.2, len(distortion))),
        )
        cameras.append(
            Camera(f"cam{index}", lens, make_rotation(*random.normal(0, 0.5, 3)), np.array(position, float))
        )
    return cameras


def project_points(camera, points):
    local, lens, zero = (points - camera.position_mm) @ camera.rotation.T, camera.lens, np.zeros(3)
    function = cv2.fisheye.projectPoints if lens.fisheye else cv2.projectPoints
    return function(local[:, None], zero, zero, lens.matrix, lens.terms)[0].reshape(-1, 2)


def make_boards(board=CHESSBOARD, count=12, seed=0, tilt=30.0, distance=560.0, spread=(110, 90), bow_mm=0.0):
    """Return (frames, N, 3) board points, tilted in all directions and distributed over the image."""
    random = np.random.default_rng(seed)
    flat = board.points_mm() - board.points_mm().mean(axis=0)
    points = np.column_stack([flat, bow_mm * (flat[:, 0] / flat[:, 0].max()) ** 2])
    boards = []
    for index in range(count):
        rotation = make_rotation(tilt * np.cos(2.4 * index), tilt * np.sin(2.4 * index), 0)
        rotation = rotation @ make_rotation(0, 0, random.normal(0, 8))
        offset = np.array([index % 3 - 1, index // 3 % 3 - 1]) * spread
        boards.append(points @ rotation.T + np.array([*offset, distance]) * random.uniform(0.95, 1.2))
    return np.array(boards)


def simulate_views(cameras, boards, board=CHESSBOARD, noise_px=0.05, seed=0):
    """Return noisy detections, without the corners that are outside the image."""
    random = np.random.default_rng(seed)
    observations = Observations(board, {camera.name: camera.lens.size for camera in cameras})
    for frame, points in enumerate(boards):
        for camera in cameras:
            pixels = project_points(camera, points) + random.normal(0, noise_px, (len(points), 2))
            ids = np.flatnonzero(((pixels > 0) & (pixels < np.array(camera.lens.size) - 1)).all(axis=1))
            observations.add_detections(
                frame, {camera.name: Detection(ids, pixels[ids]) if len(ids) else None}
            )
    return observations


def edit_detection(observations, name, frame, **changes):
    views = observations.views[name]
    views[frame] = replace(views[frame], **changes)


@dataclass
class RigErrors:
    focal: np.ndarray
    """(C,) relative errors."""
    position_mm: np.ndarray
    """(C, 3), after the rigid motion that best aligns the arrays."""
    rectified_px: float
    """The RMS distance of exact scene points from their epipolar lines in the rectified views."""


def measure_errors(rig, cameras, depths=(450, 900)):
    solved, true = rig.positions_mm, np.array([camera.position_mm for camera in cameras])
    solved, true = solved - solved.mean(axis=0), true - true.mean(axis=0)
    axes = rig.cameras[0].rotation.T @ cameras[0].rotation
    alignment = Rotation.align_vectors(
        np.vstack([solved, 0.01 * axes.T]), np.vstack([true, 0.01 * np.eye(3)])
    )[0]
    random = np.random.default_rng(0)
    points = np.column_stack([random.uniform(-1, 1, (400, 2)) * (0.4, 0.3), np.ones(400)])
    points *= random.uniform(*depths, (400, 1))
    views = [rig.rectify_points(camera.name, project_points(camera, points)) for camera in cameras]
    baselines = (solved[1:, :2] - solved[0, :2]) @ [1, 1j]
    distances = [
        ((view - views[0]) @ [1, 1j] / (b / abs(b))).imag
        for view, b in zip(views[1:], baselines, strict=True)
    ]
    focal = [
        a.lens.mean_focal_px / b.lens.mean_focal_px - 1 for a, b in zip(rig.cameras, cameras, strict=True)
    ]
    return RigErrors(
        np.array(focal), solved - alignment.apply(true), float(np.sqrt(np.mean(np.square(distances))))
    )
