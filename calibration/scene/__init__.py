"""Calibration from the features of an ordinary scene, without a board."""
