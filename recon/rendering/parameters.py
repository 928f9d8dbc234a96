"""What a lens gathers, said once for both ways of computing it: with OpenCV, and on a torch device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recon.rendering.aperture import Floats

AGREEMENT = 0.06
"""The difference, as a share of white, beyond which a view is taken to see another surface."""
GUIDE_WEIGHT = 1e-4
"""Beside the heaviest view: just enough for the guide to stand in where no view agrees with it."""


@dataclass(frozen=True, eq=False)
class RefocusParameters:
    """Focused at disparity d, pixel x mixes `view_v(x - (d + relief(x)) × offsets[v])` over the views v."""

    offsets: Floats
    """(views, 2): steps from the viewpoint, right and down."""
    weights: Floats
    srgb: bool = False
    """Whether values are decoded to light before they are averaged."""
    disparity_offset: NDArray[Any] | None = None
    """(height, width): the shape of the surface in focus. None is a plane that faces the cameras."""
    median: bool = False
    guide_weights: Floats | None = None
    """With these, a view counts only where it agrees with the mean that they give."""

    @property
    def is_flat_mean(self) -> bool:
        """Whether each view can be shifted as a whole."""
        return self.disparity_offset is None and not self.median

    @property
    def used(self) -> NDArray[np.intp]:
        """The views that count. A median cannot weigh them, so it takes those well within the aperture."""
        return np.flatnonzero(self.weights >= self.weights.max() / 2 if self.median else self.weights)

    @property
    def guide(self) -> "RefocusParameters | None":
        weights = self.guide_weights
        return (
            None
            if weights is None
            else RefocusParameters(self.offsets, weights, disparity_offset=self.disparity_offset)
        )
