"""Lays out the Capture workspace, and feeds it from the cameras while it is on screen."""

from dataclasses import replace

from PyQt6.QtCore import QTimer
from PyQt6.QtGui import QHideEvent, QKeySequence, QShortcut, QShowEvent
from PyQt6.QtWidgets import QStackedWidget, QWidget

from app.gui.cameras import Cameras
from app.gui.capture.drift import DriftWatch
from app.gui.capture.gauges import HealthTable, Histogram
from app.gui.capture.live import LiveView
from app.gui.capture.recording import RecordPanel
from app.gui.capture.settings import SettingsPanel
from app.gui.capture.takes import TakeList
from app.gui.desk import Desk
from app.gui.widgets import dialogs
from app.gui.widgets.controls import (
    Choice,
    create_button,
    create_column,
    create_label,
    create_row,
    create_section,
    create_sidebar,
    create_toggle,
)
from app.gui.widgets.wall import CameraWall
from app.models.live import LiveImages
from app.models.monitor import Levels, OverlayOptions, TileImage, render_tile_images
from common.errors import PlenorigError
from drivers import FrameSet

ARRAYS = {"virtual": "Virtual array", "flir": "FLIR, through PySpin", "aravis": "GenICam, through Aravis"}
Preview = tuple[FrameSet, dict[str, Levels], dict[str, TileImage] | LiveImages | None]


