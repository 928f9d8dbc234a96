"""Light-field files, whose reader gives positions as well as images."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from app.workflows.image_sources.base import ImageSource, create_layout, develop_image
from common.errors import PlenorigError
from common.images import Image
from recon.field import Grid
from recon.files import Hints, LoadResult
from recon.files.pixels import stack_views

MAX_UNLABELLED_CAMERAS = 36
"""More numbered views than this are a dense light field, and not the cameras of a hand-mounted array."""


class LightFieldSource(ImageSource):
    is_light_field = True

    def __init__(
        self,
        path: Path,
        hints: Hints,
        first: LoadResult,
        read_frame: Callable[[int], LoadResult] | None = None,
    ) -> None:
        """`first` is the frame that `hints` select; `read_frame` reads the others."""
        if hints.offset:
            raise PlenorigError(
                f"{path} has no separate frame numbers for its cameras, so --offset does not apply"
            )
        names = first.camera_names
        super().__init__(path, hints, names, dict.fromkeys(first.frames or (0,), frozenset(names)))
        self.kind, self.has_camera_names = first.kind, bool(first.view_names)
        self.notes += first.notes
        self._first, self._read_frame = first, read_frame
        self._first_frame = next(iter(self.cameras_by_frame)) if hints.frame is None else hints.frame

    @property
    def files(self) -> frozenset[Path]:
        return self._first.files

    @property
    def is_sequence(self) -> bool:
        return bool(self._first.frames)

    @property
    def may_be_unrectified(self) -> bool:
        """Whether the views are few enough to be an array's, and neither reconstructed nor given optics."""
        field = self._first.field
        return len(self.camera_names) <= MAX_UNLABELLED_CAMERAS and not (field.method or field.optics)

    def _read_stored(self, frame: int) -> LoadResult:
        self.require_frame(frame)
        return self._read_frame(frame) if self._read_frame and frame != self._first_frame else self._first

    def _load_images(self, frame: int) -> dict[str, Image]:
        result = self._read_stored(frame)
        views = dict(zip(result.camera_names, result.field.views, strict=True))
        return {name: views[name] for name in self.camera_names if name in views}

    def read_light_field(self, frame: int) -> LoadResult:
        """Return one frame with everything that the files state, and all cameras."""
        result = replace(self._read_stored(frame), notes=())
        if self.raw_format is None:
            return result
        images = {
            name: develop_image(self._wrap_pixels(name, view), self.hints.transfer or "srgb")
            for name, view in zip(result.camera_names, result.field.views, strict=True)
        }
        return result.changed(replace(result.field, views=stack_views(images, self.path), transfer="srgb"))

    def find_bayer_problem(self, frame: int) -> str | None:
        return None if "Plenorig" in self.kind else super().find_bayer_problem(frame)

    def arrange_cameras(self, frame: int, grid: Grid | None) -> LoadResult:
        """Unlike other sources, it includes the cameras that `hints.cameras` leaves out."""
        result = self._read_stored(frame)
        return create_layout(replace(result, view_names=result.camera_names, notes=()))
