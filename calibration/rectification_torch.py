"""Rectification of tensors on any torch device, with the maps and gains of a `Rectifier`."""

from collections.abc import Sequence
from math import ceil

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from calibration.geometry import Floats
from calibration.rectification import TRANSFER_OFFSET, Rectifier, is_saturated
from calibration.rig import validate_image_size
from common.colour import Transfer
from common.errors import PlenorigError

HALF_LEVEL = 0.5 / 65535
"""A value this close to 0 or 1 is black or clipped, even in a 16-bit image."""


class TensorRectifier:
    """A `Rectifier` for tensors that processes all cameras in one batch, without host synchronization.

    torch has no Lanczos filter, so bicubic interpolation is used instead.
    """

    def __init__(self, rectifier: Rectifier, device: str | torch.device) -> None:
        self._rectifier, self._device = rectifier, torch.device(device)
        plans = rectifier.plans.values()
        self._size = np.max([plan.source_size for plan in plans], axis=0).tolist()
        # In grid_sample's coordinates, -1 and 1 are the outer edges of an image.
        self._grid = self._upload_arrays([(2 * p.source_px + 1) / np.float32(self._size) - 1 for p in plans])
        self._blur_radius = ceil(3 * max(plan.blur_px for plan in plans))
        # OpenCV replaces σ = 0 with a default, so a camera without blur gets a negligible σ.
        kernels = [cv2.getGaussianKernel(2 * self._blur_radius + 1, plan.blur_px or 1e-3) for plan in plans]
        self._kernels = self._upload_arrays(kernels)
        self._factors: dict[tuple[Transfer, int], Tensor] = {}

    def __call__(self, images: Tensor | Sequence[Tensor], transfer: Transfer = "srgb") -> Tensor:
        """Rectify (..., cameras, 1 or 3, height, width) floats from 0 to 1, in the rig's order.

        Cameras of unequal size are given as a list of (..., 1 or 3, height, width).
        """
        self._validate_images(images.unbind(-4) if isinstance(images, Tensor) else images)
        if not isinstance(images, Tensor):
            images = torch.stack([self._pad_image(image) for image in images], dim=-4)
        # Frame sets are stacked as extra channels, so that they use one copy of the maps.
        by_camera = images.float().movedim(-4, 0)
        mode = "bilinear" if self._rectifier.fast else "bicubic"
        planes = F.grid_sample(self._blur_planes(by_camera.flatten(1, -3)), self._grid, mode, "border", False)
        views = planes.unflatten(1, by_camera.shape[1:-2]).movedim(0, -4).clamp_(0, 1)
        return self._apply_gains(views, transfer)

    def _upload_arrays(self, by_camera: Sequence[Floats]) -> Tensor:
        return torch.as_tensor(np.array(by_camera, np.float32), device=self._device)

    def _validate_images(self, images: Sequence[Tensor]) -> None:
        cameras = self._rectifier.rig.cameras
        if len(images) != len(cameras):
            raise PlenorigError(f"the rig has {len(cameras)} cameras, but there are {len(images)} images")
        for camera, image in zip(cameras, images, strict=True):
            if not image.is_floating_point() or image.shape[-3] not in (1, 3):
                raise PlenorigError("images must be floats from 0 to 1, with 1 or 3 channels before height")
            validate_image_size(camera.name, (image.shape[-1], image.shape[-2]), camera.lens.size)

    def _pad_image(self, image: Tensor) -> Tensor:
        margins = 0, self._size[0] - image.shape[-1], 0, self._size[1] - image.shape[-2]
        return torch.unflatten(F.pad(image.flatten(0, -3), margins, "replicate"), 0, image.shape[:-2])

    def _blur_planes(self, planes: Tensor) -> Tensor:
        """Blur (cameras, planes, height, width) `planes` with each camera's Gaussian kernel."""
        if not self._blur_radius:
            return planes
        blurred = F.pad(planes.transpose(0, 1), [self._blur_radius] * 4, "reflect")
        for kernels in (self._kernels, self._kernels.mT):
            blurred = F.conv2d(blurred, kernels[:, None], groups=len(kernels))
        return blurred.transpose(0, 1)

    def _apply_gains(self, views: Tensor, transfer: Transfer) -> Tensor:
        key = transfer, views.shape[-3]
        if key not in self._factors:
            factors = [plan.compute_factors(*key) for plan in self._rectifier.plans.values()]
            self._factors[key] = self._upload_arrays(factors).permute(0, 3, 1, 2).contiguous()
        factor, offset = self._factors[key], TRANSFER_OFFSET[transfer]
        matched = (views + offset).mul_(factor).sub_(offset).clamp_(0, 1)
        return torch.where(is_saturated(views, factor, HALF_LEVEL, 1 - HALF_LEVEL), views, matched)
