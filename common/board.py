"""Calibration targets: their description, their points and their image."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError, require_within

EXAMPLES = "chessboard:9x6:25mm, charuco:12x9:30mm:22mm:5X5_1000 or circles:10x8:25mm"
CIRCLE_DIAMETER = 0.5
"""As a share of the pitch."""

_LENGTH = r"(\d+(?:\.\d+)?|\.\d+) ?mm"
_SIZE = rf"(\d+)[x×](\d+):{_LENGTH}"
_DICTIONARIES = {name[5:].upper(): getattr(cv2.aruco, name) for name in dir(cv2.aruco) if name[:5] == "DICT_"}


@dataclass(frozen=True)
class BoardSpec:
    """A flat target. Seen from the front, x runs right and y down, and points are numbered row by row."""

    kind: Literal["chessboard", "charuco", "circles"]
    columns: int
    rows: int
    """Inner corners of a chessboard, squares of a ChArUco board, or circles."""
    pitch_mm: float
    marker_mm: float = 0.0
    dictionary: str = ""
    """An ArUco dictionary, such as "5X5_1000"."""
    legacy: bool = False
    """The ChArUco layout of OpenCV before 4.6, which differs where the number of rows is even."""

    def __post_init__(self) -> None:
        require_within(f"board {self}: its columns and rows", (self.columns, self.rows), 3, 100)
        require_within(f"board {self}: its pitch", self.pitch_mm, 0.01, 10_000, "mm")
        if self.kind != "charuco":
            return
        if not 0 < self.marker_mm < self.pitch_mm:
            raise PlenorigError(f"board {self}: give the square's size first, then the smaller marker's")
        if self.dictionary not in _DICTIONARIES:
            raise PlenorigError(f"board {self}: the dictionary must be one of {', '.join(_DICTIONARIES)}")
        needed, available = self.columns * self.rows // 2, len(self.markers.bytesList)
        if needed > available:
            raise PlenorigError(f"board {self} needs {needed} markers, but its dictionary has {available}")

    @classmethod
    def parse(cls, text: str) -> "BoardSpec":
        """From "chessboard:9x6:25mm", "circles:10x8:25mm" or "charuco:12x9:30mm:22mm:5X5_1000[:legacy]"."""
        spec = text.strip().lower()
        if plain := re.fullmatch(rf"(chessboard|circles):{_SIZE}", spec):
            kind: Literal["chessboard", "circles"] = "circles" if plain[1] == "circles" else "chessboard"
            return cls(kind, int(plain[2]), int(plain[3]), float(plain[4]))
        if coded := re.fullmatch(rf"charuco:{_SIZE}:{_LENGTH}:(?:dict_)?(\w+)(:legacy)?", spec):
            columns, rows, pitch, marker, dictionary, legacy = coded.groups()
            sizes = int(columns), int(rows), float(pitch), float(marker)
            return cls("charuco", *sizes, dictionary.upper(), bool(legacy))
        raise PlenorigError(f"{text!r} does not describe a board; write it like {EXAMPLES}")

    def __str__(self) -> str:
        text = f"{self.kind}:{self.columns}x{self.rows}:{self.pitch_mm:.10g}mm"
        if self.kind == "charuco":
            text += f":{self.marker_mm:.10g}mm:{self.dictionary}" + ":legacy" * self.legacy
        return text

    @property
    def markers(self) -> cv2.aruco.Dictionary:
        return cv2.aruco.getPredefinedDictionary(_DICTIONARIES[self.dictionary])

    @property
    def point_grid(self) -> tuple[int, int]:
        """Columns and rows of the points that a detector finds."""
        return (self.columns - 1, self.rows - 1) if self.kind == "charuco" else (self.columns, self.rows)

    @property
    def margin_mm(self) -> float:
        """The white border that detectors need around the pattern."""
        return self.pitch_mm / 2

    @property
    def size_mm(self) -> tuple[float, float]:
        """Width and height, with the margin."""
        width, height = self.points_mm()[0] + self.points_mm()[-1]
        return float(width), float(height)

    def points_mm(self) -> NDArray[np.float64]:
        """(N, 2): inner corners or circle centres, from the top-left corner of the image."""
        first = self.margin_mm + self.pitch_mm * (0.5 if self.kind == "circles" else 1.0)
        cells = np.indices(self.point_grid[::-1], dtype=np.float64)[::-1].reshape(2, -1).T
        return np.ascontiguousarray(first + self.pitch_mm * cells)

    def black_cells(self) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.bool_]]:
        """A chessboard or ChArUco pattern as cell edges in x and in y (mm), and which cells are black."""
        columns, rows = np.add(self.point_grid, 1)
        shifted = self.legacy and rows % 2 == 0
        black = np.indices((rows, columns)).sum(axis=0) % 2 == int(shifted)
        within = np.zeros(1)
        if self.kind == "charuco":
            bits = self.markers.markerSize + 2
            inset = (self.pitch_mm - self.marker_mm) / 2
            within = np.append(0.0, inset + np.linspace(0, self.marker_mm, bits + 1))
            squares = np.tile(black[..., None, None], (bits + 2, bits + 2))
            for marker, (row, column) in enumerate(np.argwhere(~black)):
                squares[row, column, 1:-1, 1:-1] = self.markers.generateImageMarker(marker, bits) == 0
            black = squares.transpose(0, 2, 1, 3).reshape(rows * (bits + 2), -1)

        def edges(count: int) -> NDArray[np.float64]:
            starts = np.add.outer(np.arange(count) * self.pitch_mm, within)
            return np.append(starts, count * self.pitch_mm).astype(np.float64) + self.margin_mm

        return edges(columns), edges(rows), black

    def draw(self, px_per_mm: float) -> NDArray[np.uint8]:
        """(height, width): 255 × the white share of each pixel. Pixel i spans i to i + 1 over `px_per_mm`."""
        x, y = (np.arange(round(length * px_per_mm), dtype=np.float32) for length in self.size_mm)
        if self.kind == "circles":
            centres = self.points_mm() * px_per_mm
            dx, dy = (np.abs(at[:, None] + 0.5 - centres[:, k]).min(axis=1) for k, at in enumerate((x, y)))
            radius = CIRCLE_DIAMETER / 2 * self.pitch_mm * px_per_mm
            ink = np.clip(radius + 0.5 - np.hypot(dx, dy[:, None]), 0, 1)
        else:
            x_edges, y_edges, black = self.black_cells()
            ink = (
                _compute_overlap(y, y_edges * px_per_mm) @ black @ _compute_overlap(x, x_edges * px_per_mm).T
            )
        return np.asarray(np.rint(255 * (1 - ink)), np.uint8)


def _compute_overlap(pixels: NDArray[Any], edges: NDArray[Any]) -> NDArray[np.float32]:
    """(pixels, cells): the length that each pixel shares with each cell."""
    return np.asarray(np.diff(np.clip(edges - pixels[:, None], 0, 1), axis=1), np.float32)
