"""Sizes past which a file is refused, checked from headers before any memory is taken."""

from importlib.util import find_spec

from common.errors import PlenorigError
from recon.field import Grid

GIB = 2**30
MAX_VIEW_PIXELS = 200_000_000
MAX_SHEET_PIXELS = 400_000_000
"""For a mosaic, lenslet image or quilt."""
MAX_VIEWS = 10_000
MAX_SCENES = 1_000_000
MAX_FIELD_BYTES = 32 * GIB
MAX_FILE_BYTES = 2 * GIB
"""For one image, in a directory or unpacked from an archive."""
MAX_EXPANSION = 200
"""How many times its packed size an archive's entry may be, once it passes `MAX_TEXT_BYTES`."""
MAX_TEXT_BYTES = 16 * 2**20
MAX_ARCHIVE_ENTRIES = 100_000


def check_pixels(name: object, width: int, height: int, limit: int = MAX_VIEW_PIXELS) -> None:
    if width * height > limit:
        raise PlenorigError(f"{name} is {width}×{height} pixels; the limit is {limit // 10**6} megapixels")


def check_count(name: object, views: int, advice: str = "") -> None:
    if views > MAX_VIEWS:
        raise PlenorigError(f"{name} has {views:,} views; the limit is {MAX_VIEWS:,}{advice}")


def check_grid(grid: Grid, origin: str = "") -> None:
    if min(grid) < 1:
        raise PlenorigError(f"a grid needs at least one row and one column, not {grid[0]}x{grid[1]}")
    check_count(f"a {grid[0]}x{grid[1]} grid{origin}", grid[0] * grid[1])


def check_bytes(name: object, size: int, advice: str = "") -> None:
    """Reject pixels that pass the limit, or that this machine could not hold."""
    needs = f"{name} needs {size / GIB:,.1f} GiB of memory"
    if size > MAX_FIELD_BYTES:
        raise PlenorigError(f"{needs}; the limit is {MAX_FIELD_BYTES // GIB} GiB{advice}")
    if size > GIB and find_spec("psutil"):  # a bare GPU node may lack it
        import psutil

        if size > (free := psutil.virtual_memory().available):
            raise PlenorigError(f"{needs}, but {free / GIB:.1f} GiB is free{advice}")
