"""The one sparse coder: batched orthogonal matching pursuit, and the paper's rule for doubtful codes.

Equation numbers refer to Cao, Geng and Li, "Dictionary-based light field acquisition using sparse camera
array" (2014). Signals and atoms are rows throughout.
"""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Selection = Literal["correlation", "gain"]
"""How the next atom is chosen: the best match to the residual (plain OMP, as in scikit-learn), or the
largest fall in the residual after refitting (order-recursive OMP, as in SPAMS, which the paper used)."""

_BLOCK = 64
"""Atoms are searched in blocks of this many, because `amax` is vectorised and `argmax` is not."""
_CACHED_BYTES = 4_000_000
"""Of one array of scores in a CPU batch, so that the working set stays in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Codes:
    """Sparse codes. Slots fill from the left; an unused slot has index 0 and coefficient 0."""

    indices: Tensor
    """(signals, slots), int64."""
    coefficients: Tensor
    """(signals, slots), for the atoms as they were given, whatever their norms."""
    counts: Tensor
    """(signals,), int64: the atoms in use (Eq. 7)."""
    residuals: Tensor
    """(signals,): the squared error left in each signal."""

    def __getitem__(self, signals: slice | Tensor) -> "Codes":
        return Codes(
            self.indices[signals], self.coefficients[signals], self.counts[signals], self.residuals[signals]
        )

    def combine(self, atoms: Tensor) -> Tensor:
        """(signals, length): the coded sums of `atoms` (atoms, length), of any length."""
        used = torch.arange(self.indices.shape[1], device=atoms.device) < self.counts[:, None]
        return F.embedding_bag(
            self.indices[used],
            atoms,
            self.counts.cumsum(0) - self.counts,
            mode="sum",
            per_sample_weights=self.coefficients[used],
        )


class Coder:
    """Codes signals over fixed atoms by greedy descent on ½‖signal − Σ αᵢ atomᵢ‖² + penalty ‖α‖₀ (Eq. 4).

    It keeps the atoms' Gram matrix, so make one and call it many times.

    Args:
        atoms: (atoms, length), float32, of any norms.
        ridge: adds ½ ridge ‖α‖² over unit-norm atoms, which keeps near-parallel atoms from cancelling
            one another with large coefficients.
        half_search: ranks the candidates with a float16 copy of that matrix, which is much faster over
            thousands of atoms. Near ties may go the other way; the coefficients stay exact.
        memory_mb: the working memory for one batch.
    """

    def __init__(
        self,
        atoms: Tensor,
        *,
        selection: Selection = "correlation",
        ridge: float = 0.0,
        half_search: bool = False,
        memory_mb: int = 256,
    ) -> None:
        self._by_gain, self._ridge, self._memory_mb = selection == "gain", ridge, memory_mb
        self._most_atoms = min(atoms.shape)
        atoms = F.pad(atoms, (0, 0, 0, -len(atoms) % _BLOCK))
        norms = atoms.norm(dim=1)
        self._inverse_norms = torch.where(norms > 0, 1 / norms, 0.0)
        self._atoms = atoms * self._inverse_norms[:, None]
        self._gram = _compute_gram(self._atoms)
        self._gram.diagonal().fill_(1 + ridge)
        self._search_gram = self._gram.half() if half_search else self._gram
        # An atom with less of its energy than this outside the chosen ones' span offers only rounding errors.
        self._least_novelty = 2e-3 if half_search else 1e-5

    def __call__(self, signals: Tensor, max_atoms: int, penalty: float = 0.0) -> Codes:
        """Code (signals, length). A signal is finished once no atom lowers its cost by `penalty`."""
        slots = min(max_atoms, self._most_atoms)
        indices = signals.new_zeros((len(signals), slots), dtype=torch.int64)
        coefficients = signals.new_zeros((len(signals), slots))
        residuals = torch.linalg.vector_norm(signals, dim=1).square()
        order = (residuals > 2 * penalty).nonzero()[:, 0]
        if penalty and slots > 8:  # Signals of like energy need like numbers of atoms, and finish together.
            order = order[residuals[order].argsort()]
        batch = self._batch_size(slots)
        for start in range(0, len(order), batch):
            rows = order[start : start + batch]
            chosen = signals.index_select(0, rows)
            # The floor keeps an exactly coded signal from taking atoms to fit its rounding errors.
            least_gains = (1e-10 * residuals[rows, None]).clamp(min=2 * penalty)
            found, amounts = self._pursue(chosen.clone(), least_gains, slots)
            used = slice(found.shape[1])
            indices[rows, used], coefficients[rows, used] = found, amounts * self._inverse_norms[found]
            chosen -= F.embedding_bag(found, self._atoms, mode="sum", per_sample_weights=amounts)
            residuals[rows] = torch.linalg.vector_norm(chosen, dim=1).square()
        filled = coefficients != 0
        return Codes(indices.mul_(filled), coefficients, filled.sum(1), residuals)

    def _batch_size(self, slots: int) -> int:
        atoms, length = self._atoms.shape
        fitting = self._memory_mb * 2**20 // (4 * (5 * atoms + 2 * slots**2 + 3 * length))
        cached = _CACHED_BYTES // (4 * atoms + 2 * length)
        return max(1, min(fitting, cached) if self._atoms.is_cpu else fitting)

    def _pursue(self, signals: Tensor, least_gains: Tensor, slots: int) -> tuple[Tensor, Tensor]:
        """Indices and coefficients for one batch, with as many slots as any signal tried.

        Each step adds one direction, orthogonal to those before it. `basis[:, k]` writes direction k
        as a sum of the chosen atoms, so its product with every atom is that same sum of Gram rows.
        """
        gram, whole = self._search_gram, 1 + self._ridge
        # Every atom's product with the residual, and its energy outside the span of the chosen ones.
        matches = _multiply_by_atoms(signals, self._atoms)
        novelty = torch.full_like(matches if self._by_gain else matches[:, :0], whole + self._least_novelty)
        scores = matches * matches
        rows = all_rows = torch.arange(len(signals), device=signals.device)
        indices = all_indices = rows.new_zeros((len(rows), slots))
        coefficients = all_coefficients = signals.new_zeros((len(rows), slots))
        basis = signals.new_empty((len(rows), slots, slots))
        for step in range(slots):
            indices[:, step : step + 1] = best = _find_row_maxima(scores)
            chosen, earlier = indices[:, : step + 1], basis[:, :step, : step + 1]
            earlier[:, :, step] = 0
            gram_row = self._gram.view(-1)[chosen.add(best, alpha=len(gram))]
            overlaps = (earlier * gram_row[:, None]).sum(2)
            outside = whole - (overlaps * overlaps).sum(1, keepdim=True)
            match = (signals * self._atoms.index_select(0, best[:, 0])).sum(1, keepdim=True)
            match -= (gram_row * coefficients[:, : step + 1]).sum(1, keepdim=True)
            going = (match * match > least_gains * outside) & (outside > self._least_novelty)
            least_gains = torch.where(going, least_gains, torch.inf)
            scale = torch.where(going, outside.rsqrt(), 0.0)
            amounts = match * scale
            direction = (earlier * overlaps[:, :, None]).sum(1)
            direction[:, step] = -1
            basis[:, step, : step + 1] = direction.mul_(-scale)
            coefficients[:, : step + 1].addcmul_(direction, amounts)
            if step == slots - 1:
                break

            # Counting makes an accelerator wait for the host, so there it is done only now and then.
            if (signals.is_cpu or step % 4 == 3) and (left := int(going.sum())) <= 0.85 * len(rows):
                if not left:
                    break
                # The unfinished signals at the end of the batch change places with finished ones.
                holes, movers = (~going[:left, 0]).nonzero()[:, 0], going[left:, 0].nonzero()[:, 0] + left
                swapped = torch.cat([holes, movers]), torch.cat([movers, holes])
                for each in (rows, indices, coefficients):
                    each.index_copy_(0, swapped[0], each.index_select(0, swapped[1]))
                state = matches, novelty, signals, least_gains, direction, amounts
                for each in (*state, basis[:, : step + 1, : step + 1]):
                    each.index_copy_(0, holes, each.index_select(0, movers))
                matches, novelty, signals, least_gains, direction, amounts = (each[:left] for each in state)
                rows, indices, coefficients, basis, scores, chosen = (
                    each[:left] for each in (rows, indices, coefficients, basis, scores, chosen)
                )

            products = F.embedding_bag(chosen, gram, mode="sum", per_sample_weights=direction.to(gram.dtype))
            if products.dtype != scores.dtype:
                products = scores.copy_(products)
            matches.addcmul_(products, amounts, value=-1).scatter_(1, chosen, 0.0)
            if self._by_gain:
                novelty.addcmul_(products, products, value=-1)
            torch.mul(matches, matches, out=scores)
            if self._by_gain:
                scores /= novelty
        back = all_rows.argsort()
        return all_indices[back, : step + 1], all_coefficients[back, : step + 1]


def _multiply_by_atoms(rows: Tensor, atoms: Tensor) -> Tensor:
    """`rows @ atoms.T`."""
    if not rows.is_cpu or len(rows) < 32:
        return rows @ atoms.T
    # oneDNN is twice as fast as MKL on AMD processors. Torch uses it for a 1×1 kernel only if dilated.
    image = rows.reshape(1, len(rows), 1, -1).permute(0, 3, 1, 2)
    return F.conv2d(image, atoms[:, :, None, None], dilation=2)[0, :, :, 0].T.contiguous()


def _compute_gram(atoms: Tensor) -> Tensor:
    """The atoms' products with one another. Only one triangle is computed."""
    gram = atoms.new_empty((len(atoms), len(atoms)))
    for top in range(0, len(atoms), 384):
        for left in range(0, top + 1, 384):
            down, across = slice(top, top + 384), slice(left, left + 384)
            block = _multiply_by_atoms(atoms[down], atoms[across])
            gram[down, across], gram[across, down] = block, block.T
    return gram


