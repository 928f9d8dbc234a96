"""The synthesis network of `efs` at `best` quality: warp a layered stack, align it, and fuse it.

Shapes: N cameras, B target views, K = 4 cameras per target, L = 3 disparity hypotheses.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recon.geometry.filters import (
    blur_planes,
    compute_gradients,
    compute_luma,
    dilate_planes,
    erode_planes,
    pad_edges,
    upsample_lanczos,
    upsample_planes,
)
from recon.geometry.learned.blocks import (
    ResidualBlock,
    UNet,
    compress_range,
    concatenate_features,
    create_head,
    upsample_subpixels,
)
from recon.geometry.neighbours import Neighbours
from recon.geometry.sampling import HOLE, Atlas, splat_nearest
from recon.geometry.stack import CAMERAS, RETOUCHES, retouch_image

LAYER_COUNT = 3
SAMPLE_COUNT = LAYER_COUNT * CAMERAS
FEATURE_CHANNELS = 4
FILL_BLOCK_PX = 8
FILL_RADII = (1, 4, 16)
"""In blocks: the successively wider searches for background around a pixel that no camera sees."""


class SourceEncoder(nn.Module):
    """Runs once per camera: colour, disparity and learned features at twice the resolution."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv2d(8, 32, 3, padding=1)
        self.block = ResidualBlock(32, 3)
        self.head = create_head(32, 32)

    def forward(self, images: Tensor, disparity: Tensor) -> Tensor:
        """(N, 4 + FEATURE_CHANNELS, 2H − 1, 2W − 1)."""
        steps = torch.cat(
            [dilate_planes(disparity, 1) - disparity, disparity - erode_planes(disparity, 1)], 1
        )
        x = concatenate_features(
            [images * 2 - 1, (images - blur_planes(images, 1)) * 16, compress_range(steps)], 8
        )
        colour = upsample_lanczos(images)
        learned = upsample_subpixels(self.head(self.block(F.silu(self.embed(x)))), colour.shape).float()
        disparity = F.interpolate(disparity, colour.shape[-2:], mode="bilinear", align_corners=True)
        return torch.cat([colour + learned[:, :3] * 0.02, disparity, learned[:, 3 : 3 + FEATURE_CHANNELS]], 1)


def _fill_background(background: Tensor, fallback: Tensor) -> Tensor:
    """Replace the pixels of `background` that equal −`HOLE` by the farthest disparity nearby."""
    height, width = background.shape[-2:]
    filled = torch.where(background == -HOLE, erode_planes(background, 2), background)
    padded = pad_edges(background, 0, -width % FILL_BLOCK_PX, 0, -height % FILL_BLOCK_PX)
    blocks = -F.max_pool2d(-padded, FILL_BLOCK_PX)
    nearby = fallback
    for radius in reversed(FILL_RADII):
        minimum = -F.max_pool2d(-blocks, 2 * radius + 1, 1, radius)
        nearby = torch.where(minimum == -HOLE, nearby, minimum)
    return torch.where(
        filled == -HOLE, upsample_planes(nearby, background.shape, FILL_BLOCK_PX, "nearest"), filled
    )


def _build_layers(splats: Tensor, prior: Tensor, fallback: Tensor) -> tuple[Tensor, Tensor]:
    """Hypotheses (B, L, K, H, W): each camera's splat, the front and the back. Also the visible surface."""
    is_hole = splats == HOLE
    filled = _fill_background(torch.where(is_hole, -HOLE, splats).amin(1, keepdim=True), fallback)

    def average_agreeing_splats(layer: Tensor) -> Tensor:
        vote = prior * (1.5 - (splats - layer).abs()).clamp(0, 1)
        return ((vote * splats).sum(1, keepdim=True) + 1e-3 * layer) / (vote.sum(1, keepdim=True) + 1e-3)

    nearest = torch.maximum(splats.amax(1, keepdim=True), filled)
    surface, front, back = map(
        average_agreeing_splats, (nearest, dilate_planes(nearest, 1), erode_planes(filled, 1))
    )
    per_camera = torch.where(is_hole, surface, splats)
    return torch.stack([per_camera, front.expand_as(splats), back.expand_as(splats)], 1), surface


