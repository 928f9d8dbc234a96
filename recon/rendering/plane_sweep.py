"""One disparity map, found in milliseconds or carried to another viewpoint. For images, not for results."""

from math import ceil
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from recon.rendering.aperture import Floats

MAX_PLANES, NEIGHBOUR_COUNT = 40, 4
MAX_DIFFERENCE = 40
"""Of 255. A larger difference says no more than that the surfaces are not the same."""


def forward_warp_disparity(disparity: NDArray[np.float32], travel: Floats) -> NDArray[np.float32]:
    """The map that a camera sees after it moves `travel` steps right and down."""
    far, near, *_ = cv2.minMaxLoc(disparity)
    if max(-far, near) * abs(travel).max() < 0.5:
        return disparity
    height, width = disparity.shape
    right, down = travel.tolist()
    # Every point moves, and the nearest wins each pixel. A border of one pixel catches those that leave.
    x = (np.arange(1.5, width + 1, dtype=np.float32) - right * disparity).clip(0, width + 1)
    y = (np.arange(1.5, height + 1, dtype=np.float32)[:, None] - down * disparity).clip(0, height + 1)
    landed = np.full((height + 2, width + 2), -np.inf, np.float32)
    targets = y.astype(np.int32) * (width + 2) + x.astype(np.int32)
    np.maximum.at(landed.reshape(-1), targets.ravel(), disparity.ravel())
    seen = cv2.morphologyEx(landed[1:-1, 1:-1], cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))  # seals cracks
    # What comes into view is taken to be as distant as the farthest thing around it.
    reach = [2 * min(ceil(max(-far, near) * abs(steps)), 64) + 1 for steps in (down, right)]
    return np.asarray(np.where(seen < far, cv2.erode(disparity, np.ones(reach, np.uint8)), seen), np.float32)


def sweep_planes(views: NDArray[Any], offsets: Floats, span: tuple[float, float]) -> NDArray[np.float32]:
    """The disparity, within `span`, of the 8-bit view whose offset is zero, by a plane sweep."""
    own, *rivals = np.linalg.norm(offsets, axis=1).argsort()[: NEIGHBOUR_COUNT + 1]
    height, width, channels = views[own].shape
    count = int(np.clip(1.5 * (span[1] - span[0]) * abs(offsets[rivals]).max() + 1, 3, MAX_PLANES))
    planes, spacing = np.linspace(*span, count, retstep=True)
    costs = np.empty((count, height, width), np.float32)
    brightness = np.full((1, channels), 1 / channels)
    for cost, plane in zip(costs, planes, strict=True):
        # The best two cameras judge each pixel, since the others may not see it.
        best = second = np.full((height, width), MAX_DIFFERENCE, np.uint8)
        for rival in rivals:
            motion = np.column_stack([np.eye(2), plane * offsets[rival]])
            moved = cv2.warpAffine(views[rival], motion, (width, height), borderMode=cv2.BORDER_REPLICATE)
            difference = cv2.blur(cv2.transform(cv2.absdiff(moved, views[own]), brightness), (3, 3))
            best, second = np.minimum(best, difference), np.minimum(second, np.maximum(best, difference))
        both = best + second
        fine, broad = (cv2.boxFilter(both, cv2.CV_32F, (side, side)) for side in (3, 15))
        cv2.scaleAdd(broad, 0.6, fine, cost)
    cheapest = cv2.reduceArgMin(costs.reshape(count, -1), 0).reshape(1, height, width).clip(1, count - 2)
    before, at, after = (np.take_along_axis(costs, cheapest + step, 0)[0] for step in (-1, 0, 1))
    between = ((before - after) / (2 * np.maximum(before + after - 2 * at, 1e-3))).clip(-1, 1)
    return np.asarray(
        cv2.medianBlur((span[0] + spacing * (cheapest[0] + between)).astype(np.float32), 5), np.float32
    )
