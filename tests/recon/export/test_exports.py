"""Each export is checked with another tool's reader, or with ours where the format goes both ways."""

import configparser
import csv
import json
import os
import re
import shutil
import subprocess
from base64 import b64decode
from dataclasses import replace
from html import unescape

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence
from scipy.io import loadmat

from app.workflows.export import EXPORTS, ExportSettings, export, resolve_export_kind
from common.errors import CancelledError, PlenorigError
from common.images import read_image
from recon import load, refocus
from recon.files import Hints
from tests.recon.files.scene import (
    FAR,
    INTERIOR,
    NEAR,
    OPTICS,
    SQUARE,
    assert_same_field,
    assert_same_views,
    known_scene,
    mirrored,
)

FIELD = known_scene((3, 5))
CENTRE = FIELD.views[7]
BRIEF = ExportSettings(seconds=0.4, fps=20, tiles=(1, 5), slices=4)


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.mark.parametrize("name", ["views", "mat", "h5"])
@pytest.mark.parametrize(
    "field",
    [FIELD, replace(known_scene(bits=16, grey=True), handedness=(-1, 1)), FIELD.subset([0, 6, 13])],
    ids=["dense", "deep grey", "sparse"],
)
def test_our_containers_keep_everything(tmp_path, name, field):
    assert_same_field(load(export(field, name, tmp_path / "out").path), field)


@pytest.mark.parametrize("name", ["csv", "hci", "npy", "mosaic", "lenslet"])
@pytest.mark.parametrize("field", [FIELD, known_scene((3, 5), bits=16, grey=True)], ids=["rgb", "deep grey"])
def test_other_formats_keep_every_view(tmp_path, name, field):
    path = export(field, name, tmp_path / "out").path
    assert_same_views(load(path, hints=Hints(views=(3, 5) if path.suffix == ".png" else None)), field)


def test_hci_keeps_optics_and_disparity_and_never_passes_off_assumed_optics(tmp_path):
    export(FIELD, "hci", tmp_path / "a", ExportSettings(title="100% wool\n[extrinsics]"))
    found = load(tmp_path / "a")
    assert (found.optics, found.disparity_range) == (OPTICS, FIELD.disparity_range)
    np.testing.assert_array_equal(found.maps.disparity, FIELD.maps.disparity)
    parser = configparser.ConfigParser()
    parser.read(tmp_path / "a/parameters.cfg", encoding="utf-8")
    assert parser["meta"]["scene"] == "100% wool [extrinsics]"
    assert "assumed" in export(replace(FIELD, optics=None), "hci", tmp_path / "b").notes[0]
    assert load(tmp_path / "b").optics is None


def test_scipy_and_h5py_read_the_arrays(tmp_path):
    block = FIELD.views.reshape(3, 5, 48, 64, 3)
    stored = loadmat(export(FIELD, "mat", tmp_path / "a").path)
    np.testing.assert_allclose(stored["LF"], block / 255, atol=1e-7)  # float32
    h5py = pytest.importorskip("h5py")
    with h5py.File(export(FIELD, "h5", tmp_path / "a").path) as file:
        np.testing.assert_array_equal(file["LF"], block)


