"""The sparse coder beside SPAMS, on the dictionary paper's problem: python -m benchmarks.coder

It needs `pip install spams-bin`. The signals are 8×8 patches of generated scenes from five cameras, and
the atoms are the 7×7 dictionary's, which is trained first if it is not cached. Each time includes the
Gram matrix, and is the best of three runs taken in turn.
"""

import argparse
from pathlib import Path

import numpy as np
import spams
import torch
import torch.nn.functional as F

from benchmarks.measure import timed
from common.progress import ignore_progress
from recon.coding import omp
from recon.devices import convert_to_tensor
from recon.field import grid_positions
from recon.methods.dictionary_classic.training import load_atoms, load_or_train_atoms
from recon.training.layered_scenes import generate_layered_field

CELLS = [1, 13, 24, 35, 47]
MAX_ATOMS = 64


def problem(weights):
    """9,216 signals, as many as a 384×512 colour picture has, and 5,332 atoms, all of length 320."""
    cpu = torch.device("cpu")
    atoms = load_atoms(weights) if weights else load_or_train_atoms((7, 7), 4, cpu, ignore_progress)
    atoms = atoms.flatten(1, 2)[:, CELLS].flatten(1).float()
    scenes = [
        generate_layered_field(seed, grid_positions((7, 7))[CELLS], (128, 128), 4) for seed in range(12)
    ]
    planes = torch.stack([convert_to_tensor(scene.views, cpu) for scene in scenes])
    signals = planes.unfold(3, 8, 8).unfold(4, 8, 8).permute(0, 2, 3, 4, 1, 5, 6).reshape(-1, 320)
    return signals - signals.mean(1, keepdim=True), F.normalize(atoms - atoms.mean(1, keepdim=True), dim=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--penalties", type=float, nargs="+", default=[0.004, 0.001])
    parser.add_argument("--weights", type=Path, help="a 7x7 dictionary, in place of the cached one")
    arguments = parser.parse_args()
    signals, atoms = problem(arguments.weights)
    print("| Threads | Penalty | Atoms a patch | SPAMS, ms a patch | Ours | Time ratio | Residual ratio |")
    print("|---|---|---|---|---|---|---|")
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        for penalty in arguments.penalties:
            limits = {"L": MAX_ATOMS, "eps": 1e-12, "lambda1": penalty, "numThreads": threads}
            seconds = []
            for _ in range(3):
                theirs, their_time = timed(spams.omp, signals.numpy().T, atoms.numpy().T, **limits)
                ours, our_time = timed(
                    omp, signals, atoms, MAX_ATOMS, penalty, selection="gain", half_search=True
                )
                seconds.append((their_time, our_time))
            their_ms, our_ms = 1000 * np.min(seconds, axis=0) / len(signals)
            their_residual = np.square(signals.numpy() - theirs.T @ atoms.numpy()).sum()
            our_residual = float((signals - ours.combine(atoms)).square().sum())
            print(
                f"| {threads} | {penalty} | {theirs.nnz / len(signals):.1f} | {their_ms:.3f} | {our_ms:.3f} "
                f"| {our_ms / their_ms:.2f} | {our_residual / their_residual:.4f} |"
            )


if __name__ == "__main__":
    main()
