"""Learned disparity estimation, used at `best` quality.

Shapes: N cameras, B viewpoints, K cameras per viewpoint, L disparity hypotheses. Images are sRGB in [0, 1].
Disparity is in pixels per baseline. Convolutions may run under autocast; geometry and colour stay in float32.
"""
