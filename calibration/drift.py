"""Feature tracking between cameras, and drift correction from it without a board."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from calibration.geometry import Floats, make_homogeneous, remove_parallax, sample_image
from calibration.photometry import convert_to_linear, match_patches
from calibration.rectification import Rectifier
from calibration.rig import Rig
from common.colour import LUMA_WEIGHTS, Transfer
from common.images import Image
from common.tracking import TrackerSettings, detect_corners, normalize_contrast, select_textured, track_points

MAX_SIDE_PX = 1280
"""Larger views are downsampled to this size for tracking."""
FEATURE_COUNT, MIN_TRACK_COUNT = 600, 25
WINDOW = (13, 13)
TRACKER = TrackerSettings(WINDOW[0], max_iterations=20, tolerance_px=0.003, max_round_trip_px=0.15)
MIN_CORRELATION = 0.85
MAX_SELF_SIMILARITY = 0.8
"""A feature with this correlation to another location in the same view is discarded."""
MIN_SHIFT_PX = 0.2
"""A smaller shift is within the combined error of a good calibration and the tracker."""
MAX_MISALIGNMENT_PX = 0.6
MIN_GAIN_CHANGE = 0.08
"""Specular reflections alone cause differences of half this size between cameras."""
MIN_OBSERVABILITY = 0.02
"""The minimum fraction of a rotation's squared motion that must appear as misalignment to be estimated."""
MAX_CANDIDATES = 5


def _extract_patches(view: Image, points: Floats, stride: int = 1) -> Floats:
    """Return (N, pixels) normalized patches, whose dot products are correlations."""
    window = np.indices(WINDOW).reshape(2, -1).T - WINDOW[0] // 2
    patches = sample_image(view, points[:, None] + stride * window).astype(np.float32)
    patches -= patches.mean(axis=1, keepdims=True)
    return np.asarray(patches / (np.linalg.norm(patches, axis=1, keepdims=True) + 1e-6))


def _compute_descriptors(view: Image, points: Floats) -> Floats:
    """Return patches that are wide enough to distinguish corners."""
    return _extract_patches(cv2.GaussianBlur(view, (0, 0), 1.5), points, 3)


def track_correlated_points(
    source: Image, target: Image, points: Floats, initial_flow: Floats, settings: TrackerSettings = TRACKER
) -> Floats:
    """Return (N, 2) `points` in `target`; NaN where tracking fails or the windows correlate poorly."""
    ends = track_points(source, target, points, initial_flow, settings)[0]
    if len(points):
        products = _extract_patches(source, points) * _extract_patches(target, np.nan_to_num(ends))
        ends[products.sum(axis=1) <= MIN_CORRELATION] = np.nan
    return ends


def _track_from_view(source: int, views: list[Image], candidates: list[Floats]) -> Floats:
    """Return (T, C, 2) tracks of one view's features, initialized by correlation at any displacement."""
    view = views[source]
    points = select_textured(view, detect_corners(view, FEATURE_COUNT, 0.01, max(view.shape) / 60))
    tracks = np.full((len(points), len(views), 2), np.nan)
    if not len(points):
        return tracks
    # Periodic patterns match equally well one period away, which would be mistaken for a rotation.
    descriptors = _compute_descriptors(views[source], points)
    distant = np.abs(points[:, None] - candidates[source]).max(axis=-1) > 5
    similarity = descriptors @ _compute_descriptors(views[source], candidates[source]).T
    unique = (similarity * distant).max(axis=1) < MAX_SELF_SIMILARITY
    points, descriptors, tracks = points[unique], descriptors[unique], tracks[unique]
    tracks[:, source] = points
    for index, (view, corners) in enumerate(zip(views, candidates, strict=True)):
        if index != source and len(points) and len(corners):
            matches = corners[(descriptors @ _compute_descriptors(view, corners).T).argmax(axis=1)]
            tracks[:, index] = track_correlated_points(views[source], view, points, matches - points)
    return np.asarray(tracks[np.isfinite(tracks[..., 0]).sum(axis=1) > 1])


