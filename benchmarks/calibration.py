"""Calibration's accuracy on the virtual array, and its speed compared with OpenCV and mrcal.

python -m benchmarks.calibration accuracy [--seeds 10]
python -m benchmarks.calibration speed [IMAGES | CORNERS.csv --board SPEC [--size WIDTH HEIGHT]]

CORNERS.csv has a header, then camera, frame, corner, x and y. mrcal runs if its commands are on the PATH.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

import calibration
import drivers
import recon
from app.workflows.calibrate import VIRTUAL_BOARD, calibrate_array, observe_array, observe_files
from app.workflows.demo import compute_world_frame, render_true_views
from app.workflows.rectify import LightFieldBuilder
from calibration import Camera, Detection, Lens, Observations, Rig, Shading
from calibration.geometry import compute_angle_deg, find_nearest_rotation
from common.board import BoardSpec
from common.colour import srgb_to_linear
from recon.metrics import compute_psnr

SCORED_CELLS = np.array([(2.0, 2.0), (4, 3), (3, 5)])


def build_true_rig(array, convergence_mm):
    """Return the simulator's ground-truth rig. Gains are relative, because their mean is unobservable."""
    level, cameras = np.exp(np.mean([np.log(truth.gains) for truth in array.truth.values()], axis=0)), []
    for name, truth in array.truth.items():
        (fx, _, cx), (_, fy, cy), _ = truth.matrix
        lens = Lens(truth.size, (fx, fy), (cx, cy), tuple(truth.distortion))
        tangents = np.linspace(0, 0.62, 30)
        radii = (lens.project_rays(np.column_stack([tangents, 0 * tangents, np.ones(30)]))[:, 0] - cx) / fx
        log_response = -2 * np.log1p(truth.vignetting * tangents**2)
        falloff = np.linalg.lstsq(radii[:, None] ** [2, 4, 6], log_response)[0]
        shading = Shading(tuple(truth.gains / level), tuple(falloff))
        cameras.append(Camera(name, lens, truth.rotation, truth.position_mm, shading))
    return Rig.from_cameras(cameras, convergence_mm)


def score_reconstructions(array, rigs):
    """Return the PSNR of views warped from one capture through each rig, with one viewport and range."""
    frames, scores = array.still(), []
    for rig in rigs:
        builder = LightFieldBuilder(Rig(rig.cameras, rigs[0].viewport), (7, 7))
        near, far = builder.optics.disparity(np.array(array.depth_range_mm))
        field = replace(builder(drivers.develop_set(frames)), disparity_range=(far - 0.5, near + 0.5))
        views = recon.prepare(field, "warp").render(SCORED_CELLS)
        truths = render_true_views(array, builder, SCORED_CELLS, frames.time_s)
        scores.append(np.mean([compute_psnr(*pair) for pair in zip(views, truths, strict=True)]))
    return scores


def measure_brightness_mismatch(array, rig):
    """Return the maximum deviation from the cameras' mean, over channels and 4×4 blocks of a flat field."""
    array.show_flat(0.5)
    views = calibration.Rectifier(rig).rectify_all(drivers.develop_set(array.still())) / 255
    blocks = np.array(
        [cv2.resize(srgb_to_linear(view), (4, 4), interpolation=cv2.INTER_AREA) for view in views]
    )
    array.show_scene()
    return np.abs(blocks / blocks.mean(axis=0) - 1).max()


def measure_drift_residual(array, rig, seed):
    """Return the error after correcting a random 0.1° camera rotation; infinite if it is misattributed."""
    name, axis = rig.names[seed % len(rig.names)], np.random.default_rng(seed).normal(size=3)
    before = array.truth[name].rotation
    array.bump(name, 0.1 * axis / np.linalg.norm(axis))
    drift = calibration.check_drift(rig, drivers.develop_set(array.still()))
    expected = array.truth[name].rotation @ before.T @ rig.get_camera(name).rotation
    residual_px = (
        np.radians(compute_angle_deg(drift.rig.get_camera(name).rotation @ expected.T))
        * rig.viewport.focal_px
    )
    return residual_px if [change.camera for change in drift.rotation_drifts] == [name] else np.inf


def measure_accuracy(seeds):
    rows, focal_inside, position_inside = [], [], []
    print("seed  focal %  position mm  rectified px  brightness %  bump px  solved - true dB")
    for seed in range(seeds):
        with drivers.VirtualArray(seed=seed) as array:
            rig = calibrate_array(array).rig
            truths, qualities = list(array.truth.values()), list(rig.quality.cameras.values())
            focal = np.array(
                [c.lens.mean_focal_px - t.matrix[0, 0] for c, t in zip(rig.cameras, truths, strict=True)]
            )
            rotation, shift = compute_world_frame(array, rig)
            true = (np.array([truth.position_mm for truth in truths]) - shift) @ rotation
            solved, centred = (points - points.mean(axis=0) for points in (rig.positions_mm, true))
            aligned = solved - centred @ find_nearest_rotation(
                centred.T @ solved
            )  # As the intervals are defined.
            focal_inside += list(np.abs(focal) < [quality.focal_interval_px for quality in qualities])
            position_inside += list(np.abs(aligned) < [quality.position_interval_mm for quality in qualities])
            solved_db, true_db = score_reconstructions(
                array, [rig, build_true_rig(array, rig.viewport.convergence_mm)]
            )
            row = [
                100 * np.abs(focal).max() / rig.viewport.focal_px,
                np.linalg.norm(rig.positions_mm - true, axis=1).max(),
            ]
            row += [
                rig.quality.rectified_px,
                100 * measure_brightness_mismatch(array, rig),
                measure_drift_residual(array, rig, seed),
            ]
            rows.append([*row, solved_db - true_db])
        print(f"{seed:4}", *(f"{value:11.3f}" for value in rows[-1]), flush=True)
    print("worst", *(f"{value:11.3f}" for value in np.abs(rows).max(axis=0)))
    print(
        f"inside the 95% intervals: {np.mean(focal_inside):.0%} of focal lengths, "
        f"{np.mean(position_inside):.0%} of coordinates"
    )


