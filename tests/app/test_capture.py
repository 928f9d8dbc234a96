"""The capture and doctor commands, and the workflows behind them."""

import json
import os
import shutil
import signal
import sys
import threading
from types import ModuleType, SimpleNamespace

import pytest
from typer.testing import CliRunner

import calibration
from app.cli import cli
from app.workflows import doctor
from app.workflows.capture import record
from app.workflows.image_sources.take import get_readouts
from common.errors import CancelledError, PlenorigError
from drivers import ArraySettings, VirtualArray, load_settings, open_array, open_take
from drivers.genicam import bandwidth
from tests.drivers.conftest import bench  # noqa: F401

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(doctor, "DISK_TEST_MB", 1)


@pytest.fixture
def array():
    virtual = VirtualArray(size=(32, 24))
    virtual.show_flat()
    return virtual


def run(line):
    return CliRunner().invoke(cli, line.split(), catch_exceptions=False)


def test_a_timed_take_has_the_stated_layout_and_replays(tmp_path):
    assert (
        "6 sets of 5 cameras at 30 a second, wired sync"
        in run("capture --seconds 0.2 --binning 4 --out a").stdout
    )
    assert sorted(path.name for path in (tmp_path / "a/cam3").iterdir()) == [
        f"00000{n}.tif" for n in range(6)
    ]
    run("capture --array a --out b")
    assert (tmp_path / "a/cam3/000005.tif").read_bytes() == (tmp_path / "b/cam3/000005.tif").read_bytes()
    with pytest.raises(PlenorigError, match="would replace the input"):
        run("capture --array a --out a --overwrite")


def test_settings_are_typed_saved_and_loaded(tmp_path):
    typed = "--set cam1:gain-db=6 --set flip_x=true --region 0,0,64,48 --white-balance 1.5,2 --gain-db 1"
    run(f"capture {typed} --save-settings s.json")
    run("capture --settings s.json --still --out take")
    take = open_take("take")
    assert (len(take), take.settings) == (1, load_settings(tmp_path / "s.json"))
    assert [take.actual[name].gain_db for name in ("cam0", "cam1")] == [1, 6]
    assert (take.actual["cam1"].geometry, take.actual["cam1"].white_balance) == (
        ((0, 0, 64, 48), 1, True, False),
        (1.5, 2),
    )


def test_the_rig_is_stored_and_one_of_other_cameras_is_refused(tmp_path):
    array = VirtualArray("corners")
    cameras = [
        calibration.Camera(
            name,
            calibration.Lens(true.size, (704, 704), (319.5, 239.5)),
            true.rotation,
            true.position_mm,
            readout=readout,
        )
        for (name, true), readout in zip(array.truth.items(), get_readouts(array).values(), strict=True)
    ]
    calibration.save(calibration.Rig.from_cameras(cameras), "rig.json")
    run("capture --layout corners --binning 4 --still --rig rig.json --out take")
    run("capture --array take --out replayed")
    assert (
        open_take("take").rig == open_take("replayed").rig == json.loads((tmp_path / "rig.json").read_bytes())
    )
    with pytest.raises(PlenorigError, match=r"camera cam4 .* is not in the rig"):
        run("capture --still --rig rig.json --out other")


def test_a_default_rate_is_lowered_to_fit_but_a_chosen_one_is_not(bench):  # noqa: F811
    bench.add(2)
    assert (
        "carry 15 sets a second" in run("capture --array flir --set link_mb_s=0.21 --still --out take").stderr
    )
    with pytest.raises(PlenorigError, match="lower the rate to 17"):
        run("capture --array flir --set link_mb_s=0.21 --rate 30 --still --out other")


