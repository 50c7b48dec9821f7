"""Times variants of one system with tau0 bench, in turn, and prints each against the first."""

import json

import numpy as np


def times_us(bench, changes):
    """For each precision, the frame's time and the tail's, with `changes` in place of the configuration's keys."""
    path, result = bench.folder / "variant.json", bench.folder / "result.json"
    path.write_text(json.dumps(bench.config | changes))
    result.unlink(missing_ok=True)
    bench.tau0("bench", path, "--engine", "cpu", "--threads", 1, "--rounds", 3, "--json", result)
    return {row["precision"]: (row["frame"]["p50"], row["tail"]["p50"]) for row in json.loads(result.read_text())}


def compare(bench, variants, runs):
    rounds = [{name: times_us(bench, changes) for name, changes in variants.items()} for _ in range(runs)]
    for name in variants:
        for precision in rounds[0][name]:
            own, plain = (np.array([one[key][precision] for one in rounds]) for key in (name, next(iter(variants))))
            (frame, tail), (frame_ratio, tail_ratio) = np.median(own, axis=0), np.median(own / plain, axis=0)
            print(
                f"{name}, {precision}: frame {frame:.1f} µs ({frame_ratio:.2f}), tail {tail:.1f} µs ({tail_ratio:.2f})"
            )
