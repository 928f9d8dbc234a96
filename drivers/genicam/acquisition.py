"""Frame acquisition: one thread per camera, clock synchronization and the queue of matched frame sets."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from time import perf_counter, perf_counter_ns

from drivers.frames import CameraHealth, Frame, FrameSet
from drivers.genicam.bandwidth import compute_buffer_count
from drivers.genicam.transport import CameraNodes, DeviceError, Transport
from drivers.genicam.triggering import TriggerRole, get_camera_family, wait_for_ptp
from drivers.settings import CameraSettings, Sync
from drivers.synchronization import LATCH_INTERVAL_NS, CameraClock, FrameMatcher

MAX_QUEUE_BYTES = 512 * 2**20
LATCH_ATTEMPTS = 5
MAX_LATCH_DURATION_NS = 200_000
"""A latch longer than this, and than twice the fastest latch, was delayed by the host."""
GRAB_TIMEOUT_S = 0.05
MAX_DELIVERY_LATENCY_NS = 250_000_000
"""Maximum frame latency, in addition to one period each for exposure and transfer."""
ACTION_LEAD_NS = 250_000_000
CLOCK_TOLERANCE_NS = 20_000_000


class FrameSetQueue:
    """A thread-safe matcher with a bounded queue. Overflow drops the oldest set, leaving an index gap."""

    def __init__(self, names: Sequence[str]) -> None:
        self._matcher = FrameMatcher(names)
        self._condition = threading.Condition()
        self._sets: deque[FrameSet] = deque()
        self._error: Exception | None = None

    @contextmanager
    def lock_matcher(self, *, flush: bool = False) -> Iterator[FrameMatcher]:
        """Yield the matcher under the lock, then enqueue the sets that it has completed."""
        with self._condition:
            yield self._matcher
            while frame_set := self._matcher.pop_set(flush=flush):
                self._sets.append(frame_set)
                max_frame_bytes = max(frame.pixels.nbytes for frame in frame_set.frames.values())
                set_bytes = max(max_frame_bytes * (len(frame_set.frames) + len(frame_set.missing)), 2**20)
                if len(self._sets) > max(MAX_QUEUE_BYTES // set_bytes, 2):
                    self._sets.popleft()
                self._condition.notify()

    def report_error(self, error: Exception) -> None:
        """Store a worker thread's unexpected exception, for `pop_set` to raise."""
        with self._condition:
            self._error = error
            self._condition.notify()

    def pop_set(self, timeout_s: float) -> FrameSet | None:
        with self._condition:
            self._condition.wait_for(lambda: self._sets or self._error, timeout_s)
            if self._error and not self._sets:
                raise self._error
            return self._sets.popleft() if self._sets else None

    def discard_sets(self, keep_count: int) -> None:
        with self._condition:
            while len(self._sets) > keep_count:
                self._sets.popleft()

    def get_health(self) -> dict[str, CameraHealth]:
        with self._condition:
            return self._matcher.get_health()


