"""The default scene: a table-top model of a mountain valley, with a balloon drifting through it."""

from collections.abc import Callable
from functools import cache
from math import cos, sin
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from common.colour import srgb_to_linear
from drivers.virtual.optics import Floats
from drivers.virtual.scene import TEXELS_PER_SLOPE, Scene, Surface

_SRGB_TO_LINEAR = srgb_to_linear(np.arange(256) / 255).astype(np.float32)
_SUBPIXEL_BITS = 3
MIN_DEPTH_MM, MAX_DEPTH_MM = 600.0, 1800.0
HALF_WIDTH = 900
"""Half the texture width, in texels. The nominal camera sees ±640 horizontally and ±480 vertically."""


def create_frontal_plane(distance_mm: float) -> Floats:
    """Return the fronto-parallel plane at `distance_mm`."""
    return np.array([0, 0, 1 / distance_mm])


def create_ground_plane(row_a: float, distance_a_mm: float, row_b: float, distance_b_mm: float) -> Floats:
    """Return the plane that has the given distances at texel rows `row_a` and `row_b`."""
    per_row = (1 / distance_b_mm - 1 / distance_a_mm) / (row_b - row_a)
    return np.array([0, per_row * TEXELS_PER_SLOPE, 1 / distance_a_mm - per_row * row_a])


def generate_fractal_noise(rng: Generator, height: int, width: int, base_shape: tuple[int, int]) -> Floats:
    """Return (height, width) float32 noise with σ near 1, whose coarsest octave has `base_shape`."""
    noise = rng.standard_normal(base_shape, np.float32)
    amplitude = 1.0
    while noise.shape[1] < width / 8 and noise.shape[0] < height / 4:
        amplitude *= 0.6
        noise = np.asarray(cv2.resize(noise, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC))
        noise += amplitude * rng.standard_normal(noise.shape, np.float32)
    return np.asarray(cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)) * np.float32(0.8)


class Canvas:
    """An initially transparent texture. Coordinates are texels from the optical axis; colours, 8-bit sRGB."""

    def __init__(self, left: int, top: int, right: int, bottom: int, rng: Generator) -> None:
        self.rng = rng
        self.corner = left, top
        self.shape = bottom - top, right - left
        self.pixels: NDArray[Any] = np.zeros((*self.shape, 4), np.uint8)
        self.x = np.arange(left, right, dtype=np.float32)[None, :]
        self.y = np.arange(top, bottom, dtype=np.float32)[:, None]

    def _encode_points(self, points: Any) -> NDArray[np.int32]:
        return np.asarray(np.subtract(points, self.corner) * 2**_SUBPIXEL_BITS, np.int32)

    def draw_polygon(self, points: Any, colour: Any) -> None:
        cv2.fillPoly(self.pixels, [self._encode_points(points)], _add_alpha(colour), shift=_SUBPIXEL_BITS)

    def draw_polyline(self, points: Any, colour: Any, thickness: int) -> None:
        vertices = [self._encode_points(points)]
        cv2.polylines(self.pixels, vertices, False, _add_alpha(colour), thickness, 8, _SUBPIXEL_BITS)

    def draw_ellipse(
        self, x: float, y: float, width: float, height: float, colour: Any, degrees: float = 0
    ) -> None:
        box = (float(x - self.corner[0]), float(y - self.corner[1])), (width, height), degrees
        cv2.ellipse(self.pixels, box, _add_alpha(colour), cv2.FILLED)

    def fill_gradient(self, shade: Floats, colours: dict[float, Any], mask: Any = True) -> None:
        """Fill `mask` by mapping `shade`, from 0 to 1, through the gradient stops in `colours`."""
        stops = np.array(list(colours.values()))
        ramp = [np.interp(np.linspace(0, 1, 256), list(colours), stops[:, channel]) for channel in range(3)]
        levels = np.clip(np.broadcast_to(shade, self.shape) * 255, 0, 255).astype(np.uint8)
        opacity = np.broadcast_to(mask, self.shape) * np.uint8(255)
        self.pixels = cv2.merge([*(cv2.LUT(levels, part.astype(np.uint8)) for part in ramp), opacity])

    def generate_noise(self, rows: int, columns: int) -> Floats:
        return generate_fractal_noise(self.rng, *self.shape, (rows, columns))

    def create_surface(
        self,
        plane: Floats,
        *,
        light: Floats | None = None,
        inverse_depth_offset: Floats | None = None,
        trajectory: Callable[[float], tuple[float, float]] | None = None,
        is_mirrored: bool = False,
    ) -> Surface:
        """Convert the canvas to a `Surface`. `light` scales the colours in linear light."""
        red, green, blue, opacity = cv2.split(cv2.LUT(self.pixels, _SRGB_TO_LINEAR))
        weight = opacity if light is None else opacity * light
        texture = cv2.merge([red * weight, green * weight, blue * weight, opacity])
        return Surface(texture, self.corner, plane, inverse_depth_offset, trajectory, is_mirrored)


