import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from common.images import read_image, write_image
from recon import load, refocus, save
from recon.metrics import compute_psnr
from tests.recon.files.scene import FAR, INTERIOR, NEAR, known_scene, mirrored, scene, write_views

TRUTH = scene((3, 3))
CORNERS = [0, 2, 6, 8]
WARP = ("--method", "warp")


@pytest.fixture
def corners(tmp_path):
    return write_views(tmp_path / "in", TRUTH.subset(CORNERS), "view_{row:02}_{column:02}.png")


def test_every_cell_is_written_and_captured_views_are_unchanged(plenorig, corners, tmp_path):
    assert "Wrote 9 views" in plenorig(
        "reconstruct", corners, "--grid", "3x3", "--out", tmp_path / "out", *WARP
    )
    dense = load(tmp_path / "out")
    assert (dense.is_dense, dense.method, dense.synthesised) == (True, "warp", {1, 3, 4, 5, 7})
    np.testing.assert_array_equal(dense.views[CORNERS], TRUTH.views[CORNERS])
    # A plain blend of the corners scores 24 dB.
    assert compute_psnr(read_image(tmp_path / "out/view_01_01.png"), TRUTH.views[4]) > 30


def test_every_handedness_gives_the_same_views_in_the_order_given(plenorig, tmp_path):
    results = []
    for handedness in [(1, 1), (-1, 1), (1, -1), (-1, -1)]:
        folder = write_views(tmp_path / str(handedness), mirrored(TRUTH, handedness), "{index}.png")
        plenorig("reconstruct", folder, "--upsample", 2, "--out", folder / "out", *WARP)
        dense = load(folder / "out")
        assert (dense.grid, dense.handedness) == ((5, 5), handedness)
        assert np.median(dense.maps.disparity[INTERIOR]) == pytest.approx(NEAR / 2, abs=0.1)
        results.append(mirrored(dense, handedness).views)
    for views in results[1:]:
        # Ties between equally near cameras may break differently, which moves a few edge pixels.
        assert compute_psnr(np.vstack(views), np.vstack(results[0])) > 40


def test_overrides_are_recorded(plenorig, corners, tmp_path):
    flags = (
        "--handedness",
        "left,up",
        "--disparity-range",
        "-3:2",
        "--optics",
        "80,30,inf",
        "--transfer",
        "linear",
    )
    plenorig("reconstruct", corners, "--out", tmp_path / "out", *WARP, *flags)
    dense = load(tmp_path / "out")
    assert (dense.handedness, dense.disparity_range, dense.transfer) == ((-1, -1), (-3, 2), "linear")
    assert dense.optics.depth_mm(2) == pytest.approx(1200)


def test_a_take_goes_through_its_own_rig(plenorig, take, tmp_path):
    plenorig("reconstruct", take, "--frame", 3, "--upsample", 2, "--out", tmp_path / "out", *WARP)
    dense = load(tmp_path / "out")
    assert (dense.grid, dense.handedness) == ((3, 3), (1, 1))
    assert dense.optics.mm_per_step == pytest.approx(30, abs=1)  # cameras are up to 1 mm off their places


FAULTS = {
    "does not exist": lambda folder: folder.rename(folder.with_name("elsewhere")),
    "view_02_02.png is not a readable image": lambda folder: (folder / "view_02_02.png").write_bytes(
        (folder / "view_02_02.png").read_bytes()[:900]
    ),
    "differ in size": lambda folder: write_image(folder / "view_02_02.png", TRUTH.views[0, :40]),
    "only one view": lambda folder: [path.unlink() for path in sorted(folder.iterdir())[1:]],
    "view_03_00.png is at row 3, column 0, outside the 3x3 grid": lambda folder: write_image(
        folder / "view_03_00.png", TRUTH.views[0]
    ),
    "holds no pictures": lambda folder: [path.unlink() for path in folder.iterdir()],
}


