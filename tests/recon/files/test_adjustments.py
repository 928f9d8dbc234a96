from pathlib import Path

import numpy as np
import pytest

from common.errors import PlenorigError
from recon import LightField, Optics, load, save
from recon.files import Hints
from recon.files.adjustments import apply_overrides
from tests.recon.files.scene import NEAR, known_scene, scene, write_views


@pytest.mark.parametrize("scale", [None, 0.5, 0.37, 2])
def test_crop_and_scale_keep_each_ray_on_its_pixel(scale: float | None) -> None:
    rows, columns = np.indices((120, 160))
    spot = (60_000 * np.exp(-((columns - 90) ** 2 + (rows - 50) ** 2) / 50)).astype(np.uint16)
    field = LightField(
        np.stack([spot[..., None]] * 2), [(0, 0), (1, 0)], optics=Optics(200, 30, 900, (80, 60))
    )
    result = apply_overrides(field, Hints(crop=(31, 11, 101, 87), scale=scale))
    weights = result.views[0, ..., 0].astype(float)
    centroid = [np.average(index, weights=weights) for index in np.indices(weights.shape)[::-1]]
    ray = (np.array(centroid) - result.optics.principal_px) / result.optics.focal_px
    # 1e-4 is 0.02 px; omitting the half-pixel term would give 0.5 px or more.
    np.testing.assert_allclose(ray, [10 / 200, -10 / 200], atol=1e-4)


def test_scaling_keeps_distances(tmp_path: Path) -> None:
    save(field := known_scene(), tmp_path / "field")
    half = load(tmp_path / "field", hints=Hints(scale=0.5))
    assert (half.size, half.maps.disparity.shape) == ((24, 32), (24, 32))
    assert half.optics.depth_mm(half.maps.disparity[12, 16]) == pytest.approx(field.optics.depth_mm(NEAR))
    assert half.disparity_range == pytest.approx(np.array(field.disparity_range) / 2)


def test_stated_optics_describe_the_unscaled_views() -> None:
    result = apply_overrides(scene(), Hints(optics=(80, 30, 1000), crop=(4, 8, 40, 32), scale=0.5))
    assert (result.optics.focal_px, result.optics.principal_px) == (40, (13.5, 7.5))


def test_a_crop_beyond_the_views_is_rejected() -> None:
    with pytest.raises(PlenorigError, match="beyond the 64×48 views"):
        apply_overrides(scene(), Hints(crop=(30, 0, 40, 20)))


def test_selected_cameras_keep_their_spacing(tmp_path: Path) -> None:
    rail = scene((1, 5))
    selected = load(write_views(tmp_path, rail, "cam{index}.png"), (1, 7), Hints(cameras=("-cam0", "-cam2")))
    assert selected.positions[:, 0].tolist() == [0, 4, 6]
    np.testing.assert_array_equal(selected.views, rail.views[[1, 3, 4]])


def test_load_names_the_function_that_opens_footage(tmp_path: Path) -> None:
    write_views(tmp_path / "cam0", scene((1, 2)), "{index}.png")
    with pytest.raises(PlenorigError, match=r"app\.workflows\.source\.open_source"):
        load(tmp_path)
