"""Stills, recordings and time-lapses, each stored as a new take with the rig in force."""

import threading
from collections.abc import Callable

from PyQt6.QtWidgets import QDoubleSpinBox, QWidget

import calibration
from app.gui.cameras import Cameras
from app.gui.desk import Desk
from app.gui.jobs import Job
from app.gui.widgets.controls import (
    create_button,
    create_column,
    create_labelled_row,
    create_row,
    create_toggle,
)
from app.workflows.capture import record
from common.progress import Progress
from drivers import CameraArray, FrameSet, Take


def _create_duration_box(when_zero: str) -> QDoubleSpinBox:
    box = QDoubleSpinBox()
    box.setRange(0, 86_400)
    box.setDecimals(1)
    box.setSuffix(" s")
    box.setSpecialValueText(when_zero)
    return box


class RecordPanel(QWidget):
    def __init__(self, desk: Desk, cameras: Cameras) -> None:
        super().__init__()
        self._desk, self._cameras = desk, cameras
        self.job: Job | None = None
        self._stop = threading.Event()
        self.still = create_button("Still", self.take_still, tip="One synchronised set (Space)")
        self.record = create_toggle("● Record", self._toggle, "Every set, raw and lossless (R)", "record")
        self.length, self.interval = _create_duration_box("until stopped"), _create_duration_box("every set")
        self.interval.setToolTip("Seconds between the sets of a time-lapse")
        self.setLayout(
            create_column(
                create_row(self.still, self.record),
                create_labelled_row("Length", self.length),
                create_labelled_row("Interval", self.interval),
            )
        )
        desk.workers.jobs_changed.connect(self._refresh)

    @property
    def is_busy(self) -> bool:
        return self._desk.workers.is_running(self.job)

    def take_still(self) -> None:
        if not self.is_busy:
            self._start("still", sets=1)

    def _toggle(self, on: bool) -> None:
        if on and not self.is_busy:
            self._start("take", seconds=self.length.value() or None, interval_s=self.interval.value() or None)
        elif not on:
            self._stop.set()
        self._refresh()

    def _start(
        self,
        stem: str,
        *,
        sets: int | None = None,
        seconds: float | None = None,
        interval_s: float | None = None,
    ) -> None:
        desk, project, rig = self._desk, self._desk.project, self._cameras.rig
        self._stop = stop = threading.Event()

        def work(array: CameraArray, preview: Callable[[FrameSet], None], progress: Progress) -> Take:
            try:
                return record(
                    array,
                    project.new_path("takes", stem),
                    sets=sets,
                    seconds=seconds,
                    interval_s=interval_s,
                    rig=calibration.to_document(rig) if rig else None,
                    stop=stop,
                    on_set=preview,
                    progress=progress,
                )
            finally:
                desk.workers.post(desk.takes_changed.emit)  # a cancelled recording is kept, too

        self.job = self._cameras.use(
            "Recording", work, lambda take: desk.announce_saved(take.path, take.losses())
        )
        self._refresh()

    def _refresh(self) -> None:
        if not self.is_busy:
            self.record.setChecked(False)
        self.record.setText("■ Stop" if self.record.isChecked() else "● Record")
        for control in (self.still, self.length, self.interval):
            control.setEnabled(not self.is_busy)
