"""The fast path: the mean of views that are each shifted as a whole.

A bilinear shift is separable, and the views of one grid column share their horizontal shift. So each
view is only moved vertically, which needs no gathering, and each column's sum is moved sideways once.
Every step is one that OpenCV vectorises and shares among its threads.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.images import Image
from recon.rendering.aperture import Floats
from recon.rendering.bands import render_in_bands
from recon.rendering.light import create_decoder, encode_light

MAX_GROUP_SIZE = 9
"""A group of 8-bit views is summed in 16 bits. Its roundings stay under a quarter of the darkest level."""


def _compute_coverage(shifts: Floats, length: int) -> NDArray[np.float32]:
    """(shifts, length): the fraction of each bilinear sample that falls within the view."""
    at = np.arange(length) + shifts[:, None]
    return np.asarray(np.clip(np.minimum(at + 1, length - at), 0, 1), np.float32)


def _group_by_shift(rights: Floats, used: NDArray[np.bool_]) -> list[list[int]]:
    """The indices of the used views, in groups that share one horizontal shift."""
    columns = (np.flatnonzero(used & (rights == right)).tolist() for right in np.unique(rights[used]))
    return [
        column[n : n + MAX_GROUP_SIZE] for column in columns for n in range(0, len(column), MAX_GROUP_SIZE)
    ]


def compute_shifted_mean(views: NDArray[Any], shifts: Floats, weights: Floats, *, srgb: bool) -> Image:
    """The weighted mean of `views[v](x + shifts[v])`. Near the borders, only views that see a pixel count."""
    _, height, width, channels = views.shape
    row_samples = width * channels
    source, table, light_type = create_decoder(views.reshape(-1, height, row_samples), srgb=srgb)
    rights, downs = shifts.T
    groups = _group_by_shift(rights, (weights > 0) & (abs(shifts) < (width, height)).all(axis=1))
    if not groups:
        return np.zeros(views.shape[1:], views.dtype)
    weights = weights / max(weights[group].sum() for group in groups)
    seen_across = _compute_coverage(rights[[group[0] for group in groups]], width)
    seen_by_view = _compute_coverage(downs, height) * weights[:, None].astype(np.float32)
    seen_down = np.stack([seen_by_view[group].sum(axis=0) for group in groups])

    def band(top: int, bottom: int) -> Image:
        rows = bottom - top
        # One block, so that the allocator keeps it: fresh pages cost as much as the arithmetic.
        block = np.empty((6, (rows + 1) * (row_samples + channels)), np.float32)
        total, scale = (plane[: rows * row_samples].reshape(rows, -1) for plane in block[:2])
        light, moved, column = (
            plane.view(light_type)[: (rows + 1) * row_samples].reshape(rows + 1, -1) for plane in block[2:5]
        )
        upper, lower, looked_up = light[:-1], light[1:], light.view(table.dtype)
        moved, column = moved[:-1], column[:-1]
        total.fill(0)
        for group in groups:
            for place, index in enumerate(group):
                down, share = divmod(float(downs[index]), 1)
                start = top + int(down)
                first, last = max(start, 0), min(start + rows + 1, height)
                if first < last:
                    light[: first - start] = light[last - start :] = 0
                    cv2.LUT(source[index, first:last], table, looked_up[first - start : last - start])
                else:
                    light.fill(0)
                weight = weights[index]
                cv2.addWeighted(
                    upper, weight * (1 - share), lower, weight * share, 0, moved if place else column
                )
                if place:
                    cv2.add(column, moved, column)
            _add_shifted(column, float(rights[group[0]]), channels, total, block[5].view(light_type))
        # Most rows are seen alike. Not `@`: waking a BLAS library's threads can take longer than all this.
        is_new = np.append(True, np.diff(seen_down[:, top:bottom]).any(axis=0))
        seen = np.einsum("gy,gx->yx", seen_down[:, top:bottom][:, is_new], seen_across)
        np.take(1 / (seen + 1e-20).repeat(channels, axis=1), is_new.cumsum() - 1, 0, scale, "clip")
        return encode_light(total, scale, views.dtype, srgb=srgb).reshape(rows, width, channels)

    return render_in_bands(band, height, row_samples)


def _add_shifted(
    rows: NDArray[Any], right: float, channels: int, total: NDArray[Any], spare: NDArray[Any]
) -> None:
    """`total(x) += rows(x + right)`, with black beyond the ends. `spare` is flat, and a little larger."""
    count, row_samples = rows.shape
    whole, share = divmod(right, 1)
    # With one black pixel before each row, the rows can be blended as one unbroken run, which is faster.
    framed = spare[: (count + 1) * (row_samples + channels)].reshape(count + 1, -1)
    framed[:, :channels], framed[:-1, channels:] = 0, rows
    following = framed.ravel()[channels:][: framed[:-1].size].reshape(count, -1)
    slid = cv2.addWeighted(framed[:-1], 1 - share, following, share, 0)
    start = (int(whole) + 1) * channels
    part = slid[:, max(start, 0) : start + row_samples]
    cv2.accumulate(part, total[:, max(-start, 0) :][:, : part.shape[1]])
