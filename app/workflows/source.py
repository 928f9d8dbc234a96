"""Opens any input as light fields: a take, an array's image files or videos, or light-field files."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import calibration
from app.workflows.image_sources.base import ImageSource, get_pixels
from app.workflows.image_sources.discovery import open_image_source
from app.workflows.image_sources.light_field import LightFieldSource
from app.workflows.image_sources.processing import Device, ImageProcessor
from app.workflows.image_sources.rectified import RectifiedSource
from app.workflows.image_sources.take import TakeSource, is_take
from app.workflows.source_geometry import ArrayGeometry, GeometrySolver
from calibration import Rig
from common.errors import PlenorigError
from common.progress import Progress, create_progress_subrange, ignore_progress
from common.storage import validate_output_path
from recon.field import Grid, LightField
from recon.files import Hints, LoadResult
from recon.files.adjustments import apply_layout_hints, apply_overrides
from recon.files.hints import NO_HINTS
from recon.files.pixels import stack_views


@dataclass(frozen=True)
class Source:
    """A path, and all that the user said about how to read it."""

    path: Path
    grid: Grid | None = None
    upsample: int | None = None
    rig: Path | None = None
    """The cameras' calibration. For a take, it replaces the stored one."""
    hints: Hints = NO_HINTS

    def __post_init__(self) -> None:
        if self.grid and self.upsample:
            raise PlenorigError("--grid and --upsample both set the grid; pass one of them")
        if self.rig and self.hints.from_scene:
            raise PlenorigError("--rig and --from-scene both give the calibration; pass one of them")

    def load_rig(self) -> Rig | None:
        return calibration.load(self.rig) if self.rig else None

    def open_images(self, progress: Progress = ignore_progress) -> ImageSource:
        """Index the input's cameras and frames."""
        return open_image_source(
            [self.path], self.hints, grid=self.grid, rig=self.load_rig(), progress=progress
        )

    def require_safe_from(self, out: Path, files: Iterable[Path] = ()) -> None:
        """Raise `PlenorigError` if replacing `out` would delete the input, its rig or any of its `files`."""
        if not out.exists():
            return
        frames = self.path.glob("*/*.tif") if is_take(self.path) and out.suffix == ".tif" else ()
        for path in filter(None, (self.path, self.rig, *files, *frames)):
            validate_output_path(path, out)

    def at(self, frame: int) -> "Source":
        return replace(self, hints=replace(self.hints, frame=frame))


def find_stored_rig(images: ImageSource, rig: Rig | None) -> Rig | None:
    """Return `rig`, or else the one stored with the images unless `--from-scene` replaces it."""
    if isinstance(images, RectifiedSource) and (rig or images.hints.from_scene):
        raise PlenorigError(f"{images.path} is rectified already; omit --rig and --from-scene")
    return rig or (None if images.hints.from_scene else images.load_rig())


