"""The numeric arrays in .npy, .mat and .h5 files, listed without reading them. Nothing is ever unpickled."""

import struct
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tokenize import TokenError
from types import ModuleType
from typing import Any

import numpy as np

from common.errors import PlenorigError
from recon.files.limits import MAX_TEXT_BYTES, check_bytes

DOCUMENT = "plenorig"
"""The variable or attribute in which our exports keep their copy of `field.json`."""
_MATLAB_BYTES = {"double": 8, "single": 4, "uint8": 1, "uint16": 2, "int16": 2, "int32": 4, "int64": 8}
_MATLAB_COMPRESSED, _MATLAB_COMPLEX = 15, 0x800
_MATLAB_SUPPORTED_CLASSES, _MATLAB_TYPES = {4, *range(6, 16)}, {*range(1, 8), 9, 12, 13, 16, 17, 18}


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    item_bytes: int
    read: Callable[[Any], Any]
    """Takes an index, such as `()` for everything."""


@dataclass(frozen=True)
class Container:
    kind: str
    arrays: dict[str, Stored] = field(default_factory=dict)
    document: str | bytes | None = None
    reversed_axes: bool = False
    """MATLAB 7.3 files list their axes last to first."""


def import_h5py(purpose: str) -> ModuleType:
    """Import h5py, which is not installed on Python 3.15. `purpose` begins the error message."""
    try:
        import h5py
    except ImportError as error:
        suggested_fix = "run `pip install h5py`"
        if sys.version_info >= (3, 15):
            suggested_fix = (
                "install Plenorig on Python 3.14, for which h5py has wheels, or use another format, "
                "such as .npy or a version 7 .mat file"
            )
        raise PlenorigError(
            f"{purpose} requires h5py, which cannot be imported ({error}); {suggested_fix}"
        ) from error
    module: ModuleType = h5py
    return module


@contextmanager
def open_container(path: Path) -> Iterator[Container]:
    """A library's failure, while listing or reading, becomes one line that names the file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if path.suffix.lower() == ".npy":
                yield _open_npy(path)
                return
            if path.suffix.lower() == ".mat" and not _is_hdf5(path):
                yield _open_matlab_v5(path)
                return
            h5py = import_h5py(f"reading the HDF5 file {path}")
            with h5py.File(path, "r", locking=False) as file:
                yield _list_hdf5_arrays(h5py, file, is_matlab=path.suffix.lower() == ".mat")
    except (
        OSError,
        ValueError,
        EOFError,
        TypeError,
        LookupError,
        RuntimeError,
        ArithmeticError,
        SyntaxError,
        TokenError,
        struct.error,
        zlib.error,
    ) as error:
        raise PlenorigError(f"{path} is not a complete {path.suffix} file of numbers") from error


def _is_hdf5(path: Path) -> bool:
    """MATLAB puts a header of 512 bytes before the signature; Octave puts none."""
    with path.open("rb") as file:
        start = file.read(520)
    return b"\x89HDF" in (start[:4], start[512:516])


def _open_npy(path: Path) -> Container:
    array = np.lib.format.open_memmap(path, mode="r")  # refuses object arrays, and reads only the header
    if array.dtype.kind not in "uif":
        raise TypeError(array.dtype)
    return Container(
        "NumPy array", {path.stem: Stored(array.shape, array.itemsize, lambda at: np.array(array[at]))}
    )


def _find_supported_variables(path: Path) -> Iterator[bool]:
    """For each variable of a version 5 file, whether it holds real numbers or text, of a known type.

    SciPy's reader takes the type on trust, and crashes the process on one that is corrupt.
    """
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(128).endswith(b"IM") else ">II")
        while packed := file.read(tag.size):
            kind, size = tag.unpack(packed)
            end, head = file.tell() + size, file.read(min(size, 4096))
            if kind == _MATLAB_COMPRESSED:
                head = zlib.decompressobj().decompress(head, 4096)[tag.size :]
            flags, at = tag.unpack_from(head, tag.size)[0], 0
            if (flags & 0xFF) in _MATLAB_SUPPORTED_CLASSES and not flags & _MATLAB_COMPLEX:
                for _ in ("flags", "shape", "name"):
                    kind, size = tag.unpack_from(head, at)
                    # An element of up to four bytes shares its tag. Others are padded to eight.
                    at += tag.size if kind > 0xFFFF else tag.size + size + -size % 8
                if tag.unpack_from(head, at)[0] & 0xFFFF not in _MATLAB_TYPES:
                    raise ValueError("a variable's type is unknown")
            yield at > 0
            file.seek(end)


def _open_matlab_v5(path: Path) -> Container:
    from scipy.io.matlab import MatReadError, loadmat, matfile_version, whosmat

    def read(name: str, size: int, at: Any) -> Any:
        check_bytes(path, size)  # this format can only be read whole
        return loadmat(path, variable_names=[name])[name][at]

    try:
        listed = whosmat(path, chars_as_strings=False)
        if matfile_version(path)[0] == 1:
            listed = [
                each for each, plain in zip(listed, _find_supported_variables(path), strict=True) if plain
            ]
    except MatReadError as error:
        raise ValueError(error) from error
    arrays, document = {}, None
    for name, shape, kind in listed:
        count = int(np.prod(shape, dtype=object))
        if item_bytes := _MATLAB_BYTES.get(kind):
            arrays[name] = Stored(shape, item_bytes, partial(read, name, count * item_bytes))
        elif (name, kind) == (DOCUMENT, "char") and count < MAX_TEXT_BYTES:
            document = str(read(name, count, 0))
    return Container("MATLAB file", arrays, document)


def _list_hdf5_arrays(h5py: ModuleType, file: Any, *, is_matlab: bool) -> Container:
    arrays = {}

    def visit(name: str, item: Any) -> None:
        # External and virtual datasets would read other files on the machine.
        local = isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual)
        if local and item.dtype.kind in "uif" and item.shape and not name.startswith("#"):
            arrays[name] = Stored(item.shape, item.dtype.itemsize, item.__getitem__)

    file.visititems(visit)
    # HDF5 crashes on reading a value whose type is corrupt, so the type is looked at first.
    is_text = DOCUMENT in file.attrs and h5py.check_string_dtype(file.attrs.get_id(DOCUMENT).dtype)
    document = file.attrs[DOCUMENT] if is_text else None
    return Container(
        "MATLAB 7.3 file" if is_matlab else "HDF5 file",
        arrays,
        document if isinstance(document, str | bytes) else None,
        reversed_axes=is_matlab,
    )