def test_losses_are_printed():
    assert (
        "Warning: camera cam"
        in run("capture --sets 12 --rate 90 --binning 8 --fault drop=0.2 --out take").stderr
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--array webcam", "must be virtual, flir, aravis or a take"),
        ("--seconds 0", "length must be from"),
        ("--seconds nan", "length must be from"),
        ("--seconds 1e308", "length must be from"),
        ("--rate 1e-300", "rate must be from"),
        ("--fault drift_ppm=nan", "drift_ppm .* not nan"),
        ("--fault latch_noise_us=-1", "latch_noise_us must be from 0"),
        ("--set overrides=3", "no setting 'overrides'"),
        ("--overwrite --rig take/rig.json", "would replace the input"),
        ("--seconds 1e12", "MB free"),
        ("--still --seconds 1", "--still records one set"),
        ("--interval 0.001", "shorter than the array's frame period"),
        ("--region 0,0,64", "region"),
        ("--set exposure", "NAME=VALUE"),
        ("--set cam9:gain_db=1", "name camera cam9"),
        ("--set cam1:rate_hz=1", "no setting 'rate_hz'"),
        ("--fault fire=1", "no fault 'fire'"),
        ("--layout ring", "layout must be one of"),
        ("--serial 12", "real cameras"),
        ("--rig nowhere.json", "cannot read"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(tmp_path, options, cause):
    with pytest.raises(PlenorigError, match=cause):
        run(f"capture --out take {options}")
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_take_that_would_have_been_replaced(array, tmp_path, monkeypatch):
    record(array, tmp_path / "take", sets=3)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    with pytest.raises(PlenorigError, match="MB free"):
        record(array, tmp_path / "take", overwrite=True)
    assert len(open_take(tmp_path / "take")) == 3


def test_real_cameras_are_listed_and_exposed_once_by_default(bench):  # noqa: F811
    bench.add(2, brightness=2.0)
    assert "1002  Blackfly S BFS-U3-51S5C  USB 3" in run("capture --array flir --list").stdout
    run("capture --array flir --still --out auto")
    run("capture --array flir --still --out fixed --exposure-us 1200 --serial 1002")
    assert open_take("auto").actual["1002"].exposure_us == pytest.approx(
        4250, rel=0.05
    )  # The search stops at 4%.
    assert (open_take("fixed").names, open_take("fixed").actual["1002"].exposure_us) == (("1002",), 1200)


def test_ctrl_c_finishes_an_open_ended_take(monkeypatch):
    read = VirtualArray._read

    def interrupted(array, timeout_s):
        if array.health()["cam0"].received == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return read(array, timeout_s)

    monkeypatch.setattr(VirtualArray, "_read", interrupted)
    assert run("capture --binning 8 --out take").exit_code == 0
    assert (len(open_take("take")), open_take("take").losses()) == (4, [])


def test_a_time_lapse_keeps_its_intervals_and_counts_a_missed_one(array, tmp_path):
    def pull_cable(frames):
        if frames.index == 25:
            array.unplug("cam1")
        if frames.index == 44:
            array.plug("cam1")

    take = record(array, tmp_path / "take", seconds=2.5, interval_s=0.5, on_set=pull_cable)
    assert [round(take.time_s(frame), 3) for frame in take.frames] == [0, 0.5, 1.5, 2]
    assert take.losses() == ["1 of 5 sets were lost whole"]


def test_cancelling_keeps_the_take(array, tmp_path):
    def cancel(step, fraction):
        if fraction >= 0.5:
            raise CancelledError

    with pytest.raises(CancelledError):
        record(array, tmp_path / "take", sets=10, progress=cancel)
    assert (len(open_take("take")), open_take("take").losses(), array.running) == (5, [], False)


def test_an_external_take_waits_for_its_trigger_and_is_timed_by_the_clock(bench, tmp_path):  # noqa: F811
    bench.add(2)
    waits, stop = [], threading.Event()

    def operator(step, fraction):
        waits.append(step)
        if len(waits) == 2:
            bench.generate(10)

    with open_array("flir", settings=ArraySettings(sync="external")) as cameras:
        stop.set()
        with pytest.raises(PlenorigError, match="no trigger arrived"):
            record(cameras, tmp_path / "take", stop=stop)
        take = record(cameras, tmp_path / "take", seconds=0.45, progress=operator)
    assert (waits[0], len(take), take.losses()) == ("Waiting for the trigger", 5, [])


def test_doctor_tests_the_wiring(bench, monkeypatch):  # noqa: F811
    monkeypatch.setattr(doctor, "WIRING_TEST_S", 0.5)
    bench.add(2)[1].wired_to = None
    result = run("doctor --array flir")
    assert result.exit_code == 1
    for subject in ("GPU", "Qt", "PySpin", "Aravis", "USB memory", "Disk"):
        assert f" {subject}: " in result.stdout
    assert "ok    Camera 1001: primary, drives Line1" in result.stdout
    assert "fail  Camera 1002: listens on Line3; 0 of" in result.stdout


@pytest.mark.parametrize(
    ("installed", "python", "verdict", "remedy"),
    [
        ({"pyspin": "1.1.1"}, (3, 12), "fail", "pip uninstall pyspin"),
        ({"spinnaker-python": "2.4.0.144"}, (3, 12), "fail", "SDK 4.4"),
        ({}, (3, 11), "note", "no wheel for Python 3.11"),
        ({}, (3, 12), "note", "SDK 4.4"),
    ],
)
def test_doctor_on_pyspin(monkeypatch, installed, python, verdict, remedy):
    monkeypatch.setattr(doctor, "_version", installed.get)
    monkeypatch.setattr(doctor, "sys", SimpleNamespace(version_info=python))
    monkeypatch.setitem(sys.modules, "PySpin", None)
    finding = doctor.check_pyspin()
    assert finding.verdict == verdict
    assert remedy in finding.remedy


def test_doctor_on_a_pyspin_that_is_not_teledynes(monkeypatch):
    monkeypatch.setitem(sys.modules, "PySpin", ModuleType("PySpin"))
    assert doctor.check_pyspin().verdict == "fail"


@pytest.mark.skipif(not shutil.which("ldd"), reason="only Linux leaves Qt's libraries to the system")
def test_doctor_names_the_packages_that_qt_lacks(monkeypatch):
    lacking = ("libxcb-cursor.so.0", "libEGL.so.1", "libxkbcommon-x11.so.0", "libglib-2.0.so.0")
    listing = "".join(f"\t{name} => not found\n" for name in lacking)
    monkeypatch.setattr(doctor.subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=listing))
    packages = "libegl1 libglib2.0-0 libxcb-cursor0 libxkbcommon-x11-0"
    assert doctor.check_qt().remedy == f"run: sudo apt-get install {packages}"


def test_doctor_on_usb_memory_and_a_slow_disk(array, tmp_path, monkeypatch):
    monkeypatch.setattr(bandwidth, "USBFS_MEMORY", tmp_path / "limit")
    for limit, verdict in (("16", "note"), ("1000", "ok"), ("0", "ok")):
        bandwidth.USBFS_MEMORY.write_text(limit)
        assert doctor.check_usb_memory().verdict == verdict
    monkeypatch.setattr(doctor, "disk_bytes_s", lambda *_: 1e5)
    assert (doctor.check_disk(tmp_path).verdict, doctor.check_disk(tmp_path, array).verdict) == (
        "note",
        "fail",
    )
