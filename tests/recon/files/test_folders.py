import struct
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from common.errors import PlenorigError
from common.images import write_image
from recon import LightField, grid_positions, load, save
from recon.files import Hints, read
from recon.files.grids import find_lattice, upsample_grid
from tests.recon.files.scene import assert_same_field, assert_same_views, known_scene, scene, write_views

SCHEMES = {
    "from 0, padded": "input_Cam{index:03}.png",
    "from 1": lambda index, **_: f"dragon-{index + 1:02}.png",
    "unpadded": lambda index, **_: f"frame{index + 1}.png",
    "from 25, every 5th": lambda index, **_: f"mansion_image_{25 + 5 * index:04}.bmp",
    "mixed case": lambda index, **_: f"Frame_{index:03}.PNG" if index % 2 else f"FRAME_{index:03}.png",
    "ours": "view_{row:02}_{column:02}.png",
    "view from 1": lambda row, column, **_: f"view_{row + 1:02}_{column + 1:02}.png",
    "after a scene number": lambda row, column, **_: f"2067_{row + 1:02}_{column + 1:02}.png",
    "from 3, past 9": lambda row, column, **_: f"{row + 3}_{column + 8}.tif",
    "spelt out": lambda row, column, **_: f"scene1.row{row + 1}.col{column + 1}.ppm",
    "signed": lambda row, column, **_: f"cam_{row - 1}_{column - 2}.png",
    "column first": "vue_é_col{column}_row{row}.png",
    "frame, then camera": "Painter_pr_00059_{index:02}.png",
    "constant place": "Original Camera_{row:02}_{column:02}_400.000000_400.000000_30_36.png",
    "with place": lambda row, column, **_: (
        f"out_{row:02}_{column:02}_{-700 - 9.0 * row}_{9.0 * column - 9}_.png"
    ),
}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("grid", [(3, 4), (1, 12)])
def test_each_naming_scheme_opens_without_flags(tmp_path, scheme, grid):
    field = scene(grid)
    folder = write_views(tmp_path / "сцена", field, SCHEMES[scheme])
    for stray in ("Thumbs.db", ".DS_Store", "._frame1.png", "notes.csv"):
        (folder / stray).write_bytes(b"\xff\0junk")
    write_image(folder / "preview.jpg", field.views[0, :9])
    assert_same_views(load(folder), field)


@pytest.mark.parametrize("options", [{"bits": 16}, {"grey": True}, {"bits": 16, "grey": True}])
def test_depth_and_grey_are_kept(tmp_path, options):
    field = scene(**options)
    assert_same_views(load(write_views(tmp_path, field, "{index}.png")), field)


def test_alpha_is_dropped(tmp_path):
    field = scene((1, 2))
    for index, view in enumerate(field.views):
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.dstack([view[..., ::-1], view[..., 0]]))
    assert_same_views(load(tmp_path), field)


