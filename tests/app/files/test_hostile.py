"""Degenerate views, absurd flags, a full disk and an interruption: a sensible result or one line."""

import errno
import os
import resource
import signal
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from app.cli import run
from app.workflows.export import EXPORTS, ExportSettings, export
from common.images import read_image
from recon import LightField, load, save
from recon.files import pixels
from tests.recon.files.scene import known_scene, scene

SMALL = "--seconds", 0.1, "--slices", 2, "--tiles", "2x2"
WARP = "--method", "warp"


@pytest.fixture
def dense(tmp_path):
    save(known_scene(), tmp_path / "dense")
    return tmp_path / "dense"


@pytest.mark.parametrize("level", [0, 255])
def test_blank_views_give_blank_pictures(plenorig, tmp_path, level):
    corners = scene().subset([0, 2, 6, 8])
    save(replace(corners, views=np.full_like(corners.views, level)), tmp_path / "in")
    plenorig("reconstruct", tmp_path / "in", "--out", tmp_path / "dense", *WARP)
    assert (load(tmp_path / "dense").views == level).all()
    for kind in EXPORTS:
        if kind == "h5" and not find_spec("h5py"):
            continue
        flags = "--as", kind, "--out", tmp_path / kind, "--optics", "80,30,1000"
        plenorig("export", tmp_path / "dense", *flags, *SMALL)
    for picture in ("refocus.png", "all-in-focus.png", "focal-stack/focus_001.png"):
        assert (read_image(tmp_path / picture) == level).all()


@pytest.mark.parametrize("kind", ["parallax", "ply"])
def test_views_of_one_pixel_are_too_small_to_picture(plenorig, tmp_path, kind):
    field = LightField(np.zeros((2, 1, 1, 3), np.uint8), [(0, 0), (1, 0)], handedness=(1, 1))
    save(replace(field, disparity_range=(0, 1)), tmp_path / "in")
    assert "too small" in plenorig(
        "export", tmp_path / "in", "--as", kind, "--out", tmp_path / "a", fails=True
    )


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--focus=nan", "finite"),
        ("--tilt=1e30,0", "finite"),
        ("--aperture=nan", "radius"),
        ("--shape=star", "star"),
        ("--position=1e30,0", "viewpoint"),
        ("--optics=1e300,1,1", "impossible"),
        ("--disparity-range=0:1e300", "within a million"),
    ],
)
def test_absurd_export_flags_are_named(plenorig, dense, tmp_path, flag, cause):
    assert cause in plenorig("export", dense, "--out", tmp_path / "a.png", flag, fails=True)
    assert list(tmp_path.iterdir()) == [dense]


def test_layout_refuses_a_vast_grid(plenorig, tmp_path):
    assert "the limit" in plenorig("layout", "--grid", "999x999", "--out", tmp_path / "a.png", fails=True)


@pytest.mark.parametrize("command", [("export",), ("layout", "--grid", "3x3")])
def test_an_input_view_is_never_replaced(plenorig, dense, command):
    out = dense / "view_00_00.png"
    assert "replace the input" in plenorig(*command, dense, "--out", out, "--overwrite", fails=True)
    np.testing.assert_array_equal(read_image(out), known_scene().views[0])


def test_a_frame_of_a_take_is_never_replaced(plenorig, take):
    out = take / "cam1/000005.tif"
    before = out.read_bytes()
    assert "replace the input" in plenorig("export", take, "--out", out, "--overwrite", fails=True)
    assert out.read_bytes() == before


def test_an_export_beside_the_views_can_be_replaced(plenorig, dense):
    for focus in (-1, 2):
        assert "Wrote" in plenorig("export", dense, "--out", dense / "a.png", "--focus", focus, "--overwrite")


@pytest.mark.parametrize("kind", EXPORTS)
def test_a_disk_that_fills_leaves_the_earlier_export(tmp_path, kind):
    field, settings = known_scene(), ExportSettings(seconds=0.1, slices=2, tiles=(2, 2))
    export(field, kind, tmp_path / "out", settings)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            export(field, kind, tmp_path / "out", settings, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.errno == errno.EFBIG
    assert "\n" not in str(failure.value)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_the_earlier_result(dense, tmp_path, monkeypatch, ending):
    def write_then_interrupt(path, image):
        path.write_bytes(b"half")
        if path.name == "view_01_01.png":
            os.kill(os.getpid(), ending)

    save(scene((1, 2)), tmp_path / "out")
    monkeypatch.setattr(pixels, "write_image", write_then_interrupt)
    monkeypatch.setattr(
        "sys.argv", ["plenorig", "export", str(dense), "--out", f"{tmp_path}/out", "--overwrite"]
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(SystemExit, match="130"):
            run()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dense", "out"]
    assert len(load(tmp_path / "out")) == 2
