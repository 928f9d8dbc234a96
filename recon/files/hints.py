"""What a user can tell the readers, and what the readers tell the user."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from common.colour import Transfer
from common.errors import PlenorigError, require_within
from recon.field import Grid, Handedness, LightField

HANDEDNESS = {"right,down": (1, 1), "left,down": (-1, 1), "right,up": (1, -1), "left,up": (-1, -1)}
"""By where the camera moves as columns, then rows, grow."""


class LayoutError(PlenorigError):
    """Neither the file names nor the images show how the views are arranged."""


@dataclass(frozen=True)
class Hints:
    """Settles what the files leave open. Each is the command-line flag of the same name."""

    views: Grid | None = None
    """The rows and columns of views that the files hold."""
    layout: Literal["mosaic", "lenslet", "quilt"] | None = None
    """How one image holds many views."""
    pattern: str | None = None
    """A glob for the views in a directory or archive. It may have `{camera}` and `{frame}` fields."""
    origin: int | None = None
    """The number that file names give the first row and column."""
    dataset: str | None = None
    """The variable to read from a .mat or .h5 file."""
    axes: str | None = None
    """A letter for each axis of an array: r(ow), c(olumn), y, x, k (channel), n (view), s(cene)."""
    frame: int | None = None
    """The instant or scene to read, where the files hold several."""
    every: int = 1
    """Keep every Nth frame of a video."""
    central: Grid | None = None
    """Keep only this many rows and columns from the middle of a complete grid."""
    transfer: Transfer | None = None
    handedness: Handedness | None = None
    optics: tuple[float, float, float] | None = None
    """Focal length (px), the final grid's step (mm) and the distance of zero disparity (mm)."""
    disparity_range: tuple[float, float] | None = None
    """Farthest and nearest, in pixels of the result per step of the final grid."""
    cameras: tuple[str, ...] | None = None
    """The cameras to use, or with a leading minus sign, those to leave out."""
    crop: tuple[int, int, int, int] | None = None
    """Left, top, width and height, in pixels of the rectified views before `scale`."""
    scale: float | None = None
    """The factor by which to resize the views."""
    offset: dict[str, int] | None = None
    """By camera: the number of its frame that is simultaneous with frame 0."""
    raw: str | None = None
    """The pixel format of undeveloped frames, such as BayerRG8; "none" reads a mosaic as a grey image."""
    raw_size: tuple[int, int] | None = None
    """The width and height of headerless frames."""
    black_level: float | None = None
    """Of undeveloped frames, as a fraction of full scale."""
    white_balance: tuple[float, float] | None = None
    """The gains of red and blue for undeveloped frames."""
    from_scene: bool | None = None
    """Whether to calibrate from the scene; None does so if there is no rig and the views need it."""

    def __post_init__(self) -> None:
        if self.every < 1:
            raise PlenorigError(f"--every must be 1 or more, not {self.every}")
        if self.scale is not None:
            require_within("--scale", self.scale, 0.001, 16)
        if self.crop and (min(self.crop[:2]) < 0 or min(self.crop[2:]) < 1):
            raise PlenorigError(f"--crop needs a corner from 0,0 and a positive size, not {self.crop}")
        require_within("--offset", (self.offset or {}).values(), -1e18, 1e18)
        require_within("each side of --raw-size", self.raw_size or (), 2, 2**16)
        require_within("--black-level", self.black_level or 0, 0, 0.9)
        require_within("each gain of --white-balance", self.white_balance or (), 0.01, 100)


NO_HINTS = Hints()


@dataclass(frozen=True)
class LoadResult:
    """A light field with an account of how it was read."""

    field: LightField
    kind: str
    """Such as "HCI directory"."""
    notes: tuple[str, ...] = ()
    """What the reader decided or left out, one line each."""
    pinned: bool = False
    """Whether positions name cells of whatever grid is asked for. Other fields are stretched to span it."""
    frames: tuple[int, ...] = ()
    """Every instant that `Hints.frame` could choose; empty where there is only one."""
    files: frozenset[Path] = frozenset()
    """What was read from directories. The images of a list may be far from the list itself."""
    view_names: tuple[str, ...] = ()
    """The camera name of each view, where the source names them."""

    @property
    def camera_names(self) -> tuple[str, ...]:
        """`view_names`, or else cam0, cam1 and so on."""
        is_named = len(set(self.view_names)) == len(self.field)
        return self.view_names if is_named else tuple(f"cam{index}" for index in range(len(self.field)))

    def changed(self, field: LightField, *notes: str) -> "LoadResult":
        return replace(self, field=field, notes=self.notes + notes)
