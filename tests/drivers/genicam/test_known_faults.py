"""Regression tests for fifteen faults that users of other FLIR drivers have reported."""

import os
import threading

import pytest

import drivers
from app.workflows.capture import record
from app.workflows.doctor import check_wiring
from common.errors import PlenorigError
from drivers import ArraySettings, open_array
from drivers.genicam import bandwidth
from tests.drivers import fake_pyspin
from tests.drivers.fake_cameras import BFS, BFS_GIGE, GS3, get_pulse_index
from tests.drivers.helpers import read_sets, read_until, wait_until

FAST_SETTINGS = ArraySettings(rate_hz=60)


def get_pulse_indices(frames):
    return {get_pulse_index(frame) for frame in frames.frames.values()}


def test_01_the_system_is_released_once_even_while_a_traceback_is_held(bench):
    bench.add(2)[1].fails_to_start = True
    with open_array("flir") as array:
        assert len(drivers.find_cameras("flir")) == 2
        with pytest.raises(PlenorigError, match="1002 did not start") as raised:
            array.start()
    array.close()
    assert raised.value.__traceback__
    assert bench.system.releases == 1


def test_02_all_cameras_run_in_one_process_and_a_camera_in_use_is_reported(bench, monkeypatch):
    bench.add(6)
    callers, get_next_image = set(), fake_pyspin.CameraPtr.GetNextImage

    def record_caller(camera, timeout_ms):
        callers.add((os.getpid(), threading.current_thread().name))
        return get_next_image(camera, timeout_ms)

    monkeypatch.setattr(fake_pyspin.CameraPtr, "GetNextImage", record_caller)
    with open_array("flir") as array:
        assert len(array.still().frames) == 6
    assert callers == {(os.getpid(), f"camera {name}") for name in array.names}
    bench.cameras[2].failing_init_count = 99
    with pytest.raises(PlenorigError, match="1003 did not open; close SpinView"):
        open_array("flir")


def test_03_only_the_selected_cameras_are_initialised(bench):
    cameras = bench.add(3)
    assert [info.serial for info in drivers.find_cameras("flir")] == ["1001", "1002", "1003"]
    with open_array("flir", ["1003", "1001"]) as array:
        assert array.names == ("1003", "1001")
    assert [camera.init_count for camera in cameras] == [1, 0, 1]
    assert not cameras[1].values


def test_04_every_camera_is_armed_before_the_first_pulse(bench):
    bench.add(8)
    with open_array("flir", settings=FAST_SETTINGS.changed(primary="1003")) as array:
        array.start()
        first = read_sets(array, 1)[0]
    assert (first.complete, get_pulse_indices(first)) == (True, {0})
    assert bench.events[7:9] == [("start", "1003"), ("stop", "1003")]


def test_04_a_generator_that_was_already_running_shifts_no_camera(bench):
    for number, camera in enumerate(bench.add(4)):
        camera.faults = dict.fromkeys(range(8 + 3 * number), "miss")
    with open_array("flir", settings=FAST_SETTINGS.changed(sync="external")) as array:
        array.start()
        bench.generate(60)
        sets = read_until(array, lambda sets: sets[-1].complete)
    assert all(len(get_pulse_indices(frames)) == 1 for frames in sets)


def test_05_frames_lost_independently_never_shift_a_set(bench):
    cameras = bench.add(3)
    cameras[0].faults = {2: "drop", 3: "drop", 9: "corrupt"}
    cameras[1].faults = {0: "drop", 4: "miss", 5: "drop", 9: "drop"}
    cameras[2].faults = {5: "miss", 6: "corrupt", 9: "drop"}
    with open_array("flir", settings=FAST_SETTINGS) as array:
        array.start()
        sets = read_until(array, lambda sets: sets[-1].index >= 11)
        health = array.health()
    assert all(get_pulse_indices(frames) == {frames.index} for frames in sets)
    assert [frames.index for frames in sets if frames.complete] == [1, 7, 8, 10, 11]
    counts = [
        (entry.missing, entry.dropped, entry.incomplete, entry.missed_triggers) for entry in health.values()
    ]
    assert counts == [(3, 2, 1, 0), (4, 2, 0, 1), (3, 1, 1, 1)]


