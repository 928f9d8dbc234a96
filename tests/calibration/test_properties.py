"""Seeded property tests of lenses, rectification and the rig reader."""

import json
import math
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import calibration
from calibration import Camera, Lens, Readout, Rectifier, Rig
from calibration.exchange import export_rig, import_rig
from calibration.geometry import make_homogeneous
from calibration.rig import describe_rig
from common.errors import PlenorigError
from tests.calibration.synthetic import make_rotation, project_points
from tests.common.damage import damaged, seeded, works_or_says_why

RIG = json.loads((Path(__file__).parent / "fixtures" / "rig-v1.json").read_text())
SIZE = (160, 120)
RAYS = make_homogeneous(np.random.default_rng(0).uniform(-0.4, 0.4, (50, 2)))


def draw_offsets(*limits):
    return st.tuples(*(st.floats(-limit, limit) for limit in limits))


@st.composite
def draw_lens(draw):
    """Generate a pinhole or fisheye lens, optionally mirrored, with a field of view of 35° to 60°."""
    fisheye, focal = draw(st.booleans()), draw(st.floats(140, 250))
    stretch, dx, dy = draw(draw_offsets(0.02, 8, 8))
    terms = draw(
        draw_offsets(0.1, 0.05, 0.02, 0.01) if fisheye else draw_offsets(0.3, 0.1, 3e-3, 3e-3, *[0.02] * 4)
    )
    lens = Lens(SIZE, (focal, focal * (1 + stretch)), (80 + dx, 60 + dy), terms, fisheye)
    return lens.flip_horizontally() if draw(st.booleans()) else lens


@st.composite
def draw_readout(draw):
    binning, (left, top, width, height) = draw(st.integers(1, 3)), draw(st.tuples(*[st.integers(1, 20)] * 4))
    region = left, top, 2 * binning * width, 2 * binning * height
    return Readout("a", region, binning, draw(st.tuples(st.booleans(), st.booleans())))


@st.composite
def draw_rig(draw):
    """Generate two to five coplanar cameras, each with a small rotation and a roll of 0°, 90° or 180°."""
    cells = draw(st.lists(st.tuples(*[st.integers(0, 4)] * 2), min_size=2, max_size=5, unique=True))
    cameras = []
    for number, cell in enumerate(cells):
        rotation = make_rotation(0, 0, draw(st.sampled_from([0, 90, 180]))) @ make_rotation(
            *draw(draw_offsets(2, 2, 2))
        )
        position = np.append(15 * np.array(cell) + draw(draw_offsets(1, 1)), 0)
        cameras.append(Camera(f"cam{number}", draw(draw_lens()), rotation, position))
    return Rig.from_cameras(cameras, draw(st.floats(500, 5000) | st.just(math.inf)))


@seeded
@given(draw_lens())
def test_any_lens_projects_as_opencv_does_and_inverts(lens):
    pixels = lens.project_rays(RAYS)
    # Both are double precision, and Newton's method runs to 1e-12.
    assert np.allclose(pixels, project_points(Camera("a", lens, np.eye(3), np.zeros(3)), RAYS), atol=1e-8)
    assert np.allclose(lens.unproject_pixels(pixels), RAYS, atol=1e-9)


@seeded
@given(draw_lens(), draw_readout(), draw_readout())
def test_a_ray_has_the_same_sensor_position_in_any_readout(lens, first, second):
    def project_to_sensor(lens, readout):
        pixels = lens.project_rays(RAYS)
        unflipped = np.where(readout.flips, np.subtract(readout.size, 1) - pixels, pixels)
        return (unflipped + 0.5) * readout.binning + readout.region[:2]

    lens = replace(lens, size=first.size)
    assert np.allclose(
        project_to_sensor(first.convert_lens(lens, second), second), project_to_sensor(lens, first), atol=1e-8
    )