class FrameReader:
    """Reads any frame of a source as a sparse light field, from any thread.

    The geometry is decided once, on one frame: correcting each frame would make a video shake.
    """

    def __init__(
        self, source: Source, images: ImageSource, geometry: ArrayGeometry, device: Device = "auto"
    ) -> None:
        self.source, self.images, self.geometry = source, images, geometry
        images.orientations = geometry.orientations
        self._processor = ImageProcessor(geometry.rig, device)

    @classmethod
    def checked(
        cls,
        source: Source,
        progress: Progress = ignore_progress,
        *,
        device: Device = "auto",
        images: ImageSource | None = None,
        rig: Rig | None = None,
        scene_rig: Rig | None = None,
        may_solve: bool = True,
        check_light_fields: bool = True,
    ) -> "FrameReader":
        """Open `source`, and check or solve its rig on the source's frame.

        `images` is `source.open_images()`, if the caller has it. `rig` replaces `source.rig`. `scene_rig` is
        an earlier reader's, and spares solving again. Without `may_solve`, no new scene calibration is made;
        without `check_light_fields`, only footage gets one by default.
        """
        images = images or source.open_images(create_progress_subrange(progress, 0, 0.3))
        frame = images.default_frame if source.hints.frame is None else source.hints.frame
        _require_two_cameras(images, frame)
        images.require_known_format(frame)
        solver = GeometrySolver(
            images, frame, source.grid, source.upsample, create_progress_subrange(progress, 0.3, 1)
        )
        if rig := find_stored_rig(images, rig or source.load_rig()):
            return cls(source, images, solver.use_rig(rig), device)
        from_scene = images.hints.from_scene if may_solve else False
        if from_scene is None and isinstance(images, LightFieldSource):
            from_scene = None if check_light_fields and images.may_be_unrectified else False
        return cls(source, images, solver.solve_without_rig(from_scene, scene_rig), device)

    @classmethod
    def reopen(cls, source: Source, geometry: ArrayGeometry, device: Device = "auto") -> "FrameReader":
        """Open `source` with another reader's geometry, as on a cluster worker."""
        hints = replace(source.hints, offset=geometry.hints.offset)
        images = open_image_source([source.path], hints, grid=source.grid, rig=source.load_rig())
        return cls(source, images, geometry, device)

    @property
    def notes(self) -> tuple[str, ...]:
        return *self.images.notes, *self.geometry.notes

    @property
    def reference_frame(self) -> int:
        """The frame that the source selects; by default, the first of those with the most cameras."""
        return self.images.default_frame if self.source.hints.frame is None else self.source.hints.frame

    @property
    def frames(self) -> tuple[int, ...]:
        """The frames that can be read; empty if the source is not a sequence."""
        return self.images.usable_frames if self.images.is_sequence else ()

    def _read_views(self, frame: int) -> LoadResult:
        images, layout, hints = self.images, self.geometry.layout, self.geometry.hints
        _require_two_cameras(images, frame)
        if layout is None:
            assert isinstance(images, LightFieldSource)
            stored = images.read_light_field(frame)
            return apply_layout_hints(stored, images.path, self.source.grid, hints, self.source.upsample)
        raw_images = images.read_raw(frame)
        indices = [index for index, name in enumerate(layout.camera_names) if name in raw_images]
        names = tuple(layout.camera_names[index] for index in indices)
        if len(names) < 2:
            raise PlenorigError(f"frame {frame} of {images.path} has fewer than two of the cameras in use")
        views = self._processor.process_images(
            {name: raw_images[name] for name in names}, hints.transfer or layout.field.transfer
        )
        field = replace(layout.field.subset(indices), views=stack_views(views, images.path))
        missing = ", ".join(name for name in images.camera_names if name not in raw_images)
        notes = [f"frame {frame} lacks camera {missing}, so it is read from the other {len(names)}"] * bool(
            missing
        )
        return LoadResult(field, images.kind, tuple(notes), layout.pinned, view_names=names)

    def read_frame(self, frame: int | None = None) -> LoadResult:
        """Return one frame, with notes on that frame alone; by default, the `reference_frame`."""
        result = self._read_views(self.reference_frame if frame is None else frame)
        field = apply_overrides(result.field, self.geometry.hints)
        return replace(result, field=field, kind=self.images.kind, frames=self.frames)

    def field(self, frame: int | None = None) -> LightField:
        return self.read_frame(frame).field

    def read_selected_frame(self) -> LoadResult:
        """Return the source's own frame, with every note and the list of input files."""
        result, images = self.read_frame(), self.images
        notes = [*self.notes, *result.notes]
        if (
            self.source.hints.frame is None
            and len(self.frames) > 1
            and not isinstance(images, TakeSource | LightFieldSource)
        ):
            first, last = self.frames[0], self.frames[-1]
            notes.append(f"read frame {images.default_frame} of {first} to {last}; --frame chooses another")
        return replace(result, notes=tuple(notes), files=images.files)

    def compute_checksum(self) -> int:
        """Return the CRC of the source's own frame as stored, which is the same on every machine."""
        checksum = 0
        for raw_image in self.images.read_raw(self.reference_frame).values():
            checksum = zlib.crc32(get_pixels(raw_image).tobytes(), checksum)
        return checksum


def _require_two_cameras(images: ImageSource, frame: int) -> None:
    images.require_frame(frame)
    if len(images.camera_names) < 2:
        raise PlenorigError(
            f"{images.path} holds only one view; a light field needs at least two"
            + ". If each frame holds several cameras, pass --views ROWSxCOLS"
            * (len(images.cameras_by_frame) > 1 and not images.hints.cameras)
        )
    if len(cameras := images.cameras_by_frame[frame]) < 2:
        raise PlenorigError(
            f"frame {frame} of {images.path} has only camera {cameras[0]}; choose another --frame"
        )


def open_source(
    source: Source,
    progress: Progress = ignore_progress,
    *,
    device: Device = "auto",
    check_light_fields: bool = True,
) -> LoadResult:
    """Read one frame of any input as a light field. See `FrameReader.checked` for the keywords."""
    reader = FrameReader.checked(source, progress, device=device, check_light_fields=check_light_fields)
    return reader.read_selected_frame()
