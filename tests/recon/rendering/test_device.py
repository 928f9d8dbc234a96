"""The torch path, on the CPU against OpenCV, and on the meta device for where its tensors live."""

import gc
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from common.errors import PlenorigError
from recon import rendering
from recon.rendering import torch_backend
from recon.rendering.aperture import compute_baselines
from recon.rendering.parameters import RefocusParameters
from tests.recon.rendering.scene import mirrored, scene, worst

TORCH = torch.device("cpu")
LENSES = [
    {},
    {"linear": False},
    {"aperture": 1.2, "shape": "soft", "viewpoint": (1.3, 2.1)},
    {"tilt": (1.13, -2.07)},
    {"median": True},
    {"median": True, "tilt": (0.53, 0), "aperture": 0.4, "shape": "square", "viewpoint": (1.5, 1.5)},
]


@pytest.mark.parametrize("memory_mb", [2048, 1], ids=["one batch", "several"])
@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 3), (np.uint16, 1)])
@pytest.mark.parametrize("lens", LENSES, ids=str)
def test_torch_agrees_with_opencv(lens, dtype, channels, memory_mb, monkeypatch):
    monkeypatch.setattr(torch_backend, "MEMORY_MB", memory_mb)
    field, disparities = mirrored(scene(5, dtype, channels)[0], (-1, 1)), [0, 0.37, -2.6, 31.3]
    found = rendering.focal_stack(field, disparities, device=TORCH, **lens)
    assert found.dtype == dtype
    # Either may round the other way. At 16 bits, float32 places a sample to about a level of a steep edge.
    assert worst(found, rendering.focal_stack(field, disparities, **lens)) <= found.itemsize


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_all_in_focus_agrees_with_opencv(dtype):
    field, _ = scene(dtype=dtype)
    assert worst(rendering.all_in_focus(field, device=TORCH), rendering.all_in_focus(field)) <= 1


def test_views_may_be_read_only_and_strided():
    field, _ = scene(3)
    views = field.views[:, ::-1]
    views.flags.writeable = False
    field = replace(field, views=views)
    assert worst(rendering.refocus(field, 1, device=TORCH), rendering.refocus(field, 1)) <= 1


class HostWork(TorchDispatchMode):
    """Lists every operation that touches a tensor on the host."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        tensors = [each for each in tree_leaves((arguments, keywords, result)) if torch.is_tensor(each)]
        self.operations += [function.overloadpacket.__name__] * any(each.is_cpu for each in tensors)
        return result


@pytest.mark.parametrize("kind", ["flat", "median", "guided"])
def test_nothing_but_uploads_touches_the_host_and_none_is_in_a_loop(kind):
    field, _ = scene()
    weights = rendering.compute_aperture_weights(field)
    guided = {"disparity_offset": field.maps.disparity, "guide_weights": weights} if kind == "guided" else {}
    shot = RefocusParameters(
        compute_baselines(field, None), weights, srgb=True, median=kind == "median", **guided
    )
    resident = torch_backend.Resident(field, torch.device("meta"))  # where reading a value back raises
    with HostWork() as one:
        resident.stack(shot, [0.5])
    with HostWork() as many:
        stack = resident.stack(shot, [0.5, 1, 2], memory_mb=1)
    assert (stack.device.type, stack.shape) == ("meta", (3, *field.views.shape[1:]))
    assert set(many.operations) <= {"lift_fresh", "_to_copy"}
    assert many.operations == one.operations


def test_views_go_up_once_and_leave_with_their_field():
    field, _ = scene(3)
    gc.collect()
    before = len(torch_backend._residents)
    rendering.refocus(field, 0, device=TORCH)
    resident = torch_backend._residents[field]
    rendering.refocus(field, 1, aperture=1, device=TORCH)
    assert torch_backend._residents[field] is resident
    del field
    gc.collect()
    assert len(torch_backend._residents) == before


def test_a_full_device_gets_smaller_batches(monkeypatch):
    field, _ = scene(3)
    stack = torch_backend.Resident.stack

    def cramped(resident, shot, disparities, memory_mb, progress):
        if memory_mb > 100:
            raise torch.OutOfMemoryError
        return stack(resident, shot, disparities, memory_mb, progress)

    monkeypatch.setattr(torch_backend.Resident, "stack", cramped)
    assert worst(rendering.refocus(field, 1, device=TORCH), rendering.refocus(field, 1)) <= 1


def test_an_absent_device_is_named():
    with pytest.raises(PlenorigError, match="cuda:99"):
        rendering.refocus(scene(3)[0], 0, device="cuda:99")


def test_without_a_gpu_driver_torch_is_not_loaded():
    script = (
        "import sys, numpy, recon\n"
        "field = recon.LightField(numpy.zeros((2, 4, 4, 1), 'uint8'), [(0, 0), (1, 0)])\n"
        "recon.refocus(field, 0), recon.refocus(field, 0, device='auto')\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], env={"PATH": ""}).returncode == 0