class ClockSynchronizer:
    """Maps one camera's timestamps to the host clock."""

    def __init__(self, nodes: CameraNodes) -> None:
        self._nodes, self._clock = nodes, CameraClock()
        self._latch_command = nodes.find_node("TimestampLatch", "GevTimestampControlLatch")
        self._timestamp_node = nodes.find_node("TimestampLatchValue", "GevTimestampValue", "Timestamp")
        self._can_latch = nodes.device.is_writable(self._latch_command)
        self._tick_ns = 1e9 / (nodes.get_float("GevTimestampTickFrequency", 0) or 1e9)
        self._next_update_ns = 0
        self._min_duration_ns = 2**63
        self.update_offset(4 * LATCH_ATTEMPTS)

    def read_camera_time_ns(self) -> int:
        return self._sample_clocks()[1]

    def _convert_ticks(self, ticks: int) -> int:
        return ticks if self._tick_ns == 1 else round(ticks * self._tick_ns)

    def _sample_clocks(self) -> tuple[int, int, int]:
        """Latch the camera's clock. Return (latch duration, camera time, host time at the midpoint) in ns."""
        with self._nodes.lock:
            before = perf_counter_ns()
            self._nodes.device.execute_command(self._latch_command)
            after = perf_counter_ns()
            camera_ns = self._convert_ticks(self._nodes.get_integer(self._timestamp_node))
            return after - before, camera_ns, (before + after) // 2

    def update_offset(self, attempts: int = LATCH_ATTEMPTS) -> None:
        """Resample the clock once per interval. This also detects a disconnection that raised no error."""
        if perf_counter_ns() < self._next_update_ns:
            return
        if self._can_latch:
            duration_ns, camera_ns, host_ns = min(self._sample_clocks() for _ in range(attempts))
            self._min_duration_ns = min(self._min_duration_ns, duration_ns)
            # A delayed latch gives only an interval, so clamp the prediction to that interval.
            is_delayed = duration_ns > max(MAX_LATCH_DURATION_NS, 2 * self._min_duration_ns)
            margin_ns = duration_ns // 2 if is_delayed else 0
            expected_ns = self._clock.convert_to_array_ns(camera_ns)
            array_ns = min(max(expected_ns, host_ns - margin_ns), host_ns + margin_ns)
            self._clock.add_latch_sample(camera_ns, array_ns)
        else:
            with self._nodes.lock:
                self._nodes.device.get_value("Width")
        self._next_update_ns = perf_counter_ns() + LATCH_INTERVAL_NS

    def convert_to_host_ns(self, timestamp: int, arrival_ns: int) -> int:
        """Return a frame's exposure time on the host clock."""
        if not self._can_latch:
            self._clock.add_arrival_sample(timestamp, arrival_ns)
            return self._clock.convert_to_array_ns(timestamp)
        # `timestamp` is in ticks or nanoseconds, depending on the library; only one is near the arrival.
        candidates_ns = map(self._clock.convert_to_array_ns, (timestamp, self._convert_ticks(timestamp)))
        return min(candidates_ns, key=lambda host_ns: abs(host_ns - arrival_ns))


