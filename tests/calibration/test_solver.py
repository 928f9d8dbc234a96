"""The solver on synthetic corners with 0.05 px of noise, which causes about 0.03% focal length error."""

from dataclasses import replace

import numpy as np
import pytest

from calibration import Lens, solve
from calibration.geometry import compute_rms
from calibration.solver.bundle_adjustment import Problem, RobustLoss, adjust_bundle, optimize_with_reweighting
from calibration.solver.cross_validation import cross_validate
from calibration.solver.initialization import fit_camera, link_cameras, pack_detections
from calibration.solver.model import (
    LENS_MODELS,
    STANDARD,
    TERMS,
    BoardShape,
    compute_jacobian,
    compute_residuals,
)
from common.board import BoardSpec
from common.errors import CancelledError, PlenorigError
from tests.calibration.synthetic import (
    CHARUCO,
    CHESSBOARD,
    SIZE,
    edit_detection,
    make_boards,
    make_cameras,
    make_rotation,
    measure_errors,
    simulate_views,
)

CAMERAS = make_cameras()
BOARDS = make_boards()


def assert_accurate(solution, cameras=CAMERAS, tolerance_scale=1.0):
    """Assert errors within about three standard deviations of the noise's effect."""
    rig_errors = measure_errors(solution.rig, cameras)
    assert np.abs(rig_errors.focal).max() < 1.5e-3 * tolerance_scale
    assert np.abs(rig_errors.position_mm).max() < 0.2 * tolerance_scale
    assert rig_errors.rectified_px < 0.05 * tolerance_scale


@pytest.fixture(scope="module")
def fitted():
    observations = simulate_views(CAMERAS, BOARDS).filter_usable()
    observed = [pack_detections(SIZE, list(views.values())) for views in observations.views.values()]
    fits = [fit_camera(views, BoardShape.from_spec(CHESSBOARD), None) for views in observed]
    linked = link_cameras(fits, [views.frames for views in observed], CHESSBOARD, STANDARD)
    return optimize_with_reweighting(
        Problem(linked.observations, np.full(3, 600.0)), linked.state, cost_tolerance=1e-3
    )


@pytest.mark.parametrize("name", LENS_MODELS)
def test_the_jacobian_matches_finite_differences(fitted, name):
    problem, state = fitted
    state = state.convert_model(replace(LENS_MODELS[name], square_pixels=False))
    state.lenses[:, state.model.free_indices[state.model.free_indices >= TERMS]] += 0.01
    observed, stride, modes = problem.observations[1], state.camera_stride, len(state.shape)
    rows = compute_jacobian(state, 1, observed) * observed.present[:, None, None]
    for row in range(rows.shape[1]):
        shared, per_frame = np.zeros(3 * stride + modes), np.zeros((len(BOARDS), 9))
        if row < stride + modes:
            shared[stride + row if row < stride else 2 * stride + row] = 1e-5
        else:
            per_frame[:, row - stride - modes] = 1e-5
        positive, negative = (
            compute_residuals(state.apply_step(s * shared, s * per_frame), 1, observed) for s in (1, -1)
        )
        # The Jacobian's distortion derivative is itself a finite difference with step 1e-7.
        assert np.allclose((positive - negative) / 2e-5, rows[:, row], atol=1e-5 * np.abs(rows[:, row]).max())


def test_one_step_gives_the_held_out_error_of_a_full_solve(fitted):
    problem, state = fitted
    held_out = cross_validate(problem, state).held_out
    losses = [
        RobustLoss(t.sigma_px, t.inliers & (s.frames != 4)[:, None])
        for t, s in zip(problem.losses, problem.observations, strict=True)
    ]
    other = adjust_bundle(replace(problem, losses=losses), state, cost_tolerance=1e-4)
    inside, outside = problem.compute_residuals(state)[0][4], problem.compute_residuals(other)[0][4]
    assert compute_rms(held_out[0][4].T) > compute_rms(inside.T)
    # The held-out board has a very small weight, so its pose is slightly less accurate.
    assert compute_rms(held_out[0][4].T) == pytest.approx(compute_rms(outside.T), rel=0.05)


