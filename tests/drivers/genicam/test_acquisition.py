from unittest.mock import create_autospec

import pytest

from drivers.genicam import acquisition
from drivers.genicam.transport import CameraNodes, Device, DeviceInfo


class TickingCamera:
    """An older GigE camera, whose 125 MHz clock runs 50 ppm fast, on a host with simulated time."""

    def __init__(self):
        self.host_ns, self.host_delay_ns = 10**12, 0
        self.values = {
            "GevTimestampControlLatch": 0,
            "GevTimestampValue": 0,
            "GevTimestampTickFrequency": 125e6,
        }
        self.device = create_autospec(Device, instance=True)
        self.device.is_readable = self.device.is_writable = self.values.__contains__
        self.device.get_value, self.device.execute_command = self.values.get, self.latch_timestamp

    def get_ticks(self):
        return round((self.host_ns - 9 * 10**11) * 1.00005 / 8)

    def latch_timestamp(self, command):
        self.host_ns += 500_000
        self.values["GevTimestampValue"] = self.get_ticks()
        self.host_ns += 500_000 + self.host_delay_ns


@pytest.mark.parametrize("ns_per_count", [1, 8])
def test_delayed_latches_do_not_bias_tick_or_nanosecond_timestamps(monkeypatch, ns_per_count):
    camera = TickingCamera()
    monkeypatch.setattr(acquisition, "perf_counter_ns", lambda: camera.host_ns)
    synchronizer = acquisition.ClockSynchronizer(CameraNodes(DeviceInfo("1", "BFLY", "GigE"), camera.device))
    for second in range(600):
        camera.host_ns += 10**9
        camera.host_delay_ns = 10_000_000 * (second > 5)
        synchronizer.update_offset()
    exposed_ns = synchronizer.convert_to_host_ns(
        camera.get_ticks() * ns_per_count, camera.host_ns + 5_000_000
    )
    assert exposed_ns == pytest.approx(camera.host_ns, abs=50_000)  # Delayed latches would add 5 ms.
