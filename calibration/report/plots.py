"""The report's figures. Camera names are user input, so they are never parsed as mathtext."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from calibration.coverage import MIN_TILT_DEG
from calibration.solver.solution import Solution

WIDTH_IN = 10.0
BLUE, RED, GREY = "#2563a8", "#d1342f", "#9aa3ad"
MAX_CAMERA_COUNT = 12
"""With more cameras, only those with the largest errors are plotted."""


def plot_array(solution: Solution) -> Figure:
    """Plot the cameras from behind, and the cameras and boards from above."""
    figure = Figure(figsize=(WIDTH_IN, 3.8), layout="constrained")
    rear, top = figure.subplots(1, 2)
    positions = solution.rig.positions_mm
    rear.scatter(positions[:, 0], positions[:, 1], color=BLUE)
    for name, (x, y, _) in zip(solution.rig.names, positions, strict=True):
        rear.annotate(name, (x, y), (0, 6), textcoords="offset points", ha="center", size=8, parse_math=False)
    rear.set(title="From behind the cameras", xlabel="x (mm)", ylabel="y (mm)")
    rear.margins(0.15)
    rear.invert_yaxis()
    columns = solution.board.point_grid[0]
    for points in solution.boards_mm.values():
        outline = points[[0, columns - 1, -1, -columns, 0]]
        top.plot(outline[:, 0], outline[:, 2], color=GREY, linewidth=0.7)
    top.scatter(positions[:, 0], positions[:, 2], color=BLUE, s=12)
    top.set(title="From above, with the boards", xlabel="x (mm)", ylabel="z (mm)")
    for axes in (rear, top):
        axes.set_aspect("equal", "datalim")
    return figure


def plot_frame_errors(solution: Solution) -> Figure:
    """Plot the RMS error of each camera in each frame."""
    numbers, names = list(solution.boards_mm), solution.rig.names
    errors = [
        [views[f].rms_px if f in views else np.nan for f in numbers] for views in solution.residuals.values()
    ]
    figure = Figure(figsize=(WIDTH_IN, 1.1 + 0.22 * len(names)), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(errors, aspect="auto", vmin=0, cmap="YlOrRd"), label="RMS (px)", aspect=8)
    tick_step = len(numbers) // 30 + 1
    axes.set_xticks(range(0, len(numbers), tick_step), map(str, numbers[::tick_step]), size=8)
    axes.set_yticks(range(len(names)), names, size=8, parse_math=False)
    axes.set(xlabel="Frame", facecolor=GREY)
    return figure


def plot_cameras(solution: Solution) -> Figure:
    """Plot each camera's corner positions, corner errors and board tilts."""
    qualities = solution.quality.cameras
    selected = sorted(qualities, key=lambda name: -qualities[name].rms_px)[:MAX_CAMERA_COUNT]
    names = [name for name in qualities if name in selected]
    figure = Figure(figsize=(WIDTH_IN, 2.5 * len(names)), layout="constrained")
    rows = figure.subplots(len(names), 3, squeeze=False, width_ratios=(1.6, 1, 1))
    limit = 2.5 * max(solution.quality.held_out_px, 1e-3)
    for name, (image, scatter, tilts) in zip(names, rows, strict=True):
        views = solution.residuals[name].values()
        pixels = np.concatenate([view.pixels for view in views])
        errors = np.concatenate([view.errors_px for view in views])
        inliers = np.concatenate([view.inliers for view in views])
        width, height = solution.rig.get_camera(name).lens.size
        magnitudes = np.hypot(*errors[inliers].T)
        dots = image.scatter(*pixels[inliers].T, c=magnitudes, s=4, lw=0, vmin=0, vmax=limit)
        image.plot(*pixels[~inliers].T, "x", color=RED, markersize=3)
        image.set(xlim=(0, width), ylim=(height, 0), aspect="equal", xticks=[], yticks=[])
        image.set_title(name, loc="left", weight="bold", parse_math=False)
        figure.colorbar(dots, label="Error (px)")
        scatter.plot(*errors[inliers].T, ".", color=BLUE, markersize=1.5, alpha=0.4)
        scatter.plot(*errors[~inliers].clip(-2 * limit, 2 * limit).T, "x", color=RED, markersize=3)
        scatter.set(xlim=(-2.1 * limit, 2.1 * limit), ylim=(2.1 * limit, -2.1 * limit), aspect="equal")
        scatter.set_title("Errors (px)", size=9)
        tilts.add_patch(Circle((0, 0), MIN_TILT_DEG, color=GREY, alpha=0.25, linewidth=0))
        tilts.plot(*solution.coverage.cameras[name].tilts_deg.T, "o", color=BLUE, markersize=4)
        tilts.set(xlim=(-60, 60), ylim=(60, -60), aspect="equal")
        tilts.set_title("Board tilts (°)", size=9)
    return figure
