import cv2
import numpy as np
import pytest

import drivers
from calibration import Detector, Guide, Readout
from calibration.detection import CalibrationImageSource, ImageReference, detect_boards
from common.board import BoardSpec
from common.errors import PlenorigError
from tests.calibration.synthetic import CHARUCO, CHESSBOARD

CIRCLES = BoardSpec.parse("circles:7x6:30mm")
SUPERSAMPLING = 4


def render_board(board, degrees=8.0, scale=1.25, shift=(0.0, 0.0), size=(640, 480), halo=0.0):
    """Return an image of the board rotated about the image centre, and the true position of each point."""
    drawing = board.draw(scale * SUPERSAMPLING).astype(np.float32) / 255
    motion = cv2.getRotationMatrix2D(np.array(drawing.shape[::-1]) / 2, degrees, 1)
    motion[:, 2] += (np.array(size) / 2 + shift) * SUPERSAMPLING - np.array(drawing.shape[::-1]) / 2
    supersampled = cv2.warpAffine(
        drawing, motion, (size[0] * SUPERSAMPLING, size[1] * SUPERSAMPLING), borderValue=0.6
    )
    light = cv2.GaussianBlur(supersampled, (0, 0), 0.6 * SUPERSAMPLING)
    if halo:
        light += halo * (
            np.roll(cv2.GaussianBlur(supersampled, (0, 0), 1.6 * SUPERSAMPLING), (6, 4), (0, 1)) - light
        )
    light = 0.04 + 0.8 * cv2.resize(light, size, interpolation=cv2.INTER_AREA)
    truth = (
        (board.points_mm() * scale * SUPERSAMPLING - 0.5) @ motion[:, :2].T + motion[:, 2] + 0.5
    ) / SUPERSAMPLING - 0.5
    return np.rint(255 * light ** (1 / 2.2)).astype(np.uint8)[..., None], truth


def measure_error(detection, truth):
    return np.sqrt(np.mean(np.sum((detection.pixels - truth[detection.ids]) ** 2, axis=1)))


@pytest.mark.parametrize("board", [CHESSBOARD, CHARUCO, CIRCLES], ids=str)
def test_every_detector_has_pixel_centres_at_integers(board):
    """With perspective, distortion, a Bayer mosaic and noise, from a simulator with independent code."""
    with drivers.VirtualArray([(0, 0)]) as array:
        pose, camera = array.board_poses(board, 1)[0], array.truth["cam0"]
        array.show_board(board, pose)
        detection = Detector(board)(drivers.develop_set(array.still())["cam0"])
    points = (pose.transform_to_world(board, board.points_mm()) - camera.position_mm) @ camera.rotation.T
    truth = cv2.projectPoints(points, np.zeros(3), np.zeros(3), camera.matrix, camera.distortion)[0][:, 0]
    assert len(detection.ids) > 0.9 * len(truth)
    assert measure_error(detection, truth) < 0.03  # About 0.01 px is measured; a wrong convention gives 0.5.


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize(
    ("inverted", "mirrored"), [(False, False), (True, False), (False, True), (True, True)]
)
def test_every_charuco_variant_is_detected(legacy, inverted, mirrored):
    image, truth = render_board(BoardSpec.parse(f"{CHARUCO}{':legacy' * legacy}"))
    if mirrored:
        image, truth = np.ascontiguousarray(image[:, ::-1]), truth * (-1, 1) + (639, 0)
    detection = Detector(CHARUCO)(255 - image if inverted else image)
    assert (detection.legacy, detection.inverted, detection.mirrored) == (legacy, inverted, mirrored)
    assert len(detection.ids) == len(truth)
    assert measure_error(detection, truth) < 0.03


@pytest.mark.parametrize("board", [CHESSBOARD, CIRCLES], ids=str)
def test_inverted_boards_are_detected(board):
    image, truth = render_board(board)
    detection = Detector(board)(255 - image)
    assert min(measure_error(detection, truth), measure_error(detection, truth[::-1])) < 0.03


