import struct
from io import BytesIO

import numpy as np
import PIL.Image
import pytest

from common.errors import PlenorigError
from common.images import (
    IMAGE_SUFFIXES,
    apply_orientation,
    decode_image,
    decode_sensor_image,
    read_image,
    read_orientation,
    write_image,
)


def noise(dtype=np.uint8, channels=3):
    return np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(25, 27, channels), dtype=dtype)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 3), (np.uint16, 3), (np.uint16, 1)])
def test_images_survive_a_round_trip(tmp_path, dtype, channels, suffix):
    write_image(tmp_path / f"é{suffix}", noise(dtype, channels))
    assert np.array_equal(read_image(tmp_path / f"é{suffix}"), noise(dtype, channels))


def test_grey_with_alpha_stays_grey(tmp_path):
    PIL.Image.fromarray(noise(channels=2)).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), noise(channels=2)[..., :1])


@pytest.mark.parametrize("suffix", sorted(IMAGE_SUFFIXES))
def test_a_file_that_was_cut_short_is_refused(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_image(path, noise(channels=1 if suffix == ".pgm" else 3))
    assert read_image(path).shape[:2] == (25, 27)
    whole = path.read_bytes()
    for length in (0, 9, len(whole) // 2):
        with pytest.raises(PlenorigError, match="a is not a readable image"):
            decode_image(whole[:length], "a")


def test_an_absurd_size_is_refused_from_the_header(tmp_path):
    write_image(tmp_path / "a.bmp", noise())
    data = bytearray((tmp_path / "a.bmp").read_bytes())
    struct.pack_into("<ii", data, 18, 30_000, 30_000)
    with pytest.raises(PlenorigError, match="30000×30000 pixels; the limit is 400 megapixels"):
        decode_image(bytes(data), "a")


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_sensor_pixels_ignore_the_orientation_tag(file_format: str, orientation: int) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
    file, exif = BytesIO(), PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(pixels).save(file, file_format, exif=exif, lossless=True)
    assert read_orientation(file) == orientation
    np.testing.assert_array_equal(decode_sensor_image(file.getvalue(), "a"), pixels)
    np.testing.assert_array_equal(apply_orientation(pixels, orientation), decode_image(file.getvalue(), "a"))