def _add_alpha(colour: Any) -> tuple[float, ...]:
    return (*map(float, colour), 255.0)


MEADOW_PLANE = create_ground_plane(170, 1330, 500, 640)


def _create_upright_plane(row: float) -> Floats:
    """Return the fronto-parallel plane that meets the meadow at texel `row`."""
    return create_frontal_plane(float(1 / (MEADOW_PLANE @ [0, row / TEXELS_PER_SLOPE, 1])))


def _paint_sky(rng: Generator) -> Surface:
    canvas = Canvas(-HALF_WIDTH, -640, HALF_WIDTH, 120, rng)
    clouds = np.maximum(canvas.generate_noise(9, 8) - 0.1, 0)
    shade = (canvas.y + 640) / 900 + 0.3 * clouds + 0.02 * canvas.generate_noise(30, 30)
    colours = {0: (40, 84, 160), 0.3: (84, 138, 198), 0.55: (176, 186, 212), 0.75: (238, 200, 176)}
    canvas.fill_gradient(shade, {**colours, 1: (244, 226, 196)})
    return canvas.create_surface(create_frontal_plane(MAX_DEPTH_MM), is_mirrored=True)


def _paint_mountains(rng: Generator) -> Surface:
    canvas = Canvas(-HALF_WIDTH, -270, HALF_WIDTH, 200, rng)
    x, y = canvas.x, canvas.y
    peaks = ((-720, -130), (-400, -215), (-130, -110), (130, -175), (470, -120), (770, -190))
    skyline = np.min([top + 0.66 * np.abs(x - peak_x) for peak_x, top in peaks], axis=0)
    skyline += 9 * generate_fractal_noise(rng, 400, 2 * HALF_WIDTH, (1, 30))[:1]
    crags = 1 - np.abs(canvas.generate_noise(4, 22))
    sunlit = np.tanh(
        np.gradient(crags, axis=1) * 22 - 0.9 * np.gradient(skyline, axis=1) * (y < skyline + 30)
    )
    snow = np.clip((-70 - y + 30 * crags) / 26, 0, 1)
    shade = 0.3 + 0.2 * sunlit + 0.48 * snow + 0.03 * canvas.generate_noise(20, 60)
    colours = {0: (40, 52, 92), 0.3: (96, 102, 138), 0.5: (182, 156, 156), 0.65: (170, 182, 216)}
    canvas.fill_gradient(shade, {**colours, 1: (246, 236, 228)}, y > skyline)
    return canvas.create_surface(create_frontal_plane(1600))


def _paint_forest(rng: Generator) -> Surface:
    canvas = Canvas(-HALF_WIDTH, -40, HALF_WIDTH, 260, rng)
    canvas.draw_polygon(
        [(-HALF_WIDTH, 135), (HALF_WIDTH, 135), (HALF_WIDTH, 260), (-HALF_WIDTH, 260)], (40, 76, 66)
    )
    for foot in np.sort(rng.uniform(95, 230, 520)):
        x, height = rng.uniform(-HALF_WIDTH, HALF_WIDTH), rng.uniform(50, 95)
        haze = (230 - foot) / 135
        colour = np.array([38, 84, 58]) + haze * np.array([34, 26, 52]) + rng.uniform(-12, 12)
        top, half_width = foot - height + 22 * sin(x / 170), height / 4.5
        left, right, bottom = x - half_width, x + half_width, top + height
        canvas.draw_polygon([(x, top), (right, bottom), (left, bottom)], colour * 0.65)
        canvas.draw_polygon([(x, top), (x, bottom), (left, bottom)], colour * (1.7, 1.42, 1.1))
    return canvas.create_surface(create_frontal_plane(1380), light=1 + 0.12 * canvas.generate_noise(30, 160))


