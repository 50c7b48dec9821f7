"""Whether a night's routine costs a paced loop any frame. docs/performance.md has the method.

Usage: scripts/benchmark night [ROUNDS]
"""

import os
import shutil
import sys
import tempfile
import time

import numpy as np
import tau0
from harness import Bench
from plain_http import request


def routine(bench):
    """Return the recording's answer."""
    bench.ctl("record", "start", "night", "--pixels", 1)
    bench.ctl("save", bench.folder / "state")
    bench.ctl("set", "controller.gain=0.3")
    bench.ctl("load", bench.folder / "state")
    request(bench, "GET", "/metrics")
    bench.ctl("record", "last", "last", "--seconds", 1)
    time.sleep(0.5)
    return bench.ctl("record", "stop")


def counts(rtc):
    frames = rtc.status()["frames"]
    return np.array([frames["total"], frames["total"] - frames["sent"]])


def compare(bench, rounds):
    bench.run("--closed", "--record-root", bench.folder)
    bench.sim()
    rtc = tau0.connect(bench.address)
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus - set(rtc.system()["engine_cpus"]))  # As isolated cores would have it.
    bench.wait_for_frames(1000)
    busy, quiet, missing, confirmed = [], [], 0, []
    for _ in range(rounds):
        before, start = counts(rtc), time.monotonic()
        answer = routine(bench)
        between, seconds = counts(rtc), time.monotonic() - start
        time.sleep(seconds)
        busy.append(between - before)
        quiet.append(counts(rtc) - between)
        recorded = tau0.Recording(answer["folder"]).frames["count"][:].sum()
        missing += answer["last_frame"] - answer["first_frame"] + 1 - recorded
        confirmed.append(int(bench.tau0("replay", answer["folder"], "--verify").split()[0]))
        for name in ("night", "state", "last"):
            shutil.rmtree(bench.folder / name)
    os.sched_setaffinity(0, cpus)
    for name, rows in (("routine", np.array(busy)), ("quiet", np.array(quiet))):
        print(f"  {name:8} {rows[:, 1].sum()} of {rows[:, 0].sum()} frames not sent; by round: {rows[:, 1].tolist()}")
    print(f"  the recordings lack {missing} frames, and a replay confirms {sum(confirmed)} commands")


if __name__ == "__main__":
    for preset, precision in (("bench-sh", "f32"), ("vlt-sh", "compressed")):
        print(preset, precision)
        with tempfile.TemporaryDirectory() as scratch, Bench(scratch, preset) as made:
            made.config["reconstructor"]["precision"] = precision
            compare(made, int(sys.argv[1]) if len(sys.argv) > 1 else 10)
