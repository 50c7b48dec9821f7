"""What a control law in another Python process adds to a frame's latency, and what a step of LockStep takes.

It also counts the frames that such a law misses, with a paced camera and the default deadline.

scripts/benchmark python [FRAMES]
"""

import contextlib
import itertools
import subprocess
import sys
import tempfile
import time

import numpy as np
import tau0
from harness import Bench, eventually

LAW = "import sys, tau0; tau0.run_law(sys.argv[1], lambda f: f.retention * f.state - f.gain * f.residual)"


@contextlib.contextmanager
def loop(preset, frames, has_law, is_lock_step):
    with tempfile.TemporaryDirectory() as folder, Bench(folder, preset) as bench:
        bench.config |= {"lock_step": is_lock_step, "telemetry": {"seconds": 2 * frames / bench.config["rate_hz"]}}
        bench.config["safety"] |= {"saturated_frames": 0, "runaway_frames": 0}
        bench.config["plugins"] = [{"name": "law", "library": "python"}] if has_law else []
        controller = bench.run("--closed", "--threads", "1")
        with subprocess.Popen([sys.executable, "-c", LAW if has_law else "", bench.path]):
            try:
                yield bench, tau0.connect(bench.address)
            finally:
                controller.popen.terminate()


def latency_of(frames):
    median, high = np.percentile((frames.sent_ns - frames.last_pixel_ns)[frames.sent] / 1000, [50, 99])
    return f"{frames.sent.sum()} of {len(frames)} sent; from the last pixel {median:.0f} µs, 99% within {high:.0f} µs"


def in_lock_step(preset, frames, has_law):
    with loop(preset, frames, has_law, True) as (bench, rtc), tau0.LockStep(bench.path) as link:
        sensor = bench.config["sensors"][0]
        images = np.random.default_rng(1).integers(500, 1000, (16, sensor["height"], sensor["width"]), np.uint16)
        eventually(lambda: link.step(images[-1]) is None or link.outcome == "sent")
        first, steps_us = link.frame + 1, []
        for frame in range(frames):
            begun = time.perf_counter()
            link.step(images[frame % len(images)])
            steps_us.append(1e6 * (time.perf_counter() - begun))
        return f"{latency_of(rtc.take(frames, first_frame=first, arrays=False))}; a step {np.median(steps_us):.0f} µs"


def paced(preset, frames, has_law):
    with loop(preset, frames, has_law, False) as (bench, rtc):
        bench.sim()
        first = eventually(lambda: (status := rtc.status())["frames"]["sent"] > 100 and status)["frame"]
        time.sleep(frames / bench.config["rate_hz"])  # So that no reader takes a core meanwhile.
        return latency_of(rtc.take(frames, first_frame=first, arrays=False))


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    for measure, name, is_python in itertools.product((in_lock_step, paced), ("bench-sh", "vlt-sh"), (False, True)):
        print(f"{name} {measure.__name__}, {'numpy' if is_python else 'built-in'}: {measure(name, count, is_python)}")
