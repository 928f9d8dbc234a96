"""Keeps a stage showing a `Review`: gestures go to the model, and images come from workers."""

from typing import Any

from app.gui.desk import Desk
from app.gui.jobs import LatestTaskRunner
from app.gui.widgets.stage import Stage
from app.models.drawing import Painter, draw_epis, get_image_settings
from app.models.review import Review


def bind_viewer_signals(stage: Stage, review: Review) -> None:
    stage.clicked.connect(review.focus_at)
    stage.crosshair_moved.connect(review.move_crosshair)
    stage.pulled.connect(review.pull)
    stage.held.connect(lambda held: review.adjust(dragging=held))
    review.listeners.append(lambda: stage.place_crosshair(review.look.crosshair))


class Viewer(Stage):
    def __init__(self, review: Review, desk: Desk) -> None:
        super().__init__()
        self._review, self._desk, self._painter = review, desk, Painter()
        self._pictures, self._slices = (
            LatestTaskRunner(desk.workers, "pictures"),
            LatestTaskRunner(desk.workers, "EPIs"),
        )
        self._stand_ins = LatestTaskRunner(desk.workers, "coarse views")
        self._picture_key: Any = None
        self._epi_key: Any = None
        self._is_exact = True
        bind_viewer_signals(self, review)
        review.listeners.append(self._refresh)

    @property
    def is_idle(self) -> bool:
        return self._pictures.is_idle and self._slices.is_idle and self._stand_ins.is_idle

    def _refresh(self) -> None:
        scene, look, field = self._review.scene, self._review.look, self._review.field
        assert scene
        key = scene, get_image_settings(look)
        if key != self._picture_key or not (self._is_exact or look.dragging):
            self._picture_key, self._is_exact = key, not look.dragging
            device = self._desk.ready_device or "cpu"
            self._pictures.ask(lambda: self._painter.frame(scene, look, device), self.show_frame)
        cell = tuple(2 * value // 1 for value in look.viewpoint)
        epi_key = field, look.crosshair, look.upright, cell, field.is_dense or look.focus
        if epi_key != self._epi_key:
            if self._epi_key is None or field is not self._epi_key[0]:
                self._stand_ins.ask(lambda: self._painter.stand_in(field), lambda _: None)  # before any drag
            self._epi_key = epi_key
            self._slices.ask(lambda: draw_epis(scene, look), self.show_epis)
