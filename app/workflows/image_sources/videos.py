"""One video for each camera, aligned in time."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.workflows.image_sources.base import ImageSource
from common.errors import PlenorigError
from common.images import Image
from common.progress import Progress, ignore_progress, map_in_thread_pool, track_progress
from common.video import Video
from recon.files import Hints
from recon.files.camera_names import resolve_camera_name
from recon.files.limits import check_bytes

MAX_OFFSET_FRAMES = 150
"""Beyond the difference in the videos' lengths."""
MIN_CORRELATION = 0.8
MIN_OVERLAP_FRAMES = 20
INITIAL_WINDOW_FRAMES = 450
"""The opening frames usually give the offset, which spares decoding the rest."""
_THUMBNAIL_SIZE = 96, 64


def measure_motion(video: Video, max_count: int | None = None) -> NDArray[np.float64]:
    """Return, by frame number, how much each of the first `max_count` frames differs from the one before."""
    changes, previous = [], None
    for thumbnail in islice(video.iter_thumbnails(_THUMBNAIL_SIZE), min(max_count or len(video), len(video))):
        current = thumbnail.astype(np.float32)
        if previous is not None:
            changes.append(float(np.abs(current - previous).mean()))
        previous = current
    numbers = video.frame_numbers[1 : len(changes) + 1]
    return np.asarray(np.interp(np.arange(numbers[-1] + 1), numbers, changes)) if changes else np.zeros(1)


def estimate_frame_offset(reference: NDArray[Any], other: NDArray[Any], max_offset: int) -> int | None:
    """Return how many frames later `other` shows the motion of `reference`; None if the motion is unclear."""
    scores = {}
    min_overlap = max(MIN_OVERLAP_FRAMES, 0.6 * min(len(reference), len(other), INITIAL_WINDOW_FRAMES))
    for offset in range(-max_offset, max_offset + 1):
        first, second = reference[max(-offset, 0) :], other[max(offset, 0) :]
        count = min(len(first), len(second))
        if count >= min_overlap and np.ptp(first[:count]) * np.ptp(second[:count]) > 0:
            scores[offset] = float(np.corrcoef(first[:count], second[:count])[0, 1])
    best = max(scores, key=scores.__getitem__, default=0)
    if scores.get(best, 0) <= MIN_CORRELATION:
        return None
    return best if 1 - scores[best] < 0.5 * (1 - scores.get(0, 0)) else 0


class VideoSource(ImageSource):
    """The frames that all videos span. Without `--offset`, they are numbered as in the first video."""

    kind = "a video for each camera"

    def __init__(
        self, path: Path, paths: Mapping[str, Path], hints: Hints, progress: Progress = ignore_progress
    ) -> None:
        super().__init__(path, hints, list(paths), {})
        names = self.camera_names
        self._videos = {
            name: Video(paths[name]) for name in track_progress(names, "Indexing the videos", progress)
        }
        self._paths, self._progress = frozenset(paths.values()), progress
        self._motion: dict[str, NDArray[np.float64]] = {}
        check_bytes(path, sum(video.frame_bytes for video in self._videos.values()))
        self._compare_videos()
        if hints.offset:
            stated = {resolve_camera_name(name, paths, "--offset"): n for name, n in hints.offset.items()}
            self.offsets = {name: stated.get(name, 0) for name in names}
        else:
            self.offsets = {
                name: self._measure_offset(name)
                for name in track_progress(names, "Aligning the videos", progress)
            }
        self._indices = {
            name: {number - self.offsets[name]: index for index, number in enumerate(video.frame_numbers)}
            for name, video in self._videos.items()
        }
        first = max(0, *(min(indices) for indices in self._indices.values()))
        last = min(max(indices) for indices in self._indices.values())
        frames = sorted(
            frame for frame in set[int]().union(*self._indices.values()) if first <= frame <= last
        )
        if not frames:
            raise PlenorigError(f"the videos of {path} have no stretch of time in common; check --offset")
        self.cameras_by_frame = {
            frame: tuple(name for name in names if frame in self._indices[name]) for frame in frames
        }

    @property
    def files(self) -> frozenset[Path]:
        return self._paths

    @property
    def resolved_hints(self) -> Hints:
        return replace(self.hints, offset=self.offsets)

    def _compare_videos(self) -> None:
        first_name, first = next(iter(self._videos.items()))
        for name, video in self._videos.items():
            if abs(video.rate_hz - first.rate_hz) > 0.002 * video.rate_hz:
                raise PlenorigError(
                    f"{video.path} has {video.rate_hz:g} frames a second, "
                    f"but {first.path} has {first.rate_hz:g}"
                )
            if len(video) != len(first):
                self.notes.append(
                    f"The video of camera {name} has {len(video)} frames, that of {first_name} {len(first)}."
                )

    def _get_motion(self, name: str, max_count: int | None = None) -> NDArray[np.float64]:
        video = self._videos[name]
        if len(self._motion.get(name, ())) < min(max_count or len(video), len(video)):
            self._motion[name] = measure_motion(video, max_count)
        return self._motion[name]

    def _measure_offset(self, name: str) -> int:
        reference = self.camera_names[0]
        if name == reference:
            return 0
        lengths = len(self._videos[reference]), len(self._videos[name])
        max_offset = abs(lengths[0] - lengths[1]) + MAX_OFFSET_FRAMES
        for count in (INITIAL_WINDOW_FRAMES + max_offset, None):
            offset = estimate_frame_offset(
                self._get_motion(reference, count), self._get_motion(name, count), max_offset
            )
            if offset:
                self.notes.append(
                    f"Camera {name} shows the same motion {abs(offset)} frames "
                    f"{'later' if offset > 0 else 'earlier'} than camera {reference}; lined up. "
                    "--offset overrides this."
                )
            if offset is not None:
                return offset
        if lengths[0] != lengths[1]:
            self.notes.append(
                f"The motion does not show when camera {name} started, so it is taken to start with camera "
                f"{reference}; otherwise pass --offset {name}=N."
            )
        return 0

    def _load_images(self, frame: int) -> dict[str, Image]:
        return map_in_thread_pool(
            lambda name: self._videos[name].read_frame(self._indices[name][frame]),
            self.cameras_by_frame[frame],
        )

    def select_board_frames(self, max_count: int) -> list[int]:
        """The stillest frame of each of `max_count` equal spans."""
        frames, motion = np.array(list(self.cameras_by_frame)), 0
        for name in track_progress(self.camera_names, "Reading the videos", self._progress):
            around = np.convolve(self._get_motion(name), [1, 1])[1:]
            motion = motion + around.take(frames + self.offsets[name], mode="clip")
        spans = np.array_split(np.arange(len(frames)), min(max_count, len(frames)))
        return [int(frames[span[np.asarray(motion)[span].argmin()]]) for span in spans]
