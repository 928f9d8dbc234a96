"""A small U-Net that judges a thin focal stack: the `efs` method."""

from torch import Tensor, nn

from recon.devices import enable_autocast, get_network_dtype
from recon.geometry.filters import map_channels, pad_edges
from recon.geometry.stack import CAMERAS, FEATURES, OUTPUT_CHANNELS, Stack

WIDTHS = (32, 48, 64, 96)
"""Channels at full, half, quarter and eighth size."""


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1, bias=False)
        # The gradients are noisy, and without this nine in ten units fall silent for good.
        self.norm = nn.BatchNorm2d(width, momentum=0.02)
        self.second = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.second.forward(self.norm(self.first(x)).relu_()).add_(x)


class StackNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        full, half, quarter, eighth = WIDTHS
        self.embed, self.embed_rig = nn.Conv2d(FEATURES, full, 1), nn.Linear(3 * CAMERAS, full)
        self.down = nn.ModuleList(
            [
                nn.Sequential(nn.Conv2d(full, half, 2, 2), Block(half)),
                nn.Sequential(nn.Conv2d(half, quarter, 2, 2), Block(quarter)),
                nn.Sequential(nn.Conv2d(quarter, eighth, 2, 2), Block(eighth), Block(eighth)),
            ]
        )
        self.up = nn.ModuleList(
            [
                nn.ConvTranspose2d(eighth, quarter, 2, 2),
                nn.Sequential(Block(quarter), nn.ConvTranspose2d(quarter, half, 2, 2)),
                nn.Sequential(Block(half), nn.ConvTranspose2d(half, full, 2, 2)),
            ]
        )
        self.head = nn.Conv2d(full, OUTPUT_CHANNELS, 1)
        self.shortcut = nn.Conv2d(FEATURES, OUTPUT_CHANNELS, 1, bias=False)
        # Training starts from geometry's own weights, and the wider context joins in as it earns a say.
        for layer in (self.head, self.shortcut, self.get_submodule("up.2.1")):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def forward(self, stack: Stack) -> Tensor:
        """The verdict that `Stack.develop` takes."""
        features, (height, width) = stack.features, stack.features.shape[-2:]
        dtype = get_network_dtype(features.device)
        if height % 8 or width % 8:
            features = pad_edges(features, 0, -width % 8, 0, -height % 8)
        with enable_autocast(features.device):
            features = features.to(dtype)
            x = map_channels(self.embed.weight.flatten(1), features, channels_last=True)
            x = x.add_((self.embed_rig(stack.rig) + self.embed.bias)[..., None, None].to(dtype)).relu_()
            skipped = []
            for stage in self.down:
                skipped.append(x)
                x = stage(x)
            for stage in self.up:
                x = stage(x).add_(skipped.pop())
            outputs = map_channels(self.head.weight.flatten(1), x.relu_()).float()
            outputs.add_(map_channels(self.shortcut.weight.flatten(1), features), alpha=2)
        assert self.head.bias is not None
        return outputs.add_(self.head.bias[:, None, None])[..., :height, :width]
