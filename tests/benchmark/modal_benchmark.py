"""How soon a change of all modal gains is in force, at vlt-sh size. docs/performance.md has the method.

Usage: scripts/benchmark modal [CHANGES]
"""

import sys
import tempfile
import time

import numpy as np
import tau0
from harness import Bench

MODES, ACTUATORS, SLOPES = 1200, 1377, 2480


def change_times_ms(bench, precision, changes):
    """From the call in Python until its answer, which comes once the running loop has taken the gains up."""
    random = np.random.default_rng(1)
    np.save(bench.folder / "basis.npy", random.normal(0, 0.03, (ACTUATORS, MODES)).astype("f4"))
    np.save(bench.folder / "modal.npy", random.normal(0, 0.001, (MODES, SLOPES)).astype("f4"))
    bench.config["reconstructor"] = {"matrix": "modal.npy", "modes": "basis.npy", "precision": precision}
    bench.config["controller"]["leak"] = 0.1  # The frames ignore the mirror.
    bench.run("--closed")
    # A camera needs no core. With only two, the simulator would take half of the one that prepares the change.
    bench.spawn("sim", bench.path, wrapper=("chrt", "--idle", 0))
    bench.wait_for_frames(500)
    loop, times = tau0.connect(bench.address), []
    for gains in random.uniform(0.5, 1, (changes, MODES)):
        time.sleep(0.05)
        start = time.perf_counter()
        loop.set({"controller.modal_gain": gains})
        times.append(1000 * (time.perf_counter() - start))
    assert loop.status()["loop"] == "closed", loop.status()["reason"]
    return times


def main(changes=100):
    for precision in ("f32", "f16"):
        with tempfile.TemporaryDirectory() as folder, Bench(folder, "vlt-sh") as bench:
            median, high, worst = np.percentile(change_times_ms(bench, precision, changes), [50, 90, 100])
        print(f"{precision}: median {median:.1f} ms, 90th percentile {high:.1f} ms, worst {worst:.1f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
