"""Footage in every arrangement, through the commands and `open_source`."""

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

import calibration
import drivers
from app.workflows.reconstruct import Recipe
from app.workflows.sequence import reconstruct_sequence
from app.workflows.source import FrameReader, Source, open_source
from common.errors import PlenorigError
from common.images import Image, apply_orientation, read_image, write_image
from recon import LightField, load
from recon.files import Hints
from recon.metrics import compute_psnr
from tests.app.files.layouts import (
    LAYOUTS,
    Frames,
    Input,
    create_mosaic,
    write_directories,
    write_named,
    write_tiled_images,
    write_videos,
)
from tests.common.videos import set_rotation_tag, write_video
from tests.recon.files.scene import scene

type Command = Callable[..., str]
type Writer = Callable[[Path, Frames], Input]

RAIL = [scene((1, 3), shift=frame).views for frame in range(2)]
"""Two frames of three rectified cameras."""
WARP = "--method", "warp"


def read_field(path: Path, rig: Path | None = None, **hints: object) -> LightField:
    return open_source(Source(path, rig=rig, hints=Hints(**hints))).field


@pytest.fixture(scope="module")
def rig_path(take: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("rig") / "rig.json"
    calibration.save(calibration.from_document(drivers.open_take(take).rig), path)
    return path


@pytest.fixture(scope="module")
def frames(take: Path) -> list[list[Image]]:
    """The take's first three frames, developed."""
    return [list(drivers.develop_set(drivers.open_take(take).read(frame)).values()) for frame in range(3)]


@pytest.fixture(scope="module")
def expected(take: Path) -> LightField:
    return read_field(take, frame=1)


def assert_same_field(field: LightField, expected: LightField) -> None:
    np.testing.assert_array_equal(field.views, expected.views)
    np.testing.assert_allclose(field.positions, expected.positions, atol=1e-9)
    assert (field.grid, field.handedness) == (expected.grid, expected.handedness)
    np.testing.assert_allclose(
        np.hstack([*vars(field.optics).values()]), np.hstack([*vars(expected.optics).values()])
    )


@pytest.mark.parametrize("write", LAYOUTS)
def test_footage_with_a_rig_equals_the_take_before_and_after_rectify(
    plenorig: Command, write: Writer, frames: Frames, rig_path: Path, expected: LightField, tmp_path: Path
) -> None:
    path, flags = write(tmp_path / "in", frames)
    plenorig("export", path, *flags, "--rig", rig_path, "--frame", 1, "--out", tmp_path / "views")
    assert_same_field(load(tmp_path / "views"), expected)
    plenorig("rectify", path, *flags, "--rig", rig_path, "--out", tmp_path / "rectified")
    assert_same_field(read_field(tmp_path / "rectified", frame=1), expected)
    assert "3: 0 to 2" in plenorig("info", path, *flags, "--thorough")


@pytest.mark.parametrize("write", LAYOUTS)
def test_rectified_footage_passes_through_unchanged(plenorig: Command, write: Writer, tmp_path: Path) -> None:
    path, flags = write(tmp_path / "in", RAIL)
    assert "scene" not in plenorig("export", path, *flags, "--frame", 1, "--out", tmp_path / "views").replace(
        str(tmp_path), ""
    )
    field = load(tmp_path / "views")
    assert (field.grid, field.positions[:, 0].tolist()) == ((1, 7), [0, 3, 6])
    np.testing.assert_array_equal(field.views, RAIL[1])


def test_a_rail_that_is_tiled_as_a_square_is_a_rail(tmp_path: Path) -> None:
    views = scene((1, 4)).views
    write_named(tmp_path, [[np.vstack([np.hstack(views[:2]), np.hstack(views[2:])])]] * 5, "{frame}.png")
    field = read_field(tmp_path, views=(2, 2))
    assert field.positions.tolist() == [[0, 0], [2, 0], [4, 0], [6, 0]]
    np.testing.assert_array_equal(field.views, views)


def test_views_still_counts_files_that_are_not_tiled(tmp_path: Path) -> None:
    views = scene((2, 2)).views
    np.testing.assert_array_equal(
        read_field(write_named(tmp_path, [views], "{camera}.png"), views=(2, 2)).views, views
    )


def test_a_left_and_right_pair(tmp_path: Path) -> None:
    write_image(tmp_path / "Right.png", RAIL[0][2])
    write_image(tmp_path / "left.png", RAIL[0][0])
    field = read_field(tmp_path)
    assert (field.handedness, field.positions[:, 0].tolist()) == ((1, 1), [0, 6])
    np.testing.assert_array_equal(field.views, RAIL[0][::2])


def test_mpo_files_are_stereo_frames(tmp_path: Path) -> None:
    for frame, views in enumerate(RAIL, 7):
        left, right = map(PIL.Image.fromarray, views[::2])
        left.save(
            tmp_path / f"DSCF{frame:04}.MPO", save_all=True, append_images=[right], quality=98, subsampling=0
        )
        left.save(tmp_path / f"DSCF{frame:04}.JPG")
    for field in (read_field(tmp_path / "DSCF0008.MPO"), read_field(tmp_path, frame=8)):
        # JPEG leaves about 40 dB; the other viewpoint or frame scores under 25.
        assert compute_psnr(np.vstack(field.views), np.vstack(RAIL[1][::2])) > 35
    (tmp_path / "cut.mpo").write_bytes((tmp_path / "DSCF0008.MPO").read_bytes()[:-500])
    with pytest.raises(PlenorigError, match="image 2 is truncated"):
        read_field(tmp_path / "cut.mpo")


def test_videos_are_upright_and_offset(
    frames: Frames, rig_path: Path, expected: LightField, tmp_path: Path
) -> None:
    write_videos(tmp_path, frames)
    write_video(tmp_path / "cam1.mp4", [np.rot90(images[1]) for images in frames])
    set_rotation_tag(tmp_path / "cam1.mp4", 90)
    write_video(tmp_path / "cam2.mp4", [0 * frames[0][2]] * 4 + [images[2] for images in frames])
    assert_same_field(read_field(tmp_path, rig_path, frame=1, offset={"cam2": 4}), expected)


def test_video_offsets_are_measured_from_motion(tmp_path: Path) -> None:
    shifts = np.cumsum(np.random.default_rng(0).integers(0, 4, 40)) % 12
    rails = {shift: scene((1, 2), shift=shift).views for shift in set(shifts)}
    write_video(tmp_path / "left.mp4", [rails[shift][0] for shift in shifts[5:]])
    write_video(tmp_path / "right.mp4", [rails[shift][1] for shift in shifts[:35]])
    result = open_source(Source(tmp_path, hints=Hints(frame=20)))
    assert "same motion 5 frames later" in result.notes[0]
    assert result.frames == tuple(range(30))
    np.testing.assert_array_equal(result.field.views, rails[shifts[25]])


@pytest.mark.parametrize("suffix", [".pgm", ".raw"])
def test_raw_files_develop_as_the_take_does(
    take: Path, rig_path: Path, expected: LightField, suffix: str, tmp_path: Path
) -> None:
    for name, frame in drivers.open_take(take).read(1).frames.items():
        path = tmp_path / f"{name}{suffix}"
        path.write_bytes(frame.pixels.tobytes()) if suffix == ".raw" else write_image(path, frame.pixels)
    with pytest.raises(PlenorigError, match="--raw BayerRG8"):
        read_field(tmp_path, rig_path)
    development = {
        "raw": frame.pixel_format,
        "black_level": frame.black_level,
        "white_balance": frame.white_balance,
    }
    assert_same_field(read_field(tmp_path, rig_path, **development), expected)


def test_mosaics_read_as_a_light_field_need_their_colour_order(plenorig: Command, tmp_path: Path) -> None:
    views = np.array([np.kron(view, np.ones((2, 2, 1))) * (0.6, 1, 0.4) for view in RAIL[0]]).astype(np.uint8)
    mosaics = [create_mosaic(view, "BayerGB") for view in views]
    write_named(tmp_path / "in", [mosaics], "view_00_0{camera}.pgm")
    assert "Bayer" in plenorig("info", tmp_path / "in")
    assert "--raw BayerGR8 or --raw BayerGB8" in plenorig(
        "reconstruct", tmp_path / "in", "--out", tmp_path / "out", fails=True
    )
    developed = read_field(tmp_path / "in", raw="BayerGB", transfer="linear")
    np.testing.assert_allclose(developed.views.mean(axis=(0, 1, 2)) / 257, views.mean(axis=(0, 1, 2)), atol=1)
    np.testing.assert_array_equal(read_field(tmp_path / "in", raw="none").views, mosaics)


def write_tagged(path: Path, image: Image, orientation: int) -> None:
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(image).save(path, exif=exif)


@pytest.mark.parametrize("tags", [(1, 6, 3), (6, 6, 6), (3, 3, 3)])
def test_the_orientation_of_calibration_counts_whatever_the_tags(
    frames: Frames, rig_path: Path, expected: LightField, tags: tuple[int, ...], tmp_path: Path
) -> None:
    write_directories(tmp_path, frames)
    for frame, tag in enumerate(tags):
        write_tagged(tmp_path / f"cam2/shot{frame}.png", frames[frame][2], tag)
    assert_same_field(read_field(tmp_path, rig_path, frame=1), expected)


def test_a_constant_tag_describes_the_mounting(
    frames: Frames, rig_path: Path, expected: LightField, tmp_path: Path
) -> None:
    write_directories(tmp_path, frames)
    for frame, images in enumerate(frames):
        write_tagged(tmp_path / f"cam2/shot{frame}.png", apply_orientation(images[2], 3), 3)
    assert_same_field(read_field(tmp_path, rig_path, frame=1), expected)
    np.testing.assert_array_equal(Source(tmp_path).open_images().read_images(1)["cam2"], frames[1][2])


@pytest.mark.parametrize("template", ["cam{camera}/{frame}.png", "s_{frame:05}_{camera:02}.png"])
def test_a_frame_that_lacks_a_camera_uses_the_others(template: str, tmp_path: Path) -> None:
    truths = [scene((1, 4), shift=frame).views for frame in range(3)]
    write_named(tmp_path / "in", truths, template)
    (tmp_path / "in" / template.format(camera=1, frame=0)).unlink()
    result = reconstruct_sequence(Source(tmp_path / "in", (1, 7)), range(3), tmp_path / "out", Recipe("warp"))
    field = load(tmp_path / "out/000000")
    assert (result.written, field.captured) == ((0, 1, 2), [0, 4, 6])
    np.testing.assert_array_equal(field.views[field.captured], truths[0][[0, 2, 3]])
    assert (
        compute_psnr(field.views[2], truths[0][1])
        > compute_psnr(truths[0][0] // 2 + truths[0][2] // 2, truths[0][1]) + 3
    )


def test_cameras_leaves_one_out_unread(
    take: Path, frames: Frames, rig_path: Path, expected: LightField, tmp_path: Path
) -> None:
    write_directories(tmp_path, frames)
    (tmp_path / "cam2/shot1.png").write_text("?")
    for field in (
        read_field(take, frame=1, cameras=("0", "1", "3")),
        read_field(tmp_path, rig_path, frame=1, cameras=("-cam2",)),
    ):
        np.testing.assert_array_equal(field.views, expected.views[[0, 1, 3]])
        np.testing.assert_allclose(
            field.positions, expected.positions[[0, 1, 3]], atol=0.1
        )  # The grid is refitted.


def test_crop_and_scale_agree_on_every_route(
    plenorig: Command, take: Path, expected: LightField, tmp_path: Path
) -> None:
    flags = "--crop", "10,6,60,48", "--scale", 0.5
    plenorig("rectify", take, "--frame", 1, "--out", tmp_path / "full")
    plenorig("rectify", take, "--frame", 1, *flags, "--out", tmp_path / "small")
    resized = read_field(tmp_path / "full", crop=(10, 6, 60, 48), scale=0.5)
    direct = read_field(take, frame=1, crop=(10, 6, 60, 48), scale=0.5)
    assert_same_field(read_field(tmp_path / "small"), direct)
    assert_same_field(replace(resized, views=direct.views), direct)
    assert direct.optics.focal_px == expected.optics.focal_px / 2
    # The two antialiasing filters differ; a shift of one pixel scores under 25 dB.
    assert compute_psnr(np.vstack(direct.views), np.vstack(resized.views)) > 32


@pytest.mark.parametrize("hints", [Hints(), Hints(transfer="linear", cameras=("-cam1",), scale=0.5)])
def test_a_torch_device_develops_and_rectifies_as_opencv_does(take: Path, hints: Hints) -> None:
    on_cpu, on_device = (
        open_source(Source(take, hints=hints), device=device).field for device in ("cpu", torch.device("cpu"))
    )
    assert on_device.views.dtype == on_cpu.views.dtype
    assert (on_device.views != on_cpu.views).any()
    assert compute_psnr(np.vstack(on_device.views), np.vstack(on_cpu.views)) > 42  # Bicubic against Lanczos.


@pytest.mark.parametrize("command", ["rectify", "export"])
def test_the_device_flag_reaches_rectification(
    plenorig: Command, take: Path, command: str, tmp_path: Path
) -> None:
    assert "no cuda:99 device" in plenorig(
        command, take, "--device", "cuda:99", "--out", tmp_path / "out", fails=True
    )


@pytest.mark.parametrize("write", [*LAYOUTS[:3], write_tiled_images])
def test_reading_a_frame_lists_no_directory(
    write: Writer, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    path, flags = write(tmp_path / "in", RAIL)
    reader = FrameReader.checked(Source(path, hints=Hints(views=(1, 3) if flags else None)))
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", None)
        patch.setattr("zipfile.ZipFile.infolist", None)
        views = reader.field(1).views
    np.testing.assert_array_equal(views, RAIL[1])


def test_no_output_replaces_a_file_of_the_footage(plenorig: Command, tmp_path: Path) -> None:
    target = write_directories(tmp_path, RAIL)[0] / "cam1/shot1.png"
    assert "replace the input" in plenorig("export", tmp_path, "--out", target, "--overwrite", fails=True)
    assert "replace the input" in plenorig(
        "calibrate", tmp_path, "--from-scene", "--out", target, "--overwrite", fails=True
    )
    np.testing.assert_array_equal(read_image(target), RAIL[1][1])


def test_a_result_inside_the_footage_is_not_a_camera(plenorig: Command, tmp_path: Path) -> None:
    plenorig("export", write_directories(tmp_path, RAIL)[0], "--out", tmp_path / "views")
    assert len(read_field(tmp_path)) == 3


def test_rectified_output_of_the_first_release_opens(
    plenorig: Command, take: Path, expected: LightField, tmp_path: Path
) -> None:
    plenorig("rectify", take, "--frame", 1, "--out", tmp_path / "out")
    path = tmp_path / "out/rectified.json"
    document = json.loads(path.read_text())
    del document["has_metric_scale"], document["transfer"]
    path.write_text(json.dumps(document))
    assert_same_field(read_field(path), expected)
    shutil.rmtree(tmp_path / "out/cam1")
    assert len(read_field(path)) == 3
    path.write_text(json.dumps(document | {"focal_px": None}))
    assert "rectified.json is damaged" in plenorig("info", path, fails=True)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--cameras cam9", "the cameras are cam0, cam1, cam2"),
        ("--cameras cam1", "only one view"),
        ("--offset cam1", "CAMERA=FRAMES"),
        ("--offset cam1=50", "no frame number in common"),
        ("--crop 1,2,3", "X,Y,WIDTH,HEIGHT"),
        ("--crop 60,0,20,20", "beyond the 64×48 views"),
        ("--scale nan", "--scale must be"),
        ("--raw Foveon", "such as BayerRG8"),
        ("--raw BayerRG8", "already developed"),
        ("--white-balance 2,2", "pass --raw too"),
        ("--frame 9", "no frame 9"),
        ("--rig a.json --from-scene", "pass one of them"),
    ],
)
def test_bad_flags_name_the_cause(
    plenorig: Command, flags: str, expected_message: str, tmp_path: Path
) -> None:
    path = write_directories(tmp_path / "in", RAIL)[0]
    assert expected_message in plenorig(
        "reconstruct", path, *flags.split(), *WARP, "--out", tmp_path / "out", fails=True
    )
    assert not (tmp_path / "out").exists()
