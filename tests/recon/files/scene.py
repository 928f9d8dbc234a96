"""A square in front of a backdrop. Both move by whole pixels, so every view and map is exact."""

from dataclasses import replace

import cv2
import numpy as np

from common.images import write_image
from recon import LightField, Optics, SceneMaps, grid_positions

FAR, NEAR = -1, 2
SIZE = (48, 64)
SQUARE = np.s_[14:34, 22:42]
INTERIOR = np.s_[20:28, 28:36]
"""The part of the square that no edge reaches in any view."""
OPTICS = Optics(focal_px=80.0, mm_per_step=30.0, convergence_mm=1200.0, principal_px=(31.0, 24.0))


def _texture(seed):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(256, 256, 3)), (0, 0), 2.5)
    return np.clip(0.5 + 0.2 * noise / noise.std(), 0, 1)


def scene(grid=(3, 3), *, bits=8, grey=False, shift=0):
    """Nothing is known about it but its views and grid. `shift` moves the square sideways."""
    backdrop, square, mask = _texture(0), _texture(1), np.zeros((256, 256, 1))
    mask[SQUARE] = 1
    views = []
    for column, row in (grid_positions(grid) - np.array(grid[::-1]) // 2).astype(int):
        moved = np.roll(np.dstack([square, mask]), (-NEAR * row, shift - NEAR * column), (0, 1))
        view = np.where(
            moved[..., 3:], moved[..., :3], np.roll(backdrop, (-FAR * row, -FAR * column), (0, 1))
        )
        views.append(view[: SIZE[0], : SIZE[1], : 1 if grey else 3])
    views = np.rint(np.array(views) * (2**bits - 1)).astype(f"uint{bits}")
    return LightField(views, grid_positions(grid), grid)


def known_scene(grid=(3, 3), **options):
    """With every attribute set, as a reconstruction from a rig has. The grid's sides must be odd."""
    field = scene(grid, **options)
    disparity = np.full(SIZE, FAR, np.float32)
    disparity[SQUARE] = NEAR
    confidence, disaster = np.random.default_rng(2).random((2, *SIZE), np.float32)
    return replace(
        field,
        handedness=(1, 1),
        disparity_range=(FAR - 0.25, NEAR + 0.25),
        optics=OPTICS,
        method="warp",
        synthesised=frozenset({1}),
        maps=SceneMaps(tuple(field.centre.tolist()), disparity, confidence, disaster),
    )


def mirrored(field, handedness):
    """The same scene, stored with its columns or rows reversed."""
    order = np.arange(len(field)).reshape(field.grid)[:: handedness[1], :: handedness[0]].ravel()
    return replace(field, views=field.views[order], handedness=handedness)


def write_views(folder, field, name):
    """`name` is a format string that can use `index`, `row` and `column`, or a function of them."""
    folder.mkdir(exist_ok=True)
    make = name.format if isinstance(name, str) else name
    for index, (column, row) in enumerate(field.positions.astype(int).tolist()):
        write_image(folder / make(index=index, row=row, column=column), field.views[index])
    return folder


def assert_same_views(found, expected):
    """The same picture at each position, in whatever order."""
    assert (found.grid, len(found), found.views.dtype) == (expected.grid, len(expected), expected.views.dtype)
    for view, position in zip(expected.views, expected.positions, strict=True):
        index = found.nearest(position)
        np.testing.assert_allclose(found.positions[index], position, atol=1e-9)
        np.testing.assert_array_equal(found.views[index], view)


def assert_same_field(found, expected):
    np.testing.assert_array_equal(found.views, expected.views, strict=True)
    np.testing.assert_array_equal(found.positions, expected.positions)
    for name in vars(expected).keys() - {"views", "positions", "maps"}:
        assert getattr(found, name) == getattr(expected, name), name
    assert (found.maps is None) == (expected.maps is None)
    for name, values in vars(expected.maps).items() if expected.maps else ():
        np.testing.assert_array_equal(getattr(found.maps, name), values)