def test_a_partial_charuco_board_is_detected():
    image, truth = render_board(CHARUCO, scale=2, shift=(220, 100))
    detection = Detector(CHARUCO)(image)
    assert 20 < len(detection.ids) < 50
    assert measure_error(detection, truth) < 0.03


def test_corners_are_detected_next_to_unreadable_markers():
    image, truth = render_board(CHARUCO)
    for x, y in (truth[1:] + truth[:-1]) / 2 + (2, 19):
        if x > 320:
            cv2.circle(image, (int(x), int(y)), 9, 59, -1)
    assert len(Detector(CHARUCO)(image).ids) == len(truth)


def test_square_colours_determine_the_corner_order():
    image, truth = render_board(CHESSBOARD, degrees=172)
    assert measure_error(Detector(CHESSBOARD)(image), truth) < 0.03


@pytest.mark.parametrize(("scale", "size"), [(0.4, (320, 240)), (4, (1600, 1200))])
def test_the_window_scales_with_squares_of_12_to_120_pixels(scale, size):
    image, truth = render_board(CHESSBOARD, scale=scale, size=size)
    assert measure_error(Detector(CHESSBOARD)(image), truth) < 0.04


def test_the_board_is_detected_in_dark_12_bit_images():
    image, truth = render_board(CHESSBOARD)
    assert measure_error(Detector(CHESSBOARD)(image.astype(np.uint16) * 6), truth) < 0.03


def test_corners_follow_the_peak_of_an_asymmetric_blur():
    image, truth = render_board(CHESSBOARD, halo=0.3)
    # The blur's centroid is 0.54 px from its peak.
    assert measure_error(Detector(CHESSBOARD)(image), truth) < 0.15


def test_an_occluded_corner_is_dropped_or_accurate():
    image, truth = render_board(CHARUCO)
    cv2.circle(image, (truth[30] + (3, 2)).astype(int).tolist(), 6, 140, -1)
    detection = Detector(CHARUCO)(image)
    assert len(detection.ids) >= len(truth) - 4
    assert np.linalg.norm(detection.pixels - truth[detection.ids], axis=1).max() < 0.3


@pytest.mark.parametrize("board", [CHESSBOARD, CHARUCO, CIRCLES], ids=str)
@pytest.mark.parametrize("level", [0, 128])
def test_a_uniform_image_has_no_detection(board, level):
    assert Detector(board)(np.full((120, 160, 3), level, np.uint8)) is None


def test_detections_are_cached_by_content(tmp_path, monkeypatch):
    image, _ = render_board(CHESSBOARD)
    source = CalibrationImageSource(
        ("a",), [ImageReference("a", 1, lambda: image), ImageReference("a", 2, lambda: 0 * image)], 2
    )
    first = detect_boards(source, CHESSBOARD, cache=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Detector, "__call__", lambda *_: pytest.fail("detected again"))
        second = detect_boards(source, CHESSBOARD, cache=tmp_path)
    assert np.array_equal(second.views["a"][1].pixels, first.views["a"][1].pixels)
    assert second.notes == ["Camera a: no board in frame 2."]
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:10])
    assert detect_boards(source, CHESSBOARD, cache=tmp_path).frames == [1]


def test_images_of_one_camera_must_have_equal_sizes():
    references = [
        ImageReference("a", side, lambda side=side: np.zeros((side, 80, 1), np.uint8)) for side in (60, 70)
    ]
    with pytest.raises(PlenorigError, match="frame 70 of camera a is 80×70, but its frame 60 is 80×60"):
        detect_boards(CalibrationImageSource(("a",), references, 2), CHESSBOARD)


def test_live_detection_finds_any_variant_within_a_few_calls():
    image = 255 - render_board(BoardSpec.parse(f"{CHARUCO}:legacy"))[0]
    guide = Guide(CHARUCO, {"a": Readout("a", (0, 0, 640, 480))})
    detections = [guide.detect_board({"a": image})["a"] for _ in range(5)]
    assert detections[0] is None
    assert len(detections[-2].ids) == len(detections[-1].ids) == 63
