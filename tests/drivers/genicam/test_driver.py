import subprocess
import sys
from types import ModuleType

import pytest

import drivers
from app.workflows.capture import record
from common.errors import PlenorigError
from drivers import ArraySettings, open_array
from drivers.genicam import acquisition, triggering
from tests.drivers.fake_cameras import BFS, BFS_GIGE, GS3, get_pulse_index
from tests.drivers.helpers import read_sets, read_until, wait_until

FAST_SETTINGS = ArraySettings(rate_hz=60)


def test_vendor_libraries_load_lazily():
    code = "import sys, drivers; drivers.open_array('virtual'); "
    code += "print({'PySpin', 'gi', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("module", "expected_message"), [(None, "cannot be imported"), (ModuleType("PySpin"), "not Teledyne's")]
)
def test_a_missing_or_wrong_pyspin_raises(monkeypatch, module, expected_message):
    monkeypatch.setitem(sys.modules, "PySpin", module)
    with pytest.raises(PlenorigError, match=f"{expected_message}.*Spinnaker SDK 4.4"):
        open_array("flir")


@pytest.mark.parametrize(
    ("serials", "values", "expected_message"),
    [
        (["1001", "77"], {}, "camera 77 was not found; connected: 1001, 1002"),
        (["1001", "1001"], {}, "given twice"),
        (None, {"primary": "77"}, "name camera 77"),
        (None, {"region": (0, 0, 30, 20)}, "Width cannot be 30; its range is 8 to 96 in steps of 4"),
        (None, {"exposure_us": 50_000}, "50 ms does not fit 60 sets"),
        (
            None,
            {"rate_hz": 250, "exposure_us": 1000},
            "1001 cannot reach the requested rate; lower the rate to 200",
        ),
        (None, {"input_line": "Line9"}, "TriggerSource cannot be Line9"),
        (None, {"sync": "ptp"}, "needs IEEE 1588"),
    ],
)
def test_invalid_configurations_report_the_cause(bench, serials, values, expected_message):
    bench.add(2)
    with pytest.raises(PlenorigError, match=expected_message):
        open_array("flir", serials, FAST_SETTINGS.changed(**values))


def test_no_cameras(bench):
    with pytest.raises(PlenorigError, match="no cameras were found"):
        open_array("flir")


def test_a_camera_on_usb_2_is_named(bench, monkeypatch):
    monkeypatch.setattr("tests.drivers.fake_cameras.SENSOR", (1440, 1080))
    bench.add(2)[1].speed = "HighSpeed"
    with pytest.raises(PlenorigError, match="move 1002 from USB 2"):
        open_array("flir", settings=ArraySettings())


@pytest.mark.parametrize("model", [BFS, GS3])
def test_frames_are_linear_and_geometry_is_read_back(bench, model):
    camera = bench.add(1, model)[0]
    settings = FAST_SETTINGS.changed(binning=2, flip_x=True, pixel_format="BayerRG16", region=(8, 4, 32, 16))
    with open_array("flir", settings=settings) as array:
        frame, actual = array.still().frames["1001"], array.actual["1001"]
        assert not camera["GammaEnabled" if model == GS3 else "GammaEnable"]
        assert [camera.get_value("BalanceRatio", colour) for colour in ("Red", "Blue")] == [1, 1]
    assert (actual.geometry, actual.exposure_us) == (((8, 4, 32, 16), 2, True, False), 9996)
    assert actual.pixel_format == frame.pixel_format == "BayerGR16"
    assert frame.black_level == 0.02


@pytest.mark.parametrize(
    ("model", "output_line", "input_line"),
    [
        ("Blackfly S BFS-U3-16S2C", "Line1", "Line3"),
        ("Blackfly BFLY-PGE-31S4C", "Line1", "Line0"),
        ("Chameleon3 CM3-U3-13Y3M", "Line2", "Line3"),
        ("Firefly FFY-U3-16S2M", "Line2", "Line3"),
        ("Oryx ORX-10G-51S5M", "Line2", "Line5"),
    ],
)
def test_presets(model, output_line, input_line):
    preset = triggering.WIRING_PRESETS[triggering.get_camera_family(model)]
    assert (preset.output_line, preset.input_line) == (output_line, input_line)


def test_lines_can_be_overridden_per_camera(bench):
    cameras = bench.add(3)
    cameras[2].wired_to = "Line0"
    settings = FAST_SETTINGS.changed(invert_output=True).changed(
        "1003", input_line="Line0", edge="FallingEdge"
    )
    with open_array("flir", settings=settings) as array:
        assert array.still().complete
        assert cameras[0].get_value("LineInverter", "Line1")
        assert [camera["TriggerActivation"] for camera in cameras[1:]] == ["RisingEdge", "FallingEdge"]
        array.apply(settings.changed(output_line="Line2"))
        assert (cameras[0].get_value("LineMode", "Line2"), cameras[0]["V3_3Enable"]) == ("Output", False)
    assert all(camera["TriggerMode"] == "Off" for camera in cameras)