def track_features(rig: Rig, images: Mapping[str, Image]) -> Floats:
    """Return (T, C, 2) source pixels of a central camera's features; NaN where there is no reliable match."""
    rectifier = Rectifier(rig.remove_shading(), scale=min(1.0, MAX_SIDE_PX / max(rig.viewport.size)))
    greys = {
        name: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None] if image.shape[2] == 3 else image
        for name, image in images.items()
    }
    views = [normalize_contrast(view[..., 0]) for view in rectifier.rectify_all(greys)]
    candidates = [detect_corners(view, 5 * FEATURE_COUNT, 0.01, max(view.shape) / 200) for view in views]
    for source in np.argsort(np.linalg.norm(rig.positions_mm, axis=1))[:2]:  # One may be capped.
        if len(tracks := _track_from_view(int(source), views, candidates)) >= MIN_TRACK_COUNT:
            break
    rays = [
        make_homogeneous(tracks[:, k]) @ rectifier.viewport.compute_ray_matrix(c).T
        for k, c in enumerate(rig.cameras)
    ]
    return np.stack([camera.lens.project_rays(rays[k]) for k, camera in enumerate(rig.cameras)], axis=1)


def measure_patch_light(
    rig: Rig, images: Mapping[str, Image], source_px: Floats, transfer: Transfer
) -> Floats:
    """Return the (T, C, 3) mean linear light around (T, C, 2) source pixels; NaN if absent or clipped."""
    light = np.full((*source_px.shape[:2], 3), np.nan)
    window = (np.indices((11, 11)).reshape(2, -1).T - 5) * max(1.0, max(rig.viewport.size) / MAX_SIDE_PX)
    for index, camera in enumerate(rig.cameras):
        if (visible := np.isfinite(source_px[:, index, 0])).any():
            offsets = window * camera.lens.mean_focal_px / rig.viewport.focal_px
            image = convert_to_linear(images[camera.name], transfer == "linear")
            patches = sample_image(image, source_px[visible, index, None] + offsets)
            light[visible, index] = patches.mean(axis=1).reshape(len(patches), -1)
    return light


@dataclass(frozen=True)
class RotationDrift:
    camera: str
    degrees: float
    shift_px: float
    """The median displacement of the camera's view."""
    alternative: str | None
    """Another camera whose rotation would explain the misalignment equally well."""


@dataclass(frozen=True, eq=False)
class Drift:
    """Misalignment is the maximum over cameras of their features' median distance from the consensus."""

    rig: Rig
    """The corrected rig, or the input object itself if neither rotation nor brightness changed."""
    rotation_drifts: tuple[RotationDrift, ...]
    misalignment_px: float | None
    corrected_px: float | None
    """None if the scene has too little texture."""
    features: int
    notes: tuple[str, ...]
    """Messages for the user; empty if there is no drift."""


