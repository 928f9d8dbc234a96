"""The interface that virtual, replayed and real arrays share."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from common.errors import PlenorigError
from drivers.frames import CameraHealth, CameraInfo, FrameSet
from drivers.settings import ArraySettings, CameraSettings


class CameraArray(ABC):
    """Synchronized cameras. Only `health` is thread-safe; call everything else from one thread at a time.

    ```python
    with VirtualArray() as array:
        array.apply(array.settings.changed(exposure_us=5000))
        images = develop_set(array.still())
        array.start()
        frames = array.read()
    ```
    """

    kind: str
    """"virtual", "replay", "flir" or "aravis"."""
    cameras: tuple[CameraInfo, ...]
    settings: ArraySettings
    """The requested settings."""
    actual: Mapping[str, CameraSettings]
    """Read-back settings by camera name. `region` and `pixel_format` are never None."""
    rate_hz: float
    """The read-back frame rate."""
    running = False
    closed = False
    finished = False
    """Whether the stream has ended, as at the end of a replay."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(camera.name for camera in self.cameras)

    def apply(self, settings: ArraySettings) -> None:
        """Configure every camera, running or stopped. On `PlenorigError` the previous settings remain."""
        self._require_open()
        settings.require_cameras(self.names)
        self._apply(settings)
        self.settings = settings

    def start(self) -> None:
        """Arm every camera, then start triggering. Set indices and health counters restart from zero."""
        self._require_open()
        if not self.running:
            self._start()
            self.running = True

    def stop(self) -> None:
        if self.running:
            self.running = False
            self._stop()

    def close(self) -> None:
        """Stop and release the cameras. Idempotent."""
        if not self.closed:
            self.closed = True
            try:
                self.stop()
            finally:
                self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Run the array inside the block, then restore its previous running state."""
        was_running = self.running
        self.start()
        try:
            yield
        finally:
            if not was_running:
                self.stop()

    def read(self, timeout_s: float = 1.0) -> FrameSet | None:
        """Return the next set, complete or not, or None after `timeout_s`. Use it for recording."""
        if not self.running:
            raise PlenorigError("the array is not running; start it first")
        return self._read(timeout_s)

    def latest(self, timeout_s: float = 1.0) -> FrameSet | None:
        """Discard all queued sets but the most recent, then `read`. Use it for previews."""
        self.discard_backlog(keep=1)
        return self.read(timeout_s)

    def still(self, timeout_s: float = 10.0) -> FrameSet:
        """Return a complete set exposed after this call. A stopped array is started temporarily."""
        with self.streaming():
            request_time_ns = self._get_time_ns()
            deadline = time.monotonic() + timeout_s + 2 / self.rate_hz
            frame_set = self.latest()
            while not (frame_set and frame_set.complete and frame_set.time_ns >= request_time_ns):
                if self.finished or time.monotonic() > deadline:
                    cause = "; ".join(self.troubles()) or "no camera sent a frame"
                    raise PlenorigError(f"no complete set arrived: {cause}")
                frame_set = self.read(0.2)
            return frame_set

    def troubles(self) -> list[str]:
        """Return one warning per camera that is unresponsive or unplugged, or has lost frames."""
        return [
            f"camera {name}: {summary}" + (f" ({hint})" if (hint := self.advice(name)) else "")
            for name, health in self.health().items()
            if (summary := health.trouble())
        ]

    def advice(self, name: str) -> str:
        """Return a suggested fix for the warning about camera `name`, or an empty string."""
        return ""

    def discard_backlog(self, keep: int = 0) -> None:
        """Discard the queued sets, except the `keep` most recent."""
        return

    def _require_open(self) -> None:
        if self.closed:
            raise PlenorigError("the array is closed")

    @abstractmethod
    def health(self) -> dict[str, CameraHealth]:
        """Return a snapshot of the health counters, by camera name."""

    @abstractmethod
    def _apply(self, settings: ArraySettings) -> None:
        """Set `actual` and `rate_hz`."""

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _read(self, timeout_s: float) -> FrameSet | None: ...

    # Optional hooks for hardware-backed arrays.

    def _stop(self) -> None:
        return

    def _close(self) -> None:
        return

    def _get_time_ns(self) -> int:
        """Return the array's time. The default accepts every set, for arrays that expose only when read."""
        return -(2**63)


class FramePacer:
    """Paces a simulated stream to real time. A slow reader delays the stream and loses no sets."""

    def __init__(self) -> None:
        self._deadline_s = 0.0

    def wait_for_tick(self, period_s: float, timeout_s: float) -> bool:
        """Sleep until the next set's deadline, for at most `timeout_s`. Return whether it was reached."""
        now = time.monotonic()
        time.sleep(min(max(self._deadline_s - now, 0), timeout_s))
        if self._deadline_s - now > timeout_s:
            return False
        self._deadline_s = max(self._deadline_s + period_s, now + period_s / 2)
        return True
