"""The interface that every input presents: images by camera and frame."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibration import Readout, Rig, measure_rectification_error
from calibration.observations import format_frame_ranges
from common.colour import Transfer
from common.errors import PlenorigError
from common.images import Image, apply_orientation
from drivers.development import develop
from drivers.frames import Frame
from drivers.raw_files import RawFormat, detect_bayer_layouts
from recon.field import Grid, LightField, grid_positions
from recon.files import Hints, LoadResult
from recon.files.camera_names import select_cameras
from recon.files.hints import LayoutError
from recon.files.image_series import arrange_series
from recon.files.names import Series, number_cameras
from recon.files.pixels import stack_views

type RawImage = Frame | Image
"""An undeveloped frame, or an image that needs no development."""

NOT_RAW = "none"


def develop_image(raw_image: RawImage, transfer: Transfer = "srgb") -> Image:
    if not isinstance(raw_image, Frame):
        return raw_image
    # Eight bits are too few for linear light.
    return develop(raw_image, bits=16 if transfer == "linear" else None, transfer=transfer)


def get_pixels(raw_image: RawImage) -> Image:
    return np.atleast_3d(raw_image.pixels) if isinstance(raw_image, Frame) else raw_image


def create_layout(result: LoadResult) -> LoadResult:
    """Return `result` with one-pixel views: its positions and names, cheap to keep and to pickle."""
    placeholders = np.zeros((len(result.field), 1, 1, 1), np.uint8)
    return replace(result, field=replace(result.field, views=placeholders, maps=None), files=frozenset())


def create_positioned_layout(positions: Mapping[str, tuple[float, float]], grid: Grid) -> LoadResult:
    field = LightField(np.zeros((len(positions), 1, 1, 1), np.uint8), np.array([*positions.values()]), grid)
    return LoadResult(field, "", view_names=tuple(positions))


class LazyFrame(Mapping[str, Image]):
    """One frame's developed images by camera, decoded when the first is used."""

    def __init__(self, source: "ImageSource", frame: int, transfer: Transfer) -> None:
        self._source, self._frame, self._transfer = source, frame, transfer

    @cached_property
    def _images(self) -> dict[str, Image]:
        return self._source.read_images(self._frame, self._transfer)

    def __getitem__(self, camera: str) -> Image:
        return self._images[camera]

    def __contains__(self, camera: object) -> bool:
        return camera in self._source.cameras_by_frame[self._frame]

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.cameras_by_frame[self._frame])

    def __len__(self) -> int:
        return len(self._source.cameras_by_frame[self._frame])


