"""What slow and optional sensors cost the loop at vlt-sh size. docs/performance.md has the method.

Usage: scripts/benchmark rates [RUNS]
"""

import json
import sys
import tempfile

import numpy as np
from harness import Bench

STAR = {"type": "shack-hartmann", "width": 24, "height": 24, "window": 12, "grid": {"count": [2, 2]}}
SYSTEMS = {
    "four at one rate": ({}, {}),
    "three slow": ({}, {"rate_hz": 250}),
    "three slow, all optional": ({"optional": True}, {"rate_hz": 250, "optional": True}),
}


def times_us(bench, own, stars):
    """For each precision, the frame's time and the tail's."""
    path, result = bench.folder / "rates.json", bench.folder / "result.json"
    sensors = [bench.config["sensors"][0] | own, *(STAR | stars | {"name": f"ngs{index}"} for index in range(3))]
    path.write_text(json.dumps(bench.config | {"sensors": sensors, "reconstructor": {"matrix": "r.npy"}}))
    result.unlink(missing_ok=True)
    bench.tau0("bench", path, "--engine", "cpu", "--threads", 1, "--rounds", 3, "--json", result)
    return {row["precision"]: (row["frame"]["p50"], row["tail"]["p50"]) for row in json.loads(result.read_text())}


def main(runs=5):
    with tempfile.TemporaryDirectory() as folder, Bench(folder, "vlt-sh") as bench:
        bench.config.pop("simulator", None)
        np.save(bench.folder / "r.npy", np.random.default_rng(0).normal(size=(1377, 2480 + 24)).astype(np.float32))
        rounds = [{name: times_us(bench, *keys) for name, keys in SYSTEMS.items()} for _ in range(runs)]
    for name in SYSTEMS:
        for precision in rounds[0][name]:
            own, plain = (np.array([one[key][precision] for one in rounds]) for key in (name, "four at one rate"))
            (frame, tail), (frame_ratio, tail_ratio) = np.median(own, axis=0), np.median(own / plain, axis=0)
            print(
                f"{name}, {precision}: frame {frame:.1f} µs ({frame_ratio:.2f}), tail {tail:.1f} µs ({tail_ratio:.2f})"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
