"""Recordings of simulated observations whose truth is known, and what tau0 analyze makes of them."""

import json
from pathlib import Path

import numpy as np
import tau0
from harness import Process, eventually
from optical_bench import OpticalBench


def calibrate(folder, preset="bench-sh", change=lambda bench: None, options=()):
    """Return the folder of a calibration."""
    with OpticalBench(folder, preset) as bench:
        change(bench)
        bench.run()
        bench.sim()
        switches = ["--light-off", f"echo off > {bench.light}", "--lamp-on", f"echo lamp > {bench.light}"]
        optics = ["--optics", bench.folder / "optics.json", *options]
        bench.tau0(
            "calibrate", "all", bench.path, "--at", bench.address, "--out", bench.folder / "out", *optics, *switches
        )
    return bench.folder / "out"


class Observation(OpticalBench):
    """Change `config` and `optics`, and then `observe`. Without a calibration the loop stays open."""

    def __init__(self, folder, calibration=None, preset="bench-sh"):
        super().__init__(folder, preset)
        self.recording = self.folder / "recording"
        self.config["safety"] = {"ramp_frames": 20}
        self.interaction = calibration and calibration / "interaction.fits"
        if not calibration:
            for sensor in self.config["sensors"]:
                sensor["dark"] = 100
            return
        made = json.loads((calibration / "config.json").read_text())
        for sensor, measured in zip(self.config["sensors"], made["sensors"], strict=True):
            sensor |= {key: str(calibration / measured[key]) for key in ("dark", "reference")}
        self.config["reconstructor"]["matrix"] = str(calibration / "matrix.fits")
        self.config["controller"] = made["controller"]
        if "pseudo_open_loop" in made["controller"]:
            made["controller"]["pseudo_open_loop"]["interaction"] = str(self.interaction)

    def observe(self, frames, seed=1, closed=True, options=()):
        """Record so many frames, and return the arguments that analyse them."""
        controller = self.run(
            "--record", self.recording, *options, *(["--closed"] if closed and self.interaction else [])
        )
        self.sim("--frames", frames, "--seed", seed).ends_with(0)
        loop = tau0.connect(self.address)
        eventually(lambda: loop.status()["frames"]["total"] >= frames)
        controller.popen.terminate()
        controller.ends_with(0)
        known = ["--interaction", self.interaction] if self.interaction else []
        return [self.recording, "--optics", self.folder / "optics.json", *known]


def result_of(command, name, out, *arguments, status=0):
    """Return the JSON file of that name which the command writes, or the output if it is to fail."""
    process = Process(command, *arguments, "--out", out)
    output = process.ends_with(status)
    process.close()
    return output if status else json.loads((Path(out) / name).read_text())


def analyze(out, *arguments, status=0):
    return result_of("analyze", "analysis.json", out, *arguments, status=status)


def turn(found, truth):
    """Return the angle from one direction to the other, in degrees."""
    return (found - truth + 180) % 360 - 180


def limits(result):
    return "\n".join(result["limits"])


def two_layers(strong_m, weak_m):
    return [
        {"altitude_m": strong_m, "share": 0.65, "wind_m_s": 14, "wind_deg": 250},
        {"altitude_m": weak_m, "share": 0.35, "wind_m_s": 8, "wind_deg": 20},
    ]


def inject_gains(bench, seed):
    """Give the windows gains from 0.7 to 1.3, and return those."""
    gains = np.random.default_rng(seed).uniform(0.7, 1.3, 208)
    np.save(bench.folder / "gains.npy", gains)
    bench.optics["sensors"][0]["gains"] = "gains.npy"
    return gains


def gain_error(result, gains):
    """Return the rms error. The common gain cannot be told from r0, so the truth is scaled to a mean of 1 too."""
    return np.sqrt(np.mean((result["sensors"][0]["gains"]["value"] - gains / gains.mean()) ** 2))
