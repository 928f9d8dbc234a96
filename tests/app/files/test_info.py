import shutil

import calibration
import drivers
from recon import save
from tests.recon.files.scene import known_scene, scene, write_views


def test_a_light_field(plenorig, tmp_path):
    save(known_scene(bits=16, grey=True), tmp_path / "f")
    printed = plenorig("info", tmp_path / "f")
    assert printed == plenorig("info", tmp_path / "f/field.json", "--thorough")
    for fact in ("9 of 64×48, 16-bit grey", "complete 3x3 grid", "by warp", "-1.25 to 2.25", "30 mm a step"):
        assert fact in printed


def test_a_damaged_view_is_found(plenorig, tmp_path):
    save(scene(), tmp_path / "f")
    view = tmp_path / "f/view_02_01.png"
    whole = view.read_bytes()
    view.write_bytes(whole[:-100])
    assert view.name in plenorig("info", tmp_path / "f", fails=True)
    view.write_bytes(whole[:500] + bytes(9) + whole[509:])
    assert view.name in plenorig("info", tmp_path / "f", "--thorough", fails=True)


def test_other_tools_files_say_how_they_were_read(plenorig, tmp_path):
    assert "the pictures show 3x4 views" in plenorig(
        "info", write_views(tmp_path, scene((3, 4)), "{index}.png")
    )


def test_a_rig(plenorig, take, tmp_path):
    calibration.save(calibration.from_document(drivers.open_take(take).rig), tmp_path / "rig.json")
    assert "4 cameras" in plenorig("info", tmp_path / "rig.json")


def test_a_killed_recording_is_sound_and_a_lost_file_is_not(plenorig, take, tmp_path):
    assert "16: 0 to 15" in plenorig("info", take, "--thorough")
    killed = shutil.copytree(take, tmp_path / "killed")
    lines = (killed / "index.jsonl").read_text().splitlines()
    (killed / "index.jsonl").write_text("\n".join([*lines[:5], lines[5][:30]]))
    (killed / "cam1/000005.tif").write_bytes(b"II*")
    printed = plenorig("info", killed)
    assert "5: 0 to 4" in printed
    assert "cut off" in printed
    (killed / "cam1/000002.tif").unlink()
    assert "000002.tif" in plenorig("info", killed, fails=True)
