"""The Review workspace: refocus, slice, compare and export a light field."""