@pytest.mark.parametrize("model", [BFS, GS3])
def test_06_trigger_overlap_is_set_and_read_back(bench, model):
    cameras = bench.add(2, model)
    with open_array("flir", settings=FAST_SETTINGS) as array:
        array.start()
        read_sets(array, 6)
        assert array.health()["1002"].rate_hz == pytest.approx(60, rel=0.05)  # Far from half of it.
        cameras[1].values["TriggerOverlap", None] = "Off"
        assert [result.verdict for result in check_wiring(array, 0.3)] == ["ok", "fail"]
    cameras[1].ignored_nodes = {"TriggerOverlap"}
    with pytest.raises(PlenorigError, match="1002: TriggerOverlap was set to ReadOut but reads back as Off"):
        open_array("flir")


def test_07_ids_may_start_anywhere_and_wrap(bench):
    for camera, first_id in zip(bench.add(3, BFS_GIGE), (1, 4711, 65533), strict=True):
        camera.first_id = first_id
        camera.power_on()
    with open_array("flir", settings=FAST_SETTINGS) as array:
        array.start()
        sets = read_sets(array, 6)
        assert not array.troubles()
    assert [get_pulse_indices(frames) for frames in sets] == [{number} for number in range(6)]
    assert [frames.frames["1003"].frame_id for frames in sets] == [65533, 65534, 65535, 1, 2, 3]


def test_08_a_link_is_budgeted_before_starting(bench):
    bench.add(4, BFS_GIGE)
    oversubscribed = ArraySettings(rate_hz=50, link_mb_s=1)  # A set is 4 × 96 × 64 bytes.
    with pytest.raises(PlenorigError, match=r"1001, 1002, 1003, 1004 need .* lower the rate to 40\.6 sets"):
        open_array("flir", settings=oversubscribed)
    assert not bench.events
    with open_array("flir", settings=oversubscribed, fit_rate=True) as array:
        assert 38 <= array.rate_hz <= 40  # The cameras' throughput limits come in coarse steps.
    bench.cameras[0].interface = bench.cameras[1].interface = 1
    with open_array("flir", settings=oversubscribed) as array:
        assert array.rate_hz == 50


def test_09_triggered_cameras_cannot_exceed_the_link_together(bench):
    cameras = bench.add(2, BFS_GIGE)
    with open_array("flir", settings=ArraySettings(rate_hz=2).changed("1002", pixel_format="Mono16")):
        small, large = (camera["DeviceLinkThroughputLimit"] for camera in cameras)
        assert [camera["GevSCPSPacketSize"] for camera in cameras] == [8996, 8996]
    assert 100e6 < small + large <= 125e6
    assert large == pytest.approx(2 * small, abs=32_000)  # Two steps of the node.


def test_10_insufficient_usb_memory_is_reported_and_not_modified(bench, monkeypatch):
    monkeypatch.setattr("tests.drivers.fake_cameras.SENSOR", (1440, 1080))
    cameras = bench.add(5)
    bandwidth.USBFS_MEMORY.write_text("16\n")
    with open_array("flir") as array:
        with pytest.raises(PlenorigError, match=r"Linux allows 16 MB; run: echo 1000 \| sudo tee"):
            array.start()
        assert not bench.events
        assert bandwidth.USBFS_MEMORY.read_text() == "16\n"
        bandwidth.USBFS_MEMORY.write_text("100\n")
        array.start()
        assert (
            sum(camera["StreamBufferCountManual"] * camera["PayloadSize"] for camera in cameras) < 100 * 2**20
        )


