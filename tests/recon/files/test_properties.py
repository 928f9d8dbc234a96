"""Seeded properties of the readers: what is written comes back, and damage is refused in one line."""

import json
import shutil
import struct
import zlib
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from app.workflows.export import ExportSettings, export
from common.errors import PlenorigError
from recon import LightField, Optics, SceneMaps, grid_positions, load, rendering, save
from recon.files import Hints
from recon.files.maps import write_map
from tests.common.damage import damaged, seeded, works_or_says_why
from tests.recon.files.scene import assert_same_field, assert_same_views, known_scene, scene, write_views

briefly = settings(seeded, max_examples=40)
words = st.text("abQ é光-&%'", min_size=1, max_size=6).filter(lambda word: word == word.strip(" -"))
grids = st.tuples(st.integers(1, 4), st.integers(1, 4)).filter(lambda grid: grid != (1, 1))
numbers = st.floats(0.01, 1000)


@contextmanager
def scratch():
    with TemporaryDirectory() as folder:
        yield Path(folder)


@st.composite
def noise_fields(draw, least_side=1):
    """Complete grids of noise, so that no two pixels could be exchanged unnoticed."""
    grid, dtype = draw(grids), draw(st.sampled_from([np.uint8, np.uint16]))
    sides = st.integers(least_side, 11)
    shape = grid[0] * grid[1], draw(sides), draw(sides), draw(st.sampled_from([1, 3]))
    views = np.random.default_rng(draw(st.integers(0, 99))).integers(
        0, np.iinfo(dtype).max, shape, dtype, True
    )
    return LightField(views, grid_positions(grid), grid)


@st.composite
def irregular_fields(draw):
    field = draw(noise_fields())
    field = field.subset(draw(st.lists(st.sampled_from(range(len(field))), min_size=2, unique=True)))
    random = np.random.default_rng(len(field))
    maps = SceneMaps(
        (0.5, 0.0), *random.normal(size=(draw(st.integers(2, 3)), *field.size)).astype(np.float32)
    )
    signs = st.sampled_from([-1, 1])
    return replace(
        field,
        positions=field.positions + random.uniform(-0.45, 0.45, field.positions.shape),
        transfer=draw(st.sampled_from(["srgb", "linear"])),
        handedness=draw(st.none() | st.tuples(signs, signs)),
        disparity_range=draw(st.none() | st.tuples(numbers.map(lambda x: -x), numbers)),
        optics=draw(
            st.none() | st.builds(Optics, numbers, numbers, numbers | st.just(np.inf), st.just((1, 2)))
        ),
        method=draw(st.none() | words),
        synthesised=draw(st.frozensets(st.sampled_from(range(len(field))))),
        maps=draw(st.sampled_from([None, maps])),
    )


@pytest.mark.parametrize("kind", ["views", "mat", "h5"])
@briefly
@given(irregular_fields(), words)
def test_our_formats_return_every_attribute(kind, field, name):
    with scratch() as folder:
        found = load(export(field, kind, folder / name).path)
    # Views that still form a grid are stored row by row.
    order = [found.nearest(position) for position in field.positions]
    synthesised = frozenset(order.index(view) for view in found.synthesised)
    found = replace(
        found, views=found.views[order], positions=found.positions[order], synthesised=synthesised
    )
    assert_same_field(found, field)


@pytest.mark.parametrize("kind", ["csv", "npy", "mosaic", "lenslet", "zip"])
@briefly
@given(noise_fields(least_side=2), words)
def test_other_formats_return_every_view(kind, field, name):
    hints = Hints(views=field.grid, layout=kind) if kind in ("mosaic", "lenslet") else Hints(axes="rcyxk")
    with scratch() as folder:
        path = export(field, "views" if kind == "zip" else kind, folder / name).path
        path = shutil.make_archive(path, "zip", folder, name) if kind == "zip" else path
        assert_same_views(load(path, hints=hints), field)


@briefly
@given(
    noise_fields(least_side=2),
    st.permutations("rcyxk"),
    st.sampled_from([".npy", ".mat", ".h5"]),
    st.booleans(),
)
def test_an_array_opens_in_any_order_of_axes(field, axes, suffix, compressed):
    array = field.views.reshape(*field.grid, *field.views.shape[1:]).transpose(*map("rcyxk".index, axes))
    with scratch() as folder:
        path = folder / f"array{suffix}"
        if suffix == ".npy":
            np.save(path, array)
        elif suffix == ".mat":
            savemat(
                path, {"about": {"by": "hand"}, "z": [1j], "a_long_name": array}, do_compression=compressed
            )
        else:
            h5py = pytest.importorskip("h5py")
            with h5py.File(path, "w") as file:
                file.create_dataset("group/views", data=array, compression="gzip" if compressed else None)
        assert_same_views(load(path, hints=Hints(axes="".join(axes))), field)


