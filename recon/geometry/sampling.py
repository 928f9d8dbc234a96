"""Looking up what neighbouring cameras see along the rays of a viewpoint."""

import torch
import torch.nn.functional as F
from torch import Tensor

from recon.geometry.filters import dilate_planes, erode_planes
from recon.geometry.neighbours import Neighbours

HOLE = -1e4
"""The disparity that `splat_nearest` gives a pixel on which no surface lands."""


def _expand_along_rows(vectors: Tensor, width: int) -> Tensor:
    """(B, K, 2) -> (B, 1, K, 2, 1, width). A CPU vectorises with one broadcast scalar at most."""
    return vectors[:, None, :, :, None, None].repeat(1, 1, 1, 1, 1, width)


def _project_pixels(disparity: Tensor, start: Tensor, per_px: Tensor, per_disparity: Tensor) -> Tensor:
    """(B, S, K, 2, h, w): start + pixel × `per_px` + disparity × `per_disparity`, for x and for y.

    `disparity` is (B, S, K or 1, h, w), `per_px` is (2,), and the other two are (B, K, 2).
    """
    count, surfaces, _, height, width = disparity.shape
    slopes, operands = _expand_along_rows(per_disparity, width), []
    for axis, shape in enumerate([(1, width), (height, 1)]):
        pixels = torch.arange(max(shape), dtype=disparity.dtype, device=disparity.device).view(shape)
        unmoved = torch.addcmul(start[:, None, :, axis, None, None], pixels, per_px[axis])
        operands.append((unmoved, disparity, slopes[:, :, :, axis]))
    if disparity.requires_grad or torch.compiler.is_compiling():  # Neither supports `out=`.
        return torch.stack([torch.addcmul(*axis_operands) for axis_operands in operands], 3)
    positions = disparity.new_empty(count, surfaces, start.shape[1], 2, height, width)
    for axis, axis_operands in enumerate(operands):
        torch.addcmul(*axis_operands, out=positions[:, :, :, axis])
    return positions


class Atlas:
    """Images stacked into one tall one, so that a single lookup serves any choice of cameras."""

    def __init__(self, images: Tensor, density: int = 1) -> None:
        """`images` is (N, C, height, width), with `density` samples to a pixel each way."""
        count, channels, height, width = images.shape
        self._sheet = images.transpose(0, 1).reshape(1, channels, count * height, width)
        # In grid_sample's coordinates, -1 and 1 are the outer edges of the sheet.
        spacing = images.new_tensor([2 / width, 2 / (count * height)])
        self._per_px = spacing * density
        self._px_per_unit = width / 2 / density, count * height / 2 / density
        self._extent = spacing * spacing.new_tensor([width - 1, height - 1])
        self._corners = (spacing / 2 - 1).repeat(count, 1)
        self._corners[:, 1] += torch.arange(count, device=images.device) * (2 / count)

    def locate(
        self, cameras: Neighbours, disparity: Tensor, flow_px: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Where to `read` for `disparity`, which is (B, S, K or 1, h, w) for S surfaces; and `inside`.

        `inside` is (B, S, K, h, w), and falls from 1 to 0 over the first pixel beyond a camera's frame.
        `flow_px` is (B, 1, K, 2, h, w), an additional displacement in each camera.
        """
        corners = self._corners[cameras.index]
        start = corners + cameras.shift * self._per_px
        unclamped = _project_pixels(disparity, start, self._per_px, -cameras.step * self._per_px)
        if flow_px is not None:
            unclamped = unclamped + flow_px * self._per_px[:, None, None]
        width = disparity.shape[-1]
        positions = unclamped.clamp(
            _expand_along_rows(corners, width), _expand_along_rows(corners + self._extent, width)
        )
        excess = (
            unclamped.detach() - positions.detach() if positions.requires_grad else unclamped.sub_(positions)
        )
        (excess_x, excess_y), (px_x, px_y) = excess.unbind(3), self._px_per_unit
        inside = torch.addcmul(positions.new_ones(()), excess_x, excess_x, value=-(px_x**2))
        return positions, inside.addcmul_(excess_y, excess_y, value=-(px_y**2)).clamp_min_(0)

    def read(self, positions: Tensor, mode: str = "bilinear", channel_count: int | None = None) -> Tensor:
        """(B, S, K, C, h, w), or the first `channel_count` channels.

        `positions` may come from any atlas with the same size and density.
        """
        sheet, grid = self._sheet[:, :channel_count], positions.flatten(0, 2).permute(0, 2, 3, 1)
        if torch.is_grad_enabled() and self._sheet.requires_grad:
            # One batch element, because the backward pass allocates a copy of the sheet for each.
            values = F.grid_sample(sheet, grid.flatten(0, 1)[None], mode, "border", False)
            return values.view(-1, *positions.shape[:3], *grid.shape[1:3]).movedim(0, 3)
        values = F.grid_sample(sheet.expand(len(grid), -1, -1, -1), grid, mode, "border", False)
        return values.view(*positions.shape[:3], *values.shape[1:])

    def sample(self, cameras: Neighbours, disparity: Tensor, mode: str = "bilinear") -> tuple[Tensor, Tensor]:
        """What the cameras see at `disparity`, and `inside`: `locate`, then `read`."""
        positions, inside = self.locate(cameras, disparity)
        return self.read(positions, mode), inside


def splat_nearest(maps: Tensor, cameras: Neighbours, size: tuple[int, int]) -> Tensor:
    """Forward-warp the cameras' (N, S, height, width) disparity maps to the viewpoints, with a z-buffer.

    Returns (B, S, K, *size). Pixels are numbered in float32, so `size` must be under 16 million.
    """
    height, width = size
    disparity = maps[cameras.index].transpose(1, 2)
    # A one-pixel rim around the window collects whatever lands outside it; the half rounds.
    x, y = _project_pixels(disparity, 1.5 - cameras.shift, maps.new_ones(2), cameras.step).unbind(3)
    rows, columns = y.clamp_(0, height + 1).floor_(), x.clamp_(0, width + 1).floor_()
    landing = columns.add_(rows, alpha=width + 2).long()
    canvas = maps.new_full((*disparity.shape[:3], (height + 2) * (width + 2)), HOLE)
    canvas.scatter_reduce_(-1, landing.flatten(-2), disparity.flatten(-2), "amax")
    return torch.unflatten(canvas, -1, (height + 2, width + 2))[..., 1:-1, 1:-1]


def splat_and_close(maps: Tensor, cameras: Neighbours, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """`splat_nearest` with one-pixel cracks closed, and `covered`: 0 in holes, where disparity is 0 too."""
    without_cracks = erode_planes(dilate_planes(splat_nearest(maps, cameras, size), 1), 1)
    covered = (without_cracks - HOLE).clamp_(0, 1)
    return without_cracks.mul_(covered), covered
