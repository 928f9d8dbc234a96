import cv2
import numpy as np
import pytest

from common.errors import PlenorigError
from drivers.raw_files import RawFormat, detect_bayer_layouts
from tests.app.files.layouts import create_mosaic
from tests.recon.files.scene import scene


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("Mono8", "01 02 03 ff", [1, 2, 3, 255]),
        ("BayerRG16", "0100 0001 3412 ffff", [1, 256, 0x1234, 0xFFFF]),
        ("BayerRG12p", "23 61 45 ff 0f 00", [0x123, 0x456, 0xFFF, 0]),
        ("Mono12Packed", "12 63 45 ff 0f 00", [0x123, 0x456, 0xFFF, 0]),
        ("BayerGB10p", "01 08 30 c0 ff", [1, 2, 3, 0x3FF]),
        ("rggb", "01 02 03 04", [1, 2, 3, 4]),
    ],
)
def test_headerless_bytes_are_unpacked(name: str, data: str, expected: list[int]) -> None:
    assert RawFormat.parse(name).decode_bytes(bytes.fromhex(data), (2, 2), "a").ravel().tolist() == expected


def test_twelve_bits_are_scaled_to_full_range() -> None:
    pixels = np.array([[[0], [0xFFF]], [[0x800], [1]]], np.uint16)
    frame = RawFormat.parse("BayerBG12").create_frame(pixels, "a", 0, (1, 1))
    assert (frame.pixel_format, frame.pixels.ravel().tolist()) == ("BayerBG16", [0, 0xFFFF, 0x8008, 16])
    with pytest.raises(PlenorigError, match="pass --raw BayerBG16"):
        RawFormat.parse("BayerBG12").create_frame(frame.pixels[..., None], "a", 0, (1, 1))


def test_a_wrong_size_or_format_names_the_flags() -> None:
    with pytest.raises(PlenorigError, match=r"has 6 bytes.* take 4; check --raw and --raw-size"):
        RawFormat.parse("BayerRG8").decode_bytes(bytes(6), (2, 2), "a")
    with pytest.raises(PlenorigError, match="such as BayerRG8"):
        RawFormat.parse("BayerRG8p")


@pytest.mark.parametrize("layout", ["BayerRG", "BayerGR", "BayerGB", "BayerBG"])
@pytest.mark.parametrize("gains", [(0.6, 1, 0.5), (1, 1, 1)])
def test_mosaics_are_detected(layout: str, gains: tuple[float, float, float]) -> None:
    image = (cv2.resize(scene().views[0], None, fx=3, fy=3) * gains).astype(np.uint8)
    assert layout in detect_bayer_layouts(create_mosaic(image, layout))


def test_grey_images_are_not_mosaics() -> None:
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 1), np.uint8)
    grey = scene(grey=True).views[0]
    interlaced = grey.copy()
    interlaced[::2] //= 2
    for image in (noise, grey, interlaced, 0 * grey, scene().views[0]):
        assert detect_bayer_layouts(image) == ()
