import errno
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from app.workflows.capture import record
from common.errors import PlenorigError
from drivers import Faults, Recorder, ReplayArray, VirtualArray, develop, is_take, open_take, recorder
from tests.drivers.helpers import read_sets, wait_until

FIXTURE = Path(__file__).parent / "fixtures/take-1"
PLENORIG = [sys.executable, str(Path(__file__).parents[2] / "main.py")]


@pytest.fixture
def array():
    with VirtualArray("corners", size=(32, 24)) as virtual:
        virtual.show_flat()
        yield virtual


@pytest.fixture
def take_copy(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "take"))


def assert_interrupted_take_opens(path, min_set_count):
    info = subprocess.run([*PLENORIG, "info", path], capture_output=True, text=True)
    assert info.returncode == 0, info.stderr
    take = open_take(path)
    assert len(take) >= min_set_count
    assert "cut off" in take.losses()[0]
    assert all(len(frames.frames) == 5 for frames in take)


def test_version_1_opens():
    take = open_take(FIXTURE)
    assert (take.names, take.frames, take.complete_frames) == (("cam0", "cam1"), (0, 1, 3), (0, 3))
    assert take.losses() == ["1 of 4 sets were lost whole", "camera cam1 is missing from 1 of 3 sets"]
    assert (take.skew_us, take.settings.sync, take.damage()) == (2000, "software", [])
    assert [frames.settings["cam0"].gain_db for frames in take] == [0, 0, 2]
    assert develop(take.read().frames["cam1"]).shape == (12, 16, 3)


@pytest.mark.parametrize(
    ("frame", "expected_message"), [(2, "it was lost"), (9, "frames 0 to 3"), (-1, "frames 0 to 3")]
)
def test_an_absent_set_is_explained(frame, expected_message):
    with pytest.raises(PlenorigError, match=expected_message):
        open_take(FIXTURE).read(frame)


def test_an_index_cut_off_at_any_byte_opens(take_copy):
    contents = (take_copy / "index.jsonl").read_bytes()
    for length in range(0, len(contents), 37):
        (take_copy / "index.jsonl").write_bytes(contents[:length])
        assert len(list(open_take(take_copy))) >= min(contents[:length].count(b"\n"), 3)


def test_damage_is_named(take_copy):
    (take_copy / "cam0/000001.tif").unlink()
    (take_copy / "cam1/000003.tif").write_bytes(b"II*\0")
    take = open_take(take_copy)
    assert [line.partition(":")[0] for line in take.damage()] == ["camera cam0", "camera cam1"]
    with pytest.raises(PlenorigError, match=r"000001\.tif"):
        take.read(1)
    index = take_copy / "index.jsonl"
    contents = index.read_bytes()
    for damaged in (b"{]\n" + contents, contents.replace(b'"time_ns"', b'"tine_ns"', 1)):
        index.write_bytes(damaged)
        with pytest.raises(PlenorigError, match="line 1 is damaged"):
            open_take(take_copy)


def test_a_take_cannot_name_files_outside_itself(take_copy):
    header = take_copy / "take.json"
    header.write_text(header.read_text().replace('"name": "cam0"', '"name": "../cam0"'))
    with pytest.raises(PlenorigError, match="cameras do not match"):
        open_take(take_copy)


def test_a_replay_keeps_gaps_and_can_loop():
    with ReplayArray(open_take(FIXTURE)) as replay:
        replay.start()
        assert [frames.index for frames in iter(replay.read, None)] == [0, 1, 3]
        assert replay.finished
    with ReplayArray(open_take(FIXTURE), loop=True) as replay:
        replay.start()
        assert [frames.index for frames in read_sets(replay, 5)] == [0, 1, 3, 4, 5]


def test_every_loss_reaches_the_take(tmp_path):
    with VirtualArray(size=(32, 24), faults=Faults(0.1, 0.1, 0.1, first_id=65530)) as array:
        array.show_flat()
        take = record(array, tmp_path / "take", sets=40)
    assert len(take) + take.lost_sets == 40
    for name in take.names:
        absent = sum(name in frames.missing for frames in take)
        assert take.footer.health[name].missing == absent + take.lost_sets
        assert any(f"camera {name} is missing from {absent} of" in line for line in take.losses())


def test_replacing_a_take_requires_overwrite_and_a_first_set(array, take_copy, tmp_path):
    with pytest.raises(PlenorigError, match="already exists"):
        Recorder(take_copy, array)
    Recorder(take_copy, array, overwrite=True).close()
    assert len(open_take(take_copy)) == 3
    assert len(record(array, take_copy, sets=1, overwrite=True)) == 1
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.jpg").touch()
    with pytest.raises(PlenorigError, match="left alone"):
        record(array, tmp_path / "photos", sets=1, overwrite=True)
    assert not is_take(tmp_path / "photos")


def test_a_change_of_geometry_ends_the_take(array, tmp_path):
    with pytest.raises(PlenorigError, match="changed its region"):
        record(
            array,
            tmp_path / "take",
            sets=5,
            on_set=lambda _: array.apply(array.settings.changed(flip_x=True)),
        )
    assert (len(open_take(tmp_path / "take")), open_take(tmp_path / "take").losses()) == (1, [])


def test_a_slow_disk_makes_add_wait_and_never_skip(array, tmp_path, monkeypatch):
    disk_ready, write = threading.Event(), recorder.write_frame
    monkeypatch.setattr(recorder, "MAX_BACKLOG_BYTES", 1)
    monkeypatch.setattr(recorder, "write_frame", lambda *arguments: disk_ready.wait() and write(*arguments))
    array.start()
    with Recorder(tmp_path / "take", array) as writer:
        producer = threading.Thread(target=lambda: [writer.add(frames) for frames in read_sets(array, 9)])
        producer.start()
        wait_until(lambda: writer.backlog == 1)
        assert writer.sets_added <= 3
        disk_ready.set()
        producer.join()
    assert open_take(tmp_path / "take").complete_frames == tuple(range(9))


def test_a_write_error_keeps_the_sets_before_it(array, tmp_path, monkeypatch):
    write = recorder.write_frame

    def write_until_full(path, frame):
        if path.name == "000003.tif" and path.parent.name == "cam2":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, frame)

    monkeypatch.setattr(recorder, "write_frame", write_until_full)
    with pytest.raises(PlenorigError, match="No space left on device; 3 sets were kept"):
        record(array, tmp_path / "take", sets=20)
    assert [frames.index for frames in open_take(tmp_path / "take")] == [0, 1, 2]


def test_after_kill_9_every_completed_set_opens(tmp_path):
    index = tmp_path / "take/index.jsonl"
    with subprocess.Popen(
        [*PLENORIG, "capture", "--out", index.parent], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(lambda: index.exists() and index.read_bytes().count(b"\n") >= 5)
        finally:
            process.kill()
    assert_interrupted_take_opens(index.parent, 5)


def test_after_a_really_full_disk_every_completed_set_opens(tmp_path):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=12m tmpfs small"
    (tmp_path / "small").mkdir()
    if (
        not shutil.which("unshare")
        or subprocess.run([*private, mount], cwd=tmp_path, capture_output=True).returncode
    ):
        pytest.skip("cannot mount a small private disk here")
    script = f'{mount}; "$@" capture --out small/take; status=$?; cp -r small/take take; exit $status'
    result = subprocess.run([*private, script, "sh", *PLENORIG], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "No space left on device" in result.stderr.splitlines()[-1]
    assert_interrupted_take_opens(tmp_path / "take", 4)
