"""Our Tables 1 and 2 of the dictionary paper: python -m benchmarks.classic_dictionary [CASE ...]

A case is a folder of a 7×7 light field, with the cameras in `input/` and withheld views in `truth/`, each
named `view_RR_CC.png`. With none, a scene is generated. Table 2 is for the first case alone.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

import recon
from benchmarks.measure import row
from common.progress import ignore_progress
from recon.methods.dictionary_classic.synthesis import synthesize_views
from recon.metrics import compute_psnr
from recon.training.layered_scenes import generate_layered_field

GRID = (7, 7)
PENALTIES = (0.01, 0.006, 0.004, 0.002, 0.001)
THRESHOLDS = ((0.85, 1.4), (1, 1), (1.5, 0.3))


def generated_case():
    dense = generate_layered_field(1, recon.grid_positions(GRID), (192, 256), 4, grid=GRID)
    return dense.subset([1, 13, 24, 35, 47]), dense.subset([3, 9, 18, 21, 30, 38, 44])


def stored_case(folder):
    cameras, truth = (recon.load(folder / part, GRID) for part in ("input", "truth"))
    return recon.survey(cameras, "cpu"), truth


def mean_psnr(views, truth):
    return np.mean([compute_psnr(*pair) for pair in zip(views, truth.views, strict=True)])


def best_blend(cameras, truth):
    """The cameras mixed by inverse distance, to whichever power scores best."""
    distances = np.linalg.norm(truth.positions[:, None] - cameras.positions, axis=2)
    shares = (distances**-power / (distances**-power).sum(axis=1, keepdims=True) for power in range(1, 7))
    return max(
        mean_psnr(np.tensordot(each, cameras.views, 1).round().astype(np.uint8), truth) for each in shares
    )


def measure(cameras, truth, **settings):
    """PSNR, processor seconds, and the share of patches that are disasters."""
    options = recon.Options(settings={name: str(value) for name, value in settings.items()})
    start = time.process_time()
    views, disaster = synthesize_views(
        cameras, truth.positions, torch.device("cpu"), options, ignore_progress
    )
    return mean_psnr(views, truth), time.process_time() - start, disaster.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="*")
    cases = {folder.name: stored_case(folder) for folder in parser.parse_args().cases}
    cases = cases or {"generated": generated_case()}
    torch.set_num_threads(1)

    row("Distinct windows", "Blend", *(f"λ = {penalty}" for penalty in PENALTIES))
    for name, case in cases.items():
        scores = [measure(*case, sliding="off", penalty=penalty)[0] for penalty in PENALTIES]
        row(name, *(f"{score:.2f}" for score in (best_blend(*case), *scores)))

    print()
    row("μ_m, μ_α", "Disasters", "Step 4", "Step 2", "Step 1")
    case = next(iter(cases.values()))
    for mu_m, mu_alpha in THRESHOLDS:
        runs = [measure(*case, mu_m=mu_m, mu_alpha=mu_alpha, step=step) for step in (4, 2, 1)]
        row(f"{mu_m}, {mu_alpha}", f"{runs[0][2]:.0%}", *(f"{db:.2f} dB, {s:.0f} s" for db, s, _ in runs))


if __name__ == "__main__":
    main()
