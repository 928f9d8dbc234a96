"""Matching gain, colour and vignetting on the scene that the cameras share."""

from collections.abc import Mapping

import numpy as np

from calibration.drift import measure_patch_light
from calibration.geometry import Floats, make_homogeneous, make_point_grid
from calibration.photometry import match_patches
from calibration.rig import Rig
from calibration.scene.observations import SceneObservations
from common.colour import Transfer
from common.images import Image

SAMPLES_PER_SIDE = 24
MAX_UNIFORM_VARIATION = 0.06
"""In log brightness, over the disparity range."""
MAX_TRACK_COUNT = 600


def _sample_frame(
    rig: Rig, images: Mapping[str, Image], tracks: Floats, disparity_range: Floats, transfer: Transfer
) -> tuple[Floats, Floats]:
    """Return (T, C, 2) pixels and (T, C, 3) light of the tracks, and of a lattice where the scene is uniform.

    Walls and sky have no features, but they need no depth either: any disparity gives the same light.
    """
    viewport = rig.viewport
    lattice = make_point_grid(*(np.linspace(0, length - 1, SAMPLES_PER_SIDE) for length in viewport.size))
    samples = np.full((3, len(lattice), len(rig.cameras), 2), np.nan)
    for index, camera in enumerate(rig.cameras):
        if camera.name in images:
            disparities = np.array([0.0, *disparity_range])[:, None, None]
            pixels = lattice - disparities * camera.position_mm[:2]
            source_px = camera.lens.project_rays(
                make_homogeneous(pixels) @ viewport.compute_ray_matrix(camera).T
            )
            samples[:, :, index] = np.where(viewport.is_visible(camera, pixels)[..., None], source_px, np.nan)
    tracks = tracks[:: 1 + len(tracks) // MAX_TRACK_COUNT]
    light = measure_patch_light(rig, images, np.concatenate([*samples, tracks]), transfer)
    lattice_light, track_light = np.split(light, [3 * len(lattice)])
    lattice_light = lattice_light.reshape(3, len(lattice), -1, 3)
    variation = np.ptp(np.log(lattice_light + 1e-4), axis=0).max(axis=-1)
    uniform = ~(variation > MAX_UNIFORM_VARIATION).any(axis=1)
    uniform_light = np.where(np.isfinite(variation)[..., None], lattice_light[0], np.nan)[uniform]
    return np.concatenate([samples[0, uniform], tracks]), np.concatenate([uniform_light, track_light])


def match_color(
    rig: Rig, observations: SceneObservations, disparity_range: Floats, transfer: Transfer
) -> tuple[Rig, list[str]]:
    """Return the rig with its shading matched as far as the samples agree, and notes on what is not."""
    tracks, frame_indices = observations.tracks, observations.frame_indices
    samples = [
        _sample_frame(rig, images, tracks[frame_indices == index], disparity_range, transfer)
        for index, images in observations.frames.items()
    ]
    pixels, light = (np.concatenate(parts) for parts in zip(*samples, strict=True))
    if cameras := match_patches(rig.cameras, pixels, light):
        return rig.replace_cameras(cameras), []
    if cameras := match_patches(rig.cameras, pixels, light, vignetting=False, max_scatter=np.inf):
        note = "Colour is matched only on average: exposure, flicker or gloss varies between the images."
        return rig.replace_cameras(cameras), [note]
    return rig, ["Colour is not matched: the scene is clipped or black in some camera."]
