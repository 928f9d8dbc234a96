"""A running array shared between a preview and jobs that need it to themselves."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from common.errors import CancelledError, PlenorigError
from common.progress import Progress, ignore_progress
from drivers import CameraArray, FrameSet

POLL_S = 0.1


class AcquisitionLoop:
    """`run` is the body of the preview's thread. Every other method is for other threads.

    The preview reads a set only when `want_next` says that the last one was taken up, so a slow display
    costs no work that it would throw away.
    """

    def __init__(self, open_array: Callable[[], CameraArray], on_set: Callable[[FrameSet], None]) -> None:
        self._open_array, self.on_set = open_array, on_set
        self.array: CameraArray | None = None
        """Once it is open. Read its settings and health at will, but `borrow` it to do anything with it."""
        self._change = threading.Condition()
        self._turn = threading.Lock()
        self._borrowers = 0
        self._is_watched = self._is_wanted = self._is_stopping = False
        self.ended = threading.Event()

    def run(self, opened: Callable[[], object]) -> None:
        try:
            with self._open_array() as array:
                try:
                    self.array = array
                    opened()
                    while self._await_work(array):
                        self._preview(array)
                finally:
                    with self._turn:  # A job that has the array finishes its files before it is closed.
                        self._is_stopping = True
        finally:
            self.ended.set()

    def _await_work(self, array: CameraArray) -> bool:
        def has_work() -> bool:
            return not self._borrowers and (self._is_wanted if self._is_watched else array.running)

        with self._change:
            self._change.wait_for(lambda: self._is_stopping or has_work())
            return not self._is_stopping

    def _preview(self, array: CameraArray) -> None:
        with self._turn:
            if not self._is_watched:
                array.stop()
                return
            if array.finished:  # A replay goes round again.
                time.sleep(POLL_S)
                array.stop()
            array.start()
            frames = array.latest(POLL_S)
        if frames and frames.frames:
            self._is_wanted = False
            self.on_set(frames)

    def _set(self, name: str, value: object) -> None:
        with self._change:
            setattr(self, name, value)
            self._change.notify_all()

    def watch(self, on: bool) -> None:
        """The cameras rest while nobody watches."""
        self._is_wanted = True
        self._set("_is_watched", on)

    def want_next(self) -> None:
        self._set("_is_wanted", True)

    def stop(self) -> None:
        self._set("_is_stopping", True)

    @contextmanager
    def borrow(self, progress: Progress = ignore_progress) -> Iterator[CameraArray]:
        """Wait for the array and keep the preview off it. Pass sets to `on_set` to keep the display alive."""
        with self._change:
            self._borrowers += 1
        try:
            while self.array is None or not self._turn.acquire(timeout=POLL_S):
                progress("Waiting for the cameras", 0.0)
                if self.array is None and self.ended.wait(POLL_S / 5):
                    raise PlenorigError("the cameras are not connected")
            try:
                if self._is_stopping:
                    raise CancelledError
                yield self.array
            finally:
                self._turn.release()
        finally:
            with self._change:
                self._set("_borrowers", self._borrowers - 1)
