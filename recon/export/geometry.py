"""The scene's shape and the cameras' poses: disparity, depth, point clouds, COLMAP and nerfstudio.

Space is in metres, with its origin at the centre of the grid: x right, y down and z forward.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from common.errors import PlenorigError
from common.images import write_image
from common.progress import Progress, run_in_thread_pool
from recon.export.display import convert_for_display
from recon.export.settings import ExportSettings, ensure_optics
from recon.field import LightField, Optics
from recon.files.maps import write_map
from recon.files.native import create_view_names
from recon.rendering import get_disparity_at, view_at

FULL = 65535
SEED_POINTS = 50_000
"""About how many points go with exported poses, to start splatting from."""
VERTEX = np.dtype([*((axis, "<f4") for axis in "xyz"), *((name, "u1") for name in ("red", "green", "blue"))])


def _write_png16(path: Path, levels: NDArray[Any], meaning: dict[str, object]) -> None:
    text = PngImagePlugin.PngInfo()
    for key, value in meaning.items():
        text.add_text(key, str(value))
    Image.fromarray(np.rint(levels).astype(np.uint16)).save(path, pnginfo=text)


def write_disparity(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    """PFM holds pixels per step. A PNG spans the map's own range, which its text chunks record."""
    disparity = get_disparity_at(field, settings.position)
    if path.suffix.lower() == ".pfm":
        write_map(path, disparity)
        return
    far, near = float(disparity.min()), float(disparity.max())
    _write_png16(
        path, (disparity - far) * (FULL / (near - far or 1)), {"disparity_min": far, "disparity_max": near}
    )


def write_depth(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    """Millimetres along the optical axis. In a PNG, 0 marks what is too far for 16 bits."""
    if field.optics is None:
        raise PlenorigError(
            "depth needs the optics, which this light field lacks; pass --optics, or export disparity"
        )
    depth_mm = field.optics.depth_mm(get_disparity_at(field, settings.position))
    if path.suffix.lower() == ".pfm":
        write_map(path, depth_mm)
    else:
        _write_png16(path, np.where(depth_mm <= FULL, depth_mm, 0), {"unit": "mm"})


def _compute_cameras(field: LightField, optics: Optics, positions: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each camera's centre (n, 3) and principal point (n, 2). Views converge by shifting the latter."""
    steps = (np.atleast_2d(positions) - field.centre) * field.signs
    centres_m = np.column_stack([steps * optics.mm_per_step / 1000, np.zeros(len(steps))])
    return centres_m, optics.principal_px - optics.disparity(np.inf) * steps


def _compute_points(field: LightField, optics: Optics, stride: int = 1) -> NDArray[Any]:
    """A `VERTEX` for each pixel of the disparity map that is neither at infinity nor on a depth edge."""
    position = field.maps.position if field.maps else field.centre
    disparity = get_disparity_at(field, position)
    (centre_m,), (principal,) = _compute_cameras(field, optics, position)
    slope = np.hypot(*np.gradient(disparity))
    depth_m = optics.depth_mm(disparity) / 1000
    # Pixels that straddle an edge would hang in the air between the two surfaces.
    keep = np.isfinite(depth_m) & (slope <= 0.05 * np.ptp(disparity) + 1e-6)
    y, x = np.multiply(np.nonzero(keep[::stride, ::stride]), stride)
    vertices = np.empty(len(x), VERTEX)
    vertices["z"] = depth_m[y, x]
    vertices["x"] = (x - principal[0]) * vertices["z"] / optics.focal_px + centre_m[0]
    vertices["y"] = (y - principal[1]) * vertices["z"] / optics.focal_px + centre_m[1]
    colours = convert_for_display(view_at(field, position), field)
    vertices["red"], vertices["green"], vertices["blue"] = colours[y, x].T
    return vertices


def _write_vertices(path: Path, vertices: NDArray[Any]) -> None:
    header = [
        "ply",
        "format binary_little_endian 1.0",
        "comment metres; x right, y down, z forward",
        f"element vertex {len(vertices)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {name}" for name in ("red", "green", "blue")),
        "end_header\n",
    ]
    path.write_bytes("\n".join(header).encode() + vertices.tobytes())


def write_ply(field: LightField, path: Path, settings: ExportSettings, progress: Progress) -> None:
    _write_vertices(path, _compute_points(*ensure_optics(field)))


def _write_posed_views(
    field: LightField, output_directory: Path, progress: Progress
) -> tuple[float, list[tuple[str, list[float], list[float]]], NDArray[Any]]:
    """Write `images/`. Returns the focal length, each view's name, centre and principal point, and points."""
    field, optics = ensure_optics(field)
    names = create_view_names(field)
    (output_directory / "images").mkdir()

    def write_one(index: int) -> None:
        write_image(
            output_directory / "images" / names[index], convert_for_display(field.views[index], field)
        )

    run_in_thread_pool(write_one, len(field), "Writing views", progress)
    centres_m, principals = _compute_cameras(field, optics, field.positions)
    # Both tools put pixel centres at halves.
    views = list(zip(names, centres_m.tolist(), (principals + 0.5).tolist(), strict=True))
    stride = max(round(np.sqrt(np.prod(field.size) / SEED_POINTS)), 1)
    return float(optics.focal_px), views, _compute_points(field, optics, stride)


def write_colmap(
    field: LightField, output_directory: Path, settings: ExportSettings, progress: Progress
) -> None:
    focal_px, views, points = _write_posed_views(field, output_directory, progress)
    height, width = field.size
    cameras, images = [], []
    for number, (name, (x, y, z), (cx, cy)) in enumerate(views, 1):
        cameras.append(f"{number} PINHOLE {width} {height} {focal_px} {focal_px} {cx} {cy}\n")
        images.append(f"{number} 1 0 0 0 {0 - x} {0 - y} {0 - z} {number} {name}\n\n")
    cloud = [
        f"{number} {x:.7g} {y:.7g} {z:.7g} {red} {green} {blue} 0\n"
        for number, (x, y, z, red, green, blue) in enumerate(points.tolist(), 1)
    ]
    model = output_directory / "sparse" / "0"
    model.mkdir(parents=True)
    for name, lines in (("cameras", cameras), ("images", images), ("points3D", cloud)):
        (model / f"{name}.txt").write_text("".join(lines), encoding="ascii")


def write_nerfstudio(
    field: LightField, output_directory: Path, settings: ExportSettings, progress: Progress
) -> None:
    focal_px, views, points = _write_posed_views(field, output_directory, progress)
    _write_vertices(output_directory / "points.ply", points)
    lens = {"fl_x": focal_px, "fl_y": focal_px, "w": field.size[1], "h": field.size[0]}
    frames = [
        {
            "file_path": f"images/{name}",
            "cx": cx,
            "cy": cy,
            # Camera to world, for a camera whose y is up and whose z points backward.
            "transform_matrix": [[1, 0, 0, x], [0, -1, 0, y], [0, 0, -1, z], [0, 0, 0, 1]],
        }
        for name, (x, y, z), (cx, cy) in views
    ]
    distortion = dict.fromkeys(["k1", "k2", "p1", "p2"], 0.0)
    document = {
        "camera_model": "OPENCV",
        **lens,
        **distortion,
        "ply_file_path": "points.ply",
        "frames": frames,
    }
    (output_directory / "transforms.json").write_text(json.dumps(document, indent=1), encoding="ascii")
