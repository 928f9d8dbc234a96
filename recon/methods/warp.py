"""The `warp` method: the geometry stage's own blend."""

import torch

from common.errors import PlenorigError
from recon.geometry.warp import Fusion
from recon.options import NoSettings, Options, parse_settings


def create_fusion(options: Options, device: torch.device) -> Fusion:
    parse_settings(NoSettings, options.settings)
    if options.weights:
        raise PlenorigError("warp has no weights; choose the method that they were trained for")
    return Fusion()
