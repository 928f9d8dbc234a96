"""Map camera timestamps to the array's clock, and group frames into sets.

A camera's unwrapped frame IDs predict each frame's set index. Timestamps verify the prediction, because a
missed trigger leaves no gap in the IDs: a frame joins only simultaneous exposures, and its camera's count is
then re-anchored. The result is independent of the order in which cameras deliver.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from statistics import linear_regression

from drivers.frames import CameraHealth, Frame, FrameSet
from drivers.settings import CameraSettings, Sync

LATCH_INTERVAL_NS = 1_000_000_000
MAX_DRIFT = 500e-6
"""Crystal oscillators drift by under about 100 ppm, so a larger estimate is sample noise."""
CLOCK_RESET_THRESHOLD_NS = 5_000_000
"""A prediction error above this means that the camera's clock was reset."""
GIGE_MAX_FRAME_ID = 65535
"""GigE Vision frame IDs wrap from this value to 1."""
HARDWARE_TOLERANCE_NS = 2_000_000
UNRESPONSIVE_TIMEOUT_NS = 1_000_000_000
_MIN_TIME_NS = -(2**63)


class CameraClock:
    """A linear map from camera time to array time, fitted to the most recent samples."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, int]] = deque(maxlen=8)
        self._anchor_ns = 0
        self._offset_ns: int | None = None
        self._drift = 0.0

    def convert_to_array_ns(self, camera_ns: int) -> int:
        return camera_ns + (self._offset_ns or 0) + round(self._drift * (camera_ns - self._anchor_ns))

    def add_latch_sample(self, camera_ns: int, array_ns: int) -> None:
        """Update the fit with simultaneous readings of both clocks."""
        if abs(self.convert_to_array_ns(camera_ns) - array_ns) > CLOCK_RESET_THRESHOLD_NS:
            self._samples.clear()
        offset = array_ns - camera_ns
        self._samples.append((camera_ns, offset))
        self._anchor_ns, self._offset_ns, self._drift = camera_ns, offset, 0.0
        if self._samples[0][0] != camera_ns:
            ages = [sample_ns - camera_ns for sample_ns, _ in self._samples]
            changes = [sample_offset - offset for _, sample_offset in self._samples]
            drift, correction = linear_regression(ages, changes)
            if abs(drift) < MAX_DRIFT:
                self._offset_ns, self._drift = offset + round(correction), drift

    def add_arrival_sample(self, camera_ns: int, array_ns: int) -> None:
        """Update the offset from the minimum-latency frame arrival, for a camera that cannot latch."""
        offset = array_ns - camera_ns
        if self._offset_ns is not None and camera_ns > self._anchor_ns:
            offset = min(offset, self._offset_ns + round(MAX_DRIFT * (camera_ns - self._anchor_ns)))
        self._anchor_ns, self._offset_ns = camera_ns, offset


def compute_id_step(previous: int, current: int) -> int:
    """Return the number of exposures from ID `previous` to `current`, unwrapping 16 or 32 bits."""
    if current > previous:
        return current - previous
    modulus = GIGE_MAX_FRAME_ID if previous <= GIGE_MAX_FRAME_ID else 2**32
    step = (current - previous) % modulus
    return step if 0 < step < GIGE_MAX_FRAME_ID // 2 else 1  # Otherwise the counter restarted.


@dataclass
class _CameraStreamState:
    """One camera's unmatched frames and matching state."""

    health: CameraHealth = field(default_factory=CameraHealth)
    pending: deque[tuple[Frame, int]] = field(default_factory=deque)
    """Pairs of a frame and the number of incomplete frames immediately before it."""
    incomplete_streak: int = 0
    watermark_ns: int = _MIN_TIME_NS
    """Every frame exposed before this time has been delivered."""
    last_received_ns: int | None = None
    """The time of the most recent buffer, complete or not."""
    last_id: int | None = None
    last_index: int = -1
    last_time_ns: int | None = None

    def record_activity(self, time_ns: int) -> None:
        self.last_received_ns = time_ns
        if self.health.state == "silent":
            self.health.state = "ok"

    def predict_set_index(self) -> int | None:
        """Return the set index of the first pending frame, assuming that no trigger was missed."""
        if self.last_id is None:
            return None
        return self.last_index + compute_id_step(self.last_id, self.pending[0][0].frame_id)

    def pop_frame(self, index: int, set_time_ns: int) -> Frame:
        """Remove the first pending frame for set `index`, and count the losses since the previous frame."""
        predicted_index = self.predict_set_index()
        frame, incomplete = self.pending.popleft()
        health = self.health
        if predicted_index is not None:
            health.dropped += max(predicted_index - self.last_index - 1 - incomplete, 0)
            health.missed_triggers += index - predicted_index
        if self.last_time_ns is not None and frame.time_ns > self.last_time_ns:
            period_s = (frame.time_ns - self.last_time_ns) / 1e9
            health.rate_hz = 1 / (0.9 / health.rate_hz + 0.1 * period_s if health.rate_hz else period_s)
        health.received += 1
        health.skew_us = (frame.time_ns - set_time_ns) / 1e3
        health.worst_skew_us = max(health.worst_skew_us, health.skew_us)
        self.last_id, self.last_index, self.last_time_ns = frame.frame_id, index, frame.time_ns
        return frame


