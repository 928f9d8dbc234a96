"""Rectification and photometric correction in one resampling pass, from precomputed maps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from calibration.camera import Camera, Shading
from calibration.geometry import Floats, Size, sample_image
from calibration.rig import Rig, Viewport, validate_image_size
from common.colour import LUMA_WEIGHTS, Transfer
from common.errors import PlenorigError
from common.images import Image

OUTSIDE_PX = -16.0
"""The source coordinate of a rectified pixel that the camera does not see."""
TRANSFER_OFFSET, TRANSFER_POWER = {"srgb": 0.055, "linear": 0.0}, {"srgb": 2.4, "linear": 1.0}
"""Linear light is proportional to (value + offset) ** power. For sRGB this is exact above 4%."""


@dataclass(frozen=True, eq=False)
class ResamplingPlan:
    """The device-independent maps that rectify one camera."""

    source_size: Size
    source_px: NDArray[np.float32]
    """(height, width, 2): the source coordinates of each rectified pixel."""
    gains: NDArray[np.float32] | None
    """(height, width, 3): factors for linear light; None where they are all 1."""
    blur_px: float
    """The σ of the anti-aliasing prefilter; 0 unless the image is downsampled."""

    def compute_factors(self, transfer: Transfer, channels: int) -> Floats:
        """Return per-pixel factors: (value + offset) × factor − offset applies `gains` to encoded values."""
        if self.gains is None:
            return np.ones((*self.source_px.shape[:2], channels), np.float32)
        gains = self.gains if channels == 3 else self.gains @ np.array([LUMA_WEIGHTS], np.float32).T
        return gains ** (1 / TRANSFER_POWER[transfer])


def plan_resampling(camera: Camera, viewport: Viewport) -> ResamplingPlan:
    lens, to_rays = camera.lens, viewport.compute_ray_matrix(camera)
    make_maps = cv2.fisheye.initUndistortRectifyMap if lens.fisheye else cv2.initUndistortRectifyMap
    maps = make_maps(lens.matrix, lens.terms, np.linalg.inv(to_rays), np.eye(3), viewport.size, cv2.CV_32FC1)
    source = np.dstack(maps).astype(np.float32)
    columns, rows = (np.arange(length, dtype=np.float32) for length in viewport.size)
    x, y, z = (a * columns + (b * rows + c)[:, None] for a, b, c in to_rays.tolist())
    inside = (z > 0) & (x * x + y * y <= (lens.max_radius * z) ** 2)
    for coordinate, length in zip(maps, lens.size, strict=True):
        inside &= (coordinate > -0.5) & (coordinate < length - 0.5)
    source[~inside] = OUTSIDE_PX
    gains = None
    if camera.shading != Shading() or not inside.all():
        gains = (inside[..., None] / camera.shading.compute_response(lens, source)).astype(np.float32)
    reduction = lens.mean_focal_px / viewport.focal_px
    blur_px = 0.4 * (reduction**2 - 1) ** 0.5 if reduction > 1.25 else 0.0
    return ResamplingPlan(lens.size, source, gains, blur_px)


def is_saturated(view: Any, factor: Any, black: float, white: float) -> Any:
    """Return the mask of black and clipped pixels, which gains must not change. Accepts arrays or tensors."""
    return (view <= black) | ((view >= white) & (factor > 0))


class Rectifier:
    """Rectifies the images of one rig. Thread-safe; create it once and reuse it for every frame."""

    def __init__(self, rig: Rig, *, scale: float = 1.0, fast: bool = False) -> None:
        """`scale` resizes the output. `fast` selects bilinear instead of Lanczos interpolation."""
        self.rig, self.fast = rig, fast
        self.viewport = rig.viewport if scale == 1 else rig.viewport.scale_resolution(scale)
        self.plans = {camera.name: plan_resampling(camera, self.viewport) for camera in rig.cameras}
        self._factors: dict[tuple[str, Transfer, int], Floats] = {}

    def rectify(self, name: str, image: Image, transfer: Transfer = "srgb") -> Image:
        """Return the rectified view of camera `name`, with the channels and bit depth of `image`."""
        plan = self.plans[self.rig.get_camera(name).name]
        validate_image_size(name, (image.shape[1], image.shape[0]), plan.source_size)
        if plan.blur_px:
            image = cv2.GaussianBlur(image, (0, 0), plan.blur_px)
        view = sample_image(image, plan.source_px, cv2.INTER_LINEAR if self.fast else cv2.INTER_LANCZOS4)
        view = view.reshape(*view.shape[:2], -1)
        if plan.gains is None:
            return view
        white = np.iinfo(view.dtype).max
        key = name, transfer, view.shape[2]
        if key not in self._factors:
            self._factors[key] = plan.compute_factors(transfer, view.shape[2])
        factor, offset = self._factors[key], TRANSFER_OFFSET[transfer]
        levels = view + np.float32(offset * white)
        levels *= factor
        levels += np.float32(0.5 - offset * white)
        matched = levels.clip(0, white, out=levels).astype(view.dtype)
        np.copyto(matched, view, where=is_saturated(view, factor, 0, white))
        return matched

    def rectify_all(self, images: Mapping[str, Image], transfer: Transfer = "srgb") -> NDArray[Any]:
        """Return (cameras, height, width, channels) rectified views, in the rig's camera order."""
        if missing := [name for name in self.rig.names if name not in images]:
            raise PlenorigError(f"there is no picture from camera {', '.join(missing)}")
        views = [self.rectify(name, images[name], transfer) for name in self.rig.names]
        if len({(view.shape, view.dtype) for view in views}) > 1:
            raise PlenorigError("the cameras' images differ in bit depth, or some are grey and some colour")
        return np.stack(views)
