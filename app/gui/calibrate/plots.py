"""Plots of a solve: what is left of each corner's error, and where the cameras and boards stood."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
import pyqtgraph as pg
from PyQt6.QtCore import Qt, pyqtSignal
from PyQt6.QtWidgets import QWidget

from app.gui import theme
from app.gui.widgets.controls import create_column
from calibration import Rig
from recon import grid_positions

if TYPE_CHECKING:
    from calibration import Solution

MAX_POINTS = 2500
BAR = "#3f82b3"
CAMERA_COLOURS = ("#56b4f5", "#ffb454", "#6fd08c", "#f582b4", "#b69cff", "#e8e06a", "#5fd6d0", "#ff8a6b")


class Plots(QWidget):
    """Its plots are built on first use, to keep them out of the window's start-up."""

    def __init__(self) -> None:
        super().__init__()
        self.sheet = pg.GraphicsLayoutWidget()
        self.sheet.setBackground(theme.BACKDROP)
        self.sheet.ci.setContentsMargins(12, 10, 20, 10)
        self.sheet.ci.setSpacing(18)
        self.setLayout(create_column(self.sheet))
        self._plots: dict[str, Any] = {}

    def plot(self, title: str, x: str, y: str, *cell: int) -> Any:
        """The emptied plot of that title. `cell` is its row, column, row span and column span."""
        if title not in self._plots:
            plot = self._plots[title] = self.sheet.addPlot(*cell, enableMenu=False)
            plot.setTitle(title, color=theme.TEXT, size="9pt")
            for side, words in (("bottom", x), ("left", y)):
                plot.setLabel(side, words)
                plot.getAxis(side).enableAutoSIPrefix(False)
        self._plots[title].clear()
        self._plots[title].enableAutoRange()
        return self._plots[title]


def _create_scatter_item(points: Any, colour: str, size: int = 3) -> Any:
    return pg.ScatterPlotItem(pos=points, pen=None, brush=pg.mkBrush(colour), size=size)


class ResidualPlots(Plots):
    frame_clicked = pyqtSignal(int)

    def __init__(self) -> None:
        super().__init__()
        self.bars: Any = None
        self._frames: list[int] = []
        self.sheet.scene().sigMouseClicked.connect(self._clicked)

    def display(self, solution: "Solution") -> None:
        scatter = self.plot("Error of each corner", "x, px", "y, px", 0, 0)
        radial = self.plot("Error from centre to edge", "Distance from the principal point, px", "px", 0, 1)
        scatter.setAspectLocked()
        legend = radial.legend or radial.addLegend(offset=(8, 1), labelTextColor=theme.DIM, colCount=5)
        legend.clear()
        stride = 1 + sum(each.corners for each in solution.quality.cameras.values()) // MAX_POINTS
        for place, (name, views) in enumerate(solution.residuals.items()):
            colour = CAMERA_COLOURS[place % len(CAMERA_COLOURS)]
            errors = np.concatenate([view.errors_px for view in views.values()])
            pixels = np.concatenate([view.pixels for view in views.values()])
            scatter.addItem(_create_scatter_item(errors[::stride], colour + "b0"))
            radii = np.linalg.norm(pixels - solution.rig.get_camera(name).lens.principal_px, axis=1)
            rings = np.array_split(radii.argsort(), min(10, len(radii)))
            spread = [np.sqrt((errors[ring] ** 2).sum(axis=1).mean()) for ring in rings]
            named = name if len(solution.residuals) <= len(CAMERA_COLOURS) else None
            radial.plot(
                [radii[ring].mean() for ring in rings], spread, pen=pg.mkPen(colour, width=2), name=named
            )
        radial.setYRange(0, 1.3 * max(curve.yData.max() for curve in radial.curves))

        errors_px = solution.quality.frame_rms_px
        self._frames = list(errors_px)
        plot = self.plot("Error of each frame: click a bar to drop it", "Frame", "RMS, px", 1, 0, 1, 2)
        plot.setMouseEnabled(y=False)
        self.bars = pg.BarGraphItem(
            x=self._frames, height=list(errors_px.values()), width=0.55, pen=pg.mkPen(None)
        )
        plot.addItem(self.bars)

    def mark_dropped(self, dropped: Collection[int]) -> None:
        if self.bars:
            self.bars.setOpts(brushes=[theme.CONTROL if frame in dropped else BAR for frame in self._frames])

    def _clicked(self, event: Any) -> None:
        if self.bars and (box := self.bars.getViewBox()).sceneBoundingRect().contains(event.scenePos()):
            frame = round(box.mapSceneToView(event.scenePos()).x())
            if frame in self._frames:
                self.frame_clicked.emit(frame)


class RigPlots(Plots):
    def display(self, rig: Rig, solution: "Solution | None") -> None:
        behind = self.plot("From behind, on the fitted grid", "x, mm", "y, mm", 0, 0)
        above = self.plot("From above, with the boards", "x, mm", "z, mm", 0, 1)
        behind.invertY()
        places = rig.positions_mm
        if len(rig.cameras) > 1:
            fit = rig.fit_grid()
            cells = grid_positions(fit.grid)
            behind.addItem(
                _create_scatter_item(
                    (cells - cells.mean(axis=0)) * fit.mm_per_step + fit.centre_mm, theme.FAINT, 4
                )
            )
        for plot, axes in ((behind, [0, 1]), (above, [0, 2])):
            plot.setAspectLocked()
            plot.addItem(_create_scatter_item(places[:, axes], theme.CAMERA, 12 if plot is behind else 6))
        for name, (x, y, _) in zip(rig.names, places, strict=True):
            tag = pg.TextItem(name, theme.TEXT, anchor=(0.5, -0.3))
            tag.setPos(x, y)
            behind.addItem(tag)
        behind.autoRange(padding=0.15)
        if solution:
            columns, _ = solution.board.point_grid
            outlines = [points[[0, columns - 1, -1, -columns, 0]] for points in solution.boards_mm.values()]
            path = np.concatenate([np.vstack([outline, np.full(3, np.nan)]) for outline in outlines])
            above.plot(path[:, 0], path[:, 2], connect="finite", pen=pg.mkPen(theme.ACCENT + "a0"))
        if np.isfinite(distance := rig.viewport.convergence_mm):
            pen = pg.mkPen(theme.DIM, style=Qt.PenStyle.DashLine)
            words = {"color": theme.DIM, "position": 0.02, "anchors": [(0, 1), (0, 1)]}
            above.addItem(pg.InfiniteLine(distance, 0, pen, label="zero disparity", labelOpts=words))
