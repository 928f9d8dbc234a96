"""The whole path on the virtual array, scored against views that no camera took."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

import drivers
import recon
from app.workflows.calibrate import calibrate_array, save_solution
from app.workflows.rectify import LightFieldBuilder
from calibration import Rig
from calibration.geometry import Floats, find_nearest_rotation
from common.images import write_image
from common.progress import Progress, create_progress_subrange, ignore_progress, track_progress
from common.storage import write_directory_atomically, write_document
from recon import LightField
from recon.methods.registry import get_method
from recon.metrics import compute_psnr

SCORES = "demo.json"
FOCAL_SLICES = 9
EPI_STRETCH = 12
"""Pixels for each view in the saved EPIs."""


@dataclass(frozen=True)
class DemoScores:
    """Luma PSNR against the true views, over the whole of every synthesised view."""

    method: str
    views: int
    mean_db: float
    worst_db: float
    blend_db: float
    """The mean for a blend of the inputs, weighted by nearness and not aligned."""
    parallax_px: float
    """Between the two closest cameras, from the scene's farthest part to its nearest."""
    rectified_px: float


def compute_world_frame(array: drivers.VirtualArray, rig: Rig) -> tuple[Floats, Floats]:
    """The rotation and shift that take the rig's frame into the simulator's. For scoring only."""
    truths = [array.truth[name] for name in rig.names]
    turns = [truth.rotation.T @ camera.rotation for truth, camera in zip(truths, rig.cameras, strict=True)]
    rotation = find_nearest_rotation(np.sum(turns, axis=0))
    return rotation, np.mean([truth.position_mm for truth in truths] - rig.positions_mm @ rotation.T, axis=0)


def render_true_views(
    array: drivers.VirtualArray,
    maker: LightFieldBuilder,
    positions: Floats,
    time_s: float,
    progress: Progress = ignore_progress,
) -> Floats:
    """What ideal cameras see from (N, 2) positions of the maker's grid, in its rig's rectified frame."""
    rotation, shift = compute_world_frame(array, maker.rig)
    view, views = maker.rectifier.viewport, []
    for place in track_progress(maker.fit.convert_to_mm(positions), "Rendering the true views", progress):
        cx, cy = view.get_principal_point(place)
        matrix = np.array([[view.focal_px, 0, cx], [0, view.focal_px, cy], [0, 0, 1]])
        ideal = drivers.Camera(view.size, matrix, rotation[:, :2] @ place + shift, rotation.T)
        views.append(array.true_view(ideal, time_s))
    return np.stack(views)


def render_true_field(
    array: drivers.VirtualArray, maker: LightFieldBuilder, time_s: float, progress: Progress = ignore_progress
) -> LightField:
    """`render_true_views` of every cell."""
    cells = recon.grid_positions(maker.fit.grid)
    views = render_true_views(array, maker, cells, time_s, progress)
    return LightField(views, cells, maker.fit.grid, handedness=(1, 1), optics=maker.optics)


def _compute_scores(
    sparse: LightField, dense: LightField, truth: LightField, rectified_px: float
) -> DemoScores:
    ours, blends, inputs = [], [], sparse.views.astype(np.float32)
    for cell in sorted(dense.synthesised):
        weights = 1 / (np.sum((sparse.positions - dense.positions[cell]) ** 2, axis=1) + 1e-9)
        blend = np.tensordot((weights / weights.sum()).astype(np.float32), inputs, 1).round().astype(np.uint8)
        ours.append(compute_psnr(dense.views[cell], truth.views[cell]))
        blends.append(compute_psnr(blend, truth.views[cell]))
    assert dense.maps is not None
    apart = np.linalg.norm(sparse.positions - sparse.positions[:, None], axis=-1)
    parallax = np.ptp(np.quantile(dense.maps.disparity, [0.01, 0.99])) * apart[apart > 0].min()
    figures = np.array([np.mean(ours), min(ours), np.mean(blends), parallax, rectified_px])
    return DemoScores(str(dense.method), len(ours), *figures.tolist())


def _write_images(dense: LightField, folder: Path, progress: Progress) -> None:
    assert dense.maps is not None
    height, width = dense.size
    write_image(folder / "epi_horizontal.png", recon.epi(dense, y=height // 2).repeat(EPI_STRETCH, axis=0))
    write_image(folder / "epi_vertical.png", recon.epi(dense, x=width // 2).repeat(EPI_STRETCH, axis=1))
    (folder / "focal_stack").mkdir()
    far, near = np.quantile(dense.maps.disparity, [0.01, 0.99])
    for number, disparity in enumerate(
        track_progress(np.linspace(near, far, FOCAL_SLICES), "Refocusing", progress)
    ):
        write_image(folder / "focal_stack" / f"focus_{number:02}.png", recon.refocus(dense, float(disparity)))


def run_demo(
    out: Path,
    method: str = recon.DEFAULT_METHOD,
    *,
    device: str = "auto",
    seed: int = 0,
    size: tuple[int, int] = (640, 480),
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> DemoScores:
    """Calibrate the virtual array from its images, capture its scene, reconstruct, and write to `out`."""
    get_method(method)
    with (
        write_directory_atomically(out, overwrite=overwrite, marker=SCORES) as folder,
        drivers.VirtualArray(size=size, seed=seed) as array,
    ):
        solution = calibrate_array(array, progress=create_progress_subrange(progress, 0, 0.2))
        frames, maker = array.still(), LightFieldBuilder(solution.rig)
        sparse = maker(drivers.develop_set(frames))
        dense = recon.reconstruct(
            sparse, method=method, device=device, progress=create_progress_subrange(progress, 0.2, 0.7)
        )
        truth = render_true_field(array, maker, frames.time_s, create_progress_subrange(progress, 0.7, 0.85))
        scores = _compute_scores(sparse, dense, truth, solution.quality.rectified_px)
        recon.save(dense, folder / "views", progress=create_progress_subrange(progress, 0.85, 0.92))
        _write_images(dense, folder, create_progress_subrange(progress, 0.92, 0.96))
        save_solution(solution, folder / "rig.json", folder / "rig.html")
        write_document(folder / SCORES, "demo", 1, asdict(scores))
    return scores
