"""A project: one directory for the rigs, takes, reconstructions and exports of one set-up.

Nothing in it is ever replaced except `project.json` and the camera settings: every result gets a new name.
"""

import shutil
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, get_args

import platformdirs
from natsort import natsorted

from common.board import BoardSpec
from common.errors import PlenorigError
from common.storage import find_existing_ancestor, read_document, write_document
from drivers import ARRAY_KINDS, is_take
from drivers.settings import parse
from recon import DEFAULT_METHOD
from recon.methods.registry import get_method

DOCUMENT, VERSION = "project.json", 1
ProjectSubdirectory = Literal["takes", "boards", "rigs", "fields", "exports"]
RIG_SUFFIXES = ".json", ".yml", ".yaml", ".xml", ".toml"


@dataclass(frozen=True)
class ProjectSettings:
    """What the operator chose last, and finds again on return."""

    array: str = "virtual"
    serials: tuple[str, ...] = ()
    """The real cameras to use; none means all that are found."""
    board: str | None = None
    poses: str | None = None
    """The directory in `boards/` that calibration is collecting into."""
    method: str = DEFAULT_METHOD
    rigs: dict[str, str] = field(default_factory=dict)
    """For each kind of array, the file in `rigs/` that is in force."""

    def __post_init__(self) -> None:
        get_method(self.method)
        if self.array not in ARRAY_KINDS:
            raise PlenorigError(f"the array must be one of {', '.join(ARRAY_KINDS)}, not {self.array!r}")
        if self.board:
            BoardSpec.parse(self.board)


def get_default_directory() -> Path:
    return platformdirs.user_data_path("plenorig", appauthor=False) / "project"


def classify_path(path: Path) -> Literal["project", "rig", "scene"]:
    """What a path that was dropped on the window is. An empty directory becomes a project."""
    if path.is_dir():
        ours = {entry.name.partition("-")[0] for entry in path.glob("[!.]*")} <= {
            *get_args(ProjectSubdirectory),
            "settings",
        }
        return "project" if ours or (path / DOCUMENT).exists() else "scene"
    is_rig = path.suffix.lower() in RIG_SUFFIXES and path.name not in (
        "field.json",
        "take.json",
        "sequence.json",
        "rectified.json",
    )
    return "rig" if is_rig else "scene"


class Project:
    """Opening one writes nothing: the directory appears with the first thing that it has to hold."""

    def __init__(self, folder: Path) -> None:
        if folder.is_file():
            raise PlenorigError(f"{folder} is a file; a project is a folder")
        self.folder = folder.resolve()
        document = self.folder / DOCUMENT
        stored = read_document(document, "project", VERSION) if document.exists() else {}
        self.choices = parse(ProjectSettings, stored, str(document)) if stored else ProjectSettings()

    def choose(self, **changes: Any) -> None:
        self.choices = replace(self.choices, **changes)
        write_document(self.folder / DOCUMENT, "project", VERSION, asdict(self.choices), overwrite=True)

    def new_path(self, shelf: ProjectSubdirectory, stem: str, suffix: str = "") -> Path:
        """`<shelf>/<stem>-001<suffix>`, numbered past every one that is there."""
        taken = [entry.name.removesuffix(suffix).rpartition("-") for entry in self.listing(shelf)]
        last = max(
            (int(number) for name, _, number in taken if name == stem and number.isdecimal()), default=0
        )
        paths = (self.folder / shelf / f"{stem}-{number:03}{suffix}" for number in count(last + 1))
        return next(path for path in paths if not path.exists())

    def listing(self, shelf: ProjectSubdirectory) -> list[Path]:
        """Oldest first. Hidden entries are results that are still being written."""
        entries = natsorted((self.folder / shelf).glob("[!.]*"))
        return sorted(entries, key=lambda entry: entry.stat().st_mtime_ns)

    def takes(self) -> list[Path]:
        return [path for path in self.listing("takes") if is_take(path)]

    @property
    def rig_path(self) -> Path | None:
        """The rig in force for the chosen array."""
        name = self.choices.rigs.get(self.choices.array)
        return self.folder / "rigs" / name if name else None

    def put_in_force(self, rig_path: Path) -> None:
        self.choose(rigs={**self.choices.rigs, self.choices.array: rig_path.name})

    @property
    def settings_path(self) -> Path:
        return self.folder / f"settings-{self.choices.array}.json"

    def free_bytes(self) -> int:
        return shutil.disk_usage(find_existing_ancestor(self.folder)).free
