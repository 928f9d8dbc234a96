"""`efs` at each quality, as the renderer calls it."""

from functools import cached_property

import torch
from torch import Tensor

from recon.devices import enable_autocast
from recon.geometry.filters import compute_luma
from recon.geometry.neighbours import Layout, Neighbours
from recon.geometry.sampling import Atlas
from recon.geometry.stack import CAMERAS, StackFusion
from recon.geometry.warp import Fusion, Sources
from recon.methods.efs.model import ViewSynthesisModel, load_model
from recon.methods.efs.network import StackNetwork
from recon.methods.efs.synthesis import SourceEncoder
from recon.options import NoSettings, Options, parse_settings
from recon.weights import load_into


class EncodedSources(Sources):
    def __init__(self, images: Tensor, maps: Tensor, encoder: SourceEncoder) -> None:
        super().__init__(images, maps)
        self._encoder = encoder

    @cached_property
    def atlas(self) -> Atlas:
        pairs = zip(self.images.expand(-1, 3, -1, -1).split(1), self.maps[:, :1].split(1), strict=True)
        return Atlas(torch.cat([self._encoder(image, disparity) for image, disparity in pairs]), density=2)


class SynthesisFusion(Fusion):
    context_px = 48
    bytes_per_px = 3500

    def __init__(self, model: ViewSynthesisModel) -> None:
        self._model = model

    def get_camera_count(self, layout: Layout) -> int:
        return CAMERAS

    def create_sources(self, images: Tensor, maps: Tensor) -> Sources:
        return EncodedSources(images, maps, self._model.encoder)

    def render_views(self, sources: Sources, cameras: Neighbours, size: tuple[int, int]) -> Tensor:
        assert isinstance(sources, EncodedSources)
        with enable_autocast(sources.maps.device):
            views = self._model.synthesis.forward(sources.atlas, sources.maps[:, :1], cameras, size)
        return compute_luma(views)[:, None] if sources.images.shape[1] == 1 else views


def create_fusion(options: Options, device: torch.device) -> Fusion:
    parse_settings(NoSettings, options.settings)
    if options.quality == "best":
        return SynthesisFusion(load_model(options.weights, device))
    return StackFusion(load_into(StackNetwork(), options.weights, "efs").to(device))
