from collections.abc import Sequence
from pathlib import Path

import pytest

from common.errors import PlenorigError
from recon.files import Hints
from recon.files.camera_names import group_by_directory, select_cameras
from recon.files.file_source import FileSource
from recon.files.names import SeriesIndex, index_cameras, index_series, list_images


def index_names(
    names: Sequence[str], pattern: str | None = None, *, expects_cameras: bool = False
) -> SeriesIndex:
    shelf = FileSource(Path("in"), sorted(names))
    return index_series(
        shelf, list_images(shelf, pattern), Hints(pattern=pattern), expects_cameras=expects_cameras
    )


def assert_index(index: SeriesIndex, template: str, cameras: Sequence[object], frames: Sequence[int]) -> None:
    """Check the file of every camera and frame, and the cameras' order."""
    files = {frame: list(by_camera.values()) for frame, by_camera in index.files.items()}
    assert files == {frame: [template.format(c=camera, f=frame) for camera in cameras] for frame in frames}


@pytest.mark.parametrize(
    ("template", "cameras", "expects_cameras"),
    [
        ("{c}{f:02}.jpg", ["left", "right"], False),
        ("{f:06}_{c}.png", ["Left", "Center", "Right"], False),
        ("scene_640x480_{f}_{c}.png", ["top_left", "top_right", "bottom_left", "bottom_right"], False),
        ("img{c}{f}.png", ["L", "R"], False),
        ("{f}-{c}.png", ["l", "r"], False),
        ("img{f:03}_cam{c}.jpg", [1, 2, 10], False),
        ("{f}_camera{c}.jpg", [0, 1, 2], False),
        ("cam{c}_{f:04}.tif", [0, 1, 2], False),
        ("cam_{c}_frame_{f}.png", [0, 1, 2], False),
        ("cam{c}_{f}.png", ["A", "B", "C"], False),
        ("BFS-U3-16S2C-{c}-{f:04}.pgm", [19060907, 21233418], False),
        ("Painter_pr_{f:05}_{c:02}.png", [0, 1, 2], False),
        ("{c}-{f}.png", ["alpha", "beta"], True),
        ("{c}_{f}.png", [0, 1], True),
        ("cam{c}_{f}.png", [0, 1, 2], True),
    ],
)
def test_names_give_camera_and_frame(template: str, cameras: list[object], expects_cameras: bool) -> None:
    names = [template.format(c=camera, f=frame) for camera in cameras for frame in (1, 2, 4)]
    index = index_names([*names, "preview.jpg"], expects_cameras=expects_cameras)
    assert_index(index, template, cameras, (1, 2, 4))


@pytest.mark.parametrize(
    "template", ["cam_{0}_{1}.png", "r{0}c{1}.png", "row{0}_cam{1}.png", "sai_{0}_{1}.png"]
)
def test_rows_and_columns_are_not_frames(template: str) -> None:
    index = index_names([template.format(row, column) for row in range(3) for column in range(3)])
    assert (index.is_sequence, len(index.files[0])) == (False, 9)


def test_a_pattern_resolves_ambiguous_numbers() -> None:
    names = [f"{camera}_{frame}.png" for camera in range(3) for frame in range(3)]
    with pytest.raises(PlenorigError, match=r"--pattern with \{camera\}"):
        index_names(names, expects_cameras=True)
    assert_index(index_names(names, "{camera}_{frame}"), "{c}_{f}.png", range(3), range(3))
    assert_index(index_names(names, "{frame}_{camera}.png"), "{f}_{c}.png", range(3), range(3))


def test_unnumbered_pairs_match_by_stem() -> None:
    index = index_names([f"{scene}_{side}.jpg" for scene in ("hall", "yard") for side in ("left", "right")])
    assert index.files[1] == {"left": "yard_left.jpg", "right": "yard_right.jpg"}


@pytest.mark.parametrize(
    "template", ["cam{c}/img{f:03}_cam{c}.jpg", "{c}/s_{f:05}_0{c}.png", "cam{c}/{f}_640x480.png"]
)
def test_a_constant_suffix_is_not_the_frame_number(template: str) -> None:
    files = group_by_directory(template.format(c=camera, f=frame) for camera in (1, 2) for frame in (1, 2, 4))
    assert_index(index_cameras(files, Hints()), template, (1, 2), (1, 2, 4))


def test_separate_counters_need_an_offset() -> None:
    files = group_by_directory(["a/IMG_0010.jpg", "a/IMG_0011.jpg", "b/DSC_0500.jpg", "b/DSC_0501.jpg"])
    with pytest.raises(PlenorigError, match="--offset b=N"):
        index_cameras(files, Hints())
    assert index_cameras(files, Hints(offset={"b": 490})).files[11] == {
        "a": "a/IMG_0011.jpg",
        "b": "b/DSC_0501.jpg",
    }


def test_cameras_are_selected_by_name_or_number() -> None:
    names = "cam0", "cam1", "cam2"
    assert select_cameras(names, ("2", "CAM0")) == select_cameras(names, ("-cam1",)) == ["cam0", "cam2"]
    with pytest.raises(PlenorigError, match="--cameras names camera 7, but the cameras are cam0, cam1, cam2"):
        select_cameras(names, ("7",))
