"""Scene calibration beside board calibration.

python -m benchmarks.scene_calibration virtual [--seeds 5]
python -m benchmarks.scene_calibration photographs IMAGES --board SPEC

IMAGES has a directory for each camera, with equally many images of a board.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted

import calibration
import drivers
import recon
from app.workflows.calibrate import calibrate_array, observe_files
from calibration import Rig, SceneSolution
from calibration.geometry import Floats, compute_rectified_error, make_point_grid, sample_image
from common.board import BoardSpec
from common.images import Image, read_image
from recon.metrics import compute_psnr
from tests.calibration.scenes import (
    create_hand_mounted_array,
    fit_disparities,
    project_points,
    sample_scene_points,
    score_rig,
)

LAYOUTS = {"five": "five", "3x3": "3x3", "rail": "rail", "pair": ((0, 0), (6, 0))}
TARGET_COUNT = 3
BORDER_PX = 24
"""Left out of the PSNR: the two rigs crop differently, and no input sees all of a new view's border."""


def solve_with_timing(frames: Sequence[Mapping[str, Image]]) -> tuple[SceneSolution, float]:
    start_time_s = time.process_time()
    solution = calibration.solve_from_scene(frames)
    return solution, time.process_time() - start_time_s


def expand_polynomial(pixels: Floats, rig: Rig) -> Floats:
    return np.polynomial.polynomial.polyvander2d(*(pixels / rig.viewport.size - 0.5).T, (4, 4))


def render_true_view(array: drivers.VirtualArray, rig: Rig, weights: Floats, time_s: float) -> Image:
    """Return the true view at the `weights`-weighted mean of the camera positions, in the rig's pixels.

    A scene fixes the rectified frame only up to a smooth warp, so that warp is fitted to true 3-D points.
    """
    cameras = [array.truth[name] for name in rig.names]
    points, pixels = sample_scene_points(cameras, array.depth_range_mm)
    origins, disparities, _ = fit_disparities(rig, pixels)
    rectified = origins - np.outer(disparities, weights @ rig.positions_mm[:, :2])
    ideal = drivers.Camera.ideal(cameras[0].size, weights @ [camera.position_mm for camera in cameras])
    matrix = ideal.matrix + np.outer([*ideal.size, 0], [0, 0, 0.25])
    ideal = drivers.Camera((ideal.size[0] * 3 // 2, ideal.size[1] * 3 // 2), matrix, ideal.position_mm)
    warp = np.linalg.lstsq(expand_polynomial(rectified, rig), project_points(ideal, points))[0]
    source_px = expand_polynomial(make_point_grid(*map(np.arange, rig.viewport.size)), rig) @ warp
    source_px = source_px.reshape(*rig.viewport.size[::-1], 2)
    return sample_image(array.true_view(ideal, time_s), source_px, cv2.INTER_LANCZOS4)


def score_reconstruction(
    array: drivers.VirtualArray, rig: Rig, images: Mapping[str, Image], time_s: float
) -> float:
    """Return the mean luma PSNR of `warp` halfway between pairs of cameras."""
    positions = rig.fit_grid().positions
    field = recon.LightField(calibration.Rectifier(rig).rectify_all(images), positions, handedness=(1, 1))
    renderer, scores, interior = recon.prepare(field, "warp"), [], np.s_[BORDER_PX:-BORDER_PX]
    for index in range(min(TARGET_COUNT, len(positions) - 1)):
        weights = np.eye(len(positions))[index : index + 2].mean(axis=0)
        view = renderer.render((weights @ positions)[None])[0]
        expected = render_true_view(array, rig, weights, time_s)
        scores.append(compute_psnr(view[interior, interior], expected[interior, interior]))
    return float(np.mean(scores))


def measure_virtual_array(seed_count: int) -> None:
    print("layout  seed  before px  true error px  scene dB  board dB  scene - board  CPU s")
    for label, layout in LAYOUTS.items():
        for seed in range(seed_count):
            with create_hand_mounted_array(layout, seed) as array:
                board_rig, frame_set = calibrate_array(array).rig, array.still()
                images = drivers.develop_set(frame_set)
                solution, duration_s = solve_with_timing([images])
                error_px, depth_correlation = score_rig(solution.rig, array.truth, array.depth_range_mm)
                scene_db, board_db = (
                    score_reconstruction(array, rig, images, frame_set.time_s)
                    for rig in (solution.rig, board_rig)
                )
            print(
                f"{label:6}{seed:6}{solution.error_before_px:11.1f}{error_px:15.3f}{scene_db:10.2f}"
                f"{board_db:10.2f}{scene_db - board_db:+15.2f}{duration_s:7.1f}"
                + "  depth inverted"
                * (depth_correlation < 0),
                flush=True,
            )


def measure_photographs(directory: Path, board: BoardSpec) -> None:
    solution = calibration.solve(observe_files([directory], board))
    names, frame_numbers = solution.rig.names, list(solution.boards_mm)
    corners = np.full((len(frame_numbers), len(board.points_mm()), len(names), 2), np.nan)
    for camera, name in enumerate(names):
        for frame_number, view in solution.residuals[name].items():
            corners[frame_numbers.index(frame_number), view.ids[view.inliers], camera] = view.pixels[
                view.inliers
            ]
    corners = corners.reshape(-1, len(names), 2)
    paths = zip(*(natsorted((directory / name).iterdir()) for name in names), strict=True)
    frames = [dict(zip(names, map(read_image, frame_paths), strict=True)) for frame_paths in paths]
    scene, duration_s = solve_with_timing(frames)
    print(f"{scene.summary} ({duration_s:.1f} CPU s)", *scene.notes, sep="\n")
    for label, rig in (("scene", scene.rig), ("board", solution.rig)):
        rectified = np.stack(
            [rig.rectify_points(name, corners[:, k]) for k, name in enumerate(names)], axis=1
        )
        error_px = compute_rectified_error(
            rectified, np.array([rig.get_camera(name).position_mm[:2] for name in names])
        )
        print(
            f"{label}: {error_px:.3f} px on the board's corners, focal length {rig.viewport.focal_px:.0f} px"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("virtual").add_argument("--seeds", type=int, default=5)
    photographs = commands.add_parser("photographs")
    photographs.add_argument("images", type=Path)
    photographs.add_argument("--board", type=BoardSpec.parse, required=True)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    if options.command == "virtual":
        measure_virtual_array(options.seeds)
    else:
        measure_photographs(options.images, options.board)
