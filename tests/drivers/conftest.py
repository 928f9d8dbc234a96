import os
import subprocess
import sys
import threading

import psutil
import pytest

import drivers
from drivers.genicam import array, bandwidth
from tests.drivers import fake_pyspin
from tests.drivers.fake_cameras import FakeCameraBus
from tests.drivers.helpers import wait_until


@pytest.fixture(autouse=True)
def assert_no_leaked_threads():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


@pytest.fixture
def bench(monkeypatch, tmp_path):
    """An empty `FakeCameraBus` behind a fake PySpin, whose system must be released by the end of the test."""
    bus = FakeCameraBus()
    module = fake_pyspin.create_module(bus)
    bus.system = module.System
    monkeypatch.setitem(sys.modules, "PySpin", module)
    monkeypatch.setattr(array, "RETRY_DELAYS_S", (0.01, 0.02, 0.04))
    monkeypatch.setattr(bandwidth, "USBFS_MEMORY", tmp_path / "usbfs_memory_mb")
    yield bus
    assert bus.system.instance_count == 0


class AravisCameras:
    """Five `arv-fake-gv-camera` processes, CAM1 to CAM5, on loopback addresses."""

    def __init__(self):
        self._processes = {}

    def start_camera(self, number, *options):
        command = ["arv-fake-gv-camera-0.8", "-i", f"127.0.0.{number}", "-s", f"CAM{number}", *options]
        self._processes[number] = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def kill_camera(self, number):
        process = self._processes.pop(number)
        process.kill()
        process.wait()

    def close(self):
        for number in list(self._processes):
            self.kill_camera(number)


@pytest.fixture
def aravis_cameras():
    if not os.environ.get("PLENORIG_TEST_ARAVIS"):
        pytest.skip(
            "GigE discovery broadcasts, so Aravis is tested only in a namespace: run .ci/aravis as root"
        )
    up = {name for name, interface in psutil.net_if_stats().items() if interface.isup}
    assert up == {"lo"}, "these tests must run in a loopback-only network namespace"
    cameras = AravisCameras()
    try:
        for number in range(1, 6):
            cameras.start_camera(number)
        wait_until(lambda: len(drivers.find_cameras("aravis")) == 5)
        yield cameras
    finally:
        cameras.close()
