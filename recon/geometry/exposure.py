"""The working brightness. Geometry's thresholds and the trained weights expect well-exposed sRGB."""

import math
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from recon.devices import convert_to_tensor, convert_to_views
from recon.field import LightField


class Exposure:
    """Brings dark views, 12 bits stored in 16, and linear light to the working brightness, and back."""

    def __init__(self, field: LightField) -> None:
        brightest = max(1, int(field.views[:, ::4, ::4].max()))
        # Whole stops, so that the gain seldom changes from one frame of a video to the next.
        self._gain = 2.0 ** math.floor(math.log2(field.white / brightest))
        self._is_linear, self._dtype = field.transfer == "linear", field.views.dtype

    def convert_to_planes(self, views: NDArray[Any], device: torch.device) -> Tensor:
        planes = convert_to_tensor(views, device).mul_(self._gain)
        return planes.sqrt_() if self._is_linear else planes

    def convert_to_views(self, planes: Tensor) -> NDArray[Any]:
        planes = planes.clamp_min(0).square_() if self._is_linear else planes
        return convert_to_views(planes / self._gain, self._dtype)
