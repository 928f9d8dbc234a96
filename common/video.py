"""The video decoder: frames by number, upright and with square pixels."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import cv2
import lazy_loader
import numpy as np

from common.errors import PlenorigError
from common.images import MAX_PIXELS, Image

if TYPE_CHECKING:
    import av
else:
    av = lazy_loader.load("av")

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .mkv .webm .avi .gif .mts .m2ts .mpg .mpeg .h264 .h265 .mjpeg".split()  # noqa: SIM905
)
_DEMUXERS = "mov,matroska,avi,gif,mpegts,mpeg,h264,hevc,mjpeg"
"""Playlist formats are excluded, because they make FFmpeg open other files and addresses."""
_CACHED_FRAME_COUNT = 4
"""Threads request neighbouring frames slightly out of order; the cache saves a seek for each."""
MAX_PIXEL_ASPECT = 8


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


class Video:
    """The first video stream of a file, indexed without decoding. `read_frame` is thread-safe.

    Frames are addressed by index, in presentation order. The rotation tag and the pixel aspect ratio are
    applied as a player applies them; grey and deep video keep their channels and 16 bits.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = Lock()
        self._cache: deque[tuple[int, av.VideoFrame]] = deque(maxlen=_CACHED_FRAME_COUNT)
        self._decoder: Iterator[tuple[int, av.VideoFrame]] | None = None
        self._container: av.container.InputContainer | None = None
        with self._translate_errors(), self._open_container() as container:
            if not container.streams.video:
                raise PlenorigError(f"{path} has no video track")
            self._read_format(container.streams.video[0])
            self._index_packets(container, container.streams.video[0])

    def __len__(self) -> int:
        return len(self.frame_numbers)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError, ValueError) as error:
            self._decoder = None
            cause = getattr(error, "strerror", None) or error
            raise PlenorigError(f"{self.path} is not a readable video: {cause}") from error

    def _open_container(self) -> "av.container.InputContainer":
        # The prefix stops FFmpeg from parsing a file name as a URL.
        return av.open(f"file:{self.path}", "r", options={"format_whitelist": _DEMUXERS})

    def _read_format(self, stream: Any) -> None:
        codec = stream.codec_context
        if codec is None or codec.format is None:
            raise PlenorigError(f"{self.path} is not a readable video: FFmpeg cannot decode its video track")
        self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
        if not 1 / MAX_PIXEL_ASPECT <= self.pixel_aspect <= MAX_PIXEL_ASPECT:
            raise PlenorigError(f"{self.path} has an invalid pixel aspect ratio of {self.pixel_aspect:g}")
        self._coded_size = codec.width, codec.height
        self.size: tuple[int, int] = round(codec.width * self.pixel_aspect), codec.height
        """Width and height in square pixels, before rotation."""
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise PlenorigError(
                f"{self.path} is {self.size[0]}×{self.size[1]} pixels; "
                f"the limit is {MAX_PIXELS // 10**6} megapixels"
            )
        is_deep = codec.format.components[0].bits > 8 and codec.name != "gif"
        is_grey = codec.format.name.startswith("gray")
        self._pixel_format = [["rgb24", "rgb48le"], ["gray", "gray16le"]][is_grey][is_deep]
        self.frame_bytes: int = self.size[0] * self.size[1] * (1 if is_grey else 3) * (1 + is_deep)
        self.rate_hz = float(stream.guessed_rate or 0)

    def _index_packets(self, container: Any, stream: Any) -> None:
        packets = [
            (packet.pts, packet.is_keyframe)
            for packet in container.demux(stream)
            if packet.size and not packet.is_discard
        ]
        count = len(packets)
        duration_s = (
            stream.duration * stream.time_base
            if stream.duration
            else (container.duration or 0) / av.time_base
        )
        expected_count = duration_s * (stream.average_rate or 0)
        if stream.frames:
            is_truncated = count < min(stream.frames, expected_count) - 2
        else:
            is_truncated = len(container.streams) == 1 and count < 0.9 * expected_count - 2
        if is_truncated or not count:
            raise PlenorigError(f"{self.path} is not a complete video: it ends after {count} frame(s)")
        timestamps = sorted({pts for pts, _ in packets if pts is not None})
        # FFmpeg guesses the presentation times that these containers omit, and its guesses misnumber frames.
        name = container.format.name
        is_guessed = name == "mpeg" or (name == "avi" and stream.codec_context.has_b_frames)
        self._timestamps: list[int] = timestamps if len(timestamps) == count and not is_guessed else []
        """Empty if the frames can only be counted from the start of the file."""
        self._keyframe_timestamps = sorted(pts for pts, is_key in packets if is_key and self._timestamps)
        intervals = np.diff(self._timestamps) if len(self._timestamps) > 1 else np.ones(count - 1)
        steps = np.maximum(np.rint(intervals / np.median(intervals)), 1) if count > 1 else intervals
        self.frame_numbers: list[int] = [0, *np.cumsum(steps, dtype=np.int64).tolist()]
        """For each index, the frame's time in frame periods. A frame that the camera dropped leaves a gap."""

    def _decode_from(self, container: Any, timestamp: int | None) -> Iterator[tuple[int, "av.VideoFrame"]]:
        """Yield indices and frames from the keyframe at `timestamp`, or from the start for None."""
        stream = container.streams.video[0]
        stream.codec_context.thread_type = "AUTO"
        if timestamp is not None:
            container.seek(timestamp, stream=stream)
        for index, frame in enumerate(container.decode(stream)):
            if self._timestamps and frame.pts is not None:
                index = bisect_right(self._timestamps, frame.pts) - 1
            if frame.is_corrupt or (frame.width, frame.height) != self._coded_size:
                raise PlenorigError(f"{self.path} is damaged, or changes size, at frame {index}")
            yield index, frame

    def _convert_frame(self, frame: "av.VideoFrame") -> Image:
        image: Image = frame.to_ndarray(format=self._pixel_format)
        if self.size != self._coded_size:
            interpolation = cv2.INTER_CUBIC if self.pixel_aspect > 1 else cv2.INTER_AREA
            image = cv2.resize(image, self.size, interpolation=interpolation)
        return np.ascontiguousarray(np.rot90(np.atleast_3d(image), round(frame.rotation / 90)))

    def iter_frames(self, step: int = 1) -> Iterator[Image]:
        """Yield every `step`th frame."""
        with self._translate_errors(), self._open_container() as container:
            for count, (_, frame) in enumerate(self._decode_from(container, None)):
                if count % step == 0:
                    yield self._convert_frame(frame)

    def iter_thumbnails(self, size: tuple[int, int]) -> Iterator[Image]:
        """Yield each frame as an unrotated (height, width) uint8 array of `size`."""
        with self._translate_errors(), self._open_container() as container:
            for _, frame in self._decode_from(container, None):
                yield frame.to_ndarray(width=size[0], height=size[1], format="gray", interpolation="AREA")

    def _restart_decoder(self, timestamp: int | None) -> None:
        if self._container:
            self._container.close()
        self._container = self._open_container()
        self._decoder = self._decode_from(self._container, timestamp)
        self._cache.clear()

    def _decode_until(self, index: int) -> "av.VideoFrame | None":
        assert self._decoder
        for decoded_index, frame in self._decoder:
            self._cache.append((decoded_index, frame))
            if decoded_index >= index:
                return frame if decoded_index == index else None
        return None

    def _find_frame(self, index: int) -> "av.VideoFrame":
        if frame := dict(self._cache).get(index):
            return frame
        keyframe = bisect_right(self._keyframe_timestamps, self._timestamps[index]) if self._timestamps else 0
        starts: list[int | None] = [*self._keyframe_timestamps[max(keyframe - 2, 1) : keyframe][::-1], None]
        if self._decoder and self._cache and (last_index := self._cache[-1][0]) < index:
            is_nearest = starts[0] is None or starts[0] <= self._timestamps[last_index + 1]
            if is_nearest and (frame := self._decode_until(index)):
                return frame
        # Some containers seek by decoding time and land late, so earlier starts are tried in turn.
        for timestamp in starts:
            self._restart_decoder(timestamp)
            if frame := self._decode_until(index):
                return frame
        raise PlenorigError(f"{self.path} is damaged: frame {index} cannot be decoded")

    def read_frame(self, index: int) -> Image:
        """Decode one frame. Consecutive calls continue decoding; distant ones seek to a keyframe."""
        with self._lock, self._translate_errors():
            return self._convert_frame(self._find_frame(index))
