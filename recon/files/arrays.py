"""Light fields stored as one array: which array, what its axes mean, and how its numbers become pixels."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from recon.field import Grid, LightField, grid_positions
from recon.files.arrange import arrange_sequence, remove_dark_rim, resolve_axes
from recon.files.containers import Container, open_container
from recon.files.document import deserialize_field, parse_document
from recon.files.hints import Hints, LoadResult
from recon.files.limits import MAX_SCENES, MAX_SHEET_PIXELS, check_bytes, check_count, check_pixels
from recon.files.maps import convert_to_map
from recon.files.mosaics import split_sheet
from recon.files.names import pick_frame

FIELD_NAMES = ("LF", "LFI_ycbcr", "Hr_SAI_y", "label")
"""The arrays that hold the full light field in published files."""
TRANSPOSED_MOSAICS = ("Hr_SAI_y", "Lr_SAI_y", "data", "label")
AXIS_ORDERS = (
    *("yx", "yxk", "nyx", "nyxk", "rcyx", "nkyx", "xycr"),
    *("rcyxk", "krcyx", "rckyx", "kxycr", "yxrck", "yxkrc", "srcyxk"),
)
"""r(ow), c(olumn), y, x, k (channel), n (view) and s(cene), in every order that is in common use."""
_STUDIO_YCBCR = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]) / 255


def read_array(path: Path, grid: Grid | None, hints: Hints) -> LoadResult:
    with open_container(path) as container:
        if container.document and not (hints.dataset or hints.axes):
            return _read_native_container(path, container, container.document)
        name = _pick_array(path, container, hints.dataset)
        stored, notes, frames = container.arrays[name], list[str](), list[int]()
        axes = _pick_axes(path, container, name, hints)
        sizes = dict(zip(axes, stored.shape, strict=True))
        count = math.prod(sizes.get(axis, 1) for axis in "rcn")
        check_count(path, count)
        check_pixels(path, sizes["x"], sizes["y"], MAX_SHEET_PIXELS)
        # Converting takes a second copy, of at most 16 bits a value.
        check_bytes(path, count * sizes["x"] * sizes["y"] * sizes.get("k", 1) * (stored.item_bytes + 2))
        at: tuple[Any, ...] = ()
        if "s" in sizes:
            if sizes["s"] > MAX_SCENES:
                raise PlenorigError(f"{path} has {sizes['s']:,} scenes; the limit is {MAX_SCENES:,}")
            frames = list(range(sizes["s"]))
            at = (slice(None),) * axes.index("s") + (pick_frame(path, frames, hints.frame, notes),)
        array, axes = stored.read(at), axes.replace("s", "")
    missing = "".join(axis for axis in "rcnyxk" if axis not in axes)
    array = array.reshape(array.shape + (1,) * len(missing))
    array = array.transpose([(axes + missing).index(axis) for axis in "rcnyxk"])
    views = convert_to_pixels(array[..., : 3 if array.shape[5] >= 3 else 1], path).reshape(
        count, *array.shape[3:5], -1
    )
    if "ycbcr" in name.lower() and views.shape[3] == 3:
        _convert_ycbcr_to_rgb(views)
    if "n" in axes:
        load_result = resolve_axes(
            arrange_sequence(views, np.arange(count), "", path, hints.views, grid), path
        )
    elif "r" in axes or "c" in axes:
        shape = array.shape[0], array.shape[1]
        load_result = LoadResult(LightField(views, grid_positions(shape), shape), "")
        load_result = load_result if hints.central else remove_dark_rim(load_result)
        load_result = load_result if hints.axes else resolve_axes(load_result, path)
    else:
        load_result = split_sheet(views[0], hints.views, hints.layout, path, hints)
    return replace(load_result, kind=container.kind, notes=(*notes, *load_result.notes), frames=tuple(frames))


def _read_native_container(path: Path, container: Container, text: str | bytes) -> LoadResult:
    document = parse_document(text, path)

    def read(name: str) -> NDArray[Any]:
        stored = container.arrays[name]
        check_bytes(path, math.prod(stored.shape) * (stored.item_bytes + 2))
        return np.asarray(stored.read(()))

    array = read("LF")
    views = convert_to_pixels(array, path, document.get("bits")).reshape(-1, *array.shape[-3:])
    field = deserialize_field(
        document, path, views, lambda name: convert_to_map(read(name), name).reshape(views.shape[1:3])
    )
    return LoadResult(field, f"{container.kind} from Plenorig")


def _pick_array(path: Path, container: Container, wanted: str | None) -> str:
    names = [name for name, stored in container.arrays.items() if sum(n > 1 for n in stored.shape) >= 2]
    if wanted and wanted.strip("/") in names:
        return wanted.strip("/")
    if not names:
        raise PlenorigError(f"{path} holds no array that could be a light field")
    deep = [name for name in names if len(container.arrays[name].shape) >= 4]
    likely = [name for name in FIELD_NAMES if name in names][:1] or deep or names
    if wanted or len(likely) > 1:
        problem = f"has no array {wanted!r}" if wanted else "holds several arrays"
        raise PlenorigError(f"{path} {problem}; pass --dataset with one of {', '.join(map(repr, names[:8]))}")
    return likely[0]


def _pick_axes(path: Path, container: Container, name: str, hints: Hints) -> str:
    shape = container.arrays[name].shape
    shown = "×".join(map(str, shape))
    if hints.axes:
        axes = hints.axes.lower()
        letters = set(axes)
        valid = set("yx") <= letters <= set("rcnyxks") and not ("n" in letters and letters & set("rc"))
        if not valid or not len(axes) == len(letters) == len(shape) or 0 in shape:
            raise PlenorigError(
                f"--axes {axes} must give each axis of the {shown} array in {path} one of rcnyxks"
            )
        return axes
    if name in TRANSPOSED_MOSAICS and len(shape) == 2 and container.kind == "HDF5 file":
        return "xy"

    def fits(axes: str) -> bool:
        sizes = dict(zip(axes, shape, strict=True))
        angular = max(sizes.get("r", 1), sizes.get("c", 1), 4)
        return sizes.get("k", 1) in (1, 3, 4) and min(sizes["y"], sizes["x"]) > angular and 0 not in shape

    orders = (
        [axes[::-1] for axes in AXIS_ORDERS if axes[0] != "x" != axes[1]]
        if container.reversed_axes
        else AXIS_ORDERS
    )
    fitting = [axes for axes in orders if len(axes) == len(shape) and fits(axes)]
    if "krcyx" in fitting and name == "LF":
        return "krcyx"  # BasicLFSR's order, even where three rows could pass for channels
    if container.reversed_axes and "xycr" in fitting:
        return "xycr"  # MATLAB drops a last axis of length 1
    if len(fitting) != 1:
        examples = " or ".join(fitting or ["rcyxk"])
        raise PlenorigError(
            f"cannot tell the axes of the {shown} array in {path}; pass --axes, such as {examples} "
            "(r row, c column, n view, y, x, k channel, s scene)"
        )
    return fitting[0]


def convert_to_pixels(array: NDArray[Any], source: object, bits: object = None) -> NDArray[Any]:
    """uint8 or uint16. Floats get 16 bits, unless they hold only 8-bit levels."""
    if array.dtype.kind == "u" and array.itemsize <= 2:
        return np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    low, high = float(array.min()), float(array.max())
    if math.isnan(high):
        raise PlenorigError(f"{source} holds NaNs, which are not pixels; replace them with numbers")
    # Resampled floats overshoot a little. Those that reach only a few units follow no known scale.
    scales = (
        {1: (0, 2), 255: (32, 300), 65535: (300, 70000)}
        if array.dtype.kind == "f"
        else {255: (0, 255), 65535: (0, 65535)}
    )
    white = next((white for white, (least, most) in scales.items() if least <= high <= most), 0)
    if not white or low < -0.25 * white:
        raise PlenorigError(
            f"{source} holds values from {low:g} to {high:g}, which are not pixels; scale them from 0 to 1"
        )
    blocks = [array[index] for index in np.ndindex(array.shape[:-3])]
    if bits not in (8, 16):
        levels = (block.astype(np.float32) * (255 / white) for block in blocks)
        bits = (
            8 if white < 65535 and all(np.abs(level - level.round()).max() < 2e-3 for level in levels) else 16
        )
    pixels = np.empty((len(blocks), *array.shape[-3:]), np.uint8 if bits == 8 else np.uint16)
    for block, view in zip(blocks, pixels, strict=True):
        view[:] = np.rint(np.clip(block.astype(np.float32) / white, 0, 1) * np.iinfo(pixels.dtype).max)
    return pixels


def _convert_ycbcr_to_rgb(views: NDArray[Any]) -> None:
    """In place, from BT.601 studio range."""
    white = np.iinfo(views.dtype).max
    offset, inverse = np.array([16, 128, 128]) * white / 255, np.linalg.inv(_STUDIO_YCBCR)
    for view in views:
        view[:] = np.rint(np.clip((view - offset) @ inverse.T, 0, white))