class ImageSource(ABC):
    """Opening a source indexes it once; reading a frame then touches only that frame, from any thread."""

    kind: str
    """For the user, such as "a directory for each camera"."""
    is_light_field = False
    """Whether the files are a published light-field format, whose own grid is the default."""
    has_camera_names = True
    """If false, the cameras are matched to a rig's by their order."""

    def __init__(
        self, path: Path, hints: Hints, camera_names: Sequence[str], frames: Mapping[int, Collection[str]]
    ) -> None:
        """`frames` gives the cameras that have an image, by ascending frame number."""
        self.path, self.hints = path, hints
        self.all_camera_names = tuple(camera_names)
        self.camera_names = tuple(select_cameras(camera_names, hints.cameras))
        """Those that `hints.cameras` selects."""
        self.cameras_by_frame = {
            frame: selected
            for frame, present in frames.items()
            if (selected := tuple(name for name in self.camera_names if name in present))
        }
        self.notes: list[str] = []
        self.orientations: dict[str, int] = {}
        """The EXIF orientation that is applied to every image of a camera, where it is not 1."""
        self.tagged_orientations: dict[str, set[int]] = {}
        """The orientations that a camera's files state, where some are not 1."""
        self.raw_format = RawFormat.parse(hints.raw) if hints.raw and hints.raw.lower() != NOT_RAW else None
        self._cached_frame: tuple[int, dict[str, Image]] | None = None

    @abstractmethod
    def _load_images(self, frame: int) -> dict[str, Image]:
        """Decode the pixels of `cameras_by_frame[frame]` as they are stored."""

    @property
    def files(self) -> frozenset[Path]:
        """The input files, which no output may replace."""
        return frozenset()

    @property
    def is_sequence(self) -> bool:
        """Whether the source counts frames, even if it has only one."""
        return True

    @property
    def is_raw(self) -> bool:
        """Whether the frames need development."""
        return bool(self.raw_format and self.raw_format.is_undeveloped)

    @property
    def readouts(self) -> dict[str, Readout]:
        """Each camera's serial and sensor region, where they were recorded."""
        return {}

    @property
    def resolved_hints(self) -> Hints:
        """Hints that open the source again without repeating a measurement."""
        return self.hints

    @cached_property
    def usable_frames(self) -> tuple[int, ...]:
        """The frames that have at least two cameras."""
        return tuple(frame for frame, names in self.cameras_by_frame.items() if len(names) > 1)

    @cached_property
    def default_frame(self) -> int:
        """The first of the frames that have the most cameras."""
        if not self.cameras_by_frame:
            raise PlenorigError(f"{self.path} holds no frames")
        return max(self.cameras_by_frame, key=lambda frame: len(self.cameras_by_frame[frame]))

    def get_missing_cameras(self, frame: int) -> list[str]:
        return [name for name in self.camera_names if name not in self.cameras_by_frame[frame]]

    def describe_gaps(self) -> list[str]:
        """Return a note for each camera that lacks frames."""
        gaps = {
            name: [frame for frame, names in self.cameras_by_frame.items() if name not in names]
            for name in self.camera_names
        }
        return [
            f"Camera {name}: no picture for {format_frame_ranges(frames)}."
            for name, frames in gaps.items()
            if frames
        ]

    def describe_frame(self, frame: int) -> list[str]:
        """Return warnings about one frame's capture."""
        return []

    def load_rig(self) -> Rig | None:
        """Return the rig that was stored with the images, if any."""
        return None

    def get_stem(self, frame: int, camera: str) -> str:
        """Return the file stem for a processed copy of one image."""
        return f"{frame:06}"

    def select_board_frames(self, max_count: int) -> list[int]:
        """Return the frames in which to search for a calibration board."""
        return list(self.cameras_by_frame)

    def require_frame(self, frame: int) -> None:
        if frame not in self.cameras_by_frame:
            first, last = min(self.cameras_by_frame, default=0), max(self.cameras_by_frame, default=0)
            cause = "it was lost" if first < frame < last else f"its frames run from {first} to {last}"
            raise PlenorigError(f"{self.path} has no frame {frame}: {cause}")

    def read_pixels(self, frame: int) -> dict[str, Image]:
        """Return one frame's images by camera, oriented but undeveloped."""
        self.require_frame(frame)
        if (cached := self._cached_frame) is None or cached[0] != frame:
            cached = self._cached_frame = frame, self._load_images(frame)
        return {
            name: apply_orientation(image, self.orientations[name]) if name in self.orientations else image
            for name, image in cached[1].items()
        }

    def read_raw(self, frame: int) -> dict[str, RawImage]:
        """Return one frame by camera, ready for `develop_image`."""
        return {name: self._wrap_pixels(name, image) for name, image in self.read_pixels(frame).items()}

    def _wrap_pixels(self, camera: str, image: Image) -> RawImage:
        if self.raw_format is None:
            return image
        label = f"camera {camera} of {self.path}"
        if not self.raw_format.is_undeveloped:
            return self.raw_format.scale_pixels(image, label)
        white_balance = self.hints.white_balance or (1.0, 1.0)
        return self.raw_format.create_frame(image, label, self.hints.black_level or 0.0, white_balance)

    def read_images(self, frame: int, transfer: Transfer = "srgb") -> dict[str, Image]:
        """Return one frame by camera, with raw frames developed to `transfer`."""
        return {name: develop_image(raw_image, transfer) for name, raw_image in self.read_raw(frame).items()}

    def find_bayer_problem(self, frame: int) -> str | None:
        """Return a message if the frame holds Bayer mosaics whose colour order `--raw` has not stated."""
        if self.hints.raw or self.raw_format:
            return None
        if self.hints.black_level is not None or self.hints.white_balance:
            return "--black-level and --white-balance apply to undeveloped frames; pass --raw too"
        image = next(iter(self.read_pixels(frame).values()))
        if not (layouts := detect_bayer_layouts(image)):
            return None
        first, second = (f"{layout}{8 * image.itemsize}" for layout in layouts)
        return (
            f"{self.path} holds undeveloped Bayer mosaics; pass --raw {first} or --raw {second}, as the "
            f"camera's PixelFormat says (the other swaps red and blue), or --raw {NOT_RAW} to keep them grey"
        )

    def require_known_format(self, frame: int) -> None:
        if message := self.find_bayer_problem(frame):
            raise PlenorigError(message)

    def _get_series(self, frame: int) -> Series:
        return number_cameras(self.cameras_by_frame[frame])

    def arrange_cameras(self, frame: int, grid: Grid | None) -> LoadResult:
        """Return the cameras' nominal layout, from their names and one frame. It may raise `LayoutError`."""
        series, images = self._get_series(frame), self.read_images(frame)
        views = stack_views(images, self.path)
        try:
            result = arrange_series(self.path, series, lambda: views, grid, self.hints)
        except LayoutError:
            if self.hints.views or not (measured := _find_rectified_grid(images, views)):
                raise
            result = measured
        return create_layout(replace(result, view_names=series.camera_names))


def _find_rectified_grid(images: Mapping[str, Image], views: NDArray[Any]) -> LoadResult | None:
    """Return the rail or grid, filled in order, on which the images are rectified, if exactly one fits."""
    count, fitting = len(images), []
    for rows in (rows for rows in range(1, count + 1) if count % rows == 0):
        cells = grid_positions((rows, count // rows))
        error = measure_rectification_error(
            images, dict(zip(images, map(tuple, cells.tolist()), strict=True))
        )
        if error.match_count and not error.requires_scene_calibration:
            fitting.append(LoadResult(LightField(views, cells, (rows, count // rows)), ""))
    return fitting[0] if len(fitting) == 1 else None
