"""Refocusing beside OpenCV's recipe: `warpAffine` and `accumulate`."""

from functools import partial

import cv2
import numpy as np

import recon
from benchmarks.measure import heading, row, timed
from drivers import VirtualArray
from recon.rendering.light import decode_light


def landscape(side: int, height: int, width: int) -> recon.LightField:
    """The virtual scene, moved by a pixel a view, with a ramp for a disparity map. Only its size matters."""
    with VirtualArray() as array:
        picture = cv2.resize(array.true_view(array.ideal_camera((3, 3))), (width, height))
    positions = recon.grid_positions((side, side))
    views = np.empty((side * side, height, width, 3), np.uint8)
    for view, step in zip(views, positions.astype(int) - side // 2, strict=True):
        view[:] = np.roll(picture, -step, (1, 0))
    optics = recon.Optics(width, 10, 1000, (width / 2, height / 2))
    ramp = np.linspace(-2, 2, height, dtype=np.float32)[:, None].repeat(width, axis=1)
    maps = recon.SceneMaps((side // 2, side // 2), ramp, np.ones_like(ramp))
    return recon.LightField(
        views, positions, (side, side), handedness=(1, 1), disparity_range=(-2, 2), maps=maps, optics=optics
    )


def opencv_refocus(field: recon.LightField, disparity: float, *, linear: bool) -> np.ndarray:
    total = np.zeros(field.views.shape[1:], np.float32)
    for view, offset in zip(field.views, field.positions - field.centre, strict=True):
        motion = np.column_stack([np.eye(2), disparity * offset])
        moved = cv2.warpAffine(view, motion, field.size[::-1], borderMode=cv2.BORDER_REPLICATE)
        cv2.accumulate(decode_light(moved, srgb=True) if linear else moved, total)
    return cv2.convertScaleAbs(total, alpha=1 / len(field))


def run(tenfold):
    heading("Field", "`recon.refocus`", "OpenCV, in linear light too", "OpenCV, on sRGB values")
    for shape, pictures in [((7, 384, 512), 100), ((17, 256, 256), 40)] + [((7, 1536, 2048), 10)] * tenfold:
        field = landscape(*shape)
        rivals = recon.refocus, partial(opencv_refocus, linear=True), partial(opencv_refocus, linear=False)
        # Turn about, so that all meet the same machine.
        times = [[timed(rival, field, at)[1] for rival in rivals] for at in np.linspace(-2, 2, pictures)]
        ours, *theirs = 1000 * np.median(times, axis=0)
        name = "{0}×{0}×{1}×{2}".format(*shape)
        row(name, f"{ours:.1f} ms", *(f"{each:.1f} ms ({each / ours:.1f}×)" for each in theirs))
