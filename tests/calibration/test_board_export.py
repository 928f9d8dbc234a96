import re
import resource

import cv2
import numpy as np
import pytest

from calibration import Detector, write_board
from common.board import BoardSpec
from common.errors import PlenorigError
from common.images import read_image


@pytest.mark.parametrize(
    "text", ["chessboard:9x6:25mm", "circles:10x8:20mm", "charuco:7x6:28mm:20mm:5X5_100"]
)
def test_an_exported_board_is_detected_at_true_scale(tmp_path, text):
    board = BoardSpec.parse(text)
    assert write_board(board, tmp_path / "board.png") == "A4"
    page = cv2.resize(
        read_image(tmp_path / "board.png"), None, fx=1 / 6, fy=1 / 6, interpolation=cv2.INTER_AREA
    )
    detection = Detector(board)(page)
    offsets = detection.pixels / (100 / 25.4) - board.points_mm()
    assert np.ptp(offsets, axis=0).max() < 0.05  # mm; one dot of the print is 0.04.


def test_a_pdf_has_the_size_of_its_paper(tmp_path):
    assert write_board(BoardSpec.parse("charuco:12x9:28mm:22mm:5X5_1000"), tmp_path / "board.pdf") == "A3"
    box = re.search(rb"/MediaBox \[ 0 0 ([\d.]+) ([\d.]+)", (tmp_path / "board.pdf").read_bytes())
    assert [float(side) * 25.4 / 72 for side in box.groups()] == pytest.approx([420, 297])


def test_an_unsupported_suffix_raises(tmp_path):
    with pytest.raises(PlenorigError, match=r"its name is board\.doc"):
        write_board(BoardSpec.parse("chessboard:9x6:25mm"), tmp_path / "board.doc")


@pytest.mark.parametrize(
    ("text", "name", "expected_message"),
    [
        ("chessboard:9x6:200mm", "a.png", "too large for a PNG"),
        ("chessboard:9x6:900mm", "a.pdf", "maximum is"),
    ],
)
def test_a_board_too_large_for_its_format_raises(tmp_path, text, name, expected_message):
    with pytest.raises(PlenorigError, match=expected_message):
        write_board(BoardSpec.parse(text), tmp_path / name)


@pytest.mark.parametrize("suffix", [".pdf", ".svg"])
def test_a_failed_write_preserves_the_existing_file(tmp_path, suffix):
    path = tmp_path / f"board{suffix}"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    write_board(BoardSpec.parse("circles:4x3:20mm"), tmp_path / f"first{suffix}")  # Fills the font cache.
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(PlenorigError, match=f"cannot write .*board{suffix}"):
            write_board(BoardSpec.parse("circles:4x3:20mm"), path, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "old"
