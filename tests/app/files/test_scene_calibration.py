"""Footage with no rig, from three virtual cameras that are turned by about a degree."""

import json
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import pytest

import calibration
import drivers
from app.workflows.capture import record
from app.workflows.reconstruct import Recipe
from app.workflows.sequence import reconstruct_sequence
from app.workflows.source import FrameReader, Source, open_source
from common.images import Image
from recon import LightField, load
from recon.files import Hints
from tests.app.files.layouts import Frames, write_directories, write_named

type Command = Callable[..., str]


@pytest.fixture(scope="module")
def bare_take(tmp_path_factory: pytest.TempPathFactory) -> drivers.Take:
    with drivers.VirtualArray([(0, 0), (1, 0), (2, 0)], size=(320, 240), mm_per_step=40) as array:
        array.bump("cam0", (1.5, 0.5, -1))
        array.bump("cam2", (-1, -0.5, 1.5))
        return record(array, tmp_path_factory.mktemp("bare") / "take", sets=2)


@pytest.fixture(scope="module")
def frames(bare_take: drivers.Take) -> list[list[Image]]:
    return [list(drivers.develop_set(frame_set).values()) for frame_set in bare_take]


def assert_rectified(field: LightField) -> None:
    names = [str(index) for index in field.captured]
    error = calibration.measure_rectification_error(
        dict(zip(names, field.views[field.captured], strict=True)),
        dict(zip(names, field.positions[field.captured], strict=True)),
    )
    assert error.match_count > 20
    assert error.shift_px + error.warp_px < 0.5  # The cameras are about 10 px out before.


def test_a_take_without_a_rig_is_calibrated_and_has_no_optics(bare_take: drivers.Take) -> None:
    result = open_source(Source(bare_take.path))
    assert "calibrated from the scene" in result.notes[0]
    assert (result.field.optics, result.field.handedness) == (None, (1, 1))
    assert_rectified(result.field)


def test_views_named_by_cell_keep_their_cells_and_order(frames: Frames, tmp_path: Path) -> None:
    for column, image in zip((1, 3, 5), frames[0][::-1], strict=True):
        write_named(tmp_path, [[image]], f"view_00_{column:02}.png")
    field = open_source(Source(tmp_path, (1, 7))).field
    assert (field.grid, field.handedness) == ((1, 7), (-1, 1))
    np.testing.assert_allclose(field.positions, [(1, 0), (3, 0), (5, 0)], atol=0.2)
    assert_rectified(field)
    unchanged = open_source(Source(tmp_path, hints=Hints(from_scene=False))).field
    np.testing.assert_array_equal(unchanged.views, frames[0][::-1])


def test_a_frame_with_another_mounting_is_solved_alone(frames: Frames, tmp_path: Path) -> None:
    center = (159.5, 119.5)
    moved = [
        cv2.warpAffine(frames[0][0], cv2.getRotationMatrix2D(center, 2.5, 1), (320, 240)),
        *frames[0][1:],
    ]
    path = write_directories(tmp_path, [*frames, *frames, moved])[0]
    frame = FrameReader.checked(Source(path)).images.usable_frames[-1]
    assert_rectified(open_source(Source(path, hints=Hints(frame=frame))).field)


def test_a_sequence_is_solved_once_even_when_resumed(
    frames: Frames, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    source, out = Source(write_directories(tmp_path / "in", frames)[0], (1, 3)), tmp_path / "out"
    solves, solve = [], calibration.solve_from_scene
    monkeypatch.setattr(
        calibration, "solve_from_scene", lambda *args, **kwargs: solves.append(1) or solve(*args, **kwargs)
    )
    assert "calibrated from the scene" in reconstruct_sequence(source, range(1), out, Recipe("warp")).notes[0]
    assert reconstruct_sequence(source, range(2), out, Recipe("warp")).written == (1,)
    assert len(solves) == 1
    first, second = load(out / "000000"), load(out / "000001")
    assert (first.size, first.disparity_range) == (second.size, second.disparity_range)


@pytest.mark.parametrize("baseline", [(), ("--baseline", 40)])
def test_calibrate_saves_a_rig_that_is_metric_only_with_a_baseline(
    plenorig: Command, frames: Frames, baseline: tuple[object, ...], tmp_path: Path
) -> None:
    path, rig_path = write_directories(tmp_path / "in", frames)[0], tmp_path / "rig.json"
    assert "3 cameras" in plenorig("calibrate", path, "--from-scene", *baseline, "--out", rig_path)
    plenorig("rectify", path, "--rig", rig_path, "--out", tmp_path / "rectified")
    for source in (Source(path, (1, 3), rig=rig_path), Source(tmp_path / "rectified", (1, 3))):
        field = open_source(source).field
        assert_rectified(field)
        assert (field.optics and round(field.optics.mm_per_step)) == (40 if baseline else None)


def test_rectify_needs_no_rig(plenorig: Command, frames: Frames, tmp_path: Path) -> None:
    path = write_directories(tmp_path / "in", frames[:1])[0]
    assert "calibrated from the scene" in plenorig("info", path)
    assert "calibrated from the scene" in plenorig("rectify", path, "--out", tmp_path / "out")
    assert not json.loads((tmp_path / "out/rectified.json").read_text())["has_metric_scale"]
    assert_rectified(open_source(Source(tmp_path / "out")).field)


def test_a_black_first_frame_does_not_hide_the_misalignment(frames: Frames, tmp_path: Path) -> None:
    pair = frames[0][::2]
    reader = FrameReader.checked(
        Source(write_directories(tmp_path, [[0 * image for image in pair], pair])[0])
    )
    assert_rectified(reader.field(1))


def test_a_featureless_scene_stops_with_the_cause(plenorig: Command, frames: Frames, tmp_path: Path) -> None:
    path = write_directories(tmp_path / "in", [[np.full_like(image, 128) for image in frames[0]]])[0]
    message = plenorig("reconstruct", path, "--out", tmp_path / "out", fails=True)
    assert "lack texture" in message
    assert "--rig" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("", "either --board SPEC or --from-scene"),
        ("--board chessboard:9x6:25mm --baseline 40", "--baseline is for --from-scene"),
        ("--from-scene --converge 900", "needs --baseline"),
    ],
)
def test_conflicting_flags_are_rejected(
    plenorig: Command, flags: str, expected_message: str, tmp_path: Path
) -> None:
    assert expected_message in plenorig("calibrate", tmp_path, *flags.split(), fails=True)
