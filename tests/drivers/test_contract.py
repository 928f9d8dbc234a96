"""The contract that every `CameraArray` implementation must satisfy.

To run it on real cameras, set PLENORIG_TEST_CAMERAS to "flir" or "aravis", and PLENORIG_TEST_SETTINGS to a
settings file if they are not wired in the default way.
"""

import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import drivers
from app.workflows.capture import record
from common.errors import PlenorigError
from drivers import ArraySettings, Recorder, ReplayArray, VirtualArray, open_array, open_take
from tests.drivers.fake_cameras import BFS, BFS_GIGE, GS3
from tests.drivers.helpers import read_sets, read_until

FAKE_FLIR = {
    "blackfly-wired": (BFS, "wired"),
    "grasshopper-wired": (GS3, "wired"),
    "blackfly-external": (BFS, "external"),
    "grasshopper-software": (GS3, "software"),
    "blackfly-ptp": (BFS_GIGE, "ptp"),
}


def open_test_array(kind, request, directory):
    if kind in FAKE_FLIR:
        model, sync = FAKE_FLIR[kind]
        bus = request.getfixturevalue("bench")
        bus.add(3, model)
        if sync == "external":
            bus.generate(50)
        return open_array("flir", settings=ArraySettings(rate_hz=50, sync=sync))
    if kind == "aravis":
        request.getfixturevalue("aravis_cameras")
        settings = ArraySettings(rate_hz=10, sync="software").changed(region=(0, 0, 96, 64))
        return open_array("aravis", settings=settings)
    if kind == "real":
        if not (cameras := os.environ.get("PLENORIG_TEST_CAMERAS")):
            pytest.skip("set PLENORIG_TEST_CAMERAS=flir or aravis to test real cameras")
        saved = os.environ.get("PLENORIG_TEST_SETTINGS")
        return open_array(cameras, settings=drivers.load_settings(Path(saved)) if saved else None)
    virtual = VirtualArray(size=(96, 64))
    return (
        virtual
        if kind == "virtual"
        else ReplayArray(record(virtual, directory / "source", sets=4), loop=True)
    )


@pytest.fixture(params=["virtual", "replay", *FAKE_FLIR, "aravis", "real"])
def array(request, tmp_path):
    with open_test_array(request.param, request, tmp_path) as opened:
        yield opened


def test_sets_are_ordered_simultaneous_and_accounted_for(array):
    assert len(set(array.names)) == len({camera.serial for camera in array.cameras}) == len(array.cameras)
    array.start()
    sets = read_until(array, lambda sets: sum(frames.complete for frames in sets) == 8)
    array.stop()
    for earlier, later in pairwise(sets):
        assert earlier.index < later.index
        assert earlier.time_ns < later.time_ns
    for frames in sets:
        assert sorted([*frames.frames, *frames.missing]) == sorted(array.names)
        assert frames.skew_us <= 0.5e6 / array.rate_hz
        for name, frame in frames.frames.items():
            actual = frames.settings[name]
            assert actual == array.actual[name]
            assert (frame.pixels.shape[::-1], frame.pixel_format) == (actual.region[2:], actual.pixel_format)
            assert drivers.develop(frame).shape[:2] == frame.pixels.shape
    totals = {health.received + health.missing for health in array.health().values()}
    assert len(totals) == 1
    assert totals.pop() > sets[-1].index


def test_frames_stay_valid_after_later_reads(array):
    with array.streaming():
        first = array.still()
        copies = {name: frame.pixels.copy() for name, frame in first.frames.items()}
        read_sets(array, 3)
    array.close()
    assert all(np.array_equal(first.frames[name].pixels, copy) for name, copy in copies.items())
    assert all(len(np.unique(copy)) > 1 for copy in copies.values())


def test_lifecycle(array):
    with pytest.raises(PlenorigError, match="not running"):
        array.read()
    for _ in range(2):
        assert array.still().complete
        assert not array.running
    array.start()
    array.start()
    first = array.still()
    assert array.running
    assert array.latest(30).index > first.index
    array.close()
    array.close()
    with pytest.raises(PlenorigError, match="closed"):
        array.start()


def test_settings_change_while_running_and_are_read_back(array):
    requested = array.settings.changed(exposure_us=4000, white_balance=(1.5, 2.0))
    requested = requested.changed(array.names[-1], exposure_us=3500)
    if array.kind == "replay":
        with pytest.raises(PlenorigError, match="cannot change"):
            array.apply(requested)
        return
    array.start()
    array.apply(requested)
    before = array.still()
    # Sensors round the exposure to whole lines, of up to 50 µs.
    assert before.settings[array.names[0]].exposure_us == pytest.approx(4000, abs=50)
    assert before.settings[array.names[-1]].exposure_us == pytest.approx(3500, abs=50)
    assert before.frames[array.names[0]].white_balance == (1.5, 2.0)
    array.apply(requested.changed(region=(16, 8, 64, 32), pixel_format="Mono16"))
    after = array.still()
    assert after.index > before.index
    assert {(frame.pixels.shape, frame.pixels.dtype.name) for frame in after.frames.values()} == {
        ((32, 64), "uint16")
    }


@pytest.mark.parametrize("values", [{"region": (0, 0, 40000, 40000)}, {"gain_db": 900}])
def test_a_rejected_setting_changes_nothing(array, values):
    settings, actual = array.settings, dict(array.actual)
    array.start()
    with pytest.raises(PlenorigError):
        array.apply(settings.changed(array.names[0], exposure_us=5000).changed(array.names[-1], **values))
    assert (array.settings, array.actual) == (settings, actual)
    assert array.still().complete


def test_a_take_stores_exactly_the_sets_that_were_read(array, tmp_path):
    with array.streaming(), Recorder(tmp_path / "take", array, rig={"any": ["thing"]}) as recorder:
        sets = read_sets(array, 5)
        for frames in sets:
            recorder.add(frames)
    take = open_take(tmp_path / "take")
    assert (take.cameras, take.settings, take.actual) == (array.cameras, array.settings, array.actual)
    assert take.rig == {"any": ["thing"]}
    assert take.skew_us == max(frames.skew_us for frames in sets)
    for original, stored in zip(sets, take, strict=True):
        assert (stored.index, stored.missing) == (original.index - sets[0].index, original.missing)
        for name, frame in original.frames.items():
            assert np.array_equal(stored.frames[name].pixels, frame.pixels)
            assert vars(stored.frames[name]) | {"pixels": None} == vars(frame) | {"pixels": None}