def test_a_good_calibration_is_accurate_and_rated_good():
    solution = solve(simulate_views(CAMERAS, BOARDS))
    assert_accurate(solution)
    quality = solution.quality
    assert (quality.verdict, quality.problems) == ("good", ())
    assert quality.rms_px < quality.held_out_px == pytest.approx(0.05 * np.sqrt(2), rel=0.05)
    assert quality.rectified_px == pytest.approx(0.05 * np.sqrt(2), rel=0.15)
    assert solution.model_errors_px["pinhole k1"] > solution.model_errors_px[quality.lens_model]
    assert list(quality.frame_rms_px) == list(range(12))


def test_true_values_lie_inside_the_intervals_about_as_often_as_stated():
    ratios = []
    for seed in range(10):
        cameras = make_cameras(seed=seed)
        solution = solve(simulate_views(cameras, make_boards(seed=seed), seed=seed), lens_model="standard")
        rig_errors = measure_errors(solution.rig, cameras)
        for index, quality in enumerate(solution.quality.cameras.values()):
            focal_px = rig_errors.focal[index] * cameras[index].lens.mean_focal_px
            ratios += [
                focal_px / quality.focal_interval_px,
                *rig_errors.position_mm[index, :2] / quality.position_interval_mm[:2],
            ]
    assert np.mean(np.abs(ratios) < 1) >= 0.9
    # Exact 95% intervals give a standard deviation of 0.51, so this also rejects intervals that are too wide.
    assert 0.3 < np.std(ratios) < 0.6


@pytest.mark.parametrize(("fraction", "max_shift_px"), [(0.02, 2.0), (0.1, 5.0), (0.03, 80.0)])
def test_injected_outliers_are_rejected_without_loss_of_accuracy(fraction, max_shift_px):
    observations, random, injected = simulate_views(CAMERAS, BOARDS), np.random.default_rng(1), {}
    for name, views in observations.views.items():
        for frame, view in views.items():
            outliers = injected[name, frame] = random.random(len(view.ids)) < fraction
            shift = (
                random.uniform(0.3, 1, len(outliers))
                * max_shift_px
                * np.exp(1j * random.uniform(0, 1, len(outliers)))
            )
            pixels = view.pixels + outliers[:, None] * np.column_stack([shift.real, shift.imag])
            edit_detection(observations, name, frame, pixels=pixels)
    solution = solve(observations)
    assert_accurate(solution)
    misclassified = sum(
        (solution.residuals[name][frame].inliers == outliers).sum()
        for (name, frame), outliers in injected.items()
    )
    assert misclassified <= 2  # Among 1,900 corners, noise occasionally exceeds 4.5 σ.
    assert solution.quality.rms_px > 2 * solution.quality.held_out_px, "rejected corners still count"


def test_an_unsynchronized_view_is_rejected_and_reported():
    observations = simulate_views(CAMERAS, BOARDS)
    observations.views["cam1"][3] = simulate_views(CAMERAS, BOARDS + np.array([3, 2, 0])).views["cam1"][3]
    solution = solve(observations)
    assert_accurate(solution)
    assert any("cam1: rejected frame 3" in note for note in solution.quality.notes)


def test_dropped_frames_are_excluded():
    observations = simulate_views(CAMERAS, BOARDS)
    solution = solve(observations, drop={2, 3}, lens_model="standard")
    assert list(solution.quality.frame_rms_px) == [0, 1, *range(4, 12)]
    assert len(observations.frames) == 12
    assert observations.notes == []


def test_distortion_stays_bounded_with_few_noisy_frames():
    cameras = make_cameras(distortion=(-0.05, 0, 0, 0, 0))
    solution = solve(
        simulate_views(cameras, make_boards(count=4, spread=(15, 10), distance=750), noise_px=0.2)
    )
    corners = np.array([[0.0, 0.0], [639, 479]])
    for solved, true in zip(solution.rig.cameras, cameras, strict=True):
        radii = [
            np.linalg.norm(c.lens.unproject_pixels(corners)[:, :2], axis=1).mean() for c in (solved, true)
        ]
        assert radii[0] == pytest.approx(radii[1], rel=0.08)  # No board point is near these corners.
    assert solution.quality.verdict == "poor"
    assert "Move the board" in " ".join(solution.quality.problems)