class _Tracks:
    """Features in rectified views, with their derivatives with respect to each camera's rotation."""

    def __init__(self, rig: Rig, source_px: Floats) -> None:
        view, positions = rig.viewport, rig.positions_mm
        pixels = np.stack([rig.rectify_points(name, source_px[:, k]) for k, name in enumerate(rig.names)], 1)
        self.visible, self.pixels = np.isfinite(pixels[..., 0]), np.nan_to_num(pixels)
        slopes = (self.pixels - view.get_principal_point(positions[:, :2])) / view.focal_px
        self.baselines = positions[:, :2] - slopes * positions[:, 2:]
        motion = np.cross(np.eye(3), make_homogeneous(slopes)[:, :, None])
        self.jacobian = view.focal_px * (motion[..., :2] - motion[..., 2:] * slopes[:, :, None]).mT
        """(T, C, 2, 3)."""

    def fit_rotations(self, cameras: list[int]) -> tuple[Floats, Floats]:
        """Return robust (len(cameras), 3) rotations and (T, C) residual distances; NaN where unobserved."""
        columns = np.zeros((*self.pixels.shape, 3 * len(cameras) + 1))
        columns[..., -1] = self.pixels
        for slot, camera in enumerate(cameras):
            columns[:, camera, :, 3 * slot : 3 * slot + 3] = self.jacobian[:, camera]
        weights = self.visible * 1.0
        for _ in range(8 if cameras else 2):
            free = remove_parallax(columns, self.baselines, weights)
            rows = (free * np.sqrt(weights)[..., None, None]).reshape(-1, columns.shape[-1])
            normal = rows.T @ rows
            # Rotation along a single baseline is almost indistinguishable from depth, so it is skipped.
            norms = np.sqrt(np.einsum("tc,tcak->k", weights, columns[..., :-1] ** 2))
            eigenvalues, directions = np.linalg.eigh(normal[:-1, :-1] / np.outer(norms, norms))
            observable = eigenvalues > MIN_OBSERVABILITY
            directions = directions[:, observable] / norms[:, None]
            angles = -directions @ (directions.T @ normal[:-1, -1] / eigenvalues[observable])
            distances = np.where(self.visible, np.linalg.norm(free @ np.append(angles, 1), axis=-1), np.nan)
            scale = 2 * max(float(np.nanmedian(distances)), 0.02)
            if cameras:
                weights = np.nan_to_num(1 / (1 + (distances / scale) ** 2))
        return angles.reshape(-1, 3), distances

    def measure_shift(self, camera: int, rotation: Floats) -> float:
        shifts = self.jacobian[self.visible[:, camera], camera] @ rotation
        return float(np.median(np.linalg.norm(shifts, axis=-1)))


def _compute_robust_mean(distances: Floats) -> float:
    """Return a mean that is robust to false matches, but sensitive to one camera among many."""
    return float(np.expm1(np.nanmean(np.log1p(distances / 0.05))))


