"""The Capture workspace: live cameras, their settings, and takes."""
