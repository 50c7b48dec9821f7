"""What operating a loop costs it, at vlt-sh size and with real processes. docs/performance.md has the method.

Usage: scripts/benchmark operation [ROUNDS]
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tau0
from harness import Bench

RUN_S = 4
NEAR_FRAMES = 10
ORIGINS = ("first_pixel", "last_pixel")
READER = "import sys, tau0\nfor _ in tau0.connect(sys.argv[1]).stream().batches(): pass"


def medians_of_report(folder):
    latency = json.loads((folder / "report.json").read_text())["latency_us"]
    return np.array([latency[origin]["p50"] or np.inf for origin in ORIGINS])


def quiet_run(bench):
    controller = bench.spawn("run", bench.save(), "--closed", "--engine", "cpu", "--out", bench.folder)
    controller.wait_for("ready")
    camera = bench.sim()
    time.sleep(RUN_S)
    camera.popen.terminate()
    controller.popen.terminate()
    controller.ends_with(0)
    return medians_of_report(bench.folder)


def latencies_us(frames):
    """A row for each frame number. As in the report, one that was not sent is infinitely late."""
    times = np.stack([frames["sent_ns"][:] - frames[origin + "_ns"][:] for origin in ORIGINS], axis=1) / 1000
    times[frames["outcome"][:] != "sent"] = np.inf
    return np.repeat(times, frames["count"][:], axis=0)


def busy_run(bench):
    """Return the medians of all frames, of those next to a swap, and of those during an upload."""
    folder = bench.folder / "recording"
    controller = bench.run("--closed", "--record", folder, "--out", bench.folder)
    rtc = tau0.connect(bench.address)
    matrix = rtc.get("reconstructor.matrix")
    matrices = [matrix * np.float32(1 - 0.001 * (1 + swap)) for swap in range(RUN_S - 1)]  # So that each is stored.
    with subprocess.Popen([sys.executable, "-c", READER, bench.address]):
        time.sleep(2)
        camera = bench.sim()
        start = time.monotonic()
        swaps = []
        for second, matrix in enumerate(matrices, 1):
            time.sleep(max(start + second - time.monotonic(), 0))
            swaps.append((rtc.status()["frame"], rtc.set({"reconstructor.matrix": matrix})["first_frame"]))
        time.sleep(1)
        camera.popen.terminate()
        rtc.stop()
    assert "LOST" not in controller.ends_with(0)

    frames = tau0.Recording(folder).frames
    times = latencies_us(frames)
    swaps = np.array(swaps) - frames["frame"][0]
    near = np.concatenate([times[first - NEAR_FRAMES : first + NEAR_FRAMES] for _, first in swaps])
    during = np.concatenate([times[asked : first + NEAR_FRAMES] for asked, first in swaps])
    shutil.rmtree(folder)
    return medians_of_report(bench.folder), np.median(near, axis=0), np.median(during, axis=0)


def compare(bench, precision, rounds):
    bench.config["reconstructor"]["precision"] = precision
    results = np.array([[quiet_run(bench), *busy_run(bench)] for _ in range(rounds)])
    print(f"{precision}: median latency, over {rounds} rounds in turn: µs, and ÷ quiet (quartiles)")
    for index, name in enumerate(["quiet", "busy", f"±{NEAR_FRAMES} frames of a swap", "from upload to swap"]):
        ratios = results[:, index] / results[:, 0]
        cells = [
            f"{origin} {np.median(results[:, index, k]):7.1f} {np.median(ratios[:, k]):6.2f} "
            f"({np.quantile(ratios[:, k], 0.25):.2f} to {np.quantile(ratios[:, k], 0.75):.2f})"
            for k, origin in enumerate(ORIGINS)
        ]
        print(f"  {name:22} {cells[0]:45} {cells[1]}")


def resident_mb(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.popen.pid}/status").read_text())[1]) / 1000


def record_a_minute(bench):
    folder = bench.folder / "minute"
    controller = bench.run("--closed", "--record", folder)
    rtc = tau0.connect(bench.address)
    bench.sim()
    memory = []
    while (status := rtc.status())["frames"]["total"] < 61_000:
        time.sleep(5)
        memory.append(resident_mb(controller))
    killed_ns = time.time_ns()
    controller.popen.kill()
    controller.popen.wait()
    frames = tau0.Recording(folder).frames
    numbers, counts = frames["frame"][:], frames["count"][:]
    print(
        f"a minute, ended by kill -9: {counts.sum()} frames recorded of {status['frames']['total']} or more, "
        f"{np.sum(frames['outcome'][:] == 'sent')} of them sent; {np.sum(np.diff(numbers) != counts[:-1])} gaps; "
        f"the last is {(killed_ns - frames['utc_ns'][-1]) / 1e6:.0f} ms before the kill; "
        f"resident memory from {min(memory):.1f} to {max(memory):.1f} MB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Bench(scratch, "vlt-sh") as made:
        for kind in ("compressed", "f16", "f32"):
            compare(made, kind, int(sys.argv[1]) if len(sys.argv) > 1 else 15)
        record_a_minute(made)
