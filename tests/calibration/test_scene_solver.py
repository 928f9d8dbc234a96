import json
from dataclasses import replace

import numpy as np
import pytest

import calibration
import drivers
from calibration.exchange import export_rig
from calibration.rig import describe_rig
from common.colour import srgb_to_linear
from common.errors import CancelledError, PlenorigError
from drivers.virtual.optics import create_rotation_matrix
from tests.calibration.scenes import (
    PAIR,
    RAIL,
    SQUARE,
    CardScene,
    create_cameras,
    create_hand_mounted_array,
    render_frame,
    score_rig,
)

MAX_ERROR_PX = 0.1
"""Distortion-free generated scenes leave 0.01 to 0.03 px, from 10 to 40 px before."""


def assert_rectifies(rig, cameras, max_error_px=MAX_ERROR_PX, depth_range_mm=CardScene.depth_range_mm):
    error_px, depth_correlation = score_rig(rig, cameras, depth_range_mm)
    assert error_px < max_error_px
    assert depth_correlation > 0.98


def render_with_motion(cameras, moving_cards):
    """Return a frame in which each camera sees the `moving_cards` at other positions."""
    random, is_moving = np.random.default_rng(0), np.isin(np.arange(8), moving_cards)[:, None]
    return {
        name: CardScene(1).render(camera, random.uniform(-6, 6, (8, 2)) * is_moving)
        for name, camera in cameras.items()
    }


@pytest.fixture(scope="module")
def pair():
    cameras = create_cameras(PAIR)
    return cameras, render_frame(cameras)


@pytest.fixture(scope="module")
def pair_solution(pair):
    return calibration.solve_from_scene([pair[1]])


def test_the_hand_mounted_virtual_array_is_solved_with_its_distortion():
    with create_hand_mounted_array("corners") as array:
        solution = calibration.solve_from_scene([drivers.develop_set(array.still())])
    assert_rectifies(solution.rig, array.truth, 0.3, array.depth_range_mm)
    assert solution.error_before_px > 10 and solution.error_after_px < 0.3
    assert all(-0.2 < camera.lens.distortion[0] < -0.03 for camera in solution.rig.cameras)


@pytest.mark.parametrize(
    "positions", [((0, 1), (0, 0)), ((2, 0), (0, 0), (3.4, 0), (1, 0)), ((1, 1), (0, 0), (0, 1), (1, 0))]
)
def test_layout_and_order_are_inferred_from_the_parallax(positions):
    cameras = create_cameras(positions, seed=2)
    rig = calibration.solve_from_scene([render_frame(cameras)]).rig
    assert_rectifies(rig, cameras)
    solved, expected = rig.positions_mm, np.array([camera.position_mm for camera in cameras.values()])
    solved, expected = ((points - points.mean(axis=0))[:, :2] @ [1, 1j] for points in (solved, expected))
    similarity = np.vdot(solved, expected) / np.vdot(solved, solved)
    assert np.abs(solved * similarity - expected).max() < 0.5  # Millimetres, at a spacing of 40.
    assert abs(np.angle(similarity)) < 0.3


@pytest.mark.parametrize("handedness", [(1, -1), (-1, -1)])
def test_nominal_positions_may_have_any_handedness(handedness):
    cameras = create_cameras(SQUARE, seed=1)
    positions = dict(zip(cameras, map(tuple, np.multiply(SQUARE, handedness)), strict=True))
    solution = calibration.solve_from_scene([render_frame(cameras)], positions)
    assert solution.handedness == handedness
    assert solution.rig.layout.kind != "rail"
    assert_rectifies(solution.rig, cameras)


def test_occlusion_gives_the_depth_order_of_shifted_views_in_reverse_order():
    cameras = create_cameras(PAIR[::-1], rotation_deg=0.5)
    for camera in cameras.values():
        camera.matrix[0, 2] += camera.position_mm[0] * camera.matrix[0, 0] / 1000  # Zero disparity at 1 m.
    assert_rectifies(calibration.solve_from_scene([render_frame(cameras)]).rig, cameras)


def test_a_specified_handedness_overrides_the_evidence(pair):
    positions = dict(zip(pair[0], PAIR, strict=True))
    solution = calibration.solve_from_scene([pair[1]], positions, handedness=(-1, 1))
    assert solution.rig.positions_mm[0, 0] > solution.rig.positions_mm[1, 0]


def test_inverted_grey_and_differently_sized_cameras_are_solved_from_incomplete_frames():
    cameras = create_cameras(RAIL[:3], seed=5)
    cameras["cam1"] = replace(
        cameras["cam1"], rotation=create_rotation_matrix([0, 0, 180]) @ cameras["cam1"].rotation
    )
    frames = [render_frame(cameras, CardScene(seed)) for seed in range(2)]
    del frames[0]["cam0"]
    frames = [frame | {"cam2": frame["cam2"][:228, :304]} for frame in frames]
    frames = [{name: image[..., 1:2] * np.uint16(257) for name, image in frame.items()} for frame in frames]
    assert_rectifies(calibration.solve_from_scene(frames).rig, cameras)


