"""The two networks: the dual-stream U-Net that completes a spectrum, and the U-Net that cleans an EPI."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recon.devices import get_network_dtype

VIEWS_PER_GAP = 8
"""The EPI network works on this many views from one camera to the next; others are interpolated."""
WIDTH_MULTIPLE = 8


class GatedBlock(nn.Module):
    """A residual block with a product in it: moving an edge is a shift times a gradient.

    The gate is bounded and the branch scaled down: without normalisation, a chain of products overflows.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.value = nn.Conv2d(channels, channels, (1, 3), padding=(0, 1))
        self.gate = nn.Conv2d(channels, channels, (1, 3), padding=(0, 1))
        self.mix = nn.Conv2d(channels, channels, (3, 1), padding=(1, 0))

    def forward(self, features: Tensor) -> Tensor:
        mixed: Tensor = self.mix(self.value(features) * F.hardtanh(self.gate(features), -1.0, 1.0))
        return features.add(mixed, alpha=0.3)


class UNet(nn.Module):
    """Halves the width at each level, and keeps the height, which is only a few cells."""

    def __init__(self, inputs: int, outputs: int, channels: tuple[int, ...], bottom_blocks: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, channels[0], (1, 3), padding=(0, 1))
        self.encoders = nn.ModuleList(GatedBlock(each) for each in channels[:-1])
        self.downs = nn.ModuleList(nn.Conv2d(a, b, (1, 4), (1, 2), (0, 1)) for a, b in pairwise(channels))
        self.bottom = nn.Sequential(*(GatedBlock(channels[-1]) for _ in range(bottom_blocks)))
        self.ups = nn.ModuleList(nn.Conv2d(b, 2 * a, 1) for a, b in pairwise(channels))
        self.decoders = nn.ModuleList(GatedBlock(each) for each in channels[:-1])
        self.last = _initialize_to_zero(nn.Conv2d(channels[0], outputs, (1, 3), padding=(0, 1)))

    def forward(self, planes: Tensor) -> Tensor:
        with _enable_autocast(planes):
            features = self.first(planes.contiguous(memory_format=torch.channels_last))
            skips = []
            for encoder, down in zip(self.encoders, self.downs, strict=True):
                skips.append(encoder(features))
                features = down(skips[-1])
            features = self.bottom(features)
            for up, decoder in zip(self.ups[::-1], self.decoders[::-1], strict=True):
                widened = up(features).permute(0, 2, 3, 1).unflatten(3, (2, -1)).flatten(2, 3)
                features = decoder(skips.pop() + widened.permute(0, 3, 1, 2))
            result: Tensor = self.last(features)
        return result.float()


