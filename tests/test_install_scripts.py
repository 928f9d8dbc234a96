"""Interpreter selection and `make install`, on a copy of the scripts and with no network access."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]
WHEEL_NAME = "spinnaker_python-4.4.0.1-{tag}-none-any.whl"

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.fixture
def project_directory(tmp_path):
    directory = tmp_path / "my project"
    shutil.copytree(CHECKOUT / "scripts", directory / "scripts")
    shutil.copy(CHECKOUT / "Makefile", directory)
    (directory / "scripts/system-packages.sh").write_text("")  # tests must not call apt-get
    (directory / ".python-version").write_text("3.14\n")
    return directory


@pytest.fixture
def bin_directory(tmp_path):
    """The only directory on PATH, so that the host's interpreters are not found."""
    directory = tmp_path / "bin"
    directory.mkdir()
    for name in ("basename", "cat", "cksum", "grep", "make", "sed", "sh", "tee"):
        (directory / name).symlink_to(shutil.which(name))
    return directory


def write_fake_python(path, minor_version, *, is_inactive_shim=False):
    """Write an executable that runs `-c` scripts with the `sys.version_info` of Python 3.`minor_version`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"#!{sys.executable} -IS\n"
        "import os, sys\n"
        f"if {is_inactive_shim} and os.environ.get('PYENV_VERSION') != '3.{minor_version}': sys.exit(127)\n"
        f"sys.version_info, sys.executable = (3, {minor_version}, 0), {str(path)!r}\n"
        "script = sys.argv[2]\n"
        "del sys.argv[1:3]\n"
        "exec(script)\n"
    )
    path.chmod(0o755)


def write_wheel(path, module_name):
    name, version, *tag_parts = path.stem.split("-")
    metadata_directory = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{module_name}.py", "")
        wheel.writestr(
            f"{metadata_directory}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        wheel.writestr(
            f"{metadata_directory}/WHEEL",
            f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {'-'.join(tag_parts)}\n",
        )
        wheel.writestr(f"{metadata_directory}/RECORD", "")


@pytest.fixture
def run_command(project_directory, bin_directory):
    def run(*command, **variables):
        environment = {
            "PATH": str(bin_directory),
            "HOME": str(project_directory),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            **variables,
        }
        return subprocess.run(command, cwd=project_directory, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("installed_versions", "variables", "expected_path"),
    [
        ({"bin/python3": 15, "bin/python3.14": 14, "bin/python3.12": 12}, {}, "bin/python3.14"),
        ({"bin/python3": 15, "bin/python3.12": 12}, {}, "bin/python3.12"),
        ({"bin/python3": 15}, {}, "bin/python3"),
        ({"bin/python3.14": 14, "bin/python3": 15}, {"PYTHON": "python3"}, "bin/python3"),
        ({"bin/python3.14": 14, "my project/.venv/bin/python": 12}, {}, "my project/.venv/bin/python"),
        ({"bin/python3.14": 14, "my project/.venv/bin/python": 11}, {}, "bin/python3.14"),
        (
            {"bin/python3.14": 14, "bin/python3.12": 12, "my project/.venv/bin/python": 14},
            {"PYSPIN": WHEEL_NAME.format(tag="cp312")},
            "bin/python3.12",
        ),
        (
            {"bin/python3.14": 14, "bin/python3": 12},
            {"PYSPIN": WHEEL_NAME.format(tag="cp312")},
            "bin/python3",
        ),
    ],
)
def test_interpreter_selection(
    tmp_path, project_directory, run_command, installed_versions, variables, expected_path
):
    (project_directory / WHEEL_NAME.format(tag="cp312")).touch()
    for path, minor_version in installed_versions.items():
        write_fake_python(tmp_path / path, minor_version)
    assert run_command("sh", "scripts/find-python.sh", **variables).stdout == f"{tmp_path / expected_path}\n"


def test_an_inactive_pyenv_shim_is_selected(bin_directory, run_command):
    write_fake_python(bin_directory / "python3.12", 12, is_inactive_shim=True)
    assert run_command("sh", "scripts/find-python.sh").stdout == f"{bin_directory / 'python3.12'}\n"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["PYSPIN=missing.whl"], "PYSPIN=missing.whl: no such file"),
        (["PYSPIN=Makefile"], "expected a wheel named like"),
        ([f"PYSPIN={WHEEL_NAME.format(tag='cp310')}"], "is for Python 3.10"),
        ([f"PYSPIN={WHEEL_NAME.format(tag='cp312')}"], "requires Python 3.12, and none was found"),
        ([f"PYSPIN={WHEEL_NAME.format(tag='cp312')}", "PYTHON=python3.14"], "requires Python 3.12"),
        (["PYTHON=python3"], "requires Python 3.12 or later"),
    ],
)
def test_invalid_arguments_fail_before_creating_the_venv(
    project_directory, bin_directory, run_command, arguments, expected_message
):
    write_fake_python(bin_directory / "python3", 11)
    write_fake_python(bin_directory / "python3.14", 14)
    for tag in ("cp310", "cp312"):
        (project_directory / WHEEL_NAME.format(tag=tag)).touch()
    result = run_command("make", "run", *arguments)
    assert result.returncode != 0
    assert expected_message in result.stderr
    assert not (project_directory / ".venv").exists()


def test_pyspin_wheel_replaces_an_incompatible_venv_and_is_installed_once(
    project_directory, bin_directory, run_command
):
    minor_version = sys.version_info.minor
    (bin_directory / f"python3.{minor_version}").symlink_to(Path(sys.executable).resolve())
    write_fake_python(project_directory / ".venv/bin/python", minor_version + 1)
    (project_directory / ".venv/pyvenv.cfg").touch()
    # An in-tree backend that returns a prebuilt wheel replaces Plenorig and its dependencies.
    write_wheel(project_directory / "project-1-py3-none-any.whl", "project")
    (project_directory / "backend.py").write_text(
        "import os, shutil\n"
        "def build_editable(directory, *args, **kwargs):\n"
        "    return os.path.basename(shutil.copy('project-1-py3-none-any.whl', directory))\n"
    )
    pyproject_path = project_directory / "pyproject.toml"
    pyproject_path.write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    wheel_name = WHEEL_NAME.format(tag=f"cp3{minor_version}")
    write_wheel(project_directory / wheel_name, "PySpin")

    result = run_command("make", "install", f"PYSPIN=~/{wheel_name}")
    assert result.returncode == 0, result.stderr
    assert f"Recreating .venv with Python 3.{minor_version}" in result.stdout

    for arguments in ([], [f"PYSPIN={wheel_name}"]):
        result = run_command("make", "install", *arguments)
        assert (result.returncode, result.stdout) == (0, "")
    pyproject_path.write_text(pyproject_path.read_text() + "# modified\n")
    assert "Successfully installed project-1" in run_command("make", "install").stdout
    assert run_command(".venv/bin/python", "-c", "import PySpin, project").returncode == 0
