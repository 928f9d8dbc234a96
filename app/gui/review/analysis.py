"""Beside the image: the focal-stack slice and its spectrum, and the quality of each view."""

from collections.abc import Callable
from typing import Any

from PyQt6.QtCore import QRectF, Qt
from PyQt6.QtGui import QColor, QImage, QPainter, QPaintEvent, QResizeEvent, QShowEvent
from PyQt6.QtWidgets import QFrame, QWidget

from app.gui import theme
from app.gui.jobs import LatestTaskRunner, Workers
from app.gui.review.pad import ScoreGrid
from app.gui.widgets.canvas import convert_to_qimage
from app.gui.widgets.controls import Segments, create_button, create_column, create_label
from app.models.review import Review, compute_focus_range
from app.models.scene import CAPTURED, TRUTH
from app.models.spectra import Spectrum, draw_spectra

LINE_HEIGHT, GAP = 20, 6


class SpectrumPlots(QWidget):
    """A column for each version: its focal-stack slice above its EFS."""

    def __init__(self, review: Review) -> None:
        super().__init__()
        self._review = review
        self.columns: list[tuple[str, QImage, QImage]] = []
        self._focus_line = QFrame(self)
        self._focus_line.setStyleSheet(f"background: {theme.ACCENT}")
        self._focus_line.resize(0, 0)

    def display(self, spectra: list[Spectrum]) -> None:
        self.columns = [
            (each.title, convert_to_qimage(each.focal_slice), convert_to_qimage(each.efs)) for each in spectra
        ]
        self.mark_focus()
        self.update()

    def _plot_size(self) -> tuple[float, float]:
        width = (self.width() + GAP) / len(self.columns) - GAP
        return width, min((self.height() - 3 * LINE_HEIGHT - GAP) / 2, 2.2 * width)

    def mark_focus(self) -> None:
        """The line is a widget of its own, so that a drag repaints one row of pixels and not the plots."""
        if self.columns:
            far, near = compute_focus_range(self._review.field)
            share = min(max((near - self._review.look.focus) / (near - far), 0), 1)
            self._focus_line.setGeometry(
                0, round(LINE_HEIGHT + share * self._plot_size()[1]), self.width(), 1
            )

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        self.mark_focus()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if not self.columns:
            return
        width, height = self._plot_size()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            for place, (title, *images) in enumerate(self.columns):
                left = place * (width + GAP)
                painter.setPen(QColor(theme.TEXT))
                words = painter.fontMetrics().elidedText(title, Qt.TextElideMode.ElideRight, int(width))
                painter.drawText(QRectF(left, 0, width, LINE_HEIGHT), Qt.AlignmentFlag.AlignVCenter, words)
                for level, image in enumerate(images):
                    top = LINE_HEIGHT + level * (height + LINE_HEIGHT + GAP)
                    painter.drawImage(QRectF(left, top, width, height), image)
            painter.setPen(QColor(theme.DIM))
            for level, words in enumerate(
                ("Focal-stack slice: near at the top", "Its EFS, in log magnitude")
            ):
                below = LINE_HEIGHT + height + level * (height + LINE_HEIGHT + GAP)
                painter.drawText(
                    QRectF(0, below, self.width(), LINE_HEIGHT), Qt.AlignmentFlag.AlignVCenter, words
                )


class SpectrumPanel(QWidget):
    """It computes only while it can be seen."""

    def __init__(self, review: Review, workers: Workers) -> None:
        super().__init__()
        self._review, self.worker = review, LatestTaskRunner(workers, "spectra")
        self._vertical = False
        self._key: Any = None
        self.plots = SpectrumPlots(review)
        self.line = Segments(
            {
                False: ("Horizontal line", "Along the crosshair's row"),
                True: ("Vertical line", "Along its column"),
            },
            self._choose_line,
        )
        advice = "Each baseline draws a line in the EFS. More views fill the fan, and clear the ghosts."
        self.setLayout(
            create_column(
                self.line, self.plots, create_label(advice, "dim", wrap=True), margin=12, grow=self.plots
            )
        )
        review.listeners.append(self._refresh)

    def _choose_line(self, vertical: bool) -> None:
        self._vertical = vertical
        self._refresh()

    def showEvent(self, event: QShowEvent | None) -> None:
        self._refresh()

    def _refresh(self) -> None:
        scene, look = self._review.scene, self._review.look
        if scene is None or not self.isVisible():
            return
        axes = self._review.field.parallax_axes
        vertical = self._vertical if all(axes) else axes[1]
        self.line.setVisible(all(axes))
        key = scene, look.version, look.against, look.crosshair[not vertical], vertical
        if key != self._key and not look.dragging:
            self._key = key
            self.worker.ask(lambda: draw_spectra(scene, look, vertical=vertical), self.plots.display)
        self.plots.mark_focus()


class QualityPanel(QWidget):
    def __init__(
        self,
        review: Review,
        estimate: Callable[[], None],
        open_truth: Callable[[], None],
        thin: Callable[[], None],
        simulate: Callable[[], None],
    ) -> None:
        super().__init__()
        self._review = review
        self.headline, self.detail = create_label(role="title"), create_label(role="dim", wrap=True)
        self.grid = ScoreGrid(review)
        self.estimate = create_button("Predict each camera from the others", estimate)
        self.truth = create_button("Compare with true views…", open_truth)
        self.thin = create_button(
            "Hold out all but five views", thin, tip="Reconstruct from five of the views, and score the rest"
        )
        self.simulate = create_button("Compare with the simulator’s truth", simulate)
        parts = self.headline, self.detail, self.grid, self.simulate, self.estimate, self.truth, self.thin
        self.setLayout(create_column(*parts, None, margin=12, spacing=8))
        review.listeners.append(self._refresh)

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        self.grid.setFixedHeight(min(self.width() - 24, self.height() // 2))

    def _refresh(self) -> None:
        scene, version = self._review.scene, self._review.look.version
        assert scene
        scores = scene.scores.get(version)
        self.grid.setVisible(scores is not None)
        self.simulate.setVisible(scene.is_virtual and TRUTH not in scene.versions)
        self.estimate.setVisible(TRUTH not in scene.versions)
        self.estimate.setEnabled(version != CAPTURED and CAPTURED in scene.versions)
        self.thin.setVisible(scene.original.is_dense and scene.best == CAPTURED and len(scene.original) > 5)
        if scores is None:
            self.headline.setText("Not scored")
            todo = "Reconstruct it, then score" if scene.best == CAPTURED else "Score"
            self.detail.setText(
                f"{todo} the result against true views or, without them, against the cameras."
            )
        else:
            self.headline.setText(f"{'About ' * scores.estimated}{scores.mean_db:.1f} dB")
            basis = (
                "each camera predicted from the others. That is harder than filling the grid, so it errs low"
                if scores.estimated
                else f"{len(scores.views)} views against the truth"
            )
            self.detail.setText(f"Mean PSNR of {version}: {basis}. Click a view for its error map.")
