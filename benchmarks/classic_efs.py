"""Our Tables III and IV of the EFS paper, and its EPI spectrum loss: python -m benchmarks.classic_efs

The scenes are generated rails of 61 views that no training has seen, with 1 px of parallax a view.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import row
from common.progress import ignore_progress
from recon import Options, grid_positions, spectrum
from recon.devices import convert_to_tensor
from recon.methods.efs_classic.examples import Batch
from recon.methods.efs_classic.model import KIND, Aperture, Model
from recon.methods.efs_classic.synthesis import synthesize_views
from recon.methods.efs_classic.training import compute_expected_efs
from recon.metrics import compute_psnr, compute_ssim
from recon.training.layered_scenes import generate_layered_field
from recon.weights import load_into

CPU = torch.device("cpu")
VIEWS = 61
OFFSETS = np.arange(VIEWS) - VIEWS // 2


def quality(scenes, weights, **settings):
    """Mean PSNR and SSIM of the views between every 15th."""
    options = Options(weights, settings={name: str(value) for name, value in settings.items()})
    new, scores = np.arange(VIEWS) % 15 > 0, []
    for scene in scenes:
        views, _ = synthesize_views(scene.subset(~new), scene.positions[new], CPU, options, ignore_progress)
        scores += [
            (compute_psnr(*pair), compute_ssim(*pair)) for pair in zip(views, scene.views[new], strict=True)
        ]
    return "{:.2f} | {:.3f}".format(*np.mean(scores, axis=0))


def centred_epis(scene):
    """(rows, 3, views, width), sheared to the middle disparity."""
    epis = convert_to_tensor(scene.views, CPU).permute(2, 1, 0, 3)
    return spectrum.shear(epis, OFFSETS, np.mean(scene.disparity_range))[..., 96:352]


def epi_spectrum_losses(scene):
    """What each dense EPI loses on the way through its own EFS (section V-B)."""
    epis = centred_epis(scene)
    disparities = spectrum.layer_disparities((-0.5, 0.5), spectrum.layer_count((-0.5, 0.5), VIEWS))
    restored = spectrum.back_project(
        spectrum.efs_from_slices(epis, OFFSETS, disparities), OFFSETS, disparities
    )
    return spectrum.energy_loss(restored.flatten(1, 2), epis.flatten(1, 2))


def efs_loss(scene, model, factor, stage):
    batch = Batch(centred_epis(scene)[:, :, : 4 * factor + 1], factor, Aperture(np.arange(-2.0, 3), factor))
    efs = model(batch.epis[:, :, ::factor], batch.aperture, stage)[1]
    return spectrum.energy_loss(efs.flatten(1, 2), compute_expected_efs(batch).flatten(1, 2)).mean()


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path)
    weights = parser.parse_args().weights
    scenes = [
        generate_layered_field(seed, grid_positions((1, VIEWS)), (48, 448), 1.0, grid=(1, VIEWS))
        for seed in range(8)
    ]

    row("Refocus range", "Layers", "PSNR", "SSIM")
    for span, layers in ((0.5, 1), (0.8, 1), (1, 1), (1.2, 1), (1, 0.25), (1, 0.52), (1, 1.48)):
        # As in the paper, the number of layers is held while the range varies.
        row(
            f"{span}×", round(30 * layers), quality(scenes, weights, refocus_range=span, layers=layers / span)
        )
    print()
    for stage in ("projection", "anchored", "spectrum"):
        row(stage, quality(scenes, weights, stage=stage))

    losses = torch.cat([epi_spectrum_losses(scene) for scene in scenes])
    print(f"\nEPI spectrum loss over {len(losses)} EPIs: mean {losses.mean():.2%}", end=", ")
    print(f"least {losses.min():.2%}, most {losses.max():.2%}\n")
    model = load_into(Model(), weights, KIND)
    row("EFS energy loss", "10×", "15×")
    for stage in ("projection", "anchored", "spectrum"):
        row(
            stage,
            *(
                f"{np.mean([float(efs_loss(each, model, factor, stage)) for each in scenes]):.2%}"
                for factor in (10, 15)
            ),
        )


if __name__ == "__main__":
    main()
