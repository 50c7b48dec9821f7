"""What raw frames, the background, thresholds and the matched filter cost at vlt-sh size, as in docs/performance.md.

Usage: scripts/benchmark camera [RUNS]
"""

import json
import sys
import tempfile

import numpy as np
from cameras import eight_amplifiers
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


def times_us(bench, keys):
    """For each precision, the frame's time and the tail's."""
    path, result = bench.folder / "camera.json", bench.folder / "result.json"
    path.write_text(json.dumps(bench.config | {"sensors": [bench.config["sensors"][0] | keys]}))
    result.unlink(missing_ok=True)
    bench.tau0("bench", path, "--engine", "cpu", "--threads", 1, "--rounds", 3, "--json", result)
    return {row["precision"]: (row["frame"]["p50"], row["tail"]["p50"]) for row in json.loads(result.read_text())}


def main(runs=5):
    with tempfile.TemporaryDirectory() as folder, Bench(folder, "vlt-sh") as bench:
        np.save(bench.folder / "map.npy", MAP)
        rounds = [{name: times_us(bench, keys) for name, keys in CAMERAS.items()} for _ in range(runs)]
    for name in CAMERAS:
        for precision in rounds[0][name]:
            own, plain = (np.array([one[key][precision] for one in rounds]) for key in (name, "plain"))
            (frame, tail), (frame_ratio, tail_ratio) = np.median(own, axis=0), np.median(own / plain, axis=0)
            print(
                f"{name}, {precision}: frame {frame:.1f} µs ({frame_ratio:.2f}), tail {tail:.1f} µs ({tail_ratio:.2f})"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
