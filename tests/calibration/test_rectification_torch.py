"""Rectification in torch, compared with OpenCV's."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import drivers
from calibration import Rectifier, Rig, Shading, TensorRectifier
from common.errors import PlenorigError
from recon.devices import convert_to_tensor, convert_to_views
from recon.metrics import compute_psnr
from tests.calibration.synthetic import make_cameras

CPU = torch.device("cpu")


def make_shaded_rig(*, mixed=False):
    """Return three 160×120 cameras; `mixed` doubles the first one's size. The last has no shading."""
    cameras = []
    for number, camera in enumerate(make_cameras()):
        scale = 0.5 if mixed and number == 0 else 0.25
        lens = camera.lens.resample_pixels(
            np.full(2, scale), np.zeros(2), (int(640 * scale), int(480 * scale))
        )
        shading = Shading((1.15, 1.0, 0.9), (-0.5, 0.1, 0.0)) if number < 2 else Shading()
        cameras.append(replace(camera, lens=lens, shading=shading))
    return Rig.from_cameras(cameras, 700)


def make_textures(rig, channels, seed=0):
    """Return 16-bit images with fine detail, a black patch and a clipped patch."""
    random, images = np.random.default_rng(seed), {}
    for camera in rig.cameras:
        noise = random.uniform(0.2, 0.8, (*camera.lens.size[::-1], channels))
        image = np.atleast_3d(65535 * cv2.GaussianBlur(noise, (0, 0), 0.8)).astype(np.uint16)
        image[30:60, 30:60], image[60:90, 90:120] = 0, 65535
        images[camera.name] = image
    return images


def convert_images(images):
    return [convert_to_tensor(image[None], CPU)[0] for image in images.values()]


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    ("channels", "transfer", "scale"),
    [(3, "srgb", 1), (1, "linear", 1), (3, "linear", 0.5), (1, "srgb", 0.5)],
)
def test_bilinear_views_match_opencv(channels, transfer, scale, mixed):
    rig = make_shaded_rig(mixed=mixed)
    rectifier, images = Rectifier(rig, scale=scale, fast=True), make_textures(rig, channels)
    views = convert_to_views(
        TensorRectifier(rectifier, CPU)(convert_images(images), transfer), np.dtype(np.uint16)
    )
    differences = np.abs(views.astype(int) - rectifier.rectify_all(images, transfer))
    # Within a quarter of an 8-bit level, except at patch borders, where rounding determines clipping.
    assert np.quantile(differences, 0.995) < 64


def test_bicubic_views_are_close_to_lanczos(virtual_solution, array):
    rectifier, images = Rectifier(virtual_solution.rig), drivers.develop_set(array.still())
    views = convert_to_views(
        TensorRectifier(rectifier, CPU)(torch.stack(convert_images(images))), np.dtype(np.uint8)
    )
    scores = [compute_psnr(*pair) for pair in zip(views, rectifier.rectify_all(images), strict=True)]
    assert min(scores) > 50  # Measured: 53 dB. Rounding both to 8 bits alone gives 56.


def test_pixels_outside_the_source_image_are_black():
    rig = make_shaded_rig()
    rig = replace(rig, viewport=replace(rig.viewport, principal_px=(200.0, 60.0)))
    views = TensorRectifier(Rectifier(rig), CPU)(torch.ones(3, 3, 120, 160))
    assert views[..., :60].max() == 0
    assert views[..., 50:70, -10:].min() > 0.9999


def test_batched_and_individual_frame_sets_agree():
    rig = make_shaded_rig()
    rectify = TensorRectifier(Rectifier(rig, scale=0.5), CPU)
    sets = torch.stack([torch.stack(convert_images(make_textures(rig, 3, seed))) for seed in range(2)])
    torch.testing.assert_close(rectify(sets), torch.stack([rectify(frame_set) for frame_set in sets]))


@pytest.mark.parametrize("mixed", [False, True])
def test_views_stay_on_their_device(mixed):
    """Fake tensors have no data and cannot mix devices, so a misplaced tensor or a host copy raises."""
    rig = make_shaded_rig(mixed=mixed)
    rectifier = Rectifier(rig, scale=0.5)
    with FakeTensorMode(allow_non_fake_inputs=True):
        images = [torch.empty(4, 3, *camera.lens.size[::-1], device="meta") for camera in rig.cameras]
        views = TensorRectifier(rectifier, "meta")(images if mixed else torch.stack(images, dim=1))
    assert (views.device.type, views.shape) == ("meta", (4, 3, 3, *rectifier.viewport.size[::-1]))


@pytest.mark.parametrize(
    ("images", "expected_message"),
    [
        (torch.zeros(2, 3, 120, 160), "3 cameras, but there are 2"),
        (torch.zeros(3, 3, 60, 80), "80×60 images, but was calibrated at 160×120"),
        (torch.zeros(3, 120, 160, 3), "channels before height"),
        (torch.zeros(3, 3, 120, 160, dtype=torch.uint8), "must be floats"),
    ],
)
def test_invalid_images_raise(images, expected_message):
    with pytest.raises(PlenorigError, match=expected_message):
        TensorRectifier(Rectifier(make_shaded_rig()), CPU)(images)
