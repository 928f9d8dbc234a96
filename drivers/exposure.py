"""Auto-exposure and white balance, run once for the whole array so that every view matches."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from common.progress import Progress, ignore_progress
from drivers.array import CameraArray
from drivers.development import develop
from drivers.frames import FrameSet
from drivers.settings import ArraySettings

HIGHLIGHT_PERCENTILE, HIGHLIGHT_LEVEL = 99.0, 0.85
"""The target: the brightest camera's 99th percentile is at 85% of full scale."""
MIN_EXPOSURE_US, MAX_DUTY_CYCLE, MAX_GAIN_DB = 50.0, 0.8, 18.0
MAX_ITERATIONS = 10


def _sample_linear_colours(frames: FrameSet) -> list[NDArray[np.float64]]:
    """Return an (N, 1 or 3) sample of each camera's linear values before white balance."""
    images = (
        develop(replace(frame, white_balance=(1, 1)), bits=16, transfer="linear", fast=True)[::4, ::4]
        for frame in frames.frames.values()
    )
    return [image.reshape(-1, image.shape[2]) / 65535 for image in images]


def auto_expose(array: CameraArray, progress: Progress = ignore_progress) -> ArraySettings:
    """Apply one fixed exposure and gain to all cameras, bright enough to just preserve highlights.

    Gain is raised only once the exposure reaches `MAX_DUTY_CYCLE` of the period. Return the new settings.
    """
    max_exposure_us = MAX_DUTY_CYCLE * 1e6 / array.rate_hz
    max_target_us = max_exposure_us * 10 ** (MAX_GAIN_DB / 20)
    initial = array.actual[array.names[0]]
    target_us = initial.exposure_us * 10 ** (initial.gain_db / 20)
    with array.streaming():
        for iteration in range(MAX_ITERATIONS):
            progress("Finding the exposure", iteration / MAX_ITERATIONS)
            exposure_us = round(min(target_us, max_exposure_us))
            gain_db = round(max(20 * float(np.log10(target_us / max_exposure_us)), 0.0), 1)
            array.apply(array.settings.changed(exposure_us=exposure_us, gain_db=gain_db))
            colours = _sample_linear_colours(array.still())
            level = max(float(np.percentile(rgb.max(axis=1), HIGHLIGHT_PERCENTILE)) for rgb in colours)
            factor = 0.3 if level > 0.98 else HIGHLIGHT_LEVEL / max(level, 0.02)
            next_target_us = min(max(target_us * factor, MIN_EXPOSURE_US), max_target_us)
            if abs(next_target_us / target_us - 1) < 0.04:
                break
            target_us = next_target_us
    return array.settings


def auto_balance(array: CameraArray) -> ArraySettings:
    """Apply one grey-world white balance to all cameras, and return the new settings."""
    gains = []
    for colours in _sample_linear_colours(array.still()):
        usable = colours[(colours.max(axis=1) < 0.95) & (colours.min(axis=1) > 0.005)]
        if colours.shape[1] == 3 and len(usable):
            red, green, blue = usable.mean(axis=0)
            gains.append((green / red, green / blue))
    if gains:
        balance = np.clip(np.mean(gains, axis=0), 0.25, 4).round(3)
        array.apply(array.settings.changed(white_balance=tuple(balance.tolist())))
    return array.settings
