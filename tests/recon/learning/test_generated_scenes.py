"""The ray-traced scenes: their true disparity must explain their images."""

from dataclasses import astuple

import numpy as np
import pytest
import torch

from common.progress import ignore_progress
from recon.geometry.filters import compute_luma
from recon.geometry.neighbours import Layout
from recon.geometry.sampling import Atlas
from recon.training.layouts import CAMERA_COUNTS, sample_cameras, sample_targets
from recon.training.scene_batches import MEAN_CAMERA_COUNT, TARGET_COUNT, SceneRenderer
from recon.training.sensor import CameraModel, Sensor, sample_sensor_table, simulate_sensor

SCENE_COUNT = 3


@pytest.fixture(scope="module")
def renderer():
    return SceneRenderer(0, SCENE_COUNT, (48, 64), 4, torch.device("cpu"), ignore_progress)


def test_a_batch_depends_only_on_its_index(renderer):
    first, second = renderer.render_batches(range(2))
    (repeated,) = renderer.render_batches(range(1, 2))
    assert torch.equal(repeated.images, second.images) and not torch.equal(first.images, second.images)
    assert len(first.images) == SCENE_COUNT * MEAN_CAMERA_COUNT
    assert len(first.targets) == SCENE_COUNT * TARGET_COUNT


def test_true_disparity_aligns_each_camera_with_its_neighbour(renderer):
    errors = {1: [], -1: []}
    for batch in renderer.render_batches(range(3)):
        brightness = compute_luma(batch.images)[:, None]
        for sign, values in errors.items():
            nearest = batch.matching.select_cameras(slice(1))
            warped, in_frame = Atlas(brightness).sample(nearest, sign * batch.disparity[:, None])
            values.append((warped[:, 0, 0] - brightness).abs()[in_frame[:, 0] == 1].mean())
    # Noise, gloss and occlusion remain with the correct sign.
    assert np.mean(errors[1]) < 0.4 * np.mean(errors[-1])


@pytest.mark.parametrize("camera_count", CAMERA_COUNTS)
def test_layouts_are_in_baselines_and_targets_avoid_the_cameras(camera_count):
    rng = np.random.default_rng(0)
    for _ in range(30):
        cameras = sample_cameras(rng, camera_count)
        distances = np.linalg.norm(sample_targets(rng, cameras, 3)[:, None] - cameras, axis=2).min(axis=1)
        assert Layout.from_positions(cameras).baseline_steps == pytest.approx(1)
        assert distances.min() > 0.04 and distances.max() < 0.9


def simulate_ramp(sensor):
    """The recorded and noise-free images of radiance that rises by 0.01 per pixel."""
    columns = (torch.arange(3 * 40) - 1) / 3
    radiance = (0.3 + 0.01 * columns).expand(1, 3, 3 * 21, -1)
    table = sample_sensor_table(np.random.default_rng(0), CameraModel(sensor), np.eye(1))
    assert table[0, : len(astuple(sensor))] == pytest.approx(astuple(sensor))
    noise = torch.randn(1, 4, 21, 40, generator=torch.Generator().manual_seed(0))
    return simulate_sensor(radiance, torch.tensor([sensor.mean_level]), torch.from_numpy(table), noise)


def test_the_pixel_filter_is_centred():
    _, clean = simulate_ramp(Sensor(gamma=1))
    torch.testing.assert_close(clean[0, 0, 10, 3:-3], 0.3 + 0.01 * torch.arange(3, 37))


@pytest.mark.parametrize("sensor", [Sensor(noise=0.02), Sensor(jpeg_step=0.2)], ids=["noise", "jpeg"])
def test_degradations_affect_only_the_recorded_image(sensor):
    recorded, clean = simulate_ramp(sensor)
    torch.testing.assert_close(clean, simulate_ramp(Sensor())[1])
    assert 0.005 < (recorded - clean).std() < 0.04