@settings(seeded, max_examples=60)
@given(draw_rig(), st.floats(300, 20_000))
def test_rectified_points_move_against_the_camera_by_their_disparity(rig, depth_mm):
    view, points = rig.viewport, RAYS * [0.5, 0.5, 1] * depth_mm
    px_per_mm = view.focal_px * (1 / depth_mm - 1 / view.convergence_mm)
    from_origin = view.focal_px * points[:, :2] / depth_mm + view.principal_px
    for camera in rig.cameras:
        expected = from_origin - px_per_mm * camera.position_mm[:2]
        # Cameras that are classified as a rail may be a fraction of a millimetre off its plane.
        tolerance = 1e-6 + view.focal_px * abs(camera.position_mm[2]) / 300
        assert (
            np.abs(rig.rectify_points(camera.name, project_points(camera, points)) - expected).max()
            < tolerance
        )
    assert rig.depth_mm(px_per_mm) == pytest.approx(depth_mm)


@settings(seeded, max_examples=60)
@given(draw_rig())
def test_rectification_maps_invert_rectify_points(rig):
    pixels = np.indices(rig.viewport.size).T
    for name, plan in Rectifier(rig).plans.items():
        assert plan.gains is None, "the camera does not fill the common view"
        # The maps are float32.
        assert np.allclose(rig.rectify_points(name, plan.source_px[::9, ::9]), pixels[::9, ::9], atol=1e-3)


@settings(seeded, max_examples=30)
@given(draw_rig())
def test_any_rig_round_trips_through_its_document(rig):
    loaded = calibration.from_document(json.loads(json.dumps(calibration.to_document(rig))))
    assert calibration.to_document(loaded) == calibration.to_document(rig)


@seeded
@given(damaged(RIG))
def test_a_corrupt_rig_works_or_raises_a_one_line_error(document):
    with works_or_says_why():
        rig = calibration.from_document(document)
        assert describe_rig(rig)
        rectifier = Rectifier(rig, scale=0.5, fast=True)
        assert all(np.isfinite(plan.compute_factors("srgb", 1)).all() for plan in rectifier.plans.values())
        assert rig.rectify_points(rig.names[0], [[100, 100]]).shape == (1, 2)
        assert np.isfinite(rig.fit_grid().positions).all()
        binned = {f"cam{n}": Readout(f"V00000{n}", (0, 0, 640, 480), 2) for n in range(2)}
        assert min(rig.adapt_to_readouts(binned)[0].viewport.size) >= 2


@pytest.fixture(scope="module", params=["opencv.json", "kalibr.yaml", "anipose.toml"])
def exported(request, tmp_path_factory):
    """An exported document, and a JSON path for it; formats are detected by content."""
    path = tmp_path_factory.mktemp("exported") / request.param
    export_rig(calibration.from_document(RIG), path, path.stem)
    parse = {".json": json.loads, ".yaml": yaml.safe_load, ".toml": tomllib.loads}[path.suffix]
    return parse(path.read_text()), path.with_suffix(".json")


@settings(seeded, max_examples=100)
@given(st.data())
def test_a_corrupt_import_gives_a_valid_rig_or_a_one_line_error(exported, data):
    document, path = exported
    path.write_text(json.dumps(data.draw(damaged(document))))
    with works_or_says_why():
        rig = import_rig([path])[0]
        assert calibration.from_document(calibration.to_document(rig)).names == rig.names


@pytest.mark.parametrize("exported", ["opencv.json"], indirect=True)
def test_the_unit_is_case_insensitive_and_must_be_known(exported):
    document, path = exported
    path.write_text(json.dumps(document | {"unit": "CM"}))
    assert np.ptp(import_rig([path])[0].positions_mm[:, 0]) == pytest.approx(368.2, abs=0.1)
    path.write_text(json.dumps(document | {"unit": "yards"}))
    with pytest.raises(PlenorigError, match="unknown unit 'yards'"):
        import_rig([path])