def test_11_an_unresponsive_camera_is_reported_while_the_others_continue(bench):
    cameras = bench.add(3)
    with open_array("flir", settings=FAST_SETTINGS) as array:
        array.start()
        array.still()
        cameras[1].drops_all_frames = True
        sets = read_until(array, lambda sets: array.health()["1002"].state == "silent")
        assert sets[-1].missing == ("1002",)
        assert [line.partition(",")[0] for line in array.troubles()] == ["camera 1002: silent"]
        cameras[1].drops_all_frames = False
        assert len(get_pulse_indices(array.still())) == 1
        health = array.health()["1002"]
    assert health.state == "ok"
    assert health.dropped == health.missing > 0


def test_12_opening_is_retried_and_a_partial_start_is_undone(bench):
    cameras = bench.add(4)
    cameras[2].failing_init_count = 2
    cameras[0].fails_to_start = True
    with open_array("flir") as array:
        with pytest.raises(PlenorigError, match=r"camera 1001 did not start: .*-1010"):
            array.start()
        assert not array.running
        assert not any(camera.streaming for camera in cameras)
        cameras[0].fails_to_start = False
        assert array.still().complete
    assert [camera.init_count for camera in cameras] == [1, 1, 3, 1]


@pytest.mark.parametrize(("camera_index", "only_times_out"), [(0, False), (1, False), (1, True)])
def test_13_an_unplugged_camera_is_named_and_rejoins_the_same_take(
    bench, tmp_path, camera_index, only_times_out
):
    camera = bench.add(3)[camera_index]
    bench.system.removal_is_a_timeout = only_times_out
    stop, messages = threading.Event(), []

    def toggle_power(step, fraction):
        messages.append(step)
        with bench.lock:
            if len(messages) == 3:
                camera.plugged = False
            elif (
                not camera.plugged
                and sum(f"camera {camera.serial}: unplugged" in message for message in messages) > 3
            ):
                camera.power_on()

    def stop_after_reconnection(frames):
        if camera.power_cycle_count == 2 and frames.complete and ("start", camera.serial) in bench.events[3:]:
            stop.set()

    with open_array("flir", settings=FAST_SETTINGS.changed(gain_db=3)) as array:
        take = record(
            array, tmp_path / "take", stop=stop, on_set=stop_after_reconnection, progress=toggle_power
        )
        assert camera["Gain"] == 3
    sets = list(take)
    assert all(len(get_pulse_indices(frames)) == 1 for frames in sets)
    assert sets[0].complete
    assert sets[-1].complete
    # Set numbers keep counting periods through the gap, to within one for the restart's new phase.
    assert sets[-1].index == pytest.approx(take.time_s(sets[-1].index) * 60, abs=1)
    assert any(
        ("lost whole" if camera_index == 0 else "camera 1002 is missing") in line for line in take.losses()
    )


def test_14_a_camera_left_streaming_is_stopped_and_an_ignored_write_raises(bench):
    cameras = bench.add(2)
    cameras[0].acquiring = True
    cameras[0].values |= {("Width", None): 16, ("TriggerMode", "FrameStart"): "On"}
    with open_array("flir") as array:
        assert array.still().frames["1001"].pixels.shape == (64, 96)
    cameras[1].ignored_nodes = {"PixelFormat"}
    with pytest.raises(PlenorigError, match="1002: PixelFormat was set to Mono8 but reads back as BayerRG8"):
        open_array("flir", settings=FAST_SETTINGS.changed(pixel_format="Mono8"))


def test_15_a_missing_wire_is_named_with_its_line(bench, tmp_path):
    bench.add(3)[2].wired_to = None
    with open_array("flir", settings=FAST_SETTINGS) as array:
        array.start()
        wait_until(lambda: array.health()["1003"].state == "silent")
        with pytest.raises(PlenorigError, match=r"1003: silent.*trigger wire to its Line3"):
            array.still(0.2)
        results = list(check_wiring(array, 0.3))
        assert array.settings.sync == "wired"
    assert [result.verdict for result in results] == ["ok", "ok", "fail"]
    assert results[2].remedy == "check the trigger wire to its Line3"