def _paint_meadow(rng: Generator) -> Surface:
    canvas = Canvas(-HALF_WIDTH, 130, HALF_WIDTH, 700, rng)
    shade = 0.55 - (canvas.y - 170) / 1500 + 0.17 * canvas.generate_noise(10, 8)
    edge = 180 + 16 * np.sin(canvas.x / 210 + 1)
    canvas.fill_gradient(shade, {0: (44, 88, 44), 0.4: (102, 142, 58), 0.8: (182, 184, 88)}, canvas.y > edge)
    rows = np.linspace(196, 700, 50)
    middle, half_width = -250 + 0.75 * (rows - 196) + 70 * np.sin((rows - 196) / 55), 8 + 0.24 * (rows - 196)
    banks = np.column_stack([middle - half_width, rows]), np.column_stack([middle + half_width, rows])[::-1]
    canvas.draw_polygon(np.vstack(banks), (200, 172, 128))
    for y, x, tone in rng.uniform((205, -HALF_WIDTH, 0), (690, HALF_WIDTH, 1), (3400, 3)):
        size = (y - 110) / 24
        if abs(x - np.interp(y, rows, middle)) < np.interp(y, rows, half_width):
            canvas.draw_ellipse(x, y, size * 1.3, size * 0.6, np.array([150, 126, 100]) + 70 * tone)
        elif tone > 0.9:
            petal = (240, 214, 90) if tone > 0.94 else (236, 232, 220)
            canvas.draw_ellipse(x, y, size * 0.7, size * 0.5, petal)
        else:
            colour = 36 + 150 * tone, 80 + 120 * tone, 36 + 60 * tone
            canvas.draw_polyline([(x, y), (x + size * (tone - 0.45), y - 1.5 * size)], colour, 2 + (y > 400))
    return canvas.create_surface(MEADOW_PLANE, light=1 + 0.08 * canvas.generate_noise(60, 120))


def _paint_cabin(rng: Generator) -> Surface:
    canvas = Canvas(-560, 20, -220, 290, rng)
    for y in range(160, 270, 11):
        canvas.draw_polygon([(-520, y), (-260, y), (-260, y + 11), (-520, y + 11)], (120, 40, 34))
        plank = np.array([178, 62, 46]) * rng.uniform(0.9, 1.1)
        canvas.draw_polygon([(-520, y), (-260, y), (-260, y + 7), (-520, y + 7)], plank)
    canvas.draw_polygon([(-335, 45), (-308, 45), (-308, 110), (-335, 110)], (150, 132, 120))
    canvas.draw_polygon([(-500, 82), (-280, 82), (-238, 162), (-542, 162)], (52, 54, 66))
    for row, y in enumerate(range(90, 160, 13)):
        for x in range(-494 - 7 * row, -280 + 7 * row, 18):
            canvas.draw_ellipse(x, y, 16, 12, np.array([92, 94, 110]) * rng.uniform(0.8, 1.25))
    for left, bottom, pane in (
        (-495, 232, (244, 206, 120)),
        (-410, 268, (70, 96, 104)),
        (-325, 232, (244, 206, 120)),
    ):
        frame = [(left, 186), (left + 40, 186), (left + 40, bottom), (left, bottom), (left, 186)]
        canvas.draw_polygon(frame, pane)
        canvas.draw_polyline([*frame, (left + 20, 186), (left + 20, bottom)], (232, 224, 208), 4)
    return canvas.create_surface(_create_upright_plane(270), light=1 + 0.06 * canvas.generate_noise(20, 12))


def _paint_balloon(rng: Generator) -> Surface:
    canvas = Canvas(-125, -410, 125, -80, rng)
    v = (canvas.y + 290) / 105
    outline = np.sqrt(np.maximum(1 - np.minimum(v, 0.55) ** 2, 0)) - 0.8 * np.maximum(v - 0.55, 0)
    u = np.clip(canvas.x / 100 / np.maximum(outline, 1e-3), -1, 1)
    gore = np.floor(np.arcsin(u) * 3 + 0.5) + 2 * (np.abs(v - 0.25) < 0.13)
    colours = {0: (214, 58, 48), 1 / 3: (246, 196, 70), 2 / 3: (36, 128, 140), 1: (240, 228, 204)}
    canvas.fill_gradient(gore % 4 / 3, colours, (np.abs(u) < 1) & (np.abs(v - 0.15) < 1.15))
    for x in (-22, -8, 8, 22):
        canvas.draw_polyline([(x, -154), (0.65 * x, -120)], (70, 50, 40), 2)
    canvas.draw_polygon([(-17, -121), (17, -121), (14, -96), (-14, -96)], (150, 100, 56))
    roundness = np.maximum(1 - (canvas.x / 105) ** 2 - v**2, 0)
    return canvas.create_surface(
        create_frontal_plane(1100),
        light=0.62 + 0.4 * np.sqrt(roundness) - 0.0022 * canvas.x + 0.03 * canvas.generate_noise(24, 24),
        inverse_depth_offset=np.float32(6e-5) * roundness,
        trajectory=lambda time_s: (-40 + 380 * sin(0.45 * time_s), 30 - 30 * cos(0.7 * time_s)),
    )


