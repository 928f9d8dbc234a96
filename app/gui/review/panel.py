"""The Review workspace's controls. Each changes the model, and all redraw from it."""

import time
from collections.abc import Callable

from PyQt6.QtCore import Qt, QTimer
from PyQt6.QtWidgets import QWidget

from app.gui.review.pad import ViewpointPad
from app.gui.widgets.controls import (
    Choice,
    Segments,
    Slider,
    create_button,
    create_checkbox,
    create_column,
    create_label,
    create_labelled_row,
    create_row,
    create_section,
    create_toggle,
)
from app.models.review import Review, compute_focus_range, describe_disparity
from recon.rendering import SHAPES

LOOP_S = 3.0
LENSES = {
    "refocus": ("Refocus", "A lens as wide as the aperture (1)"),
    "pinhole": ("Pinhole", "One sharp view, from anywhere among the cameras (2)"),
    "all-in-focus": ("All sharp", "All in focus: every pixel focused at its own depth (3)"),
    "median": ("Median", "The median of the views, which sees through occluders (4)"),
}
OVERLAYS = {
    "none": "None",
    "disparity": "Disparity",
    "confidence": "Confidence",
    "disaster": "Disaster areas",
    "error": "Error map",
}


def create_focus_slider(review: Review) -> Slider:
    """Far on the left, near on the right. It follows the model from then on."""
    slider = Slider("Focus", lambda disparity: describe_disparity(review.field, disparity))
    slider.moved.connect(review.focus_to)
    slider.held.connect(lambda held: review.adjust(dragging=held))
    review.listeners.append(lambda: slider.display(review.look.focus, compute_focus_range(review.field)))
    return slider


class ViewStatePanel(QWidget):
    def __init__(self, review: Review) -> None:
        super().__init__()
        self._review = review
        self.lens = Segments(LENSES, lambda lens: review.adjust(lens=lens), padding=5)
        self.focus = create_focus_slider(review)
        self.aperture = self._slider("Aperture", lambda share: f"{share:.0%}", home=1.0)
        self.aperture.moved.connect(lambda share: self._open_lens(aperture=share))
        self.shape = Choice(
            {shape: shape.capitalize() for shape in SHAPES}, lambda s: self._open_lens(shape=s)
        )
        self.linear = create_checkbox(
            "Linear light", lambda on: review.adjust(linear=on), "Average light, as a lens does", on=True
        )
        self.swing = self._slider("Swing", self._describe_tilt, home=0.0)
        self.swing.moved.connect(lambda tilt: review.adjust_lens(tilt=(tilt, review.look.tilt[1])))
        self.swing.setToolTip("Turn the focal plane about an upright line. Double-click to reset.")
        self.tilt = self._slider("Tilt", self._describe_tilt, home=0.0)
        self.tilt.moved.connect(lambda tilt: review.adjust_lens(tilt=(review.look.tilt[0], tilt)))
        self.tilt.setToolTip("Lean the focal plane, as for a floor. Double-click to reset.")

        self.pad, self.position = ViewpointPad(review), create_label(role="dim")
        self.play = create_toggle("Parallax loop", self.set_playing, "Circle the viewpoint (Space)")
        self.centre = create_button("Centre", self.recentre, tip="Return to the middle of the grid (Home)")
        self._loop = QTimer(self)
        self._loop.setTimerType(Qt.TimerType.PreciseTimer)
        self._loop.timeout.connect(lambda: review.orbit(time.monotonic() / LOOP_S))

        self.shear = self._slider("Shear", lambda disparity: f"{disparity:+.2f} px", home=0.0)
        self.shear.moved.connect(lambda disparity: review.adjust(shear=disparity))
        self.follow = create_checkbox(
            "Shear follows the focus",
            lambda on: review.adjust(shear=None if on else review.look.focus),
            "Whatever is in focus stands upright in the EPIs",
        )
        self.version = Choice({}, lambda version: review.adjust(version=version))
        self.against = Choice({}, lambda version: review.adjust(against=version))
        self.overlay = Choice({}, lambda overlay: review.adjust(overlay=overlay))
        lens = (
            self.lens,
            self.focus,
            self.aperture,
            create_labelled_row("Shape", self.shape, self.linear),
            self.swing,
            self.tilt,
        )
        self.setLayout(
            create_column(
                create_section("Lens", *lens),
                create_section(
                    "Viewpoint",
                    create_row(
                        self.pad, create_column(self.position, None, self.play, self.centre), spacing=12
                    ),
                ),
                create_section("EPI", self.shear, self.follow),
                create_section(
                    "Compare",
                    create_labelled_row("Show", self.version),
                    create_labelled_row("Wipe", self.against),
                    create_labelled_row("Overlay", self.overlay),
                ),
                spacing=12,
            )
        )
        review.listeners.append(self._refresh)

    def _slider(self, name: str, describe: Callable[[float], str], home: float) -> Slider:
        slider = Slider(name, describe, home)
        slider.held.connect(lambda held: self._review.adjust(dragging=held))
        return slider

    @staticmethod
    def _describe_tilt(tilt: float) -> str:
        return f"{tilt:+.2f} px" if tilt else "level"

    def _open_lens(self, **changes: object) -> None:
        lens = self._review.look.lens
        self._review.adjust(lens="refocus" if lens == "pinhole" else lens, **changes)

    def set_playing(self, on: bool) -> None:
        self.play.setChecked(on)
        if on:
            self._loop.start(16)
        else:
            self._loop.stop()
        self._review.adjust(dragging=on)

    def recentre(self) -> None:
        self.set_playing(False)
        self._review.adjust(viewpoint=tuple(self._review.field.centre.tolist()))

    def _refresh(self) -> None:
        review, scene = self._review, self._review.scene
        assert scene
        look, (far, near) = review.look, compute_focus_range(review.field)
        self.lens.select(look.lens)
        self.lens.buttons["all-in-focus"].setEnabled(review.field.maps is not None)
        self.aperture.display(look.aperture)
        self.shape.select(look.shape)
        self.linear.setChecked(look.linear)
        for slider, tilt in zip((self.swing, self.tilt), look.tilt, strict=True):
            slider.display(tilt, (2 * (far - near), 2 * (near - far)))
        self.position.setText("Column {:.1f}, row {:.1f}".format(*look.viewpoint))
        self.shear.display(look.upright, (min(far, 0), max(near, 0)))
        self.follow.setChecked(look.shear is None)
        titles = {version: scene.title(version) for version in scene.versions}
        self.version.offer(titles)
        self.version.select(look.version)
        self.against.offer({None: "Off", **titles})
        self.against.select(look.against)
        self.against.setEnabled(len(titles) > 1)
        self.overlay.offer({overlay: OVERLAYS[overlay] for overlay in review.overlays()})
        self.overlay.select(look.overlay if look.overlay in review.overlays() else "none")
