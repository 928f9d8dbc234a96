"""The Aravis transport, over the real GigE Vision protocol. `.ci/aravis` runs these."""

import socket
from contextlib import closing

import numpy as np
import pytest

from common.errors import PlenorigError
from drivers import ArraySettings, find_cameras, open_array
from drivers.genicam import aravis
from drivers.genicam.aravis import encode_action_packet
from tests.drivers.helpers import read_until, wait_until

SMALL_SETTINGS = ArraySettings(rate_hz=20, sync="software").changed(region=(0, 0, 96, 64))


def test_the_action_packet_has_gige_visions_layout():
    assert encode_action_packet(0x0102030405060708).hex(" ", 4).split() == [
        *("42800100", "00140001"),  # Key, "scheduled", ACTION_CMD; length, request id.
        *("00000001",) * 3,
        *("01020304", "05060708"),
    ]


def test_the_action_is_sent_to_open_cameras(aravis_cameras, monkeypatch):
    with closing(aravis.AravisTransport()) as transport, socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.3", 0))
        listener.settimeout(10)
        monkeypatch.setattr(aravis, "CONTROL_PORT", listener.getsockname()[1])
        transport.find_devices()
        with closing(transport.open_device("CAM3")):
            transport.schedule_action(42)
        assert listener.recv(100) == encode_action_packet(42)


def test_unsupported_settings_raise(aravis_cameras):
    with pytest.raises(PlenorigError, match="no trigger lines are known"):
        open_array("aravis", settings=SMALL_SETTINGS.changed(sync="wired"))
    with pytest.raises(PlenorigError, match=r"need 419 MB/s on a link of 115 MB/s; lower the rate to 5\.4"):
        open_array("aravis", settings=SMALL_SETTINGS.changed(region=None))


def test_every_available_pixel_format(aravis_cameras):
    formats = "BayerRG8", "BayerGR8", "BayerGB8", "BayerBG8", "Mono8"
    settings = SMALL_SETTINGS
    for number, pixel_format in enumerate(formats, 1):
        settings = settings.changed(f"CAM{number}", pixel_format=pixel_format)
    with open_array("aravis", settings=settings) as array:
        assert tuple(frame.pixel_format for frame in array.still().frames.values()) == formats


def test_sets_stay_aligned_through_the_id_wrap_and_packet_loss(aravis_cameras):
    aravis_cameras.kill_camera(4)
    aravis_cameras.start_camera(4, "-r", "30")
    wait_until(lambda: len(find_cameras("aravis")) == 5)
    with open_array("aravis", settings=SMALL_SETTINGS) as array:
        array.start()
        sets = read_until(
            array, lambda sets: any(10 < frame.frame_id < 60000 for frame in sets[-1].frames.values())
        )
        health = array.health()
    # The fakes use the host's wall clock, which the driver does not know. A misaligned camera would be off by
    # one period in every later set; host load affects only a few.
    for name in array.names[1:]:
        pairs = [frame_set.frames for frame_set in sets if {name, "CAM1"} <= frame_set.frames.keys()]
        offsets_ms = [abs(frames[name].timestamp_ns - frames["CAM1"].timestamp_ns) / 1e6 for frames in pairs]
        assert np.percentile(offsets_ms, 90) < 25
    assert max(frame.frame_id for frames in sets for frame in frames.frames.values()) > 65500
    assert health["CAM4"].incomplete > 0
    assert health["CAM4"].missing >= sum("CAM4" in frames.missing for frames in sets) > 0


def test_a_killed_camera_is_reported_and_reconnects(aravis_cameras):
    with open_array("aravis", settings=SMALL_SETTINGS) as array:
        array.start()
        before = array.still()
        aravis_cameras.kill_camera(2)
        read_until(
            array, lambda sets: array.health()["CAM2"].state == "unplugged" and sets[-1].missing == ("CAM2",)
        )
        assert any(line.startswith("camera CAM2: unplugged") for line in array.troubles())
        aravis_cameras.start_camera(2)
        after = array.still(60)
    assert after.index > before.index
    assert after.frames["CAM2"].pixels.shape == (64, 96)
