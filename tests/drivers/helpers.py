import time

TIMEOUT_S = 60
"""Long enough that only a broken driver reaches it, even on a loaded host."""


def read_until(array, is_done):
    """Read sets until `is_done(sets)` is true, and return them. `sets` is never empty."""
    sets, deadline = [], time.monotonic() + TIMEOUT_S
    while not (sets and is_done(sets)):
        assert time.monotonic() < deadline, array.troubles()
        if frames := array.read(0.1):
            sets.append(frames)
    return sets


def read_sets(array, count):
    return read_until(array, lambda sets: len(sets) == count)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