ORDERS = {
    "column by column": np.arange(25).reshape(5, 5).T.ravel(),
    "back and forth": np.concatenate(
        [row[:: (-1) ** n] for n, row in enumerate(np.arange(25).reshape(5, 5))]
    ),
    "two swapped": np.array([*range(6), 18, *range(7, 18), 6, *range(19, 25)]),
    "one moved": np.array([*range(1, 25), 0]),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", ["{index}.png", "sai_{row}_{column}.png"])
def test_the_pictures_correct_the_order(tmp_path, order, name):
    field = scene((5, 5))
    write_views(tmp_path, replace(field, views=field.views[ORDERS[order]]), name)
    reading = read(tmp_path, hints=Hints(views=(5, 5)))
    assert_same_views(reading.field, field)
    assert reading.notes


def test_a_vertical_rail_is_recognised(tmp_path):
    assert_same_views(load(write_views(tmp_path, scene((7, 1)), "{index}.png")), scene((7, 1)))


def test_a_missing_number_leaves_its_cell_empty(tmp_path):
    field = scene((4, 4))
    (write_views(tmp_path, field, "{index}.png") / "6.png").unlink()
    assert_same_views(load(tmp_path), field.subset(np.delete(np.arange(16), 6)))


def test_an_unclear_layout_names_the_flag_that_settles_it(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
    field = LightField(noise, grid_positions((2, 3)), (2, 3))
    write_views(tmp_path, field, "{index}.png")
    with pytest.raises(PlenorigError, match="--views"):
        load(tmp_path)
    assert_same_views(load(tmp_path, hints=Hints(views=(2, 3))), field)
    assert_same_views(load(tmp_path, (2, 3)), field)
    with pytest.raises(PlenorigError, match="do not fill --views 3x3"):
        load(tmp_path, hints=Hints(views=(3, 3)))


def test_scattered_cameras_do_not_pass_for_a_rail(tmp_path):
    with pytest.raises(PlenorigError, match="CSV"):
        load(write_views(tmp_path, scene((5, 5)).subset([0, 7, 12, 18, 24]), "cam{index}.png"))


def test_two_series_need_a_pattern(tmp_path):
    write_views(tmp_path, scene(), "rgb_{index}.png")
    write_views(tmp_path, scene(grey=True), "depth_{index}.png")
    with pytest.raises(PlenorigError, match="--pattern"):
        load(tmp_path)
    assert_same_views(load(tmp_path, hints=Hints(pattern="RGB_*")), scene())


def test_frames_of_a_video_set_are_chosen(tmp_path):
    for frame in (59, 60):
        write_views(tmp_path, scene(shift=frame - 59), f"Painter_pr_{frame:05}_{{index:02}}.png")
    reading = read(tmp_path)
    assert reading.frames == (59, 60)
    assert_same_views(reading.field, scene())
    assert_same_views(load(tmp_path, hints=Hints(frame=60)), scene(shift=1))
    with pytest.raises(PlenorigError, match="no frame 3"):
        load(tmp_path, hints=Hints(frame=3))


def test_our_names_keep_their_cells_and_others_span_the_grid(tmp_path):
    field = scene()
    block = replace(field, positions=field.positions + 1)
    ours = write_views(tmp_path / "ours", block, "view_{row:02}_{column:02}.png")
    assert_same_views(load(ours, (5, 5)), replace(block, grid=(5, 5)))
    theirs = write_views(tmp_path / "theirs", block, "sai_{row}_{column}.png")
    assert_same_views(load(theirs, (7, 7)), replace(field, positions=field.positions * 3, grid=(7, 7)))
    assert_same_views(load(theirs, (5, 5), Hints(origin=0)), replace(block, grid=(5, 5)))
    with pytest.raises(PlenorigError, match="do not stretch evenly"):
        load(theirs, (5, 7))


def test_upsampling_keeps_every_distance():
    field = known_scene()
    dense = upsample_grid(field, 4)
    assert dense.grid == (9, 9)
    np.testing.assert_array_equal(dense.positions, field.positions * 4)
    assert dense.maps.position == (4, 4)
    np.testing.assert_allclose(
        dense.optics.depth_mm(dense.maps.disparity), field.optics.depth_mm(field.maps.disparity)
    )
    with pytest.raises(PlenorigError, match="complete grid"):
        upsample_grid(field.subset([0, 4, 5]), 2)


def test_measured_places_are_kept(tmp_path):
    field = scene()
    error = np.random.default_rng(0).uniform(-0.05, 0.05, (9, 2))
    places = (field.positions + error) * (36, -36) + (460, -700)
    write_views(
        tmp_path,
        field,
        lambda index, row, column: (
            f"out_{4 * row:02}_{4 * column:02}_{places[index, 1]:f}_{places[index, 0]:f}.png"
        ),
    )
    found = load(tmp_path)
    assert found.grid == (9, 9)
    # Only the scale and the origin are fitted, so gaps keep their ratios to the six decimals in the names.
    gaps, true_gaps = found.positions - found.positions[0], field.positions + error - error[0]
    np.testing.assert_allclose(gaps / gaps[8, 0], true_gaps / true_gaps[8, 0], atol=1e-6)
    assert upsample_grid(found, 2).grid == (5, 5)


def test_an_archive_opens_like_its_folder_and_writes_nothing(tmp_path):
    save(known_scene(), tmp_path / "f")
    with zipfile.ZipFile(tmp_path / "f.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (tmp_path / "f").iterdir():
            archive.write(path, f"../outside/{path.name}")
            archive.writestr(f"__MACOSX/{path.name}", "junk")
    before = sorted(tmp_path.parent.rglob("*"))
    assert_same_field(load(tmp_path / "f.ZIP"), known_scene())
    assert sorted(tmp_path.parent.rglob("*")) == before


def test_a_huge_archive_entry_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("0.png", "1.png"):
            archive.writestr(name, "x")
            archive.getinfo(name).file_size = 2**40
    with pytest.raises(PlenorigError, match=r"0\.png is .* the limit is"):
        load(tmp_path / "a.zip")


def test_an_archive_that_expands_too_far_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("0.png", bytes(20 * 2**20))
    with pytest.raises(PlenorigError, match=r"0\.png would unpack"):
        load(tmp_path / "a.zip")


def test_grey_with_alpha_stays_grey(tmp_path):
    field = scene((1, 2), grey=True)
    for index, view in enumerate(field.views):
        Image.fromarray(np.dstack([view, 255 - view])).save(tmp_path / f"{index}.png")
    assert_same_views(load(tmp_path), field)


def claiming_size(png, width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("view_00_01.png", lambda png: b"not a picture", "view_00_01.png is not a readable image"),
        ("view_00_01.png", lambda png: b"", "view_00_01.png is not a readable image"),
        ("view_00_01.png", lambda png: claiming_size(png, 30_000, 30_000), "the limit is 200 megapixels"),
        ("view_00_01.bmp", lambda png: png, "name the same view"),
        ("view_00_999999.png", lambda png: png, "the limit is 10,000"),
    ],
)
def test_a_bad_view_is_named(tmp_path, name, content, cause):
    write_views(tmp_path, scene(), "view_{row:02}_{column:02}.png")
    (tmp_path / name).write_bytes(content((tmp_path / "view_00_00.png").read_bytes()))
    with pytest.raises(PlenorigError, match=cause):
        load(tmp_path)


@pytest.mark.parametrize("suffix", ["zip", "mat", "h5", "npy", "mp4", "png", "csv", "xml", "docx"])
@pytest.mark.parametrize("content", [b"", b"Something else altogether. " * 20, bytes(range(256))])
def test_a_foreign_file_gets_one_line_that_names_it(tmp_path, suffix, content):
    (tmp_path / f"thing.{suffix}").write_bytes(content)
    with pytest.raises(PlenorigError, match=rf"\A[^\n]*thing\.{suffix}[^\n]*\Z"):
        load(tmp_path / f"thing.{suffix}")


def test_the_published_samples_open_without_flags(shared):
    assert load(shared / "samples/disney_rail").grid == (1, 51)
    beans = load(shared / "samples/stanford_jellybeans")
    assert beans.grid == (17, 17)
    assert find_lattice(beans.positions).tolist() == np.arange(25).reshape(5, 5).tolist()
    assert 0.05 < np.abs(beans.positions - 4 * grid_positions((5, 5))).max() < 0.5  # the gantry's true error


@pytest.mark.parametrize(("odd_index", "tag", "is_turned"), [(0, 6, False), (2, 3, False), (2, 3, True)])
def test_a_view_whose_exif_tag_differs_matches_the_others(
    tmp_path: Path, odd_index: int, tag: int, is_turned: bool
) -> None:
    rail = scene((1, 5))
    exif = Image.Exif()
    exif[0x0112] = tag
    pixels = rail.views[odd_index][::-1, ::-1] if is_turned else rail.views[odd_index]
    Image.fromarray(pixels).save(write_views(tmp_path, rail, "{index}.png") / f"{odd_index}.png", exif=exif)
    assert_same_views(load(tmp_path), rail)
