"""Time every feature beside its peers: python -m benchmarks [PART ...] [--quick]

It prints the tables of docs/performance.md. Without a screen, put `xvfb-run` before it.
`coder` needs the `benchmark` extra.
"""

import argparse
import subprocess
import sys

from benchmarks import features, reconstruction, refocus


def _script(module, *words):
    """The parts that choose their own threads, or open a window, get a process to themselves."""
    print(flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *words], check=True)


PARTS = {
    "reconstruction": lambda options: reconstruction.run(options.seed, not options.quick),
    "features": lambda options: features.run(not options.quick),
    "refocus": lambda options: refocus.run(not options.quick),
    "coder": lambda options: _script("coder"),
    "calibration": lambda options: _script("calibration", "speed"),
    "capture": lambda options: _script("capture", *["virtual", "match"] * options.quick),
    "window": lambda options: _script("window", *["start", "path", "drag", "live"] * options.quick),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="leave out the largest inputs")
    parser.add_argument("--seed", type=int, default=0, help="of the generated scenes")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {min(unknown)}")
    for part in options.parts or PARTS:
        print(f"\n## {part}", flush=True)
        PARTS[part](options)


if __name__ == "__main__":
    main()
