"""A sequence's frames on a Dask cluster. Workers read and write the files; no pixels cross Dask."""

import logging
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from app.workflows.sequence_frame import POLL_S, Job, reconstruct_frame
from common.errors import PlenorigError
from common.progress import Progress, ignore_progress
from recon.files.sequences import SEQUENCE

if TYPE_CHECKING:
    from distributed import Client

CONNECT_TIMEOUT_S = 15
FRAMES_QUEUED = 1000
"""Enough for any number of workers, and few enough to keep the scheduler quick."""


@contextmanager
def connect_cluster(address: str, progress: Progress = ignore_progress) -> Iterator["Cluster"]:
    """`address` is a scheduler's, or the path of the file that `dask scheduler --scheduler-file` wrote."""
    try:
        from distributed import Client
    except ImportError as error:
        raise PlenorigError("--cluster needs Dask: pip install 'plenorig[cluster]'") from error
    # It would log tracebacks for what we report in one line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    is_file = address.endswith(".json")
    if is_file and not Path(address).is_file():
        raise PlenorigError(f"the scheduler file {address} does not exist")
    try:
        client = Client(
            None if is_file else address,
            scheduler_file=address if is_file else None,
            timeout=CONNECT_TIMEOUT_S,
            set_as_default=False,
        )
    except (OSError, ValueError) as error:
        raise PlenorigError(f"cannot reach a Dask scheduler at {address}") from error
    with client:
        while not client.nthreads():
            progress("Waiting for a worker", 0)
            time.sleep(POLL_S)
        yield Cluster(client, address)


def _run_on_worker(job: Job, frame: int, release: str) -> int:
    if version("plenorig") != release:
        raise PlenorigError(f"a worker has Plenorig {version('plenorig')}, but this machine has {release}")
    for path in filter(None, (job.source.path, job.out / SEQUENCE, job.recipe.options.weights)):
        if not path.exists():
            raise PlenorigError(f"a worker cannot see {path}; every machine must mount it at the same path")
    return reconstruct_frame(job, frame)


@dataclass(frozen=True)
class Cluster:
    client: "Client"
    address: str

    def run(self, job: Job, frames: Sequence[int]) -> Generator[int | None, None, None]:
        """Workers may come and go: the scheduler gives a lost worker's frames to another."""
        from distributed import KilledWorker
        from distributed.comm.core import CommClosedError

        release, waiting = version("plenorig"), list(frames)[::-1]
        running: dict[int, Any] = {}
        try:
            while waiting or running:
                while waiting and len(running) < FRAMES_QUEUED:
                    frame = waiting.pop()
                    key = f"frame-{job.run}-{frame}"
                    running[frame] = self.client.submit(
                        _run_on_worker, job, frame, release, key=key, priority=-frame
                    )
                time.sleep(POLL_S)
                yield None
                for frame in [frame for frame, future in running.items() if future.done()]:
                    # A result lives on its worker, which may have died since. The files are what counts.
                    if (future := running.pop(frame)).status in ("error", "cancelled"):
                        future.result()
                    yield frame
        except KilledWorker as error:
            advice = "give them more memory, or lower --memory"
            raise PlenorigError(f"several workers died on frame {frame}; {advice}") from error
        except (CancelledError, CommClosedError) as error:
            raise PlenorigError(
                f"lost the scheduler at {self.address}; run the same command to resume"
            ) from error
