"""Reads takes: `take.json`, `index.jsonl` and the raw frames in `<camera>/<frame>.tif`.

The index has a line for each set, appended once all its frames are on the disk, and a last line when the
recording ends normally. Every indexed set is therefore readable, however the recording stopped.
"""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from common.errors import PlenorigError, require_within
from common.images import read_image
from common.storage import is_valid_filename, read_document
from drivers.frames import CameraHealth, CameraInfo, Frame, FrameSet
from drivers.settings import (
    PIXEL_FORMATS,
    ArraySettings,
    CameraSettings,
    parse,
    require_rate,
    require_white_balance,
)

HEADER_FILE, INDEX_FILE = "take.json", "index.jsonl"
TAKE_VERSION = 1


def get_frame_path(take: Path, camera: str, frame: int) -> Path:
    return take / camera / f"{frame:06}.tif"


@dataclass(frozen=True)
class TakeHeader:
    """The contents of `take.json`, written when a recording starts."""

    created: str
    """ISO 8601, with the time zone."""
    array: str
    cameras: tuple[CameraInfo, ...]
    settings: ArraySettings
    actual: dict[str, CameraSettings]
    rate_hz: float
    interval_s: float | None = None
    """The interval between the sets of a time-lapse."""
    rig: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        names = [camera.name for camera in self.cameras]
        if not names or sorted(names) != sorted(self.actual) or not all(map(is_valid_filename, names)):
            raise PlenorigError("its cameras do not match its settings and directories")
        require_rate(self.rate_hz)
        require_within("a sensor's size", [n for info in self.cameras for n in info.sensor_size], 1, 2**16)


@dataclass(frozen=True)
class TakeFooter:
    """The last line of the index."""

    sets: int
    """The expected number of sets, including lost sets."""
    health: dict[str, CameraHealth] = field(default_factory=dict)


@dataclass(frozen=True)
class FrameMetadata:
    """The fields of `Frame` other than its pixels."""

    pixel_format: str
    frame_id: int
    timestamp_ns: int
    time_ns: int
    black_level: float
    white_balance: tuple[float, float]

    def __post_init__(self) -> None:
        if self.pixel_format not in PIXEL_FORMATS:
            raise PlenorigError(f"{self.pixel_format!r} is not a pixel format")
        require_within("time_ns", self.time_ns, -(2**63), 2**63)
        require_within("the black level", self.black_level, 0, 0.9)
        require_white_balance(self.white_balance)


@dataclass(frozen=True)
class _IndexEntry:
    """One set's line in the index."""

    set: int
    frames: dict[str, FrameMetadata]
    settings: dict[str, CameraSettings] = field(default_factory=dict)
    """Stored only when they differ from the previous set's."""


