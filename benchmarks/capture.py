"""Recording and matching speed: `python -m benchmarks.capture [record] [limit] [match] [virtual]`.

Pre-rendered frames replace the cameras. The rest of the pipeline is unchanged: the GenICam
driver with a thread for each camera, a copy of each buffer, clock latching, matching and the recorder.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import psutil

from app.workflows.capture import record
from app.workflows.doctor import disk_bytes_s
from drivers import ArraySettings, Frame, FrameSet, VirtualArray, develop_set
from drivers.genicam.array import GenICamArray
from drivers.genicam.transport import Device, DeviceInfo, GrabResult, Transport, Value
from drivers.virtual.optics import Floats

WIDTH, HEIGHT = 1440, 1080
FRAME_MB = WIDTH * HEIGHT / 1e6
MAX_LAG_S = 0.5
"""A rate is sustained if no set is lost and the final lag is below this."""


class PlaybackDevice(Device):
    """A camera on a pulse generator, which loses frames when its buffers are full."""

    def __init__(self, serial: str, frames: Sequence[Floats], rate_hz: float) -> None:
        self.link, self._frames, self._period_ns = serial, frames, round(1e9 / rate_hz)
        self._nodes: dict[str, Value] = {"Width": WIDTH, "Height": HEIGHT, "PayloadSize": WIDTH * HEIGHT}
        self._nodes |= {"PixelFormat": "BayerRG8", "AcquisitionMode": "Continuous", "ExposureTime": 1.0}
        self._nodes |= {"TriggerSelector": "FrameStart", "TriggerSource": "Line3", "TriggerMode": "Off"}
        self._nodes |= {"TimestampLatch": 0, "TimestampLatchValue": 0}

    def is_readable(self, node: str) -> bool:
        return node in self._nodes

    is_writable = is_readable

    def get_value(self, node: str) -> Value:
        return self._nodes[node]

    def set_value(self, node: str, value: Value) -> None:
        self._nodes[node] = value

    def get_limits(self, node: str) -> tuple[float, float, int]:
        return 0, {"Width": WIDTH, "Height": HEIGHT}.get(node, 10**6), 1

    def get_entries(self, node: str) -> list[str]:
        return ["Off", "On"] if node == "TriggerMode" else [str(self._nodes[node])]

    def execute_command(self, node: str) -> None:
        self._nodes["TimestampLatchValue"] = time.perf_counter_ns()

    def start_acquisition(self, buffer_count: int) -> None:
        self._buffer_count, self._pulse = buffer_count, time.perf_counter_ns() // self._period_ns

    def grab_frame(self, timeout_s: float) -> GrabResult:
        now_ns = time.perf_counter_ns()
        pulse = self._pulse = max(self._pulse + 1, now_ns // self._period_ns - self._buffer_count)
        time.sleep(max(pulse * self._period_ns - now_ns, 0) / 1e9)
        pixels = self._frames[pulse % len(self._frames)].copy()
        return GrabResult(Frame(pixels, "BayerRG8", pulse, pulse * self._period_ns), time.perf_counter_ns())

    def stop_acquisition(self) -> None:
        """There is nothing to stop, close or tune."""

    close = optimize_packet_size = stop_acquisition


class PlaybackTransport(Transport):
    kind = "benchmark"

    def __init__(self, camera_count: int, frames: Sequence[Floats], rate_hz: float) -> None:
        self._camera_count, self._frames, self._rate_hz = camera_count, frames, rate_hz

    def find_devices(self) -> list[DeviceInfo]:
        return [DeviceInfo(f"{index:02}", "BFS", "GigE") for index in range(self._camera_count)]

    def open_device(self, serial: str) -> Device:
        return PlaybackDevice(serial, np.array(self._frames), self._rate_hz)

    def schedule_action(self, ptp_time_ns: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


def open_playback_array(camera_count: int, frames: Sequence[Floats], rate_hz: float) -> GenICamArray:
    settings = ArraySettings(rate_hz, "external", link_mb_s=1e5).changed(exposure_us=500)
    return GenICamArray(PlaybackTransport(camera_count, frames, rate_hz), settings=settings)


def measure_recording(frames: Sequence[Floats], rate_hz: float, seconds: float, directory: Path) -> bool:
    process, memory_mb, start_times_s = psutil.Process(), [], []

    def sample_memory(frames: FrameSet) -> None:
        start_times_s.append(start_times_s[0] if start_times_s else frames.time_s)
        memory_mb.append(process.memory_info().rss / 1e6)

    sets, cpu_s = round(rate_hz * seconds), time.process_time()
    with open_playback_array(5, frames, rate_hz) as array:
        take = record(array, directory / "take", sets=sets, on_set=sample_memory)
        lag_s = time.perf_counter() - start_times_s[0] - seconds
    cores = (time.process_time() - cpu_s) / seconds
    lost = sets - len(take.complete_frames) + len(take.damage())
    shutil.rmtree(take.path)
    quarters = ", ".join(f"{np.median(part):.0f}" for part in np.array_split(memory_mb, 4))
    print(
        f"record 5 × {rate_hz:g} fps for {seconds:g} s ({5 * FRAME_MB * rate_hz:.0f} MB/s): {lost} of {sets} "
        f"sets lost, finished {lag_s:.2f} s late, {cores:.2f} cores; MB in use by quarter: {quarters}, "
        f"peak {max(memory_mb):.0f}"
    )
    return not lost and lag_s < MAX_LAG_S


def measure_matching(frames: Sequence[Floats], rate_hz: float, seconds: float) -> bool:
    sets, cpu_s = round(rate_hz * seconds), time.process_time()
    with open_playback_array(16, frames, rate_hz) as array, array.streaming():
        first = last = array.still()
        complete = 0
        while last.index - first.index < sets:
            last = array.read() or last
            complete += last.complete
        lag_s = time.perf_counter() - last.time_s
    print(
        f"match 16 × {rate_hz:g} fps for {seconds:g} s ({16 * FRAME_MB * rate_hz:.0f} MB/s): "
        f"{last.index - first.index - complete} of {sets} sets lost, finished {lag_s:.2f} s late, "
        f"{(time.process_time() - cpu_s) / seconds:.2f} cores"
    )
    return complete == last.index - first.index and lag_s < MAX_LAG_S


def find_max_rate(rates_hz: Sequence[float], is_sustained: Callable[[float], bool]) -> float:
    max_rate_hz = 0.0
    for rate_hz in rates_hz:
        if not is_sustained(rate_hz):
            break
        max_rate_hz = rate_hz
    return max_rate_hz


def measure_virtual_array() -> None:
    def print_duration(label: str, operation: Callable[[], object], repeats: int) -> None:
        start_time_s = time.perf_counter()
        for _ in range(repeats):
            operation()
        print(f"virtual, 5 × 640×480, {label}: {(time.perf_counter() - start_time_s) / repeats * 1e3:.1f} ms")

    array = VirtualArray()
    array.start()
    print_duration("first set", array.read, 1)
    print_duration("later sets", array.read, 100)
    frames = array.still()
    print_duration("developing a set", lambda: develop_set(frames), 20)
    print_duration("developing a set fast", lambda: develop_set(frames, fast=True), 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["virtual", "record", "limit", "match"])
    parser.add_argument("--folder", type=Path, default=Path(), help="where to record; needs 15 GB")
    arguments = parser.parse_args()
    if "virtual" in arguments.parts:
        measure_virtual_array()
    with VirtualArray([(0, 0)], size=(WIDTH, HEIGHT)) as camera:
        frames = [camera.still().frames["cam0"].pixels for _ in range(4)]
    with tempfile.TemporaryDirectory(dir=arguments.folder) as temporary_directory:
        directory = Path(temporary_directory)
        if "record" in arguments.parts:
            measure_recording(frames, 30, 60, directory)
        if "limit" in arguments.parts:
            raw_mb_s = disk_bytes_s(directory, 4096) / 1e6
            rates_hz = 45, 60, 90, 120, 150, 180
            max_hz = find_max_rate(rates_hz, lambda rate: measure_recording(frames, rate, 8, directory))
            print(
                f"sustained: {max_hz:g} fps, {5 * FRAME_MB * max_hz:.0f} MB/s; raw disk: {raw_mb_s:.0f} MB/s"
            )
    if "match" in arguments.parts:
        max_hz = find_max_rate((60, 120, 180, 240, 360, 480), lambda rate: measure_matching(frames, rate, 5))
        print(f"sustained through matching: {max_hz:g} fps")


if __name__ == "__main__":
    main()
