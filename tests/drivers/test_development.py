import numpy as np
import pytest

from common.colour import linear_to_srgb
from drivers import PIXEL_FORMATS, Frame, develop

COLOUR = {"R": 0.4, "G": 0.2, "B": 0.1}
CELLS = {"RG": "RGGB", "GR": "GRBG", "GB": "GBRG", "BG": "BGGR"}


def create_flat_frame(pixel_format, black_level=0.0, white_balance=(1, 1)):
    dtype = np.uint16 if pixel_format.endswith("16") else np.uint8
    cell = np.reshape([COLOUR[letter] for letter in CELLS.get(pixel_format[5:7], "GGGG")], (2, 2))
    raw = np.rint((black_level + (1 - black_level) * np.tile(cell, (6, 8))) * np.iinfo(dtype).max).astype(
        dtype
    )
    return Frame(raw, pixel_format, black_level=black_level, white_balance=white_balance)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
def test_every_format_gives_its_true_colour_up_to_the_border(pixel_format, fast):
    frame = create_flat_frame(pixel_format, black_level=0.05, white_balance=(2, 3))
    image = develop(frame, fast=fast)
    linear = np.array([0.2] if pixel_format.startswith("Mono") else [0.8, 0.2, 0.3])
    assert (image.shape, image.dtype) == ((12, 16, len(linear)), frame.pixels.dtype)
    # Half an 8-bit raw step, tripled by the balance, and then the output's own rounding.
    assert np.abs(image / np.iinfo(image.dtype).max - linear_to_srgb(linear)).max() < 0.008


def test_bits_and_transfer_are_configurable():
    assert develop(create_flat_frame("BayerRG16"), transfer="linear")[5, 5].tolist() == [26214, 13107, 6554]
    assert develop(create_flat_frame("Mono8"), bits=16, transfer="linear")[0, 0, 0] == 51 * 257
    assert develop(create_flat_frame("Mono16"), bits=8)[0, 0, 0] == 124


def test_a_grey_ramp_is_not_shifted():
    ramp = (np.add.outer(300 * np.arange(20), 700 * np.arange(24)) + 1000).astype(np.uint16)
    image = develop(Frame(ramp, "BayerGB16"), transfer="linear")
    assert np.array_equal(image[2:-2, 2:-2], np.repeat(ramp[2:-2, 2:-2, None], 3, axis=2))
