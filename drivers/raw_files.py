"""Undeveloped frames that other software saved: headerless dumps, and mosaics stored as grey images."""

import re
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.images import Image
from drivers.frames import Frame

_FORMAT = re.compile(
    r"(?:bayer[-_]?(?P<order>rg|gr|gb|bg)(?:gb|bg|rg|gr)?|s?(?P<cell>rggb|grbg|gbrg|bggr)|(?P<layout>mono|rgb|bgr))"
    r"(?:(?P<bits>8|10|12|14|16)(?P<packing>packed|p)?)?",
    re.IGNORECASE,
)
_PACKINGS = {(10, "p"), (12, "p"), (12, "packed")}
_SAMPLE_SIDE_PX = 1024
MIN_CARRIER_RATIO = 5.0
"""How many times the Nyquist component must exceed that at three quarters of its frequency in a mosaic."""
MIN_CARRIER_FRACTION = 0.005
"""Minimum carrier amplitude, as a fraction of the mean level."""


@dataclass(frozen=True)
class RawFormat:
    """A GenICam pixel format, such as BayerRG8, Mono16 or BayerGB12p."""

    layout: str
    """Mono, RGB, BGR, or Bayer and the colours of the first two pixels."""
    bits: int | None = None
    """None uses the file's bit depth, 8 or 16."""
    packing: str = ""
    """"p" for a continuous little-endian bit stream, "packed" for GigE Vision's 12-bit layout."""

    @classmethod
    def parse(cls, text: str) -> "RawFormat":
        match = _FORMAT.fullmatch(text.strip())
        if match:
            order = (match["order"] or match["cell"] or "")[:2].upper()
            layout = f"Bayer{order}" if order else match["layout"].upper().replace("MONO", "Mono")
            parsed = cls(layout, int(match["bits"] or 0) or None, (match["packing"] or "").lower())
            if not parsed.packing or (parsed.is_undeveloped and (parsed.bits, parsed.packing) in _PACKINGS):
                return parsed
        raise PlenorigError(
            f"--raw must be none, or Mono, BayerRG, BayerGR, BayerGB, BayerBG, RGB or BGR followed by 8, 10, "
            f"12, 14, 16, 10p, 12p or 12Packed, such as BayerRG8; not {text!r}"
        )

    @property
    def is_undeveloped(self) -> bool:
        return self.layout not in ("RGB", "BGR")

    def decode_bytes(self, data: bytes, size: tuple[int, int], name: object) -> Image:
        """Return the (height, width, channels) pixels of a headerless file, as uint8 or unscaled uint16."""
        width, height = size
        sample_count = width * height * (1 if self.is_undeveloped else 3)
        stored_bits = self.bits if self.packing or self.bits == 8 else 16
        if self.bits is None and len(data) == sample_count:
            stored_bits = 8
        assert stored_bits
        if len(data) * 8 != sample_count * stored_bits:
            raise PlenorigError(
                f"{name} has {len(data):,} bytes, but {width}×{height} pixels of {self.layout} at "
                f"{stored_bits} bits take {sample_count * stored_bits // 8:,}; check --raw and --raw-size"
            )
        samples = self._unpack_samples(data) if self.packing else np.frombuffer(data, f"<u{stored_bits // 8}")
        return samples.reshape(height, width, -1)[..., :: -1 if self.layout == "BGR" else 1].copy()

    def _unpack_samples(self, data: bytes) -> NDArray[np.uint16]:
        assert self.bits
        groups = np.frombuffer(data, np.uint8).reshape(-1, 5 if self.bits == 10 else 3).astype(np.uint16)
        if self.packing == "packed":
            first, shared, second = groups.T
            return np.column_stack([first << 4 | shared & 15, second << 4 | shared >> 4])
        shifts = (np.arange(groups.shape[1] - 1) * (self.bits - 8)).astype(np.uint16)
        return np.asarray((groups[:, :-1] >> shifts | groups[:, 1:] << 8 - shifts) & 2**self.bits - 1)

    def scale_pixels(self, image: Image, name: object) -> Image:
        """Return `image` with full scale at the top of its integer type."""
        bits = self.bits or 8 * image.itemsize
        if (bits == 8) != (image.itemsize == 1):
            raise PlenorigError(
                f"{name} has {8 * image.itemsize}-bit pixels, not {bits}-bit; "
                f"pass --raw {self.layout}{8 * image.itemsize}"
            )
        if bits in (8, 16):
            return image
        if image.max() >> bits:
            raise PlenorigError(f"{name} has values beyond {bits} bits; pass --raw {self.layout}16")
        return np.asarray(image << 16 - bits | image >> 2 * bits - 16)

    def create_frame(
        self, image: Image, name: object, black_level: float, white_balance: tuple[float, float]
    ) -> Frame:
        """Wrap a grey image, or an RGB one with equal channels, for `develop`."""
        if image.shape[2] == 3 and (image != image[..., :1]).any():
            raise PlenorigError(f"{name} is a colour image, so it is already developed; omit --raw")
        pixels = np.ascontiguousarray(self.scale_pixels(image, name)[..., 0])
        pixel_format = f"{self.layout}{8 * pixels.itemsize}"
        return Frame(pixels, pixel_format, black_level=black_level, white_balance=white_balance)


def detect_bayer_layouts(image: Image) -> tuple[str, ...]:
    """Return the two Bayer layouts that fit a grey image; none if it is not a mosaic.

    Pixels show which diagonal is green, but not which of the other two sites is red.
    """
    top, left = (max(length - _SAMPLE_SIDE_PX, 0) // 4 * 2 for length in image.shape[:2])
    sample = image[top : top + _SAMPLE_SIDE_PX, left : left + _SAMPLE_SIDE_PX]
    if min(sample.shape[:2]) < 32 or (sample[::7] != sample[::7, :, :1]).any():
        return ()
    levels = sample[: len(sample) // 8 * 8, : sample.shape[1] // 8 * 8, 0].astype(np.float32)
    rows, columns = (np.arange(length, dtype=np.float32) for length in levels.shape)

    def demodulate(x_cycles: float, y_cycles: float) -> NDArray[Any]:
        carrier = np.outer(np.cos(2 * np.pi * y_cycles * rows), np.cos(2 * np.pi * x_cycles * columns))
        return np.asarray(cv2.GaussianBlur(levels * carrier, (0, 0), 3))[9:-9, 9:-9]

    # A colour filter array modulates chroma onto the Nyquist frequencies, which a lens leaves nearly empty.
    diagonal, horizontal, vertical = demodulate(0.5, 0.5), demodulate(0.5, 0), demodulate(0, 0.5)
    min_amplitude = max(MIN_CARRIER_FRACTION * float(levels.mean()), 0.01)
    ratios = [
        float(abs(signal).mean())
        / max(MIN_CARRIER_RATIO * float(abs(demodulate(*cycles)).mean()), min_amplitude)
        for signal, cycles in ((diagonal, (0.375, 0.5)), (horizontal, (0.375, 0)), (vertical, (0, 0.375)))
    ]
    if max(ratios[0], min(ratios[1:])) <= 1:
        return ()
    is_red_on_main_diagonal = (
        np.vdot(horizontal, vertical) > 0 if min(ratios[1:]) > 0.3 else diagonal.mean() < 0
    )
    return ("BayerRG", "BayerBG") if is_red_on_main_diagonal else ("BayerGR", "BayerGB")
