"""Check that an accelerator agrees with the CPU, then time it: python -m benchmarks.gpu [--device cuda]

It needs only torch, NumPy, SciPy, OpenCV, Numba and safetensors, and generates its own scenes.
The exit status is 1 if the two devices disagree.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import recon
from benchmarks.measure import heading, median_seconds, row
from calibration.camera import Camera, Lens, Shading
from calibration.rectification import Rectifier
from calibration.rectification_torch import TensorRectifier
from calibration.rig import Rig
from recon.devices import choose_device, convert_to_tensor, convert_to_views
from recon.evaluation import FIVE
from recon.methods.efs import training
from recon.methods.efs.model import has_shipped_weights
from recon.metrics import compute_psnr
from recon.options import QUALITIES
from recon.training.config import TrainingPlan
from recon.training.scenes import IDEAL_CAMERAS, generate_field

TOLERANCE_DB = 0.05
LIKENESS_DB = 40
"""OpenCV and torch interpolate differently, so their pictures are alike but not equal."""
CORNERS = [(0, 0), (6, 0), (0, 6), (6, 6)]
WITHHELD = [(2, 2), (4, 1), (4, 5)]
TRAINING_STEPS = 100


def scene(size, cameras=FIVE):
    """Surveyed sparse views, and the true views at `WITHHELD`."""
    field = generate_field(7, [*cameras, *WITHHELD], size, 3.0, grid=(7, 7), cameras=IDEAL_CAMERAS)
    sparse = field.subset(list(range(len(cameras))))
    return replace(sparse, misalignment_px=np.zeros((len(cameras), 2))), field.views[len(cameras) :]


def warm_ms(job):
    """Every job here ends by copying its result to the host, so none is left running on the device."""
    job()
    return 1000 * median_seconds(job)


def check_method(method, device, options):
    cameras = CORNERS if method == "efs-classic" else FIVE  # It needs complete rows.
    reconstruct = partial(recon.reconstruct, method=method, options=options)
    small, truths = scene((128, 160), cameras)
    on_cpu, on_device = (
        np.mean(
            [compute_psnr(dense.views[dense.nearest(at)], t) for at, t in zip(WITHHELD, truths, strict=True)]
        )
        for dense in (reconstruct(small, device="cpu"), reconstruct(small, device=device))
    )
    milliseconds = warm_ms(partial(reconstruct, scene((384, 512), cameras)[0], device=device))
    row(
        f"{method}, {options.quality}, to 7×7×384×512",
        f"{on_device - on_cpu:+.3f} dB",
        f"{milliseconds:.0f} ms",
    )
    return abs(on_device - on_cpu) <= TOLERANCE_DB


def check_picture(name, on_cpu, on_device):
    likeness = compute_psnr(on_cpu(), on_device())
    row(name, f"alike to {likeness:.1f} dB", f"{warm_ms(on_device):.1f} ms")
    return likeness >= LIKENESS_DB


def check_rectifier(live, device):
    height, width = live.size
    lens = Lens((width, height), (width, width), (width / 2, height / 2), (-0.1, 0.02))
    shading = Shading((1.1, 1.0, 0.9), (-0.3, 0.0, 0.0))
    rig = Rig.from_cameras(
        [Camera(str(cell), lens, np.eye(3), np.array([*cell, 0.0]) * 10, shading) for cell in FIVE], 1000
    )
    with_opencv = Rectifier(rig)
    with_torch = TensorRectifier(with_opencv, device)
    return check_picture(
        f"Rectifying five {width}×{height} pictures",
        lambda: np.vstack(with_opencv.rectify_all(dict(zip(rig.names, live.views, strict=True)))),
        lambda: np.vstack(
            convert_to_views(with_torch(convert_to_tensor(live.views, device)), live.views.dtype)
        ),
    )


def check_refocus(device):
    dense = recon.reconstruct(scene((384, 512))[0], method="warp", device=device)
    refocus = partial(recon.refocus, dense, 0.7)
    return check_picture(
        "Refocusing 7×7×384×512", partial(refocus, device="cpu"), partial(refocus, device=device)
    )


def time_live_view(live, method, device, options):
    milliseconds = warm_ms(lambda: recon.prepare(live, method, device=device, options=options).render((2, 2)))
    row(
        f"{method}, {options.quality}: geometry and one view from five 1440×1080 cameras",
        "",
        f"{milliseconds:.0f} ms",
    )


def time_training(device):
    starts = []

    def note(message, _):
        if message.startswith("Training"):
            torch.zeros((), device=device).item()  # Waits for the device.
            starts.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "efs.safetensors")
        plan = TrainingPlan(out, steps=TRAINING_STEPS, device=str(device), settings={"scenes": "2"})
        training.train(plan, note)
    row("A step of training efs, fast", "", f"{1000 * np.median(np.diff(starts)):.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--methods", default=",".join(recon.METHODS))
    parser.add_argument("--memory", type=int, help="working memory in MB")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    fast, best = (recon.Options(memory_mb=arguments.memory, quality=quality) for quality in QUALITIES)
    qualities = [fast, best] if has_shipped_weights() else [fast]
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, "torch", torch.__version__)

    heading("Job", "Beside the CPU's result", "Time, with transfers")
    live, _ = scene((1080, 1440))
    agreed = [
        check_method(method, device, options)
        for method in arguments.methods.split(",")
        for options in ([fast] if recon.METHODS[method].grid_synthesizer else qualities)
    ]
    agreed += [check_rectifier(live, device), check_refocus(device)]
    time_live_view(live, "warp", device, fast)
    time_live_view(live, "efs", device, qualities[-1])
    time_training(device)
    sys.exit(0 if all(agreed) else "The devices disagree")


if __name__ == "__main__":
    main()
