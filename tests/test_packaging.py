import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from app import __version__

CHECKOUT = Path(__file__).resolve().parents[1]


def test_the_demo_runs_from_a_built_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
        packed = set(wheel.namelist())
    assert f"plenorig-{__version__}.dist-info/METADATA" in packed
    packages = ("app", "calibration", "common", "drivers", "recon")
    files = (file for package in packages for file in (CHECKOUT / package).rglob("*.*"))
    assert {
        file.relative_to(CHECKOUT).as_posix() for file in files if "__pycache__" not in file.parts
    } <= packed

    script = "import main, recon; print(recon.__file__); main.main()"
    demo = subprocess.run(
        [sys.executable, "-c", script, "demo", "--out", "out"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stderr
    assert demo.stdout.startswith(str(site))
    assert len(list((tmp_path / "out").rglob("view_??_??.png"))) >= 49


def test_version_option_prints_the_latest_changelog_version():
    result = subprocess.run(
        [sys.executable, "main.py", "--version"], cwd=CHECKOUT, check=True, capture_output=True, text=True
    )
    changelog = (CHECKOUT / "CHANGELOG.md").read_text(encoding="utf-8")
    latest_version = changelog.split("\n## ")[1].split()[0]
    assert result.stdout == f"plenorig {latest_version}\n"


@pytest.mark.parametrize(
    ("python_version", "expected_names"),
    [("3.12", set()), ("3.14", set()), ("3.15", {"h5py"})],
)
def test_only_python_315_omits_dependencies(python_version, expected_names):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    omitted_names = {
        requirement.name
        for requirement in map(Requirement, project["dependencies"])
        if requirement.marker and not requirement.marker.evaluate({"python_version": python_version})
    }
    assert omitted_names == expected_names


def test_deprecation_warnings_fail_in_subprocesses():
    script = "import warnings; warnings.warn('obsolete', DeprecationWarning)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 1
