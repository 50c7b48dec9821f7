"""The round trip from a camera's program to a DM's, over shm:// and over isio:// in turn.

Usage: scripts/benchmark isio [ROUNDS [FRAMES]]
"""

import os
import re
import subprocess
import sys
import tempfile

import numpy as np
from astropy.io import fits
from harness import PROGRAM, Bench
from isio_streams import Stream

ENDS = PROGRAM.parent / "tests" / "round_trip_benchmark"
DISTINCT_FRAMES = 16
WARM_UP = 100


def play(bench, frames, count):
    """Return each frame's two times and its command."""
    sensor, mirror = bench.config["sensors"][0], bench.config["mirrors"][0]
    controller = bench.spawn("run", bench.save(), "--closed", "--engine", "cpu", "--threads", 1)
    engine_cpu = int(re.search(r"on CPU (\d+)", controller.wait_for("ready"))[1])
    cpu = max(os.sched_getaffinity(0) - {engine_cpu})
    sizes = sensor["width"], sensor["height"], mirror["actuators"], bench.config["rate_hz"], count
    command = map(str, ["taskset", "-c", cpu, ENDS, sensor["source"], mirror["sink"], *sizes])
    results = subprocess.run(command, input=frames.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    controller.popen.terminate()
    controller.ends_with(0)
    return np.frombuffer(results, "f4").reshape(count, -1)


def measure(bench, preset, rounds, count):
    sensor, mirror = bench.config["sensors"][0], bench.config["mirrors"][0]
    bench.config["safety"] |= {"runaway_frames": 0, "saturated_frames": 0}  # The frames do not answer the mirror.
    mirror.pop("grid", None)
    frames = np.random.default_rng(0).integers(100, 1000, (DISTINCT_FRAMES, sensor["height"], sensor["width"]), "u2")
    np.save(bench.folder / "frames.npy", np.resize(frames, (WARM_UP, *frames.shape[1:])))
    out = bench.folder / "out"
    bench.tau0("process", bench.save(), bench.folder / "frames.npy", "--engine", "cpu", "--threads", 1, "--out", out)
    expected = fits.getdata(out / "commands.fits")
    Stream("wfs", frames.shape[1:], "u2")
    Stream("dm", (1, mirror["actuators"]))
    addresses = {"shm": (sensor["source"], mirror["sink"]), "isio": ("isio://wfs", "isio://dm")}
    times = {name: [] for name in addresses}
    for turn in range(rounds):
        for name in sorted(addresses, reverse=turn % 2 == 1):
            sensor["source"], mirror["sink"] = addresses[name]
            results = play(bench, frames, WARM_UP + count)
            np.testing.assert_array_equal(results[:WARM_UP, 2:], expected)
            times[name].append(results[WARM_UP:, :2])
    for column, origin in enumerate(("start", "end")):
        shm, isio = (np.array(times[name])[:, :, column] for name in addresses)
        more = np.median(isio, axis=1) - np.median(shm, axis=1)
        figures = [np.percentile(values, share) for values in (shm, isio) for share in (50, 99)]
        print(
            f"{preset:<9}{origin:<6}" + "".join(f"{figure:9.1f}" for figure in figures),
            f"{np.median(more):+9.1f} ({more.min():+.1f} to {more.max():+.1f})",
            flush=True,
        )


def main(rounds=10, count=2000):
    print(f"Round trips in µs, from the start or end of the camera's copy: {rounds} rounds of {count} frames each way.")
    print("preset   from    shm p50      p99 isio p50      p99  isio - shm, of each round's p50")
    # In f32, the time of vlt-sh's matrix varies between starts by more than the difference that is sought.
    for preset, precision in (("bench-sh", "f32"), ("vlt-sh", "compressed")):
        with tempfile.TemporaryDirectory() as folder, Bench(folder, preset) as bench:
            bench.config["reconstructor"]["precision"] = precision
            measure(bench, preset, rounds, count)
    print(f"The first {WARM_UP} commands of every round were those of tau0 process, bit for bit.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
