"""The Calibrate workspace: collect board poses, solve, and judge the result."""