def test_a_fisheye_is_recognised():
    lens = Lens(SIZE, (230, 230), (322, 238), (-0.01, 0.01, 0, 0), fisheye=True)
    cameras = [replace(camera, lens=lens) for camera in CAMERAS]
    solution = solve(simulate_views(cameras, make_boards(count=18, distance=230, spread=(230, 150))))
    assert solution.quality.lens_model.startswith("fisheye")
    assert_accurate(solution, cameras)


def test_cameras_may_differ_in_resolution_and_pixel_shape():
    small = CAMERAS[1].lens.resample_pixels(np.array([0.5, 0.5]), np.array([-0.25, -0.25]), (320, 240))
    wide = CAMERAS[2].lens.resample_pixels(np.array([1.125, 1.0]), np.zeros(2), (720, 480))
    cameras = [CAMERAS[0], replace(CAMERAS[1], lens=small), replace(CAMERAS[2], lens=wide)]
    solution = solve(simulate_views(cameras, BOARDS))
    assert "fx ≠ fy" in solution.quality.lens_model
    assert_accurate(solution, cameras, tolerance_scale=2)


def test_a_long_lens_converges():
    cameras = make_cameras(focal=4000, distortion=(0.3, 0, 0, 0, 0))
    assert (
        np.abs(
            measure_errors(solve(simulate_views(cameras, make_boards(distance=3700))).rig, cameras).focal
        ).max()
        < 0.01
    )


def test_a_chain_of_cameras_need_not_all_see_any_frame():
    cameras = make_cameras([(x, 0, 0) for x in (-90, -30, 30, 90)])
    observations = simulate_views(cameras, make_boards(CHARUCO, count=27, spread=(170, 90)), CHARUCO)
    for frame in range(27):
        for number in {0, 1, 2, 3} - {frame // 9, frame // 9 + 1}:
            observations.views[f"cam{number}"].pop(frame, None)
    solution = solve(observations)
    assert solution.coverage.shared[0, 3] == 0
    assert_accurate(solution, cameras, tolerance_scale=3)
    assert solution.rig.layout.kind == "rail"


@pytest.mark.parametrize("degrees", [180, 90])
def test_a_rolled_camera_is_reported_and_rotated_upright(degrees):
    board = BoardSpec.parse("chessboard:7x7:30mm")
    cameras = [replace(CAMERAS[0], rotation=make_rotation(0, 0, degrees) @ CAMERAS[0].rotation), *CAMERAS[1:]]
    observations = simulate_views(cameras, make_boards(board), board)
    for frame, view in observations.views["cam0"].items():  # Numbered as they appear in the image.
        ids = np.rot90(np.arange(49).reshape(7, 7), degrees // 90).ravel()[view.ids]
        edit_detection(observations, "cam0", frame, ids=ids)
    solution = solve(observations)
    assert_accurate(solution, cameras, tolerance_scale=2)
    assert f"cam0 is {'upside down' if degrees == 180 else 'on its side'}" in " ".join(solution.quality.notes)
    assert solution.rig.positions_mm[0, 0] < 0 < solution.rig.positions_mm[2, 1]


def test_a_camera_off_the_plane_is_reported():
    cameras = make_cameras([(x, y, 15 * (x == y == 0)) for x in (-50, 0, 50) for y in (-50, 0, 50)][::2])
    notes = solve(simulate_views(cameras, BOARDS), lens_model="standard").quality.notes
    assert [note[:37] for note in notes if "plane" in note] == ["Camera cam2 is 12.0 mm ahead of the a"]


def test_one_camera_can_be_calibrated_alone():
    rig = solve(simulate_views(CAMERAS[:1], BOARDS)).rig
    assert rig.cameras[0].lens.mean_focal_px == pytest.approx(CAMERAS[0].lens.mean_focal_px, rel=2e-3)
    with pytest.raises(PlenorigError, match="at least two"):
        rig.fit_grid()


def test_a_solve_can_be_cancelled():
    def cancel_halfway(step, fraction):
        if fraction > 0.5:
            raise CancelledError

    with pytest.raises(CancelledError):
        solve(simulate_views(CAMERAS, BOARDS), progress=cancel_halfway)
