"""What the guards and the limits cost a loop, at vlt-sh size and with real processes. docs/performance.md has the method.

Usage: scripts/benchmark guard [ROUNDS [BASELINE]]   (BASELINE is another build of tau0, to be timed alongside)
"""

import json
import sys
import tempfile

import numpy as np
from harness import PROGRAM, Bench

FRAMES = 1000
NO_GUARDS = dict.fromkeys(["min_light", "frozen_frames", "runaway_frames", "saturated_frames", "unsent_frames"], 0)


def configurations(bench):
    """Without a limit but the range, and with all of them. None binds often, so the loop stays healthy."""
    actuators = bench.config["mirrors"][0]["actuators"]
    radii = np.hypot(*np.indices((41, 41)) - 20)
    np.save(bench.folder / "grid.npy", radii.argsort(None).argsort().reshape(41, 41) < actuators)
    np.save(bench.folder / "high.npy", np.linspace(1, 1.1, actuators))
    mirror = {key: bench.config["mirrors"][0][key] for key in ("name", "actuators", "sink")}
    limits = {"range": [-1, "high.npy"], "max_step": 0.25, "grid": "grid.npy", "max_difference": 1.5}
    limits |= {"max_stroke": actuators, "disabled": [100, 700], "slaved": [0, 500]}
    plain = bench.config | {"mirrors": [mirror | {"limit": 1}], "safety": {}, "frame_timeout_us": 1_000_000}
    unguarded = plain | {"safety": NO_GUARDS | {"silence_us": 0, "guardian": False}}
    return plain, unguarded, plain | {"mirrors": [mirror | limits]}


def median_latency_us(bench, program, config, readout_us):
    """From the last pixel: the tail if the readout leaves time for the other rows, and without one the frame."""
    bench.config = config
    with tempfile.TemporaryDirectory() as out:
        options = ("--closed", "--engine", "cpu", "--frames", FRAMES, "--out", out)
        controller = bench.spawn("run", bench.save(), *options, program=program)
        controller.wait_for("ready")
        bench.spawn("sim", bench.path, "--readout-us", readout_us, "--frames", FRAMES, program=program).ends_with(0)
        controller.ends_with(0)
        with open(f"{out}/report.json") as file:
            report = json.load(file)
    assert not report["interventions"], report["interventions"]
    return report["latency_us"]["last_pixel"]["p50"] or np.inf


def quartiles(values, digits):
    low, median, high = (f"{value:.{digits}f}" for value in np.quantile(values, [0.25, 0.5, 0.75]))
    return f"{median} ({low} to {high})"


def compare(bench, rounds, baseline):
    plain, unguarded, limited = configurations(bench)
    entrants = {"no guards": (PROGRAM, unguarded), "guards": (PROGRAM, plain), "guards and limits": (PROGRAM, limited)}
    if baseline:
        entrants = {"baseline": (baseline, plain)} | entrants
    tails, frames = (
        np.array([[median_latency_us(bench, *each, readout_us) for each in entrants.values()] for _ in range(rounds)]).T
        for readout_us in (800, 0)
    )
    print(f"medians of {rounds} rounds in turn (quartiles): tail in µs, its excess over the first; frame, its ratio")
    for name, tail, frame in zip(entrants, tails, frames, strict=True):
        excess, ratio = quartiles(tail - tails[0], 2), quartiles(frame / frames[0], 3)
        print(f"  {name:18} {np.median(tail):6.2f}  {excess:24} {np.median(frame):7.1f}  {ratio}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Bench(scratch, "vlt-sh") as made:
        compare(made, int(sys.argv[1]) if len(sys.argv) > 1 else 21, sys.argv[2] if len(sys.argv) > 2 else None)
