"""A take, played back as an array."""

from dataclasses import replace

from common.errors import PlenorigError
from drivers.array import CameraArray, FramePacer
from drivers.frames import CameraHealth, FrameSet
from drivers.settings import ArraySettings
from drivers.take import Take


class ReplayArray(CameraArray):
    """Replays a take's sets, including its gaps. Every start rewinds to the beginning."""

    kind = "replay"

    def __init__(self, take: Take, *, realtime: bool = False, loop: bool = False) -> None:
        if not take.frames:
            raise PlenorigError(f"{take.path} contains no sets")
        self.take, self.realtime, self.loop = take, realtime, loop
        self.cameras, self.settings, self.actual = take.cameras, take.settings, take.actual
        self.rate_hz = take.rate_hz
        self._start()

    def health(self) -> dict[str, CameraHealth]:
        return {name: replace(health) for name, health in self._health.items()}

    def _apply(self, settings: ArraySettings) -> None:
        if settings != self.settings:
            raise PlenorigError("a take replays as it was recorded; its settings cannot change")

    def _start(self) -> None:
        self._played_count, self._index, self.finished = 0, -1, False
        self._pacer = FramePacer()
        self._health = {name: CameraHealth(rate_hz=self.rate_hz) for name in self.names}

    def _read(self, timeout_s: float) -> FrameSet | None:
        take = self.take
        period_s = 1 / self.rate_hz
        if self.finished or (self.realtime and not self._pacer.wait_for_tick(period_s, timeout_s)):
            return None
        loop_index, position = divmod(self._played_count, len(take))
        stored, offset_ns = take.read(take.frames[position]), round(loop_index * take.duration_s * 1e9)
        frames = {name: replace(raw, time_ns=raw.time_ns + offset_ns) for name, raw in stored.frames.items()}
        frame_set = replace(stored, index=stored.index + loop_index * (take.frames[-1] + 1), frames=frames)
        for name, health in self._health.items():
            health.missing += frame_set.index - self._index - (name in frame_set.frames)
            if frame := frame_set.frames.get(name):
                health.received += 1
                health.skew_us = (frame.time_ns - frame_set.time_ns) / 1e3
                health.worst_skew_us = max(health.worst_skew_us, health.skew_us)
        self._played_count += 1
        self._index, self.actual = frame_set.index, frame_set.settings
        self.finished = not self.loop and self._played_count == len(take)
        return frame_set