def _paint_tree(rng: Generator) -> Surface:
    canvas = Canvas(170, -330, 720, 450, rng)
    bark = np.array([84, 60, 46])
    canvas.draw_polygon([(438, 20), (458, 20), (466, 390), (482, 432), (414, 432), (430, 390)], bark)
    canvas.draw_polygon([(438, 20), (445, 20), (442, 390), (432, 432), (414, 432), (430, 390)], bark * 1.5)
    boughs = [(445, -190), (345, -110), (545, -120), (445, -70), (300, 0), (590, -10), (390, 10), (510, 20)]
    for x, y in boughs:
        canvas.draw_polyline([(448, 190 + y / 2), ((448 + x) / 2 + 8, 110 + y * 0.8), (x, y)], bark, 8)
    for x, y in boughs:
        canvas.draw_ellipse(x, y, 140, 110, (128, 58, 30))
        for angle, radius_sq, jitter in rng.uniform((0, 0, 0), (2 * np.pi, 1, 1), (230, 3)):
            dx, dy = 88 * radius_sq**0.5 * cos(angle), 72 * radius_sq**0.5 * sin(angle)
            lit = min(max(0.05 + 0.8 * jitter - (dx + 1.4 * dy) / 330, 0), 1)
            colour = 136 + 110 * lit, 50 + 146 * lit, 28 + 50 * lit
            canvas.draw_ellipse(x + dx, y + dy, 21, 13, colour, 2000 * jitter)
    return canvas.create_surface(_create_upright_plane(432), light=1 + 0.07 * canvas.generate_noise(24, 60))


def _paint_fence(rng: Generator) -> Surface:
    canvas = Canvas(-HALF_WIDTH, 310, -60, 460, rng)
    for y in (362, 404):
        canvas.draw_polyline([(-HALF_WIDTH, y), (-240, y)], (178, 164, 140), 7)
    for x in np.arange(-HALF_WIDTH + 20, -220, 58.0):
        top, lean = rng.uniform(326, 338), rng.uniform(-3, 3)
        picket = [(x + lean, top - 8), (x + 7 + lean, top), (x + 7, 440), (x - 7, 440), (x - 7 + lean, top)]
        canvas.draw_polygon(picket, np.array([224, 212, 188]) * rng.uniform(0.92, 1.03))
    return canvas.create_surface(_create_upright_plane(440), light=1 + 0.07 * canvas.generate_noise(6, 90))


def _paint_poppies(rng: Generator) -> Surface:
    canvas = Canvas(-680, 190, 680, 700, rng)
    heads = ((-560, 330), (-440, 405), (-300, 300), (215, 300), (320, 395), (530, 425), (575, 290))
    for x, y in heads:
        along = np.linspace(0, 1, 12)
        stem = np.column_stack([x + rng.uniform(-70, 70) * along**0.7, y + (700 - y) * along])
        canvas.draw_polyline(stem, (50, 92, 48), 5)
        canvas.draw_ellipse(stem[4, 0] + 20, stem[4, 1] - 18, 62, 14, (66, 116, 56), -45)
        for angle in np.linspace(0, 2 * np.pi, 6)[1:] + rng.uniform(0, 1):
            petal = np.array([214, 52, 42]) * (1 - 0.12 * sin(angle + 0.8))
            canvas.draw_ellipse(x + 21 * cos(angle), y + 17 * sin(angle), 42, 36, petal, np.degrees(angle))
        canvas.draw_ellipse(x, y, 20, 17, (44, 28, 40))
        canvas.draw_ellipse(x, y, 8, 7, (196, 190, 110))
    light = 1 + 0.1 * canvas.generate_noise(50, 130)
    return canvas.create_surface(create_frontal_plane(MIN_DEPTH_MM), light=light)


@cache
def build_diorama() -> Scene:
    """Build the scene, which is cached and shared by every array."""
    rng = np.random.default_rng(3)
    background = _paint_sky, _paint_mountains, _paint_forest, _paint_meadow
    foreground = _paint_cabin, _paint_balloon, _paint_tree, _paint_fence, _paint_poppies
    return Scene([paint_surface(rng) for paint_surface in (*background, *foreground)])
