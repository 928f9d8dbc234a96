"""The `plenorig` entry point."""

import ctypes
import gc
import platform
import sys

from app.cli import run

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _keep_freed_memory() -> None:
    """Let glibc reuse large blocks. Fetching each afresh costs up to a fifth of a reconstruction."""
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 2**27)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**29)


def main() -> None:
    _keep_freed_memory()
    gc.set_threshold(100_000)  # Importing torch would otherwise trigger hundreds of collections.
    try:
        run()
    finally:
        # Collecting torch's objects one by one would add a third of a second to every exit.
        if (
            "triton" not in sys.modules
        ):  # Training loads it, and it prints every uncollected object as a leak.
            gc.freeze()


if __name__ == "__main__":
    main()
