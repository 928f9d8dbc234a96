"""The general path: every pixel has its own disparity, and views meet in a mean or a median."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.images import Image
from recon.rendering.aperture import Floats
from recon.rendering.bands import render_in_bands
from recon.rendering.light import decode_light, encode_light
from recon.rendering.parameters import AGREEMENT, GUIDE_WEIGHT, RefocusParameters


@dataclass(frozen=True)
class Rays:
    """The scene points to look at: where the viewpoint sees each, and how near it is."""

    x: NDArray[np.float32]
    y: NDArray[np.float32]
    disparity: NDArray[np.float32]
    """Each is (rows, columns)."""

    @classmethod
    def create_from_points(cls, x: Any, y: Any, disparity: Any) -> "Rays":
        """From anything that broadcasts to one (rows, columns) shape."""
        return cls(
            *(np.array(plane, np.float32, order="C") for plane in np.broadcast_arrays(x, y, disparity))
        )

    @classmethod
    def create_for_image(cls, size: tuple[int, int], disparity: Any) -> "Rays":
        """Through every pixel of an image of that height and width."""
        return cls.create_from_points(np.arange(size[1]), np.arange(size[0])[:, None], disparity)

    def slice_rows(self, top: int, bottom: int) -> "Rays":
        return Rays(self.x[top:bottom], self.y[top:bottom], self.disparity[top:bottom])

    def project_to_view(self, baseline: Floats) -> tuple[NDArray[Any], NDArray[Any]]:
        """The x and y of the points in a view `baseline` steps from the viewpoint."""
        right, down = baseline.tolist()
        return cv2.scaleAdd(self.disparity, -right, self.x), cv2.scaleAdd(self.disparity, -down, self.y)

    def sample_view(self, view: Image, baseline: Floats) -> tuple[Image, NDArray[Any]]:
        """What that view sees there, and a mask of the points within its frame."""
        x, y = self.project_to_view(baseline)
        samples = cv2.remap(view, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        height, width = view.shape[:2]
        mask = cv2.bitwise_and(cv2.inRange(x, -0.5, width - 0.5), cv2.inRange(y, -0.5, height - 0.5))
        return samples.reshape(*x.shape, -1), mask


def gather_mean(views: NDArray[Any], parameters: RefocusParameters, rays: Rays) -> Image:
    """The weighted mean of what the views see along `rays`."""
    height, width = rays.disparity.shape
    channels, weights = views.shape[3], parameters.weights / parameters.weights.max()
    tolerance = (int(AGREEMENT * np.iinfo(views.dtype).max),) * channels
    guide = gather_mean(views, parameters.guide, rays) if parameters.guide else None

    def render_band(top: int, bottom: int) -> Image:
        part, rows = rays.slice_rows(top, bottom), bottom - top
        total = np.zeros((rows, width, channels), np.float32)
        seen = np.zeros((rows, width), np.float32)

        def add(samples: Image, weight: float, mask: NDArray[Any]) -> None:
            light = decode_light(samples, srgb=parameters.srgb)
            cv2.accumulate(
                light if weight == 1 else np.multiply(light, weight, dtype=np.float32), total, mask
            )
            cv2.accumulate(np.multiply(mask, weight / 255, dtype=np.float32), seen)

        for index in parameters.used:
            samples, mask = part.sample_view(views[index], parameters.offsets[index])
            if guide is not None:
                mask &= cv2.inRange(cv2.absdiff(samples, guide[top:bottom]), (0,) * channels, tolerance)
            add(samples, float(weights[index]), mask)
        if guide is not None:
            add(guide[top:bottom], GUIDE_WEIGHT, np.full((rows, width), 255, np.uint8))
        scale = (1 / (seen + 1e-20)).repeat(channels, axis=1)  # what no view sees stays black
        return encode_light(total.reshape(rows, -1), scale, views.dtype, srgb=parameters.srgb).reshape(
            total.shape
        )

    return render_in_bands(render_band, height, width * channels)


def gather_median(views: NDArray[Any], parameters: RefocusParameters, rays: Rays) -> Image:
    """The median of what the views see along `rays`."""
    height, width = rays.disparity.shape

    def render_band(top: int, bottom: int) -> Image:
        part = rays.slice_rows(top, bottom)
        stack = [part.sample_view(views[index], parameters.offsets[index])[0] for index in parameters.used]
        middle = [_select_by_rank(stack, rank) for rank in {(len(stack) - 1) // 2, len(stack) // 2}]
        return cv2.addWeighted(middle[0], 0.5, middle[-1], 0.5, 0).reshape(stack[0].shape)

    return render_in_bands(render_band, height, width * views.shape[3])


def _select_by_rank(stack: list[Image], rank: int) -> Image:
    """The value of that rank at each pixel, found bit by bit: ten times as fast as `np.median`."""
    value = np.zeros_like(stack[0])
    for bit in reversed(range(8 * value.itemsize)):
        trial = value | (1 << bit)
        below = np.zeros(value.shape, np.min_scalar_type(len(stack)))
        for layer in stack:
            below += (layer < trial).view(np.uint8)
        value |= (below <= rank).astype(value.dtype) << bit
    return value