def _find_rotated_cameras(tracks: _Tracks, min_shift_px: float) -> list[tuple[int, int | None]]:
    """Greedily select the cameras whose rotations explain the misalignment, each with any alternative."""
    count = tracks.visible.shape[1]
    rotated: list[tuple[int, int | None]] = []
    distances = tracks.fit_rotations([])[1]
    while len(rotated) < max(1, (count - 1) // 2):
        selected = [camera for camera, _ in rotated]
        ranking = np.argsort(-np.nanmedian(distances, axis=0)).tolist()
        candidates = [camera for camera in ranking if camera not in selected][:MAX_CANDIDATES]
        fits = {camera: tracks.fit_rotations([*selected, camera]) for camera in candidates}
        scores = {camera: _compute_robust_mean(fit[1]) for camera, fit in fits.items()}
        best, *others = sorted(scores, key=lambda camera: scores[camera])
        before, after = np.nanmedian(distances[:, best]), np.nanmedian(fits[best][1][:, best])
        shift = tracks.measure_shift(best, fits[best][0][-1])
        if shift < max(min_shift_px, 3 * after) or after > 0.6 * before:
            break
        rotated.append((best, others[0] if others and scores[others[0]] < 1.05 * scores[best] else None))
        distances = fits[best][1]
    return rotated


def _measure_misalignment(tracks: _Tracks) -> float:
    """Return the misalignment, comparing each camera with the mean of the other cameras only."""
    view_counts = tracks.visible.sum(axis=1, keepdims=True)
    return float(np.nanmedian(tracks.fit_rotations([])[1] * view_counts / (view_counts - 1), axis=0).max())


def check_drift(rig: Rig, images: Mapping[str, Image], transfer: Transfer = "srgb") -> Drift:
    """Measure how well `rig` aligns one set of source `images`, and correct rotation and gain drift."""
    source_px = track_features(rig, images)
    counts = np.isfinite(source_px[..., 0]).sum(axis=0)
    checked = counts >= MIN_TRACK_COUNT
    if checked.sum() < 2:
        message = "The scene has too few distinct features to check the rig's alignment."
        return Drift(rig, (), None, None, 0, (message,))
    notes = [
        f"Camera {name} has too few features in common with the others to be checked."
        for name in np.array(rig.names)[~checked]
    ]
    source_px = source_px[:, checked][np.isfinite(source_px[:, checked, 0]).sum(axis=1) > 1]
    subset = rig.replace_cameras(
        [camera for camera, usable in zip(rig.cameras, checked, strict=True) if usable]
    )
    before = _measure_misalignment(_Tracks(subset, source_px))
    subset, drifts = _correct_rotations(subset, source_px)
    after = _measure_misalignment(_Tracks(subset, source_px))
    for drift in drifts:
        subject = f"Camera {drift.camera}" + (f" or {drift.alternative}" if drift.alternative else "")
        amount = f"{drift.degrees:.2f}° ({drift.shift_px:.1f} px)"
        notes.append(f"{subject} has turned by {amount} since calibration; corrected.")
    if after > MAX_MISALIGNMENT_PX:
        notes.append(f"The views are misaligned by {after:.1f} px; no rotation explains it. Calibrate again.")
    subset, changes = _correct_gains(subset, source_px, images, transfer)
    corrected = {camera.name: camera for camera in subset.cameras}
    if drifts or changes:
        rig = rig.replace_cameras([corrected.get(camera.name, camera) for camera in rig.cameras])
    return Drift(rig, tuple(drifts), before, after, len(source_px), (*notes, *changes))


def _correct_rotations(rig: Rig, source_px: Floats) -> tuple[Rig, list[RotationDrift]]:
    tracks = _Tracks(rig, source_px)
    # On new frames, a rig's error equals its held-out error, and is occasionally twice as large.
    min_shift_px = max(MIN_SHIFT_PX, 2 * rig.quality.held_out_px if rig.quality else 0)
    rotated = _find_rotated_cameras(tracks, min_shift_px)
    indices, total, cameras = [index for index, _ in rotated], np.zeros((len(rotated), 3)), list(rig.cameras)
    for _ in range(2 if rotated else 0):  # Iterate, because the linearization holds only for small angles.
        rotations = _Tracks(rig.replace_cameras(cameras), source_px).fit_rotations(indices)[0]
        total += rotations
        for index, rotation in zip(indices, rotations, strict=True):
            cameras[index] = cameras[index].apply_rotation(rotation)
    drifts = []
    for (index, other), rotation in zip(rotated, total, strict=True):
        degrees, shift_px = float(np.degrees(np.linalg.norm(rotation))), tracks.measure_shift(index, rotation)
        other_name = None if other is None else rig.names[other]
        drifts.append(RotationDrift(rig.names[index], degrees, shift_px, other_name))
    return rig.replace_cameras(cameras), drifts


def _correct_gains(
    rig: Rig, source_px: Floats, images: Mapping[str, Image], transfer: Transfer
) -> tuple[Rig, list[str]]:
    """Match gains on the views' overlap if a camera's exposure or white balance has changed."""
    light = measure_patch_light(rig, images, source_px, transfer)
    matched = match_patches(rig.cameras, source_px, light, vignetting=False)
    if matched is None:
        return rig, []
    changes = np.log(np.divide([c.shading.gain for c in matched], [c.shading.gain for c in rig.cameras]))
    changes -= np.median(changes, axis=0)  # Unchanged cameras keep their brightness.
    cameras, notes = list(rig.cameras), []
    for index in np.flatnonzero(np.abs(changes).max(axis=1) > MIN_GAIN_CHANGE):
        camera = cameras[index]
        red, green, blue = (np.exp(changes[index]) * camera.shading.gain).tolist()
        cameras[index] = replace(camera, shading=replace(camera.shading, gain=(red, green, blue)))
        change = np.expm1(changes[index] @ LUMA_WEIGHTS)
        notes.append(
            f"Camera {camera.name} differs from the rig in brightness ({change:+.0%}) or colour; matched."
        )
    return rig.replace_cameras(cameras), notes


def match_overlap(rig: Rig, images: Mapping[str, Image], transfer: Transfer = "srgb") -> Rig | None:
    """Return `rig` with gain, colour and vignetting matched on a scene; None if the scene is unsuitable."""
    source_px = track_features(rig, images)
    matched = match_patches(rig.cameras, source_px, measure_patch_light(rig, images, source_px, transfer))
    return rig.replace_cameras(matched) if matched else None
