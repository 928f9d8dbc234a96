"""Raw frames, frame sets and per-camera health counters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

from drivers.settings import CameraSettings


@dataclass(frozen=True)
class CameraInfo:
    name: str
    """The camera's key in sets, settings and takes. For a real camera, its serial number."""
    serial: str
    model: str
    sensor_size: tuple[int, int]
    """Width and height."""
    position: tuple[float, float] | None = None
    """Nominal (column, row), if known. Used only to arrange images for display."""


@dataclass(frozen=True, eq=False)
class Frame:
    """One raw exposure. `develop` converts it to an image."""

    pixels: NDArray[Any]
    """(height, width), uint8 or uint16, linear: grey, or a Bayer mosaic."""
    pixel_format: str
    frame_id: int = 0
    """The camera's frame counter, which may wrap."""
    timestamp_ns: int = 0
    """The exposure time on the camera's clock."""
    time_ns: int = 0
    """`timestamp_ns` on the array's clock, comparable between cameras."""
    black_level: float = 0.0
    """A fraction of full scale."""
    white_balance: tuple[float, float] = (1.0, 1.0)
    """Gains of red and blue, to apply in development."""


@dataclass(frozen=True, eq=False)
class FrameSet:
    """The frames exposed by one trigger."""

    index: int
    """The trigger count, so an entirely lost set leaves a gap."""
    frames: Mapping[str, Frame]
    """By camera name, in the array's order."""
    missing: tuple[str, ...] = ()
    """The names of the cameras without a frame in this set."""
    settings: Mapping[str, CameraSettings] = field(default_factory=dict)
    """The active read-back settings, by camera name."""

    @property
    def complete(self) -> bool:
        return not self.missing

    @property
    def time_ns(self) -> int:
        """The earliest exposure, on the array's clock."""
        return min(frame.time_ns for frame in self.frames.values())

    @property
    def time_s(self) -> float:
        return self.time_ns / 1e9

    @property
    def skew_us(self) -> float:
        """The interval between the earliest and the latest exposure."""
        return (max(frame.time_ns for frame in self.frames.values()) - self.time_ns) / 1e3


@dataclass
class CameraHealth:
    """One camera's state and counters since the array started."""

    state: Literal["ok", "silent", "unplugged"] = "ok"
    received: int = 0
    """Frames assigned to a set."""
    missing: int = 0
    """Sets without this camera. The next three fields count the causes identified so far."""
    dropped: int = 0
    """Frames exposed but lost in transfer."""
    incomplete: int = 0
    """Frames received incomplete, and discarded."""
    missed_triggers: int = 0
    skew_us: float = 0.0
    """The most recent frame's delay after the earliest exposure in its set."""
    worst_skew_us: float = 0.0
    rate_hz: float = 0.0
    """A moving average of the frame rate."""

    def trouble(self) -> str:
        """Summarize the abnormal state and the losses; return an empty string if there are none."""
        counts = {"dropped": self.dropped, "incomplete": self.incomplete}
        counts["missed triggers"] = self.missed_triggers
        counts["unexplained" if any(counts.values()) else "missing"] = self.missing - sum(counts.values())
        parts = [f"{count} {label}" for label, count in counts.items() if count > 0]
        return ", ".join(parts if self.state == "ok" else [self.state, *parts])