class DualStream(nn.Module):
    """Fig. 8: a U-Net for the magnitude, one for the phase, Euler's formula, and a few joint layers."""

    CELL = (2, 4)
    """Neighbouring frequencies are folded into channels, which is far faster than few channels on many."""

    def __init__(self) -> None:
        super().__init__()
        values = 3 * math.prod(self.CELL)
        self.magnitude = UNet(values + 4, values, (32, 32), 1)
        self.phase = UNet(2 * values + 4, values, (16, 32), 1)
        self.joint = nn.Sequential(
            nn.Conv2d(2 * values, 32, (3, 1), padding=(1, 0)),
            GatedBlock(32),
            _initialize_to_zero(nn.Conv2d(32, 2 * values, 1)),
        )

    @staticmethod
    def aliases(efs: Tensor, parallax_px: float) -> Tensor:
        """(width,): how many depths fit the cameras alike at each frequency. Each deserves an equal share."""
        width = efs.shape[-1]
        return ((torch.arange(width, device=efs.device) - width // 2).abs() * (parallax_px / width)).clamp(
            min=1
        )

    def forward(self, efs: Tensor, parallax_px: float) -> Tensor:
        """Complete (batch, 3, layers, width), whose layers span `parallax_px` between two cameras."""
        layers, width = efs.shape[-2:]
        omega_x = (torch.arange(width, device=efs.device) - width // 2) / width  # cycles a pixel
        omega_f = (torch.arange(layers, device=efs.device)[:, None] - layers // 2) / layers
        aliases = self.aliases(efs, parallax_px)
        whitening = (omega_x.abs() + 0.02) * 8
        place = torch.broadcast_tensors(
            4 * omega_x, 4 * omega_f, aliases.log(), (omega_x.abs() + 0.01).log() / 2
        )
        coordinates = _pack_cells(torch.stack(place)[None], self.CELL)[:, :: math.prod(self.CELL)]
        coordinates = coordinates.expand(len(efs), -1, -1, -1)

        real, imaginary = (_pack_cells(part * whitening, self.CELL) for part in (efs.real, efs.imag))
        magnitude = (real * real + imaginary * imaginary + 1e-8).sqrt()
        directions = torch.cat([real / magnitude, imaginary / magnitude, coordinates], 1)
        phase = torch.atan2(imaginary, real) + self.phase(directions)
        gain = self.magnitude(torch.cat([(magnitude + 0.01).log() / 2 + 1, coordinates], 1))
        shares = _pack_cells((1 / aliases).expand(1, 3, layers, width), self.CELL)
        magnitude = magnitude * shares * (4 * torch.sigmoid(gain - math.log(3)))
        parts = torch.cat([magnitude * phase.cos(), magnitude * phase.sin()], 1)
        with _enable_autocast(parts):
            correction = self.joint(parts.contiguous(memory_format=torch.channels_last))
        real, imaginary = (_unpack_cells(parts + correction, self.CELL)[..., :layers, :] / whitening).chunk(
            2, 1
        )
        return torch.complex(real, imaginary)


class EpiNetwork(nn.Module):
    """Ψ of Eq. 19. The views of each gap between cameras are folded into channels."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(3 * (VIEWS_PER_GAP + 1), 3 * (VIEWS_PER_GAP - 1), (48, 64, 96, 128), 3)

    def forward(self, epi: Tensor) -> Tensor:
        """Clean (batch, 3, gaps × VIEWS_PER_GAP + 1, width). The cameras' own rows are kept."""
        gaps = epi[:, :, :-1].unflatten(2, (-1, VIEWS_PER_GAP)).transpose(2, 3)
        left, right = gaps[:, :, :1], epi[:, :, None, VIEWS_PER_GAP::VIEWS_PER_GAP]
        middle = (left + right) / 2
        planes = torch.cat([middle, 2 * (gaps[:, :, 1:] - middle), right - left], 2).flatten(1, 2)
        correction = self.unet(planes).unflatten(1, (3, -1)).transpose(2, 3)
        return epi + F.pad(F.pad(correction, (0, 0, 1, 0)).flatten(2, 3), (0, 0, 0, 1))


def _initialize_to_zero(layer: nn.Conv2d) -> nn.Conv2d:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _enable_autocast(tensor: Tensor) -> torch.autocast:
    fast = get_network_dtype(tensor.device) == torch.bfloat16
    return torch.autocast(tensor.device.type, torch.bfloat16 if fast else None, enabled=fast)


def _pack_cells(planes: Tensor, cell: tuple[int, int]) -> Tensor:
    """(batch, C, height, width) -> (batch, C × cell, cells down, cells across), padding the height."""
    padded = F.pad(planes, (0, 0, 0, -planes.shape[2] % cell[0]))
    cells = torch.unflatten(padded.unflatten(3, (-1, cell[1])), 2, (-1, cell[0]))
    return cells.permute(0, 2, 4, 1, 3, 5).flatten(3).permute(0, 3, 1, 2)


def _unpack_cells(planes: Tensor, cell: tuple[int, int]) -> Tensor:
    return torch.unflatten(planes, 1, (-1, *cell)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)
