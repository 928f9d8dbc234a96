"""Rough new views at video rate, for the live light field. `recon.reconstruct` makes the ones to keep."""

from dataclasses import replace

import cv2
import numpy as np

from common.errors import PlenorigError
from recon.field import LightField, SceneMaps
from recon.rendering.aperture import Floats, compute_baselines
from recon.rendering.coarse import shrink_field
from recon.rendering.gather import Rays
from recon.rendering.plane_sweep import forward_warp_disparity, sweep_planes


def synthesize_preview_views(field: LightField, positions: Floats) -> LightField:
    """Views at (T, 2) `positions`, each warped from its nearest camera by one half-size disparity map.

    The field must state its disparity range.
    """
    half = shrink_field(field, 2)
    if half.disparity_range is None:
        raise PlenorigError("a sketch needs the field's disparity range; survey it first")
    height, width = field.size
    column, row = field.positions[field.nearest(field.centre)].tolist()
    offsets = compute_baselines(field, (column, row))
    levels = half.views if field.white == 255 else (half.views >> 8).astype(np.uint8)
    known = sweep_planes(levels, offsets, half.disparity_range)
    whole = cv2.resize(2 * known, (width, height)).astype(np.float32)
    rays = Rays.create_for_image(field.size, whole)

    views = np.empty((len(positions), *field.views.shape[1:]), field.views.dtype)
    for view, position in zip(views, positions, strict=True):
        camera, to_cameras = field.nearest(position), compute_baselines(field, position)
        seen = cv2.resize(2 * forward_warp_disparity(known, offsets[0] - to_cameras[0]), (width, height))
        x, y = replace(rays, disparity=np.asarray(seen, np.float32)).project_to_view(to_cameras[camera])
        # The nearest pixel is a third of the cost, and its errors average out over an aperture.
        cv2.remap(field.views[camera], x, y, cv2.INTER_NEAREST, view, cv2.BORDER_REPLICATE)
    maps = SceneMaps((column, row), whole, np.ones_like(whole))
    everything = frozenset(range(len(views)))
    return replace(
        field, views=views, positions=positions, synthesised=everything, maps=maps, misalignment_px=None
    )
