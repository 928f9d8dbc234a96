import sys

import pytest

import calibration
import drivers
from app.cli import run

TAKE_FRAMES = 16


def true_rig(array):
    cameras = [
        calibration.Camera(
            name,
            calibration.Lens(
                true.size,
                tuple(true.matrix.diagonal()[:2]),
                tuple(true.matrix[:2, 2]),
                tuple(true.distortion),
            ),
            true.rotation,
            true.position_mm,
        )
        for name, true in array.truth.items()
    ]
    return calibration.Rig.from_cameras(cameras)


@pytest.fixture(scope="session")
def take(tmp_path_factory):
    """A moving scene from four corner cameras, with their rig. Tests that change it work on a copy."""
    path = tmp_path_factory.mktemp("takes") / "prise é"
    with (
        drivers.VirtualArray([(0, 0), (2, 0), (0, 2), (2, 2)], size=(128, 96), mm_per_step=30) as array,
        drivers.Recorder(path, array, rig=calibration.to_document(true_rig(array))) as recorder,
    ):
        array.start()
        for _ in range(TAKE_FRAMES):
            recorder.add(array.read())
    return path


@pytest.fixture
def plenorig(monkeypatch, capfd):
    """Run a command in this process. Gives what it printed, or with `fails=True` its one-line error."""

    def command(*words, fails=False):
        monkeypatch.setattr(sys, "argv", ["plenorig", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            run()
        printed = capfd.readouterr()
        assert bool(stop.value.code) == fails, stop.value.code
        assert not printed.err
        if not fails:
            return printed.out
        assert "\n" not in stop.value.code
        return stop.value.code

    return command
