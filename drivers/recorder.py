"""Writes takes. See `drivers.take` for the format."""

import io
import json
import os
import queue
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import tifffile

from common.errors import PlenorigError
from common.storage import require_free, write_directory_atomically, write_document
from drivers.array import CameraArray
from drivers.frames import CameraHealth, Frame, FrameSet
from drivers.settings import CameraSettings
from drivers.take import (
    HEADER_FILE,
    INDEX_FILE,
    TAKE_VERSION,
    FrameMetadata,
    TakeFooter,
    TakeHeader,
    get_frame_path,
)

MAX_BACKLOG_BYTES = 512 * 2**20
WRITER_COUNT = 4
_METADATA_KEYS = [entry.name for entry in fields(FrameMetadata)]
_COUNTER_FIELDS = "received", "missing", "dropped", "incomplete", "missed_triggers"


def write_frame(path: Path, frame: Frame) -> None:
    """Write `frame` atomically as an uncompressed TIFF, and fsync it before returning."""
    temporary_path = path.with_suffix(".part")
    try:
        with temporary_path.open("wb") as file:
            # Encode in memory, so that a full disk raises ENOSPC rather than a short-write error.
            encoded, description = io.BytesIO(), f"Raw linear {frame.pixel_format}"
            tifffile.imwrite(
                encoded, frame.pixels, description=description, software="Plenorig", metadata=None
            )
            file.write(encoded.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError:
        temporary_path.unlink(missing_ok=True)
        raise


class Recorder:
    """Writes the sets passed to `add` on background threads. The first set creates the take.

    No set is skipped: `add` blocks while the write queue is full, and sets that the array loses meanwhile
    become gaps in the take. `rig` is a JSON document, stored unchanged.
    """

    def __init__(
        self,
        path: Path,
        array: CameraArray,
        *,
        rig: Mapping[str, Any] | None = None,
        interval_s: float | None = None,
        overwrite: bool = False,
    ) -> None:
        require_free(path, overwrite=overwrite)
        self.path = path
        self.sets_added = 0
        self.sets_written = 0
        self.expected_set_count = 0
        """The number of sets from the first added to the last, including lost sets."""
        self._array, self._rig, self._interval_s, self._overwrite = array, rig, interval_s, overwrite
        self._first_index = 0
        self._settings: Mapping[str, CameraSettings] = {}
        self._initial_health: dict[str, CameraHealth] = {}
        self._backlog: queue.Queue[tuple[dict[str, Any], list[Future[None]]] | None] = queue.Queue()
        self._writers = ThreadPoolExecutor(WRITER_COUNT, "recorder")
        self._indexer = threading.Thread(target=self._write_index, name="recorder index", daemon=True)
        self._error: BaseException | None = None
        self._error_reported = self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def backlog(self) -> float:
        """The write queue's fill fraction, from 0 to 1."""
        return self._backlog.qsize() / (self._backlog.maxsize or 1)

    def add(self, frames: FrameSet) -> None:
        self._raise_stored_error()
        if self._closed:
            raise PlenorigError(f"the recording of {self.path} has ended")
        if not self.sets_added:
            self._create_take(frames)
        set_index = frames.index - self._first_index
        if set_index < self.expected_set_count:
            raise PlenorigError(f"the array was restarted, so {self.path} ends after {self.sets_added} sets")
        metadata = {
            name: {key: getattr(frame, key) for key in _METADATA_KEYS}
            for name, frame in frames.frames.items()
        }
        record: dict[str, Any] = {"set": set_index, "frames": metadata}
        if frames.settings and frames.settings != self._settings:
            for name, current in frames.settings.items():
                previous = self._settings[name]
                if (current.geometry, current.pixel_format) != (previous.geometry, previous.pixel_format):
                    raise PlenorigError(
                        f"camera {name} changed its region, binning, flips or pixel format, "
                        f"so {self.path} ends after {self.sets_added} sets"
                    )
            self._settings = frames.settings
            record["settings"] = {name: asdict(current) for name, current in frames.settings.items()}
        writes = [
            self._writers.submit(write_frame, get_frame_path(self.path, name, set_index), frame)
            for name, frame in frames.frames.items()
        ]
        self._backlog.put((record, writes))
        self.sets_added += 1
        self.expected_set_count = set_index + 1

    def close(self, expected_set_count: int = 0) -> None:
        """Finish pending writes and append the footer. The count may include sets lost after the last."""
        if self._closed:
            return
        self._closed = True
        if self.sets_added:
            footer = TakeFooter(
                max(expected_set_count, self.expected_set_count), self._compute_health_delta()
            )
            self._backlog.put(({"end": asdict(footer)}, []))
            self._backlog.put(None)
            self._indexer.join()
        self._writers.shutdown()
        if not self._error_reported:
            self._raise_stored_error()

    def _create_take(self, first_set: FrameSet) -> None:
        array = self._array
        self._first_index, self._settings = first_set.index, first_set.settings or array.actual
        self._initial_health = array.health()
        for name, health in self._initial_health.items():  # The first set has been counted already.
            health.received -= name in first_set.frames
            health.missing -= name in first_set.missing
        header = TakeHeader(
            datetime.now().astimezone().isoformat(timespec="seconds"),
            array.kind,
            array.cameras,
            array.settings,
            dict(self._settings),
            array.rate_hz,
            self._interval_s,
            None if self._rig is None else dict(self._rig),
        )
        with write_directory_atomically(
            self.path, overwrite=self._overwrite, marker=HEADER_FILE
        ) as directory:
            for name in array.names:
                (directory / name).mkdir()
            (directory / INDEX_FILE).touch()
            write_document(directory / HEADER_FILE, "take", TAKE_VERSION, asdict(header))
        set_bytes = len(array.names) * max(frame.pixels.nbytes for frame in first_set.frames.values())
        self._backlog = queue.Queue(min(max(MAX_BACKLOG_BYTES // set_bytes, 2), 256))
        self._indexer.start()

    def _write_index(self) -> None:
        """Append each set to the index once its frames are stored. After an error, only drain the queue."""
        while (item := self._backlog.get()) is not None:
            record, writes = item
            try:
                for write in writes:
                    write.cancel() if self._error else write.result()
                if not self._error:
                    with (self.path / INDEX_FILE).open("a", encoding="utf-8") as index:
                        index.write(json.dumps(record, separators=(",", ":")) + "\n")
                        index.flush()
                        if self._backlog.empty():
                            os.fsync(index.fileno())
                    self.sets_written += bool(writes)
            except Exception as error:
                self._error = error

    def _raise_stored_error(self) -> None:
        if error := self._error:
            self._error_reported = True
            if not isinstance(error, OSError):
                raise error
            summary = f"{self.sets_written} sets were kept"
            raise PlenorigError(f"recording {self.path} stopped: {error.strerror}; {summary}") from error

    def _compute_health_delta(self) -> dict[str, CameraHealth]:
        deltas = {}
        for name, current in self._array.health().items():
            initial = self._initial_health.get(name, CameraHealth())
            counts = {key: getattr(current, key) - getattr(initial, key) for key in _COUNTER_FIELDS}
            deltas[name] = replace(current, **counts)
        return deltas
