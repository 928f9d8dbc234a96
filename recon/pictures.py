"""The documented import path of the functions in `recon.rendering`."""

from recon.rendering import all_in_focus, epi, focal_slice, focal_stack, refocus, view_at

__all__ = ["all_in_focus", "epi", "focal_slice", "focal_stack", "refocus", "view_at"]
