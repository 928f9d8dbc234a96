"""Without h5py, HDF5 files raise an error with a suggested fix, and the other array formats still work."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from app.workflows.export import export
from common.errors import PlenorigError
from recon import load
from recon.files import containers
from tests.recon.files.scene import assert_same_views, known_scene

HDF5_FIXTURE = Path(__file__).parent / "fixtures/field-v1.h5"


@pytest.fixture(autouse=True)
def block_h5py(monkeypatch):
    # The name differs from "h5py" so that tests/conftest.py cannot report a failure here as a skip.
    def find_spec(name, path, target=None):
        if name == "h5py":
            raise ModuleNotFoundError("No module named 'h5py'", name="blocked")

    monkeypatch.delitem(sys.modules, "h5py", raising=False)
    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path])


@pytest.mark.parametrize("filename", ["field.h5", "version_7_3.mat"])
@pytest.mark.parametrize(
    ("python_version", "expected_fix"),
    [((3, 14), "pip install h5py"), ((3, 15), "install Plenorig on Python 3.14")],
)
def test_reading_names_the_file_and_the_fix(tmp_path, monkeypatch, filename, python_version, expected_fix):
    monkeypatch.setattr(containers, "sys", SimpleNamespace(version_info=python_version))
    with pytest.raises(PlenorigError, match=f"{filename} requires h5py.*{expected_fix}"):
        load(shutil.copy(HDF5_FIXTURE, tmp_path / filename))


def test_writing_raises_and_leaves_no_file(tmp_path):
    with pytest.raises(PlenorigError, match="writing an HDF5 file requires h5py"):
        export(known_scene((3, 5)), "h5", tmp_path / "field.h5")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["mat", "npy"])
def test_other_array_formats_round_trip(tmp_path, kind):
    field = known_scene((3, 5))
    assert_same_views(load(export(field, kind, tmp_path / "field").path), field)