def _describe_warps(
    warped: Tensor, in_frame: Tensor, layers: Tensor, prior: Tensor
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Prior blending logits (B, L × K, H, W), their blend (B, 3, H, W), and input features."""
    depth_gap = (warped[:, :, :, 3] - layers).detach()
    logits = torch.log(prior[:, None] + 1e-12) + 6 * (in_frame - 1)
    logits = (logits - 4 * torch.tanh((depth_gap.abs() - 0.7).clamp_min(0) / 2)).flatten(1, 2)
    colour = warped[:, :, :, :3].flatten(1, 2)
    blend = (colour * logits.softmax(1)[:, :, None]).sum(1)
    deviation = (colour - blend[:, None]) * 24
    deviation = deviation * torch.rsqrt(1 + deviation.abs())
    visibility = torch.tanh(depth_gap / 2) * in_frame + 2 * (1 - in_frame)
    return logits, blend, [deviation.flatten(1, 2), visibility.flatten(1, 2), blend * 4 - 2]


class SynthesisNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.align_embed = nn.Conv2d(88, 48, 2, 2)
        self.align_unet = UNet((48, 64, 96))
        self.align_head = create_head(48, 16)
        self.align_context = nn.Conv2d(48, 64, 1)
        self.fuse_embed = nn.Conv2d(128, 48, 1)
        self.fuse_unet = UNet((48, 64, 96, 128))
        self.fuse_head = create_head(48, 24, 1)

    @staticmethod
    @torch.no_grad()
    def _describe_misalignment(atlas: Atlas, cameras: Neighbours, layers: Tensor) -> list[Tensor]:
        """Features of the unaligned warps, including each camera's normal flow relative to their blend."""
        positions, in_frame = atlas.locate(cameras, layers)
        warped = atlas.read(positions, channel_count=4)
        _, blend, features = _describe_warps(warped, in_frame, layers, cameras.prior[..., None, None])
        brightness = compute_luma(blend)[:, None]
        slopes = compute_gradients(brightness)
        error = (compute_luma(warped[:, 0, :, :3]) - brightness) * in_frame[:, 0]
        energy = blur_planes(slopes[0].square() + slopes[1].square(), 1) + 2e-5
        normal_flow = [(blur_planes(error * slope, 1) / energy * 2).clamp(-2, 2) for slope in slopes]
        return [*features, *normal_flow, *(slope * 10 for slope in slopes)]

    def forward(self, atlas: Atlas, disparity: Tensor, cameras: Neighbours, size: tuple[int, int]) -> Tensor:
        """(B, 3, *size) views. `atlas` holds `SourceEncoder`'s output, and `disparity` is (N, 1, H, W)."""
        prior = cameras.prior[..., None, None]
        splats = torch.where(prior > 0, splat_nearest(disparity, cameras, size)[:, 0], HOLE)
        fallback = disparity.amin((1, 2, 3))[cameras.index[:, 0], None, None, None]
        layers, surface = _build_layers(splats, prior, fallback)
        pose = torch.cat([cameras.step.flatten(1).clamp(-3, 3), cameras.prior * 2], 1)
        geometry = [
            compress_range(torch.cat([layers[:, 0], layers[:, 1:, 0]], 1) - surface),
            (splats == HOLE).float(),
            pose[..., None, None].expand(-1, -1, *size),
        ]

        hidden = concatenate_features([*self._describe_misalignment(atlas, cameras, layers), *geometry], 88)
        if size[0] % 2 or size[1] % 2:
            hidden = F.pad(hidden, (0, size[1] % 2, 0, size[0] % 2))
        hidden = self.align_unet(F.silu(self.align_embed(hidden)))
        correction = upsample_planes(self.align_head(hidden)[:, : LAYER_COUNT + 2 * CAMERAS].float(), size)
        layers = layers + correction[:, :LAYER_COUNT, None]
        flow_px = correction[:, None, LAYER_COUNT:].unflatten(2, (CAMERAS, 2)) * 0.5
        positions, in_frame = atlas.locate(cameras, layers, flow_px)
        warped = atlas.read(positions)

        logits, blend, features = _describe_warps(warped, in_frame, layers, prior)
        detail = (blend.detach() - blur_planes(blend.detach(), 1)) * 16
        fused = concatenate_features([*features, *geometry, warped[:, :, :, 4:].flatten(1, 3), detail], 128)
        fused = self.fuse_unet(F.silu(self.fuse_embed(fused)), self.align_context(hidden))
        output = self.fuse_head.forward(fused)[:, : SAMPLE_COUNT + RETOUCHES + 3].float().contiguous()
        logit_changes, retouch_amounts, residual = output.split([SAMPLE_COUNT, RETOUCHES, 3], 1)
        weights = (logits + logit_changes * 2).softmax(1)
        views = (warped[:, :, :, :3].flatten(1, 2) * weights[:, :, None]).sum(1)
        return retouch_image(views, retouch_amounts).add(residual, alpha=0.04)