def test_wired_sync_never_falls_back_on_an_unknown_model(bench):
    bench.add(2, "Acme 9")
    with pytest.raises(PlenorigError, match="no trigger lines are known for model Acme 9"):
        open_array("flir")


def test_software_sync_survives_a_missed_first_trigger(bench):
    bench.add(3)
    with open_array("flir", settings=FAST_SETTINGS.changed(sync="software", rate_hz=20)) as array:
        array.start()
        sets = read_sets(array, 4)
    assert {get_pulse_index(frame) for frame in sets[0].frames.values()} == {2}
    assert all(len({get_pulse_index(frame) for frame in frames.frames.values()}) == 1 for frames in sets)


@pytest.mark.parametrize(
    ("status", "expected_message"), [("Listening", "PTP did not converge"), ("Master", "second PTP master")]
)
def test_ptp_must_converge_on_one_master(bench, monkeypatch, status, expected_message):
    monkeypatch.setattr(triggering, "PTP_TIMEOUT_S", 0)
    bench.add(1, BFS_GIGE, ptp_status="Master")
    bench.add(1, BFS_GIGE, ptp_status=status)
    with (
        open_array("flir", settings=FAST_SETTINGS.changed(sync="ptp")) as array,
        pytest.raises(PlenorigError, match=expected_message),
    ):
        array.start()


def test_auto_exposure_locks_all_cameras_to_the_brightest(bench):
    cameras = bench.add(3, brightness=0.05)
    cameras[1].brightness = 0.1
    with open_array("flir", settings=FAST_SETTINGS) as array:
        drivers.auto_expose(array)
        brightest = array.still().frames["1002"].pixels[-1, -1] / 255
        assert (
            len({(camera["ExposureTime"], camera["Gain"], camera["ExposureAuto"]) for camera in cameras}) == 1
        )
    assert brightest == pytest.approx(0.85, abs=0.05)  # The search ends within 4%.
    assert cameras[0]["ExposureTime"] > 13_000
    assert cameras[0]["Gain"] > 10


def test_a_camera_sending_only_corrupt_frames_does_not_block_sets(bench):
    bench.add(2)[1].faults = dict.fromkeys(range(10_000), "corrupt")
    with open_array("flir", settings=FAST_SETTINGS) as array:
        array.start()
        assert read_sets(array, 1)[0].missing == ("1002",)
        assert array.troubles()[0].endswith("(check its cable, or lower the rate)")
        assert array.health()["1002"].state == "ok"


def test_queue_overflow_leaves_a_gap_and_latest_skips_the_backlog(bench, monkeypatch):
    monkeypatch.setattr(acquisition, "MAX_QUEUE_BYTES", 3 * 2**20)
    bench.add(2)
    with open_array("flir", settings=FAST_SETTINGS) as array:
        array.start()
        wait_until(lambda: array.health()["1001"].received >= 10)
        assert array.read().index >= 7
        wait_until(lambda: array.health()["1001"].received >= 20)
        assert array.latest().index >= 19


def test_a_camera_replugged_while_stopped_is_set_up_again(bench):
    camera = bench.add(2)[1]
    with open_array("flir", settings=FAST_SETTINGS) as array:
        camera.plugged = False
        with pytest.raises(PlenorigError, match="1002 was not found"):
            array.start()
        camera.power_on()
        assert array.still().complete
        camera.power_on()
        array.apply(FAST_SETTINGS.changed(gain_db=2))
        assert array.still().settings["1002"].gain_db == 2


def test_a_reconnected_camera_gets_settings_changed_while_unplugged(bench):
    camera = bench.add(2)[1]
    with open_array("flir", settings=FAST_SETTINGS) as array:
        array.start()
        camera.plugged = False
        read_until(array, lambda sets: array.health()["1002"].state == "unplugged")
        array.apply(FAST_SETTINGS.changed(gain_db=5))
        with bench.lock:
            camera.power_on()
        assert array.still().settings["1002"].gain_db == camera["Gain"] == 5


def test_a_failing_reconnected_camera_does_not_stop_the_others(bench):
    camera = bench.add(2)[1]
    with open_array("flir", settings=FAST_SETTINGS) as array:
        array.start()
        with bench.lock:
            camera.fails_to_start = True
            camera.power_on()
        wait_until(lambda: camera.init_count > 3)
        assert array.latest(30).missing == ("1002",)
        camera.fails_to_start = False
        assert array.still(30).complete


def test_a_timed_take_ends_and_counts_losses_when_all_cameras_disconnect(bench, tmp_path):
    cameras = bench.add(2)

    def unplug_cameras(frames):
        for camera in cameras:
            camera.plugged = False

    with open_array("flir", settings=ArraySettings(rate_hz=20)) as array:
        take = record(array, tmp_path / "take", seconds=1, on_set=unplug_cameras)
    assert len(take) + take.lost_sets == 20
    assert f"{take.lost_sets} of 20 sets were lost whole" in take.losses()
