"""Stopwatches, and rows of Markdown tables."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
# A child's peak memory starts at its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call([sys.executable, "-m", *sys.argv[1:]], stdout=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.peak_mb:,.0f} MB"


def process_cost(module, *words):
    """Of `python -m module words`, start-up included. Linux only."""
    command = [sys.executable, "-c", _LAUNCHER, module, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        sys.exit(f"{' '.join(command[3:])} failed: {done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def timed(job, *arguments, **keywords):
    """The result of one call, and its seconds."""
    began = time.perf_counter()
    result = job(*arguments, **keywords)
    return result, time.perf_counter() - began


def median_seconds(job, before=lambda: None, budget_s=1.0):
    """Over as many calls as fit in the budget, and at least one. `before` runs untimed ahead of each."""
    times = []
    while sum(times) < budget_s:
        before()
        times.append(timed(job)[1])
    return statistics.median(times)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


@contextmanager
def private_home():
    """Keep the run out of the user's own caches, recent projects, layout and log."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {f"XDG_{kind}_HOME": f"{home}/{kind}" for kind in ("CACHE", "CONFIG", "DATA", "STATE")}
        try:
            yield Path(home)
        finally:
            os.environ.clear()
            os.environ |= before
