"""From a frame's raw images to developed, rectified views, on the CPU or a torch device."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from app.workflows import image_sources
from app.workflows.image_sources.base import RawImage, develop_image
from calibration import Rectifier, Rig
from common.colour import Transfer
from common.images import Image
from common.progress import map_in_thread_pool
from drivers.frames import Frame
from recon.rendering.focus import select_torch_device

if TYPE_CHECKING:
    import torch

type Device = str | torch.device


class ImageProcessor:
    """Plans the resampling once. Without a rig, developed images pass through unchanged."""

    def __init__(self, rig: Rig | None, device: Device = "auto") -> None:
        """OpenCV serves "cpu", and "auto" without CUDA. Any other name, or a `torch.device`, uses torch."""
        self._rectifier, self._device = Rectifier(rig) if rig else None, device
        self._torch_processor: image_sources.TorchProcessor | None = None

    @property
    def is_batched(self) -> bool:
        """Whether a frame's cameras are processed together, so that they should be passed in one call."""
        return select_torch_device(self._device) is not None

    def process_images(self, raw_images: Mapping[str, RawImage], transfer: Transfer) -> dict[str, Image]:
        has_work = self._rectifier or any(isinstance(image, Frame) for image in raw_images.values())
        if has_work and (device := select_torch_device(self._device)):
            self._torch_processor = self._torch_processor or image_sources.TorchProcessor(
                self._rectifier, device
            )
            return self._torch_processor.process_images(raw_images, transfer)

        def process_camera(name: str) -> Image:
            image = develop_image(raw_images[name], transfer)
            return self._rectifier.rectify(name, image, transfer) if self._rectifier else image

        return map_in_thread_pool(process_camera, list(raw_images))
