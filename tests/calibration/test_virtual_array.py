"""Calibration from the virtual array's images, against its ground truth and the documented accuracy."""

from dataclasses import replace

import numpy as np
import pytest

import drivers
from app.workflows.calibrate import VIRTUAL_BOARD
from app.workflows.demo import compute_world_frame
from app.workflows.image_sources.take import get_readouts
from calibration import Coverage, Guide, Rectifier, check_drift, match_flats, match_overlap
from calibration.geometry import compute_angle_deg
from common.board import BoardSpec
from common.colour import srgb_to_linear
from common.errors import PlenorigError
from tests.calibration.synthetic import CHESSBOARD, make_boards, make_cameras, simulate_views


def capture_images(array):
    return drivers.develop_set(array.still())


def measure_flat_field(array, rig):
    """Return the (cameras, 4, 4, 3) mean linear light in blocks of each rectified view of a flat field."""
    array.show_flat(0.5)
    views = srgb_to_linear(Rectifier(rig, fast=True).rectify_all(capture_images(array)) / 255)
    rows, columns = (side // 4 for side in views.shape[1:3])
    return views[:, : 4 * rows, : 4 * columns].reshape(-1, 4, rows, 4, columns, 3).mean(axis=(2, 4))


def compute_mismatch(blocks):
    return np.abs(blocks / blocks.mean(axis=0) - 1).max()


def test_the_geometry_matches_the_ground_truth(virtual_solution, array):
    rig = virtual_solution.rig
    rotation, shift = compute_world_frame(array, rig)
    for camera in rig.cameras:
        truth = array.truth[camera.name]
        assert camera.lens.mean_focal_px == pytest.approx(truth.matrix[0, 0], rel=1e-3)
        assert np.linalg.norm(rotation @ camera.position_mm + shift - truth.position_mm) < 0.2
    assert rig.quality.rectified_px < 0.05
    assert (rig.quality.verdict, rig.layout.grid, virtual_solution.coverage.list_missing_poses()) == (
        "good",
        (7, 7),
        [],
    )


def test_the_board_matches_brightness_and_removes_vignetting(virtual_solution, array):
    blocks = measure_flat_field(array, virtual_solution.rig)
    assert (
        compute_mismatch(blocks)
        < 0.01
        < 0.05
        < compute_mismatch(measure_flat_field(array, virtual_solution.rig.remove_shading()))
    )
    assert np.ptp(blocks[..., 1]) / blocks.mean() < 0.02  # Uncorrected vignetting is about 10%.


def test_flat_frames_match_brightness(virtual_solution, array):
    array.show_flat()
    flats = {name: [image] for name, image in capture_images(array).items()}
    rig = match_flats(virtual_solution.rig, flats)
    assert compute_mismatch(measure_flat_field(array, rig)) < 0.01


@pytest.mark.parametrize(("level", "expected_message"), [(2.0, "clipped"), (None, "evenly lit")])
def test_invalid_flat_frames_raise(virtual_solution, array, level, expected_message):
    array.show_flat(level) if level else array.show_scene()
    flats = {name: [image] for name, image in capture_images(array).items()}
    with pytest.raises(PlenorigError, match=expected_message):
        match_flats(virtual_solution.rig, flats)


def test_overlap_matches_brightness(virtual_solution, array):
    rig = match_overlap(virtual_solution.rig.remove_shading(), capture_images(array))
    assert compute_mismatch(measure_flat_field(array, rig)) < 0.01


def test_an_unchanged_rig_has_no_drift(virtual_solution, array):
    drift = check_drift(virtual_solution.rig, capture_images(array))
    assert (drift.rig, drift.rotation_drifts, drift.notes) == (virtual_solution.rig, (), ())
    assert drift.misalignment_px < 0.1


@pytest.mark.parametrize(
    "rotations",
    [
        {"cam1": (0, 0.1, 0)},
        {"cam2": (0.1, 0, 0)},
        {"cam4": (0, 0, 0.1)},
        {"cam0": (1.5, -1, 1)},
        {"cam0": (0.1, 0, 0), "cam3": (0, 0.2, 0)},
    ],
    ids=str,
)
def test_a_camera_rotation_is_reported_and_corrected(virtual_solution, array, rotations):
    rotation, _ = compute_world_frame(array, virtual_solution.rig)
    for name, degrees in rotations.items():
        array.bump(name, degrees)
    drift = check_drift(virtual_solution.rig, capture_images(array))
    assert {change.camera: change.degrees for change in drift.rotation_drifts} == pytest.approx(
        {name: np.linalg.norm(degrees) for name, degrees in rotations.items()}, abs=0.01
    )
    assert drift.corrected_px < 0.1 < drift.misalignment_px
    for name in rotations:  # 0.008° is 0.1 px.
        expected = array.truth[name].rotation @ rotation
        assert compute_angle_deg(drift.rig.get_camera(name).rotation @ expected.T) < 0.008


def test_a_shift_within_the_held_out_error_is_ignored(virtual_solution, array):
    array.bump("cam1", (0.04, 0, 0))  # Half a pixel.
    images, accurate = capture_images(array), virtual_solution.rig
    inaccurate = replace(accurate, quality=replace(accurate.quality, held_out_px=0.4))
    reported = [
        [change.camera for change in check_drift(rig, images).rotation_drifts]
        for rig in (accurate, inaccurate)
    ]
    assert reported == [["cam1"], []]


def test_a_rotation_in_a_pair_is_reported_as_ambiguous(virtual_solution, array):
    pair = virtual_solution.rig.replace_cameras(virtual_solution.rig.cameras[:2])
    array.bump("cam1", (0.1, 0, 0))
    drift = check_drift(pair, capture_images(array))
    assert {drift.rotation_drifts[0].camera, drift.rotation_drifts[0].alternative} == {"cam0", "cam1"}
    assert drift.corrected_px < 0.1


def test_a_change_of_exposure_is_matched(virtual_solution, array):
    array.apply(array.settings.changed("cam3", exposure_us=8000))
    drift = check_drift(virtual_solution.rig, capture_images(array))
    assert drift.notes == ("Camera cam3 differs from the rig in brightness (-20%) or colour; matched.",)
    assert compute_mismatch(measure_flat_field(array, drift.rig)) < 0.01


def test_a_textureless_scene_or_a_capped_lens_is_not_drift(virtual_solution, array):
    images = capture_images(array)
    drift = check_drift(virtual_solution.rig, {**images, "cam0": 0 * images["cam0"]})
    assert (drift.rotation_drifts, len(drift.notes), "cam0 has too few features" in drift.notes[0]) == (
        (),
        1,
        True,
    )
    array.show_flat()
    drift = check_drift(virtual_solution.rig, capture_images(array))
    assert (drift.misalignment_px, drift.rig) == (None, virtual_solution.rig)


@pytest.mark.parametrize(
    "text", ["chessboard:13x10:25mm", "circles:10x8:30mm", "charuco:12x9:30mm:22mm:5X5_1000"]
)
def test_a_periodic_pattern_is_not_drift(virtual_solution, array, text):
    board = BoardSpec.parse(text)
    for pose in (drivers.BoardPose(np.eye(3), np.array([0, 0, 450.0])), *array.board_poses(board, 2)):
        array.show_board(board, pose)
        assert check_drift(virtual_solution.rig, capture_images(array)).rig is virtual_solution.rig


def test_drift_is_detected_with_the_central_camera_capped(virtual_solution, array):
    array.bump("cam1")
    images = capture_images(array)
    drift = check_drift(virtual_solution.rig, {**images, "cam2": 0 * images["cam2"]})
    assert [change.camera for change in drift.rotation_drifts] == ["cam1"]


def test_the_guide_keeps_still_new_poses(array):
    guide, poses = Guide(VIRTUAL_BOARD, get_readouts(array)), array.board_poses(VIRTUAL_BOARD, 2)
    assert guide.evaluate_pose(dict.fromkeys(array.names)).hint == "Show the board."
    evaluations = []
    for pose in (poses[0], poses[0], poses[0], poses[1], poses[1]):
        array.show_board(VIRTUAL_BOARD, pose)
        detections = guide.detect_board(capture_images(array))
        evaluations.append(guide.evaluate_pose(detections))
        if evaluations[-1].keep:
            guide.add_detections(detections)
    assert [evaluation.keep for evaluation in evaluations] == [False, True, False, False, True]
    assert evaluations[0].hint == "Hold the board still."
    assert evaluations[2].hint.startswith("Tilt the board's")
    assert guide.observations.frames == [0, 1]
    assert 0 < guide.coverage.completeness < 1


def test_hints_name_the_missing_tilt_and_region():
    boards = make_boards(count=27, spread=(170, 130))
    tilted_right = boards[:, 8, 2] - boards[:, 0, 2] > 30
    low = boards[:, :, 1].mean(axis=1) > 50
    observations = simulate_views(make_cameras([(0, 0, 0)]), boards[~tilted_right & ~low], CHESSBOARD)
    missing = Coverage.from_observations(observations).list_missing_poses()
    assert missing[0] == "Tilt the board's right edge about 30° away."
    assert not any("top" in line or "left edge" in line for line in missing)
    assert any("bottom" in line for line in missing)
