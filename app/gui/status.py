"""The status bar: jobs, device, rate, sync and disk."""

from PyQt6.QtCore import QTimer
from PyQt6.QtWidgets import QProgressBar, QSizePolicy, QStatusBar

from app.gui.cameras import Cameras
from app.gui.desk import Desk
from app.gui.jobs import LatestTaskRunner
from app.gui.widgets.controls import (
    create_button,
    create_container_widget,
    create_label,
    create_row,
    set_role,
)
from app.workflows.capture import set_bytes

LOW_DISK_S = 60
"""With less recording time left than this, the disk's figure turns red."""


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def _get_device_name(device: str | None) -> str:
    if device != "auto":
        return (device or "…").upper()
    from recon.devices import choose_device

    return choose_device().type.upper()


class StatusBar(QStatusBar):
    def __init__(self, desk: Desk, cameras: Cameras) -> None:
        super().__init__()
        self._desk, self._cameras = desk, cameras
        self.setSizeGripEnabled(False)
        self.activity = create_label()
        self.activity.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.bar.setFixedWidth(140)
        self.cancel = create_button("Cancel", self.cancel_job, "quiet", "Stop the newest job (Esc)")
        self.activity.setFixedHeight(self.cancel.sizeHint().height())
        self.addWidget(
            create_container_widget(
                create_row(create_label(" "), self.bar, self.cancel, self.activity, grow=self.activity)
            ),
            1,
        )
        self.device, self.rate, self.sync, self.disk = (create_label(role="dim") for _ in range(4))
        self.addPermanentWidget(
            create_container_widget(
                create_row(self.device, self.rate, self.sync, self.disk, create_label(), spacing=18)
            )
        )
        self._last_word, self._slow_reads = "", LatestTaskRunner(desk.workers, "status")
        self._job_timer, self._timer = QTimer(self), QTimer(self)
        self._job_timer.timeout.connect(self._show_job)
        self._timer.timeout.connect(self._refresh)
        self._timer.start(1000)
        desk.workers.jobs_changed.connect(self._show_job)
        desk.done.connect(self._say)
        cameras.changed.connect(self._refresh)
        self._show_job()

    def cancel_job(self) -> None:
        if jobs := self._desk.workers.jobs:
            jobs[-1].cancel()
            self._say(f"Cancelled: {jobs[-1].title}")

    def _say(self, words: str) -> None:
        self._last_word = words
        self._show_job()

    def _show_job(self) -> None:
        jobs = self._desk.workers.jobs
        self.bar.setVisible(bool(jobs))
        self.cancel.setVisible(bool(jobs))
        if not jobs:
            self._job_timer.stop()
            self.activity.setText(self._last_word)
            return
        job, others = jobs[-1], f" (and {len(jobs) - 1} more)" * (len(jobs) > 1)
        step = "Stopping" if job.cancelled.is_set() else job.step
        self.activity.setText(f"{job.title}{others}" + f": {step[:1].lower()}{step[1:]}" * bool(step))
        self.bar.setValue(round(100 * job.fraction))
        self._job_timer.start(100)

    def _refresh(self) -> None:
        array, project, device = self._cameras.array, self._desk.project, self._desk.ready_device
        # A network disk or a GPU driver can be slow to answer.
        self._slow_reads.ask(lambda: (project.free_bytes(), _get_device_name(device)), self._show_slow)
        health = list(array.health().values()) if array and array.running else []
        self.rate.setText(
            f"{min(each.rate_hz for each in health):.1f} sets/s"
            if health
            else "Cameras idle"
            if array
            else "No cameras"
        )
        troubles = array.troubles() if array and health else []
        skew = f", skew {max(each.skew_us for each in health):.0f} µs" if health else ""
        self.sync.setText(
            f"Sync: {array.settings.sync}{skew}{', losing frames' * bool(troubles)}" if array else ""
        )
        self.sync.setToolTip("\n".join(troubles))
        set_role(self.sync, "bad" if troubles else "dim")

    def _show_slow(self, readings: tuple[int, str]) -> None:
        (free, device), array = readings, self._cameras.array
        self.device.setText(f"Device: {device}")
        seconds = free / (set_bytes(array) * array.rate_hz) if array else None
        self.disk.setText(
            f"Disk: {free / 1e9:.0f} GB" + (f", {_format_duration(seconds)} of video" if seconds else "")
        )
        set_role(self.disk, "bad" if seconds and seconds < LOW_DISK_S else "dim")