class FrameMatcher:
    """Groups frames into sets. Push each camera's frames in exposure order. Not thread-safe."""

    def __init__(self, names: Sequence[str]) -> None:
        self._streams = {name: _CameraStreamState() for name in names}
        self._index = -1
        self._time_ns: int | None = None
        self._tolerance_ns = HARDWARE_TOLERANCE_NS
        self._period_ns = 0.0
        self._is_periodic = False
        self._settings: Mapping[str, CameraSettings] = {}

    def update_settings(self, sync: Sync, rate_hz: float, settings: Mapping[str, CameraSettings]) -> None:
        """Set the trigger mode and rate. `settings` is attached to subsequent sets."""
        self._period_ns, self._is_periodic, self._settings = 1e9 / rate_hz, sync != "external", settings
        # Some cameras timestamp the end of the exposure, so unequal exposures spread the timestamps.
        exposures = [camera.exposure_us for camera in settings.values()]
        spread_ns = HARDWARE_TOLERANCE_NS + 1e3 * (max(exposures) - min(exposures))
        self._tolerance_ns = round(min(self._period_ns / 2, inf if sync == "software" else spread_ns))

    def push_frame(self, name: str, frame: Frame) -> None:
        stream = self._streams[name]
        stream.record_activity(frame.time_ns)
        if self._time_ns is not None and frame.time_ns <= self._time_ns + self._tolerance_ns:
            return  # Its set was already emitted. The resulting ID gap counts it as dropped.
        stream.pending.append((frame, stream.incomplete_streak))
        stream.incomplete_streak = 0

    def push_incomplete(self, name: str, arrival_ns: int) -> None:
        """Count an incomplete frame. Its ID and timestamp may be corrupt, so neither is used."""
        stream = self._streams[name]
        stream.record_activity(arrival_ns)
        stream.incomplete_streak += 1
        stream.health.incomplete += 1

    def set_watermark(self, name: str, until_ns: int) -> None:
        """Declare that every frame that camera `name` exposed before `until_ns` has been pushed."""
        stream = self._streams[name]
        stream.watermark_ns = until_ns
        if stream.last_received_ns is None:
            stream.last_received_ns = until_ns
        timeout_ns = max(UNRESPONSIVE_TIMEOUT_NS, 3 * self._period_ns)
        if stream.health.state == "ok" and until_ns - stream.last_received_ns > timeout_ns:
            stream.health.state, stream.health.rate_hz = "silent", 0.0

    def mark_unplugged(self, name: str) -> None:
        """Stop waiting for a camera."""
        self._streams[name].health.state, self._streams[name].health.rate_hz = "unplugged", 0.0

    def mark_restarted(self, name: str) -> None:
        """Reset the frame ID origin of camera `name`. Set indices continue."""
        stream = self._streams[name]
        stream.last_id = stream.last_time_ns = stream.last_received_ns = None
        stream.incomplete_streak, stream.health.state = 0, "ok"

    def pop_set(self, *, flush: bool = False) -> FrameSet | None:
        """Return the oldest set once no camera can add to it, or immediately if `flush` is set."""
        streams = self._streams
        times_ns = {name: stream.pending[0][0].time_ns for name, stream in streams.items() if stream.pending}
        time_ns = min(times_ns.values(), default=None)
        if time_ns is None:
            return None
        limit_ns = time_ns + self._tolerance_ns
        if not flush and any(
            not stream.pending and stream.watermark_ns < limit_ns and stream.health.state != "unplugged"
            for stream in streams.values()
        ):
            return None
        members = [name for name in times_ns if times_ns[name] <= limit_ns]
        index = max(self._index + 1, *(streams[name].predict_set_index() or 0 for name in members))
        if self._is_periodic and self._time_ns is not None:  # Count triggers that every camera missed.
            index = max(index, self._index + round((time_ns - self._time_ns) / self._period_ns))
        frames = {name: streams[name].pop_frame(index, time_ns) for name in members}
        for name, stream in streams.items():
            stream.health.missing += index - self._index - (name in frames)
        self._index, self._time_ns = index, time_ns
        return FrameSet(index, frames, tuple(name for name in streams if name not in frames), self._settings)

    def get_health(self) -> dict[str, CameraHealth]:
        return {name: replace(stream.health) for name, stream in self._streams.items()}
