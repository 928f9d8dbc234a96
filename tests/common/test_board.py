import cv2
import numpy as np
import pytest

from common.board import BoardSpec
from common.errors import PlenorigError

SPECS = ["chessboard:9x6:25mm", "circles:10x8:12.5mm", "charuco:7x6:30mm:22.5mm:4X4_50:legacy"]


@pytest.mark.parametrize("text", SPECS)
def test_text_round_trip(text):
    assert str(BoardSpec.parse(text)) == text
    assert BoardSpec.parse(f" {text.upper()} ") == BoardSpec.parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("chessboard:9x6:25", "write it like"),
        ("chessboard:2x6:25mm", "from 3 to 100, not 2"),
        ("chessboard:99999x6:25mm", "from 3 to 100, not 99999"),
        ("circles:9x6:0mm", "pitch must be from 0.01"),
        ("charuco:7x5:22mm:30mm:4X4_50", "smaller marker"),
        ("charuco:7x5:30mm:22mm:9X9_50", "dictionary must be"),
        ("charuco:20x20:30mm:22mm:4X4_50", "needs 200 markers"),
    ],
)
def test_bad_text_names_the_cause(text, cause):
    with pytest.raises(PlenorigError, match=cause):
        BoardSpec.parse(text)


@pytest.mark.parametrize("legacy", [False, True])
def test_charuco_picture_is_the_one_opencv_draws(legacy):
    board = BoardSpec("charuco", 7, 6, 32, 24, "4X4_50", legacy)
    theirs = cv2.aruco.CharucoBoard((7, 6), 32, 24, board.markers)
    theirs.setLegacyPattern(legacy)
    assert np.array_equal(board.draw(1), theirs.generateImage((256, 224), marginSize=16))


@pytest.mark.parametrize("text", SPECS[:2])
def test_picture_is_symmetric_about_each_point(text):
    board = BoardSpec.parse(text)
    picture = board.draw(4)
    assert picture.shape[::-1] == tuple(4 * np.array(board.size_mm))
    for x, y in (board.points_mm() * 4).astype(int):
        patch = picture[y - 20 : y + 20, x - 20 : x + 20]
        assert np.ptp(patch) == 255
        assert np.array_equal(patch, patch[::-1, ::-1])
