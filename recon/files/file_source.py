"""The files of a directory or a zip archive, behind one interface. Archives are never unpacked."""

import os
import re
import unicodedata
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cached_property
from io import BytesIO
from pathlib import Path, PurePosixPath

from common.errors import PlenorigError
from common.images import IMAGE_SUFFIXES, read_orientation
from recon.files.limits import MAX_ARCHIVE_ENTRIES, MAX_EXPANSION, MAX_FILE_BYTES, MAX_TEXT_BYTES

_ORIENTED_SUFFIXES = (".jpg", ".jpeg", ".mpo", ".tif", ".tiff", ".png", ".webp")


def normalize_name(text: str) -> str:
    """Without the differences that file systems ignore: letter case, and how accents are composed."""
    return unicodedata.normalize("NFKC", text).casefold()


def is_image_name(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES


def _is_hidden(name: str) -> bool:
    return any(
        part.startswith((".", "__MACOSX", "@eaDir")) and part not in (".", "..") for part in name.split("/")
    )


@dataclass(frozen=True)
class FileSource:
    path: Path
    names: list[str]
    """Visible files, relative to `path`, with forward slashes."""
    archive: zipfile.ZipFile | None = None
    opened: set[Path] = field(default_factory=set)
    """Every file that has been read."""

    def label(self, name: str) -> Path:
        """What to call a file in a message."""
        return self.path / name.lstrip("/") if self.archive else self.path / name

    def find(self, pattern: str) -> list[str]:
        """The files that match a glob, in any letter case and at any depth."""
        regex = re.compile(
            f"{translate(normalize_name(pattern))}|{translate(f'*/{normalize_name(pattern)}')}"
        )
        return [name for name in self.names if regex.match(normalize_name(name))]

    @cached_property
    def _by_folded_name(self) -> dict[str, str]:
        return {normalize_name(name): name for name in self.names}

    def find_sibling(self, name: str, sibling: str) -> str | None:
        """The file called `sibling`, however it is spelt, in the same directory as `name`."""
        wanted = resolve_sibling(name, sibling)
        return wanted if wanted in self.names else self._by_folded_name.get(normalize_name(wanted))

    def size(self, name: str) -> int:
        return self.archive.getinfo(name).file_size if self.archive else self.label(name).stat().st_size

    def read(self, name: str, limit: int = MAX_FILE_BYTES) -> bytes:
        self.opened.add(label := self.label(name))
        try:
            if (size := self.size(name)) > limit:
                raise PlenorigError(f"{label} is {size // 2**20:,} MiB; the limit is {limit // 2**20:,} MiB")
            return _read_zip_entry(self.archive, name, label) if self.archive else label.read_bytes()
        except (KeyError, FileNotFoundError, ValueError) as error:
            raise PlenorigError(f"{label} is missing") from error
        except OSError as error:
            raise PlenorigError(f"cannot read {label}: {error.strerror}") from error

    def read_orientation(self, name: str) -> int:
        """Return an image's EXIF orientation. An unreadable file gives 1, and fails when it is decoded."""
        if name.lower().endswith(_ORIENTED_SUFFIXES):
            with (
                suppress(OSError, ValueError, PlenorigError),
                BytesIO(self.read(name)) if self.archive else self.label(name).open("rb") as file,
            ):
                return read_orientation(file)
        return 1

    def text(self, name: str) -> str:
        try:
            return self.read(name, MAX_TEXT_BYTES).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise PlenorigError(f"{self.label(name)} is not UTF-8 text; save it as UTF-8") from error


def _read_zip_entry(archive: zipfile.ZipFile, name: str, label: Path) -> bytes:
    entry = archive.getinfo(name)
    # zipfile bounds its output only for these two methods, and only when asked for a stated length.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
        raise PlenorigError(f"{label} is encrypted or unusually compressed; unpack the archive first")
    if entry.file_size > max(MAX_TEXT_BYTES, MAX_EXPANSION * entry.compress_size):
        raise PlenorigError(
            f"{label} would unpack to over {MAX_EXPANSION} times its size, which is the limit"
        )
    try:
        with archive.open(entry) as packed:
            return packed.read(entry.file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise PlenorigError(f"{label} is damaged: {error}") from error


def list_directory(directory: Path) -> tuple[list[str], list[str]]:
    """Return the sorted names of the visible files, broken links included, and of the subdirectories."""
    try:
        with os.scandir(directory) as scan:
            entries = sorted(
                (entry for entry in scan if not _is_hidden(entry.name)), key=lambda entry: entry.name
            )
            files = [entry.name for entry in entries if entry.is_file() or not Path(entry).exists()]
            return files, [entry.name for entry in entries if entry.is_dir()]
    except OSError as error:
        raise PlenorigError(f"cannot read {directory}: {error.strerror}") from error


def create_directory_source(folder: Path) -> FileSource:
    return FileSource(folder, list_directory(folder)[0])


def open_archive(path: Path) -> FileSource:
    """The archive stays open until the shelf is garbage-collected."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise PlenorigError(f"{path} is not a complete zip archive") from error
    entries = archive.infolist()
    if len(entries) > MAX_ARCHIVE_ENTRIES:
        raise PlenorigError(f"{path} has {len(entries):,} entries; the limit is {MAX_ARCHIVE_ENTRIES:,}")
    names = {entry.filename for entry in entries if not entry.filename.endswith("/")}
    return FileSource(path, sorted(name for name in names if not _is_hidden(name)), archive)


def resolve_sibling(name: str, sibling: str) -> str:
    """The name of a file that the file `name` refers to as `sibling`."""
    return str(PurePosixPath(name).parent / sibling)