def read_corners(path, board, size):
    table, observations = np.loadtxt(path, delimiter=",", skiprows=1), Observations(board)
    for camera, frame in np.unique(table[:, :2], axis=0):
        rows = table[(table[:, 0] == camera) & (table[:, 1] == frame)]
        observations.sizes[f"{camera:g}"] = tuple(size)
        observations.add_detections(
            int(frame), {f"{camera:g}": Detection(rows[:, 2].astype(np.intp), rows[:, 3:])}
        )
    return observations


def select_complete_boards(solution):
    """Return the complete detections by camera and frame, in solver order; OpenCV and mrcal need them."""
    count = len(solution.board.points_mm())
    return [
        {frame: view.pixels[np.argsort(view.ids)] for frame, view in views.items() if len(view.ids) == count}
        for views in solution.residuals.values()
    ]


def measure_opencv_time(solution):
    corners, frames = select_complete_boards(solution), list(solution.boards_mm)
    board = np.pad(solution.board.points_mm() / 1000, ((0, 0), (0, 1))).astype(np.float32)  # It needs metres.
    pixels = [
        [views.get(frame, np.full((len(board), 2), -1)).astype(np.float32) for frame in frames]
        for views in corners
    ]
    visibility = np.array([[frame in views for frame in frames] for views in corners], np.uint8)
    sizes, models = [camera.lens.size for camera in solution.rig.cameras], np.zeros(len(corners), np.uint8)
    start = time.process_time()
    cv2.calibrateMultiview([board] * len(frames), pixels, sizes, visibility, models, None, None, None, None)
    return time.process_time() - start


def measure_mrcal_time(solution):
    """Return mrcal's CPU time without its start-up; NaN if it gives no result, as with 20 cameras."""
    corners, lens = select_complete_boards(solution), solution.rig.cameras[0].lens
    columns, rows = solution.board.point_grid
    lines = [
        f"frame{frame}-camera{camera:02}.png {x} {y} 0"
        for camera, views in enumerate(corners)
        for frame, pixels in views.items()
        for x, y in pixels
    ]
    options = f"""--corners-cache corners.vnl --lensmodel LENSMODEL_OPENCV5 --focal {lens.mean_focal_px:.0f}
        --object-spacing {solution.board.pitch_mm / 1000} --object-width-n {columns} --object-height-n {rows}
        --imagersize {lens.size[0]} {lens.size[1]}""".split()
    options += [f"frame*-camera{camera:02}.png" for camera in range(len(corners))]

    def measure_command_time(arguments):
        start = os.times()
        environment = {"PATH": os.defpath, "OMP_NUM_THREADS": "1"}
        command = [shutil.which("mrcal-calibrate-cameras"), *arguments]
        subprocess.run(command, cwd=directory, env=environment, capture_output=True)
        return sum(os.times()[2:4]) - sum(start[2:4])

    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "corners.vnl").write_text("\n".join(["# filename x y level", *lines, ""]))
        total = measure_command_time(options)
        if not any(Path(directory).glob("*.cameramodel")):
            return np.nan
        Path(directory, "corners.vnl").write_text("# filename x y level\n")
        return total - measure_command_time(options)


def measure_speed(source, board, size):
    cv2.setNumThreads(1)
    if source is None:
        with drivers.VirtualArray() as array:
            observations = observe_array(array, board)
    else:
        observations = (
            read_corners(source, board, size) if source.is_file() else observe_files([source], board)
        )
    print("CPU seconds on one thread, without detection")
    for model, label in (("auto", "choosing among all lens models"), ("standard", "one lens model")):
        times = []
        for _ in range(3):
            start = time.process_time()
            solution = calibration.solve(observations, lens_model=model)
            times.append(time.process_time() - start)
        quality = solution.quality
        print(
            f"{np.median(times):6.2f}  Plenorig, {label}: {quality.rms_px:.3f} px RMS, "
            f"{quality.held_out_px:.3f} held out, {quality.verdict}"
        )
    print(f"{measure_opencv_time(solution):6.2f}  OpenCV calibrateMultiview")
    if shutil.which("mrcal-calibrate-cameras"):
        print(f"{measure_mrcal_time(solution):6.2f}  mrcal")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=("accuracy", "speed"))
    parser.add_argument("source", type=Path, nargs="?")
    parser.add_argument("--board", type=BoardSpec.parse, default=VIRTUAL_BOARD)
    parser.add_argument("--size", type=int, nargs=2, default=(1920, 1200))
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    if options.measure == "accuracy":
        measure_accuracy(options.seeds)
    else:
        measure_speed(options.source, options.board, options.size)
