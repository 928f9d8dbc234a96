"""Distinct windows, then a sliding window with a median in the disaster areas (section 3.3)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from common.errors import PlenorigError
from recon.coding import Coder, Codes, disaster_areas
from recon.methods.dictionary_classic.patches import PATCH_PX

SLIDING = ("local", "global", "off")


@dataclass(frozen=True)
class Settings:
    penalty: float = 0.002
    """λ of Eq. 4."""
    max_atoms: int = 48
    ridge: float = 0.15
    mu_m: float = 1.5
    mu_alpha: float = 0.3
    """A patch is a disaster below `mu_m` times the mean PSNR and above `mu_alpha` times the mean atoms."""
    step: int = 2
    """Of the sliding window, in pixels."""
    sliding: str = "local"

    def __post_init__(self) -> None:
        for name in ("penalty", "ridge", "mu_m", "mu_alpha"):
            if getattr(self, name) < 0:
                raise PlenorigError(f"the setting {name.replace('_', '-')} cannot be negative")
        if not 1 <= self.max_atoms <= 256:
            raise PlenorigError(f"the setting max-atoms must be from 1 to 256, not {self.max_atoms}")
        if self.step not in (1, 2, 4):
            raise PlenorigError(f"the setting step must be 1, 2 or 4, not {self.step}")
        if self.sliding not in SLIDING:
            raise PlenorigError(
                f"the setting sliding must be one of {', '.join(SLIDING)}, not {self.sliding!r}"
            )


class PatchSolver:
    """Eq. 4 for one camera layout: from the cameras' pixels in a window to those of the new views.

    Args:
        atoms: (atoms, cells, 8, 8).
        cameras: (cameras, cells): the measurement matrix Φ, which is the same for each of the 64 pixels.
        targets: (targets, cells): likewise, what is wanted.
    """

    def __init__(
        self, atoms: Tensor, cameras: Tensor, targets: Tensor, settings: Settings, memory_mb: int
    ) -> None:
        self.settings, self.memory_mb, self.targets = settings, memory_mb, len(targets)
        pixels = atoms.flatten(2).mT
        measured = (pixels @ cameras.T).flatten(1)
        # A window's mean is measured and restored directly, so the atoms are relative to their own.
        means = measured.mean(1, keepdim=True)
        self._wanted = (pixels @ targets.T).flatten(1).sub_(means)
        self._coder = Coder(
            measured - means,
            selection="gain",
            ridge=settings.ridge,
            half_search=True,
            memory_mb=1 + memory_mb // 4,
        )

    def code(self, windows: Tensor) -> Codes:
        """(windows, 8, 8, cameras)."""
        signals = windows.flatten(1)
        return self._coder(
            signals - signals.mean(1, keepdim=True), self.settings.max_atoms, self.settings.penalty
        )

    def decode(self, windows: Tensor, codes: Codes) -> Tensor:
        """(windows, 8, 8, targets)."""
        patches = codes.combine(self._wanted).view(len(windows), PATCH_PX, PATCH_PX, self.targets)
        return patches.add_(windows.mean((1, 2, 3), keepdim=True))


class Plane:
    """One colour channel of the cameras, (height, width, cameras), coded in distinct windows."""

    def __init__(self, solver: PatchSolver, pixels: Tensor) -> None:
        self._solver, self._size = solver, pixels.shape[:2]
        rows, columns = (-(-each // PATCH_PX) for each in self._size)
        # A spare block all round, so that every sliding window exists.
        padding = (
            PATCH_PX,
            PATCH_PX * (columns + 1) - self._size[1],
            PATCH_PX,
            PATCH_PX * (rows + 1) - self._size[0],
        )
        padded = F.pad(pixels.permute(2, 0, 1), padding, mode="replicate").permute(1, 2, 0).contiguous()
        self._windows = padded.unfold(0, PATCH_PX, 1).unfold(1, PATCH_PX, 1).permute(0, 1, 3, 4, 2)
        self._blocks = self._windows[PATCH_PX:-1:PATCH_PX, PATCH_PX:-1:PATCH_PX]
        self.codes = codes = solver.code(self._blocks.flatten(0, 1))
        settings = solver.settings
        if settings.sliding == "local":
            length = self._blocks[0, 0].numel()
            found = disaster_areas(codes.residuals, codes.counts, length, settings.mu_m, settings.mu_alpha)
        else:
            found = torch.full_like(codes.counts, settings.sliding == "global", dtype=torch.bool)
        self.disasters = found.view(rows, columns)
        """Which blocks the sliding window covers."""

    def pieces(self) -> Iterator[tuple[slice, slice, Tensor]]:
        """The new views, a row of blocks at a time: their rows, columns and (height, width, targets)."""
        rows, columns = self.disasters.shape
        block_bytes = 4 * PATCH_PX**2 * self._solver.targets * (PATCH_PX // self._solver.settings.step) ** 2
        across = max(1, self._solver.memory_mb * 2**20 // (8 * block_bytes))
        for left in range(0, columns, across):
            right = min(left + across, columns)
            above = self._slide(-1, left, right)
            for row in range(rows):
                first = row * columns
                blocks = self._solver.decode(
                    self._blocks[row, left:right], self.codes[first + left : first + right]
                )
                here = self._slide(row, left, right)
                hit = self.disasters[row, left:right].nonzero()[:, 0]
                if len(hit):
                    blocks[hit] = self._merge(above, here, hit, blocks[hit])
                above = here
                y, x = row * PATCH_PX, left * PATCH_PX
                piece = blocks.transpose(0, 1).flatten(1, 2)[: self._size[0] - y, : self._size[1] - x]
                yield slice(y, y + len(piece)), slice(x, x + piece.shape[1]), piece

    def _slide(self, row: int, left: int, right: int) -> tuple[Tensor, Tensor]:
        """Solve the sliding windows whose top-left corners lie in blocks [row, left − 1 : right].

        Returns their patches, and (shifts down, shifts across, blocks) indices into them. Only windows
        within half a block of a disaster are solved; the others get index 0, a patch of infinities.
        """
        shifts = torch.arange(0, PATCH_PX, self._solver.settings.step, device=self.disasters.device)
        serves = torch.stack(
            [shifts <= PATCH_PX // 2, shifts >= PATCH_PX // 2], 1
        ).float()  # this block, the next
        near = F.pad(self.disasters.float(), (1, 1, 1, 1))[row + 1 : row + 3, left : right + 2].unfold(
            1, 2, 1
        )
        needed = torch.einsum("yi,xj,ibj->yxb", serves, serves, near) > 0
        needed[0, 0] = False  # the distinct windows
        down, across, block = needed.nonzero().T
        windows = self._windows[
            (row + 1) * PATCH_PX + shifts[down], (left + block) * PATCH_PX + shifts[across]
        ]
        patches = self._solver.decode(windows, self._solver.code(windows))
        indices = needed.flatten().cumsum(0).view_as(needed) * needed
        return F.pad(patches, (0, 0, 0, 0, 0, 0, 1, 0), value=torch.inf), indices

    def _merge(
        self, above: tuple[Tensor, Tensor], here: tuple[Tensor, Tensor], hit: Tensor, distinct: Tensor
    ) -> Tensor:
        """The median, for each pixel of the `hit` blocks, over the solved windows that cover it."""
        step = self._solver.settings.step
        pixels = torch.arange(PATCH_PX, device=hit.device)
        shifts = pixels[::step]
        # Axes: shift down, shift across, block, y, x. A pixel before the shift lies in the previous window.
        y = pixels[:, None] - shifts[:, None, None, None, None]
        x = pixels - shifts[:, None, None, None]
        indices = torch.stack([above[1], torch.where(here[1] > 0, here[1] + len(above[0]), 0)])
        phases = shifts // step
        windows = indices[
            (y >= 0).long(),
            phases[:, None, None, None, None],
            phases[:, None, None, None],
            hit[:, None, None] + (x >= 0),
        ]
        sources = ((windows * PATCH_PX + y % PATCH_PX) * PATCH_PX + x % PATCH_PX).flatten(0, 1)
        candidates = F.embedding(sources, torch.cat([above[0], here[0]]).flatten(0, 2))
        candidates[0] = distinct
        return compute_median(candidates, 1 + (windows > 0).sum((0, 1))[..., None])


def compute_median(candidates: Tensor, counts: Tensor) -> Tensor:
    """The median along the first axis, a power of two long, of the `counts` values that are not infinite.

    A sorting network of whole-tensor minima and maxima is ten times as fast as `torch.sort` on so few.
    """
    ranked = list(candidates)
    spare = torch.empty_like(ranked[0])
    for low, high in _build_sorting_network(len(ranked)):
        torch.minimum(ranked[low], ranked[high], out=spare)
        torch.maximum(ranked[low], ranked[high], out=ranked[high])
        ranked[low], spare = spare, ranked[low]
    lower_half = torch.stack(ranked[: len(ranked) // 2 + 1])
    middle = torch.stack([(counts - 1) // 2, counts // 2]).expand(2, *spare.shape)
    return lower_half.gather(0, middle).mean(0)


@cache
def _build_sorting_network(size: int) -> list[tuple[int, int]]:
    """The comparisons of Batcher's odd-even merge sort."""

    def merge(places: range) -> list[tuple[int, int]]:
        if len(places) == 2:
            return [(places[0], places[1])]
        return [*merge(places[::2]), *merge(places[1::2]), *zip(places[1:-1:2], places[2::2], strict=True)]

    def sort(places: range) -> list[tuple[int, int]]:
        half = len(places) // 2
        return [*sort(places[:half]), *sort(places[half:]), *merge(places)] if half else []

    return sort(range(size))
