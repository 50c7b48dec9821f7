"""What raw frames, the background, thresholds and the matched filter cost at vlt-sh size, as in docs/performance.md.

Usage: scripts/benchmark camera [RUNS]
"""

import sys
import tempfile

import numpy as np
from cameras import eight_amplifiers
from frame_times import compare
from harness import Bench

OCAM, MAP = eight_amplifiers(240)
CAMERAS = {
    "plain": {},
    "OCAM2 map": {"readout": OCAM | {"pixel_map": "map.npy"}},
    "Mono12p": {"readout": {"packing": "Mono12p"}},
    "Mono10p": {"readout": {"packing": "Mono10p"}},
    "background": {"background": {}},
    "peak_share": {"peak_share": 0.1},
    "matched filter": {"centroider": "matched-filter", "spot_fwhm": 2},
}


def main(runs=5):
    with tempfile.TemporaryDirectory() as folder, Bench(folder, "vlt-sh") as bench:
        np.save(bench.folder / "map.npy", MAP)
        sensor = bench.config["sensors"][0]
        compare(bench, {name: {"sensors": [sensor | keys]} for name, keys in CAMERAS.items()}, runs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
