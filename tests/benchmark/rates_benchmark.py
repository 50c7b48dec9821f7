"""What slow and optional sensors cost the loop at vlt-sh size. docs/performance.md has the method.

Usage: scripts/benchmark rates [RUNS]
"""

import sys
import tempfile

import numpy as np
from frame_times import compare
from harness import Bench

STAR = {"type": "shack-hartmann", "width": 24, "height": 24, "window": 12, "grid": {"count": [2, 2]}}
SYSTEMS = {
    "four at one rate": ({}, {}),
    "three slow": ({}, {"rate_hz": 250}),
    "three slow, all optional": ({"optional": True}, {"rate_hz": 250, "optional": True}),
}


def with_stars(first, stars):
    sensors = [first, *(STAR | stars | {"name": f"ngs{index}"} for index in range(3))]
    return {"sensors": sensors, "reconstructor": {"matrix": "r.npy"}}


def main(runs=5):
    with tempfile.TemporaryDirectory() as folder, Bench(folder, "vlt-sh") as bench:
        bench.config.pop("simulator", None)
        np.save(bench.folder / "r.npy", np.random.default_rng(0).normal(size=(1377, 2480 + 24)).astype(np.float32))
        sensor = bench.config["sensors"][0]
        compare(bench, {name: with_stars(sensor | own, stars) for name, (own, stars) in SYSTEMS.items()}, runs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