SCHEMES = ["{0:0{2}}_{1:0{2}}", "{0}-{1}", "row{0}.col{1}", "x{1}_y{0}", "{3:0{2}}"]


@briefly
@given(
    grids,
    words,
    st.sampled_from(SCHEMES),
    st.integers(0, 12),
    st.integers(1, 3),
    st.sampled_from([".png", ".PNG", ".tif", ".bmp"]),
)
def test_names_place_their_views(grid, prefix, scheme, first, digits, suffix):
    def name(index, row, column):
        return f"{prefix}_{scheme.format(row + first, column + first, digits, index + first)}{suffix}"

    field = scene(grid)
    with scratch() as folder:
        assert_same_views(load(write_views(folder, field, name), hints=Hints(views=grid)), field)


VICTIMS = [
    *("a.mat", "packed.mat", "a.h5", "a.npy", "a.zip", "a.mp4", "a.gif"),
    *("views/field.json", "views/disparity.pfm", "views/view_00_01.png"),
    *("hci/parameters.cfg", "csv/positions.csv", "tiff/0_1.tif"),
]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder, field = tmp_path_factory.mktemp("sound"), known_scene((1, 3))
    for kind in ("views", "hci", "csv"):
        export(field, kind, folder / kind)
    for kind in ("mat", "h5", "npy"):
        export(field, kind, folder / "a")
    for clip in ("a.mp4", "a.gif"):
        export(field, "parallax", folder / clip, ExportSettings(seconds=1, fps=3))
    savemat(folder / "packed.mat", {"LF": field.views[None]}, do_compression=True)
    shutil.make_archive(folder / "a", "zip", folder / "views")
    write_views(folder / "tiff", field, "{row}_{column}.tif")
    return folder


@contextmanager
def replaced(path, data):
    original = path.read_bytes()
    path.write_bytes(data)
    try:
        yield
    finally:
        path.write_bytes(original)


@pytest.mark.parametrize("victim", VICTIMS)
@settings(seeded, max_examples=60)
@given(st.data())
def test_a_damaged_file_opens_or_is_refused_in_one_line(sound, victim, data):
    content = bytearray((sound / victim).read_bytes())
    # A file's structure lies mostly at its ends.
    places = st.integers(-min(len(content), 900), min(len(content), 900) - 1) | st.integers(
        0, len(content) - 1
    )
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        content[place] = value
    with replaced(sound / victim, content[: data.draw(st.none() | places)]), works_or_says_why():
        field = load(sound / victim.partition("/")[0])
        assert field.maps is None or np.isfinite(field.maps.disparity).all()


@seeded
@given(st.data())
def test_a_damaged_description_gives_pictures_or_one_line(sound, data):
    index = sound / "views/field.json"
    document = data.draw(damaged(json.loads(index.read_bytes())))
    with replaced(index, json.dumps(document).encode()), works_or_says_why():
        field = load(index)
        assert rendering.view_at(field, (0.5, 0)).shape == rendering.refocus(field, 1).shape


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("data_type", [0, 8, 14, 200, 0xFFFF])
def test_a_matlab_type_on_which_scipy_crashes_is_refused(tmp_path, data_type, compressed):
    path = tmp_path / "a.mat"
    savemat(path, {"LF": scene().views})
    content = bytearray(path.read_bytes())
    struct.pack_into("=I", content, content.index(b"LF\0\0") + 4, data_type)
    if compressed:
        packed = zlib.compress(content[128:])
        content[128:] = struct.pack("=II", 15, len(packed)) + packed
    path.write_bytes(content)
    with pytest.raises(PlenorigError, match=r"a\.mat is not a complete"):
        load(path)


def test_nan_is_named_in_maps_and_in_arrays(tmp_path):
    save(field := known_scene(), tmp_path / "field")
    write_map(tmp_path / "field/disparity.pfm", field.maps.disparity * np.nan)
    np.save(tmp_path / "a.npy", np.where(field.views > 200, np.nan, 0.5))
    for name, culprit in (("field", "disparity.pfm"), ("a.npy", "a.npy")):
        with pytest.raises(PlenorigError, match=f"{culprit} holds NaN"):
            load(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"disparity_range": (np.nan, 1)}, "low to high"),
        ({"handedness": (1, 0)}, "two signs"),
        ({"transfer": "gamma"}, "srgb or linear"),
        ({"positions": [(0, 0), (1e300, 0)]}, "finite"),
        ({"positions": [(0, 0), (1e-320, 0)]}, "share one position"),
    ],
)
def test_a_field_cannot_be_made_of_nonsense(change, cause):
    with pytest.raises(PlenorigError, match=cause):
        replace(scene((1, 2)), **change)
