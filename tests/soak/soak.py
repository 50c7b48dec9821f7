"""Runs vlt-sh through camera restarts, packet loss, killed readers and swaps, and then restarts it after kill -9.

It is the camera and the mirror itself, so the controller's counts are checked and not believed. The exit status is 1
if a check fails.
"""

import argparse
import signal
import sys
import tempfile
import time

import footprint
import tau0
from audit import SoakError, Transmission, require
from crash import kill_and_restart
from faults import FaultInjector
from harness import Bench
from rig import Rig

PRESET = "vlt-sh"


def show(topic: str, text: str) -> None:
    print(f"{topic:<10}{text}", flush=True)


def listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def show_figures(rig: Rig, faults: FaultInjector, samples: list[footprint.Footprint], seconds: float) -> None:
    camera, audit, mirror = rig.camera, rig.audit, rig.mirror
    transmissions = {
        transmission.name.lower(): camera.transmissions[transmission]
        for transmission in (Transmission.WHOLE, Transmission.PARTIAL, Transmission.LOST)
    }
    show("soak", f"{PRESET} over UDP for {seconds:.0f} s, in {len(samples)} rounds")
    show("faults", listed(faults.counts))
    show("camera", f"{camera.made} frames: {listed(transmissions)}; {camera.lost_packets} packets lost")
    show("outcomes", f"{audit.entered} frames: {listed(dict(audit.outcomes.most_common()))}; {audit.late} late")
    show(
        "mirror",
        f"{mirror.commands} commands, {audit.safe_steps} of them the supervisor's and {mirror.at_limit} at the limit; "
        f"largest value {mirror.peak:g}, largest step {mirror.largest_step:g}",
    )
    if samples:
        resident_mb, descriptors, threads = zip(*footprint.floors(samples), strict=True)
        show("memory", " ".join(f"{value:.1f}" for value in resident_mb) + " MB, from the first round to the last")
        show(
            "handles", f"{descriptors[0]} descriptors, then {descriptors[-1]}; {threads[0]} threads, then {threads[-1]}"
        )


def run_rounds(bench: Bench, seconds: float, engine: str) -> None:
    with Rig(bench, engine) as rig:
        faults = FaultInjector(rig)
        samples: list[footprint.Footprint] = []
        begun = time.monotonic()
        try:
            rig.start_camera()
            while time.monotonic() - begun < seconds or len(samples) < footprint.LEAST_SAMPLES:
                faults.play_round()
                samples.append(footprint.floor([measure_between_frames(rig) for _ in range(5)]))
            rig.finish()
        finally:
            show_figures(rig, faults, samples, time.monotonic() - begun)
        require(rig.mirror.at_limit > 0, "no command came to the limit, so the limit was not tested")
        footprint.require_flat(samples)


def measure_between_frames(rig: Rig) -> footprint.Footprint:
    rig.let_pass(10)
    return footprint.measure(rig.controller.popen.pid)


def duration(text: str) -> float:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f'found "{text}", but needs a whole number from 1')
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("seconds", nargs="?", type=duration, default=600, help="at least so long (default: 600)")
    parser.add_argument("--engine", choices=("auto", "cpu", "cuda"), default="auto")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no controller is left spinning.
    try:
        with tempfile.TemporaryDirectory() as folder, Bench(folder, PRESET) as bench:
            run_rounds(bench, arguments.seconds, arguments.engine)
        for transport in ("shm", "udp"):
            with tempfile.TemporaryDirectory() as folder, Bench(folder, PRESET) as bench:
                show("kill -9", kill_and_restart(bench, transport, arguments.engine))
    except (SoakError, tau0.Error) as error:
        show("FAILED", str(error))
        return 1
    except KeyboardInterrupt:
        show("FAILED", "interrupted")
        return 1
    show("passed", "every frame is accounted for, every command is finite and within its limits, and memory is flat")
    return 0


if __name__ == "__main__":
    sys.exit(main())
