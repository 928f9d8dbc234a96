"""Learning atoms at sparsity 1, and drawing them. Equation numbers are those of `recon.coding`."""

import math

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from common.images import Image
from recon.devices import get_network_dtype


class AtomLearner:
    """Online dictionary learning (Mairal, Bach, Ponce and Sapiro, 2009) with one atom a signal (Eq. 9).

    At sparsity 1 the codes' covariance is diagonal, so the update has a closed form: an atom is the
    normalised sum of the signals that chose it, each weighted by its coefficient.

    Args:
        first_signals: (atoms, length): the atoms start as these.
        memory: the fraction of its sum that an atom keeps each time that it is chosen, so that choices
            made with earlier, poorer atoms fade.
    """

    def __init__(self, first_signals: Tensor, memory: float = 0.99) -> None:
        self._memory = memory
        self._sums = first_signals * first_signals.norm(dim=1, keepdim=True)
        self._search = self.atoms.to(get_network_dtype(first_signals.device))

    @property
    def atoms(self) -> Tensor:
        """(atoms, length), of unit norm."""
        return F.normalize(self._sums, dim=1)

    def match(self, signals: Tensor) -> tuple[Tensor, Tensor]:
        """For (signals, length): the index of each one's best atom, and its coefficient."""
        products = (signals.to(self._search.dtype) @ self._search.T).float()
        indices = products.abs().max(1, keepdim=True).indices
        return indices[:, 0], products.gather(1, indices)[:, 0]

    def update(self, signals: Tensor) -> None:
        """Learn from one batch, (signals, length)."""
        indices, coefficients = self.match(signals)
        chosen, slots, uses = indices.unique(return_inverse=True, return_counts=True)
        sums = self._sums[chosen].mul_(self._memory ** uses[:, None])
        sums.index_add_(0, slots, signals * coefficients[:, None])
        self._sums[chosen] = sums
        self._search[chosen] = F.normalize(sums, dim=1).to(self._search.dtype)


def atoms_picture(atoms: Tensor, most: int = 144) -> Image:
    """A grey sheet of (atoms, rows, columns, height, width), each a mosaic of its views' patches.

    Mid-grey is zero, and each atom has full contrast. Of more than `most`, an even sample is drawn.
    """
    sample = atoms[:: math.ceil(len(atoms) / most)].float().cpu()
    sample = sample / sample.abs().amax((1, 2, 3, 4), keepdim=True).clamp(min=1e-12)
    mosaics = _tile(F.pad(sample * 127 + 128, (0, 1, 0, 1), value=64))[:, :-1, :-1]
    height, width = mosaics.shape[1:]
    across = math.ceil(math.sqrt(len(mosaics) * (height + 4) / (width + 4)))
    framed = F.pad(mosaics, (2, 2, 2, 2, 0, -len(mosaics) % across), value=255)
    return _tile(framed.unflatten(0, (-1, across))).numpy().astype(np.uint8)[..., None]


def _tile(patches: Tensor) -> Tensor:
    """(..., rows, columns, height, width) -> (..., rows × height, columns × width)."""
    return patches.transpose(-3, -2).flatten(-2).flatten(-3, -2)
