"""The matched filter's slope error over that of the best thresholded centre of gravity, as in docs/laws.md.

Usage: scripts/benchmark matched [FRAMES]
"""

import sys
import tempfile

from elongated_spots import slope_errors
from harness import Bench

CASES = [(3, 100), (3, 150), (3, 200), (3, 400), (3, 2000), (1, 30), (1, 50), (1, 100), (0.3, 30)]


def main(frames=2000):
    with tempfile.TemporaryDirectory() as folder, Bench(folder) as bench:
        for read_noise, photons in CASES:
            matched, plain, sigmas = slope_errors(bench, photons, read_noise, frames)
            print(
                f"read noise {read_noise}, {photons} photons: {matched:.3f} pixels, against {plain:.3f} "
                f"with a threshold of {sigmas:g} sigmas ({matched / plain:.2f})"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