def _find_row_maxima(scores: Tensor) -> Tensor:
    """(rows, 1): where each row peaks. Rows are a whole number of blocks long."""
    if not scores.is_cpu:
        return scores.argmax(1, keepdim=True)
    bits = scores.view(torch.int32)  # Positive floats sort as their bits do, and integers compare faster.
    if scores.shape[1] == _BLOCK:
        return bits.max(1, keepdim=True).indices
    blocks = bits.view(len(bits), -1, _BLOCK)
    within = blocks.amax(1).max(1, keepdim=True).indices
    block = blocks.gather(2, within[:, None].expand(-1, blocks.shape[1], 1)).max(1).indices
    return within.add_(block, alpha=_BLOCK)


def omp(
    signals: Tensor,
    atoms: Tensor,
    max_atoms: int,
    penalty: float = 0.0,
    *,
    selection: Selection = "correlation",
    ridge: float = 0.0,
    half_search: bool = False,
    memory_mb: int = 256,
) -> Codes:
    """Code (signals, length) over (atoms, length) in one call; see `Coder`."""
    coder = Coder(atoms, selection=selection, ridge=ridge, half_search=half_search, memory_mb=memory_mb)
    return coder(signals, max_atoms, penalty)


def disaster_areas(residuals: Tensor, counts: Tensor, length: int, mu_m: float, mu_alpha: float) -> Tensor:
    """Which patches to code again (Eq. 6-8), as booleans in the shape of `residuals` and `counts`.

    A patch of `length` values from 0 to 1 is a disaster if its measurement's PSNR is under `mu_m` times
    the mean and it took more than `mu_alpha` times the mean number of atoms. Means run over the last
    axis, so leading axes (colour channels) are judged separately.
    """
    # A flat patch fits exactly. The floor, the rounding noise of 8 bits, keeps the mean finite.
    psnr = -10 * (residuals / length).clamp(min=1 / (12 * 255**2)).log10()
    atoms = counts.to(psnr.dtype)
    return (psnr < mu_m * psnr.mean(-1, keepdim=True)) & (atoms > mu_alpha * atoms.mean(-1, keepdim=True))
