"""Export of printable boards at true scale."""

import io
from pathlib import Path

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, PathPatch
from matplotlib.path import Path as Outline

from common.board import CIRCLE_DIAMETER, BoardSpec
from common.errors import PlenorigError
from common.storage import write_file_atomically

PAPERS_MM = {"A4": (297, 210), "A3": (420, 297), "A2": (594, 420), "A1": (841, 594), "A0": (1189, 841)}
"""Landscape sizes in ascending order."""
MAX_PAGE_MM = 5080
"""The maximum page size of PDF."""
BORDER_MM = 5.0
"""The unprintable border of most printers. It may overlap the board's white margin."""
CAPTION_MM = 5.0
MM_PER_INCH = 25.4


def choose_paper(board: BoardSpec) -> tuple[str, tuple[float, float]]:
    """Return the name and size of the smallest page that fits the board and its caption."""
    border = max(board.margin_mm, BORDER_MM) - board.margin_mm
    width, height = board.size_mm[0] + 2 * border, board.size_mm[1] + border + BORDER_MM + CAPTION_MM
    for name, (long, short) in PAPERS_MM.items():
        for page in ((long, short), (short, long)):
            if width <= page[0] and height <= page[1]:
                return name, page
    return f"{width:.0f}×{height:.0f} mm", (width, height)


def write_board(board: BoardSpec, path: Path, *, overwrite: bool = False, symmetric: bool = False) -> str:
    """Write the board as PDF, SVG or PNG, with a scale bar, and return the paper name.

    A chessboard with 180° rotational symmetry raises `PlenorigError` unless `symmetric` is true.
    """
    if path.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise PlenorigError(f"a board file must end in .pdf, .svg or .png, but its name is {path.name}")
    if board.kind == "chessboard" and (board.rows + board.columns) % 2 == 0 and not symmetric:
        raise PlenorigError(
            f"a {board.columns}x{board.rows} chessboard is symmetric under a 180° rotation; print "
            f"{board.columns + 1}x{board.rows} instead, or pass --symmetric"
        )
    paper, (width, height) = choose_paper(board)
    if max(width, height) > MAX_PAGE_MM:
        raise PlenorigError(f"board {board} needs a page of {paper}; the maximum is {MAX_PAGE_MM} mm")
    if paper not in PAPERS_MM and path.suffix.lower() == ".png":
        raise PlenorigError(f"board {board} is larger than A0, too large for a PNG; write a .pdf or .svg")
    left, top = (width - board.size_mm[0]) / 2, (height - BORDER_MM - CAPTION_MM - board.size_mm[1]) / 2
    top = max(top, BORDER_MM - board.margin_mm)
    figure = Figure(figsize=(width / MM_PER_INCH, height / MM_PER_INCH))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-left, width - left), ylim=(height - top, -top))
    axes.set_axis_off()
    if board.kind == "circles":
        circles = [Circle((x, y), CIRCLE_DIAMETER / 2 * board.pitch_mm) for x, y in board.points_mm()]
        axes.add_collection(PatchCollection(circles, facecolor="black", linewidth=0))
    else:
        x, y, black = board.black_cells()
        rows, columns = np.argwhere(black).T[..., None]
        cells = np.stack([x[columns + np.array([0, 1, 1, 0])], y[rows + np.array([0, 0, 1, 1])]], axis=-1)
        # A single path for all cells, so that viewers draw no hairlines between them.
        outline = Outline.make_compound_path_from_polys(cells)
        axes.add_patch(PathPatch(outline, facecolor="black", linewidth=0, snap=False))
    bar_x, bar_y = 10 - left, height - top - BORDER_MM - 1.5
    axes.plot([bar_x, bar_x + 100], [bar_y, bar_y], color="0.3", linewidth=0.5, marker="|")
    axes.text(bar_x + 103, bar_y, f"100 mm at 100% scale. {board}", fontsize=6.5, color="0.3", va="center")
    with write_file_atomically(path, overwrite=overwrite) as temporary_path:
        page = io.BytesIO()  # Matplotlib's PDF writer would mask a disk-full error with its own exception.
        figure.savefig(page, format=path.suffix[1:], dpi=600 if max(width, height) < 600 else 200)
        temporary_path.write_bytes(page.getbuffer())
    return paper
