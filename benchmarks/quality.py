"""PSNR, flicker along a rail, and how often the handedness is found: python -m benchmarks.quality"""

import numpy as np

import recon
from recon.evaluation import FIVE
from recon.metrics import compute_psnr, measure_flicker
from recon.training.scenes import generate_field

METHODS = ("warp", "dictionary", "efs")
SIZE = (192, 256)
SCENES = 12
WITHHELD = [(2, 2), (4, 1), (4, 5)]


def main():
    rail = [(column, 0) for column in range(17)]
    grids = [generate_field(seed, [*FIVE, *WITHHELD], SIZE, 3.0) for seed in range(SCENES)]
    rails = [generate_field(seed, rail, SIZE, 1.5) for seed in range(SCENES, 2 * SCENES)]
    print(f"{'method':<12}{'five cameras, dB':>18}{'rail, dB':>10}{'flicker':>9}")
    for method in METHODS:
        grid_db, rail_db, flickers = [], [], []
        for field in grids:
            views = recon.prepare(field.subset(list(range(5))), method).render(WITHHELD)
            grid_db += map(compute_psnr, views, field.views[5:])
        for field in rails:
            views = recon.prepare(field.subset([0, 8, 16]), method).render(rail)
            rail_db += [compute_psnr(views[at], field.views[at]) for at in range(17) if at % 8]
            flickers.append(measure_flicker(views, field.views))
        print(
            f"{method:<12}{np.mean(grid_db):18.2f}{np.mean(rail_db):10.2f}{np.mean(flickers):9.3f}",
            flush=True,
        )

    rng, found = np.random.default_rng(0), []
    for seed in range(100, 140):
        field, signs = generate_field(seed, FIVE, SIZE, 3.0), tuple(rng.choice([1, -1], 2).tolist())
        found.append(recon.survey(recon.LightField(field.views, field.positions * signs)).handedness == signs)
    print(f"Handedness found in {sum(found)} of {len(found)} scenes")


if __name__ == "__main__":
    main()