class Take:
    """A recording. Sets are numbered by trigger from 0, so an entirely lost set leaves a gap."""

    def __init__(self, path: Path) -> None:
        if not is_take(path):
            raise PlenorigError(f"{path} is not a take: it has no {HEADER_FILE}")
        header_path = path / HEADER_FILE
        header = parse(TakeHeader, read_document(header_path, "take", TAKE_VERSION), str(header_path))
        self.path = path
        self.created, self.array, self.cameras = header.created, header.array, header.cameras
        self.names = tuple(camera.name for camera in header.cameras)
        self.settings, self.rate_hz, self.interval_s = header.settings, header.rate_hz, header.interval_s
        self.actual = header.actual
        """The initial read-back settings, by camera name. Geometry is constant within a take."""
        self.rig = header.rig
        """The JSON document of the rig that was active, if any."""
        self.footer: TakeFooter | None = None
        """None if the recording was interrupted or is in progress."""
        self._entries: dict[int, _IndexEntry] = {}
        self._read_index()

    def _read_index(self) -> None:
        index, settings = self.path / INDEX_FILE, self.actual
        if not index.is_file():
            raise PlenorigError(f"{self.path} has no {INDEX_FILE}")
        lines, last_set, names = index.read_bytes().rstrip().splitlines(), -1, set(self.names)
        for line_number, line in enumerate(lines, 1):
            error_prefix = f"{index}, line {line_number} is damaged"
            try:
                record = json.loads(line)
            except ValueError as error:
                if line.strip() and line_number < len(lines):  # Only the last line can be truncated.
                    raise PlenorigError(error_prefix) from error
                continue
            if isinstance(record, dict) and "end" in record:
                self.footer = parse(TakeFooter, record["end"], error_prefix)
                require_within(f"{error_prefix}: the number of sets", self.footer.sets, last_set + 1, 2**63)
                continue
            entry = parse(_IndexEntry, record, error_prefix)
            require_within(f"{error_prefix}: its set", entry.set, last_set + 1, 2**63)
            last_set, settings = entry.set, entry.settings or settings
            if not (entry.frames and entry.frames.keys() <= names == settings.keys()):
                raise PlenorigError(f"{error_prefix}: its cameras are not those of {HEADER_FILE}")
            self._entries[last_set] = replace(entry, settings=settings)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[FrameSet]:
        return map(self.read, self.frames)

    @cached_property
    def frames(self) -> tuple[int, ...]:
        """The numbers of the stored sets, complete or not."""
        return tuple(self._entries)

    @cached_property
    def complete_frames(self) -> tuple[int, ...]:
        return tuple(frame for frame, entry in self._entries.items() if len(entry.frames) == len(self.names))

    @property
    def lost_sets(self) -> int:
        """The number of expected sets that have no frames."""
        return (self.footer.sets if self.footer else max(self.frames, default=-1) + 1) - len(self)

    def _get_times_ns(self, frame: int) -> list[int]:
        return [metadata.time_ns for metadata in self._entries[frame].frames.values()]

    def time_s(self, frame: int) -> float:
        """Return the time of set `frame`, relative to the first set."""
        return (min(self._get_times_ns(frame)) - min(self._get_times_ns(self.frames[0]))) / 1e9

    @property
    def duration_s(self) -> float:
        return self.time_s(self.frames[-1]) + 1 / self.rate_hz if self.frames else 0.0

    @cached_property
    def skew_us(self) -> float:
        """The maximum spread of exposure times within a set."""
        return max(map(self.get_skew_us, self.frames), default=0.0)

    def get_skew_us(self, frame: int) -> float:
        """Return the spread of exposures within one set."""
        times_ns = self._get_times_ns(frame)
        return (max(times_ns) - min(times_ns)) / 1e3

    def get_cameras(self, frame: int) -> Collection[str]:
        """Return the names of the cameras that one set has."""
        return self._entries[frame].frames.keys()

    def read(self, frame: int | None = None, cameras: Collection[str] | None = None) -> FrameSet:
        """Read set `frame` (default: the first complete set), restricted to `cameras` if given."""
        if frame is None:
            if not self.complete_frames:
                raise PlenorigError(f"{self.path} has no set with a frame from every camera")
            frame = self.complete_frames[0]
        if frame not in self._entries:
            available = f"frames {self.frames[0]} to {self.frames[-1]}" if self.frames else "none"
            cause = "it was lost" if 0 <= frame < max(self.frames, default=0) else f"it contains {available}"
            raise PlenorigError(f"{self.path} has no frame {frame}: {cause}")
        entry = self._entries[frame]
        names = [name for name in cameras or self.names if name in entry.frames]
        frames = {name: self._read_frame(name, frame) for name in names}
        missing = tuple(name for name in self.names if name not in frames)
        return FrameSet(frame, frames, missing, entry.settings)

    def _read_frame(self, name: str, frame: int) -> Frame:
        path, metadata = get_frame_path(self.path, name, frame), self._entries[frame].frames[name]
        pixels, region = read_image(path), self.actual[name].region
        is_resized = region and pixels.shape != (region[3], region[2], 1)
        if is_resized or not metadata.pixel_format.endswith(str(8 * pixels.itemsize)):
            raise PlenorigError(f"{path} does not match the recorded frame size or bit depth")
        return Frame(pixels[..., 0], **vars(metadata))

    def losses(self) -> list[str]:
        """Return one message per cause of loss during recording. Losses do not invalidate a take."""
        lines = [] if self.footer else ["the recording was cut off; every set listed was completed first"]
        if self.lost_sets:
            lines.append(f"{self.lost_sets} of {self.lost_sets + len(self)} sets were lost whole")
        for name in self.names:
            if missing_count := sum(name not in entry.frames for entry in self._entries.values()):
                health = self.footer.health.get(name) if self.footer else None
                causes = (
                    health.trouble().removesuffix(f"{health.missing} missing").strip(", ") if health else ""
                )
                line = f"camera {name} is missing from {missing_count} of {len(self)} sets"
                lines.append(f"{line} ({causes})" if causes else line)
        return lines

    def damage(self) -> list[str]:
        """Return one message per camera whose indexed frame files are missing or truncated."""
        lines = []
        for name in self.names:
            min_bytes = self.actual[name].frame_bytes
            paths = (get_frame_path(self.path, name, n) for n in self.frames if name in self.get_cameras(n))
            if damaged := [path for path in paths if not path.is_file() or path.stat().st_size < min_bytes]:
                lines.append(f"camera {name}: {len(damaged)} frames missing or truncated, first {damaged[0]}")
        return lines


def is_take(path: Path) -> bool:
    return (path / HEADER_FILE).is_file()


def open_take(path: Path | str) -> Take:
    return Take(Path(path))
