from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from common.errors import PlenorigError
from common.video import Video
from tests.common.videos import set_rotation_tag, write_video

IMAGES = [np.tile(255 * np.eye(48, dtype=np.uint8)[index, :, None], (32, 1, 3)) for index in range(40)]
"""Each has one white column, at its own index."""
NOISE = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
REORDERED = {"crf": "10", "g": "8", "bf": "2", "b_strategy": "0", "sc_threshold": "0"}


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", REORDERED),
        ("a.mkv", "libx264", REORDERED),
        ("a.mts", "libx264", REORDERED),
        ("a.avi", "libx264", REORDERED),
        ("a.h264", "libx264", REORDERED),
        ("a.avi", "mpeg4", {"g": "8"}),
        ("a.mpg", "mpeg2video", {"g": "8", "bf": "2"}),
    ],
)
def test_frames_are_found_in_any_order(
    tmp_path: Path, name: str, codec: str, options: dict[str, str]
) -> None:
    video = Video(write_video(tmp_path / name, IMAGES, codec, "yuv420p", options=options))
    assert video.frame_numbers == list(range(40))
    indices = [0, 1, 30, 29, 31, 39, 7, 8, 9, 16, 3, 24, 0]
    assert [video.read_frame(index).mean(axis=(0, 2)).argmax() for index in indices] == indices


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_the_rotation_tag_is_applied(tmp_path: Path, degrees: int) -> None:
    set_rotation_tag(write_video(tmp_path / "a.mp4", [NOISE] * 2), degrees)
    video = Video(tmp_path / "a.mp4")
    np.testing.assert_array_equal(video.read_frame(1), np.rot90(NOISE, -degrees // 90))
    np.testing.assert_array_equal(next(video.iter_frames()), video.read_frame(0))


def test_pixels_become_square(tmp_path: Path) -> None:
    image = np.zeros((32, 48, 3), np.uint8)
    image[8:24, 12:24] = 255
    square = Video(write_video(tmp_path / "a.mp4", [image], pixel_aspect=Fraction(4, 3))).read_frame(0)
    assert square.shape == (32, 64, 3)
    assert np.flatnonzero(square[16, :, 0] > 127).tolist() == list(range(16, 32))


def test_a_dropped_frame_leaves_a_gap_in_the_numbers(tmp_path: Path) -> None:
    video = Video(write_video(tmp_path / "a.mp4", IMAGES[:6], frame_numbers=[0, 1, 2, 5, 6, 7]))
    assert video.frame_numbers == [0, 1, 2, 5, 6, 7]


def test_a_playlist_is_not_followed(tmp_path: Path) -> None:
    write_video(tmp_path / "a.mp4", IMAGES[:2])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(PlenorigError, match="not a readable video"):
        Video(tmp_path / "list.mp4")
