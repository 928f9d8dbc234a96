import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from calibration import Lens, Rig
from calibration.exchange import export_rig, import_rig
from common.errors import PlenorigError
from tests.calibration.synthetic import SIZE, make_cameras, project_points

POINTS = np.array([[100.0, -80, 500], [-200, 150, 900], [0, 0, 2000]])
FILES = [
    ("opencv", ".yml"),
    ("opencv", ".xml"),
    ("opencv", ".json"),
    ("kalibr", ".yaml"),
    ("anipose", ".toml"),
]


def assert_same_rig(actual, expected, atol=1e-4):
    """Files store the numbers at full precision, or to six digits."""
    assert actual.names == expected.names
    for camera, reference in zip(actual.cameras, expected.cameras, strict=True):
        assert np.allclose(project_points(camera, POINTS), project_points(reference, POINTS), atol=atol)


@pytest.mark.parametrize(("kind", "suffix"), FILES)
def test_round_trip(tmp_path, kind, suffix):
    cameras = make_cameras([(30 * (n % 4), 30 * (n // 4), 0) for n in range(12)])
    cameras[1] = replace(
        cameras[1], name="0012", lens=Lens(SIZE, (400, 401), (320, 240), (0.01, 0.02, 0, 0), True)
    )
    cameras[2] = replace(cameras[2], name="Süd: 1")
    rig, path = Rig.from_cameras(cameras), tmp_path / f"rig{suffix}"
    export_rig(rig, path, kind)
    imported, notes = import_rig([path])
    assert_same_rig(imported, rig)
    assert notes == []
    with pytest.raises(PlenorigError, match="already exists"):
        export_rig(rig, path, kind)


def test_kalibr_poses_are_chained_in_metres(tmp_path):
    cameras = [
        replace(camera, rotation=np.eye(3)) for camera in make_cameras([(0, 0, 0), (50, 0, 0), (120, 0, 0)])
    ]
    export_rig(Rig.from_cameras(cameras), tmp_path / "chain.yaml", "kalibr")
    chain = yaml.safe_load((tmp_path / "chain.yaml").read_text())
    assert np.allclose(np.array(chain["cam2"]["T_cn_cnm1"])[:3, 3], (-0.07, 0, 0))


def test_kalibr_export_refits_or_rejects_higher_order_distortion(tmp_path):
    mild, strong = (Rig.from_cameras(make_cameras(distortion=(-0.2, 0.05, 0, 0, k3))) for k3 in (0.02, 0.5))
    export_rig(mild, tmp_path / "mild.yaml", "kalibr")
    assert_same_rig(import_rig([tmp_path / "mild.yaml"])[0], mild, atol=0.1)
    with pytest.raises(PlenorigError, match="--lens tangential"):
        export_rig(strong, tmp_path / "wild.yaml", "kalibr")


@pytest.fixture
def pair():
    """A rig, and its second camera's pose relative to the first, in OpenCV's convention."""
    rig = Rig.from_cameras(make_cameras([(0, 0, 0), (60, 1, 2)]))
    second = rig.cameras[1].transform_to_frame(rig.cameras[0].rotation, rig.cameras[0].position_mm)
    return rig, second.rotation, -second.rotation @ second.position_mm[:, None]


def write_stereo_sample(directory, pair, scale=1.0):
    rig, rotation, translation = pair
    first, second = (camera.lens for camera in rig.cameras)
    contents = {
        "intrinsics": {
            "M1": first.matrix,
            "D1": np.pad(first.terms, (0, 2)),
            "M2": second.matrix,
            "D2": second.terms,
        },
        "extrinsics": {"R": rotation, "T": translation * scale, "R1": np.eye(3), "R2": np.eye(3)},
    }
    for name, values in contents.items():
        storage = cv2.FileStorage(str(directory / f"{name}.yml"), cv2.FILE_STORAGE_WRITE)
        for key, value in values.items():
            storage.write(key, value)
        storage.release()


def test_the_opencv_stereo_sample_requires_an_image_size(tmp_path, pair):
    write_stereo_sample(tmp_path, pair)
    old = tmp_path / "intrinsics.yml"  # With OpenCV 4's header, a BOM and CRLF line endings.
    old.write_text("%YAML:1.0\n" + old.read_text().split("\n", 1)[1], encoding="utf-8-sig", newline="\r\n")
    with pytest.raises(PlenorigError, match="no image size"):
        import_rig([tmp_path])
    rig, notes = import_rig([tmp_path], size=SIZE)
    assert_same_rig(rig, pair[0])
    assert "states no unit" in notes[0]
    with pytest.raises(PlenorigError, match="'R' is missing"):
        import_rig([old], size=SIZE)


def test_metres_are_not_read_as_millimetres(tmp_path, pair):
    write_stereo_sample(tmp_path, pair, scale=1e-3)
    with pytest.raises(PlenorigError, match="give --unit"):
        import_rig([tmp_path], size=SIZE)
    assert_same_rig(import_rig([tmp_path], size=SIZE, unit="m")[0], pair[0])


def test_a_ros_stereo_pair_is_imported(tmp_path, pair):
    rig, rotation, translation = pair
    lenses = [part for camera in rig.cameras for part in (camera.lens.matrix, camera.lens.terms[:5])]
    rectified = cv2.stereoRectify(*lenses, SIZE, rotation, translation / 1000)
    for index, name in enumerate(rig.names):
        keys = "camera_matrix", "distortion_coefficients", "rectification_matrix", "projection_matrix"
        values = *lenses[2 * index : 2 * index + 2], rectified[index], rectified[2 + index]
        document = {key: {"data": value.ravel().tolist()} for key, value in zip(keys, values, strict=True)}
        document |= {"image_width": 640, "image_height": 480, "camera_name": f"narrow_stereo/{name}"}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(document))
    assert_same_rig(import_rig([tmp_path])[0], rig)


def test_a_multical_camera_without_a_pose_is_skipped(tmp_path, pair):
    rig, rotation, translation = pair
    cameras = {
        c.name: {"image_size": SIZE, "K": c.lens.matrix.tolist(), "dist": [c.lens.distortion]}
        for c in rig.cameras
    }
    poses = {"cam0": {"R": np.eye(3).tolist(), "T": [0, 0, 0]}}
    poses["cam1_to_cam0"] = {"R": rotation.tolist(), "T": (translation.ravel() / 1000).tolist()}
    path = tmp_path / "calibration.json"
    path.write_text(json.dumps({"cameras": cameras | {"lost": cameras["cam0"]}, "camera_poses": poses}))
    imported, notes = import_rig([path])
    assert_same_rig(imported, rig)
    assert notes == ["Camera lost has no pose, so it is left out."]


def test_a_duplicate_camera_warns_and_prevents_a_grid_fit(tmp_path):
    cameras = make_cameras()
    export_rig(
        Rig.from_cameras([*cameras, replace(cameras[2], name="copy")]), tmp_path / "rig.toml", "anipose"
    )
    rig, notes = import_rig([tmp_path / "rig.toml"])
    assert "cam2 and copy have identical parameters" in notes[0]
    with pytest.raises(PlenorigError, match="cam2 and copy at one position"):
        rig.fit_grid()


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("a.yaml", "", "not a calibration"),
        ("a.yaml", "cam0: [", "cannot parse"),
        ("a.xml", "<open", "cannot parse"),
        ("a.toml", "[cam_0]\nname = 'a'", "'size' is missing"),
        ("a.yaml", "cam0: {camera_model: omni, distortion_model: radtan}", "omni-radtan"),
    ],
)
def test_invalid_files_raise_a_one_line_error(tmp_path, name, text, expected_message):
    (tmp_path / name).write_text(text)
    with pytest.raises(PlenorigError, match=expected_message) as raised:
        import_rig([tmp_path / name])
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("directory", "cameras", "width_mm"),
    [
        ("kalibr", 2, 79.6),
        ("opencv_filestorage", 2, 92.1),
        ("kalibr_mono", 1, 0),
        ("ros", 1, 0),
        ("anipose", 4, None),
        ("multical", 4, None),
    ],
)
def test_files_written_by_other_tools_are_imported(shared, directory, cameras, width_mm):
    rig, _ = import_rig([shared / "calibration" / "files" / directory], size=SIZE)
    assert len(rig.cameras) == cameras
    assert width_mm is None or np.ptp(rig.positions_mm[:, 0]) == pytest.approx(width_mm, abs=0.05)
