from pkgutil import resolve_name

import numpy as np
import pytest

import recon
from recon.geometry.warp import Fusion
from recon.methods.registry import METHODS, MethodSpec
from tests.recon.scenes import card_before_wall


class InvertingFusion(Fusion):
    def __init__(self, options, device):
        pass

    def fuse_warps(self, sources, cameras, warps):
        return 1 - warps.image


@pytest.mark.parametrize("spec", METHODS.values(), ids=METHODS)
def test_every_reference_resolves_and_a_method_has_one_implementation(spec):
    (implementation,) = filter(None, (spec.fusion_factory, spec.grid_synthesizer))
    assert all(callable(resolve_name(name)) for name in (implementation, *spec.trainers.values()))


def test_one_registry_entry_adds_a_method(monkeypatch):
    monkeypatch.setitem(METHODS, "invert", MethodSpec("Inverts", f"{__name__}:InvertingFusion"))
    sparse = card_before_wall([(0, 0), (2, 0)], -1, 1, size=(32, 48))
    inverted, warped = (recon.reconstruct(sparse, (1, 3), method) for method in ("invert", "warp"))
    assert inverted.method == "invert"
    np.testing.assert_allclose(255 - inverted.views[1], warped.views[1], atol=1)