@pytest.mark.parametrize("cause", FAULTS)
def test_bad_input_gives_one_line_and_no_output(plenorig, corners, tmp_path, cause):
    FAULTS[cause](corners)
    before = sorted(tmp_path.rglob("*"))
    assert cause in plenorig(
        "reconstruct", corners, "--grid", "3x3", "--out", tmp_path / "new/out", fails=True
    )
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--grid 0x3", "ROWSxCOLS"),
        ("--grid 100000x100000", "the limit is"),
        ("--upsample 500", "the limit is"),
        ("--grid 3x3 --upsample 2", "pass one of them"),
        ("--method magic", "unknown method"),
        ("--device tpu", "unknown device"),
        ("--set sparsity", "NAME=VALUE"),
        ("--method warp --set sparsity=2", "no setting"),
        ("--weights nowhere.safetensors", "does not exist"),
        ("--disparity-range 2:1", "ascending"),
        ("--handedness left", "right,down"),
        ("--frame 4", "no frame 4"),
        ("--frames 0:4", "holds no sequence"),
        ("--frames 4", "A:B"),
        ("--cluster scheduler.json", "--frames"),
        ("--rig rig.json", "cannot read rig.json"),
    ],
)
def test_bad_flags_give_one_line_and_no_output(plenorig, corners, tmp_path, flags, cause):
    assert cause in plenorig("reconstruct", corners, "--out", tmp_path / "out", *flags.split(), fails=True)
    assert list(tmp_path.iterdir()) == [corners]


def test_results_and_inputs_are_not_overwritten(plenorig, corners, tmp_path):
    save(scene((1, 2)), tmp_path / "out")
    command = "reconstruct", corners, *WARP, "--out"
    assert "--overwrite" in plenorig(*command, tmp_path / "out", fails=True)
    assert len(load(tmp_path / "out")) == 2
    plenorig(*command, tmp_path / "out", "--overwrite")
    assert len(load(tmp_path / "out")) == 9
    assert "replace the input" in plenorig(*command, corners, "--overwrite", fails=True)
    photos = write_views(tmp_path / "photos", TRUTH, "{index}.png")
    assert "left alone" in plenorig(*command, photos, "--overwrite", fails=True)


def test_an_export_never_deletes_the_views_that_a_list_names(plenorig, tmp_path):
    save(TRUTH, tmp_path / "views")
    (tmp_path / "list.csv").write_text("file,row,column\nviews/view_00_00.png,0,0\nviews/view_00_01.png,0,1")
    error = plenorig("export", tmp_path / "list.csv", "--out", tmp_path / "views", "--overwrite", fails=True)
    assert "replace the input" in error
    assert len(load(tmp_path / "views")) == 9


def test_export_works_out_what_a_sparse_field_lacks(plenorig, corners, tmp_path):
    printed = plenorig("export", corners, "--out", tmp_path / "sharp.png", "--focus", NEAR, *WARP)
    assert "reconstructed the 3x3 grid" in printed
    assert compute_psnr(read_image(tmp_path / "sharp.png")[INTERIOR], TRUTH.views[4][INTERIOR]) > 40
    plenorig("export", corners, "--out", tmp_path / "cloud.ply")
    assert (tmp_path / "cloud.ply").read_bytes().startswith(b"ply\n")
    assert "nerfstudio" in plenorig("export", "--list")


@pytest.mark.parametrize(
    ("flags", "lens"),
    [
        ("", {}),
        ("--no-linear-light", {"linear": False}),
        ("--tilt 2,-0.5", {"tilt": (2, -0.5)}),
        ("--median --aperture 1 --shape diamond", {"median": True, "aperture": 1, "shape": "diamond"}),
    ],
)
def test_export_has_every_lens(plenorig, tmp_path, flags, lens):
    save(field := known_scene(), tmp_path / "dense")
    plenorig("export", tmp_path / "dense", "--out", tmp_path / "out.png", "--focus", FAR, *flags.split())
    np.testing.assert_array_equal(read_image(tmp_path / "out.png"), refocus(field, FAR, **lens))


@pytest.mark.parametrize("kind", ["refocus", "all-in-focus", "focal-stack", "focus-pull"])
def test_export_refocuses_on_the_chosen_device(plenorig, tmp_path, kind):
    save(known_scene(), tmp_path / "dense")
    flags = "--as", kind, "--out", tmp_path / "out", "--device", "cuda:99"
    assert "no cuda:99 device" in plenorig("export", tmp_path / "dense", *flags, fails=True)


def test_refusals_and_info_do_not_import_torch(corners, take, tmp_path):
    save(replace(known_scene(), disparity_range=(FAR, NEAR)), tmp_path / "dense")
    commands = [
        ["info", str(tmp_path / "dense")],
        ["info", str(take)],
        ["reconstruct", str(corners), "--grid", "2x2", "--out", str(tmp_path / "out")],
        ["reconstruct", str(corners), "--out", str(tmp_path / "dense")],
        ["export", str(tmp_path / "dense"), "--out", str(tmp_path / "page.html")],
    ]
    script = (
        "import contextlib, sys; from app.cli import run\n"
        f"for sys.argv[1:] in {commands}:\n"
        "    with contextlib.suppress(SystemExit): run()\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, env={"PATH": ""})
    assert (tmp_path / "page.html").exists()
