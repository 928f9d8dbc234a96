"""Draws the manual's pictures from the real window, on the virtual array's scene.

xvfb-run -s "-screen 0 1366x768x24" python -m benchmarks.illustrations [--method M] [--out docs/images]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import ImageQt
from PyQt6.QtCore import QPointF
from PyQt6.QtGui import QImage, QPainter

import recon
from app.gui.widgets.canvas import convert_to_qimage, draw_tag
from app.models.scene import CAPTURED
from benchmarks.measure import private_home
from benchmarks.pilot import pause, piloted

COTTAGE, TREE = (0.17, 0.72), (0.87, 0.42)
"""Where to focus, as shares of the picture's width and height."""
GAP_PX = 8


def save(image: QImage, path: Path) -> None:
    ImageQt.fromqimage(image).convert("RGB").save(path, optimize=True)


def side_by_side(pictures: dict[str, np.ndarray]) -> QImage:
    left, right = pictures.values()
    sheet = convert_to_qimage(np.hstack([left, np.full((len(left), GAP_PX, 3), 255, np.uint8), right]))
    with QPainter(sheet) as painter:
        font = painter.font()
        font.setPixelSize(15)
        painter.setFont(font)
        for place, caption in enumerate(pictures):
            draw_tag(painter, caption, QPointF(place * (left.shape[1] + GAP_PX) + 8, 8))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default=recon.DEFAULT_METHOD)
    parser.add_argument("--out", type=Path, default=Path("docs/images"))
    arguments = parser.parse_args()
    with private_home() as home, piloted(home, (1366, 768), arguments.method) as pilot:
        window, review = pilot.window, pilot.window.review.review
        for step in window.steps:
            pilot.click(step)
        review.focus_at(*np.multiply(COTTAGE, review.field.size[::-1]))
        review.adjust(against=CAPTURED)
        window.review.viewer.wipe = 0.45
        window.desk.done.emit("")
        pilot.settle()
        pause(1.2)
        save(window.grab().toImage(), arguments.out / "window.png")
        review.focus_at(*np.multiply(TREE, review.field.size[::-1]))
        pilot.settle()
        frame = window.review.viewer.frame
        captions = "From the 5 cameras", f"From 7×7 views, by {arguments.method}"
        pair = dict(zip(captions, (frame.other, frame.picture), strict=True))
        save(side_by_side(pair), arguments.out / "sparse-dense.png")


if __name__ == "__main__":
    main()