def test_a_newer_container_is_refused(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(export(FIELD, "h5", tmp_path / "a").path, "r+") as file:
        file.attrs["plenorig"] = file.attrs["plenorig"].decode().replace('"version": 1', '"version": 2')
    with pytest.raises(PlenorigError, match=r"a\.h5 has field format 2"):
        load(tmp_path / "a.h5")


def test_a_quilt_holds_the_middle_row(tmp_path):
    rail = known_scene((1, 15))
    path = export(rail, "quilt", tmp_path / "toy.png", ExportSettings(tiles=(3, 5), disparity=0)).path
    assert path.name == "toy_qs5x3a1.333.png"
    np.testing.assert_array_equal(read_image(path)[-48:, :64], rail.views[0])
    assert_same_views(load(path), rail)


def test_a_display_preset_puts_the_subject_on_the_glass(tmp_path):
    path = export(FIELD, "quilt", tmp_path / "toy.jpg").path
    assert path.name == "toy_qs8x6a0.75.jpg"
    assert read_image(path).shape == (3360, 3360, 3)
    views = load(path).views.astype(int)
    middle = np.s_[230:330, 160:260]
    # The square fills the middle of the first and last views alike, but for JPEG's error.
    assert np.abs(views[0][middle] - views[-1][middle]).mean() < 1.5


@pytest.mark.parametrize(
    "name", ["hci", "quilt", "refocus", "epi", "parallax", "ply", "depth", "focal-stack"]
)
@pytest.mark.parametrize("handedness", [(-1, 1), (1, -1), (-1, -1)])
def test_every_handedness_gives_the_same_export(tmp_path, name, handedness):
    def content(field, out):
        path = export(field, name, tmp_path / out / ("x.gif" if name == "parallax" else "x"), BRIEF).path
        return [file.read_bytes() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]

    assert content(mirrored(FIELD, handedness), "mirrored") == content(FIELD, "plain")


def test_pictures_focus_on_the_subject_by_default(tmp_path):
    for name in ("refocus", "all-in-focus"):
        picture = read_image(export(FIELD, name, tmp_path / name).path)
        np.testing.assert_array_equal(picture[INTERIOR], CENTRE[INTERIOR])


def test_a_focal_stack_lists_its_planes(tmp_path):
    export(FIELD, "focal-stack", tmp_path / "s", BRIEF)
    rows = list(csv.DictReader((tmp_path / "s/focus.csv").read_text().splitlines()))
    assert [float(row["disparity_px"]) for row in rows] == [-1, 0, 1, 2]
    assert float(rows[1]["depth_mm"]) == OPTICS.convergence_mm
    np.testing.assert_array_equal(read_image(tmp_path / "s" / rows[0]["file"]), refocus(FIELD, FAR))


def test_epis_run_through_the_chosen_pixel(tmp_path):
    export(FIELD, "epi", tmp_path / "e", ExportSettings(pixel=(9, 20)))
    np.testing.assert_array_equal(read_image(tmp_path / "e/epi_horizontal.png"), FIELD.views[5:10, 20])
    np.testing.assert_array_equal(
        read_image(tmp_path / "e/epi_vertical.png"), FIELD.views[2::5, :, 9].swapaxes(0, 1)
    )


def test_disparity_and_depth(tmp_path):
    def stored(name, suffix):
        return cv2.imread(str(export(FIELD, name, tmp_path / f"{name}{suffix}").path), cv2.IMREAD_UNCHANGED)

    depth_mm = np.where(FIELD.maps.disparity == NEAR, 600, 2400)
    np.testing.assert_array_equal(stored("disparity", ".pfm"), FIELD.maps.disparity)
    np.testing.assert_allclose(stored("depth", ".pfm"), depth_mm, rtol=1e-6)  # float32
    np.testing.assert_array_equal(stored("depth", ".png"), depth_mm)
    levels = stored("disparity", ".png")
    with Image.open(tmp_path / "disparity.png") as picture:
        far, near = (float(picture.text[f"disparity_{end}"]) for end in ("min", "max"))
    np.testing.assert_array_equal(far + levels / 65535 * (near - far), FIELD.maps.disparity)
    with pytest.raises(PlenorigError, match="--optics"):
        export(replace(FIELD, optics=None), "depth", tmp_path / "none")


def assert_points_land_on_their_colour(points, colours, project, picture):
    """Points on the square are hidden in no view, and whole-pixel disparities put them on pixel centres."""
    near = points[:, 2] < 1.5 * points[:, 2].min()
    assert near.sum() > 0.7 * CENTRE[SQUARE][..., 0].size
    pixels = project(points[near]) - 0.5
    np.testing.assert_allclose(pixels, pixels.round(), atol=1e-3)  # points are float32
    x, y = pixels.round().astype(int).T
    np.testing.assert_array_equal(picture[y, x], colours[near])


@pytest.mark.parametrize("field", [FIELD, mirrored(FIELD, (-1, 1)), replace(FIELD, optics=None)])
def test_pycolmap_projects_the_points_onto_the_views(tmp_path, field):
    pycolmap = pytest.importorskip("pycolmap")
    export(field, "colmap", tmp_path / "c")
    model = pycolmap.Reconstruction(tmp_path / "c/sparse/0")
    points, colours = (
        np.array([getattr(p, name) for p in model.points3D.values()]) for name in ("xyz", "color")
    )
    assert model.num_reg_images() == 15
    for image in model.images.values():
        assert_points_land_on_their_colour(
            points,
            colours,
            lambda xyz, image=image: np.array([image.project_point(point) for point in xyz]),
            read_image(tmp_path / "c/images" / image.name),
        )


def test_nerfstudio_poses_project_the_point_cloud_onto_the_views(tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    export(FIELD, "nerfstudio", tmp_path / "n")
    scene = json.loads((tmp_path / "n/transforms.json").read_text())
    assert (tmp_path / "n" / scene["ply_file_path"]).read_bytes() == export(
        FIELD, "ply", tmp_path / "p"
    ).path.read_bytes()
    cloud = pycolmap.Reconstruction()
    cloud.import_PLY(str(tmp_path / "p.ply"))
    points, colours = (
        np.array([getattr(p, name) for p in cloud.points3D.values()]) for name in ("xyz", "color")
    )
    assert set(points[:, 2].round(5)) == {0.6, 2.4}
    for frame in scene["frames"]:

        def project(xyz, frame=frame):
            x, y, z, _ = (
                np.linalg.inv(frame["transform_matrix"]) @ np.column_stack([xyz, np.ones(len(xyz))]).T
            )
            return np.column_stack(
                [frame["cx"] + scene["fl_x"] * x / -z, frame["cy"] - scene["fl_y"] * y / -z]
            )

        assert_points_land_on_their_colour(
            points, colours, project, read_image(tmp_path / "n" / frame["file_path"])
        )


@pytest.mark.parametrize("name", ["parallax", "focus-pull"])
def test_ffprobe_reads_the_clips(tmp_path, name):
    odd = replace(
        FIELD,
        views=FIELD.views[:, :47, :63],
        maps=replace(FIELD.maps, disparity=FIELD.maps.disparity[:47, :63]),
    )
    for suffix, codec in ((".mp4", "h264"), (".gif", "gif")):
        path = export(odd, name, tmp_path / f"clip{suffix}", BRIEF).path
        probe = [program("ffprobe"), "-v", "error", "-count_frames", "-show_streams", "-of", "json", path]
        (stream,) = json.loads(subprocess.check_output(probe))["streams"]
        assert (stream["codec_name"], stream["nb_read_frames"], stream["r_frame_rate"]) == (
            codec,
            "8",
            "20/1",
        )


def test_ffmpeg_shows_a_focus_pull_in_true_colour(tmp_path):
    flat = replace(FIELD, views=np.broadcast_to(np.uint8([200, 60, 30]), FIELD.views.shape).copy())
    path = export(flat, "focus-pull", tmp_path / "clip", BRIEF).path
    pixels = subprocess.check_output(
        [program("ffmpeg"), "-v", "error", "-i", path, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    )
    # Studio-range YUV rounds by up to 2 levels. The wrong colour matrix would cost over 10.
    assert np.abs(np.frombuffer(pixels, np.uint8).reshape(-1, 3) - np.array([200, 60, 30])).max() <= 3


def test_the_subject_stands_still_in_a_parallax_clip(tmp_path):
    with Image.open(export(FIELD, "parallax", tmp_path / "clip.gif", BRIEF).path) as clip:
        frames = np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(clip)], float)
    change = frames.std(axis=0).mean(axis=2)
    # Only the palette's dither moves on the square, while the backdrop travels 12 pixels.
    assert change[18:26, 24:32].mean() < 10 < 25 < change[:6].mean()


PROBE = """<script>
const shots = [];
canvas.addEventListener("rendered", () => {
  shots.push(canvas.toDataURL());
  const box = canvas.getBoundingClientRect();
  const corner = { clientX: box.left + 5, clientY: box.top + 5 };
  if (shots.length == 1) canvas.dispatchEvent(new MouseEvent("click", corner));
  else document.body.dataset.shots = shots.join(" ");
});
</script></body>"""


@pytest.mark.parametrize("linear", [True, False])
def test_the_page_refocuses_in_chromium_and_keeps_its_title_as_text(tmp_path, linear):
    title = """</title></script><img src=x onerror="document.body.remove()"> & {{ 7 * 7 }} 光"""
    page = export(FIELD, "html", tmp_path / "page", ExportSettings(title=title, linear=linear)).path
    text = page.read_text(encoding="utf-8")
    assert not re.search("https?:|<img", text)
    page.write_text(text.replace("</body>", PROBE), encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update dump-dom virtual-time-budget=20000"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        program("chromium"),
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, encoding="utf-8", check=True).stdout
    assert unescape(re.search("<h1>(.*)</h1>", dom)[1]) == title
    shots = re.search('data-shots="(.*?)"', dom)[1].split()
    for shot, disparity in zip(shots, (NEAR, FAR), strict=True):
        picture = cv2.imdecode(
            np.frombuffer(b64decode(shot.partition(",")[2]), np.uint8), cv2.IMREAD_COLOR_RGB
        )
        # JPEG's halved chroma costs about 3 levels on this colour noise. The other plane differs by over 15.
        own, other = (
            picture - refocus(FIELD, disparity, linear=on).astype(int) for on in (linear, not linear)
        )
        assert np.abs(own).mean() < 5
        assert abs(own.mean()) < abs(other.mean())  # Blur in linear light is brighter.


@pytest.mark.parametrize("name", EXPORTS)
def test_nothing_is_replaced_unless_asked(tmp_path, name):
    path = export(FIELD, name, tmp_path / "out", BRIEF).path
    with pytest.raises(PlenorigError, match="already exists"):
        export(FIELD, name, tmp_path / "out", BRIEF)
    export(FIELD, name, tmp_path / "out", BRIEF, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("out", ["parallax.mp4", "parallax.gif", "html.html", "colmap", "focal-stack"])
def test_cancelling_leaves_nothing(tmp_path, out):
    def cancel(step, fraction):
        if fraction > 0.6:
            raise CancelledError

    with pytest.raises(CancelledError):
        export(FIELD, out.partition(".")[0], tmp_path / out, BRIEF, progress=cancel)
    assert not list(tmp_path.iterdir())


def test_the_suffix_chooses_the_kind(tmp_path):
    chosen = [resolve_export_kind(None, tmp_path / out) for out in ("a.PNG", "a.mp4", "a.pfm", "a.html", "a")]
    assert chosen == ["refocus", "parallax", "disparity", "html", "views"]
    with pytest.raises(PlenorigError, match=r"as \.ply, not \.obj"):
        resolve_export_kind("ply", tmp_path / "a.obj")
