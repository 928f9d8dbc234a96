import os
import sys
from pathlib import Path

import pytest

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# Subprocesses do not inherit pytest's `filterwarnings`.
os.environ["PYTHONWARNINGS"] = ",".join(
    f"error::{category}" for category in ("DeprecationWarning", "PendingDeprecationWarning", "FutureWarning")
)


# pyproject.toml omits these on Python 3.15, for which they have no wheels.
OMITTED_MODULES = ("h5py", "skimage") if sys.version_info >= (3, 15) else ()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Report a test as skipped if the import of one of `OMITTED_MODULES` caused its failure."""
    report = yield
    error = call.excinfo.value if report.failed and call.excinfo else None
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name in OMITTED_MODULES:
            report.outcome = "skipped"
            report.longrepr = (str(item.path), item.location[1], f"{error.name} is not installed")
            break
        error = error.__cause__ or error.__context__
    return report


@pytest.fixture(scope="session")
def shared():
    """Third-party data beside the checkout. It is not part of the project, so it may be absent."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no third-party data beside the checkout")
    return folder


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """Keep caches, logs and settings out of the user's own folders."""
    home = tmp_path_factory.mktemp("home")
    for kind in ("CACHE", "CONFIG", "DATA", "STATE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(home / kind.lower()))


@pytest.fixture(scope="session")
def best_weights_path(tmp_path_factory):
    """The shipped weights of `best` quality or, while there are none, untrained ones.

    With their output layers zeroed, the networks match random features and follow their geometric priors,
    which suffices for well-textured scenes.
    """
    import torch

    from recon.methods.efs.model import WEIGHTS_KIND, ViewSynthesisModel, has_shipped_weights
    from recon.weights import get_shipped_path, save_weights

    if has_shipped_weights():
        return get_shipped_path(WEIGHTS_KIND)
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "best.safetensors"
    tensors = ViewSynthesisModel().state_dict()
    for name, tensor in tensors.items():
        if "head" in name or name.endswith("bias"):
            tensor.zero_()
    tensors["refiner.head.bias"][3] = 4  # The logit of the upsampled candidate.
    save_weights(path, tensors, WEIGHTS_KIND, {})
    return path


@pytest.fixture
def best_weights(best_weights_path, monkeypatch):
    """Installs `best_weights_path` as the shipped weights."""
    monkeypatch.setattr("recon.methods.efs.model.get_shipped_path", lambda kind: best_weights_path)
    return best_weights_path
