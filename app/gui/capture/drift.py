"""Checks now and then, on the preview's own images, that the rig still holds."""

import time

import calibration
from app.gui.jobs import LatestTaskRunner, Workers
from app.gui.widgets.controls import create_label, set_role
from calibration import Drift, Rig
from calibration.drift import MAX_MISALIGNMENT_PX
from drivers import FrameSet, develop_set

CHECK_EVERY_S = 10.0


class DriftWatch:
    def __init__(self, workers: Workers) -> None:
        self.label = create_label(wrap=True)
        self._worker = LatestTaskRunner(workers, "drift")
        self._rig: Rig | None = None
        self._due = 0.0

    def reset(self, rig: Rig | None, mismatch: str) -> None:
        if rig is None:
            self._say(mismatch or "Not calibrated yet.", "warning" if mismatch else "dim")
        elif rig is not self._rig:
            self._say("Calibrated.", "dim")
            self._due = 0.0
        self._rig = rig

    def offer(self, frames: FrameSet) -> None:
        rig = self._rig
        if rig and frames.complete and time.monotonic() >= self._due and self._worker.is_idle:
            self._due = time.monotonic() + CHECK_EVERY_S
            self._worker.ask(
                lambda: calibration.check_drift(rig, develop_set(frames)),
                lambda drift: self._report(drift) if rig is self._rig else None,
            )

    def _report(self, drift: Drift) -> None:
        if drift.rotation_drifts:
            turns = (f"{bump.camera} has turned by {bump.degrees:.2f}°" for bump in drift.rotation_drifts)
            self._say(
                f"Drift: {', '.join(turns)}. Reconstruction corrects it; calibrate again to be sure.", "bad"
            )
        elif drift.misalignment_px is None or drift.misalignment_px > MAX_MISALIGNMENT_PX:
            self._say(" ".join(drift.notes), "dim" if drift.misalignment_px is None else "bad")
        else:
            self._say(f"The rig holds: aligned to {drift.misalignment_px:.2f} px.", "good")

    def _say(self, text: str, role: str) -> None:
        self.label.setText(text)
        set_role(self.label, role)
