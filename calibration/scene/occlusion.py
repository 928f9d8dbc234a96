"""Which side of a depth edge is near: an occluding contour moves with the surface that it bounds."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from calibration.geometry import Floats
from calibration.rectification import Rectifier
from calibration.rig import Rig
from common.images import Image

WORKING_SIDE_PX = 400
MAX_LEVEL_COUNT = 64
NEIGHBOUR_COUNT = 3
WINDOW = (5, 5)
EDGE_WIDTH_PX = 11
MIN_STEP_PX = 1.5
MAX_GRADIENT = 0.3
BLOCK_PX = 16
"""Evidence is pooled in blocks of this size, which count as independent."""


def _match_views(views: Sequence[Floats], steps: Floats, disparities: Floats) -> tuple[Floats, Floats]:
    """Return the disparity of `views[0]` against the others, at `steps`, and a confidence from 0 to 1."""
    height, width, channel_count = views[0].shape
    costs = np.zeros((len(disparities), height, width), np.float32)
    for cost, disparity in zip(costs, disparities, strict=True):
        for view, step in zip(views[1:], steps, strict=True):
            shift = np.column_stack([np.eye(2), disparity * step])
            shifted = cv2.warpAffine(view, shift, (width, height), borderMode=cv2.BORDER_REPLICATE)
            cost += cv2.transform(cv2.absdiff(views[0], shifted), np.ones((1, channel_count)) / len(steps))
        cost[:] = cv2.blur(cv2.blur(cost, (3, 3)), WINDOW)
    min_costs = costs.min(axis=0)
    confidence = np.clip((costs.mean(axis=0) - min_costs) / (min_costs + 0.02) - 0.5, 0, 1)
    return cv2.medianBlur(disparities[costs.argmin(axis=0)].astype(np.float32), WINDOW[0]), confidence


def _score_contours(view: Floats, disparity: Floats, confidence: Floats) -> float:
    """Return the z-score that strong gradients lie on the side of a depth edge with the larger disparity."""
    kernel = np.ones((EDGE_WIDTH_PX, EDGE_WIDTH_PX), np.uint8)
    high, low = cv2.dilate(disparity, kernel), cv2.erode(disparity, kernel)
    side = np.clip(2 * (2 * disparity - high - low) / (high - low + 1e-6), -1, 1)
    side -= cv2.blur(side, (BLOCK_PX - 1, BLOCK_PX - 1))
    squares = sum(np.square(cv2.Scharr(view, -1, x, 1 - x, scale=1 / 32)) for x in (0, 1))
    strength = np.minimum(np.atleast_3d(squares).sum(axis=-1) / MAX_GRADIENT**2, 1)
    evidence = (high - low > MIN_STEP_PX) * cv2.blur(confidence, kernel.shape) * side * strength
    size = [max(1, length // BLOCK_PX) for length in evidence.shape[::-1]]
    blocks = cv2.resize(evidence.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    return float(np.sum(np.sign(blocks) * np.sqrt(np.abs(blocks))) / np.sqrt(np.abs(blocks).sum() + 0.04))


def score_occlusions(rig: Rig, images: Mapping[str, Image], disparity_range: Floats, reference: str) -> float:
    """Return the z-score that the rig's depth is not inverted, from the view of camera `reference`.

    `disparity_range` is in rectified pixels per unit of camera position.
    """
    origin = rig.get_camera(reference).position_mm[:2]
    cameras = [camera for camera in rig.cameras if camera.name in images]
    cameras.sort(key=lambda camera: float(np.linalg.norm(camera.position_mm[:2] - origin)))
    cameras = cameras[: NEIGHBOUR_COUNT + 1]
    steps = np.array([camera.position_mm[:2] - origin for camera in cameras[1:]])
    baseline = float(np.linalg.norm(steps, axis=1).mean())
    span_px = float(np.ptp(disparity_range)) * baseline + 1
    scale = min(1.0, WORKING_SIDE_PX / max(rig.viewport.size), 0.8 * MAX_LEVEL_COUNT / span_px)
    rectifier = Rectifier(rig.replace_cameras(cameras), scale=scale, fast=True)
    views = [rectifier.rectify(camera.name, images[camera.name]).astype(np.float32) for camera in cameras]
    if len({view.shape for view in views}) > 1:
        views = [view.mean(axis=-1, keepdims=True) for view in views]
    views = [view / (view.mean(axis=(0, 1)) + 1e-6) / view.shape[2] for view in views]
    low, high = disparity_range * baseline * scale + np.array([-1, 1]) * (0.1 * span_px * scale + 1)
    disparities = np.linspace(low, high, min(MAX_LEVEL_COUNT, int(2 * (high - low)) + 1))
    return _score_contours(views[0], *_match_views(views, steps / baseline, disparities))
