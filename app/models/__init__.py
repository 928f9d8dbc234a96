"""The state behind the window, free of Qt, so that a script can drive it."""
