"""Checks what capture and reconstruction need from this computer, and says how to supply what is missing."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from app.workflows.capture import set_bytes
from common.errors import PlenorigError
from common.storage import find_existing_ancestor
from drivers import CameraArray
from drivers.genicam import aravis, bandwidth, spinnaker
from drivers.genicam.array import GenICamArray

DEFAULT_BYTES_S = 5 * 1440 * 1080 * 30
DISK_TEST_MB = 256
PYSPIN_PYTHON = (3, 12)
WIRING_TEST_S = 2.0


@dataclass(frozen=True)
class CheckResult:
    subject: str
    verdict: Literal["ok", "note", "fail"]
    """A note is about something optional, or a limit that may not matter."""
    detail: str
    remedy: str = ""


def check_computer() -> Iterator[CheckResult]:
    """Nothing here looks for cameras."""
    yield check_gpu()
    yield check_qt()
    yield check_pyspin()
    yield check_aravis()
    yield check_usb_memory()


def check_gpu() -> CheckResult:
    import torch

    if torch.cuda.is_available():
        return CheckResult("GPU", "ok", f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}")
    if torch.backends.mps.is_available():
        return CheckResult("GPU", "ok", "Apple GPU, through MPS")
    remedy = "install the NVIDIA driver" if torch.version.cuda else "install the CUDA build from pytorch.org"
    detail = f"torch {torch.__version__} finds none, so reconstruction runs on the CPU"
    return CheckResult("GPU", "note", detail, f"if this computer has an NVIDIA card, {remedy}")


def get_debian_package(library: str) -> str:
    """The package that holds a shared library, by Debian's naming rule."""
    if library.startswith(("libglib-", "libgthread-")):
        return "libglib2.0-0"
    name, _, version = library.lower().partition(".so.")
    return f"{name}{'-' * name[-1].isdigit()}{version}"


def check_qt() -> CheckResult:
    spec = importlib.util.find_spec("PyQt6")
    if not spec or not spec.submodule_search_locations:
        return CheckResult("Qt", "fail", "PyQt6 is not installed", "run: pip install PyQt6")
    missing: list[str] = []
    plugin = Path(spec.submodule_search_locations[0], "Qt6/plugins/platforms/libqxcb.so")
    if plugin.exists():
        listing = subprocess.run(["ldd", plugin], capture_output=True, text=True, check=False).stdout
        missing = sorted(set(re.findall(r"(\S+) => not found", listing)))
    if missing:
        remedy = f"run: sudo apt-get install {' '.join(sorted(set(map(get_debian_package, missing))))}"
        return CheckResult("Qt", "fail", f"the window needs {', '.join(missing)}", remedy)
    return CheckResult("Qt", "ok", "its libraries are all present")


def _version(distribution: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=distribution)), None)


def check_pyspin() -> CheckResult:
    if _version("pyspin"):
        detail = "the installed pyspin is a terminal spinner from PyPI, not Teledyne's library"
        return CheckResult(
            "PySpin", "fail", detail, f"run: pip uninstall pyspin, then {spinnaker.INSTALL_HINT}"
        )
    version = _version("spinnaker-python")
    if version and [int(part) for part in re.findall(r"\d+", version)[:2]] < [4, 4]:
        return CheckResult("PySpin", "fail", f"version {version} is too old", spinnaker.INSTALL_HINT)
    try:
        spinnaker.import_pyspin()
    except PlenorigError as error:
        if not isinstance(error.__cause__, ModuleNotFoundError):
            return CheckResult("PySpin", "fail", str(error).partition("; ")[0], spinnaker.INSTALL_HINT)
        remedy = spinnaker.INSTALL_HINT
        if sys.version_info[:2] != PYSPIN_PYTHON:
            remedy = "remake .venv with make PYTHON=python3.12, since PySpin has no wheel for Python "
            remedy += f"{sys.version_info[0]}.{sys.version_info[1]}; then {spinnaker.INSTALL_HINT}"
        return CheckResult("PySpin", "note", "not installed; only --array flir needs it", remedy)
    return CheckResult("PySpin", "ok", f"version {version or 'unknown'}")


def check_aravis() -> CheckResult:
    try:
        aravis.import_aravis()
    except PlenorigError:
        return CheckResult(
            "Aravis", "note", "not installed; only --array aravis needs it", aravis.INSTALL_HINT
        )
    return CheckResult("Aravis", "ok", "installed")


def check_usb_memory() -> CheckResult:
    limit_mb = bandwidth.read_usb_memory_limit_mb()
    if limit_mb is not None and limit_mb < 1000:
        detail = f"{limit_mb} MB of buffers is too little for an array of USB cameras"
        return CheckResult("USB memory", "note", detail, bandwidth.format_usb_memory_fix())
    return CheckResult("USB memory", "ok", f"{limit_mb} MB of buffers" if limit_mb else "no limit is set")


def disk_bytes_s(folder: Path, megabytes: int) -> float:
    """The speed of one long write, through to the disk itself."""
    block = os.urandom(2**20)
    with tempfile.TemporaryFile(dir=find_existing_ancestor(folder), buffering=0) as file:
        began = time.perf_counter()
        for _ in range(megabytes):
            file.write(block)
        os.fsync(file.fileno())
        return megabytes * len(block) / (time.perf_counter() - began)


def check_disk(folder: Path, array: CameraArray | None = None) -> CheckResult:
    """Against what `array` records, or else against five 1440×1080 cameras at 30 sets a second."""
    try:
        speed = disk_bytes_s(folder, DISK_TEST_MB)
    except OSError as error:
        return CheckResult(
            "Disk", "fail", f"cannot write in {folder}: {error.strerror}", "record to another folder"
        )
    needed = set_bytes(array) * array.rate_hz if array else DEFAULT_BYTES_S
    who = "this array needs" if array else "five 1440×1080 cameras at 30 sets a second need"
    detail = f"{find_existing_ancestor(folder)} takes {speed / 1e6:.0f} MB/s; {who} {needed / 1e6:.0f}"
    if speed > 1.2 * needed:
        return CheckResult("Disk", "ok", detail)
    return CheckResult(
        "Disk", "fail" if array else "note", detail, "record to an NVMe disk, or lower the rate"
    )


def check_wiring(array: CameraArray, seconds: float | None = None) -> Iterator[CheckResult]:
    """Run the array, and check that every camera answers nearly every trigger."""
    with array.streaming():
        before, deadline = array.health(), time.monotonic() + (seconds or WIRING_TEST_S) + 4 / array.rate_hz
        while time.monotonic() < deadline and not array.finished:
            array.read(0.1)
        health = array.health()
    for name, now in health.items():
        received, missing = now.received - before[name].received, now.missing - before[name].missing
        role = f"{array.roles[name]}; " if isinstance(array, GenICamArray) else ""
        detail = f"{role}{received} of {received + missing} triggers gave a frame"
        if received:
            detail += f", {now.rate_hz:.1f} a second, at most {now.worst_skew_us:.0f} µs late"
        if received and missing <= 0.05 * received + 1 and now.state == "ok":
            yield CheckResult(f"Camera {name}", "ok", detail)
        else:
            yield CheckResult(f"Camera {name}", "fail", detail, array.advice(name))
    if array.settings.sync == "software":
        remedy = "wire the cameras for anything that moves"
        yield CheckResult("Sync", "note", "software triggers are sent one camera after another", remedy)
