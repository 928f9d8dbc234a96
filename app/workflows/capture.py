"""Stills, recordings and time-lapses."""

import shutil
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import ceil, inf
from pathlib import Path
from typing import Any

from common.errors import PlenorigError, require_within
from common.progress import Progress, ignore_progress
from common.storage import find_existing_ancestor as nearest_folder
from drivers import CameraArray, FrameSet, Recorder, Take, open_take

FIRST_FRAME_SET_TIMEOUT_S = 5.0
POLL_S = 0.1
SILENCE_S = 1.0


def set_bytes(array: CameraArray) -> int:
    """What one set takes on the disk."""
    return sum(camera.frame_bytes for camera in array.actual.values())


def read_rig(path: Path, array: CameraArray) -> dict[str, Any]:
    """The document to store in a take. A rig of other cameras is refused now, while a retake is cheap."""
    import calibration
    from app.workflows.image_sources.take import get_readouts

    rig = calibration.load(path)
    rig.adapt_to_readouts(get_readouts(array))
    return calibration.to_document(rig)


def record(
    array: CameraArray,
    out: Path,
    *,
    seconds: float | None = None,
    sets: int | None = None,
    interval_s: float | None = None,
    rig: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    stop: threading.Event | None = None,
    on_set: Callable[[FrameSet], None] | None = None,
    progress: Progress = ignore_progress,
) -> Take:
    """Record until `seconds` have passed, `sets` were due or `stop` is set, whichever comes first.

    One set is a still. With `interval_s` it is a time-lapse of stills. Recording begins with the first
    complete set, and from then on nothing is skipped in silence: see `Take.losses`. Cancelling through
    `progress` keeps the take so far.
    """
    for what, value in (("length", seconds), ("number of sets", sets), ("interval", interval_s)):
        if value is not None:
            require_within(f"the {what}", value, 1e-6, 1e12)
    if interval_s and interval_s * array.rate_hz < 0.999:
        raise PlenorigError(f"an interval of {interval_s:g} s is shorter than the array's frame period")
    length = _Length(array, seconds, sets, interval_s)
    # An open-ended take needs room for a set or two, or it would replace an older one and then hold nothing.
    needed = set_bytes(array) * (length.sets if length.sets < inf else 2)
    if needed > (free := shutil.disk_usage(nearest_folder(out)).free):
        raise PlenorigError(f"{out} needs {needed / 1e6:,.1f} MB, but its disk has {free / 1e6:,.1f} MB free")
    stop = stop or threading.Event()
    recorder = Recorder(out, array, rig=rig, interval_s=interval_s, overwrite=overwrite)
    with array.streaming(), recorder:
        first = _wait_for_first_set(array, stop, progress)
        frames: FrameSet | None = first
        began = heard = time.monotonic()
        while True:
            if frames:
                heard, number = time.monotonic(), length.number(frames, first)
                if length.excludes(number, frames.time_s - first.time_s):
                    recorder.close(length.expected_set_count)
                    break
                if not interval_s or (frames.complete and number >= recorder.expected_set_count):
                    recorder.add(replace(frames, index=number))
                if on_set:
                    on_set(frames)
            elif time.monotonic() > max(began + length.seconds, heard + SILENCE_S + 2 / array.rate_hz):
                recorder.close(
                    length.expected_set_count
                )  # With every camera silent, the host's clock ends the take.
                break
            troubles = "".join(f"; {line}" for line in array.troubles())
            progress(
                f"Recorded {recorder.sets_added} sets{troubles}", recorder.expected_set_count / length.sets
            )
            if recorder.expected_set_count >= length.sets or stop.is_set() or array.finished:
                break
            frames = array.read(POLL_S)
    return open_take(out)


class _Length:
    """When a recording ends, and how its sets are numbered."""

    def __init__(
        self, array: CameraArray, seconds: float | None, sets: int | None, interval_s: float | None
    ) -> None:
        self._interval_s, self._period_s = interval_s, 1 / array.rate_hz
        # An external generator may pulse at any rate, so its sets cannot be told from the time.
        self._regular = bool(interval_s) or array.settings.sync != "external"
        step_s = interval_s or self._period_s
        self.sets = min(sets or inf, ceil(seconds / step_s * (1 - 1e-4)) if seconds else inf)
        self.seconds = self.sets * step_s if self._regular else seconds or inf

    @property
    def expected_set_count(self) -> int:
        """How many a recording that runs to its end should hold, where that is known."""
        return int(self.sets) if self._regular else 0

    def number(self, frames: FrameSet, first: FrameSet) -> int:
        if self._interval_s:
            return int((frames.time_s - first.time_s + self._period_s / 2) / self._interval_s)
        return frames.index - first.index

    def excludes(self, number: int, elapsed_s: float) -> bool:
        return number >= self.sets or (not self._regular and elapsed_s >= self.seconds)


def _wait_for_first_set(array: CameraArray, stop: threading.Event, progress: Progress) -> FrameSet:
    """A take never begins with a camera missing. It waits as long as need be for an external trigger."""
    frames = None
    if array.settings.sync == "external":
        array.discard_backlog()
        while not (frames := array.read(POLL_S)):
            progress("Waiting for the trigger", 0.0)
            if stop.is_set():
                raise PlenorigError("no trigger arrived, so nothing was recorded")
    return frames if frames and frames.complete else array.still(FIRST_FRAME_SET_TIMEOUT_S)


def describe(take: Take) -> str:
    """One line on what was recorded."""
    sets = f"{len(take)} set{'s' * (len(take) != 1)} of {len(take.names)} cameras"
    pace = f"every {take.interval_s:g} s" if take.interval_s else f"at {take.rate_hz:.4g} a second"
    return f"{take.path}: {sets} {pace}, {take.settings.sync} sync, worst skew {take.skew_us:.0f} µs"
