"""Files and directories that appear atomically, and JSON documents that carry a format version."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from common.errors import PlenorigError, WriteError

_TEMPORARY_NAME = ".partial-"


def find_existing_ancestor(path: Path) -> Path:
    """`path` or its closest ancestor that exists, which is on the disk that `path` will be on."""
    return next(directory for directory in (path.resolve(), *path.resolve().parents) if directory.is_dir())


def is_valid_filename(name: str) -> bool:
    """Whether a name, such as a camera's, can be that of one directory."""
    return name not in ("", "..") and Path(name).name == name and not {"\0", "\n"} & set(name)


def require_free(path: Path, *, overwrite: bool) -> None:
    """Reject a read-only path and, unless `overwrite`, any content at it. Call it before slow work."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise PlenorigError(f"{path} is a device, pipe or socket; name a file or a folder for the result")
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise PlenorigError(f"{path} already exists; choose another name, or pass --overwrite")
    for place in (find_existing_ancestor(path.parent), path):
        if place.exists() and not os.access(place, os.W_OK):
            raise WriteError(errno.EACCES, f"{'it' if place == path else place} is read-only", str(path))


def validate_output_path(source: Path, out: Path) -> None:
    """Reject an output whose replacement would delete its own input."""
    if source.resolve().is_relative_to(out.resolve()):
        raise PlenorigError(f"writing {out} would replace the input {source}; choose another output")


def _create_temporary_path(path: Path) -> Path:
    """An unused name on the same file system. It keeps the suffix, by which writers choose a format."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{_TEMPORARY_NAME}{secrets.token_hex(4)}{path.suffix}")


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """Name the result, which the user knows, when the disk is full or a temporary file fails."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or _TEMPORARY_NAME in str(error.filename):
            raise WriteError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def write_file_atomically(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds."""
    if path.is_dir():
        raise PlenorigError(f"{path} is a folder; give a file name")
    require_free(path, overwrite=overwrite)
    temporary_path = _create_temporary_path(path)
    try:
        with _translate_write_errors(path):
            yield temporary_path
            with temporary_path.open("rb+") as written:
                os.fsync(written.fileno())
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_directory_atomically(
    path: Path, *, overwrite: bool = False, marker: str | None = None
) -> Iterator[Path]:
    """Yield a temporary directory that becomes `path` if the block succeeds.

    `marker` is a glob that every result of this kind matches. A directory without a match is somebody's
    other data, and is not replaced even with `overwrite`.
    """
    if path.is_file():
        raise PlenorigError(f"{path} is a file; give a folder name")
    require_free(path, overwrite=overwrite)
    if Path.cwd().is_relative_to(path.resolve()):
        raise PlenorigError(f"{path} is, or holds, the current folder; name a new folder for the result")
    if os.path.ismount(path.resolve()):
        raise PlenorigError(f"{path} is a whole disk; name a new folder on it for the result")
    if marker and any(path.glob("*")) and not any(path.glob(marker)):
        raise PlenorigError(f"{path} is not an earlier result (it has no {marker}), so it is left alone")
    path = path.resolve()
    temporary_path, previous = _create_temporary_path(path), _create_temporary_path(path)
    try:
        with _translate_write_errors(path):
            temporary_path.mkdir()
            yield temporary_path
            if path.exists():
                require_free(path, overwrite=overwrite)
                path.rename(previous)
            temporary_path.rename(path)
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        shutil.rmtree(temporary_path, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)


def write_document(
    path: Path, kind: str, version: int, content: Mapping[str, Any], *, overwrite: bool = False
) -> None:
    """Store `content` as JSON, stamped with its `kind` (such as "rig") and format `version`."""
    document = {"format": f"plenorig-{kind}", "version": version, **content}
    with write_file_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def check_stamp(path: Path, document: object, kind: str, max_version: int) -> None:
    """Reject a document of another kind, or one from a newer release."""
    if not isinstance(document, dict) or document.get("format") != f"plenorig-{kind}":
        raise PlenorigError(f"{path} is not a Plenorig {kind} file")
    version = document.get("version")
    if not isinstance(version, int) or version < 1:
        raise PlenorigError(f"{path} has no valid format version")
    if version > max_version:
        raise PlenorigError(
            f"{path} has {kind} format {version}, but this release reads up to {max_version}; "
            "upgrade Plenorig"
        )


def read_document(path: Path, kind: str, max_version: int) -> dict[str, Any]:
    """Read what `write_document` stored, stamp included."""
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
    except OSError as error:
        raise PlenorigError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise PlenorigError(f"{path} is not valid JSON: {error}") from error
    check_stamp(path, document, kind, max_version)
    return document
