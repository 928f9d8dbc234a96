"""How long jobs report progress and learn that they are cancelled."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

MAX_THREADS = 16

Progress = Callable[[str, float], None]
"""Takes the current step's name and the job's finished fraction. It may raise `CancelledError`."""


def ignore_progress(step: str, fraction: float) -> None:
    """The `Progress` that shows nothing and never cancels."""


def create_progress_subrange(progress: Progress, start: float, end: float) -> Progress:
    """A callback for the part of a job that fills `start` to `end` of the whole."""
    return lambda step, fraction: progress(step, start + fraction * (end - start))


def track_progress[Item](items: Collection[Item], step: str, progress: Progress) -> Iterator[Item]:
    """Yield `items`, reporting before each and after the last."""
    for done, item in enumerate(items):
        progress(step, done / len(items))
        yield item
    progress(step, 1.0)


def run_in_thread_pool(job: Callable[[int], None], count: int, step: str, progress: Progress) -> None:
    """Run `job(0)` to `job(count - 1)`. The first failure, or a cancellation, stops the rest."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS))
    try:
        for future in track_progress([pool.submit(job, index) for index in range(count)], step, progress):
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_thread_pool[Key, Value](function: Callable[[Key], Value], keys: Sequence[Key]) -> dict[Key, Value]:
    """Return `function(key)` by key, in the order of `keys`."""
    if len(keys) < 2:
        return {key: function(key) for key in keys}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
        return dict(zip(keys, pool.map(function, keys), strict=True))


def run_pipelined(tasks: Iterable[Callable[[], None]]) -> None:
    """Run `tasks` in threads, drawing the next from the iterable only when a thread is about to be free."""
    thread_count = min(os.cpu_count() or 1, MAX_THREADS)
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for task in tasks:
            pending.append(pool.submit(task))
            if len(pending) > thread_count:
                pending.popleft().result()
        for future in pending:
            future.result()
