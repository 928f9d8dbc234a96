"""The Muon optimizer (Jordan et al., 2024) for convolution weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from recon.devices import get_network_dtype

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
UPDATE_RMS = 0.2
"""About that of AdamW, so that both take similar learning rates."""


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of each wide matrix of a batch close to 1. Zero padding stays zero."""
    x: Tensor = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(
        get_network_dtype(matrices.device)
    )
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.float()


class Muon(torch.optim.Optimizer):
    """Unlike `torch.optim.Muon`, it takes 4-D weights, and orthogonalizes all of them in one padded batch."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": learning_rate, "weight_decay": weight_decay})
        self._parameters: list[Tensor] = self.param_groups[0]["params"]
        shapes = [sorted((len(weight), weight[0].numel())) for weight in self._parameters]
        row_count, column_count = map(max, zip(*shapes, strict=True))
        self._batch = self._parameters[0].new_zeros(len(shapes), row_count, column_count)
        self._gains = self._batch.new_tensor([UPDATE_RMS * columns**0.5 for _, columns in shapes]).view(
            -1, 1, 1
        )
        self._views = []
        for matrix, weight, (rows, columns) in zip(self._batch, self._parameters, shapes, strict=True):
            view = matrix[:rows, :columns]
            self._views.append((view if rows == len(weight) else view.T).unflatten(1, weight.shape[1:]))

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,), weights = self.param_groups, self._parameters
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_copy_(self._views, torch._foreach_lerp(gradients, momenta, MOMENTUM))
        torch.mul(orthogonalize_matrices(self._batch), self._gains, out=self._batch)
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(weights, self._views, alpha=-group["lr"])
