"""Calibration failures that users have reported against other tools.

The half-pixel shift is tested in test_detection.py, and file and timing faults in the workflow tests.
"""

from dataclasses import replace

import numpy as np
import pytest

from calibration import Detection, from_document, solve, to_document, write_board
from common.board import BoardSpec
from common.errors import PlenorigError
from tests.calibration.synthetic import (
    CHARUCO,
    edit_detection,
    make_boards,
    make_cameras,
    measure_errors,
    simulate_views,
)

CAMERAS = make_cameras()


def join_notes(solution):
    return " ".join(solution.quality.notes)


def assert_aligned(solution, cameras=CAMERAS):
    # Corner noise causes about 0.02 px; any of these faults, if unhandled, causes an error of pixels.
    assert measure_errors(solution.rig, cameras).rectified_px < 0.08


def test_the_detected_charuco_layout_is_reported_and_stored():
    observations = simulate_views(CAMERAS, make_boards(CHARUCO), CHARUCO)
    for name, views in observations.views.items():
        for frame in views:
            edit_detection(observations, name, frame, legacy=True)
    solution = solve(observations, lens_model="standard")
    assert "before 4.6" in join_notes(solution)
    assert from_document(to_document(solution.rig)).quality.board == f"{CHARUCO}:legacy"


@pytest.mark.parametrize("frames", [(1, 4, 5, 9), range(12)], ids=["some", "all"])
def test_a_symmetric_board_read_in_opposite_orders_is_reconciled(frames):
    board = BoardSpec.parse("chessboard:8x6:30mm")
    observations = simulate_views(CAMERAS, make_boards(board, bow_mm=0.5), board)
    for frame in frames:
        edit_detection(observations, "cam1", frame, ids=47 - observations.views["cam1"][frame].ids)
    solution = solve(observations)
    assert_aligned(solution)
    assert "renumbered" in join_notes(solution)


def test_only_unambiguous_chessboards_are_printed(tmp_path):
    with pytest.raises(PlenorigError, match="180° rotation; print 9x6"):
        write_board(BoardSpec.parse("chessboard:8x6:30mm"), tmp_path / "board.pdf")
    assert not list(tmp_path.iterdir())


def test_swapped_cameras_get_solved_positions_and_stay_upright():
    first, second = make_cameras([(30, 0, 0), (-30, 0, 0)])
    solution = solve(
        simulate_views([replace(first, name="left"), replace(second, name="right")], make_boards())
    )
    assert "left lies to the right of camera right" in join_notes(solution)
    assert solution.rig.fit_grid((1, 2)).positions[:, 0] == pytest.approx([1, 0])
    top, bottom = solution.rig.rectify_points("left", [[320, 100], [320, 400]])
    assert top[1] < bottom[1]


