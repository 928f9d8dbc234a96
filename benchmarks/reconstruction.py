"""Every method beside optical flow, from the command line and from Python, on generated scenes."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import recon
from benchmarks.flow import FlowPeer
from benchmarks.measure import heading, process_cost, row, timed
from common.images import read_image
from recon.evaluation import FIVE
from recon.metrics import compute_psnr
from recon.training.layered_scenes import generate_layered_field

GEOMETRIC = ("warp", "dictionary", "efs")
SCORED_VIEWS = 3


@dataclass(frozen=True)
class Case:
    cameras: list
    grid: tuple[int, int]
    size: tuple[int, int]
    parallax_px: float
    methods: tuple[str, ...] = GEOMETRIC

    def __str__(self):
        return "{} → {}×{}×{}×{}".format(len(self.cameras), *self.grid, *self.size)

    def scene(self, seed):
        """The cameras' views, with nothing known about them, and a few withheld views."""
        free = [cell for cell in recon.grid_positions(self.grid).tolist() if tuple(cell) not in self.cameras]
        withheld = np.random.default_rng(seed).choice(free, SCORED_VIEWS, replace=False)
        field = generate_layered_field(seed, [*self.cameras, *withheld], self.size, self.parallax_px)
        sparse = recon.LightField(field.views[:-SCORED_VIEWS], self.cameras, self.grid)
        return sparse, field.subset(list(range(len(sparse), len(field))))


USUAL, TENFOLD = Case(list(FIVE), (7, 7), (480, 640), 4), Case(list(FIVE), (7, 7), (1536, 2048), 12.8)
CASES = [
    Case([(0, 0), (8, 0)], (1, 9), (256, 256), 2),
    Case(list(FIVE), (7, 7), (256, 256), 4, (*GEOMETRIC, "dictionary-classic")),
    Case([(8 * n, 0) for n in range(5)], (1, 33), (480, 640), 2, (*GEOMETRIC, "efs-classic")),
    Case([tuple(cell) for cell in recon.grid_positions((9, 9)) * 2], (17, 17), (256, 256), 3),
    USUAL,
]


def _python_seconds(sparse, method):
    if method != "flow":
        return timed(recon.reconstruct, sparse, method=method)[1]
    peer, seconds = timed(FlowPeer, sparse.views, sparse.positions)
    return seconds + timed(lambda: [peer.view(cell) for cell in recon.grid_positions(sparse.grid)])[1]


def _command_cost(case, method, source, out):
    if method == "flow":
        return process_cost("benchmarks.flow", source, *case.grid, out)
    return process_cost("main", "reconstruct", source, "--method", method, "--out", out)


def _measure(case, seed, folder):
    """Print the case's rows, and return each method's cost from the command line."""
    (sparse, truth), costs = case.scene(seed), {}
    source, out = folder / "sparse", folder / "dense"
    recon.save(sparse, source, overwrite=True)
    for method in ("flow", *case.methods):
        if method == "dictionary-classic":  # Its first use trains a dictionary.
            recon.reconstruct(sparse, method=method, options=recon.Options(settings={"sliding": "off"}))
        costs[method] = cost = _command_cost(case, method, source, out)
        made = [_written_view(out, position) for position in truth.positions]
        shutil.rmtree(out)
        python = "" if case is TENFOLD else f"{_python_seconds(sparse, method):.2f} s"
        quality = f"{np.mean(list(map(compute_psnr, made, truth.views))):.1f}"
        ratio = cost.seconds / costs["flow"].seconds
        row(case if method == "flow" else "", method, quality, cost, f"{ratio:.1f}×", python)
    return costs


def _written_view(folder, position):
    return read_image(folder / "view_{1:02.0f}_{0:02.0f}.png".format(*position))


def run(seed, tenfold):
    recon.reconstruct(CASES[0].scene(seed)[0])  # Imports torch, which is no part of a Python call's time.
    heading("Cameras → result", "Method", "dB", "Command", "Beside flow", "Python")
    with tempfile.TemporaryDirectory() as scratch:
        costs = [_measure(case, seed, Path(scratch)) for case in CASES + [TENFOLD] * tenfold]
    if tenfold:
        usual, large = costs[-2:]
        heading("At ten times the pixels", *usual)
        for at, name in enumerate(("Time", "Peak memory")):
            row(name, *(f"{large[method][at] / usual[method][at]:.1f}×" for method in usual))
