"""Which views form an image, how much each counts, and where each stands."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from recon.field import MAX_STEPS, LightField

Floats = NDArray[np.float64]
Viewpoint = Sequence[float] | Floats | None
"""A (column, row) like `LightField.positions`; None is the centre of the field."""


def _compute_soft_mask(radius: float, distance: Floats) -> Any:
    """1 inside `radius`, fading over one step, so that views enter a growing aperture without a jump."""
    return np.clip(radius + 1 - distance, 0, 1)


SHAPES: dict[str, Callable[[float, Floats, Floats], Floats]] = {
    "circle": lambda r, x, y: _compute_soft_mask(r, np.hypot(x, y)),
    "square": lambda r, x, y: _compute_soft_mask(r, x) * _compute_soft_mask(r, y),
    "diamond": lambda r, x, y: _compute_soft_mask(r, x + y),
    "soft": lambda r, x, y: _compute_soft_mask(r, np.hypot(x, y)) * np.exp(-2 * (x**2 + y**2) / (r + 1) ** 2),
    "ring": lambda r, x, y: _compute_soft_mask(0, abs(np.hypot(x, y) - r)),
    "horizontal": lambda r, x, y: _compute_soft_mask(r, x) * _compute_soft_mask(0, y),
    "vertical": lambda r, x, y: _compute_soft_mask(0, x) * _compute_soft_mask(r, y),
}
"""Each view's weight, from the aperture's radius and the view's distances from its centre, in steps."""


def compute_baselines(field: LightField, viewpoint: Viewpoint) -> Floats:
    """(views, 2): steps from the viewpoint to each camera, right and down, whatever the handedness."""
    origin = field.centre if viewpoint is None else np.asarray(viewpoint, np.float64)
    if origin.shape != (2,) or not (abs(origin) < MAX_STEPS).all():
        raise PlenorigError(f"a viewpoint is a (column, row) within a million steps, not {viewpoint}")
    return np.multiply(field.positions - origin, field.signs)


def compute_full_aperture(field: LightField, shape: str = "circle") -> float:
    """The radius, in steps, at which an aperture of that shape about the centre is wide open."""
    norm = {"circle": 2, "diamond": 1}.get(shape, np.inf)
    return float(np.linalg.norm(compute_baselines(field, None), norm, axis=1).max())


def compute_neighbour_weights(offsets: Floats) -> Floats:
    """Weights of the views around a pinhole. They are 1 at a view, and change smoothly between views."""
    distance = np.maximum(np.linalg.norm(offsets, axis=1), 1e-6)
    # Shepard's weights, which reach zero at the fifth view. Ties with it must not empty the set.
    reach = np.sort(distance)[4] * (1 + 1e-6) if len(distance) > 4 else np.inf
    return _normalize_weights(np.maximum(1 / distance - 1 / reach, 0) ** 2)


def require_aperture(aperture: float | None, shape: str) -> None:
    if shape not in SHAPES:
        raise PlenorigError(f"the aperture's shape is one of {', '.join(SHAPES)}, not {shape!r}")
    if aperture is not None and not 0 <= aperture < MAX_STEPS:
        raise PlenorigError(f"the aperture is a radius of 0 to a million steps, not {aperture:g}")


def compute_aperture_weights(
    field: LightField, aperture: float | None = None, shape: str = "circle", viewpoint: Viewpoint = None
) -> Floats:
    """(views,), summing to 1. An aperture that holds no view takes the nearest ones."""
    require_aperture(aperture, shape)
    if aperture is None:
        if shape == "circle":
            return np.full(len(field), 1 / len(field))
        aperture = compute_full_aperture(field, shape)
    offsets = compute_baselines(field, viewpoint)
    weights = SHAPES[shape](aperture, *abs(offsets).T)
    return _normalize_weights(weights) if weights.any() else compute_neighbour_weights(offsets)


def _normalize_weights(weights: Floats) -> Floats:
    """Scale to a sum of 1, leaving out views too faint to change a 16-bit pixel."""
    kept = np.where(weights > 1e-6 * weights.max(), weights, 0)
    return np.asarray(kept / kept.sum())
