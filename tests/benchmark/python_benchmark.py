"""What a control law in another Python process adds to a frame's latency, and what a step of LockStep takes.

scripts/benchmark python [FRAMES]
"""

import subprocess
import sys
import tempfile
import time

import numpy as np
import tau0
from harness import Bench, eventually

LAW = "import sys, tau0; tau0.run_law(sys.argv[1], lambda f: f.retention * f.state - f.gain * f.residual)"


def measure(preset, frames, has_law):
    with tempfile.TemporaryDirectory() as folder, Bench(folder, preset) as bench:
        bench.config |= {"lock_step": True, "telemetry": {"seconds": 2 * frames / bench.config["rate_hz"]}}
        bench.config["safety"] |= {"saturated_frames": 0, "runaway_frames": 0}
        bench.config["plugins"] = [{"name": "law", "library": "python"}] if has_law else []
        controller = bench.run("--closed", "--threads", "1")
        law = subprocess.Popen([sys.executable, "-c", LAW if has_law else "", bench.path])
        sensor = bench.config["sensors"][0]
        images = np.random.default_rng(1).integers(500, 1000, (16, sensor["height"], sensor["width"]), np.uint16)
        with tau0.LockStep(bench.path) as link:
            eventually(lambda: link.step(images[-1]) is None or link.outcome == "sent")
            first, steps_us = link.frame + 1, []
            for frame in range(frames):
                begun = time.perf_counter()
                link.step(images[frame % len(images)])
                steps_us.append(1e6 * (time.perf_counter() - begun))
        seen = tau0.connect(bench.address).take(frames, first_frame=first, arrays=False)
        controller.popen.terminate()
        law.wait()
    assert seen.sent.all()
    median, high = np.percentile((seen.sent_ns - seen.last_pixel_ns) / 1000, [50, 99])
    print(
        f"{preset}, {'numpy' if has_law else 'built-in'} integrator: from the last pixel {median:.0f} µs, "
        f"99% within {high:.0f} µs; a step {np.median(steps_us):.0f} µs"
    )


if __name__ == "__main__":
    for name in ("bench-sh", "vlt-sh"):
        for is_python in (False, True):
            measure(name, int(sys.argv[1]) if len(sys.argv) > 1 else 2000, is_python)