class AcquisitionSession:
    """One acquisition run: arms the cameras, and owns their threads and the software trigger."""

    def __init__(
        self,
        cameras: Sequence[CameraNodes],
        roles: Mapping[str, TriggerRole],
        queue: FrameSetQueue,
        sync: Sync,
        rate_hz: float,
        actual: Mapping[str, CameraSettings],
    ) -> None:
        # The primary emits trigger pulses as soon as it starts, so it starts last.
        self._cameras = sorted(cameras, key=lambda nodes: roles[nodes.name].source is None)
        self._queue, self._sync = queue, sync
        self._armed_cameras: list[CameraNodes] = []
        self._threads: dict[str, threading.Thread] = {}
        self._stop_event = threading.Event()
        self._accept_after_ns = 2**63 if sync == "software" else 0
        self.disconnected_names: set[str] = set()
        self.update_settings(rate_hz, actual)

    def update_settings(self, rate_hz: float, actual: Mapping[str, CameraSettings]) -> None:
        self._period_s, self._actual = 1 / rate_hz, actual
        with self._queue.lock_matcher() as matcher:
            matcher.update_settings(self._sync, rate_hz, actual)

    def start_cameras(self, transport: Transport) -> None:
        """Arm every camera before the first pulse. On failure, stop those already started."""
        if self._sync == "ptp":
            wait_for_ptp(self._cameras)
        self._buffer_count = compute_buffer_count(self._cameras, 1 / self._period_s)
        clocks = [ClockSynchronizer(nodes) for nodes in self._cameras]
        # FLIR's black level is in percent. Other vendors use other units, and default to no offset.
        black_levels = [
            nodes.get_float("BlackLevel", 0) / 100 if get_camera_family(nodes.info.model) else 0.0
            for nodes in self._cameras
        ]
        try:
            for nodes in self._cameras:
                self._arm_camera(nodes)
            if self._sync == "ptp" and clocks:
                transport.schedule_action(clocks[0].read_camera_time_ns() + ACTION_LEAD_NS)
        except BaseException:
            self.stop_cameras()
            raise
        if self._sync == "external":  # Skip pulses that arrived while only some cameras were armed.
            self._accept_after_ns = perf_counter_ns() + CLOCK_TOLERANCE_NS
        with self._queue.lock_matcher() as matcher:
            for nodes in self._cameras:
                matcher.mark_restarted(nodes.name)
        for nodes, clock, black_level in zip(self._cameras, clocks, black_levels, strict=True):
            receive_frames = partial(self._receive_frames, nodes, clock, max(black_level, 0.0))
            self._spawn_thread(f"camera {nodes.name}", receive_frames)
        if self._sync == "software":
            self._spawn_thread("software trigger", self._run_trigger_loop)

    def stop_cameras(self) -> None:
        self._stop_event.set()
        while self._threads:
            self._threads.popitem()[1].join()
        while self._armed_cameras:  # The primary first.
            with suppress(DeviceError):
                self._armed_cameras.pop().device.stop_acquisition()
        with self._queue.lock_matcher(flush=True):
            pass

    def release_camera(self, name: str) -> None:
        """Detach a disconnected camera, so that it can be closed while the others stream."""
        self._threads.pop(f"camera {name}").join()
        with next(nodes for nodes in self._cameras if nodes.name == name).lock:
            self._armed_cameras = [nodes for nodes in self._armed_cameras if nodes.name != name]

    def _arm_camera(self, nodes: CameraNodes) -> None:
        try:
            nodes.device.start_acquisition(self._buffer_count)
        except DeviceError as error:
            raise DeviceError(f"camera {nodes.name} did not start: {error}") from None
        self._armed_cameras.append(nodes)

    def _spawn_thread(self, name: str, target: Callable[[], None]) -> None:
        def run_target() -> None:
            try:
                target()
            except Exception as error:
                self._queue.report_error(error)

        self._threads[name] = threading.Thread(target=run_target, name=name, daemon=True)
        self._threads[name].start()

    def _receive_frames(self, nodes: CameraNodes, clock: ClockSynchronizer, black_level: float) -> None:
        name = nodes.name
        try:
            while not self._stop_event.is_set():
                clock.update_offset()
                period_ns = round(self._period_s * 1e9)
                watermark_ns = perf_counter_ns() - 2 * period_ns - MAX_DELIVERY_LATENCY_NS
                result = nodes.device.grab_frame(GRAB_TIMEOUT_S)
                frame: Frame | None = None
                if result and result.frame:
                    time_ns = clock.convert_to_host_ns(result.frame.timestamp_ns, result.arrival_ns)
                    if time_ns < self._accept_after_ns:
                        continue
                    if time_ns < result.arrival_ns + CLOCK_TOLERANCE_NS:  # A later timestamp is corrupt.
                        gains = self._actual[name].white_balance
                        frame = replace(
                            result.frame, time_ns=time_ns, black_level=black_level, white_balance=gains
                        )
                with self._queue.lock_matcher() as matcher:
                    if frame:
                        matcher.push_frame(name, frame)
                    elif result:  # Older frames may still be in the camera's buffers.
                        matcher.push_incomplete(name, result.arrival_ns)
                        matcher.set_watermark(name, watermark_ns - self._buffer_count * period_ns)
                    else:
                        matcher.set_watermark(name, watermark_ns)
        except DeviceError:
            self._mark_disconnected(name)

    def _mark_disconnected(self, name: str) -> None:
        self.disconnected_names.add(name)
        with self._queue.lock_matcher() as matcher:
            matcher.mark_unplugged(name)

    def _send_software_trigger(self) -> None:
        for nodes in self._cameras:
            # A rejected trigger counts as missed. The camera's own thread detects a disconnection.
            if nodes.name not in self.disconnected_names:
                with nodes.lock, suppress(DeviceError):
                    if nodes in self._armed_cameras:
                        nodes.device.execute_command("TriggerSoftware")

    def _run_trigger_loop(self) -> None:
        self._send_software_trigger()  # Cameras may miss the first trigger, so its frames are discarded.
        max_exposure_s = max(camera.exposure_us for camera in self._actual.values()) / 1e6
        self._stop_event.wait(max_exposure_s + 0.1)
        self._accept_after_ns = perf_counter_ns() - CLOCK_TOLERANCE_NS
        next_trigger_s = perf_counter()
        while not self._stop_event.wait(max(next_trigger_s - perf_counter(), 0)):
            start_time_s = perf_counter()
            self._send_software_trigger()
            # Never catch up after a late trigger: matching needs a minimum interval between triggers.
            earliest_s = max(start_time_s + 0.9 * self._period_s, perf_counter() + 0.6 * self._period_s)
            next_trigger_s = max(next_trigger_s + self._period_s, earliest_s)
