"""Whole jobs, shared by the command line and the window. No Qt."""
