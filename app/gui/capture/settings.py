"""Camera settings, for the whole array or one camera. The controls show what the cameras read back."""

from dataclasses import asdict
from math import log10
from typing import Any

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QWidget

from app.gui.cameras import Cameras
from app.gui.desk import Desk
from app.gui.jobs import Job
from app.gui.widgets import dialogs
from app.gui.widgets.controls import (
    Choice,
    Slider,
    create_button,
    create_column,
    create_labelled_row,
    create_row,
)
from drivers import PIXEL_FORMATS, ArraySettings, auto_balance, auto_expose, load_settings, save_settings
from drivers.exposure import MAX_GAIN_DB, MIN_EXPOSURE_US

_SENSOR = {
    "exposure_us": ("Exposure, µs", ""),
    "gain_db": ("Gain, dB", ""),
    "white_balance": ("White balance", "Gains of red and blue"),
    "region": ("Region", "Left, top, width, height; the whole sensor if empty"),
    "binning": ("Binning", ""),
    "flip_x": ("Flip", "left to right"),
    "flip_y": ("", "top to bottom"),
    "pixel_format": ("Pixel format", {name: name for name in PIXEL_FORMATS}),
}
_WIRING = {
    "output_line": ("Output line", "The preset of the camera's family if empty"),
    "input_line": ("Input line", "The preset of the camera's family if empty"),
    "supply_3v3": ("3.3 V supply", {True: "on", False: "off"}),
    "edge": ("Trigger edge", ""),
    "invert_output": ("Output", "inverted"),
}


class SettingsPanel(QWidget):
    camera_chosen = pyqtSignal(object)

    def __init__(self, desk: Desk, cameras: Cameras) -> None:
        super().__init__()
        self._desk, self._cameras = desk, cameras
        self._job: Job | None = None
        self._pending: dict[str, float] = {}
        self.camera = Choice({}, self.choose)
        self.exposure = Slider("Exposure", lambda decades: f"{10**decades / 1000:.3g} ms")
        self.exposure.moved.connect(lambda decades: self._slide(exposure_us=int(10**decades)))
        self.gain = Slider("Gain", lambda decibels: f"{decibels:.1f} dB", home=0.0)
        self.gain.moved.connect(lambda decibels: self._slide(gain_db=round(decibels, 1)))
        self.auto_expose = create_button(
            "Auto expose", lambda: cameras.configure("Exposing", auto_expose), tip="Once, for the whole array"
        )
        self.auto_balance = create_button(
            "White balance",
            lambda: cameras.configure("Balancing", lambda array, _: auto_balance(array)),
            tip="Once, for the whole array",
        )
        self.sensor = create_button("Sensor…", self.ask_sensor, tip="Region, binning, flips and pixel format")
        self.sync = create_button("Sync…", self.ask_sync, tip="Rate and triggering")
        self.wiring = create_button("Wiring…", self.ask_wiring, tip="Trigger lines")
        self.setLayout(
            create_column(
                create_labelled_row("For", self.camera),
                self.exposure,
                self.gain,
                create_row(self.auto_expose, self.auto_balance),
                create_row(self.sensor, self.sync, self.wiring),
            )
        )
        cameras.changed.connect(self._refresh)
        desk.workers.jobs_changed.connect(self._slide)

    def choose(self, camera: str | None) -> None:
        self.camera.select(camera)
        self.camera_chosen.emit(camera)
        self._refresh()

    def _refresh(self) -> None:
        array = self._cameras.array
        if array is None:
            return
        self.camera.offer({None: "All cameras", **{name: name for name in array.names}})
        actual = array.actual[self.camera.value() or array.names[0]]
        if not self._pending and not self.exposure.track.isSliderDown():
            self.exposure.display(
                log10(actual.exposure_us), (log10(MIN_EXPOSURE_US), log10(0.98e6 / array.rate_hz))
            )
        if not self._pending and not self.gain.track.isSliderDown():
            self.gain.display(actual.gain_db, (0, max(MAX_GAIN_DB, actual.gain_db)))

    def _slide(self, **values: float) -> None:
        """A drag sends one change at a time to the cameras, always the newest."""
        self._pending |= values
        if self._pending and not self._desk.workers.is_running(self._job):
            values, self._pending = self._pending, {}
            self._job = self._change(self.camera.value(), values)

    def _change(self, camera: str | None, values: dict[str, Any]) -> Job:
        return self._cameras.configure(
            "Setting the cameras", lambda array, _: array.apply(array.settings.changed(camera, **values))
        )

    def _ask(self, title: str, camera: str | None, before: Any, rows: Any) -> dialogs.Form:
        """Only what was edited is sent, so that other cameras keep their own values for the rest."""

        def send(after: Any) -> None:
            edited = {name: value for name, value in asdict(after).items() if value != asdict(before)[name]}
            self._change(camera, edited)

        return dialogs.Form(self, f"{title}: {camera or 'all cameras'}", before, rows, send)

    def _settings(self) -> ArraySettings:
        assert self._cameras.array
        return self._cameras.array.settings

    def ask_sensor(self) -> dialogs.Form:
        camera, settings = self.camera.value(), self._settings()
        return self._ask("Sensor", camera, settings.of(camera) if camera else settings.camera, _SENSOR)

    def ask_wiring(self) -> dialogs.Form:
        camera, settings = self.camera.value(), self._settings()
        return self._ask(
            "Wiring", camera, settings.get_wiring(camera) if camera else settings.wiring, _WIRING
        )

    def ask_sync(self) -> dialogs.Form:
        assert self._cameras.array
        rows = {
            "rate_hz": ("Sets a second", ""),
            "sync": ("Sync", ""),
            "primary": ("Primary camera", {name: name for name in self._cameras.array.names}),
            "link_mb_s": ("Link, MB/s", "From the cameras' connection if empty"),
        }
        return self._ask("Sync", None, self._settings(), rows)

    def load(self) -> None:
        if path := dialogs.ask_file(
            self, "Load camera settings", self._desk.project.folder, "Settings (*.json)"
        ):
            self._cameras.configure("Setting the cameras", lambda array, _: array.apply(load_settings(path)))

    def save(self) -> None:
        suggestion = self._desk.project.new_path("exports", "settings", ".json")
        if path := dialogs.ask_new_file(self, "Save camera settings", suggestion):

            def write() -> None:
                save_settings(self._settings(), path, overwrite=True)
                self._desk.announce_saved(path)

            self._cameras.when_connected(write)
