"""Raw development and rectification on a torch device, from the same tables and maps as on the CPU."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from app.workflows.image_sources.base import RawImage, get_pixels
from calibration import Rectifier
from calibration.rectification_torch import TensorRectifier
from common.colour import Transfer
from common.errors import PlenorigError
from common.images import Image
from drivers.development import DEMOSAIC_FILTERS, get_filter_indices, get_level_tables
from drivers.frames import Frame
from recon.devices import convert_to_tensor, convert_to_views


def develop_tensor(frame: Frame, transfer: Transfer, device: torch.device) -> Tensor:
    """Return `drivers.develop` of the frame as (channels, height, width) floats from 0 to 1."""
    raw = torch.tensor(frame.pixels if frame.pixels.itemsize == 1 else frame.pixels.astype(np.int32)).to(
        device
    )
    levels = torch.empty(raw.shape, device=device)
    for (row, column), table in get_level_tables(frame, transfer).items():
        table_tensor = torch.as_tensor(table / np.float32(65535), device=device)
        levels[row::2, column::2] = table_tensor[raw[row::2, column::2].int()]
    if not frame.pixel_format.startswith("Bayer"):
        return levels[None]
    padded = F.pad(levels[None], [2] * 4, "reflect")
    filters = torch.as_tensor(DEMOSAIC_FILTERS[get_filter_indices(frame.pixel_format)], device=device)
    image = torch.empty((3, *raw.shape), device=device)
    for row, column in np.ndindex(2, 2):
        image[:, row::2, column::2] = F.conv2d(
            padded[:, row:, column:], filters[row, column, :, None], stride=2
        )
    return image.clamp_(0, 1)


class TorchProcessor:
    """Uploads each image once, and downloads only its finished view."""

    def __init__(self, rectifier: Rectifier | None, device: torch.device) -> None:
        self._device, self._rig = device, rectifier.rig if rectifier else None
        self._rectify = TensorRectifier(rectifier, device) if rectifier else None

    def _upload_image(self, raw_image: RawImage, transfer: Transfer) -> Tensor:
        if isinstance(raw_image, Frame):
            return develop_tensor(raw_image, transfer, self._device)
        return convert_to_tensor(raw_image[None], self._device)[0]

    def _rectify_tensors(self, images: Mapping[str, Tensor], transfer: Transfer) -> Mapping[str, Tensor]:
        if not (self._rig and self._rectify):
            return images
        channel_count = max(len(image) for image in images.values())
        batch = [
            images[camera.name].expand(channel_count, -1, -1)
            if camera.name in images
            else torch.zeros((channel_count, *camera.lens.size[::-1]), device=self._device)
            for camera in self._rig.cameras
        ]
        views = dict(zip(self._rig.names, self._rectify(batch, transfer), strict=True))
        return {name: views[name][: len(image)] for name, image in images.items()}

    @torch.inference_mode()
    def process_images(self, raw_images: Mapping[str, RawImage], transfer: Transfer) -> dict[str, Image]:
        try:
            images = {name: self._upload_image(raw_image, transfer) for name, raw_image in raw_images.items()}
            views = {}
            for name, view in self._rectify_tensors(images, transfer).items():
                is_deepened = isinstance(raw_images[name], Frame) and transfer == "linear"
                dtype = np.dtype(np.uint16) if is_deepened else get_pixels(raw_images[name]).dtype
                views[name] = convert_to_views(view[None], dtype)[0]
        except torch.OutOfMemoryError as error:
            raise PlenorigError(
                f"{self._device} has too little memory to rectify; use --device cpu"
            ) from error
        return views
