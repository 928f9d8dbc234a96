"""One image file for each camera and frame, in directories or a zip archive."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from app.workflows.image_sources.base import ImageSource
from common.errors import PlenorigError
from common.images import IMAGE_SUFFIXES, Image, decode_sensor_image, split_mpo
from common.progress import map_in_thread_pool
from recon.files import Hints
from recon.files.camera_names import get_stem
from recon.files.file_source import FileSource
from recon.files.limits import MAX_SHEET_PIXELS, MAX_VIEW_PIXELS, check_bytes, check_count, check_pixels
from recon.files.names import Series, SeriesIndex

HEADERLESS_SUFFIXES = (".raw",)
FRAME_SUFFIXES = IMAGE_SUFFIXES.union(HEADERLESS_SUFFIXES)
MAX_SAMPLED_FILES = 64
"""How many of a camera's files are searched for EXIF orientations."""
_NAMED_FORMAT = re.compile(
    r"(?:bayer(?:rg|gr|gb|bg)|mono)(?:8|10p?|12(?:packed|p)?|14|16)(?![0-9])", re.IGNORECASE
)
_NAMED_SIZE = re.compile(r"(?<![0-9])([1-9][0-9]{1,4})x([1-9][0-9]{1,4})(?![0-9])")


def is_headerless(name: str) -> bool:
    return name.lower().endswith(HEADERLESS_SUFFIXES)


class ImageFileSource(ImageSource):
    """All images of a camera get one orientation: the tagged one if it is constant, else the sensor's."""

    def __init__(self, file_source: FileSource, index: SeriesIndex, hints: Hints, kind: str) -> None:
        check_count(file_source.path, len(index.cameras.names))
        first_name = next(iter(next(iter(index.files.values())).values()))
        if is_headerless(first_name) and not hints.raw and (named := _NAMED_FORMAT.search(first_name)):
            hints = replace(hints, raw=named[0])
        super().__init__(file_source.path, hints, index.cameras.camera_names, index.files)
        self.kind, self.is_light_field = kind, index.is_sequence and not index.is_labelled
        self._file_source, self._index = file_source, index
        self.max_pixels = MAX_SHEET_PIXELS if hints.views else MAX_VIEW_PIXELS
        self.headerless_sizes: Mapping[str, tuple[int, int]] = {}
        """By camera: the width and height where neither `--raw-size` nor the file name gives them."""
        self.notes += index.notes
        if self.raw_format is None:
            for camera in self.camera_names:
                self._choose_orientation(camera)

    @property
    def files(self) -> frozenset[Path]:
        return frozenset(
            self._file_source.label(name) for files in self._index.files.values() for name in files.values()
        )

    @property
    def is_sequence(self) -> bool:
        return self._index.is_sequence

    def _choose_orientation(self, camera: str) -> None:
        names = [files[camera] for files in self._index.files.values() if camera in files]
        indices = np.linspace(0, len(names) - 1, min(len(names), MAX_SAMPLED_FILES)).round().astype(int)
        tags = {self._file_source.read_orientation(names[index]) for index in indices}
        if tags - {1}:
            self.tagged_orientations[camera] = tags
            if len(tags) == 1:
                self.orientations[camera] = min(tags)
            else:
                self.notes.append(f"Camera {camera}: the EXIF orientation varies, so the sensor's is used.")

    def _decode_headerless(self, camera: str, name: str) -> Image:
        label, named = self._file_source.label(name), _NAMED_SIZE.search(name)
        size = self.hints.raw_size or (
            (int(named[1]), int(named[2])) if named else self.headerless_sizes.get(camera)
        )
        if not (self.raw_format and size):
            raise PlenorigError(
                f"{label} has no header; pass the camera's PixelFormat and size, "
                "such as --raw BayerRG8 --raw-size 1440x1080"
            )
        check_pixels(label, *size, self.max_pixels)
        return self.raw_format.decode_bytes(self._file_source.read(name), size, label)

    def _read_encoded(self, camera: str, name: str) -> bytes:
        return self._file_source.read(name)

    def _decode_file(self, camera: str, name: str) -> Image:
        if is_headerless(name):
            return self._decode_headerless(camera, name)
        label = self._file_source.label(name)

        def check_size(height: int, width: int, channel_count: int) -> None:
            check_pixels(label, width, height, self.max_pixels)
            check_bytes(self.path, math.prod((len(self.camera_names), height, width, channel_count)))

        return decode_sensor_image(self._read_encoded(camera, name), str(label), check_size)

    def _load_images(self, frame: int) -> dict[str, Image]:
        files = self._index.files[frame]
        return map_in_thread_pool(
            lambda name: self._decode_file(name, files[name]), self.cameras_by_frame[frame]
        )

    def get_stem(self, frame: int, camera: str) -> str:
        # Stems from offset counters would not pair up again.
        return (
            super().get_stem(frame, camera)
            if self.hints.offset
            else get_stem(self._index.files[frame][camera])
        )

    def _get_series(self, frame: int) -> Series:
        return self._index.select_series(frame, self.camera_names)


class MpoSource(ImageFileSource):
    """Stereo photographs. Each file is one frame, and `index` lists it under every viewpoint."""

    has_camera_names = False

    def _read_encoded(self, camera: str, name: str) -> bytes:
        label, cameras = self._file_source.label(name), self._index.cameras.camera_names
        viewpoints = split_mpo(self._file_source.read(name), str(label))
        if len(viewpoints) != len(cameras):
            raise PlenorigError(
                f"{label} has {len(viewpoints)} viewpoints, but the first file has {len(cameras)}"
            )
        return viewpoints[cameras.index(camera)]