def test_colour_is_matched():
    cameras = create_cameras(PAIR)
    cameras["cam1"] = replace(cameras["cam1"], gains=np.array([0.7, 0.85, 1.1]))
    frame = render_frame(cameras)
    views = calibration.Rectifier(calibration.solve_from_scene([frame]).rig).rectify_all(frame)
    first, second = np.median(srgb_to_linear(views / 255), axis=(1, 2))
    assert second == pytest.approx(first, rel=0.03)


def test_a_moving_object_with_as_many_features_as_the_parallax_raises():
    with pytest.raises(PlenorigError, match="unsynchronised"):
        calibration.solve_from_scene([render_with_motion(create_cameras(RAIL, seed=7), [7])])


def test_a_moving_object_is_left_out_and_reported_when_a_still_frame_outweighs_it():
    cameras = create_cameras(RAIL, seed=7)
    solution = calibration.solve_from_scene([render_with_motion(cameras, [7]), render_frame(cameras)])
    assert_rectifies(solution.rig, cameras)
    assert any("move in groups" in note for note in solution.notes)


def test_a_frame_after_a_camera_moved_is_rejected():
    cameras = create_cameras(PAIR, seed=7)
    frames = [render_frame(cameras, CardScene(seed)) for seed in range(4)]
    solution = calibration.solve_from_scene([*frames, render_frame(create_cameras(PAIR, seed=8))])
    assert solution.rejected_frames == (4,)
    assert_rectifies(solution.rig, cameras)


@pytest.mark.parametrize(
    ("create_frames", "expected_message"),
    [
        (lambda cameras, frame: [], "two or more cameras"),
        (lambda cameras, frame: [frame, {"cam9": frame["cam0"]}], "cam9 shares no frame"),
        (lambda cameras, frame: [frame | {"cam1": frame["cam1"] / 255}], "expected a uint8 or uint16"),
        (lambda cameras, frame: [frame, frame | {"cam1": frame["cam1"][1:]}], "images of both"),
        (lambda cameras, frame: [frame | {"cam1": np.full_like(frame["cam1"], 90)}], "cam1 are blank"),
        (lambda cameras, frame: [frame | {"cam1": CardScene(9).render(cameras["cam1"])}], "must overlap"),
        (lambda cameras, frame: [frame | {"cam1": frame["cam0"]}], "no parallax"),
        (lambda cameras, frame: [render_frame(cameras, CardScene(card_count=0))], "one plane"),
        (lambda cameras, frame: [render_with_motion(cameras, range(8))], "unsynchronised"),
        (lambda cameras, frame: [frame, render_frame(create_cameras(PAIR, seed=8))], "moved between frames"),
    ],
)
def test_an_insufficient_scene_raises_with_its_cause(pair, create_frames, expected_message):
    with pytest.raises(PlenorigError, match=expected_message):
        calibration.solve_from_scene(create_frames(*pair))


def test_progress_rises_and_can_cancel(pair):
    fractions = []

    def cancel_near_end(step, fraction):
        fractions.append(fraction)
        if fraction >= 0.9:
            raise CancelledError

    with pytest.raises(CancelledError):
        calibration.solve_from_scene([pair[1]], progress=cancel_near_end)
    assert np.diff(fractions).min() > -1e-9


def test_a_rig_without_metric_scale_is_stored_as_version_2(pair_solution, tmp_path):
    calibration.save(pair_solution.rig, tmp_path / "rig.json")
    loaded = calibration.load(tmp_path / "rig.json")
    assert json.loads((tmp_path / "rig.json").read_text())["version"] == 2
    assert not loaded.has_metric_scale and loaded.scene_quality == pair_solution.quality
    assert calibration.to_document(loaded) == calibration.to_document(pair_solution.rig)
    assert loaded.fit_grid((1, 5)).positions == pytest.approx(np.array([[0, 0], [4, 0]]), abs=1e-6)


def test_a_rig_without_metric_scale_claims_no_millimetres(pair_solution, tmp_path):
    rig = pair_solution.rig
    assert " mm" not in "\n".join(describe_rig(rig)) and pair_solution.summary in describe_rig(rig)
    with pytest.raises(PlenorigError, match="--baseline"):
        export_rig(rig, tmp_path / "rig.yml", "opencv")
    with pytest.raises(PlenorigError, match="--baseline"):
        rig.depth_mm(1.0)
    with pytest.raises(PlenorigError, match="--baseline"):
        rig.adjust_convergence(1000)


def test_a_baseline_and_a_focal_length_set_the_scale(pair):
    rig = calibration.solve_from_scene([pair[1]], baseline_mm=40, focal_px=352).rig
    assert rig.has_metric_scale
    assert np.linalg.norm(np.diff(rig.positions_mm, axis=0)) == pytest.approx(40)
    assert rig.viewport.focal_px == pytest.approx(352, rel=0.03)
    with pytest.raises(PlenorigError, match="the baseline must be"):
        calibration.solve_from_scene([pair[1]], baseline_mm=0)
