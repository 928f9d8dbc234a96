"""The two ways that work leaves the GUI thread: a job with progress, and a stream where the newest wins."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
from PyQt6.QtCore import QObject, Qt, pyqtSignal

from common.errors import CancelledError, PlenorigError
from common.progress import Progress

Result = TypeVar("Result")
log = logging.getLogger("plenorig")


def log_path() -> Path:
    return platformdirs.user_log_path("plenorig", appauthor=False) / "window.log"


def format_error_message(error: BaseException) -> str:
    """One line for the user. The traceback goes to the log."""
    log.error("%s", error, exc_info=error)
    if isinstance(error, PlenorigError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory for that. Close other programs, or choose a smaller grid."
    return "Something went wrong inside Plenorig. Your files are unchanged; the log has the details."


@dataclass(eq=False)
class Job:
    """Its worker writes `step` and `fraction`; the status bar reads them when it next draws."""

    title: str
    step: str = ""
    fraction: float = 0.0
    cancelled: threading.Event = field(default_factory=threading.Event)

    def report(self, step: str, fraction: float) -> None:
        if self.cancelled.is_set():
            raise CancelledError
        self.step, self.fraction = step, fraction

    def cancel(self) -> None:
        self.cancelled.set()


class Workers(QObject):
    """Owns every thread of a window, and is the one place where their results return to the GUI thread."""

    failed = pyqtSignal(str)
    jobs_changed = pyqtSignal()
    _posted = pyqtSignal(object)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.jobs: list[Job] = []
        self.closed = False
        self._threads: list[threading.Thread] = []
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def post(self, call: Callable[..., object], *arguments: Any) -> None:
        """From any thread: run `call` on the GUI thread, unless the window has closed by then."""
        self._posted.emit(partial(call, *arguments))

    def _deliver(self, call: Callable[[], object]) -> None:
        if not self.closed:
            call()

    def attempt(self, work: Callable[[], Result], done: Callable[[Result], object] | None) -> None:
        """On a worker: do `work`, and post its result to `done` or its error to `failed`."""
        try:
            result = work()
        except CancelledError:
            return
        except Exception as error:
            self.post(self.failed.emit, format_error_message(error))
        else:
            if done:
                self.post(done, result)

    def spawn(self, name: str, target: Callable[[], object]) -> None:
        """Run `target` on a thread that `close` will wait for."""
        if not self.closed:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            self._threads.append(threading.Thread(target=target, name=f"plenorig: {name}"))
            self._threads[-1].start()

    def start(
        self, title: str, work: Callable[[Progress], Result], done: Callable[[Result], object] | None = None
    ) -> Job:
        """Run `work` with a progress bar and a Cancel button."""
        job = Job(title)

        def run() -> None:
            self.attempt(lambda: work(job.report), done)
            self.post(self._forget, job)

        self.jobs.append(job)
        self.spawn(title, run)
        self.post(self.jobs_changed.emit)  # once the caller has had time to note which job is its own
        return job

    def _forget(self, job: Job) -> None:
        self.jobs.remove(job)
        self.jobs_changed.emit()

    def is_running(self, job: Job | None) -> bool:
        return job in self.jobs

    def close(self) -> None:
        """Cancel every job and wait for it. Files appear atomically, so none is left half done."""
        self.closed = True
        for job in self.jobs:
            job.cancel()
        for thread in self._threads:
            thread.join()


class LatestTaskRunner:
    """Does one request at a time, skipping to the newest. Every answer is shown, so a drag never starves."""

    def __init__(self, workers: Workers, name: str) -> None:
        self._workers, self._name = workers, name
        self._wake = threading.Condition()
        self._waiting: Callable[[], None] | None = None
        self._running = False
        self._asked = self._answered = 0

    @property
    def is_idle(self) -> bool:
        """Whether the answer to the last request has reached the GUI thread."""
        return self._asked == self._answered

    def ask(self, work: Callable[[], Result], done: Callable[[Result], object]) -> None:
        self._asked += 1
        number = self._asked

        def answer() -> None:
            self._workers.attempt(work, done)
            self._workers.post(setattr, self, "_answered", number)

        with self._wake:
            self._waiting = answer
            self._wake.notify()
            if not self._running:
                self._running = True
                self._workers.spawn(self._name, self._serve)

    def _serve(self) -> None:
        while True:
            with self._wake:
                self._wake.wait_for(lambda: self._waiting, timeout=0.15)  # outlast the gaps within a drag
                answer, self._waiting = self._waiting, None
                if answer is None or self._workers.closed:
                    self._running = False
                    return
            answer()
