"""Folders that a text file describes: CSV, Stanford's XML and HCI's parameters."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest

from common.errors import PlenorigError
from recon import load
from recon.files.maps import write_map
from tests.recon.files.scene import assert_same_views, known_scene, scene, write_views

NAMES = ["left, top.png", "Mitte é.png", "=1+1.png"]
SPARSE = scene((5, 5)).subset([1, 12, 24])


@pytest.fixture
def folder(tmp_path):
    return write_views(tmp_path, SPARSE, lambda index, **_: NAMES[index])


@pytest.mark.parametrize(
    "text",
    [
        'file,row,column\n"left, top.png",0,1\nMitte é.png,2,2\n=1+1.png,4,4\n',
        "\ufeffMy rig;;\r\n\r\nCol;File name;Row\r\n1,0;left, top.png;0\r\n;;\r\n"
        "2; MITTE E\u0301.PNG ;2\r\n4;=1+1.png;4",
        "image\tx\ty\tnote\nleft, top.png\t1\t0\tok\n# moved\nMitte é.png\t2\t2\n.\\=1+1.png\t4\t4\n",
    ],
    ids=["plain", "spreadsheet", "tabs"],
)
def test_a_list_places_views(folder, text):
    (folder / "list.csv").write_bytes(text.encode())
    assert_same_views(load(folder / "list.csv"), SPARSE)
    assert_same_views(load(folder, (5, 5)), SPARSE)


def test_lengths_are_scaled_to_the_grid(tmp_path):
    field = scene()
    write_views(tmp_path, field, "{index}.png")
    lines = [f"{n}.png,{x * 2.5 - 2.5},{y * 2.5}" for n, (x, y) in enumerate(field.positions)]
    (tmp_path / "places.csv").write_text("\n".join(["file,x (mm),y (mm)", *lines]))
    assert_same_views(load(tmp_path), field)
    assert_same_views(load(tmp_path, (7, 7)), replace(field, positions=field.positions * 3, grid=(7, 7)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("=1+1.png,0,0\nMitte é.png,0,1", "needs a heading line"),
        ("file,row,column\n=1+1.png,0,0\nMitte é.png,one,1", "line 3: the row is 'one'"),
        ("file,row,column\n=1+1.png,0,0\nMitte é.png,0,0", "the same position"),
        ("file,row,column\n=1+1.png,0,0\n=1+1.png,0,1", "twice"),
        ("file,row,column\n=1+1.png,0,0\ngone.png,0,1", "gone.png is missing"),
        ("file,x,height\n=1+1.png,0,0\nMitte é.png,1,1", "a heading"),
        ("file,x,y\n=1+1.png,0,5\nMitte é.png,1,5,2,5", "more cells than"),
        ('file,x_mm,y_mm\n=1+1.png,0,5\nMitte é.png,"1,200",5', "line 3: the comma in '1,200' may mark"),
        ("file,row,column\n=1+1.png,0,0\nnull\0.png,0,1", "is missing"),
    ],
)
def test_a_bad_list_names_the_cause(folder, text, cause):
    (folder / "list.csv").write_text(text, encoding="utf-8")
    with pytest.raises(PlenorigError, match=cause):
        load(folder / "list.csv")


def test_stanford_viewer_archive(tmp_path):
    field = scene()
    write_views(tmp_path / "v", field, lambda index, **_: f"{'ihgfedcba'[index]}.png")
    entries = [
        f'<subaperture src="{"ihgfedcba"[n]}.png" u="{x / 2 - 0.5}" v="{y / 2}"/>'
        for n, (x, y) in enumerate(field.positions)
    ]
    with zipfile.ZipFile(tmp_path / "viewer.zip", "w") as archive:
        archive.writestr("data.xml", f"<lightfield>{''.join(entries)}</lightfield>")
        for path in (tmp_path / "v").iterdir():
            archive.write(path, path.name)
    assert_same_views(load(tmp_path / "viewer.zip"), field)


PARAMETERS = """[intrinsics]
focal_length_mm = 50.0
image_resolution_x_px = 64
image_resolution_y_px = 48
sensor_size_mm = 40.0

[extrinsics]
num_cams_x = 5
num_cams_y = 3
baseline_mm = 30.0
focus_distance_m = 1.2

[meta]
scene = 100% wool
disp_min = -1.0
disp_max = 2.0
"""


def test_hci_parameters_give_layout_optics_and_truth(tmp_path):
    truth = known_scene((3, 5))
    write_views(tmp_path, truth, "input_Cam{index:03}.png")
    write_views(tmp_path, truth, "objectids_Cam{index:03}.png")
    write_map(tmp_path / "gt_disp_lowres.pfm", truth.maps.disparity)
    (tmp_path / "parameters.cfg").write_text(PARAMETERS)
    field = load(tmp_path)
    assert_same_views(field, truth)
    assert field.optics == replace(truth.optics, principal_px=(31.5, 23.5))
    assert (field.handedness, field.disparity_range) == ((1, 1), (-1, 2))
    np.testing.assert_array_equal(field.maps.disparity, truth.maps.disparity)

    (tmp_path / "parameters.cfg").write_text(PARAMETERS.replace("= 64", "= 512"))
    assert load(tmp_path).optics is None
    (tmp_path / "parameters.cfg").write_text(PARAMETERS[:150])
    with pytest.raises(PlenorigError, match=r"parameters\.cfg is not a complete"):
        load(tmp_path)


def test_the_published_parameters(shared, tmp_path):
    (tmp_path / "parameters.cfg").write_bytes((shared / "samples/hci/parameters.cfg").read_bytes())
    corners = replace(scene((2, 2)), views=np.zeros((4, 512, 512, 1), np.uint8))
    write_views(tmp_path, corners, lambda row, column, **_: f"input_Cam{72 * row + 8 * column:03}.png")
    field = load(tmp_path)
    assert field.positions.tolist() == [[0, 0], [8, 0], [0, 8], [8, 8]]
    assert field.optics.disparity(np.inf) == pytest.approx(-6.095238095238096)  # the file's own `offset`
