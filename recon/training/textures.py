"""Procedural surface textures and outlines. Sizes are (height, width); values run from 0 to 1."""

import string
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Size = tuple[int, int]
FloatImage = NDArray[Any]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def generate_smooth_noise(rng: Generator, size: Size, cell_px: float, stretch: float = 1.0) -> FloatImage:
    """(height, width) noise of about unit spread, with features `cell_px` across."""
    cells = int(size[0] / cell_px) + 2, int(size[1] / (cell_px * stretch)) + 2
    return cv2.resize(rng.standard_normal(cells, np.float32), size[::-1], interpolation=cv2.INTER_CUBIC)


def generate_fractal_noise(rng: Generator, size: Size, finest_px: float) -> FloatImage:
    """(height, width) noise of about unit spread, with the falling spectrum of natural surfaces."""
    slope, stretch = rng.uniform(-0.1, 0.7), sample_log_uniform(rng, 0.4, 8) if rng.random() < 0.3 else 1.0
    cells_px = finest_px * 2.5 ** np.arange(5)
    gains = cells_px**slope / np.linalg.norm(cells_px**slope)
    octaves = [
        float(g) * generate_smooth_noise(rng, size, c, stretch) for c, g in zip(cells_px, gains, strict=True)
    ]
    return np.asarray(np.sum(octaves, axis=0))


def _sample_palette(rng: Generator, count: int) -> FloatImage:
    """(count, 3) colours that differ more in brightness than in hue, as real surfaces do."""
    tint = rng.normal(0, rng.uniform(0.02, 0.25), (count, 3))
    return np.clip(rng.random((count, 1)) + tint, 0, 1).astype(np.float32)


