"""The three networks of `best` quality, trained together and stored in one weights file."""

from pathlib import Path

import torch
from torch import Tensor, nn

from common.errors import PlenorigError
from common.progress import Progress
from recon.field import LightField
from recon.geometry.learned.estimation import estimate_learned_disparity
from recon.geometry.learned.plane_sweep import PlaneSweep
from recon.geometry.learned.refiner import Refiner
from recon.geometry.neighbours import Layout
from recon.methods.efs.synthesis import SourceEncoder, SynthesisNetwork
from recon.weights import get_shipped_path, load_into

WEIGHTS_KIND = "efs-best"


class ViewSynthesisModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sweep = PlaneSweep()
        self.refiner = Refiner()
        self.encoder = SourceEncoder()
        self.synthesis = SynthesisNetwork()

    def estimate_disparity(
        self, field: LightField, layout: Layout, device: torch.device, memory_mb: int, progress: Progress
    ) -> Tensor:
        """The counterpart of `recon.geometry.disparity.estimate_disparity`."""
        disparity = estimate_learned_disparity(
            self.sweep, self.refiner, field, layout, device, memory_mb, progress
        )
        return disparity.expand(-1, 2, -1, -1)


def has_shipped_weights() -> bool:
    return get_shipped_path(WEIGHTS_KIND).is_file()


def load_model(path: Path | None, device: torch.device) -> ViewSynthesisModel:
    """The model with the weights at `path`, or else the shipped ones."""
    if path is None and not has_shipped_weights():
        raise PlenorigError(
            "this version ships no weights for best quality; train them with "
            "`plenorig train efs --quality best`, and give them to efs as its weights"
        )
    return load_into(ViewSynthesisModel(), path or get_shipped_path(WEIGHTS_KIND), WEIGHTS_KIND).to(device)
