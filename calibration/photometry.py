"""Matching gain, colour and vignetting between cameras, in linear light."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from calibration.camera import Camera, Lens, Shading
from calibration.geometry import Floats, make_point_grid
from calibration.rig import Rig, validate_image_size
from common.colour import srgb_to_linear
from common.errors import PlenorigError
from common.images import Image

MIN_LIGHT, MAX_LEVEL = 0.004, 0.985
"""The linear light below, and the pixel value above, which a sample gives no reliable gain."""
MIN_PATCH_COUNT = 20
MAX_SCATTER = 0.08
"""Patches with more scatter cannot be matched: the exposure varied, or the surface is specular."""
INDEPENDENT_PATCHES = 500
"""Neighbouring patches have correlated errors, so this caps the effective patch count per camera."""
EVEN_LIGHT_WEIGHT = 0.02
"""The weight of uniformity over a board, relative to the agreement of cameras on one patch."""


def convert_to_linear(image: Image, linear: bool) -> Floats:
    """Return float32 linear light from 0 to 1; NaN where `image` is clipped."""
    levels = np.linspace(0, 1, np.iinfo(image.dtype).max + 1, dtype=np.float32)
    light = np.where(levels > MAX_LEVEL, np.nan, levels if linear else srgb_to_linear(levels))
    return cv2.LUT(image, light).reshape(image.shape)


def _compute_basis(lens: Lens, pixels: Floats) -> Floats:
    """Return the (..., 4) basis 1, r², r⁴, r⁶ of `Shading.vignetting`."""
    r2 = np.sum(((pixels - lens.principal_px) / lens.focal_px) ** 2, axis=-1, keepdims=True)
    return np.asarray(r2 ** np.arange(4))


def _compute_prior(lens: Lens) -> Floats:
    """Return (4,) prior precisions, from each term's plausible effect at the image corner."""
    return np.asarray((_compute_basis(lens, np.zeros(2)) / [10.0, 0.5, 0.1, 0.03]) ** 2)


def _apply_shading(camera: Camera, log_gains: Floats, vignetting: Floats) -> Camera:
    red, green, blue = (np.exp(log_gains) * camera.shading.gain).tolist()
    a, b, c = (vignetting + camera.shading.vignetting).tolist()
    return replace(camera, shading=Shading((red, green, blue), (a, b, c)))


