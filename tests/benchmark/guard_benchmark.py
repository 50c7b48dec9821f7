"""What the guards and the limits cost a loop, at vlt-sh size. docs/performance.md has the method.

Usage: scripts/benchmark guard [STARTS [BASELINE]]   (BASELINE is another build of tau0, to be timed alongside)
"""

import contextlib
import re
import signal
import sys
import tempfile
import time

import numpy as np
import tau0
from harness import PROGRAM, Bench

ROUNDS, FRAMES, WARM_UP_S, TURN_S = 10, 60, 0.03, 0.1
NO_GUARDS = dict.fromkeys(["min_light", "frozen_frames", "runaway_frames", "saturated_frames"], 0) | {"guardian": False}


def add_limits(bench, mirror):
    """None binds often, so the loop stays healthy."""
    actuators = mirror["actuators"]
    radii = np.hypot(*np.indices((41, 41)) - 20)
    np.save(bench.folder / "grid.npy", radii.argsort(None).argsort().reshape(41, 41) < actuators)
    np.save(bench.folder / "high.npy", np.linspace(1, 1.1, actuators))
    del mirror["limit"]
    mirror |= {"range": [-1, "high.npy"], "max_step": 0.25, "grid": "grid.npy", "max_difference": 1.5}
    mirror |= {"max_stroke": actuators, "disabled": [100, 700], "slaved": [0, 500]}


class Loop:
    """A controller and its simulator, which stand still between their turns."""

    def __init__(self, bench, readout_us, program=PROGRAM, safety=(), has_limits=False):
        bench.config["safety"] = {"silence_us": 60_000_000, "unsent_frames": 60_000} | dict(safety)
        del bench.config["mirrors"][0]["max_step"]
        if has_limits:
            add_limits(bench, bench.config["mirrors"][0])
        options = ("--closed", "--engine", "cpu", "--control", "127.0.0.1:0", "--out", bench.folder)
        controller = bench.spawn("run", bench.save(), *options, program=program)
        self._rtc = tau0.connect(re.search(r"control at http://(\S+)/", controller.wait_for("ready"))[1])
        self._processes = [bench.spawn("sim", bench.path, "--readout-us", readout_us, program=program), controller]
        self._rtc.take(FRAMES)
        self.signal(signal.SIGSTOP)

    def signal(self, number):
        for process in self._processes:
            process.popen.send_signal(number)

    def latency_us(self):
        """From the last pixel: the tail if the readout leaves time for the other rows, and without one the frame."""
        self.signal(signal.SIGCONT)
        time.sleep(WARM_UP_S)
        first = self._rtc.status()["frame"] + 10
        time.sleep(TURN_S)
        frames = self._rtc.take(FRAMES, first_frame=first)
        self.signal(signal.SIGSTOP)
        assert all(frames.mode == "closed")
        return np.median(np.where(frames.sent, frames.sent_ns - frames.last_pixel_ns, np.inf)) / 1000


def take_turns(entrants, readout_us):
    with contextlib.ExitStack() as stack:
        loops = []
        for options in entrants:
            bench = stack.enter_context(Bench(stack.enter_context(tempfile.TemporaryDirectory()), "vlt-sh"))
            loops.append(Loop(bench, readout_us, **options))
            stack.callback(loops[-1].signal, signal.SIGCONT)
        return [[loop.latency_us() for loop in loops] for _ in range(ROUNDS)]


def quartiles(values, digits):
    low, median, high = (f"{value:.{digits}f}" for value in np.quantile(values, [0.25, 0.5, 0.75]))
    return f"{median} ({low} to {high})"


def compare(starts, baseline):
    entrants = {"baseline": {"program": baseline}} if baseline else {}
    entrants |= {"no guards": {"safety": NO_GUARDS}, "guards": {}, "guards and limits": {"has_limits": True}}
    tails, frames = (
        np.concatenate([take_turns(entrants.values(), readout_us) for _ in range(starts)]).T for readout_us in (800, 0)
    )
    print(f"medians of {starts * ROUNDS} rounds (quartiles): tail in µs, its excess over the first; frame, its ratio")
    for name, tail, frame in zip(entrants, tails, frames, strict=True):
        excess, ratio = quartiles(tail - tails[0], 2), quartiles(frame / frames[0], 3)
        print(f"  {name:18} {np.median(tail):6.2f}  {excess:24} {np.median(frame):7.1f}  {ratio}")


if __name__ == "__main__":
    compare(int(sys.argv[1]) if len(sys.argv) > 1 else 12, sys.argv[2] if len(sys.argv) > 2 else None)
