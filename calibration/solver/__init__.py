"""Calibration from board observations: initialization, bundle adjustment, validation and diagnostics."""
