import json
import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from common.errors import CancelledError, PlenorigError
from recon import LightField, grid_positions, load, save
from recon.files import Hints, read
from tests.recon.files.scene import OPTICS, assert_same_field, known_scene, scene

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    "field",
    [
        scene(),
        known_scene(),
        replace(known_scene(bits=16, grey=True), transfer="linear", handedness=(-1, 1)),
        replace(known_scene(), optics=replace(OPTICS, convergence_mm=math.inf)),
        replace(scene((1, 3)), positions=[[0.1, 0.02], [0.3, 0], [-2.5, 1 / 3]], grid=None),
    ],
    ids=["bare", "known", "deep grey", "parallel", "irregular"],
)
def test_every_attribute_survives(tmp_path, field):
    save(field, tmp_path / "光場 é")
    assert_same_field(load(str(tmp_path / "光場 é")), field)


def test_a_long_rail_has_three_digit_names(tmp_path):
    field = LightField(
        np.arange(120, dtype=np.uint8).reshape(-1, 1, 1, 1), grid_positions((1, 120)), (1, 120)
    )
    save(field, tmp_path / "rail")
    assert {"view_00_09.png", "view_00_119.png"} <= {path.name for path in (tmp_path / "rail").iterdir()}
    (tmp_path / "rail/field.json").unlink()
    assert_same_field(load(tmp_path / "rail"), field)


def test_nothing_is_replaced_unless_asked(tmp_path):
    save(scene(), tmp_path / "out")
    with pytest.raises(PlenorigError, match="already exists"):
        save(scene((1, 2)), tmp_path / "out")
    assert len(load(tmp_path / "out")) == 9
    save(scene((1, 2)), tmp_path / "out", overwrite=True)
    assert len(list((tmp_path / "out").glob("*.png"))) == 2


def test_cancelling_leaves_nothing(tmp_path):
    def cancel(step, fraction):
        if fraction > 0.5:
            raise CancelledError

    with pytest.raises(CancelledError):
        save(scene(), tmp_path / "out", progress=cancel)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "upgrade"),
        ({"format": "other"}, "not a Plenorig field"),
        ({"grid": [10**6, 10**6]}, "the limit is"),
        ({"grid": "7x7"}, "damaged"),
        ({"handedness": [2, 0]}, "handedness"),
        ({"optics": {"focal_px": 1}}, "mm_per_step"),
        ({"views": []}, "no views"),
        ({"views": [{"file": "gone.png"}]}, "gone.png is missing"),
    ],
)
def test_a_bad_index_is_named(tmp_path, change, cause):
    save(known_scene(), tmp_path / "f")
    index = tmp_path / "f/field.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | change))
    with pytest.raises(PlenorigError, match=rf"field\.json.*{cause}"):
        load(tmp_path / "f")


@pytest.mark.parametrize("name", ["field.json", "disparity.pfm", "view_01_01.png"])
def test_a_truncated_file_is_named_and_nothing_else_is_printed(tmp_path, name, capfd):
    save(known_scene(), tmp_path / "f")
    (tmp_path / "f" / name).write_bytes((tmp_path / "f" / name).read_bytes()[:200])
    with pytest.raises(PlenorigError, match=name):
        load(tmp_path / "f")
    assert "libpng" not in capfd.readouterr().err


def test_another_handedness_drops_what_was_measured_with_the_old_one(tmp_path):
    save(known_scene(), tmp_path / "f")
    field = load(tmp_path / "f", hints=Hints(handedness=(-1, -1)))
    assert (field.handedness, field.maps, field.disparity_range) == ((-1, -1), None, None)


@pytest.mark.parametrize("name", ["field-v1", "field-v1.h5", "field-v1.mat", "sequence-v1"])
def test_version_1_opens(name):
    field = read(FIXTURES / name).field
    assert field.views.shape == (3, 6, 8, 3)
    assert field.views[:, 0, 0].tolist() == [[0, 1, 2], [144, 145, 146], [32, 33, 34]]
    assert field.positions.tolist() == [[0, 0], [1, 0], [2, 0]]
    assert (field.grid, field.handedness, field.disparity_range) == ((1, 3), (-1, 1), (-0.5, 1.5))
    assert (field.optics, field.method, field.synthesised) == (OPTICS, "warp", {1})
    assert field.maps.disparity[5, 7] == 47 / 32


def test_our_folders_need_only_numpy_and_opencv(tmp_path):
    absent = ["PIL", "psutil", "h5py", "av", "scipy", "pydantic", "torch"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import recon; "
    script += "recon.save(recon.load(sys.argv[1]), sys.argv[2])"
    subprocess.run([sys.executable, "-c", script, FIXTURES / "field-v1", tmp_path / "copy"], check=True)
    assert_same_field(load(tmp_path / "copy"), load(FIXTURES / "field-v1"))