def _draw_dead_leaves(rng: Generator, size: Size) -> FloatImage:
    min_radius_px = sample_log_uniform(rng, 2, 14)
    count = int(min(2500, size[0] * size[1] / min_radius_px**2 / 8)) + 5
    radii = np.sort(np.minimum(min_radius_px / np.sqrt(rng.random(count) + 1e-4), 150))[::-1]
    centres = rng.random((count, 2)) * size[::-1]
    corners = centres[:, None] + rng.normal(0, 1, (count, 3, 2)) * radii[:, None, None]
    colours = (_sample_palette(rng, count) * 255).tolist()
    canvas = np.full((*size, 3), colours[-1], np.uint8)
    kinds = rng.choice(4, count, p=rng.dirichlet(np.full(4, 0.5)))
    for kind, radius, points, colour in zip(kinds, radii, corners.astype(np.int32), colours, strict=True):
        first, second, _ = points.tolist()
        if kind == 0:
            cv2.circle(canvas, first, int(radius), colour, -1, cv2.LINE_AA)
        elif kind == 1:
            cv2.fillConvexPoly(canvas, points, colour, cv2.LINE_AA)
        elif kind == 2:
            cv2.rectangle(canvas, first, second, colour, -1)
        else:
            cv2.line(canvas, first, second, colour, 1 + int(radius) // 16, cv2.LINE_AA)
    return canvas.astype(np.float32) / 255


def _draw_clouds(rng: Generator, size: Size) -> FloatImage:
    level = np.tanh(
        generate_fractal_noise(rng, size, sample_log_uniform(rng, 1.5, 12)) * sample_log_uniform(rng, 0.4, 5)
    )
    ramp = cv2.resize(_sample_palette(rng, int(rng.integers(2, 6)))[None], (256, 1))[0]
    return np.asarray(ramp.take((level * 127 + 128).astype(np.uint8), axis=0))


def _generate_lattice(rng: Generator, size: Size, period_px: float) -> tuple[FloatImage, FloatImage]:
    """Coordinates in periods, turned and slightly bent; half the time square to the image."""
    angle = rng.uniform(0, np.pi) if rng.random() < 0.5 else rng.normal(rng.integers(2) * np.pi / 2, 0.03)
    y, x = np.indices(size, np.float32) / np.float32(period_px)
    bend = generate_smooth_noise(rng, size, 150) * sample_log_uniform(rng, 0.01, 0.6)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    return x * cos + y * sin + bend, (y * cos - x * sin) * rng.uniform(0.4, 1.2)


def _draw_tiles(rng: Generator, size: Size) -> FloatImage:
    """Stripes, checks, bricks or dots: the repeats that fool matching."""
    period_px = sample_log_uniform(rng, 7, 70)
    u, v = _generate_lattice(rng, size, period_px)
    kind = rng.integers(4)
    wave_u, wave_v = np.cos(np.float32(2 * np.pi) * u), np.cos(np.float32(2 * np.pi) * v)
    if kind == 2:
        wave_v = np.cos(np.float32(2 * np.pi) * v + np.float32(np.pi) * np.floor(u))
    level = (wave_u, wave_u * wave_v, np.maximum(wave_u, wave_v) - 0.85, wave_u + wave_v - 0.8)[kind]
    first, second = _sample_palette(rng, 2)
    return np.asarray(first + np.clip(level * period_px / 4 + 0.5, 0, 1)[..., None] * (second - first))


def _draw_text(rng: Generator, size: Size) -> FloatImage:
    paper, ink = (_sample_palette(rng, 2) * 255).tolist()
    canvas = np.full((*size, 3), paper, np.uint8)
    scale = sample_log_uniform(rng, 0.5, 2.5)
    for baseline in range(0, size[0], int(scale * rng.uniform(28, 70))):
        text = "".join(rng.choice(list(string.ascii_letters + " " * 12), int(size[1] / scale / 12) + 1))
        cv2.putText(canvas, text, (0, baseline), cv2.FONT_HERSHEY_SIMPLEX, scale, ink, 1 + int(scale))
    return canvas.astype(np.float32) / 255


def _draw_solid_colour(rng: Generator, size: Size) -> FloatImage:
    return np.full((*size, 3), _sample_palette(rng, 1)[0], np.float32)


_SURFACES: list[Callable[[Generator, Size], FloatImage]] = [
    _draw_dead_leaves,
    _draw_clouds,
    _draw_tiles,
    _draw_text,
    _draw_solid_colour,
]


def generate_texture(rng: Generator, size: Size) -> FloatImage:
    """(height, width, 3): a random surface, with grain and shading."""
    surface = _SURFACES[rng.choice(len(_SURFACES), p=[0.36, 0.28, 0.2, 0.05, 0.11])](rng, size)
    contrast = sample_log_uniform(rng, 0.2, 1.0)
    surface = surface * contrast + (1 - contrast) * _sample_palette(rng, 1)[0]
    grain = generate_fractal_noise(rng, size, sample_log_uniform(rng, 1.2, 5)) * sample_log_uniform(
        rng, 0.004, 0.15
    )
    shading = np.tanh(
        generate_smooth_noise(rng, size, rng.uniform(40, 200)) * sample_log_uniform(rng, 0.5, 8)
    )
    light = 1 + grain + shading * rng.uniform(0, 0.3)
    return np.asarray(np.clip(surface * light[..., None], 0, 1), np.float32)


def generate_blank_texture(rng: Generator, size: Size) -> FloatImage:
    """(height, width, 3): a surface with almost nothing to match: soft shading, black or saturated."""
    shading = generate_smooth_noise(rng, size, sample_log_uniform(rng, 20, 300)) * sample_log_uniform(
        rng, 0.005, 0.2
    )
    colour = _sample_palette(rng, 1)[0] * 1.4 - 0.15
    return np.asarray(np.clip(colour + shading[..., None], 0, 1), np.float32)


def generate_outline(rng: Generator, size: Size) -> FloatImage:
    """(height, width) opacity: a blob, boxes, rods, a fence or foliage."""
    y, x = np.ogrid[-1 : 1 : size[0] * 1j, -1 : 1 : size[1] * 1j]
    dome = (1 - x**2 - y**2).astype(np.float32)
    canvas = np.zeros(size, np.uint8)
    extent = np.array(size[::-1])
    kind = rng.choice(5, p=[0.36, 0.3, 0.18, 0.07, 0.09])
    if kind == 0:
        ragged = generate_fractal_noise(rng, size, sample_log_uniform(rng, 6, 40)) * rng.uniform(0, 0.25)
        canvas[dome + ragged > 0.35] = 255
    elif kind == 1:
        for _ in range(rng.integers(1, 5)):
            angle = rng.normal(0, 2) if rng.random() < 0.5 else rng.uniform(0, 90)
            box = rng.uniform(0.35, 0.65, 2) * extent, rng.uniform(0.1, 0.6, 2) * extent, float(angle)
            corners = cv2.boxPoints((box[0].tolist(), box[1].tolist(), box[2]))
            cv2.fillConvexPoly(canvas, (corners * 16).astype(np.int32), 255, cv2.LINE_AA, 4)
    elif kind == 2:
        for _ in range(rng.integers(1, 7)):
            start, pull, end = rng.random((3, 1, 2)) * extent
            t = np.linspace(0, 1, 24 if rng.random() < 0.5 else 2)[:, None]
            curve = ((1 - t) ** 2 * start + 2 * t * (1 - t) * pull + t**2 * end) * 16
            width_px = int(sample_log_uniform(rng, 1, 18))
            cv2.polylines(canvas, [curve.astype(np.int32)], False, 255, width_px, cv2.LINE_AA, 4)
    elif kind == 3:
        u, v = _generate_lattice(rng, size, sample_log_uniform(rng, 20, 80))
        bar = rng.uniform(0.08, 0.5)
        canvas[((u % 1 < bar) | (v % 1 < bar * rng.integers(2))) & (dome > 0)] = 255
    else:
        canvas[generate_fractal_noise(rng, size, sample_log_uniform(rng, 4, 14)) + 1.5 * dome > 1.3] = 255
    return canvas.astype(np.float32) / 255
