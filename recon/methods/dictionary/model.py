"""Coupled atoms: one half describes a patch of an aligned focal stack, the other says how to develop it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recon.coding import Coder
from recon.geometry.filters import downsample_planes, map_channels, pad_edges, upsample_planes
from recon.geometry.stack import FEATURES, OUTPUT_CHANNELS, Stack

ATOMS = 64
ATOMS_PER_PATCH = 3
PENALTY = 1.5
"""Plain patches do not repay an atom at this price, and leave the coder early."""
PATCH_CELLS = 2
"""A patch is this many cells each way, and a cell is 2×2 pixels."""
MEASUREMENTS = 16
"""Of each cell."""
LENGTH = MEASUREMENTS * PATCH_CELLS**2
RIDGE = 0.1


def extract_patches(cells: Tensor) -> Tensor:
    """(B, planes, h, w) cells -> (B, rows, columns, cells in a patch × planes): distinct windows."""
    height, width = cells.shape[-2:]
    if height % PATCH_CELLS or width % PATCH_CELLS:
        cells = pad_edges(cells, 0, -width % PATCH_CELLS, 0, -height % PATCH_CELLS)
    windows = cells.unfold(2, PATCH_CELLS, PATCH_CELLS).unfold(3, PATCH_CELLS, PATCH_CELLS)
    return windows.permute(0, 2, 3, 4, 5, 1).flatten(3)


def merge_patches(patches: Tensor) -> Tensor:
    """The inverse of `extract_patches`, with its padding left on."""
    windows = torch.unflatten(patches, 3, (PATCH_CELLS, PATCH_CELLS, -1))
    return windows.permute(0, 5, 1, 3, 2, 4).flatten(4).flatten(2, 3)


class Dictionary(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.atoms = nn.Parameter(torch.zeros(ATOMS, LENGTH))
        self.verdicts = nn.Parameter(torch.zeros(ATOMS, OUTPUT_CHANNELS * PATCH_CELLS**2))
        """What one unit of each atom adds to its patch's verdict."""
        self.measurement = nn.Parameter(torch.zeros(MEASUREMENTS, FEATURES))
        """The measurement matrix: what the atoms see of the stack's features."""
        self.centre = nn.Parameter(torch.zeros(MEASUREMENTS, 1, 1))
        self.linear = nn.Parameter(torch.zeros(OUTPUT_CHANNELS, FEATURES))
        """The part of the verdict that is the same for all atoms, pixel by pixel."""
        self.bias = nn.Parameter(torch.zeros(OUTPUT_CHANNELS, 1, 1))

    def measure(self, stack: Stack) -> Tensor:
        """(B, MEASUREMENTS, h / 2, w / 2): the cells that patches are cut from."""
        return map_channels(self.measurement, downsample_planes(stack.features), channels_last=True).sub_(
            self.centre
        )

    @property
    def gains(self) -> Tensor:
        """`verdicts` at their true size. They are stored larger, so that one learning rate suits all."""
        return self.verdicts / 3

    def create_coder(self) -> Coder:
        return Coder(F.normalize(self.atoms.detach(), dim=1), ridge=RIDGE)

    def compute_outputs(self, stack: Stack, coded_cells: Tensor) -> Tensor:
        """The whole verdict, given the atoms' part of it."""
        coded = upsample_planes(coded_cells + self.bias, stack.features.shape, mode="nearest")
        return map_channels(self.linear, stack.features).add_(coded)

    def forward(self, stack: Stack) -> Tensor:
        """The verdict by distinct windows, for training.

        The coder picks the atoms, and their coefficients are solved again so that gradients reach them:
        task-driven dictionary learning (Mairal, Bach and Ponce, 2012).
        """
        patches = extract_patches(self.measure(stack))
        signals, atoms = patches.flatten(0, 2), F.normalize(self.atoms, dim=1)
        codes = self.create_coder()(signals.detach(), ATOMS_PER_PATCH, PENALTY)
        selected, used = codes.indices, codes.coefficients != 0
        gram = (atoms @ atoms.T)[selected[:, :, None], selected[:, None]] * used[:, :, None] * used[:, None]
        ridge = RIDGE * torch.eye(ATOMS_PER_PATCH, device=gram.device)
        amounts = torch.linalg.solve(gram + ridge, (signals @ atoms.T).gather(1, selected) * used)
        coded = F.embedding_bag(selected, self.gains, mode="sum", per_sample_weights=amounts)
        return self.compute_outputs(stack, merge_patches(coded.unflatten(0, patches.shape[:3])))