class CaptureWorkspace(QWidget):
    def __init__(self, desk: Desk, cameras: Cameras) -> None:
        super().__init__()
        self._desk, self._cameras = desk, cameras
        self._aids, self._is_live = OverlayOptions(), False
        self._tiles = CameraWall(cameras)
        self.wall, self.live_view = self._tiles.wall, LiveView()
        self._views = QStackedWidget()
        self._views.addWidget(self._tiles)
        self._views.addWidget(self.live_view)
        self.live = create_toggle("Live light field", self.set_live, "Refocus the running cameras (L)")
        self.actual = create_toggle("1:1", self._show_actual_pixels, "One camera pixel to a screen pixel (Z)")
        self.clipping = create_toggle(
            "Clipping", lambda on: self._aid(clipping=on), "Mark full-scale pixels in red (C)"
        )
        self.peaking = create_toggle(
            "Focus aid", lambda on: self._aid(peaking=on), "Mark sharp edges in green (F)"
        )
        self._advice = create_label(role="dim")
        self._advice.setMinimumWidth(40)
        toolbar = create_row(
            self.live, self._advice, self.actual, self.clipping, self.peaking, margin=6, grow=self._advice
        )
        self.takes = TakeList(desk)

        self.array = Choice(ARRAYS, self._choose_array)
        self.serials = create_button("Serials…", self._ask_serials, tip="Choose which cameras to use")
        self.drift = DriftWatch(desk.workers)
        self.recorder, self.settings = RecordPanel(desk, cameras), SettingsPanel(desk, cameras)
        self.histogram, self.health = Histogram(), HealthTable()
        side = create_sidebar(
            create_section("Array", create_row(self.array, self.serials, grow=self.array), self.drift.label),
            create_section("Record", self.recorder),
            create_section("Exposure", self.settings, self.histogram),
            create_section("Sync health", self.health),
        )
        self.setLayout(
            create_row(create_column(toolbar, self._views, self.takes, spacing=0), side, spacing=0)
        )

        self.wall.picked.connect(
            lambda name: self.settings.choose(None if name == self.settings.camera.value() else name)
        )
        self.wall.zoomed.connect(lambda zoom: self.actual.setChecked(zoom.scale is not None))
        self.settings.camera_chosen.connect(self.wall.select)
        cameras.changed.connect(self._refresh)
        desk.workers.jobs_changed.connect(self._lock_settings)
        self._health_timer = QTimer(self)
        self._health_timer.timeout.connect(self._refresh_health)
        keys = {"L": self.live, "Z": self.actual, "C": self.clipping, "F": self.peaking}
        for key, control in (keys | {"Space": self.recorder.still, "R": self.recorder.record}).items():
            QShortcut(QKeySequence(key), self).activated.connect(control.click)
        self._refresh()

    def showEvent(self, event: QShowEvent | None) -> None:
        self._cameras.watch(self._look_at, self._display)
        self._health_timer.start(500)

    def hideEvent(self, event: QHideEvent | None) -> None:
        self._cameras.unwatch(self._display)
        self._health_timer.stop()

    def set_live(self, on: bool) -> None:
        self._is_live = on and self._cameras.rig is not None
        self.live.setChecked(self._is_live)
        self.live_view.shown_at.clear()
        self._views.setCurrentIndex(int(self._is_live))
        for aid in (self.clipping, self.peaking):
            aid.setEnabled(not self._is_live)
        advice = (
            "Click to focus; drag the lines to slice."
            if self._is_live
            else "Double-click a camera to enlarge it."
        )
        self._advice.setText(f"  {advice if self._cameras.rig else 'Calibrate to switch this on.'}")

    def _show_actual_pixels(self, on: bool) -> None:
        self.wall.show_actual_pixels(on)
        self.live_view.stage.show_actual_pixels(on)

    def _aid(self, **changes: bool) -> None:
        self._aids = replace(self._aids, **changes)

    def _look_at(self, frames: FrameSet) -> Preview:
        """On the preview's worker."""
        levels = {name: Levels.of(frame) for name, frame in frames.frames.items()}
        if self._is_live and (rig := self._cameras.rig):
            try:
                return frames, levels, self.live_view.draw(frames, rig)
            except Exception:
                self._is_live = False  # or every set would fail in the same way
                self._desk.workers.post(self.set_live, False)
                raise
        return (
            frames,
            levels,
            render_tile_images(frames, replace(self._aids, width_px=self.wall.wanted_width_px)),
        )

    def _display(self, preview: Preview) -> None:
        frames, levels, pictures = preview
        chosen = self.settings.camera.value()
        self.histogram.display({name: each for name, each in levels.items() if chosen in (None, name)})
        self.drift.offer(frames)
        if not isinstance(pictures, dict):
            self.live_view.display(pictures)
            return
        for name in pictures.keys() & self.wall.tiles.keys():
            sharpness = pictures[name].sharpness
            self.wall.tiles[name].note = "" if sharpness is None else f"sharpness {sharpness:.1f}"
        self.wall.display({name: (tile.picture, tile.size) for name, tile in pictures.items()})

    def _refresh_health(self) -> None:
        health = self._cameras.array.health() if self._cameras.array else {}
        self.health.display(health)
        for name in health.keys() & self.wall.tiles.keys():
            self.wall.tiles[name].trouble = "" if health[name].state == "ok" else health[name].state
            self.wall.tiles[name].update()

    def _refresh(self) -> None:
        cameras, kind = self._cameras, self._desk.project.choices.array
        replay = {"replay": "Replay of a take"} if cameras.array and cameras.array.kind == "replay" else {}
        self.array.offer(ARRAYS | replay)
        self.array.select("replay" if replay else kind)
        self.serials.setVisible(kind != "virtual")
        self.recorder.setEnabled(cameras.array is not None)
        self._lock_settings()
        self.live.setEnabled(cameras.rig is not None)
        self.drift.reset(cameras.rig, cameras.mismatch)
        self.set_live(self._is_live)
        self._refresh_health()

    def _lock_settings(self) -> None:
        array = self._cameras.array
        self.settings.setEnabled(array is not None and array.kind != "replay" and not self.recorder.is_busy)

    def require_idle(self) -> None:
        if self.recorder.is_busy:
            self._refresh()
            raise PlenorigError("a recording is under way; stop it first")

    def _choose_array(self, kind: str, **more: object) -> None:
        if kind in ARRAYS:
            self.require_idle()
            self._desk.project.choose(array=kind, poses=None, **more)
            self._desk.switch_to(self._desk.project)

    def _ask_serials(self) -> None:
        rows = {"serials": ("Serial numbers", "In order, with commas; every camera that is found if empty")}
        choices = self._desk.project.choices
        dialogs.Form(
            self, "Cameras", choices, rows, lambda new: self._choose_array(new.array, serials=new.serials)
        )
