"""The peer for reconstruction: OpenCV's DIS optical flow, then backward warping.

python -m benchmarks.flow INPUT ROWS COLUMNS OUT, where INPUT holds `view_RR_CC.png`.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

SEARCH_PASSES = 3


class FlowPeer:
    def __init__(self, views, positions):
        self._views, self._positions = views, np.asarray(positions, np.float32)
        self._count = 4 if np.ptp(self._positions, axis=0).all() else 2
        self._pixels = np.indices(views[0].shape[:2], np.float32)[::-1]
        self._greys = [cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in views]
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self._dis.setFinestScale(0)
        self._disparities = [self._disparity(camera) for camera in range(len(views))]

    def _nearest(self, position, count):
        """Camera numbers, each with its step from `position`."""
        steps = self._positions - np.float32(position)
        return sorted(enumerate(steps), key=lambda pair: np.hypot(*pair[1]))[:count]

    def _disparity(self, camera):
        opinions = [
            self._dis.calc(self._greys[camera], self._greys[other], None) @ (step / step.dot(step))
            for other, step in self._nearest(self._positions[camera], 1 + self._count)[1:]
        ]
        return np.median(opinions, axis=0)

    def _warped(self, camera, step):
        """A camera's picture at the viewpoint, and its weight at each pixel."""
        places, edge = self._pixels, {"borderMode": cv2.BORDER_REPLICATE}
        for _ in range(SEARCH_PASSES):
            disparity = cv2.remap(self._disparities[camera], *places, cv2.INTER_LINEAR, **edge)
            places = [pixels + disparity * along for pixels, along in zip(self._pixels, step, strict=True)]
        (x, y), (height, width) = places, disparity.shape
        in_frame = (abs(x - (width - 1) / 2) < width / 2) & (abs(y - (height - 1) / 2) < height / 2)
        weight = (in_frame + np.float32(0.001)) / step.dot(step)
        return cv2.remap(self._views[camera], x, y, cv2.INTER_CUBIC, **edge), weight[..., None]

    def view(self, position):
        cameras = self._nearest(position, self._count)
        if not cameras[0][1].any():
            return self._views[cameras[0][0]]
        warps = [self._warped(*each) for each in cameras]
        total = sum(picture * weight for picture, weight in warps)
        return cv2.convertScaleAbs(total / sum(weight for _, weight in warps))


def main(source, rows, columns, out):
    paths = sorted(Path(source).glob("view_*.png"))
    cells = [[int(number) for number in path.stem.split("_")[:0:-1]] for path in paths]
    peer = FlowPeer([cv2.imread(path) for path in paths], cells)
    Path(out).mkdir()
    for row, column in np.ndindex(int(rows), int(columns)):
        cv2.imwrite(f"{out}/view_{row:02}_{column:02}.png", peer.view((column, row)))


if __name__ == "__main__":
    main(*sys.argv[1:])