def _fit_differences(basis: Floats, logs: Floats, weights: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """Fit (C, K) terms with unknown patch brightness, and return them with the (T, C) residuals.

    `prior` (C, K, K + 1) contains additional normal equations for each camera.
    """
    count, terms = basis.shape[1:]
    rows = np.concatenate([basis, logs[..., None]], axis=-1)
    weighted, total = basis * weights[..., None], weights.sum(axis=1, keepdims=True)
    blocks = weighted.transpose(1, 2, 0) @ rows.transpose(1, 0, 2) + prior
    pooled = weighted.reshape(len(logs), -1)
    matrix = -pooled.T @ (pooled / total)
    matrix.reshape(count, terms, count, terms)[range(count), :, range(count)] += blocks[..., :-1]
    target = blocks[..., -1].ravel() - pooled.T @ (weights * logs / total).sum(axis=1)
    solution = np.linalg.solve(matrix, target).reshape(count, terms)
    residuals = logs - (basis * solution).sum(axis=-1)
    return solution, residuals - (weights * residuals / total).sum(axis=1, keepdims=True)


def _build_uniformity_prior(
    basis: Floats, logs: Floats, pixels: Floats, visible: Floats, boards: Floats
) -> Floats:
    """Return (C, K, K + 1) normal equations for uniform brightness on each board view, up to a gradient."""
    equations = np.zeros((*basis.shape[1:], basis.shape[2] + 1))
    for board in np.unique(boards):
        patches = np.flatnonzero(boards == board)
        for camera in range(basis.shape[1]):
            if len(selected := patches[visible[patches, camera]]) >= MIN_PATCH_COUNT:
                rows = np.column_stack([basis[selected, camera], logs[selected, camera]])
                plane = np.linalg.qr(np.column_stack([pixels[selected, camera], np.ones(len(selected))]))[0]
                rows -= plane @ (plane.T @ rows)
                equations[camera] += rows[:, :-1].T @ rows
    return equations


def match_patches(
    cameras: Sequence[Camera],
    pixels: Floats,
    light: Floats,
    boards: Floats | None = None,
    *,
    vignetting: bool = True,
    max_scatter: float = MAX_SCATTER,
) -> list[Camera] | None:
    """Return `cameras` with shading that equalizes T patches; None if the patches do not determine it.

    `pixels` (T, C, 2) are source pixels and `light` (T, C, 3) is linear, NaN where unobserved. `boards` (T,)
    groups patches of one colour, which determine the vignetting common to all cameras; overlap cannot.
    """
    visible = (light > MIN_LIGHT).all(axis=-1) & np.isfinite(pixels[..., 0])
    shared = visible.sum(axis=1) > 1
    visible, pixels, light = visible[shared], np.nan_to_num(pixels[shared]), light[shared]
    if visible.sum(axis=0).min() < MIN_PATCH_COUNT:
        return None
    terms = 4 if vignetting else 1
    known = np.stack([c.shading.compute_response(c.lens, pixels[:, k]) for k, c in enumerate(cameras)], 1)
    colours = np.log(np.where(visible[..., None], light / known, 1.0))
    logs = colours.mean(axis=-1)
    basis = np.stack([_compute_basis(c.lens, pixels[:, k])[:, :terms] for k, c in enumerate(cameras)], axis=1)
    prior = np.array([np.eye(terms, terms + 1) * _compute_prior(c.lens)[:terms, None] for c in cameras])
    even: Floats | float = 0.0
    if boards is not None:
        even = EVEN_LIGHT_WEIGHT * _build_uniformity_prior(basis, logs, pixels, visible, boards[shared])
    weights, scatter = visible * 1.0, 0.05
    for _ in range(5):
        precision = min(1.0, INDEPENDENT_PATCHES / visible.sum(axis=0).mean()) / scatter**2
        solution, residuals = _fit_differences(basis, logs, precision * weights, precision * even + prior)
        scatter = max(1.48 * float(np.median(np.abs(residuals[visible]))), 1e-3)
        weights = visible / (1 + (residuals / (2.5 * scatter)) ** 2)
    if scatter > max_scatter:
        return None
    gauge = np.tile([[1e-6, 0.0]], (len(cameras), 1, 1))
    tints = [_fit_differences(basis[..., :1], colours[..., k] - logs, weights, gauge)[0] for k in range(3)]
    gains = solution[:, :1] + np.hstack(tints)
    falloffs = np.pad(solution[:, 1:], ((0, 0), (0, 4 - terms)))
    corners = [_compute_basis(c.lens, np.zeros(2))[1:] @ falloffs[k] for k, c in enumerate(cameras)]
    if min(corners) < np.log(0.15) or max(corners) > np.log(1.25):  # Lighting, not vignetting.
        return match_patches(cameras, pixels, light, vignetting=False, max_scatter=max_scatter)
    return list(map(_apply_shading, cameras, gains - gains.mean(axis=0), falloffs))


def match_flats(rig: Rig, flats: Mapping[str, Iterable[Image]], *, linear: bool = False) -> Rig:
    """Return `rig` with shading measured from images of one evenly lit surface that fills every view."""
    gains, falloffs = [], []
    for camera in rig.cameras:
        thumbnails = []
        for image in flats.get(camera.name, ()):
            validate_image_size(camera.name, (image.shape[1], image.shape[0]), camera.lens.size)
            light = convert_to_linear(image, linear)
            thumbnails.append(cv2.resize(light, (40, 30), interpolation=cv2.INTER_AREA))
        if not thumbnails:
            raise PlenorigError(f"there is no flat frame from camera {camera.name}")
        light = np.broadcast_to(np.mean(thumbnails, axis=0).reshape(1200, -1), (1200, 3))
        pixels = (make_point_grid(np.arange(40), np.arange(30)) + 0.5) * camera.lens.size / (40, 30) - 0.5
        usable = (light > MIN_LIGHT).all(axis=1)
        if usable.mean() < 0.7:
            raise PlenorigError(
                f"the flat frames of camera {camera.name} are clipped or black; expose for mid-grey"
            )
        basis, logs = _compute_basis(camera.lens, pixels[usable]), np.log(light[usable])
        regularizer = 1e-4 * np.diag(_compute_prior(camera.lens))
        terms = np.linalg.solve(basis.T @ basis + regularizer, basis.T @ logs)
        if np.std(logs - basis @ terms) > MAX_SCATTER:
            raise PlenorigError(f"the flat frames of camera {camera.name} do not show an evenly lit surface")
        falloffs.append(terms[1:].mean(axis=1))
        gains.append(np.mean(logs - (basis[:, 1:] @ falloffs[-1])[:, None], axis=0))
    relative = np.array(gains) - np.mean(gains, axis=0)
    return rig.replace_cameras(list(map(_apply_shading, rig.remove_shading().cameras, relative, falloffs)))