@pytest.mark.parametrize("tilt_deg", [0, 25])
def test_a_single_board_angle_raises_and_lists_the_missing_poses(tilt_deg):
    pose = make_boards(count=1, tilt=tilt_deg, spread=(0, 0))[0]
    boards = [pose + np.array([90 * (n % 3 - 1), 70 * (n // 3 - 1), 20 * n]) for n in range(9)]
    with pytest.raises(PlenorigError, match=r"unknown\. Tilt the board's left edge"):
        solve(simulate_views(CAMERAS, boards))


def test_cameras_without_a_common_frame_are_reported():
    observations = simulate_views(CAMERAS, make_boards())
    for name, views in observations.views.items():
        observations.views[name] = {f: view for f, view in views.items() if (f < 6) == (name == "cam2")}
    with pytest.raises(
        PlenorigError, match="cam2 never sees the board in the same frame as camera cam0, cam1"
    ):
        solve(observations)


def test_cameras_with_disjoint_partial_views_are_linked():
    observations = simulate_views(CAMERAS, make_boards(CHARUCO, count=18), CHARUCO)
    for name, columns in (("cam0", range(5)), ("cam1", range(5, 9)), ("cam2", range(2, 7))):
        for frame, view in observations.views[name].items():
            visible = np.isin(view.ids % 9, columns)
            edit_detection(observations, name, frame, ids=view.ids[visible], pixels=view.pixels[visible])
    solution = solve(observations)
    assert (
        measure_errors(solution.rig, CAMERAS).rectified_px < 0.3
    )  # Each camera has half the corners, to one side.
    assert solution.coverage.shared[0, 1] >= 16


def test_sparse_and_collinear_views_are_skipped_by_name():
    observations = simulate_views(CAMERAS, make_boards(CHARUCO), CHARUCO)
    for frame, ids in ((4, np.arange(5) * 7), (1, np.arange(9)), (7, np.arange(10))):
        view = observations.views["cam1"][frame]
        edit_detection(observations, "cam1", frame, ids=ids, pixels=view.pixels[ids])
    solution = solve(observations)
    assert_aligned(solution)
    expected = "cam1: skipped frame 1 (corners on one line), frame 4 (only 5 corners), frame 7 ("
    assert expected in join_notes(solution)


@pytest.mark.parametrize("index", [0, 2])
@pytest.mark.parametrize("coded", [False, True], ids=["chessboard", "charuco"])
def test_a_mirrored_camera_is_reported_and_corrected(coded, index):
    board = CHARUCO if coded else BoardSpec.parse("chessboard:9x6:30mm")
    cameras = [
        replace(c, lens=c.lens.flip_horizontally()) if n == index else c for n, c in enumerate(CAMERAS)
    ]
    observations = simulate_views(cameras, make_boards(board), board)
    for frame, view in observations.views[f"cam{index}"].items():
        # A detector recognizes mirrored markers, but numbers a chessboard as it appears in the image.
        changes = {"mirrored": True} if coded else {"ids": view.ids + 8 - 2 * (view.ids % 9)}
        edit_detection(observations, f"cam{index}", frame, **changes)
    solution = solve(observations)
    assert [camera.lens.mirrored for camera in solution.rig.cameras] == [n == index for n in range(3)]
    assert f"cam{index} gives mirrored images" in join_notes(solution)
    assert_aligned(solution, cameras)


def test_random_corners_raise_a_divergence_error():
    observations, random = simulate_views(CAMERAS, make_boards(count=5)), np.random.default_rng(0)
    for frame in range(5):
        observations.views["cam1"][frame] = Detection(np.arange(54), random.uniform(0, 480, (54, 2)))
    with pytest.raises(PlenorigError, match="diverged"):
        solve(observations)


@pytest.mark.parametrize("start_px", [None, 8.0, 20_000.0])
def test_a_wrong_initial_focal_length_still_converges(start_px):
    """For example, a focal length in millimetres."""
    solution = solve(simulate_views(CAMERAS, make_boards()), focal_px=start_px)
    assert np.abs(measure_errors(solution.rig, CAMERAS).focal).max() < 2e-3


def test_offset_frame_numbers_are_identified():
    observations = simulate_views(CAMERAS, make_boards(count=14))
    observations.views["cam2"] = {frame + 2: view for frame, view in observations.views["cam2"].items()}
    with pytest.raises(
        PlenorigError, match=r"same instant: frame N\+2 of camera cam2 matches frame N of camera cam0"
    ):
        solve(observations)


def test_a_bent_board_is_measured_and_errors_are_given_by_camera():
    observations = simulate_views(CAMERAS, make_boards(bow_mm=2.0))
    observations.views["cam2"] = simulate_views(CAMERAS, make_boards(bow_mm=2.0), noise_px=0.6).views["cam2"]
    quality = solve(observations).quality
    assert quality.board_bow_mm == pytest.approx(2.0, abs=0.1)
    assert quality.cameras["cam0"].rms_px < 0.1 < 0.7 < quality.cameras["cam2"].rms_px
    assert quality.verdict == "poor"
    assert "poor for camera cam2 (" in " ".join(quality.problems)
