"""Chooses the `ImageSource` for a path."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import drivers
from app.workflows.image_sources.base import ImageSource
from app.workflows.image_sources.image_files import FRAME_SUFFIXES, ImageFileSource, MpoSource, is_headerless
from app.workflows.image_sources.light_field import MAX_UNLABELLED_CAMERAS, LightFieldSource
from app.workflows.image_sources.rectified import RECTIFIED, RectifiedSource, read_rectified
from app.workflows.image_sources.take import TAKE_HEADER, TakeSource, is_take
from app.workflows.image_sources.tiles import TiledSource
from app.workflows.image_sources.videos import VideoSource
from calibration import Rig
from common.errors import PlenorigError
from common.images import split_mpo
from common.progress import Progress, ignore_progress
from common.video import VIDEO_SUFFIXES, is_video
from recon.field import Grid
from recon.files import Hints, LoadResult
from recon.files.camera_names import (
    CAMERA_FIELD,
    CameraFiles,
    get_directory,
    group_by_directory,
    match_camera_name,
    sort_cameras,
)
from recon.files.file_source import FileSource, list_directory, open_archive
from recon.files.hci import PARAMETERS
from recon.files.hints import NO_HINTS, LayoutError
from recon.files.image_series import read_described_views, read_series
from recon.files.mosaics import has_seams, is_mosaic
from recon.files.names import SeriesIndex, index_cameras, index_series, list_images, number_cameras
from recon.files.native import INDEX
from recon.files.reader import read_directory, read_stored, validate_request
from recon.files.sequences import SEQUENCE, get_frame_directory

MPO_SUFFIX = ".mpo"
_STREAM = "stream"
"""The name of the one camera whose frames hold tiles."""
_FLAT_KIND, _NESTED_KIND = "all cameras in one directory", "a directory for each camera"


def _has_suffix(name: str, suffixes: frozenset[str]) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in suffixes


def _list_camera_directories(directory: Path, subdirectories: Sequence[str]) -> list[str]:
    """Return `<subdirectory>/<file>` names, without those of Plenorig's own results."""
    names = []
    for subdirectory in subdirectories:
        with suppress(PlenorigError):  # An unreadable one, such as lost+found, is no camera's.
            files = list_directory(directory / subdirectory)[0]
            if not {INDEX, SEQUENCE, RECTIFIED, "focus.csv", "positions.csv"}.intersection(files):
                names += [f"{subdirectory}/{name}" for name in files]
    return names


def has_images(directory: Path) -> bool:
    """Whether a directory is a take, or has images or videos in it or in two of its subdirectories."""
    files, subdirectories = list_directory(directory)

    def is_frame_file(name: str) -> bool:
        return _has_suffix(name, FRAME_SUFFIXES | {MPO_SUFFIX}) or is_video(Path(name))

    if {TAKE_HEADER, SEQUENCE, RECTIFIED}.intersection(files) or any(map(is_frame_file, files)):
        return True
    return (
        len(group_by_directory(filter(is_frame_file, _list_camera_directories(directory, subdirectories))))
        > 1
    )


def _assign_camera_names(paths: Sequence[Path]) -> dict[str, Path]:
    """Name cameras after their files, or after their directories if the files' names are not distinct."""
    if others := [path for path in paths if not is_video(path)]:
        raise PlenorigError(f"{others[0]} is not a video; give one directory, or one video for each camera")
    for videos in ({path.stem: path for path in paths}, {path.resolve().parent.name: path for path in paths}):
        if len(videos) == len(paths):
            return videos
    raise PlenorigError("two videos have the same name; name each after its camera")


def _find_videos(directory: Path, names: Sequence[str], nested_names: Sequence[str]) -> dict[str, Path]:
    """Return each camera's video: the directory's own files, or else the one in each subdirectory."""
    if names:
        videos = _assign_camera_names([directory / name for name in names])
        return {camera: videos[camera] for camera in sort_cameras(videos)}
    cameras = group_by_directory(nested_names)
    if crowded := [files for files in cameras.values() if len(files) > 1]:
        raise PlenorigError(
            f"{directory / crowded[0][0]} is one of several videos; select one with --pattern"
        )
    return {camera: directory / files[0] for camera, files in cameras.items()}


