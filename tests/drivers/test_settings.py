import json
from pathlib import Path

import pytest

from common.errors import PlenorigError
from drivers import ArraySettings, CameraSettings, load_settings, save_settings

SETTINGS = (
    ArraySettings(rate_hz=12.5, sync="external")
    .changed(exposure_us=2500, region=(8, 4, 64, 32), edge="FallingEdge")
    .changed("левая", gain_db=3, white_balance=(1.5, 2.0), input_line="Line0")
)


def test_an_array_wide_value_replaces_only_its_overrides():
    assert (SETTINGS.of("левая").gain_db, SETTINGS.of("other").gain_db) == (3, 0)
    assert SETTINGS.of("левая").region == (8, 4, 64, 32)
    assert (SETTINGS.get_wiring("левая").input_line, SETTINGS.get_wiring("левая").edge) == (
        "Line0",
        "FallingEdge",
    )
    uniform = SETTINGS.changed(gain_db=1)
    assert (uniform.of("левая").gain_db, uniform.of("левая").white_balance) == (1, (1.5, 2.0))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_settings_load_equal(tmp_path, encoding):
    path = tmp_path / "settings.json"
    save_settings(SETTINGS, path)
    path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert load_settings(path) == SETTINGS


def test_version_1_opens():
    assert load_settings(Path(__file__).parent / "fixtures/settings-1.json") == SETTINGS


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ({"rate": 5}, "no setting 'rate'"),
        ({"camera": {"exposure": 5}}, "no setting 'exposure'"),
        ({"overrides": {"a": {"gian_db": 5}}}, "camera a: there is no setting 'gian_db'"),
        ({"overrides": {"a": {"binning": "two"}}}, "camera a: binning"),
        ({"rate_hz": 0}, "rate must be from 0.001"),
        ({"sync": "wire"}, "sync"),
        ({"camera": {"region": [1, 0, 64, 64]}}, "even numbers"),
        ({"camera": {"pixel_format": "Mono12p"}}, "pixel format must be one of"),
        ({"camera": {"exposure_us": float("nan")}}, "exposure must be from .* not nan"),
        ({"camera": {"white_balance": [1e308, 1]}}, "gains must be from"),
        ({"camera": None}, "camera"),
        ({"version": 2}, "upgrade"),
    ],
)
def test_an_invalid_file_raises_a_one_line_error(tmp_path, content, expected_message):
    path = tmp_path / "settings.json"
    path.write_text(json.dumps({"format": "plenorig-settings", "version": 1} | content))
    with pytest.raises(PlenorigError, match=f"settings.json.*{expected_message}") as raised:
        load_settings(path)
    assert "\n" not in str(raised.value)


def test_the_sensor_region_undoes_binning_and_flips():
    settings = CameraSettings(region=(4, 2, 10, 6), binning=2, flip_x=True)
    assert settings.get_sensor_region((100, 60)) == (72, 4, 20, 12)
