"""Images of a light field, sparse or dense: refocused, sliced, or seen from between cells.

torch is imported only to refocus on a GPU.
"""

from recon.rendering.aperture import SHAPES, compute_aperture_weights, compute_full_aperture
from recon.rendering.coarse import create_coarse_field, shrink_field
from recon.rendering.focus import all_in_focus, focal_stack, get_disparity_at, refocus, view_at
from recon.rendering.preview import synthesize_preview_views
from recon.rendering.slices import epi, find_epi_views, focal_slice

__all__ = [
    "SHAPES",
    "all_in_focus",
    "compute_aperture_weights",
    "compute_full_aperture",
    "create_coarse_field",
    "epi",
    "find_epi_views",
    "focal_slice",
    "focal_stack",
    "get_disparity_at",
    "refocus",
    "shrink_field",
    "synthesize_preview_views",
    "view_at",
]
