"""The live light field: a refocused image and EPIs, straight from the running cameras."""

import time
from collections import deque
from dataclasses import replace

from PyQt6.QtWidgets import QWidget

from app.gui.review.panel import create_focus_slider
from app.gui.review.viewer import bind_viewer_signals
from app.gui.widgets.controls import Slider, create_checkbox, create_column, create_row
from app.gui.widgets.stage import Stage
from app.models.live import LiveField, LiveImages
from app.models.review import Review
from calibration import Rig
from drivers import FrameSet


class LiveView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.review = review = Review()
        self.stage = Stage()
        bind_viewer_signals(self.stage, review)
        self.focus = create_focus_slider(review)
        self.aperture = Slider("Aperture", lambda share: f"{share:.0%}", home=1.0)
        self.aperture.moved.connect(lambda share: review.adjust_lens(aperture=share))
        self.show_depth = create_checkbox(
            "Depth", lambda on: review.adjust(overlay="disparity" if on else "none")
        )
        controls = self.focus, self.aperture, self.show_depth
        self.setLayout(create_column(self.stage, create_row(*controls, margin=10, spacing=24), spacing=0))
        self.shown_at: deque[float] = deque(maxlen=20)
        self._maker: tuple[Rig, LiveField] | None = None
        self.setEnabled(False)

    def draw(self, frames: FrameSet, rig: Rig) -> LiveImages | None:
        """On the preview's worker."""
        look = self.review.look if self.review.scene else None
        if self._maker is None or self._maker[0] is not rig:
            self._maker, look = (rig, LiveField(rig)), None
        return self._maker[1].draw(frames, look)

    def display(self, pictures: LiveImages | None) -> None:
        if pictures is None:
            return
        before = self.review.scene
        if before and before.original.optics == pictures.scene.original.optics:
            self.review.update(pictures.scene)
        else:
            self.review.open(pictures.scene)
        self.setEnabled(True)
        self.aperture.display(self.review.look.aperture)
        self.show_depth.setChecked(self.review.look.overlay == "disparity")
        self.shown_at.append(time.monotonic())
        rate = (len(self.shown_at) - 1) / max(self.shown_at[-1] - self.shown_at[0], 1e-3)
        height, width = pictures.frame.size
        self.stage.show_frame(replace(pictures.frame, caption=f"live, {width}×{height}, {rate:.0f} sets/s"))
        self.stage.show_epis(pictures.epis)
