"""Photographs through a synthetic lens."""

from collections.abc import Sequence
from functools import cache
from shutil import which
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.images import Image
from common.progress import Progress, ignore_progress, track_progress
from recon.field import MAX_DISPARITY, LightField
from recon.rendering.aperture import (
    Viewpoint,
    compute_aperture_weights,
    compute_baselines,
    compute_neighbour_weights,
)
from recon.rendering.gather import Rays, gather_mean, gather_median
from recon.rendering.parameters import RefocusParameters
from recon.rendering.plane_sweep import forward_warp_disparity
from recon.rendering.shift import compute_shifted_mean

if TYPE_CHECKING:
    import torch

type Device = str | torch.device


def require_disparities(*values: float) -> None:
    for value in values:
        if not abs(value) < MAX_DISPARITY:
            raise PlenorigError(f"a disparity or tilt must be finite, and under a million, not {value:g}")


@cache
def select_torch_device(device: Device) -> "torch.device | None":
    """None means OpenCV. Without NVIDIA's driver, "auto" is settled with no wait for torch to load."""
    if device == "cpu" or (device == "auto" and not which("nvidia-smi")):
        return None
    from recon.devices import choose_device

    chosen = choose_device(device)
    return None if device == "auto" and chosen.type != "cuda" else chosen


def _refocus_with_opencv(field: LightField, parameters: RefocusParameters, disparity: float) -> Image:
    if parameters.is_flat_mean:
        return compute_shifted_mean(
            field.views, -disparity * parameters.offsets, parameters.weights, srgb=parameters.srgb
        )
    rays = Rays.create_for_image(
        field.size,
        disparity if parameters.disparity_offset is None else disparity + parameters.disparity_offset,
    )
    return (gather_median if parameters.median else gather_mean)(field.views, parameters, rays)


def _render_stack(
    field: LightField,
    parameters: RefocusParameters,
    disparities: Sequence[float],
    device: Device,
    progress: Progress = ignore_progress,
) -> NDArray[Any]:
    if chosen := select_torch_device(device):
        from recon.rendering.torch_backend import render_stack

        return render_stack(field, parameters, disparities, chosen, progress)
    images = (
        _refocus_with_opencv(field, parameters, each)
        for each in track_progress(disparities, "Refocusing", progress)
    )
    if len(disparities) == 1:
        return next(images)[None]
    return np.fromiter(images, (field.views.dtype, field.views.shape[1:]), len(disparities))


def focal_stack(
    field: LightField,
    disparities: Sequence[float] | NDArray[Any],
    *,
    aperture: float | None = None,
    shape: str = "circle",
    viewpoint: Viewpoint = None,
    tilt: tuple[float, float] = (0.0, 0.0),
    median: bool = False,
    linear: bool = True,
    device: Device = "cpu",
    progress: Progress = ignore_progress,
) -> NDArray[Any]:
    """(disparities, height, width, channels): `refocus` at each disparity."""
    require_disparities(*disparities, *tilt)
    disparity_offset = None
    if any(tilt):
        down, across = (np.linspace(-0.5, 0.5, side) for side in field.size)
        disparity_offset = tilt[0] * across + tilt[1] * down[:, None]
    offsets, weights = (
        compute_baselines(field, viewpoint),
        compute_aperture_weights(field, aperture, shape, viewpoint),
    )
    parameters = RefocusParameters(
        offsets, weights, linear and field.transfer == "srgb", disparity_offset, median
    )
    return _render_stack(field, parameters, [float(each) for each in disparities], device, progress)


def refocus(
    field: LightField,
    disparity: float,
    *,
    aperture: float | None = None,
    shape: str = "circle",
    viewpoint: Viewpoint = None,
    tilt: tuple[float, float] = (0.0, 0.0),
    median: bool = False,
    linear: bool = True,
    device: Device = "cpu",
) -> Image:
    """The image focused at `disparity` (pixels per step; larger is nearer), in the field's pixel type.

    It is the mean over views v of `view_v(x - disparity × baseline_v)`.

    aperture: a radius in steps about the viewpoint, of one of the `SHAPES`. None takes every view.
    tilt: how much the disparity grows from the left edge to the right, and from the top to the bottom.
    median: take the median of the views in place of their mean, which sees through occluders.
    linear: average light, as a lens does, and not sRGB values.
    device: "cpu" uses OpenCV, and "auto" takes CUDA where there is one. Any other name, or any
        `torch.device`, uses torch, and keeps a copy of the views there for as long as `field` lives.
    """
    stack = focal_stack(
        field,
        [disparity],
        aperture=aperture,
        shape=shape,
        viewpoint=viewpoint,
        tilt=tilt,
        median=median,
        linear=linear,
        device=device,
    )
    return np.asarray(stack[0])


def get_disparity_at(field: LightField, viewpoint: Viewpoint = None) -> NDArray[np.float32]:
    """(height, width): the field's disparity map, carried to a viewpoint."""
    if field.maps is None:
        raise PlenorigError("this light field has no disparity map; reconstruct it first")
    travel = compute_baselines(field, field.maps.position)[0] - compute_baselines(field, viewpoint)[0]
    return forward_warp_disparity(field.maps.disparity, travel)


def view_at(field: LightField, viewpoint: Viewpoint = None, *, disparity: float | None = None) -> Image:
    """A pinhole view from anywhere among the cameras: the nearest views, warped and blended.

    The field's disparity map guides the warp. A `disparity` puts one plane in its place, as does the
    middle of the disparity range where there is no map. At a camera, the result is that camera's view.
    """
    offsets = compute_baselines(field, viewpoint)
    weights = compute_neighbour_weights(offsets)
    if not offsets[weights.argmax()].any():
        return np.array(field.views[weights.argmax()])
    if disparity is None and field.maps:
        return _refocus_with_opencv(
            field,
            RefocusParameters(offsets, weights, disparity_offset=get_disparity_at(field, viewpoint)),
            0.0,
        )
    plane = sum(field.disparity_range or (0, 0)) / 2 if disparity is None else disparity
    require_disparities(plane)
    return _refocus_with_opencv(field, RefocusParameters(offsets, weights), plane)


def all_in_focus(
    field: LightField,
    *,
    aperture: float | None = None,
    shape: str = "circle",
    viewpoint: Viewpoint = None,
    device: Device = "cpu",
) -> Image:
    """Every pixel focused at its own depth: as sharp as one view, with the noise of the whole aperture.

    Views in which something else hides a pixel are left out of its mean. It needs `field.maps`.
    """
    offsets, weights = (
        compute_baselines(field, viewpoint),
        compute_aperture_weights(field, aperture, shape, viewpoint),
    )
    disparity_offset, srgb = get_disparity_at(field, viewpoint), field.transfer == "srgb"
    parameters = RefocusParameters(
        offsets, weights, srgb, disparity_offset, guide_weights=compute_neighbour_weights(offsets)
    )
    return np.asarray(_render_stack(field, parameters, [0.0], device)[0])