@dataclass(frozen=True)
class _Opener:
    hints: Hints
    grid: Grid | None
    rig: Rig | None
    expects_cameras: bool
    require_pairing: bool
    progress: Progress

    @property
    def stream_hints(self) -> Hints:
        return replace(self.hints, cameras=None, offset=None)

    def open_path(self, path: Path) -> ImageSource:
        if path.name.lower() in (TAKE_HEADER, RECTIFIED, INDEX, PARAMETERS, SEQUENCE):
            path = path.parent
        if is_take(path):
            return TakeSource(drivers.open_take(path), self.hints)
        if path.is_dir():
            return self._open_sequence(path) if (path / SEQUENCE).is_file() else self._open_directory(path)
        if path.suffix.lower() == ".zip":
            file_source = open_archive(path)
            return self._open_described(file_source) or self._open_archive(file_source)
        if is_video(path):
            return self._open_video(path)
        file_source = FileSource(path.parent, [path.name])
        if path.suffix.lower() == MPO_SUFFIX:
            return self._set_path(self._open_mpo(file_source, file_source.names), path)
        is_frame = _has_suffix(path.name, FRAME_SUFFIXES) and self.hints.layout in (None, "mosaic")
        if is_frame and (is_headerless(path.name) or (self.hints.views and self.expects_cameras)):
            return self._set_path(self._split_stream(self._open_stream(file_source, file_source.names)), path)
        try:
            return self._open_stored(path)
        except LayoutError:
            if not (is_frame and self.hints.views):
                raise
            return self._set_path(self._split_stream(self._open_stream(file_source, file_source.names)), path)

    @staticmethod
    def _set_path(source: ImageSource, path: Path) -> ImageSource:
        source.path = path
        return source

    def _open_stored(self, path: Path) -> ImageSource:
        def read_frame(frame: int) -> LoadResult:
            return read_stored(path, self.grid, replace(self.hints, frame=frame), ignore_progress)

        return LightFieldSource(
            path, self.hints, read_stored(path, self.grid, self.hints, self.progress), read_frame
        )

    def _open_sequence(self, path: Path) -> ImageSource:
        def read_frame(frame: int) -> LoadResult:
            return read_directory(get_frame_directory(path, frame), self.grid, self.hints, ignore_progress)

        return LightFieldSource(
            path, self.hints, read_stored(path, self.grid, self.hints, self.progress), read_frame
        )

    def _wrap_result(self, file_source: FileSource, result: LoadResult) -> ImageSource:
        if self.hints.frame:
            raise PlenorigError(
                f"{file_source.path} holds one instant, so it has no frame {self.hints.frame}"
            )
        return LightFieldSource(
            file_source.path, self.hints, replace(result, files=frozenset(file_source.opened))
        )

    def _open_described(self, file_source: FileSource) -> ImageSource | None:
        result = read_described_views(file_source, self.grid, self.hints, self.progress)
        return self._wrap_result(file_source, result) if result else None

    def _filter_names(self, file_source: FileSource, suffixes: frozenset[str]) -> list[str]:
        with suppress(PlenorigError):
            return list_images(file_source, self.hints.pattern, suffixes)
        return []

    def _open_directory(self, directory: Path) -> ImageSource:
        files, subdirectories = list_directory(directory)
        file_source = FileSource(directory, files)
        if RECTIFIED in files:
            return self._open_rectified(directory, subdirectories)
        if source := self._open_described(file_source):
            return source
        images = self._filter_names(file_source, FRAME_SUFFIXES)
        photos = self._filter_names(file_source, frozenset({MPO_SUFFIX}))
        videos = self._filter_names(file_source, VIDEO_SUFFIXES)
        if photos:  # Stereo cameras save a JPEG of the left view beside each.
            return self._open_mpo(file_source, photos)
        if len(images) > max(1, len(videos)) and not self.expects_cameras:
            return self._open_images(file_source, images)
        nested = FileSource(directory, _list_camera_directories(directory, subdirectories))
        nested_images = self._filter_names(nested, FRAME_SUFFIXES)
        cameras = group_by_directory(nested_images)
        if nested_images and CAMERA_FIELD in (self.hints.pattern or ""):
            return self._open_images(nested, nested_images)
        if len(cameras) > 1 or (cameras and len(images) < 2 and len(videos) < 2):
            return self._open_cameras(nested, cameras, _NESTED_KIND)
        if len(images) > len(videos):
            return self._open_images(file_source, images)
        if paths := _find_videos(directory, videos, self._filter_names(nested, VIDEO_SUFFIXES)):
            if len(paths) == 1:
                return self._open_video(*paths.values())
            return VideoSource(directory, paths, self.hints, self.progress)
        return self._open_images(file_source, list_images(file_source, self.hints.pattern))

    def _open_rectified(self, directory: Path, subdirectories: list[str]) -> ImageSource:
        rig, transfer = read_rectified(directory / RECTIFIED)
        camera_names = [name for name in subdirectories if name in rig.names]
        file_source = FileSource(directory, _list_camera_directories(directory, camera_names))
        opener = replace(self, hints=replace(self.hints, transfer=self.hints.transfer or transfer))
        cameras = group_by_directory(list_images(file_source, self.hints.pattern))
        return opener._open_cameras(file_source, cameras, "rectified views", RectifiedSource)

    def _open_archive(self, file_source: FileSource) -> ImageSource:
        names = list_images(file_source, self.hints.pattern, FRAME_SUFFIXES)
        cameras = group_by_directory(names)
        largest = max(map(len, cameras.values()))
        are_siblings = len({get_directory(get_directory(name)) for name in names}) == 1 and "" not in cameras
        if are_siblings and len(names) > 1.5 * largest and CAMERA_FIELD not in (self.hints.pattern or ""):
            return self._open_cameras(file_source, cameras, _NESTED_KIND)
        return self._open_images(file_source, names)

    def _create_file_source(
        self,
        file_source: FileSource,
        index: SeriesIndex,
        kind: str,
        source_type: type[ImageFileSource] = ImageFileSource,
    ) -> ImageFileSource:
        if self.hints.offset and not index.is_labelled:
            raise PlenorigError(
                f"--offset needs a --pattern with {CAMERA_FIELD} for the names in {file_source.path}"
            )
        source = source_type(file_source, index, self.hints, kind)
        if rig := self.rig:
            matches = {name: match_camera_name(name, rig.names) for name in source.camera_names}
            source.headerless_sizes = {
                name: rig.get_camera(match).lens.size for name, match in matches.items() if match
            }
        return source

    def _open_cameras(
        self,
        file_source: FileSource,
        files: CameraFiles,
        kind: str,
        source_type: type[ImageFileSource] = ImageFileSource,
    ) -> ImageSource:
        if len(files) == 1 and self.hints.views and self.hints.views != (1, 1):
            return self._split_stream(self._open_stream(file_source, next(iter(files.values()))))
        index = index_cameras(files, self.hints, require_pairing=self.require_pairing)
        return self._create_file_source(file_source, index, kind, source_type)

    def _open_stream(self, file_source: FileSource, names: list[str]) -> ImageSource:
        index = index_cameras({_STREAM: names}, self.stream_hints, require_pairing=False)
        stream = ImageFileSource(file_source, index, self.stream_hints, "")
        if self.rig and self.hints.views:
            width, height = self.rig.cameras[0].lens.size
            stream.headerless_sizes = {_STREAM: (width * self.hints.views[1], height * self.hints.views[0])}
        return stream

    def _split_stream(self, stream: ImageSource) -> ImageSource:
        if not self.hints.views:
            raise PlenorigError(
                f"{stream.path} holds the frames of one camera; if each frame holds several cameras, pass "
                "--views ROWSxCOLS, such as 1x2, and for a single camera, --views 1x1"
            )
        return TiledSource(stream, self.hints.views, self.hints)

    def _has_tiles(self, stream: ImageSource, view_count: int | None) -> bool:
        """Whether `--views` counts the tiles of each frame, and not the `view_count` frames themselves."""
        if not self.hints.views or self.hints.layout:
            return bool(self.hints.views) and self.hints.layout == "mosaic"
        rows, columns = self.hints.views
        fills_grid = view_count is not None and (rows - 1) * columns < view_count <= rows * columns
        if self.expects_cameras and not fills_grid:
            return True
        (image,) = stream.read_pixels(stream.default_frame).values()
        if image.shape[0] % rows or image.shape[1] % columns:
            return False
        if self.rig:
            return image.shape[1::-1] not in [camera.lens.size for camera in self.rig.cameras]
        return has_seams(image, (rows, columns)) if fills_grid else is_mosaic(image, (rows, columns))

    def _open_images(self, file_source: FileSource, names: list[str]) -> ImageSource:
        if self.hints.views:
            index = None
            with suppress(PlenorigError):
                index = index_series(file_source, names, self.stream_hints)
            if not (index and index.is_labelled):
                first_frame = self._open_stream(file_source, index.cameras.names[:1] if index else names[:1])
                if self._has_tiles(first_frame, len(index.cameras.names) if index else None):
                    return self._split_stream(self._open_stream(file_source, names))
        index = index_series(file_source, names, self.hints, expects_cameras=self.expects_cameras)
        if index.is_sequence or self.expects_cameras or self.hints.from_scene or is_headerless(names[0]):
            return self._create_file_source(file_source, index, _FLAT_KIND)
        try:
            return self._wrap_result(
                file_source, read_series(file_source, index, self.grid, self.hints, self.progress)
            )
        except LayoutError:
            if len(index.cameras.names) > MAX_UNLABELLED_CAMERAS:
                raise
            return self._create_file_source(file_source, index, _FLAT_KIND)

    def _open_mpo(self, file_source: FileSource, names: list[str]) -> ImageSource:
        count = len(split_mpo(file_source.read(names[0]), str(file_source.label(names[0]))))
        cameras = ["left", "right"] if count == 2 else [f"cam{index}" for index in range(count)]
        frames = index_cameras({_STREAM: names}, self.stream_hints, require_pairing=False).files
        files = {frame: dict.fromkeys(cameras, stream[_STREAM]) for frame, stream in frames.items()}
        if len(names) == 1:
            files = dict(enumerate(files.values()))
        return self._create_file_source(
            file_source, SeriesIndex(number_cameras(cameras), files, True, True), "MPO", MpoSource
        )

    def _open_video(self, path: Path) -> ImageSource:
        if self.hints.views:
            stream = VideoSource(path, {_STREAM: path}, self.stream_hints, self.progress)
            if self._has_tiles(stream, -(-len(stream.cameras_by_frame) // self.hints.every)):
                return self._split_stream(stream)
        if self.expects_cameras:
            return VideoSource(path, {path.stem: path}, self.hints, self.progress)
        return self._open_stored(path)


def open_image_source(
    paths: Sequence[Path],
    hints: Hints = NO_HINTS,
    *,
    grid: Grid | None = None,
    rig: Rig | None = None,
    expects_cameras: bool = False,
    require_pairing: bool = True,
    progress: Progress = ignore_progress,
) -> ImageSource:
    """Open one path of any kind, or one video for each camera.

    `grid` and `rig` settle what the files leave open. `expects_cameras` says that the input is an array's
    footage, so that names are never rows and columns; a `rig` implies it. Without `require_pairing`, camera
    directories open even if their files share no frame numbers.
    """
    for path in paths:
        validate_request(path, grid, hints)
    if len(paths) > 1:
        return VideoSource(paths[0].parent, _assign_camera_names(paths), hints, progress)
    opener = _Opener(hints, grid, rig, expects_cameras or rig is not None, require_pairing, progress)
    return opener.open_path(paths[0])
