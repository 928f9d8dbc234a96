"""Joins drivers, calibration and reconstruction into workflows, a command line and a window."""

__version__ = "0.2.0"
